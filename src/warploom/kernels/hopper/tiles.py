"""Which tiles a block computes, and in what order."""

from __future__ import annotations

from math import gcd
from typing import Any, NamedTuple, Self

from warploom import Int32, cute, utils

from ..fusion.ungrouped import zero_ungrouped_rows
from .config import MMA_ROWS, WARP_ROWS, GemmConfig


class Tile(NamedTuple):
    """A piece of work. `row` and `column` are those of its first element in the result."""

    row: Int32
    column: Int32
    batch: Int32  # Or the group.
    row_limit: Int32  # What lies from these two on belongs to another tile, or to nothing.
    column_limit: Int32
    split: Int32
    k_first: Int32  # These two count tiles of K.
    k_count: Int32


class Axis:
    """The tiles along one side of the result. Make it on the host.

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


def _row_limit(row: Int32, end: Int32, config: GemmConfig) -> Int32:
    """A short tile ends before its warpgroup's rows do."""
    return Int32(end if config.tile_m >= MMA_ROWS else (row + config.tile_m).minimum(end))


class DenseTiles:
    """The tiles of a batch of matrices, for each split of K. Make it on the host."""

    def __init__(self, shape: Any, k_tiles: Int32, across: Axis, config: GemmConfig) -> None:
        m, _, batches = shape
        self._down, self._across = Axis(m, config.tile_m, shifts=True), across
        self._k_tiles, self._config = k_tiles, config
        counts = self._down.count, across.count, batches * config.splits
        self._order = utils.PersistentTileSchedulerParams(
            counts, config.cluster, config.band, config.runs_along_m
        )

    def grid(self, max_clusters: Int32) -> Any:
        # The fewest clusters that need no more waves. Whole waves stay in step, and share more.
        count = Int32(self._order.num_clusters)
        waves = Int32(cute.ceil_div(count, max_clusters)).maximum(1)
        return self._order.get_grid_shape(cute.ceil_div(count, waves))

    def start(self) -> Self:
        """Go to this block's first tile."""
        self._walk = utils.StaticPersistentTileScheduler.create(
            self._order, cute.arch.block_idx(), cute.arch.grid_dim()
        )
        return self

    def sharers(self) -> tuple[tuple[Int32, Int32], tuple[Int32, Int32]]:
        """For A and for B: this cluster's place among those that read its tile, and their count."""
        down, across, _ = self._walk.get_current_work().tile_idx
        m, n, _ = self._config.cluster
        counts = cute.ceil_div((self._down.count, self._across.count), (m, n))
        return (across // n, counts[1]), (down // m, counts[0])

    def advance_to_next_work(self) -> None:
        self._walk.advance_to_next_work()

    def get_current_work(self) -> utils.WorkTileInfo:
        work, splits = self._walk.get_current_work(), self._config.splits
        down, across, layer = work.tile_idx
        (row, row_end), (column, column_end) = self._down.span(down), self._across.span(across)
        batch, split = divmod(layer, splits)
        first, end = (part * self._k_tiles // splits for part in (split, split + 1))
        count = end - first if splits > 1 else self._k_tiles
        limits = _row_limit(row, row_end, self._config), column_end
        tile = Tile(row, column, batch, *limits, split, first, count)
        return utils.WorkTileInfo(tile, work.is_valid_tile)


class GroupedTiles:
    """The tiles of groups of rows, whose ends are read on the device. Make it on the host.

    Each block walks through the groups once. An end that decreases, or lies past the last row,
    is clamped, so that nothing outside the tensors is touched.
    """

    def __init__(
        self, shape: Any, k_tiles: Int32, across: Axis, config: GemmConfig, ends: cute.Tensor
    ) -> None:
        self._rows, self._columns = shape[0], across
        self._k_tiles, self._config, self._ends = k_tiles, config, ends
        self._cluster_rows = config.tile_m * config.cluster_m
        self._across = cute.ceil_div(across.count, config.cluster_n)

    def grid(self, max_clusters: Int32) -> Any:
        most_down = cute.ceil_div(self._rows, self._cluster_rows) + cute.size(self._ends)
        clusters = cute.Int64(most_down) * self._across
        return self._config.cluster_m, self._config.cluster_n, clusters.minimum(max_clusters)

    def start(self) -> Self:
        """Go to this block's first tile."""
        self._index = cute.arch.block_idx()[2]  # Counted from the present group's first tile.
        self._group, self._first_row, self._end_row, self._down = map(Int32, (-1, 0, 0, 0))
        self._find_group()
        return self

    def advance_to_next_work(self) -> None:
        self._index += cute.arch.grid_dim()[2]
        self._find_group()

    @cute.jit
    def _find_group(self) -> None:
        while self._index >= self._down * self._across and self._group + 1 < cute.size(self._ends):
            self._index -= self._down * self._across
            self._group += 1
            self._first_row = self._end_row
            self._end_row = min(max(self._ends[self._group], self._first_row), self._rows)
            self._down = cute.ceil_div(self._end_row - self._first_row, self._cluster_rows)

    def get_current_work(self) -> utils.WorkTileInfo:
        config, (x, y, _) = self._config, cute.arch.block_idx()
        band, inside = divmod(cute.Uint32(self._index), self._across * config.band)
        height = (self._down - Int32(band) * config.band).minimum(config.band).maximum(1)
        across, down = map(Int32, divmod(inside, height))
        down = (Int32(band) * config.band + down) * config.cluster_m + x
        row = self._first_row + down * config.tile_m
        column, column_end = self._columns.span(across * config.cluster_n + y)
        limits = _row_limit(row, self._end_row, config), column_end
        tile = Tile(row, column, self._group, *limits, Int32(0), Int32(0), self._k_tiles)
        return utils.WorkTileInfo(tile, self._index < self._down * self._across)

    def zero_the_rest(self, result: cute.Tensor, thread: Int32, threads: int) -> None:
        """Zero the rows that belong to no group. `threads` threads of every block call this."""
        zero_ungrouped_rows(result[None, None, 0], self._ends, thread, threads)
