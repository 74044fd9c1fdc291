"""Which tiles of the result a CTA computes, and in what order.

A scheduler is made in host code. All of them rasterise in strips that are `swizzle_size` clusters
wide, so that the CTAs that run together share operands in L2.
"""

from __future__ import annotations

from math import gcd
from typing import Any, NamedTuple, Self, TypeAlias

import warploom
from warploom import Int32, Int64, Uint32, cute, utils

from .fragments import WARP_ROWS, WARPGROUP_ROWS
from .offsets import group_end
from .placement import Placement
from .tensors import Index, is_constant

#: The CTAs of a cluster along M and N.
Cluster: TypeAlias = tuple[int, int]
Grid: TypeAlias = tuple[Index | Int64, ...]
MAX_CLUSTER_SIZE = 8


def check_cluster(cluster: Cluster) -> None:
    """Refuse a shape of cluster that the schedulers or the GPUs don't take."""
    if not set(cluster) <= {1, 2, 4} or cluster[0] * cluster[1] > MAX_CLUSTER_SIZE:
        raise ValueError(f"a cluster is 1, 2 or 4 CTAs each way and 8 at most, not {cluster}")


class WorkTile(NamedTuple):
    """A tile of the result, and the part of K to accumulate in it.

    `row` and `column` are those of its first element.
    """

    row: Int32
    column: Int32
    batch: Int32  # Or the group.
    row_limit: Int32  # The first row that belongs to another tile, or to nothing.
    column_limit: Int32  # The first such column.
    split: Int32 = Int32(0)  # Which part of a split K this is.
    k_first: Int32 = Int32(0)  # The first K tile.
    k_count: Int32 = Int32(0)  # The number of K tiles.
    k_start: Int32 = Int32(0)  # The first element of a group along K.
    k_padding: Int32 = Int32(0)  # The zeros that K tile 0 has before that element.

    @classmethod
    def empty(cls) -> WorkTile:
        """Return a tile with no rows, for the state of a part that has not had a tile yet."""
        return cls(*[Int32(0)] * len(cls._fields))

    def transposed(self) -> WorkTile:
        """Return this tile of the transposed result, for an epilogue. It has no part of K."""
        return WorkTile(self.column, self.row, self.batch, self.column_limit, self.row_limit)


class Axis:
    """The tiles along one side of the result.

    TMA is several times slower at filling rows with zeros than at loading them. So if it
    `shifts`, the last tile is moved back inside, and the one before gives up what they share.
    Its start is then a multiple of `step`, if those of the others are.
    """

    def __init__(self, extent: Int32, tile: int, shifts: bool, step: int = WARP_ROWS) -> None:
        self.extent, self.tile, self.shifts = extent, tile, shifts
        self.count = cute.ceil_div(extent, tile)
        self.step = gcd(tile, step)
        last = Int32(cute.round_up(extent, self.step) - tile).maximum(0)
        self.last_start = cute.assume(last, self.step)

    def span(self, index: Int32) -> tuple[Int32, Int32]:
        """Return where a tile starts, and where what it stores ends."""
        start = index * self.tile
        if not self.shifts:
            return start, Int32(self.extent)
        end = cute.where(index < self.count, self.extent, 0)
        return start.minimum(self.last_start), cute.where(
            index + 1 < self.count, self.last_start, end
        )


