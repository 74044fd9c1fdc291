"""Keeps finished subtiles in registers, so that they are stored during the next mainloop."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from warploom import Int32, Numeric, Uint32, cute

from ..fragments import GROUP_COLUMNS, WARP_ROWS
from ..tensors import Coord
from ..tile_scheduler import WorkTile

_Store: TypeAlias = Callable[[cute.TensorSSA, Coord, WorkTile], None]


def registers_for(columns: int, dtype: type[Numeric]) -> int:
    """Return the registers of each thread that a subtile takes, once it has the result's type."""
    return int(WARP_ROWS * columns * dtype.bytes // (32 * Uint32.bytes))


class DeferredStores:
    """A warp's subtiles of one tile, which are stored in order. It is made in the kernel.

    `widths` has the columns of each, by its offsets from the warp's first row and column.
    """

    def __init__(self, widths: dict[tuple[int, int], int], dtype: type[Numeric]) -> None:
        self._dtype, self._widths = dtype, widths
        self._words = {
            offsets: cute.make_rmem_tensor(registers_for(columns, dtype), Uint32)
            for offsets, columns in widths.items()
        }
        self._tile, self._row = WorkTile(*[Int32(0)] * len(WorkTile._fields)), Int32(0)
        self._left = Int32(0)

    def __contains__(self, offsets: tuple[int, int]) -> bool:
        return offsets in self._words

    def begin(self, tile: WorkTile, row: Int32) -> None:
        """Turn to a tile, once nothing is left of the last. `row` is the warp's first."""
        self._tile, self._row = tile, row
        self._left = cute.where(tile.column < tile.column_limit, len(self._words), 0)

    def defer(self, offsets: tuple[int, int], values: cute.TensorSSA) -> None:
        """Keep the values of one of the tile's subtiles."""
        self._words[offsets].store(values.to(self._dtype).bitcast(Uint32))

    def skip(self, row_offset: int) -> None:
        """Keep nothing for some rows. This tells the compiler that their registers were free."""
        for offsets, words in self._words.items():
            if offsets[0] == row_offset:
                words.fill(0)

    @cute.jit
    def store_next(self, store: _Store) -> None:
        """Store the next subtile, if any is left."""
        if self._words and self._left > 0:
            self._store_next(store)

    @cute.jit
    def store_all(self, store: _Store) -> None:
        """Store all that are left."""
        while self._words and self._left > 0:
            self._store_next(store)

    @cute.jit
    def _store_next(self, store: _Store) -> None:
        # Registers have no run-time index. So the subtile is moved to where one store, which is
        # long to compile, serves all of its width.
        for columns in dict.fromkeys(self._widths.values()):
            chosen = cute.make_rmem_tensor(registers_for(columns, self._dtype), Uint32)
            chosen.fill(0)
            row, column = self._tile.row_limit, self._tile.column
            for done, (offsets, words) in enumerate(self._words.items()):
                if self._widths[offsets] == columns and self._left == len(self._words) - done:
                    chosen.store(words.load())
                    row, column = self._row + offsets[0], self._tile.column + offsets[1]
            if row < self._tile.row_limit:
                values = chosen.load().bitcast(self._dtype)
                store(values.reshape((2, 2, columns // GROUP_COLUMNS)), (row, column), self._tile)
        self._left -= 1
