"""The queue of tiles that a persistent kernel works through."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ...cute import arch
from ...errors import CompileError
from ...utils.static_persistent_tile_scheduler import StaticPersistentTileScheduler
from .enums import TileSchedulerType
from .resource import MemoryResource
from .work import StageInfo, consumer_work, producer_work


@dataclass(frozen=True, eq=False)
class TileSchedulerConfig:
    """A kind of tile scheduler with its parameters. CLC writes its answers at `response_ptr`."""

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
        """Have one task fetch tiles by cluster launch control."""
        kind = TileSchedulerType.ClcDynamicPersistent
        return TileSchedulerConfig(kind, tile_scheduler_params, response_ptr)


@dataclass(kw_only=True)
class WorkQueue(MemoryResource):
    """The tiles of a `work_tile_loop`. Each task walks them with a `scheduler` of its own."""

    tile_scheduler_config: TileSchedulerConfig
    scheduler: Any = field(init=False, default=None)

    def create_scheduler(self) -> Any:
        """Return the block's scheduler, at its first tile.

        An override may return anything that has `get_current_work` and `advance_to_next_work`.
        """
        config = self.tile_scheduler_config
        if config.tile_scheduler_type is not TileSchedulerType.StaticPersistent:
            raise CompileError(
                "a queue fed by cluster launch control can be verified, but not yet compiled",
                "use create_static_persistent_tile_scheduler_params",
            )
        return StaticPersistentTileScheduler.create(
            config.tile_scheduler_params, arch.block_idx(), arch.grid_dim()
        )

    @consumer_work
    def get_and_advance_work_tile(self, stage_info: StageInfo) -> None:
        """Move on to the next tile."""
        self.scheduler.advance_to_next_work()

    @producer_work
    def fetch_work_tile(self, stage_info: StageInfo) -> None:
        """Ask for another tile. A static queue knows its tiles already, and does nothing."""
