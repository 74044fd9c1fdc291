"""Which tiles of a batch of matrices a block computes."""

from __future__ import annotations

from typing import Any

from warploom import Int32, cute, utils

from ..hopper.tiles import Axis, Tile
from .config import TILE_M, BlackwellConfig


class BatchTiles:
    """The tiles in the `order` of one of the library's schedulers. Make it on the host.

    A block's tiles follow from its place in the grid alone, which a fallback cluster keeps.
    """

    def __init__(self, shape: Any, k_tiles: Int32, across: Axis, config: BlackwellConfig) -> None:
        self._rows, _, batches = shape
        self._across, self._k_tiles, self._is_dynamic = across, k_tiles, config.dynamic
        counts = cute.ceil_div(self._rows, TILE_M), across.count, batches
        kind: Any = utils.PersistentTileSchedulerParams
        if config.dynamic:
            kind = utils.ClcDynamicPersistentTileSchedulerParams
        self.order = kind(counts, (*config.cluster, 1), config.band, raster_along_m=False)

    def grid(self, max_clusters: Int32) -> Any:
        """Return the grid. Cluster launch control needs a block for each tile."""
        order = self.order
        return order.get_grid_shape() if self._is_dynamic else order.get_grid_shape(max_clusters)

    def tile_at(self, coord: tuple[Int32, Int32, Int32]) -> Tile:
        """Return the tile that a scheduler's coordinate stands for."""
        down, across, batch = coord
        column, column_end = self._across.span(across)
        limits = Int32(self._rows), column_end
        return Tile(down * TILE_M, column, batch, *limits, Int32(0), Int32(0), self._k_tiles)
