"""The queue of tiles that a persistent kernel works through."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ...cute import arch
from ...frontend.control.branches import choose
from ...utils.dynamic_persistent_tile_scheduler import ClcDynamicPersistentTileScheduler
from ...utils.static_persistent_tile_scheduler import StaticPersistentTileScheduler
from .emitter.barriers import as_pointer
from .enums import TileSchedulerType
from .resource import MemoryResource
from .work import StageInfo, consumer_work, producer_work


@dataclass(frozen=True, eq=False)
class TileSchedulerConfig:
    """A kind of tile scheduler with its parameters. CLC writes its responses at `response_ptr`."""

    tile_scheduler_type: TileSchedulerType
    tile_scheduler_params: Any
    response_ptr: Any = None

    @staticmethod
    def create_static_persistent_tile_scheduler_params(
        tile_scheduler_params: Any,
    ) -> TileSchedulerConfig:
        """Deal tiles out by arithmetic, from `utils.PersistentTileSchedulerParams`."""
        return TileSchedulerConfig(TileSchedulerType.StaticPersistent, tile_scheduler_params)

    @staticmethod
    def create_clc_dynamic_persistent_tile_scheduler_params(
        tile_scheduler_params: Any, response_ptr: Any
    ) -> TileSchedulerConfig:
        """Have one warp fetch tiles by cluster launch control.

        `response_ptr` is shared memory for a response of 16 bytes in each stage of the pipeline.
        """
        kind = TileSchedulerType.ClcDynamicPersistent
        return TileSchedulerConfig(kind, tile_scheduler_params, response_ptr)


@dataclass(kw_only=True)
class WorkQueue(MemoryResource):
    """The tiles of a `work_tile_loop`. Each task walks them with a `scheduler` of its own."""

    tile_scheduler_config: TileSchedulerConfig
    scheduler: Any = field(init=False, default=None)
    _fetched_tile: Any = field(init=False, default=None)

    @property
    def is_fetched(self) -> bool:
        """Whether the tiles come from cluster launch control."""
        kind = getattr(self.tile_scheduler_config, "tile_scheduler_type", None)
        return kind is TileSchedulerType.ClcDynamicPersistent

    def create_scheduler(self) -> Any:
        """Return the CTA's scheduler, at its first tile.

        An override may return anything that has `get_current_work` and `advance_to_next_work`. If
        the queue `is_fetched`, those and `initial_work_tile_info` are called as on a
        `utils.ClcDynamicPersistentTileScheduler`.
        """
        config = self.tile_scheduler_config
        launch = config.tile_scheduler_params, arch.block_idx(), arch.grid_dim()
        if self.is_fetched:
            return ClcDynamicPersistentTileScheduler.create(
                *launch, as_pointer(config.response_ptr)
            )
        return StaticPersistentTileScheduler.create(*launch)

    def _start_walk(self) -> None:
        self.scheduler = self.create_scheduler()
        if self.is_fetched:
            self._fetched_tile = self.scheduler.initial_work_tile_info()

    def _current_tile(self) -> Any:
        """Return the tile that the task is at."""
        return self._fetched_tile if self.is_fetched else self.scheduler.get_current_work()

    @consumer_work
    def get_and_advance_work_tile(self, stage_info: StageInfo) -> None:
        """Move on to the next tile."""
        if self.is_fetched:
            self._fetched_tile = self.scheduler.get_current_work(stage=stage_info.stage_idx)
        else:
            self.scheduler.advance_to_next_work()

    @producer_work
    def fetch_work_tile(self, stage_info: StageInfo) -> None:
        """Have CTA 0 ask for the cluster's next tiles. A static queue has nothing to ask."""
        if self.is_fetched:
            choose(
                arch.block_idx_in_cluster() == 0,
                lambda: self.scheduler.advance_to_next_work(
                    stage_info.barrier, stage=stage_info.stage_idx
                ),
            )
