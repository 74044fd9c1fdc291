"""The GEMM as tasks: one warp loads, and two or three warpgroups multiply and store."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from warploom import Int32, cute
from warploom.experimental import task_scheduling as ts
from warploom.pipeline import Agent, CooperativeGroup

from .parts import GemmParts


@dataclass(kw_only=True)
class Tiles(ts.WorkQueue):
    """The block's tiles. The config's parameters are an order from `tiles`."""

    def create_scheduler(self) -> Any:
        return self.tile_scheduler_config.tile_scheduler_params.start()


@dataclass(kw_only=True)
class Operands(ts.MemoryResource):
    """The ring of stages in shared memory."""

    parts: GemmParts
    stage: ts.TaskLocalVariable = ts.TaskLocalVariable.uninitialized()  # noqa: RUF009

    def __post_init__(self) -> None:
        self.stage = ts.TaskLocalVariable(dtype=Int32)

    @ts.producer_work
    def load(self, info: ts.StageInfo) -> None:
        self.parts.load(info.work_tile.tile_idx, info.loop_offset, info.stage_idx, info.barrier)

    @ts.consumer_work(returns=stage)
    def newest(self, info: ts.StageInfo) -> Any:
        return info.stage_idx


@dataclass(kw_only=True)
class Result(ts.MemoryResource):
    """The sums in a warpgroup's registers, on their way to global memory."""

    parts: GemmParts

    @ts.producer_work(work_attrs=ts.WorkAttr.AUXILIARY)
    def start(self, info: ts.StageInfo) -> None:
        self.parts.start_multiplying()

    @ts.producer_work
    def begin_tile(self, info: ts.StageInfo) -> None:
        self.parts.multiplier.begin()

    @ts.producer_work
    def multiply(self, info: ts.StageInfo, stage: Any) -> None:
        self.parts.multiplier.multiply(stage, is_first=info.loop_offset == 0)

    @ts.producer_work
    def store_held_piece(self, info: ts.StageInfo) -> None:
        self.parts.epilogue.store_held_piece()

    @ts.producer_work
    def finish_tile(self, info: ts.StageInfo) -> None:
        self.parts.multiplier.finish()

    @ts.producer_work
    def store(self, info: ts.StageInfo) -> None:
        self.parts.store(info.work_tile.tile_idx)

    @ts.producer_work(work_attrs=ts.WorkAttr.AUXILIARY)
    def finish(self, info: ts.StageInfo) -> None:
        self.parts.epilogue.finish()

    @ts.producer_work(work_attrs=ts.WorkAttr.AUXILIARY)
    def zero_ungrouped_rows(self, info: ts.StageInfo) -> None:
        self.parts.zero_ungrouped_rows(cute.arch.thread_idx()[0] - 32, threads=96)


class GemmTask(ts.Task):
    """A task that goes through the stages of each tile."""

    def stages_of(self, tile: Any) -> Any:
        return tile.k_count


def next_tile(tiles: Any) -> None:
    """Take a schedule on to its next tile."""
    tiles.wait()
    tiles.get_and_advance_work_tile()
    tiles.release()


@ts.schedule
def load(tiles: Any, operands: Any) -> None:
    with ts.work_tile_loop(tiles):
        with ts.domain_loop(GemmTask.stages_of, min_iters=1):
            operands.acquire()
            operands.load()
            operands.commit()
        next_tile(tiles)


@ts.schedule
def multiply(tiles: Any, operands: Any, result: Any, baton: Any, turn: int, lags: bool) -> None:
    """With a `baton`, two warpgroups take alternate tiles, and pass it between their main loops."""
    result.start()
    with ts.work_tile_loop(tiles, start=turn, step=2 if baton else 1):
        result.begin_tile()
        if baton:
            (baton.acquire, baton.wait)[turn]()
        with ts.domain_loop(GemmTask.stages_of, min_iters=1) as k:
            operands.wait()
            result.multiply(stage=operands.newest())
            with k.every(1, start=int(lags)):  # A stage that is still being read is freed later.
                operands.release()
            result.store_held_piece()
        if baton:
            (baton.commit, baton.release)[turn]()
        result.finish_tile()
        if lags:
            operands.release()
        result.store()
        next_tile(tiles)
    result.finish()


@ts.schedule
def tidy(tiles: Any, result: Any) -> None:
    result.zero_ungrouped_rows()
    with ts.work_tile_loop(tiles):
        next_tile(tiles)


def gemm_tasks(parts: GemmParts) -> ts.TaskManager:
    """Return the verified tasks of a block."""
    cluster, turns = (1, *parts.config.cluster), 2 if parts.config.ping_pong else 1
    team_warps = 4 * parts.config.warpgroups // turns
    team, lags = CooperativeGroup(Agent.Warp, team_warps), bool(parts.multiplier.lag)
    ring = ts.PipelineConfig.create_tma_async_pipeline_cfg(
        parts.stages,
        parts.stage_bytes,
        CooperativeGroup(Agent.Thread),
        team,
        cluster,
        advance_on_wait=lags,
    )
    passing = ts.PipelineConfig.create_async_async_pipeline_cfg(1, team, team, cluster)
    order = ts.TileSchedulerConfig.create_static_persistent_tile_scheduler_params(parts.tiles)
    tiles = Tiles(name="tiles", tile_scheduler_config=order)
    operands = Operands(name="operands", pipeline_config=ring, parts=parts)
    result = Result(name="result", parts=parts)
    baton = ts.MemoryResource(name="baton", pipeline_config=passing) if turns > 1 else None
    batons = [baton] if baton else []

    few, many = parts.registers
    tasks = [
        GemmTask([tiles], [operands], 0, 1, schedule=load(tiles, operands), num_registers=few),
        ts.Task([tiles], [result], 1, 3, schedule=tidy(tiles, result), num_registers=few),
    ]
    for turn in range(turns):
        sources, destinations = [tiles, operands, *batons * turn], [result, *batons * (1 - turn)]
        schedule = multiply(tiles, operands, result, baton, turn, lags)
        warps = 4 + 4 * turn, team_warps
        name = f"multiply {turn}" if baton else "multiply"
        tasks.append(
            GemmTask(
                sources, destinations, *warps, schedule=schedule, num_registers=many, name=name
            )
        )
    graph: Any = {operands: [tiles], result: [operands, tiles], **dict.fromkeys(batons, batons)}
    return ts.TaskManager(tasks, graph, verbose=False)
