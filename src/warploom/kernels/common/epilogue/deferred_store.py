"""Keeps finished subtiles in registers, so that they are stored during the next mainloop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

from warploom import Int32, Numeric, Uint32, cute

from ..fragments import GROUP_COLUMNS, WARPGROUP_ROWS
from ..tensors import Coord, Index
from ..tile_scheduler import WorkTile
from .subtile_buffer import registers_for

_Store: TypeAlias = Callable[[dict[int, cute.TensorSSA], Coord, WorkTile], None]


class Place(NamedTuple):
    """A subtile's offsets from its warp's first row and column, and its columns."""

    row: Any  # They are run-time values in a loop over subtiles.
    column: Any
    width: int


def place_at(places: Sequence[Place], index: Index) -> Place:
    """Return `places[index]`. For a run-time index they must all have one width."""
    if isinstance(index, int):
        return places[index]
    width, per_row = places[0].width, sum(place.row == 0 for place in places)
    block, within = divmod(index, per_row) if per_row < len(places) else (0, index)
    return Place(block * WARPGROUP_ROWS, within * width, width)


class OutputSubtile(NamedTuple):
    """A subtile of one output."""

    place: Place
    output: int
    dtype: type[Numeric]

    @property
    def registers(self) -> int:
        """What it takes in each thread."""
        return registers_for(self.place.width, self.dtype)


class DeferredStores:
    """A warp's `subtiles` of one tile, kept in `registers` and stored in order.

    It is made in the kernel. The registers are free for others once it has stored all.
    """

    def __init__(self, subtiles: Sequence[OutputSubtile], registers: cute.Tensor) -> None:
        starts = accumulate((subtile.registers for subtile in subtiles), initial=0)
        self._words = {
            subtile: cute.make_tensor(registers.iterator + start, subtile.registers)
            for subtile, start in zip(subtiles, starts)
        }
        self._tile, self._row = WorkTile.empty(), Int32(0)
        self._left = Int32(0)

    def __contains__(self, subtile: OutputSubtile) -> bool:
        return subtile in self._words

    def begin(self, tile: WorkTile, row: Int32) -> None:
        """Turn to a tile, once nothing is left of the last. `row` is the warp's first."""
        self._tile, self._row = tile, row
        self._left = cute.where(tile.column < tile.column_limit, len(self._words), 0)

    def defer(self, subtile: OutputSubtile, values: cute.TensorSSA) -> None:
        """Keep the values of one of the tile's subtiles."""
        self._words[subtile].store(values.to(subtile.dtype).bitcast(Uint32))

    def skip(self, row_offset: int) -> None:
        """Keep nothing for some rows. This tells the compiler that their registers were free."""
        for subtile, words in self._words.items():
            if subtile.place.row == row_offset:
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
        # long to compile, serves all of its output and width.
        for (output, width), like in {(x.output, x.place.width): x for x in self._words}.items():
            chosen = cute.make_rmem_tensor(like.registers, Uint32)
            chosen.fill(0)
            row, column = self._tile.row_limit, self._tile.column
            for done, (subtile, words) in enumerate(self._words.items()):
                is_alike = (subtile.output, subtile.place.width) == (output, width)
                if is_alike and self._left == len(self._words) - done:
                    chosen.store(words.load())
                    row = self._row + subtile.place.row
                    column = self._tile.column + subtile.place.column
            if row < self._tile.row_limit:
                values = chosen.load().bitcast(like.dtype).reshape((2, 2, width // GROUP_COLUMNS))
                store({output: values}, (row, column), self._tile)
        self._left -= 1
