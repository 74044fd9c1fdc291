"""The GEMM as tasks: a warp each loads, multiplies and fetches tiles, and eight store."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Any

from warploom import Int32, Int128, cute
from warploom.experimental import task_scheduling as ts
from warploom.pipeline import Agent, CooperativeGroup

from ..hopper.tasks import Tiles, next_tile
from .config import Cluster
from .parts import FIRST_STORING_WARP, STORING_WARPS, GemmParts
from .tiles import BatchTiles

THREADS = 32 * (FIRST_STORING_WARP + STORING_WARPS)
_FEW_REGISTERS, _MANY_REGISTERS = 40, 232
_ANSWERS = 2  # How many tiles cluster launch control may be ahead.
_LEADER = ts.SignalingThreads.CtaLeader


@dataclass(kw_only=True)
class Operands(ts.MemoryResource):
    """The ring of stages in shared memory."""

    parts: GemmParts
    cluster: Cluster
    stage: ts.TaskLocalVariable = ts.TaskLocalVariable.uninitialized()  # noqa: RUF009

    def __post_init__(self) -> None:
        self.stage = ts.TaskLocalVariable(dtype=Int32)

    @ts.producer_work(work_attrs=ts.WorkAttr.AUXILIARY)
    def prefetch(self, info: ts.StageInfo) -> None:
        self.parts.prefetch(self.cluster)

    @ts.producer_work
    def load(self, info: ts.StageInfo) -> None:
        work = info.work_tile.tile_idx
        self.parts.load(self.cluster, work, info.loop_offset, info.stage_idx, info.barrier)

    @ts.consumer_work(returns=stage)
    def newest(self, info: ts.StageInfo) -> Any:
        return info.stage_idx


@dataclass(kw_only=True)
class Accumulators(ts.MemoryResource):
    """The sums in tensor memory."""

    parts: GemmParts
    held: ts.TaskLocalVariable = ts.TaskLocalVariable.uninitialized()  # noqa: RUF009

    def __post_init__(self) -> None:
        self.held = ts.TaskLocalVariable(dtype=cute.Tensor)

    @ts.producer_work
    @cute.jit
    def multiply(self, info: ts.StageInfo, stage: Any) -> None:
        if cute.arch.block_idx_in_cluster() % self.parts.config.mma_blocks == 0:
            self.parts.multiplier.multiply(stage, info.stage_idx, is_first=info.loop_offset == 0)

    @ts.consumer_work(returns=held)
    def drain(self, info: ts.StageInfo) -> Any:
        return self.parts.drain(info.stage_idx)


@dataclass(kw_only=True)
class Result(ts.MemoryResource):
    """The result in global memory."""

    parts: GemmParts

    @ts.producer_work
    def store(self, info: ts.StageInfo, sums: Any) -> None:
        self.parts.store(sums, info.work_tile.tile_idx)

    @ts.producer_work(work_attrs=ts.WorkAttr.AUXILIARY)
    def finish(self, info: ts.StageInfo) -> None:
        self.parts.epilogue.finish()

    @ts.producer_work(work_attrs=ts.WorkAttr.AUXILIARY)
    def zero_ungrouped_rows(self, info: ts.StageInfo) -> None:
        self.parts.zero_ungrouped_rows()


@ts.schedule
def load(tiles: Any, operands: Any, k_tiles: Int32) -> None:
    operands.prefetch()
    with ts.work_tile_loop(tiles):
        with ts.domain_loop(k_tiles, min_iters=1):
            operands.acquire()
            operands.load()
            operands.commit()
        next_tile(tiles)


@ts.schedule
def multiply(tiles: Any, operands: Any, accumulators: Any, k_tiles: Int32) -> None:
    with ts.work_tile_loop(tiles):
        accumulators.acquire()
        with ts.domain_loop(k_tiles, min_iters=1):
            operands.wait()
            accumulators.multiply(stage=operands.newest())
            operands.release()
        accumulators.commit()
        next_tile(tiles)


@ts.schedule
def store(tiles: Any, accumulators: Any, result: Any) -> None:
    """An accumulator is free once it is in registers, so even a single one overlaps the stores."""
    with ts.work_tile_loop(tiles):
        accumulators.wait()
        sums = accumulators.drain()
        accumulators.release()
        result.store(sums=sums)
        next_tile(tiles)
    result.finish()


@ts.schedule
def fetch(tiles: Any, is_dynamic: bool) -> None:
    with ts.work_tile_loop(tiles):
        if is_dynamic:
            tiles.acquire()
            tiles.fetch_work_tile()
            tiles.commit()
        next_tile(tiles)


@ts.schedule
def tidy(tiles: Any, result: Any) -> None:
    result.zero_ungrouped_rows()
    with ts.work_tile_loop(tiles):
        next_tile(tiles)


def _queue(parts: GemmParts, vmnk: tuple[int, ...]) -> ts.WorkQueue:
    kinds, tiles = ts.TileSchedulerConfig, parts.tiles
    if not isinstance(tiles, BatchTiles):
        order = kinds.create_static_persistent_tile_scheduler_params(tiles)
        return Tiles(name="tiles", tile_scheduler_config=order)
    if not parts.config.dynamic:
        order = kinds.create_static_persistent_tile_scheduler_params(tiles.order)
        return ts.WorkQueue(name="tiles", tile_scheduler_config=order)
    answers = cute.arch.alloc_smem(Int128, _ANSWERS)
    ring = ts.PipelineConfig.create_clc_fetch_async_pipeline_cfg(
        _ANSWERS,
        Int128.bytes,
        CooperativeGroup(Agent.Thread),
        CooperativeGroup(Agent.Thread, THREADS * prod(vmnk)),
        vmnk,
        producer_signaling_threads=_LEADER,
    )
    order = kinds.create_clc_dynamic_persistent_tile_scheduler_params(tiles.order, answers)
    return ts.WorkQueue(name="tiles", tile_scheduler_config=order, pipeline_config=ring)


def gemm_tasks(parts: GemmParts, cluster: Cluster) -> ts.TaskManager:
    """Return the verified tasks of a block, in a cluster of this shape."""
    vmnk = pair, down, across, _ = parts.config.vmnk(cluster)
    issuer, is_dynamic = CooperativeGroup(Agent.Thread), parts.config.dynamic
    stages = ts.PipelineConfig.create_tma_umma_pipeline_cfg(
        parts.stages,
        parts.stage_bytes * pair,
        issuer,
        CooperativeGroup(Agent.Thread, down + across - 1),
        vmnk,
        consumer_signaling_threads=_LEADER,
    )
    sums = ts.PipelineConfig.create_umma_async_pipeline_cfg(
        parts.multiplier.accumulators,
        issuer,
        CooperativeGroup(Agent.Thread, 32 * STORING_WARPS * pair),
        vmnk,
        producer_signaling_threads=_LEADER,
    )
    tiles = _queue(parts, vmnk)
    operands = Operands(name="operands", pipeline_config=stages, parts=parts, cluster=cluster)
    accumulators = Accumulators(name="accumulators", pipeline_config=sums, parts=parts)
    result = Result(name="result", parts=parts)

    alone: list[tuple[list[Any], list[Any], Any]] = [
        ([], [operands], load(tiles, operands, parts.k_tiles)),
        ([operands], [accumulators], multiply(tiles, operands, accumulators, parts.k_tiles)),
        ([], [tiles] * is_dynamic, fetch(tiles, is_dynamic)),
        ([], [result], tidy(tiles, result)),
    ]
    tasks = [
        ts.Task([tiles, *reads], writes, warp, 1, schedule=schedule, num_registers=_FEW_REGISTERS)
        for warp, (reads, writes, schedule) in enumerate(alone)
    ]
    tasks.append(
        ts.Task(
            [tiles, accumulators],
            [result],
            FIRST_STORING_WARP,
            STORING_WARPS,
            schedule=store(tiles, accumulators, result),
            num_registers=_MANY_REGISTERS,
        )
    )
    graph: Any = {
        tiles: [tiles] * is_dynamic,
        operands: [tiles],
        accumulators: [operands, tiles],
        result: [accumulators, tiles],
    }
    return ts.TaskManager(tasks, graph, verbose=False)
