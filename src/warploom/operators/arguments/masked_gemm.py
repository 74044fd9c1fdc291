"""The arguments of a batch of GEMMs, of which only the first rows of each are in use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from ...kernels.gemm.problem import GemmProblem
from .epilogue import EpilogueArguments
from .product import ProductArguments, Sizes

__all__ = ["MaskedGemmArguments"]


@dataclass
class MaskedGemmArguments(ProductArguments):
    """`out[g, :count] = A[g, :count] @ B[g]`, for A of shape (groups, M, K) and B (groups, K, N).

    `counts` holds each group's rows, from 0 to M, as Int32, and is read on the device. The other
    rows of `out` are zeroed, whatever A holds there. A or B may be one matrix for all groups.
    `expected_m` is a guess at a typical count, which only helps to choose the tile.
    """

    counts: Any
    epilogue: EpilogueArguments | None = None
    expected_m: int | None = field(default=None, kw_only=True)

    _vector = "counts", "row_counts"

    def __post_init__(self) -> None:
        guess = self.expected_m
        if guess is not None:
            if not isinstance(guess, Integral) or guess < 1:
                raise ValueError(f"`expected_m` must be a positive integer, not {guess!r}")
            self.expected_m = int(guess)
        super().__post_init__()

    def _measure(self) -> tuple[Sizes, tuple[int, ...]]:
        return measure_masked(self.A.shape, self.B.shape, self.counts.shape)

    def problem(self) -> GemmProblem:
        """Return all that the choice and the compilation of a kernel depend on."""
        return super().problem()._replace(expected_m=self.expected_m)

    def _options(self) -> tuple[Any, ...]:
        return *super()._options(), self.expected_m


def measure_masked(
    a: Sequence[int], b: Sequence[int], counts: Sequence[int]
) -> tuple[Sizes, tuple[int, ...]]:
    """Return a masked GEMM's sizes and its result's shape, given the shapes of its inputs."""
    if len(counts) != 1:
        raise ValueError(f"`counts` must be a vector of the groups' rows, not of shape {counts}")
    (groups,) = counts
    for name, shape in ("A", a), ("B", b):
        if len(shape) not in (2, 3) or (1, *shape)[-3] not in (1, groups):
            raise ValueError(
                f"`{name}` must be a matrix, or have one for each of the {groups} `counts`, "
                f"but its shape is {shape}"
            )
    (m, k), (depth, n) = a[-2:], b[-2:]
    if k != depth:
        raise ValueError(f"`B` must have as many rows as `A` has columns: the shapes are {a}, {b}")
    return Sizes(m, n, k, groups, groups), (groups, m, n)
