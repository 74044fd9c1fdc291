"""What the task schedules of persistent kernels share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

from warploom import Int32
from warploom.experimental import task_scheduling as ts

from .tile_scheduler import WorkTile

#: A resource or a value as a schedule sees it: a proxy that records the steps taken on it.
Recorded: TypeAlias = Any


@dataclass(kw_only=True)
class _SchedulerQueue(ts.WorkQueue):
    def create_scheduler(self) -> Any:
        return self.tile_scheduler_config.tile_scheduler_params.start()


def work_queue(scheduler: object) -> ts.WorkQueue:
    """Return the queue of a persistent scheduler's `WorkTile`s."""
    config = ts.TileSchedulerConfig.create_static_persistent_tile_scheduler_params(scheduler)
    return _SchedulerQueue(name="tiles", tile_scheduler_config=config)


class GemmTask(ts.Task):
    """A task that goes through the K tiles of each work tile."""

    def k_tiles(self, tile: WorkTile) -> Int32:
        return tile.k_count


def next_tile(tiles: Recorded) -> None:
    """Take a schedule on to its next tile."""
    tiles.wait()
    tiles.get_and_advance_work_tile()
    tiles.release()


@ts.schedule
def zero_fill(tiles: Recorded, result: Recorded) -> None:
    """The schedule of idle warps, which zero the rows that belong to no group."""
    result.zero_unused_rows()
    with ts.work_tile_loop(tiles):
        next_tile(tiles)


@dataclass(kw_only=True)
class StagedOperands(ts.MemoryResource):
    """Stages in shared memory, whose consumer asks which one it has waited for."""

    stage: ts.TaskLocalVariable = ts.TaskLocalVariable.uninitialized()  # noqa: RUF009

    def __post_init__(self) -> None:
        self.stage = ts.TaskLocalVariable(dtype=Int32)

    @ts.consumer_work(returns=stage)
    def newest(self, info: ts.StageInfo) -> Int32:
        return info.stage_idx
