"""Which tiles of a grouped GEMM a CTA computes. The groups' sizes are read on the device.

These schedulers number the clusters of tiles, group after group. Whole warps call their methods,
and look at 32 groups at a time, one in each lane.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Self

from warploom import Int32, Int64, Uint32, cute, utils
from warploom.cute.arch import WARP_SIZE

from .offsets import group_end
from .placement import Placement
from .shuffles import scan
from .tile_scheduler import Axis, Cluster, Grid, WorkTile, row_limit_of


class NumberedTiles(ABC):
    """A persistent scheduler. Of c clusters, cluster i takes the numbers i, i + c and so on."""

    placement = Placement()

    def __init__(self, cluster: Cluster, most_clusters: Int32 | Int64) -> None:
        self.cluster, self._most_clusters = cluster, most_clusters

    def grid(self, max_clusters: Int32) -> Grid:
        """Return the grid, which has one cluster in x and y."""
        return *self.cluster, self._most_clusters.minimum(max_clusters)

    def start(self) -> Self:
        """Go to this CTA's first tile."""
        self.seek(self.placement.own_number())
        return self

    def advance_to_next_work(self) -> None:
        self.seek(self._index + cute.arch.grid_dim()[2])

    def get_current_work(self) -> utils.WorkTileInfo:
        x, y, _ = cute.arch.block_idx()
        return self.work_of(x, y)

    def seek(self, index: Int32) -> None:
        """Go on to the cluster of tiles that has this number."""
        self._index = index

    @abstractmethod
    def work_of(self, x: Int32, y: Int32) -> utils.WorkTileInfo:
        """Return the present tile of the CTA at (x, y) in the cluster."""


