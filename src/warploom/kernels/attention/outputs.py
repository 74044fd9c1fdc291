"""Writes a warp's rows of the result and of the log-sum-exp.

The result may have a first mode more, for the splits of the keys.
"""

from __future__ import annotations

from typing import Protocol

from warploom import Float32, Int32, Int64, Uint32, cute, utils

from ..common.fragments import GROUP_COLUMNS, WARP_ROWS
from ..common.tensors import Index
from .scheduler import QueryTile, Row
from .tiles import TileStore


class RowStatistics(Protocol):
    """Where each row's softmax leaves its maximum, and its sum relative to that."""

    def store(self, coord: tuple[Index, ...], maximum: Float32, total: Float32) -> None:
        """Store those of the row at (split, batch, head, query)."""


class Output:
    """Stores from registers, so that rows may be of any heads and need no shared memory."""

    def __init__(self, out: cute.Tensor, statistics: RowStatistics | None) -> None:
        self._out, self._statistics = out, statistics

    def start(self, allocator: utils.SmemAllocator, own_warp: Int32) -> None:
        """Allocate any buffers. This is warp number `own_warp` of those that store."""

    @cute.jit
    def store_statistics(
        self, statistics: list[tuple[Float32, Float32]], tile: QueryTile, rows: list[Row]
    ) -> None:
        """Store the maximum and the sum of a thread's two rows, if they are wanted."""
        if self._statistics is not None:
            for row, (maximum, total) in zip(rows, statistics):
                coord = tile.split, tile.queries.batch, row.head, tile.queries.start + row.query
                if row.exists and cute.arch.lane_idx() % 4 == 0:
                    self._statistics.store(coord, maximum, total)

    @cute.jit
    def store(self, values: list[Float32], tile: QueryTile, rows: list[Row]) -> None:
        """Round and store a fragment. A whole warp calls this."""
        out, span, dtype = self._out, tile.queries, self._out.element_type
        rounded = cute.TensorSSA(values, len(values), Float32).to(dtype)
        words = list(rounded.bitcast(Uint32).elements)
        for half, row in enumerate(rows):
            runs = _runs_of(words, half, is_narrow=dtype is not Float32)
            coord = (tile.split, span.batch, span.start + row.query, row.head)[1 - cute.rank(out) :]
            start = out.iterator + sum(Int64(x) * step for x, step in zip(coord, out.stride))
            if row.exists:
                for column, run in runs:
                    target = cute.make_ptr(Uint32, start + column, assumed_align=4 * len(run))
                    cute.make_tensor(target, len(run)).store(cute.TensorSSA(run, len(run), Uint32))

    def finish(self) -> None:
        """Wait for whatever must end before the CTA does."""


def _runs_of(words: list[Uint32], half: int, is_narrow: bool) -> list[tuple[Int32, list[Uint32]]]:
    """Return the runs of words that a thread stores in one row, each with its first column."""
    lane = cute.arch.lane_idx() % 4
    if not is_narrow:
        pairs = [words[at : at + 2] for at in range(2 * half, len(words), 4)]
        return [(2 * lane + GROUP_COLUMNS * group, pair) for group, pair in enumerate(pairs)]
    own = words[half::2]
    return [
        (GROUP_COLUMNS * (lane + group), _transposed_in_quad(own[group : group + 4]))
        for group in range(0, len(own), 4)
    ]


def _transposed_in_quad(words: list[Uint32]) -> list[Uint32]:
    """Give lane `i` of every four their words number `i`, which are 16 bytes of one row."""
    for bit in (1, 2):
        is_upper = cute.arch.lane_idx() & bit != 0
        for low in (0, 3 - bit):
            pair = words[low], words[low + bit]
            got = cute.arch.shuffle_sync_bfly(cute.where(is_upper, *pair), bit)
            words[low] = cute.where(is_upper, got, pair[0])
            words[low + bit] = cute.where(is_upper, pair[1], got)
    return words


class TmaOutput(Output):
    """Stores the result by TMA. A warp's rows are 16 queries of one head."""

    def __init__(
        self, out: cute.Tensor, statistics: RowStatistics | None, warps: int, columns: int
    ) -> None:
        super().__init__(out, statistics)
        self._store = TileStore(out, warps, columns)

    def start(self, allocator: utils.SmemAllocator, own_warp: Int32) -> None:
        self._store.start(allocator, own_warp)
        self._own_warp = own_warp

    def store(self, values: list[Float32], tile: QueryTile, rows: list[Row]) -> None:
        self._store.store(values, tile.queries, tile.head, tile.row + self._own_warp * WARP_ROWS)

    def finish(self) -> None:
        self._store.finish()
