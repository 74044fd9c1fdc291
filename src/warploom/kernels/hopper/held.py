"""Keeps finished pieces in registers, so that they are stored during the next tile's product."""

from __future__ import annotations

from typing import Any

from warploom import Int32, Uint32, cute

from ..fragments import GROUP_COLUMNS
from .config import WARP_ROWS
from .tiles import Tile


def registers_for(columns: int, dtype: Any) -> int:
    """Return the registers of each thread that a piece takes, once it has the result's type."""
    return int(WARP_ROWS * columns * dtype.bytes // (32 * Uint32.bytes))


class HeldPieces:
    """A warp's pieces of one tile, which leave in order. Make it in the kernel.

    `widths` has the columns of each, by its offsets from the warp's first row and column.
    """

    def __init__(self, widths: dict[tuple[int, int], int], dtype: Any) -> None:
        self._dtype, self._widths = dtype, widths
        self._words = {
            offsets: cute.make_rmem_tensor(registers_for(columns, dtype), Uint32)
            for offsets, columns in widths.items()
        }
        self._tile, self._row = Tile(*[Int32(0)] * len(Tile._fields)), Int32(0)
        self._left = Int32(0)

    def __contains__(self, offsets: tuple[int, int]) -> bool:
        return offsets in self._words

    def begin(self, tile: Tile, row: Int32) -> None:
        """Turn to a tile, once none is left of the last. `row` is the warp's first."""
        self._tile, self._row = tile, row
        self._left = cute.where(tile.column < tile.column_limit, len(self._words), 0)

    def hold(self, offsets: tuple[int, int], values: cute.TensorSSA) -> None:
        """Keep the values of one of the tile's pieces."""
        self._words[offsets].store(values.to(self._dtype).bitcast(Uint32))

    def skip(self, down: int) -> None:
        """Hold nothing for some rows. This tells the compiler that their registers were free."""
        for offsets, words in self._words.items():
            if offsets[0] == down:
                words.fill(0)

    @cute.jit
    def store_next(self, store: Any) -> None:
        """Store the next piece, if any is left. `store` takes values, a place and a tile."""
        if self._words and self._left > 0:
            self._store_next(store)

    @cute.jit
    def store_all(self, store: Any) -> None:
        """Store all that are left."""
        while self._words and self._left > 0:
            self._store_next(store)

    @cute.jit
    def _store_next(self, store: Any) -> None:
        # Registers have no run-time index. So the piece is moved to where one store, which is long
        # to compile, serves all of its width.
        for columns in dict.fromkeys(self._widths.values()):
            chosen = cute.make_rmem_tensor(registers_for(columns, self._dtype), Uint32)
            chosen.fill(0)
            row, column = self._tile.row_limit, self._tile.column
            for done, ((down, across), words) in enumerate(self._words.items()):
                if self._widths[down, across] == columns and self._left == len(self._words) - done:
                    chosen.store(words.load())
                    row, column = self._row + down, self._tile.column + across
            if row < self._tile.row_limit:
                values = chosen.load().bitcast(self._dtype)
                store(values.reshape((2, 2, columns // GROUP_COLUMNS)), (row, column), self._tile)
        self._left -= 1