class DenseTileScheduler:
    """A persistent scheduler over a batch of matrices, and the `split_k` parts of K in each."""

    placement = Placement()

    def __init__(
        self,
        rows: Axis,
        columns: Axis,
        batches: Index,
        k_tiles: Int32,
        *,
        cluster: Cluster,
        swizzle_size: int,
        raster_along_m: bool,
        split_k: Index = 1,
    ) -> None:
        self._rows, self._columns, self._k_tiles = rows, columns, k_tiles
        self._cluster, self._split_k = cluster, split_k
        counts = rows.count, columns.count, batches * split_k
        self._params = utils.PersistentTileSchedulerParams(
            counts, (*cluster, 1), swizzle_size, raster_along_m
        )

    def grid(self, max_clusters: Int32) -> Grid:
        """Return the fewest clusters that need no more waves. Whole waves share more in L2."""
        count = Int32(self._params.num_clusters)
        waves = Int32(cute.ceil_div(count, max_clusters)).maximum(1)
        return self._params.get_grid_shape(cute.ceil_div(count, waves))

    def start(self) -> Self:
        """Go to this CTA's first tile."""
        self._index = self.placement.own_number()
        return self

    def readers(self) -> tuple[tuple[Int32, Int32], tuple[Int32, Int32]]:
        """For A and for B: this cluster's index among those that read its tile, and their count."""
        m_idx, n_idx, _ = self._params.cluster_coord(self._index)
        counts = cute.ceil_div((self._rows.count, self._columns.count), self._cluster)
        return (n_idx, counts[1]), (m_idx, counts[0])

    def advance_to_next_work(self) -> None:
        self._index += cute.arch.grid_dim()[2]

    def get_current_work(self) -> utils.WorkTileInfo:
        tile = self._whole_tile(self._index)
        if not is_constant(self._split_k, 1):
            batch, split = divmod(tile.batch, self._split_k)
            tile = _part_of(tile._replace(batch=batch), split, self._split_k)
        return utils.WorkTileInfo(tile, self._index < self._params.num_clusters)

    def _whole_tile(self, index: Int32) -> WorkTile:
        """Return this CTA's tile, with all of K, in the cluster of tiles that has this number."""
        *coord, layer = self._params.cluster_coord(index.maximum(0))
        m_idx, n_idx = (
            at * size + cta % size
            for at, size, cta in zip(coord, self._cluster, cute.arch.block_idx())
        )
        (row, row_end), (column, column_end) = self._rows.span(m_idx), self._columns.span(n_idx)
        row_limit = row_limit_of(row, row_end, self._rows.tile)
        return WorkTile(row, column, layer, row_limit, column_end, k_count=self._k_tiles)


class ClusterSplitKScheduler(DenseTileScheduler):
    """A cluster for each tile, or group of tiles, with a CTA along its z for each part of K."""

    def __init__(self, *sizes: Any, split_k: Index, **order: Any) -> None:
        super().__init__(*sizes, **order)
        self._depth = split_k

    def grid(self, max_clusters: Int32) -> Grid:
        """Return the grid. It is not persistent, so its clusters lie along x, which has room."""
        return self._params.num_clusters * self._cluster[0], self._cluster[1], self._depth

    def start(self) -> Self:
        """Go to this CTA's only tile."""
        self._index = self.placement.own_number(axis=0)
        return self

    def advance_to_next_work(self) -> None:
        self._index = Int32(self._params.num_clusters)

    def get_current_work(self) -> utils.WorkTileInfo:
        split = cute.arch.block_in_cluster_idx()[2]
        tile = _part_of(self._whole_tile(self._index), split, self._depth)
        return utils.WorkTileInfo(tile, self._index < self._params.num_clusters)


def _part_of(tile: WorkTile, split: Int32, split_k: Index) -> WorkTile:
    first, end = (_divmod(index * tile.k_count, split_k)[0] for index in (split, split + 1))
    return tile._replace(split=split, k_first=first, k_count=end - first)


