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
    def store(self, store: Any, just_one: bool = False) -> None:
        """Store those that are left, or just the next. `store` takes values, a place and a tile."""
        if self._words and self._left > 0:
            # Registers have no run-time index, so each piece has a branch.
            for done, (offsets, words) in enumerate(self._words.items()):
                place = self._row + offsets[0], self._tile.column + offsets[1]
                its_turn = len(self._words) - done
                is_due = self._left == its_turn if just_one else self._left >= its_turn
                if is_due and place[0] < self._tile.row_limit:
                    shape = 2, 2, self._widths[offsets] // GROUP_COLUMNS
                    store(words.load().bitcast(self._dtype).reshape(shape), place, self._tile)
            self._left = self._left - 1 if just_one else Int32(0)
