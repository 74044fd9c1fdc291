"""The arguments of a GEMM in which each group of rows has its own matrix."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...kernels.gemm.problem import GemmKind
from ..utils.tensor import TensorWrapper
from .base import MisfitError
from .epilogue import EpilogueArguments
from .product import ProductArguments, Sizes

__all__ = ["GroupedGemmArguments"]


@dataclass
class GroupedGemmArguments(ProductArguments):
    """`out[start:end] = A[start:end] @ B[g]`, for A of shape (M, K) and B (groups, K, N).

    `offsets` holds the end of each group, as Int32, and is read on the device. Groups may be
    empty, and the rows past the last one are zeroed. A may be a `GatheredOperand`.
    """

    offsets: Any
    epilogue: EpilogueArguments | None = None

    _vector, _gathered_modes = ("offsets", "offsets"), ("rows", None)

    def _kind(self, a: TensorWrapper, b: TensorWrapper, result: TensorWrapper) -> GemmKind:
        kind = super()._kind(a, b, result)
        return kind._replace(b=kind.b._replace(is_broadcast=False))

    @property
    def _row_groups(self) -> int | None:
        return self.sizes.groups

    def _measure(self) -> tuple[Sizes, tuple[int, ...]]:
        return measure_grouped(self.A.shape, self.B.shape, self.offsets.shape)


def measure_grouped(
    a: Sequence[int], b: Sequence[int], offsets: Sequence[int]
) -> tuple[Sizes, tuple[int, ...]]:
    """Return a grouped GEMM's sizes and its result's shape, given the shapes of its inputs."""
    if len(a) != 2 and not (len(a) == 3 and a[0] == 1):
        raise ValueError(f"`A` must be one matrix, with the rows of every group, not of shape {a}")
    if len(b) != 3 or b[0] == 0:
        raise ValueError(f"`B` must have shape (groups, K, N), with a group at least, not {b}")
    (m, k), (groups, depth, n) = a[-2:], b
    if k != depth:
        raise ValueError(f"`B` must have as many rows as `A` has columns: the shapes are {a}, {b}")
    if tuple(offsets) != (groups,):
        raise MisfitError(
            f"`offsets` must have shape ({groups},), an end for each group, not {offsets}"
        )
    return Sizes(m, n, k, 1, groups), (*a[:-1], n)
