"""A cache of keys and values, of which each sequence uses as many rows as a tensor of lengths says.

It is (batch, capacity, heads, size); or with a page table, (pages, page size, heads, size), and row
`i` of the table lists the pages of sequence `i`. Lengths and pages are clamped for use.
"""

from __future__ import annotations

from math import gcd

import warploom
from warploom import Int32, Int64, cute, utils
from warploom.cute.nvgpu import cpasync
from warploom.utils import hopper_helpers

from ..common.tensors import Index
from .sequences import Sequences, Span
from .tiles import Stages, copy_ends, slid, sliding

_CHECKING_CTAS = 32


class CachedSequences(Sequences):
    """The sequences in a cache. With a `table`, the page size is static."""

    def __init__(self, cache: cute.Tensor, lengths: cute.Tensor, table: cute.Tensor | None) -> None:
        super().__init__(cache, None)
        self.lengths, self.table, self.pages = lengths, table, self.count
        self.page_size = cache.shape[1]
        self.checking_ctas = _CHECKING_CTAS
        if table is not None:
            self.count, self.rows = Int32(table.shape[0]), self.rows * table.shape[1]

    def span(self, sequence: Index) -> Span:
        own = Int32(sequence).minimum(self.count - 1).maximum(0)
        return Span(own, Int32(0), self.lengths[own].maximum(0).minimum(self.rows))

    def page_of(self, span: Span, row: Int32) -> Int32:
        """Return the page that has a sequence's row."""
        if self.table is None:
            return span.batch
        page = self.table[span.batch, (row // self.page_size).minimum(self.table.shape[1] - 1)]
        return page.maximum(0).minimum(self.pages - 1)

    @cute.jit
    def check(self, warp: Int32, warps: Int32) -> None:
        """Fail unless the lengths, and the pages that they use, are within the cache."""
        sharers = (warps // self.count).maximum(1)  # Of one sequence's pages.
        first = warp % sharers * 32 + cute.arch.lane_idx()
        for sequence in warploom.range(warp // sharers, self.count, warps, unroll=1):
            length = self.lengths[sequence]
            cute.arch.device_assert(
                (length >= 0) & (length <= self.rows),
                "attention has one of `k_lengths` that is negative or more than the cache holds",
            )
            if self.table is not None:
                used = cute.ceil_div(self.span(sequence).length, self.page_size)
                for entry in warploom.range(first, used, 32 * sharers, unroll=1):
                    page = self.table[sequence, entry]
                    cute.arch.device_assert(
                        (page >= 0) & (page < self.pages),
                        "attention's `page_table` has a page that is not in the cache",
                    )


@cute.jit
def _columns_of(cache: cute.Tensor) -> Int32:
    """Return how many elements a row's heads span."""
    columns = (cache.shape[2] - 1) * Int64(cache.stride[2]) + cache.shape[3]
    assert columns < 2**31, "the heads of one row of a cache must lie within 2**31 elements"
    return Int32(columns)


class CacheLoader(Stages):
    """Loads `rows` rows of one head, a page at a time. Those past a sequence's end are zeros.

    The tensor map ends at the last row that is in use, so whatever else a page holds, even NaN, is
    never read. That leaves it no mode for the heads, which are therefore counted in its columns.
    """

    def __init__(self, cache: cute.Tensor, keys: CachedSequences, rows: int, stages: int) -> None:
        super().__init__(cache, rows, stages)
        (pages, page_size, _, size), (page_step, step, head_step, _) = cache.shape, cache.stride
        self._keys, self._page_rows = keys, Int32(page_size).maximum(1)
        self._box = rows if keys.table is None else gcd(rows, page_size), gcd(size, 64)
        columns, self._head_step = _columns_of(cache), Int32(head_step)
        rows_first = sliding(
            cache.iterator, (self._page_rows, columns, pages), (step, 1, page_step)
        )
        box = hopper_helpers.make_smem_layout_epi(
            cache.element_type, utils.LayoutEnum.ROW_MAJOR, self._box, 1
        )(None, None, 0)
        load = cpasync.CopyBulkTensorTileG2SOp()
        self._atom, self._coords = cpasync.make_tiled_tma_atom(load, rows_first, box, self._box)

    def prefetch_descriptor(self) -> None:
        """Fetch the tensor map ahead of its first use."""
        cpasync.prefetch_descriptor(self._atom)

    def look_up(self, span: Span, row: Int32) -> None:
        """Read the pages that the next `load` needs, one in each lane."""
        height = self._box[0]
        own = (cute.arch.lane_idx() * height).minimum(cute.size(self.smem, [0]) - height)
        self._pages = self._keys.page_of(span, row + own)

    @cute.jit
    def load(
        self, span: Span, head: Int32, row: Int32, stage: Index, barrier: cute.Pointer
    ) -> None:
        """Start the copies of a sequence's rows from `row` on. A whole warp calls this."""
        (height, width), buffer, keys = self._box, self.smem[None, None, stage], self._keys
        for at in warploom.range(cute.size(buffer, [0]) // height, unroll=1):
            start, page = row + at * height, cute.arch.shuffle_sync(self._pages, at)
            first = 0 if keys.table is None else start - start % keys.page_size
            used = (span.length - first).maximum(0).minimum(self._page_rows)
            matrix, edge = slid(self._coords, page, used)
            for column in warploom.range_constexpr(0, cute.size(buffer, [1]), width):
                origin = start - first + edge - used, head * self._head_step + column
                box = cute.local_tile(buffer, self._box, (at, column // width))
                target, source = copy_ends(self._atom, box, matrix, origin, self._box)
                cute.copy(self._atom, source, target, tma_bar_ptr=barrier, cache_policy=self.policy)
