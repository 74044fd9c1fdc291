"""The Blackwell GEMM, from its launch to its schedule.

Warp 0 loads stages by TMA, warp 1 issues the MMAs, warp 2 fetches tiles, and eight warps run the
epilogue. With gathers, four more warps do all the loads. `parts.py` chooses what each of those is.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from math import prod

from warploom import Int32, Int64, Int128, cute, pipeline, utils
from warploom.experimental import task_scheduling as ts
from warploom.pipeline import Agent, CooperativeGroup

from ...common.convolution import Convolution
from ...common.fragments import WARPGROUP_ROWS
from ...common.gather_load import GATHER_WARPS
from ...common.group_checks import launch_groups_check
from ...common.groups import NO_GROUPS, Groups
from ...common.scales import Scales, varies_along_k
from ...common.tasks import GemmTask, Recorded, StagedOperands, next_tile, work_queue, zero_fill
from ...common.tile_scheduler import BatchedTiles, Cluster, WorkTile
from ...common.unused_rows import zero_unused_rows
from ...fusion import Fusion
from ..operands import check_operands, check_second_half
from .block_scales import check_block_scales
from .config import Sm100Config
from .loader import vmnk_of
from .parts import EPILOGUE_BUFFERS, GemmParts

_FIRST_EPILOGUE_WARP, _EPILOGUE_WARPS = 4, 8
_FIRST_GATHER_WARP = _FIRST_EPILOGUE_WARP + _EPILOGUE_WARPS
_FEW_REGISTERS, _MANY_REGISTERS, _REGISTERS_BESIDE_GATHERS = 40, 232, 216
_TMEM_BARRIER, _GATHER_BARRIER = 1, 2
_CLC_STAGES = 2
_LEADER = ts.SignalingThreads.CtaLeader

_KTiles = Int32 | Callable[[GemmTask, WorkTile], Int32]


class Sm100Gemm:
    """A `Gemm` for sm_100, which needs no workspace and doesn't convolve. L may be left out.

    A and B have a mode of stride 1, which is K in FP4 and never one that offsets divide. Their
    addresses and other strides are multiples of 16 bytes. Scales are constant along K, or else are
    applied by the tensor cores, as `block_scales` describes; with those, the inputs may be FP4.
    """

    def __init__(self, config: Sm100Config | None = None) -> None:
        self.config = config or Sm100Config()

    @cute.jit
    def __call__(
        self,
        a: cute.Tensor,
        b: cute.Tensor,
        c: cute.Tensor,
        max_clusters: Int32,
        stream: object = None,
        *,
        scales: Scales | None = None,
        groups: Groups = NO_GROUPS,
        fusion: Fusion | None = None,
        workspace: cute.Tensor | None = None,
        convolution: Convolution | None = None,
    ) -> None:
        """Launch at most `max_clusters` clusters; with `use_clc`, the GPU decides."""
        config, block_scales = self.config, None
        if convolution is not None:
            raise ValueError("the Blackwell GEMM doesn't convolve; use Sm80Gemm")
        if config.use_clc and not groups.is_dense:
            raise ValueError("the tiles of groups are found on the device, so can't `use_clc`")
        if groups.is_gathered and config.cluster_size > 1:
            raise ValueError("a CTA gathers its own tiles, so gathers take no cluster")
        if cute.rank(a) == 2:
            a, b, c = (cute.append_ones(matrix, 3) for matrix in (a, b, c))
        if varies_along_k(scales):
            scales, block_scales = None, scales
        check_operands(a, b, c, scales, groups, fusion, None)
        if block_scales is not None:
            check_block_scales(block_scales, (a, b), c, config.tile_n, groups, fusion)
        parts = GemmParts(config, a, b, c, scales, block_scales, groups, fusion)
        assert parts.k_tiles >= 1, "K must be at least 1"
        if fusion is not None and fusion.is_gated:
            check_second_half(b, c.shape[1], parts.b.is_k_major)
        self.gemm(parts).launch(
            grid=parts.scheduler.grid(max_clusters),
            block=_threads(parts),
            cluster=(*config.cluster, 1),
            fallback_cluster=config.fallback and (*config.fallback, 1),
            stream=stream,
            use_pdl=True,
        )
        launch_groups_check(groups, a, b, c, stream)
        if fusion is not None:
            fusion.finish(stream, clears_rows=False)

    @cute.kernel
    def gemm(self, parts: GemmParts) -> None:
        config, allocator = self.config, utils.SmemAllocator()
        for loader in chain(*parts.loaders):
            loader.start(allocator)
        # A warp reaches a quarter of TMEM's lanes, which two epilogue warps share between them.
        warp = cute.arch.make_warp_uniform(cute.arch.warp_idx())
        half, quarter = divmod(warp - _FIRST_EPILOGUE_WARP, 4)
        row_block = 2 * quarter + half
        parts.epilogue.start(allocator, EPILOGUE_BUFFERS, row_block)
        if config.fallback is None or cute.arch.cluster_size() == config.cluster_size:
            _run_cta(parts, config.cluster, row_block)
        else:
            _run_cta(parts, config.fallback, row_block)


def _threads(parts: GemmParts) -> int:
    return 32 * (_FIRST_GATHER_WARP + (GATHER_WARPS if parts.groups.is_gathered else 0))


def _run_cta(parts: GemmParts, cluster: Cluster, row_block: Int32) -> None:
    manager, mainloop = _tasks(parts, cluster, row_block), parts.mainloop
    manager.setup_resources_and_tasks(defer_sync=True)
    allocator = utils.TmemAllocator(
        cute.arch.alloc_smem(Int32, 1),
        pipeline.NamedBarrier(_TMEM_BARRIER, _threads(parts)),
        is_two_cta=parts.config.use_2cta,
        two_cta_tmem_dealloc_mbar_ptr=cute.arch.alloc_smem(Int64, 1),
    )
    pipeline.pipeline_init_arrive(cluster, is_relaxed=True)
    pipeline.pipeline_init_wait(cluster)
    allocator.allocate(mainloop.tmem_columns)
    allocator.relinquish_alloc_permit()
    allocator.wait_for_alloc()
    tmem = allocator.retrieve_ptr(mainloop.acc_dtype)
    mainloop.start(tmem)
    # Up to here the kernel may overlap the one before it, and the next may do the same.
    cute.arch.griddepcontrol_wait()
    cute.arch.griddepcontrol_launch_dependents()
    manager.run()
    cute.arch.sync_threads()
    allocator.free(tmem)


@ts.schedule
def load(tiles: Recorded, operands: Recorded, k_tiles: _KTiles) -> None:
    """The schedule of the TMA warp, or of the warps that gather."""
    operands.prefetch_descriptors()
    with ts.work_tile_loop(tiles):
        operands.begin_tile()
        with ts.domain_loop(k_tiles, min_iters=1):
            operands.acquire()
            operands.load()
            operands.commit()
        next_tile(tiles)
    operands.finish_gathers()


@ts.schedule
def multiply(tiles: Recorded, operands: Recorded, accumulators: Recorded, k_tiles: _KTiles) -> None:
    """The MMA warp's schedule."""
    with ts.work_tile_loop(tiles):
        accumulators.acquire()
        with ts.domain_loop(k_tiles, min_iters=1):
            operands.wait()
            accumulators.multiply(stage=operands.newest())
            operands.release()
        accumulators.commit()
        next_tile(tiles)


