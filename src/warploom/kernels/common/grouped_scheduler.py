"""Which tiles of a grouped GEMM a CTA computes. The groups' sizes are read on the device."""

from __future__ import annotations

from typing import Self

from warploom import Int32, Int64, Uint32, cute, utils

from .offsets import group_end
from .tile_scheduler import Axis, Cluster, Grid, WorkTile, row_limit_of


class GroupedTileScheduler:
    """A persistent scheduler over groups of the `m` rows. Each CTA reads the offsets once."""

    def __init__(
        self,
        m: Int32,
        tile_m: int,
        columns: Axis,
        offsets: cute.Tensor,
        k_tiles: Int32,
        *,
        cluster: Cluster,
        swizzle_size: int,
    ) -> None:
        self._m, self._tile_m, self._columns, self._offsets = m, tile_m, columns, offsets
        self._k_tiles, self._cluster, self._swizzle_size = k_tiles, cluster, swizzle_size
        self._cluster_rows = tile_m * cluster[0]
        self._n_clusters = cute.ceil_div(columns.count, cluster[1])

    def grid(self, max_clusters: Int32) -> Grid:
        """Return the grid. Each group may leave one row of clusters partly empty."""
        most_m_clusters = cute.ceil_div(self._m, self._cluster_rows) + cute.size(self._offsets)
        return *self._cluster, (Int64(most_m_clusters) * self._n_clusters).minimum(max_clusters)

    def start(self) -> Self:
        """Go to this CTA's first tile."""
        self._index = cute.arch.block_idx()[2]  # Counted from the present group's first tile.
        self._group, self._first_row, self._end_row, self._m_clusters = map(Int32, (-1, 0, 0, 0))
        self._find_group()
        return self

    def advance_to_next_work(self) -> None:
        self._index += cute.arch.grid_dim()[2]
        self._find_group()

    @cute.jit
    def _find_group(self) -> None:
        while self._index >= self._clusters() and self._group + 1 < cute.size(self._offsets):
            self._index -= self._clusters()
            self._group += 1
            self._first_row = self._end_row
            self._end_row = group_end(self._offsets, self._group, self._first_row, self._m)
            self._m_clusters = cute.ceil_div(self._end_row - self._first_row, self._cluster_rows)

    def _clusters(self) -> Int32:
        """Return how many clusters cover the present group."""
        return self._m_clusters * self._n_clusters

    def get_current_work(self) -> utils.WorkTileInfo:
        (cluster_m, cluster_n), (x, y, _) = self._cluster, cute.arch.block_idx()
        size = self._swizzle_size
        strip, inside = divmod(Uint32(self._index), self._n_clusters * size)
        height = (self._m_clusters - Int32(strip) * size).minimum(size).maximum(1)
        n_idx, m_idx = map(Int32, divmod(inside, height))
        row = self._first_row + ((Int32(strip) * size + m_idx) * cluster_m + x) * self._tile_m
        column, column_end = self._columns.span(n_idx * cluster_n + y)
        row_limit = row_limit_of(row, self._end_row, self._tile_m)
        tile = WorkTile(row, column, self._group, row_limit, column_end, k_count=self._k_tiles)
        return utils.WorkTileInfo(tile, self._index < self._clusters())
