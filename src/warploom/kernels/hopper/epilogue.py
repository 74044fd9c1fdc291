"""Takes a warpgroup's sums to the result: scaled, through the user's function, and stored."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import warploom
from warploom import Int32, cute, utils

from ..fragments import spread
from ..fusion import Piece
from ..operands import batch_of
from ..scales import Scale
from .config import MMA_ROWS, TILE_K_BYTES, WARP_ROWS
from .held import HeldPieces, registers_for
from .scaling import column_factors, row_factors
from .stores import TmaStore
from .tiles import Axis, Tile

_WIDEST_PIECE = 64


class Finisher:
    """Turns whole sums into the result's values.

    `starts` are where the parts of B begin that make one column of the result: two if the fusion
    is gated. `scales` are constant along K.
    """

    def __init__(
        self, starts: tuple[Any, ...], scales: tuple[Scale, Scale] | None = None, fusion: Any = None
    ) -> None:
        self.starts, self._scales, self._fusion = starts, scales, fusion

    def fetch(self, place: Any, columns: int, batch: Int32, row_limit: Int32) -> Any:
        """Start to read the scales and the small inputs of a warp's piece, for `values`."""
        (row, column), factors = place, None
        if self._scales is not None:
            of_a, of_b = self._scales
            of_parts = [column_factors(of_b, at + column, columns, batch) for at in self.starts]
            factors = row_factors(of_a, row, batch), of_parts
        return factors, self._fusion and self._fusion.fetch(place, columns, batch, row_limit)

    def values(
        self, parts: list[cute.TensorSSA], fetched: Any, place: Any, batch: Int32, row_limit: Int32
    ) -> Any:
        """Return the values of a warp's piece at `place`, given the sums of each part."""
        factors, inputs = fetched
        if factors is not None:
            of_rows, of_parts = factors
            parts = [sums * spread(of_rows, columns) for sums, columns in zip(parts, of_parts)]
        if self._fusion is None:
            return parts[0]
        return self._fusion.apply(
            tuple(parts) if len(parts) > 1 else parts[0], place, batch, row_limit, inputs
        )


class Epilogue:
    """Stores the tiles of `result`. Make it on the host.

    Each of the `warps` goes through its share of a warpgroup's `rows` in pieces. They go `by_tma`
    where the result's type allows, unless a group ends inside them, and otherwise straight from
    the registers. As many of a tile's last pieces as fit `spare` registers are held, and leave
    during the next product.
    """

    def __init__(
        self,
        result: cute.Tensor,
        across: Axis,
        finisher: Finisher,
        is_grouped: bool,
        *,
        by_tma: bool = True,
        warps: int = 8,
        rows: int = MMA_ROWS,
        spare: int = 0,
    ) -> None:
        width = across.tile
        self._result, self._width, self._finisher = result, width, finisher
        self._is_grouped = is_grouped
        widest = min(_WIDEST_PIECE, TILE_K_BYTES // result.element_type.bytes)
        rest = [bit for bit in (32, 16, 8) if width % widest & bit]
        self._widths = [widest] * (width // widest) + rest
        by_tma = by_tma and TmaStore.can_store(result, width, is_grouped)
        self._tma = TmaStore(result, self._widths, across, warps) if by_tma else None
        self.bytes_per_buffer = self._tma.bytes_per_buffer if self._tma else 0
        self._offsets = list(accumulate(self._widths[:-1], initial=0))
        pieces = [
            ((down, across), columns)
            for down in range(0, rows, MMA_ROWS)
            for across, columns in zip(self._offsets, self._widths)
        ]
        self.pieces = len(pieces)
        while sum(registers_for(columns, result.element_type) for _, columns in pieces) > spare:
            del pieces[0]
        self._to_hold = dict(pieces if self._tma else ())

    def prefetch(self) -> None:
        if self._tma:
            self._tma.prefetch()

    def start(self, allocator: utils.SmemAllocator, buffers: int, own_warp: Int32) -> None:
        """Allocate any buffers. This is multiplying warp number `own_warp`."""
        self._first_row = own_warp % 4 * WARP_ROWS
        if self._tma:
            self._tma.start(allocator, buffers, own_warp)
        self._held = HeldPieces(self._to_hold, self._result.element_type)

    def store_held_piece(self) -> None:
        """Store a piece of the last tile, if one is still held."""
        self._held.store_next(self._store_piece)

    @cute.jit
    def store(self, sums: cute.Tensor, tile: Tile, first_row: Any) -> None:
        """Store a warpgroup's sums, which are those of the tile's rows from `first_row` on."""
        shape = (2, 2, self._width // 8), len(self._finisher.starts), sums.shape[1]
        bands = cute.make_tensor(sums.iterator, shape)
        top = tile.row + first_row + self._first_row
        self._held.store_all(self._store_piece)
        self._held.begin(tile, top)
        for m in warploom.range_constexpr(shape[2]):
            row = top + m * MMA_ROWS
            if row < tile.row_limit and tile.column < tile.column_limit:
                self._store_rows(bands[None, None, m], row, tile, m * MMA_ROWS)
            else:
                self._held.skip(m * MMA_ROWS)

    def _store_rows(self, sums: cute.Tensor, row: Int32, tile: Tile, down: int) -> None:
        finisher, offsets = self._finisher, self._offsets
        places, where = [(row, tile.column + at) for at in offsets], (tile.batch, tile.row_limit)

        def fetch(piece: int) -> Any:
            return finisher.fetch(places[piece], self._widths[piece], *where)

        coming = fetch(0)
        for piece, (at, place) in enumerate(zip(offsets, places)):
            # Each piece's loads start a piece ahead: more would not fit beside the sums.
            fetched, coming = coming, fetch(piece + 1) if piece + 1 < len(places) else None
            shape = (2, 2, self._widths[piece] // 8)
            starts = [sums.layout(((0, 0, at // 8), part)) for part in range(sums.shape[1])]
            parts = [cute.make_tensor(sums.iterator + start, shape).load() for start in starts]
            values = finisher.values(parts, fetched, place, *where)
            if (down, at) in self._held:
                self._held.hold((down, at), values)
            else:
                self._store_piece(values, place, tile)

    @cute.jit
    def _store_piece(self, values: cute.TensorSSA, place: Any, tile: Tile) -> None:
        result = self._result
        layer = batch_of(result, tile.batch)
        if self._tma and (not self._is_grouped or place[0] + WARP_ROWS <= tile.row_limit):
            self._tma.store(values, place, layer, tile.column_limit)
        else:
            piece = Piece(place, values.shape[2], (tile.row_limit, tile.column_limit))
            piece.store(result[None, None, layer], values)

    def finish(self) -> None:
        """Store what is still held, and wait for the stores that read shared memory."""
        self._held.store_all(self._store_piece)
        if self._tma:
            self._tma.finish()
