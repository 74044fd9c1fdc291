"""The arguments of a GEMM."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .epilogue import EpilogueArguments
from .product import ProductArguments, Sizes

__all__ = ["GemmArguments"]


@dataclass
class GemmArguments(ProductArguments):
    """`out = A @ B`, for A of shape (L, M, K), B (L, K, N) and out (L, M, N).

    An L of 1 may be left out, and is broadcast. A and B are tensors or `ScaledOperand`s.
    """

    epilogue: EpilogueArguments | None = None

    def _measure(self) -> tuple[Sizes, tuple[int, ...]]:
        return measure_gemm(self.A.shape, self.B.shape)


def measure_gemm(a: Sequence[int], b: Sequence[int]) -> tuple[Sizes, tuple[int, ...]]:
    """Return a GEMM's sizes and its result's shape, given the shapes of A and B."""
    for name, shape in (("A", a), ("B", b)):
        if len(shape) not in (2, 3):
            raise ValueError(f"`{name}` must be a matrix or a batch of them, not of shape {shape}")
    (of_a, m, k), (of_b, depth, n) = (1, *a)[-3:], (1, *b)[-3:]
    if k != depth:
        raise ValueError(
            f"`B` must have as many rows as `A` has columns, the K dimension: the shapes are "
            f"{a}, {b}"
        )
    if of_a != 1 and of_b != 1 and of_a != of_b:
        raise ValueError(
            f"`A` and `B` must have the same batch, or one of 1, not {of_a} and {of_b}"
        )
    batch = of_b if of_a == 1 else of_a
    return Sizes(m, n, k, batch), (m, n) if len(a) == len(b) == 2 else (batch, m, n)
