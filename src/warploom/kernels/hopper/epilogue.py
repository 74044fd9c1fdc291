"""Takes a warpgroup's sums to the result: scaled, through the user's function, and stored."""

from __future__ import annotations

from math import gcd
from typing import Any

from warploom import Float32, Int32, cute, utils

from ..scales import Scale
from .config import MMA_ROWS, TILE_K_BYTES
from .fragments import WARP_ROWS, spread
from .scaling import column_factors, row_factors
from .stores import TmaStore, store_directly
from .tiles import Tile, batch_of


class Finisher:
    """Turns whole sums into the result's values.

    `starts` are where the parts of B begin that make one column of the result: two if the fusion
    is gated. `scales` are constant along K.
    """

    def __init__(
        self, starts: tuple[Any, ...], scales: tuple[Scale, Scale] | None = None, fusion: Any = None
    ) -> None:
        self.starts, self._scales, self._fusion = starts, scales, fusion

    def factors(self, row: Int32, column: Int32, columns: int, batch: Int32) -> Any:
        """Read the scales of a warp's piece, for `values`."""
        if self._scales is None:
            return None
        of_a, of_b = self._scales
        of_parts = [column_factors(of_b, start + column, columns, batch) for start in self.starts]
        return row_factors(of_a, row, 0, batch), of_parts

    def values(
        self, parts: list[cute.TensorSSA], factors: Any, place: Any, batch: Int32, row_limit: Int32
    ) -> Any:
        """Return the values of a warp's piece at `place`, given the sums of each part."""
        if factors is not None:
            of_rows, of_parts = factors
            parts = [
                sums * spread(of_rows, of_columns) for sums, of_columns in zip(parts, of_parts)
            ]
        if self._fusion is None:
            return parts[0]
        sums = tuple(part.to(Float32) for part in parts)
        return self._fusion.apply(sums if len(sums) > 1 else sums[0], place, batch, row_limit)


class Epilogue:
    """Stores tiles that are `width` columns of `result` wide, a piece at a time.

    Pieces go by TMA where the result's type allows, unless a group ends inside them. `splits`
    says how many layers of the result each batch has. Make it on the host.
    """

    def __init__(
        self, result: cute.Tensor, width: int, finisher: Finisher, splits: int, is_grouped: bool
    ) -> None:
        self._result, self._width, self._finisher = result, width, finisher
        self._splits, self._is_grouped = splits, is_grouped
        self._columns = gcd(width, 64, TILE_K_BYTES // result.element_type.bytes)
        self._tma = (
            TmaStore(result, self._columns) if TmaStore.can_store(result, is_grouped) else None
        )
        self.shared_bytes = self._tma.shared_bytes if self._tma else 0

    def prefetch(self) -> None:
        if self._tma:
            self._tma.prefetch()

    def start(self, allocator: utils.SmemAllocator, group: Int32) -> None:
        """Allocate any buffers. This thread is in multiplying warpgroup number `group`."""
        if self._tma:
            self._tma.start(allocator, group)

    def store(self, sums: cute.Tensor, tile: Tile, first_row: Any) -> None:
        """Store the sums of the tile's rows from `first_row` on. A whole warpgroup calls this."""
        finisher, columns = self._finisher, self._columns
        shape = (2, 2, columns // 8), self._width // columns, len(finisher.starts), sums.shape[1]
        pieces = cute.make_tensor(sums.iterator, shape)
        in_piece = cute.arch.warp_idx() % 4 * WARP_ROWS
        for m in range(shape[3]):
            row = tile.row + first_row + m * MMA_ROWS
            places = [(row + in_piece, tile.column + n * columns) for n in range(shape[1])]
            # All the loads come first, so that they are waited for only once.
            factors = [finisher.factors(*place, columns, tile.batch) for place in places]
            for n, place in enumerate(places):
                parts = [
                    pieces[None, n, part, m].load().reshape(shape[0]) for part in range(shape[2])
                ]
                values = finisher.values(parts, factors[n], place, tile.batch, tile.row_limit)
                self._store_piece(values, row, place, tile)

    @cute.jit
    def _store_piece(self, values: cute.TensorSSA, row: Int32, place: Any, tile: Tile) -> None:
        layer = batch_of(self._result, tile.batch * self._splits + tile.split)
        if self._tma and (not self._is_grouped or row + MMA_ROWS <= tile.row_limit):
            self._tma.store(values, row, place[1], layer)
        else:
            store_directly(self._result[None, None, layer], values, *place, tile.row_limit)

    def finish(self) -> None:
        """Wait for the stores that read shared memory."""
        if self._tma:
            self._tma.finish()
