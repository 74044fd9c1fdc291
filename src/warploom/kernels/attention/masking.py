"""Which keys a query sees, which blocks that leaves to compute, and the masking of their scores."""

from __future__ import annotations

from typing import NamedTuple

from warploom import Float32, Int32, cute

from ..common.fragments import GROUP_COLUMNS
from ..common.tensors import Index
from .problem import Window


class Blocks(NamedTuple):
    """The blocks from `first` to before `end` have something visible. The fields never decrease.

    Those from `first_whole` to before `end_whole` need no mask.
    """

    first: Int32
    first_whole: Int32
    end_whole: Int32
    end: Int32


class Band(NamedTuple):
    """The visible scores: row `i` has the columns from `i + low` to `i + high`, of `columns`.

    A bound of None is no bound. Rows and columns count from the start of their sequence.
    """

    rows: Int32
    columns: Int32
    low: Int32 | None
    high: Int32 | None

    @staticmethod
    def of(window: Window, queries: Int32, keys: Int32) -> Band:
        """Return the band of one sequence, with a row for each query."""
        left, right = window
        low = None if left is None else keys - queries - left
        return Band(queries, keys, low, None if right is None else keys - queries + right)

    def transposed(self) -> Band:
        """Return the same scores with rows and columns exchanged."""
        low, high = (None if bound is None else -bound for bound in (self.high, self.low))
        return Band(self.columns, self.rows, low, high)

    def start(self, row: Int32) -> Int32:
        """Return a row's first visible column."""
        return Int32(0) if self.low is None else (row + self.low).maximum(0)

    def end(self, row: Int32) -> Int32:
        """Return the column after a row's last visible one."""
        if self.high is None:
            return self.columns
        return (row + self.high + 1).minimum(self.columns).maximum(0)

    def blocks(self, first_row: Int32, rows: int, width: int) -> Blocks:
        """Return the blocks of `width` columns that some rows see.

        Rows past the last are not counted, and `mask` does not hide them.
        """
        last_row = (first_row + rows).minimum(self.rows) - 1
        start, stop = self.start(first_row), self.end(last_row)
        first = start // width
        end = cute.where(start < stop, (stop + width - 1) // width, first)
        first_whole = ((self.start(last_row) + width - 1) // width).minimum(end)
        end_whole = (self.end(first_row) // width).minimum(end).maximum(first_whole)
        return Blocks(first, first_whole, end_whole, end)

    def mask(
        self, scores: cute.Tensor, rows: list[Int32], first_column: Index, fill: float
    ) -> None:
        """Put `fill` wherever the accumulators of a thread's two `rows` are not visible."""
        own_column = first_column + cute.arch.lane_idx() % 4 * 2
        for half, row in enumerate(rows):
            # Relative to the thread's first column, each value's is a constant.
            start, end = self.start(row) - own_column, self.end(row) - own_column
            for at, column in row_places(scores, half):
                is_visible = column < end
                if self.low is not None:
                    is_visible &= column >= start
                scores[at] = cute.where(is_visible, scores[at], Float32(fill))


def row_places(fragment: cute.Tensor, half: int) -> list[tuple[int, int]]:
    """Return the index of each value in a thread's upper or lower row of a 64-row fragment.

    With each comes its column, counted from the thread's first.
    """
    groups = range(cute.size(fragment) // 4)
    return [(4 * g + 2 * half + odd, GROUP_COLUMNS * g + odd) for g in groups for odd in (0, 1)]
