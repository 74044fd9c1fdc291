"""A tile of two halves, so that one thread has the columns that a gate or RoPE combines."""

from __future__ import annotations

from typing import NamedTuple

from warploom import Int32

from ...common.tensors import Index
from ...fusion import Fusion


class Halves(NamedTuple):
    """The accumulator's columns as two halves, of which the second is `offset` after the first.

    If that `repeats`, the halves take turns, as those of RoPE's heads do.
    """

    offset: Index
    repeats: bool

    def source(self, column: Int32, half: Index) -> Int32:
        """Return the accumulator's column, and so B's row, for a column of a half."""
        heads = column // self.offset if self.repeats else 0
        return column + (heads + half) * self.offset


def halves_of(fusion: Fusion | None, n: Index) -> Halves | None:
    """Return the halves that a fusion needs of a GEMM of `n` columns, if it needs any."""
    if fusion is not None and fusion.partner:
        return Halves(fusion.partner.distance, repeats=True)
    return Halves(n // 2, repeats=False) if fusion is not None and fusion.is_gated else None