class BatchedTiles:
    """A batch of matrices, for the library's static scheduler or for cluster launch control.

    `params` is for a `WorkQueue`, and `tile_at` reads the coordinates that the queue gives. A CTA's
    tiles follow from its position in the grid alone, which a fallback cluster keeps.
    """

    def __init__(
        self,
        m: Int32,
        tile_m: int,
        columns: Axis,
        batches: Index,
        *,
        cluster: Cluster,
        swizzle_size: int,
        use_clc: bool,
    ) -> None:
        self._m, self._tile_m, self._columns = m, tile_m, columns
        counts = cute.ceil_div(m, tile_m), columns.count, batches
        kind = (
            utils.ClcDynamicPersistentTileSchedulerParams
            if use_clc
            else utils.PersistentTileSchedulerParams
        )
        self.params = kind(counts, (*cluster, 1), swizzle_size, raster_along_m=False)

    def grid(self, max_clusters: Int32) -> Grid:
        """Return the grid. Cluster launch control needs a CTA for each tile."""
        if isinstance(self.params, utils.ClcDynamicPersistentTileSchedulerParams):
            return self.params.get_grid_shape()
        return self.params.get_grid_shape(max_clusters)

    def tile_at(self, coord: tuple[Int32, Int32, Int32]) -> WorkTile:
        """Return the tile that a scheduler's coordinate stands for."""
        m_idx, n_idx, batch = coord
        column, column_end = self._columns.span(n_idx)
        return WorkTile(m_idx * self._tile_m, column, batch, Int32(self._m), column_end)


class SingleTileScheduler:
    """A CTA for each tile of a result of `shape`, (M, N, L).

    With `offsets`, the rows are groups that end there, and the CTAs that are left over get a tile
    that starts at its `row_limit`.
    """

    def __init__(
        self,
        shape: tuple[Index, Index, Index],
        tile_m: int,
        tile_n: int,
        swizzle_size: int,
        offsets: cute.Tensor | None = None,
    ) -> None:
        self._tile_m, self._tile_n, self._swizzle_size = tile_m, tile_n, swizzle_size
        self._offsets = offsets
        self._m, self._n, batches = map(Int32, shape)
        self._m_tiles = cute.ceil_div(self._m, tile_m)
        if offsets is not None:  # Each group may leave one tile partly empty.
            groups = Int32(cute.size(offsets))
            self._m_tiles = (self._m_tiles + groups - 1) * ((groups > 0) & (self._m > 0))
        self._n_tiles = cute.ceil_div(self._n, tile_n)
        self.ctas = Int64(self._m_tiles) * self._n_tiles * batches

    def own_tile(self) -> WorkTile:
        """Return this CTA's tile."""
        size = self._swizzle_size
        batch, index = _divmod(cute.arch.block_idx()[0], self._m_tiles * self._n_tiles)
        strip, index = _divmod(index, size * self._n_tiles)
        n_idx, m_idx = _divmod(index, (self._m_tiles - strip * size).minimum(size))
        m_idx, column = strip * size + m_idx, n_idx * self._tile_n
        if self._offsets is None:
            return WorkTile(m_idx * self._tile_m, column, batch, self._m, self._n)
        return self._in_groups(self._offsets, m_idx, column)

    @cute.jit
    def _in_groups(self, offsets: cute.Tensor, m_idx: Int32, column: Int32) -> WorkTile:
        tile, start = WorkTile(Int32(0), column, Int32(0), Int32(0), self._n), Int32(0)
        for group in warploom.range(cute.size(offsets), unroll=4):
            end = group_end(offsets, group, start, self._m)
            count = cute.ceil_div(end - start, self._tile_m)
            if 0 <= m_idx < count:
                tile = WorkTile(start + m_idx * self._tile_m, column, group, end, self._n)
            m_idx, start = m_idx - count, end
        return tile


def row_limit_of(row: Int32, end: Int32, tile_m: int) -> Int32:
    """Return a tile's `row_limit`. A short tile ends before its warpgroup's rows do."""
    return Int32(end if tile_m >= WARPGROUP_ROWS else (row + tile_m).minimum(end))


def _divmod(index: Int32, extent: Index) -> tuple[Int32, Int32]:
    """Neither is negative, and unsigned division is the shorter."""
    quotient, remainder = divmod(Uint32(index), Uint32(extent))
    return Int32(quotient), Int32(remainder)