class GroupedTileScheduler(NumberedTiles):
    """A scheduler over groups of the `m` rows, which end at `offsets`.

    If `is_masked`, each group is a batch of `m` rows, and `offsets` counts those that are in use.
    A mainloop that skips what is past a tile's `row_limit` gives its `row_step`. A group's rows
    are then divided evenly over its tiles, in such steps.
    """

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
        is_masked: bool = False,
        row_step: int | None = None,
    ) -> None:
        self._m, self._tile_m, self._columns, self._offsets = m, tile_m, columns, offsets
        self._k_tiles, self._swizzle_size, self._is_masked = k_tiles, swizzle_size, is_masked
        self._cluster_rows, self._row_step = tile_m * cluster[0], min(row_step or tile_m, tile_m)
        self._is_uneven = self._row_step < tile_m  # Some tiles take less time than others.
        self._n_clusters = Int32(cute.ceil_div(columns.count, cluster[1]))
        self._strip = cute.FastDivmodDivisor((self._n_clusters * swizzle_size).maximum(1))
        m_clusters, groups = Int64(cute.ceil_div(m, self._cluster_rows)), cute.size(offsets)
        # Each group of rows may leave one row of clusters partly empty.
        m_clusters = m_clusters * groups if is_masked else m_clusters + groups
        super().__init__(cluster, m_clusters * self._n_clusters)

    def start(self) -> Self:
        """Go to this CTA's first tile."""
        self._first_group = Int32(-WARP_SIZE)
        # Those of this lane's group: its rows, and the number of the first cluster after it.
        self._first_row, self._end_row, self._end_index = Int32(0), Int32(0), Int32(0)
        return super().start()

    @cute.jit
    def seek(self, index: Int32) -> None:
        self._index, groups = index, cute.size(self._offsets)
        while index >= _last(self._end_index) and self._first_group + WARP_SIZE < groups:
            self._read_next_groups()

    @cute.jit
    def _read_next_groups(self) -> None:
        self._first_group += WARP_SIZE
        lane, end = cute.arch.lane_idx(), Int32(0)
        if self._first_group + lane < cute.size(self._offsets):
            end = group_end(self._offsets, self._first_group + lane, Int32(0), self._m)
        if not self._is_masked:
            before = _last(self._end_row)
            end = scan(end, Int32.maximum).maximum(before)
            self._first_row = cute.where(lane == 0, before, cute.arch.shuffle_sync_up(end, 1))
        self._end_row = end
        clusters = self._m_clusters(end - self._first_row) * self._n_clusters
        self._end_index = _last(self._end_index) + scan(clusters, Int32.__add__)

    def _m_clusters(self, rows: Int32) -> Int32:
        return Int32(cute.ceil_div(Uint32(rows), self._cluster_rows))

    def work_of(self, x: Int32, y: Int32) -> utils.WorkTileInfo:
        passed = Int32(cute.arch.popc(cute.arch.vote_ballot_sync(self._end_index <= self._index)))
        group = self._first_group + passed
        end_index, end_row = _from_lane(passed, self._end_index, self._end_row)
        first_row = Int32(0) if self._is_masked else _from_lane(passed, self._first_row)[0]
        m_clusters = self._m_clusters(end_row - first_row)
        index = self._index - end_index + m_clusters * self._n_clusters
        m_idx, n_idx = self._in_strips(index, m_clusters)
        if self._is_uneven:
            row, row_limit = self._share(x, m_idx, m_clusters, first_row, end_row)
        else:
            row = first_row + m_idx * self._cluster_rows + x * self._tile_m
            row_limit = row_limit_of(row, end_row, self._tile_m)
        column, column_end = self._columns.span(n_idx * self.cluster[1] + y)
        tile = WorkTile(row, column, group, row_limit, column_end, k_count=self._k_tiles)
        return utils.WorkTileInfo(tile, passed < WARP_SIZE)

    def _in_strips(self, index: Int32, m_clusters: Int32) -> tuple[Int32, Int32]:
        """The last strip takes what is left too, since a thin one would read all of B again."""
        size = self._swizzle_size
        last = (m_clusters // size - 1).maximum(0)
        strip = (index // self._strip).minimum(last)
        height = Uint32(cute.where(strip == last, m_clusters - strip * size, size).maximum(1))
        n_idx, m_idx = divmod(Uint32(index - strip * self._strip.divisor), height)
        if self._is_uneven:
            # Each column is rotated, so that a cluster's tiles go through the rows in turn.
            # Otherwise some clusters might get all the short tiles, and run ahead.
            wave, place = divmod(Uint32(self._index) - m_idx, Uint32(cute.arch.grid_dim()[2]))
            m_idx = (m_idx + wave + place) % height
        return strip * size + Int32(m_idx), Int32(n_idx)

    def _share(
        self, x: Int32, m_idx: Int32, m_clusters: Int32, first: Int32, end: Int32
    ) -> tuple[Int32, Int32]:
        """Return a CTA's first row and its limit, in a group whose rows are divided evenly."""
        steps = cute.ceil_div(Uint32(end - first), self._row_step * self.cluster[0])
        each, extra = map(Int32, divmod(Uint32(steps), Uint32(m_clusters.maximum(1))))
        before = (m_idx * each + m_idx.minimum(extra)) * self.cluster[0]
        own = cute.where(m_idx < extra, each + 1, each)
        row = first + (before + x * own) * self._row_step
        return row, (row + own * self._row_step).minimum(end)


class KGroupedTileScheduler(NumberedTiles):
    """A scheduler over groups of the `k` elements along K, which end at `offsets`.

    A group's last K tile ends where the group does, so its first may begin before it, by the
    tile's `k_padding`. An empty group has one K tile, all padding. Each 32 groups are taken in
    the order of their lengths.

    If each group `has_whole_tiles` of all K, its first is the tile's `k_first`.
    """

    def __init__(
        self,
        rows: Axis,
        columns: Axis,
        offsets: cute.Tensor,
        k: Int32,
        tile_k: int,
        *,
        cluster: Cluster,
        swizzle_size: int,
        raster_along_m: bool = False,
        has_whole_tiles: bool = False,
    ) -> None:
        self._rows, self._columns, self._offsets = rows, columns, offsets
        self._k, self._tile_k, self._has_whole_tiles = k, tile_k, has_whole_tiles
        counts = rows.count, columns.count, cute.size(offsets)
        self._params = utils.PersistentTileSchedulerParams(
            counts, (*cluster, 1), swizzle_size, raster_along_m
        )
        super().__init__(cluster, Int32(self._params.num_clusters))

    def start(self) -> Self:
        """Go to this CTA's first tile."""
        self._group, self._start, self._length = Int32(-1), Int32(0), Int32(0)  # This lane's.
        return super().start()

    @cute.jit
    def seek(self, index: Int32) -> None:
        self._index, self._coord = index, self._params.cluster_coord(index)
        first = self._coord[2] & -WARP_SIZE
        if first != _last(self._group) & -WARP_SIZE and index < self._params.num_clusters:
            self._read_groups(first)

    @cute.jit
    def _read_groups(self, first: Int32) -> None:
        group, groups = first + cute.arch.lane_idx(), cute.size(self._offsets)
        start, length = Int32(0), Int32(0)
        if group < groups:
            start = group_end(self._offsets, (group - 1).maximum(0), Int32(0), self._k)
            start = cute.where(group > 0, start, 0)
            length = group_end(self._offsets, group, start, self._k) - start
        source = _order(length // self._tile_k, group, groups)
        self._group, self._start, self._length = _from_lane(source, group, start, length)

    def work_of(self, x: Int32, y: Int32) -> utils.WorkTileInfo:
        m_idx, n_idx, place = self._coord
        row, row_end = self._rows.span(m_idx * self.cluster[0] + x)
        column, column_end = self._columns.span(n_idx * self.cluster[1] + y)
        group, start, length = _from_lane(place % WARP_SIZE, self._group, self._start, self._length)
        count = Int32(cute.ceil_div(Uint32(length), self._tile_k)).maximum(1)
        tile = WorkTile(row, column, group, row_limit_of(row, row_end, self._rows.tile), column_end)
        tile = tile._replace(k_count=count, k_start=start, k_padding=count * self._tile_k - length)
        if self._has_whole_tiles:
            tile = tile._replace(k_first=Int32(Uint32(start.minimum(self._k - 1)) // self._tile_k))
        return utils.WorkTileInfo(tile, self._index < self._params.num_clusters)


def _order(cost: Int32, group: Int32, groups: Int32) -> Int32:
    """Sort 32 groups by the cost of a tile, under 2^26. Return the lane whose group comes here.

    The tiles of a wave then take alike, which balances the CTAs. The costs of the last 32 groups
    fall, those before them rise, and so on. Lanes past the last group stay last.
    """
    lane, most = cute.arch.lane_idx(), (1 << 26) - 1
    rises = ((groups - 1) ^ group) & WARP_SIZE != 0
    key = cute.where(group < groups, cute.where(rises, cost, most - cost), most) * WARP_SIZE + lane
    for size in (2, 4, 8, 16, 32):  # A bitonic network.
        for distance in (16, 8, 4, 2, 1):
            if distance < size:
                other = Int32(cute.arch.shuffle_sync_bfly(key, distance))
                is_lower = (lane & distance == 0) == (lane & size == 0)
                key = cute.where(is_lower, key.minimum(other), key.maximum(other))
    return Int32(key & WARP_SIZE - 1)


def _from_lane(lane: Int32, *values: Int32) -> list[Int32]:
    return [Int32(cute.arch.shuffle_sync(value, lane)) for value in values]


def _last(value: Int32) -> Int32:
    """Return the last lane's value."""
    return Int32(cute.arch.shuffle_sync(value, WARP_SIZE - 1))
