"""The arguments of a GEMM in which each group along K has its own result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .epilogue import EpilogueArguments
from .product import ProductArguments, Sizes

__all__ = ["KGroupedGemmArguments"]


@dataclass
class KGroupedGemmArguments(ProductArguments):
    """`out[g] = A[:, start:end] @ B[start:end]`, for A of shape (M, K) and B (K, N).

    This is the weight gradient of a grouped GEMM. `offsets` holds the end of each group, as Int32,
    and is read on the device. An empty group's result is zero, and what is past the last group is
    not read. To an epilogue the groups are a batch. If scales vary along K, in blocks of 128, each
    group must end at a multiple of 128 or where K does.
    """

    offsets: Any
    epilogue: EpilogueArguments | None = None

    _vector, _gathered_modes = ("offsets", "k_offsets"), ("columns", "rows")

    def _measure(self) -> tuple[Sizes, tuple[int, ...]]:
        return measure_k_grouped(self.A.shape, self.B.shape, self.offsets.shape)


def measure_k_grouped(
    a: Sequence[int], b: Sequence[int], offsets: Sequence[int]
) -> tuple[Sizes, tuple[int, ...]]:
    """Return a K-grouped GEMM's sizes and its result's shape, given the shapes of its inputs."""
    if len(a) != 2 or len(b) != 2:
        raise ValueError(f"groups along K need `A` and `B` to be matrices, not of shapes {a}, {b}")
    (m, k), (depth, n) = a, b
    if k != depth:
        raise ValueError(f"`B` must have as many rows as `A` has columns: the shapes are {a}, {b}")
    if len(offsets) != 1:
        raise ValueError(f"`offsets` must be a vector of the groups' ends, not of shape {offsets}")
    return Sizes(m, n, k, offsets[0], offsets[0]), (offsets[0], m, n)
