"""Takes a warpgroup's accumulators through an `EpilogueOp` to the result, a subtile at a time."""

from __future__ import annotations

from itertools import accumulate

import warploom
from warploom import Int32, Numeric, cute, utils

from ...fusion import Subtile
from ..fragments import GROUP_COLUMNS, WARP_ROWS, WARPGROUP_ROWS
from ..tensors import SWIZZLE_BYTES, Coord, Index, batch_of
from ..tile_scheduler import Axis, WorkTile
from .deferred_store import DeferredStores, registers_for
from .op import EpilogueOp, Prefetched
from .tma_store import TmaStore

_WIDEST_SUBTILE = 64


def subtile_widths(tile_n: int, dtype: type[Numeric]) -> list[int]:
    """Return the columns of each subtile, for a tile of `tile_n` columns of a result's type."""
    widest = min(_WIDEST_SUBTILE, SWIZZLE_BYTES // dtype.bytes)
    return [widest] * (tile_n // widest) + [bit for bit in (32, 16, 8) if tile_n % widest & bit]


class SubtileEpilogue:
    """Stores the tiles of `result`.

    Each of the `warps` goes through its share of a warpgroup's `rows` in subtiles. With `use_tma`
    they go by TMA where the result's type allows, unless a group ends inside them, and otherwise
    straight from the registers. As many of a tile's last subtiles as fit `spare_registers` are
    deferred, and stored during the next tile's mainloop.
    """

    def __init__(
        self,
        result: cute.Tensor,
        columns: Axis,
        op: EpilogueOp,
        is_grouped: bool,
        *,
        use_tma: bool = True,
        warps: int = 8,
        rows: int = WARPGROUP_ROWS,
        spare_registers: int = 0,
    ) -> None:
        dtype = result.element_type
        self._result, self._tile_n, self._op = result, columns.tile, op
        self._is_grouped = is_grouped
        self._widths = subtile_widths(columns.tile, dtype)
        use_tma = use_tma and TmaStore.can_store(result, columns.tile, is_grouped)
        self._tma = TmaStore(result, self._widths, columns, warps) if use_tma else None
        self.bytes_per_buffer = self._tma.bytes_per_buffer if self._tma else 0
        self._offsets = list(accumulate(self._widths[:-1], initial=0))
        subtiles = [
            ((row, column), width)
            for row in range(0, rows, WARPGROUP_ROWS)
            for column, width in zip(self._offsets, self._widths)
        ]
        self.subtiles = len(subtiles)
        while sum(registers_for(width, dtype) for _, width in subtiles) > spare_registers:
            del subtiles[0]
        self._to_defer = dict(subtiles if self._tma else ())

    def prefetch_descriptor(self) -> None:
        """Fetch any tensor maps ahead of the first store."""
        if self._tma:
            self._tma.prefetch_descriptor()

    def start(self, allocator: utils.SmemAllocator, buffers: int, own_warp: Int32) -> None:
        """Allocate any buffers. This is epilogue warp number `own_warp`."""
        self._first_row = own_warp % 4 * WARP_ROWS
        if self._tma:
            self._tma.start(allocator, buffers, own_warp)
        self._deferred = DeferredStores(self._to_defer, self._result.element_type)

    def store_deferred(self) -> None:
        """Store a subtile of the last tile, if one is left."""
        self._deferred.store_next(self._store_subtile)

    store_held_piece = store_deferred  # Kernels built on `HopperGemm` may use this name.

    @cute.jit
    def store(self, acc: cute.Tensor, tile: WorkTile, first_row: Index) -> None:
        """Store a warpgroup's accumulators, which hold the tile's rows from `first_row` on."""
        shape = (2, 2, self._tile_n // GROUP_COLUMNS), len(self._op.gate_offsets), acc.shape[1]
        by_mma = cute.make_tensor(acc.iterator, shape)
        top = tile.row + first_row + self._first_row
        self._deferred.store_all(self._store_subtile)
        self._deferred.begin(tile, top)
        for m in warploom.range_constexpr(shape[2]):
            row = top + m * WARPGROUP_ROWS
            if row < tile.row_limit and tile.column < tile.column_limit:
                self._store_rows(by_mma[None, None, m], row, tile, m * WARPGROUP_ROWS)
            else:
                self._deferred.skip(m * WARPGROUP_ROWS)

    def _store_rows(self, acc: cute.Tensor, row: Int32, tile: WorkTile, row_offset: int) -> None:
        coords = [(row, tile.column + offset) for offset in self._offsets]

        def fetch(index: int) -> Prefetched:
            return self._op.fetch(coords[index], self._widths[index], tile.batch, tile.row_limit)

        coming = fetch(0)
        for index, (offset, coord) in enumerate(zip(self._offsets, coords)):
            # Each subtile's loads start one ahead: more would not fit beside the accumulators.
            fetched = coming
            if index + 1 < len(coords):
                coming = fetch(index + 1)
            shape, group = (2, 2, self._widths[index] // GROUP_COLUMNS), offset // GROUP_COLUMNS
            starts = [acc.layout(((0, 0, group), half)) for half in range(acc.shape[1])]
            accs = [cute.make_tensor(acc.iterator + start, shape).load() for start in starts]
            values = self._op.apply(accs, fetched, coord, tile.batch, tile.row_limit)
            if (row_offset, offset) in self._deferred:
                self._deferred.defer((row_offset, offset), values)
            else:
                self._store_subtile(values, coord, tile)

    @cute.jit
    def _store_subtile(self, values: cute.TensorSSA, coord: Coord, tile: WorkTile) -> None:
        result = self._result
        batch = batch_of(result, tile.batch)
        if self._tma and (not self._is_grouped or coord[0] + WARP_ROWS <= tile.row_limit):
            self._tma.store(values, coord, batch, tile.column_limit)
        else:
            subtile = Subtile(coord, values.shape[2], (tile.row_limit, tile.column_limit))
            subtile.store(result[None, None, batch], values)

    def finish(self) -> None:
        """Store what is still deferred, and wait for the stores that read shared memory."""
        self._deferred.store_all(self._store_subtile)
        if self._tma:
            self._tma.finish()
