"""Which tile of the result each block computes."""

from __future__ import annotations

from typing import Any, NamedTuple

import warploom
from warploom import Int32, Int64, cute

from .config import AmpereConfig


class Tile(NamedTuple):
    """A tile's first row and column in the result, its batch or group, and where that ends."""

    row: Int32
    column: Int32
    batch: Int32
    row_limit: Int32


class Tiles:
    """A block for each tile of `width` columns, in a result of shape (M, N, L).

    With `ends`, the rows are groups that end there, and the blocks that are left over get a tile
    past its limit. An end that decreases, or lies past the last row, is clamped.
    """

    def __init__(self, shape: Any, width: int, config: AmpereConfig, ends: Any = None) -> None:
        self._config, self._width, self._ends = config, width, ends
        self._rows, columns, batches = map(Int32, shape)
        self._down = cute.ceil_div(self._rows, config.tile_m)
        if ends is not None:  # Each group may leave one tile partly empty.
            groups = Int32(cute.size(ends))
            self._down = (self._down + groups - 1) * ((groups > 0) & (self._rows > 0))
        self._across = cute.ceil_div(columns, width)
        self.blocks = Int64(self._down) * self._across * batches

    def own(self) -> Tile:
        """Return this block's tile."""
        band = self._config.band
        batch, index = _divmod(cute.arch.block_idx()[0], self._down * self._across)
        bands, index = _divmod(index, band * self._across)
        across, down = _divmod(index, (self._down - bands * band).minimum(band))
        down, column = bands * band + down, across * self._width
        if self._ends is None:
            return Tile(down * self._config.tile_m, column, batch, self._rows)
        return self._in_groups(down, column)

    @cute.jit
    def _in_groups(self, down: Int32, column: Int32) -> Tile:
        height = self._config.tile_m
        tile, start = Tile(Int32(0), column, Int32(0), Int32(0)), Int32(0)
        for group in warploom.range(cute.size(self._ends), unroll=4):
            end = min(max(self._ends[group], start), self._rows)
            count = cute.ceil_div(end - start, height)
            if 0 <= down < count:
                tile = Tile(start + down * height, column, group, end)
            down, start = down - count, end
        return tile


def _divmod(index: Int32, extent: Int32) -> tuple[Int32, Int32]:
    """Neither is negative, and unsigned division is the shorter."""
    quotient, remainder = divmod(cute.Uint32(index), cute.Uint32(extent))
    return Int32(quotient), Int32(remainder)