@ts.schedule
def store(tiles: Recorded, accumulators: Recorded, result: Recorded) -> None:
    """An accumulator is free once it is in registers, so even a single one overlaps the stores."""
    with ts.work_tile_loop(tiles):
        accumulators.wait()
        acc = accumulators.drain()
        accumulators.release()
        result.store(acc=acc)
        next_tile(tiles)
    result.finish()


@ts.schedule
def fetch(tiles: Recorded, use_clc: bool) -> None:
    """The scheduler warp's schedule."""
    with ts.work_tile_loop(tiles):
        if use_clc:
            tiles.acquire()
            tiles.fetch_work_tile()
            tiles.commit()
        next_tile(tiles)


def _work_tile(parts: GemmParts, info: ts.StageInfo) -> WorkTile:
    if isinstance(parts.scheduler, BatchedTiles):
        return parts.scheduler.tile_at(info.work_tile.tile_idx)
    return info.work_tile.tile_idx


@dataclass(kw_only=True)
class Operands(StagedOperands):
    """The stages of A, B and any block scales."""

    parts: GemmParts
    cluster: Cluster

    @ts.producer_work(work_attrs=ts.WorkAttr.AUXILIARY)
    def prefetch_descriptors(self, info: ts.StageInfo) -> None:
        for loader in chain(*self.parts.loaders):
            loader.prefetch_descriptor(self.cluster)
        self.parts.epilogue.prefetch_descriptor()

    @ts.producer_work(work_attrs=ts.WorkAttr.AUXILIARY)
    def begin_tile(self, info: ts.StageInfo) -> None:
        for loader in chain(*self.parts.loaders):
            loader.begin(_work_tile(self.parts, info))

    @ts.producer_work
    @cute.jit
    def load(self, info: ts.StageInfo) -> None:
        """The copies by TMA come last, so that the stage can't be full without any gathers."""
        self._start_copies(info, by_tma=False)
        if not self.parts.groups.is_gathered:
            self._start_copies(info, by_tma=True)
        elif self.parts.tma_bytes:
            cute.arch.cp_async_mbarrier_arrive(info.barrier)
            cute.arch.barrier(barrier_id=_GATHER_BARRIER, number_of_threads=32 * GATHER_WARPS)
            if cute.arch.make_warp_uniform(cute.arch.warp_idx()) == _FIRST_GATHER_WARP:
                self._start_copies(info, by_tma=True)

    def _start_copies(self, info: ts.StageInfo, by_tma: bool) -> None:
        tile = _work_tile(self.parts, info)
        rest = info.loop_offset, tile.batch, info.stage_idx, info.barrier
        for pair in self.parts.loaders:
            for loader, row in zip(pair, (tile.row, tile.column)):
                if loader.uses_tma == by_tma:
                    loader.load(self.cluster, row, *rest)

    @ts.producer_work(work_attrs=ts.WorkAttr.AUXILIARY)
    def finish_gathers(self, info: ts.StageInfo) -> None:
        if self.parts.groups.is_gathered:
            cute.arch.cp_async_wait_all()


