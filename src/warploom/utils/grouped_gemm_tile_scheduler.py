"""Finds which of many GEMMs a tile belongs to, when their sizes are known only on the device.

The tiles of all groups are numbered in one sequence of clusters, M fastest within a group. The
scheduler's problem is then (cluster M, cluster N, clusters in all groups).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from ..cute import arch
from ..cute.arch import WARP_SIZE
from ..cute.integers import bounded
from ..cute.tensor import Tensor
from ..frontend.jit import jit
from ..frontend.numeric import Int32, Scalar, select
from ..frontend.user_op import public_op
from ..layout import ceil_div
from .static_persistent_tile_scheduler import (
    PersistentTileSchedulerParams,
    StaticPersistentTileScheduler,
    WorkTileInfo,
)

__all__ = [
    "GroupSearchResult",
    "GroupedGemmGroupSearchState",
    "GroupedGemmTileSchedulerHelper",
    "GroupedWorkTileInfo",
    "StaticPersistentGroupTileScheduler",
    "create_initial_search_state",
]


class GroupSearchResult(NamedTuple):
    """A CTA's tile within its group, and that group's sizes."""

    group_idx: Int32
    cta_tile_idx_m: Int32
    cta_tile_idx_n: Int32
    problem_shape_m: Int32
    problem_shape_n: Int32
    problem_shape_k: Int32
    cta_tile_count_k: Int32


class GroupedGemmGroupSearchState(NamedTuple):
    """The group that was found last, the tiles before it, and the tiles up to its end."""

    start_group_idx: Int32
    tile_count_prev_group: Int32
    tile_count_searched: Int32


@public_op
def create_initial_search_state() -> GroupedGemmGroupSearchState:
    """Return the state of a search that starts at the first group."""
    return GroupedGemmGroupSearchState(Int32(0), Int32(0), Int32(0))


class GroupedGemmTileSchedulerHelper:
    """Finds the group of a grouped GEMM's tile, and the tile's position in that group.

    The cluster tiles of all `group_count` groups are numbered in one sequence, with M fastest
    within a group. So the tile scheduler's problem is (cluster M, cluster N, cluster tiles in all
    groups). `problem_shape_mnkl` has a row for each group, whose L is taken to be 1.

    All lanes of a warp search together for the same tile, 32 groups at a time, from the group that
    was found last. A tile past the last group's is put in that group.
    """

    def __init__(
        self,
        group_count: Scalar,
        tile_sched_params: PersistentTileSchedulerParams,
        cluster_tile_shape_mnk: tuple[int, int, int],
        search_state: GroupedGemmGroupSearchState,
    ) -> None:
        self.group_count = group_count
        self.tile_sched_params = tile_sched_params
        self.cluster_tile_shape_mnk = tuple(cluster_tile_shape_mnk)
        self.search_state = search_state

    @public_op
    def delinearize_z(self, cta_tile_coord: Any, problem_shape_mnkl: Tensor) -> GroupSearchResult:
        """Return the group and the tile for a coordinate that the tile scheduler gave."""
        x, y, index = cta_tile_coord
        self._search(Int32(index), problem_shape_mnkl)
        group, before, _ = self.search_state
        m, n, k = _sizes(problem_shape_mnkl, group)
        rows, _, depth = ceil_div((m, n, k), self.cluster_tile_shape_mnk)
        column, row = divmod(bounded(index - before, 0), rows.maximum(1))
        height, width = self.tile_sched_params.cluster_shape_mn
        return GroupSearchResult(group, row * height + x, column * width + y, m, n, k, depth)

    @public_op
    def search_cluster_tile_count_k(
        self, cta_tile_coord: Any, problem_shape_mnkl: Tensor
    ) -> tuple[Int32, Int32]:
        """Return only the group, and its number of tiles along K."""
        found = self.delinearize_z(cta_tile_coord, problem_shape_mnkl)
        return found.group_idx, found.cta_tile_count_k

    @jit
    def _search(self, index: Int32, problems: Tensor) -> None:
        goes_back = index < self.search_state.tile_count_prev_group
        group, before, end = [select(goes_back, 0, number) for number in self.search_state]
        lane, last = arch.lane_idx(), self.group_count - 1
        searching = index >= end
        while searching:
            m, n, _ = _sizes(problems, (group + lane).minimum(last))
            rows, columns = ceil_div((m, n), self.cluster_tile_shape_mnk[:2])
            tiles = select(group + lane <= last, rows * columns, 0)
            ends = before + _running_sum(tiles, lane)
            passed = arch.popc(arch.vote_ballot_sync(ends <= index))
            found = passed.minimum(WARP_SIZE - 1).minimum(last - group)
            group += found
            before, end = arch.shuffle_sync(ends - tiles, found), arch.shuffle_sync(ends, found)
            searching = (index >= end) & (group < last)
        self.search_state = GroupedGemmGroupSearchState(group, before, end)


def _sizes(problems: Tensor, group: Int32) -> list[Any]:
    return [bounded(Int32(problems[group, mode]), 0) for mode in range(3)]


def _running_sum(value: Any, lane: Int32) -> Any:
    """The sum over this lane and those below it."""
    for distance in (1, 2, 4, 8, 16):
        value += select(lane >= distance, arch.shuffle_sync_up(value, distance), 0)
    return value


@dataclass(frozen=True, eq=False)
class GroupedWorkTileInfo(WorkTileInfo):
    """A tile of the whole sequence, and where it lies in its group."""

    group_search_result: GroupSearchResult


class StaticPersistentGroupTileScheduler:
    """A static persistent tile scheduler for a grouped GEMM, which also finds each tile's group.

    The number of clusters in its parameters only limits the grid: the groups say how many tiles
    there are.
    """

    def __init__(
        self,
        tiles: StaticPersistentTileScheduler,
        groups: GroupedGemmTileSchedulerHelper,
        problem_shape_mnkl: Tensor,
    ) -> None:
        self._tiles, self._groups, self._problems = tiles, groups, problem_shape_mnkl

    @classmethod
    @public_op
    def create(
        cls,
        params: PersistentTileSchedulerParams,
        block_idx: Any,
        grid_dim: Any,
        cluster_tile_shape_mnk: tuple[int, int, int],
        initial_search_state: GroupedGemmGroupSearchState,
        group_count: Scalar,
        problem_shape_mnkl: Tensor,
    ) -> Self:
        """Return the scheduler of CTA `block_idx`, in a grid that `get_grid_shape` gave.

        `cluster_tile_shape_mnk` is the tile of a whole cluster, and `initial_search_state` comes
        from `create_initial_search_state`. `problem_shape_mnkl` is a tensor with a row (M, N, K, L)
        for each of the `group_count` groups.
        """
        tiles = StaticPersistentTileScheduler.create(params, block_idx, grid_dim)
        groups = GroupedGemmTileSchedulerHelper(
            group_count, params, cluster_tile_shape_mnk, initial_search_state
        )
        return cls(tiles, groups, problem_shape_mnkl)

    get_grid_shape = staticmethod(StaticPersistentTileScheduler.get_grid_shape)

    @property
    def num_tiles_executed(self) -> Int32:
        """How many times the scheduler has advanced."""
        return self._tiles.num_tiles_executed

    @public_op
    def get_current_work(self) -> GroupedWorkTileInfo:
        """Return this CTA's current tile. The whole warp must call this."""
        x, y, _ = self._tiles.cta_id_in_cluster
        tile = (x, y, bounded(self._tiles._current_work_linear_idx, 0))
        found = self._groups.delinearize_z(tile, self._problems)
        exists = tile[2] < self._groups.search_state.tile_count_searched
        return GroupedWorkTileInfo(tile, exists, found)

    initial_work_tile_info = get_current_work

    @public_op
    def advance_to_next_work(self, *, advance_count: Scalar = 1) -> None:
        """Move on by `advance_count` of this CTA's tiles."""
        self._tiles.advance_to_next_work(advance_count=advance_count)
