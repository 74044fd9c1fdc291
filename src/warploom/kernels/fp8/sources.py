"""Which rows of the input the quantised rows come from, given any offsets and indices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import warploom
from warploom import Boolean, Int32, Uint32, cute

from ..common.group_checks import assert_offsets
from ..common.offsets import group_end, index_at
from ..common.scales import BLOCK_K
from ..common.shuffles import scan


class Span(NamedTuple):
    """A tile's rows, from `start` to `end`. They are read unless they are after the last group."""

    start: Int32
    end: Int32
    is_read: Boolean


class Sources(NamedTuple):
    """Where each of the `rows` is in an input of `extent` rows.

    Row i is row `indices[i]`, or zeros if that is negative. `offsets` has the end of each group.
    """

    rows: Int32
    extent: Int32
    offsets: cute.Tensor | None
    indices: cute.Tensor | None

    @classmethod
    def of(
        cls, x: cute.Tensor, offsets: cute.Tensor | None, indices: cute.Tensor | None
    ) -> Sources:
        """Return those of a stack (L, rows, columns)."""
        rows = x.shape[1] if indices is None else indices.shape[0]
        return cls(rows, x.shape[1], offsets, indices)

    def find(
        self, rows: Sequence[Int32], has_rows: Sequence[Boolean]
    ) -> tuple[Sequence[Int32], Sequence[Boolean]]:
        """Return the input's row for each of some rows, and whether there is one."""
        if self.indices is None:
            return rows, has_rows
        found = [index_at(self.indices, row, has_row) for row, has_row in zip(rows, has_rows)]
        return found, [(row >= 0) & (row < self.extent) for row in found]

    @cute.jit
    def end(self) -> Int32:
        """Return the end of the last group."""
        if self.offsets is None:
            return self.rows
        return min(self.offsets[cute.size(self.offsets) - 1], self.rows)

    @property
    def tiles(self) -> Int32:
        """How many tiles of rows there may be, and one at least."""
        if self.offsets is None:
            return cute.ceil_div(self.rows, BLOCK_K).maximum(1)
        return self.rows // BLOCK_K + cute.size(self.offsets) + 1

    @cute.jit
    def span(self, tile: Int32, padded_ends: Any) -> Span:
        """Return the rows of a tile. A whole warp calls this.

        Each group begins a tile, and so do the rows after the last group. The first CTA stores
        the `padded_ends`, where each group would end if its tiles were full.
        """
        if self.offsets is None:
            return Span(tile * BLOCK_K, self.rows, Boolean(True))
        lane, groups = cute.arch.lane_idx(), cute.size(self.offsets)
        start, end, is_read, before = Int32(0), Int32(0), Boolean(False), Int32(0)
        for first in warploom.range(0, groups + 1, 32, unroll=1):
            group = first + lane
            low, high = (_end_of(self.offsets, x, self.rows) for x in (group - 1, group))
            own = cute.ceil_div(max(high - low, 0), BLOCK_K)
            after = before + cute.arch.warp_redux_sync(own, "add")
            stores_ends = padded_ends is not None and _is_first_warp()
            if stores_ends or before <= tile < after:
                through = before + scan(own, Int32.__add__)
                if stores_ends and group < groups:
                    padded_ends[group] = through * BLOCK_K
                owners = cute.arch.vote_ballot_sync((through - own <= tile) & (tile < through))
                if owners != 0:
                    owner = cute.arch.bfind(Uint32(owners))
                    start = cute.arch.shuffle_sync(low + (tile - through + own) * BLOCK_K, owner)
                    end, is_read = cute.arch.shuffle_sync(high, owner), first + owner < groups
                if not stores_ends:
                    break
            before = after
        return Span(start, end, is_read)

    @cute.jit
    def check(self, row: Int32, has_row: Boolean) -> None:
        """Fail if the offsets are wrong, or the index of a row. Whole warps call this."""
        if self.offsets is not None and _is_first_warp():
            assert_offsets(self.offsets, self.rows)
        if self.indices is not None:
            is_inside = index_at(self.indices, row, has_row) < self.extent
            cute.arch.device_assert(is_inside, "an index is past the last row of `x`")


def _is_first_warp() -> Boolean:
    """Whether this is the first warp of the grid."""
    return (cute.arch.block_idx()[0] == 0) & (cute.arch.thread_idx()[0] < 32)


@cute.jit
def _end_of(offsets: cute.Tensor, group: Int32, rows: Int32) -> Int32:
    """Return where a group ends. The rows after the last are one more."""
    end = Int32(0 if group < 0 else rows)
    if 0 <= group < cute.size(offsets):
        end = group_end(offsets, group, Int32(0), rows)
    return end