@dataclass(kw_only=True)
class Accumulators(ts.MemoryResource):
    """The accumulators in TMEM. An epilogue warp drains block `row_block` of their 16 rows."""

    parts: GemmParts
    row_block: Int32
    drained: ts.TaskLocalVariable = ts.TaskLocalVariable.uninitialized()  # noqa: RUF009

    def __post_init__(self) -> None:
        self.drained = ts.TaskLocalVariable(dtype=cute.Tensor)

    @ts.producer_work
    @cute.jit
    def multiply(self, info: ts.StageInfo, stage: Int32) -> None:
        if cute.arch.block_idx_in_cluster() % self.parts.config.mma_ctas == 0:
            self.parts.mainloop.multiply(stage, info.stage_idx, is_first=info.loop_offset == 0)

    @ts.consumer_work(returns=drained)
    def drain(self, info: ts.StageInfo) -> cute.Tensor:
        return self.parts.mainloop.drain(info.stage_idx, self.row_block)


@dataclass(kw_only=True)
class Result(ts.MemoryResource):
    """The result in global memory."""

    parts: GemmParts
    row_block: Int32

    @ts.producer_work
    def store(self, info: ts.StageInfo, acc: cute.Tensor) -> None:
        tile = _work_tile(self.parts, info)
        self.parts.epilogue.store(acc, tile, self.row_block // 4 * WARPGROUP_ROWS)

    @ts.producer_work(work_attrs=ts.WorkAttr.AUXILIARY)
    def finish(self, info: ts.StageInfo) -> None:
        self.parts.epilogue.finish()

    @ts.producer_work(work_attrs=ts.WorkAttr.AUXILIARY)
    def zero_unused_rows(self, info: ts.StageInfo) -> None:
        for output in self.parts.outputs:
            zero_unused_rows(output, self.parts.groups, cute.arch.lane_idx(), 32)


def _queue(parts: GemmParts, vmnk: tuple[int, ...]) -> ts.WorkQueue:
    kinds, scheduler = ts.TileSchedulerConfig, parts.scheduler
    if not isinstance(scheduler, BatchedTiles):
        return work_queue(scheduler)
    if not parts.config.use_clc:
        config = kinds.create_static_persistent_tile_scheduler_params(scheduler.params)
        return ts.WorkQueue(name="tiles", tile_scheduler_config=config)
    responses = cute.arch.alloc_smem(Int128, _CLC_STAGES)
    stages = ts.PipelineConfig.create_clc_fetch_async_pipeline_cfg(
        _CLC_STAGES,
        Int128.bytes,
        CooperativeGroup(Agent.Thread),
        CooperativeGroup(Agent.Thread, _threads(parts) * prod(vmnk)),
        vmnk,
        producer_signaling_threads=_LEADER,
    )
    config = kinds.create_clc_dynamic_persistent_tile_scheduler_params(scheduler.params, responses)
    return ts.WorkQueue(name="tiles", tile_scheduler_config=config, pipeline_config=stages)


def _stages(parts: GemmParts, vmnk: tuple[int, int, int, int]) -> ts.PipelineConfig:
    """Return the pipeline of the operands."""
    mma_ctas, along_m, along_n, _ = vmnk
    consumers = CooperativeGroup(Agent.Thread, along_m + along_n - 1)
    if not parts.tma_bytes:
        return ts.PipelineConfig.create_async_umma_pipeline_cfg(
            parts.stages,
            CooperativeGroup(Agent.Thread, 32 * GATHER_WARPS),
            consumers,
            vmnk,
            producer_op=pipeline.PipelineOp.AsyncLoad,
            consumer_signaling_threads=_LEADER,
        )
    threads = ts.SignalingThreads
    signaling = threads.TaskWarpLeader if parts.groups.is_gathered else threads.All
    return ts.PipelineConfig.create_tma_umma_pipeline_cfg(
        parts.stages,
        parts.tma_bytes * mma_ctas,
        CooperativeGroup(Agent.Thread),
        consumers,
        vmnk,
        producer_signaling_threads=signaling,
        consumer_signaling_threads=_LEADER,
    )


def _tasks(parts: GemmParts, cluster: Cluster, row_block: Int32) -> ts.TaskManager:
    """Return the verified tasks of a CTA, in a cluster of this shape."""
    vmnk = mma_ctas, *_ = vmnk_of(cluster, parts.config.mma_ctas)
    issuer, use_clc = CooperativeGroup(Agent.Thread), parts.config.use_clc
    stages, is_gathered = _stages(parts, vmnk), parts.groups.is_gathered
    acc_stages = ts.PipelineConfig.create_umma_async_pipeline_cfg(
        parts.mainloop.acc_stages,
        issuer,
        CooperativeGroup(Agent.Thread, 32 * _EPILOGUE_WARPS * mma_ctas),
        vmnk,
        producer_signaling_threads=_LEADER,
    )
    tiles = _queue(parts, vmnk)
    operands = Operands(name="operands", pipeline_config=stages, parts=parts, cluster=cluster)
    accumulators = Accumulators(
        name="accumulators", pipeline_config=acc_stages, parts=parts, row_block=row_block
    )
    result = Result(name="result", parts=parts, row_block=row_block)

    fetched: list[ts.MemoryResource] = [tiles] if use_clc else []
    k_tiles: _KTiles = parts.k_tiles if parts.groups.k_offsets is None else GemmTask.k_tiles
    loading = load(tiles, operands, k_tiles)
    single_warps: list[tuple[list[ts.MemoryResource], list[ts.MemoryResource], Recorded]] = [
        ([], [], fetch(tiles, False)) if is_gathered else ([], [operands], loading),
        ([operands], [accumulators], multiply(tiles, operands, accumulators, k_tiles)),
        ([], fetched, fetch(tiles, use_clc)),
        ([], [result], zero_fill(tiles, result)),
    ]
    tasks = [
        GemmTask([tiles, *reads], writes, warp, 1, schedule=schedule, num_registers=_FEW_REGISTERS)
        for warp, (reads, writes, schedule) in enumerate(single_warps)
    ]
    if is_gathered:
        warps = _FIRST_GATHER_WARP, GATHER_WARPS
        tasks.append(
            GemmTask([tiles], [operands], *warps, schedule=loading, num_registers=_FEW_REGISTERS)
        )
    epilogue = ts.Task(
        [tiles, accumulators],
        [result],
        _FIRST_EPILOGUE_WARP,
        _EPILOGUE_WARPS,
        schedule=store(tiles, accumulators, result),
        num_registers=_REGISTERS_BESIDE_GATHERS if is_gathered else _MANY_REGISTERS,
    )
    graph: dict[ts.MemoryResource, list[ts.MemoryResource]] = {
        tiles: fetched,
        operands: [tiles],
        accumulators: [operands, tiles],
        result: [accumulators, tiles],
    }
    return ts.TaskManager([*tasks, epilogue], graph, verbose=False)
