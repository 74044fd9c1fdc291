"""The Hopper GEMM, from its launch to its schedule.

Warp 0 is the producer, and loads stages by TMA; its whole warpgroup gathers. Two or three consumer
warpgroups run the mainloop and the epilogue. `parts.py` chooses what each of those is.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from warploom import Int32, Int64, cute, pipeline, utils
from warploom.experimental import task_scheduling as ts
from warploom.pipeline import Agent, CooperativeGroup

from ...common.convolution import Convolution
from ...common.epilogue.cluster_split_k import ClusterSplitKEpilogue
from ...common.epilogue.split_k import SplitKEpilogue, reduce_split_k
from ...common.fragments import WARPGROUP_THREADS
from ...common.group_checks import launch_groups_check
from ...common.groups import NO_GROUPS, Groups
from ...common.placement import Placement
from ...common.scales import Scales, varies_along_k
from ...common.tasks import GemmTask, Recorded, StagedOperands, next_tile, work_queue, zero_fill
from ...common.tensors import Index, transposed
from ...common.tile_scheduler import DenseTileScheduler, WorkTile
from ...common.unused_rows import zero_unused_rows
from ...fusion import Fusion
from ..interfaces import SplitKGemm
from ..operands import check_operands, check_second_half
from .config import Sm90Config
from .grouped_swap import SwappedGroupedParts
from .mixed.config import MixedConfig
from .mixed.parts import MixedParts
from .parts import GemmParts, Parts

_FIRST_CONSUMER_WARP = 4
_LONG_WORK = 1 << 30  # Accumulators times K tiles: about 170 microseconds.
_GATHER_BARRIER = 8


class Sm90Gemm(SplitKGemm):
    """A `Gemm` for sm_90a. L may be left out.

    A and B have a mode of stride 1, which is K unless they have 16 bits, and never a grouped mode.
    FP8 that is grouped along K is the exception: it is K-major, and has block scales.
    Of TF32, a dense A may be M-major, or with `swap_ab` B may be N-major.
    Their addresses and other strides are multiples of 16 bytes, and K is at least 1. C may have
    any layout, and is stored fastest if it is aligned like them. Mixed inputs are both K-major, and
    take a `MixedConfig`.
    """

    def __init__(
        self, config: Sm90Config | None = None, make_parts: Callable[..., GemmParts] = GemmParts
    ) -> None:
        """A kernel that is built on this one gives `make_parts`, which is called as `GemmParts`."""
        self.config, self._make_parts = config or Sm90Config(), make_parts
        self._split_k = self.config.split_k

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
        placement: Int32 | None = None,
    ) -> None:
        """Launch at most `max_clusters` clusters, which stay until all tiles are done.

        With `cluster_split_k` there is a cluster for each tile instead. A `placement`, from
        `placement_of`, gives neighbouring SMs neighbouring tiles.
        """
        config = self.config
        if cute.rank(a) == 2:
            a, b, c = (cute.append_ones(matrix, 3) for matrix in (a, b, c))
        check_operands(a, b, c, scales, groups, fusion, convolution)
        parts = self._choose_parts(
            a, b, c, scales, groups, fusion, workspace, convolution, max_clusters
        )
        parts.scheduler.placement = Placement(placement)
        if groups.is_dense and not config.has_second_kernel:
            m, n, batches = parts.result.shape
            parts.is_long = Int64(m) * n * batches > _LONG_WORK // parts.k_tiles.maximum(1)
        assert parts.k_tiles >= self._split_k, "K must give each split at least one element"
        if fusion is not None and fusion.is_gated and not config.has_second_kernel:
            half = c.shape[1]
            assert not parts.block_scales or half % parts.block_scales.columns_per_scale == 0, (
                "the second half of B starts where this tile would straddle two blocks of scales"
            )
            check_second_half(b, half, parts.b.is_k_major)
        self.gemm(parts).launch(
            grid=parts.scheduler.grid(max_clusters),
            block=(1 + config.warpgroups) * WARPGROUP_THREADS,
            min_blocks_per_mp=1,
            cluster=parts.cluster,
            stream=stream,
            use_pdl=True,
        )
        if isinstance(parts.epilogue, SplitKEpilogue):
            reduce_split_k(parts.epilogue, parts.result, parts.epilogue_op, stream)
        launch_groups_check(groups, a, b, c, stream, scales=scales)
        if fusion is not None:
            fusion.finish(stream, clears_rows=False)

    def _choose_parts(
        self,
        a: cute.Tensor,
        b: cute.Tensor,
        c: cute.Tensor,
        scales: Scales | None,
        groups: Groups,
        fusion: Fusion | None,
        workspace: cute.Tensor | None,
        convolution: Convolution | None,
        max_clusters: Int32,
    ) -> Parts:
        config = self.config
        if isinstance(config, MixedConfig):
            return MixedParts(config, a, b, c, scales, groups, fusion)
        if a.element_type.width != b.element_type.width:
            raise TypeError(f"{a.element_type} by {b.element_type} needs a `MixedConfig`")
        if config.swap_ab and not groups.is_dense:
            if scales or fusion or self._make_parts is not GemmParts:
                raise ValueError("a grouped GEMM with scales or an epilogue can't be swapped")
            return SwappedGroupedParts(config, a, b, c, groups)
        if config.swap_ab:
            if convolution or varies_along_k(scales):
                raise ValueError("images and block scales can't be swapped")
            a, b, c = b, a, transposed(c)
            scales, fusion = scales and scales[::-1], fusion and fusion.transposed()
        operands = a, b, c, scales, groups, fusion, workspace, convolution
        return self._make_parts(config, *operands, self._split_k, max_clusters)

    @cute.kernel
    def gemm(self, parts: Parts) -> None:
        warp = cute.arch.make_warp_uniform(cute.arch.warp_idx())
        prologue(parts, warp)
        manager = _tasks(parts, warp)
        manager.setup_resources_and_tasks(defer_sync=True)
        pipeline.pipeline_init_arrive(parts.starting_cluster, is_relaxed=True)
        pipeline.pipeline_init_wait(parts.starting_cluster)
        cute.arch.griddepcontrol_wait()  # Up to here the kernel may overlap the one before it.
        # A kernel that starts early is placed wherever an SM comes free. After a long one, the next
        # is likely long too, and gains more from its `Placement` than from an early start.
        if not parts.is_long:
            cute.arch.griddepcontrol_launch_dependents()
        manager.run()


@cute.jit
def prologue(parts: Parts, warp: Int32) -> None:
    """Allocate shared memory and start the prefetches. Every thread calls this first."""
    if warp == 0:
        for part in (parts.a, parts.b, parts.epilogue):
            part.prefetch_descriptor()
    allocator = utils.SmemAllocator()
    parts.a.start(allocator)
    parts.b.start(allocator)
    if isinstance(parts.epilogue, ClusterSplitKEpilogue):
        parts.epilogue.stages = parts.a.smem.iterator
    parts.epilogue.start(allocator, parts.buffers, warp - _FIRST_CONSUMER_WARP)
    if parts.block_scales:
        parts.block_scales.start(allocator)
    # A group's offsets can't be read yet.
    if isinstance(parts.scheduler, DenseTileScheduler) and warp == 1:
        _prefetch_first_stages(parts, parts.scheduler)


@cute.jit
def _prefetch_first_stages(parts: Parts, scheduler: DenseTileScheduler) -> None:
    """Bring the first stages into L2, which is safe while the kernel before still writes.

    The clusters that read the same tile of an operand take its stages in turn.
    """
    tile = scheduler.start().get_current_work().tile_idx
    stages = min(tile.k_count, parts.stages, parts.prefetched_stages)
    of_a, of_b = scheduler.readers()
    for loader, row, own, count in (parts.b, tile.column, *of_b), (parts.a, tile.row, *of_a):
        for k in range(own, stages, count):
            loader.prefetch_to_l2(row, tile.k_first + k, tile.batch)


@ts.schedule
def load(tiles: Recorded, operands: Recorded, result: Recorded | None) -> None:
    """The producer's schedule. Given the `result`, it does the work of idle warps too."""
    with ts.work_tile_loop(tiles):
        operands.begin_tile()
        with ts.domain_loop(GemmTask.k_tiles, min_iters=1):
            operands.acquire()
            operands.load()
            operands.commit()
        next_tile(tiles)
    if result:
        operands.finish_gathers()
        result.zero_unused_rows()


@ts.schedule
def multiply(
    tiles: Recorded,
    operands: Recorded,
    result: Recorded,
    order: Recorded | None,
    consumer_idx: int,
    mmas_in_flight: int,
) -> None:
    """A consumer's schedule. With an `order` barrier, two take alternate tiles and mainloops."""
    result.start()
    with ts.work_tile_loop(tiles, start=consumer_idx, step=2 if order else 1):
        result.begin_tile()
        if order and consumer_idx == 0:
            order.acquire()
        elif order:
            order.wait()
        with ts.domain_loop(GemmTask.k_tiles, min_iters=1) as k:
            operands.wait()
            result.multiply(stage=operands.newest())
            with k.every(1, start=mmas_in_flight):  # A stage that is being read is freed later.
                operands.release()
            result.store_deferred()
        if order and consumer_idx == 0:
            order.commit()
        elif order:
            order.release()
        result.finish_tile()
        for _ in range(mmas_in_flight):
            operands.release()
        result.store()
        next_tile(tiles)
    result.finish()


@cute.jit
def load_stage(parts: Parts, tile: WorkTile, k: Int32, stage: Int32, barrier: cute.Pointer) -> None:
    """Start to fill a stage with K tile number `k` of a work tile. The producer warps call this.

    The copies by TMA come last, so that the stage can't be full without the others.
    """
    k += tile.k_first
    loaders = (parts.a, tile.row), (parts.b, tile.column)
    for loader, row in loaders:
        if not loader.stage_bytes:
            loader.load(row, k, tile.batch, stage, barrier)
    if parts.groups.is_gathered and parts.stage_bytes:
        cute.arch.cp_async_mbarrier_arrive(barrier)
        cute.arch.barrier(barrier_id=_GATHER_BARRIER, number_of_threads=32 * parts.loader_warps)
    if parts.loader_warps == 1 or cute.arch.make_warp_uniform(cute.arch.warp_idx()) == 0:
        if parts.block_scales:
            parts.block_scales.load(tile, k, stage, barrier)
        for loader, row in loaders:
            if loader.stage_bytes:
                loader.load(row, k, tile.batch, stage, barrier)


def row_block(config: Sm90Config, warp: Int32) -> Index:
    """Return which block of `config.rows` rows of each tile is a consumer warp's."""
    return 0 if config.ping_pong else warp // 4 - 1


@dataclass(kw_only=True)
class Operands(StagedOperands):
    """The stages of A, B and any block scales."""

    parts: Parts

    @ts.producer_work(work_attrs=ts.WorkAttr.AUXILIARY)
    def begin_tile(self, info: ts.StageInfo) -> None:
        for loader in (self.parts.a, self.parts.b):
            loader.begin(info.work_tile.tile_idx)

    @ts.producer_work
    def load(self, info: ts.StageInfo) -> None:
        tile = info.work_tile.tile_idx
        load_stage(self.parts, tile, info.loop_offset, info.stage_idx, info.barrier)

    @ts.producer_work(work_attrs=ts.WorkAttr.AUXILIARY)
    def finish_gathers(self, info: ts.StageInfo) -> None:
        cute.arch.cp_async_wait_all()


@dataclass(kw_only=True)
class Result(ts.MemoryResource):
    """A warpgroup's accumulators, on their way to global memory."""

    parts: Parts
    warp: Int32

    @ts.producer_work(work_attrs=ts.WorkAttr.AUXILIARY)
    def start(self, info: ts.StageInfo) -> None:
        self.parts.mainloop.start(row_block(self.parts.config, self.warp))

    @ts.producer_work
    def begin_tile(self, info: ts.StageInfo) -> None:
        parts, config, tile = self.parts, self.parts.config, info.work_tile.tile_idx
        parts.epilogue.begin(tile, row_block(config, self.warp) * config.rows)
        parts.mainloop.begin(tile)

    @ts.producer_work
    def multiply(self, info: ts.StageInfo, stage: Int32) -> None:
        self.parts.mainloop.multiply(stage, is_first=info.loop_offset == 0)

    @ts.producer_work
    def store_deferred(self, info: ts.StageInfo) -> None:
        self.parts.epilogue.store_deferred()

    @ts.producer_work
    def finish_tile(self, info: ts.StageInfo) -> None:
        self.parts.mainloop.finish()

    @ts.producer_work
    def store(self, info: ts.StageInfo) -> None:
        parts, config = self.parts, self.parts.config
        first_row = row_block(config, self.warp) * config.rows
        acc, tile = parts.mainloop.acc, info.work_tile.tile_idx
        if parts.fixup:
            parts.fixup.exchange(acc, tile, first_row, self.warp - _FIRST_CONSUMER_WARP)
        parts.epilogue.store(acc, tile, first_row)

    @ts.producer_work(work_attrs=ts.WorkAttr.AUXILIARY)
    def finish(self, info: ts.StageInfo) -> None:
        self.parts.epilogue.finish()

    @ts.producer_work(work_attrs=ts.WorkAttr.AUXILIARY)
    def zero_unused_rows(self, info: ts.StageInfo) -> None:
        parts = self.parts
        threads = WARPGROUP_THREADS - 32 * parts.loader_warps or WARPGROUP_THREADS
        thread = WARPGROUP_THREADS - 1 - cute.arch.thread_idx()[0]
        for output in parts.epilogue_op.outputs(parts.result):
            zero_unused_rows(output, parts.groups, thread, threads)


def _stages(parts: Parts, consumer_warps: int) -> ts.PipelineConfig:
    """Return the pipeline of the operands."""
    cluster, holds = parts.multicast_layout, parts.mainloop.mmas_in_flight > 0
    if not parts.stage_bytes:  # Both are gathered.
        producers, consumers = (
            CooperativeGroup(Agent.Thread, 32 * x) for x in (parts.loader_warps, consumer_warps)
        )
        return ts.PipelineConfig.create_async_async_pipeline_cfg(
            parts.stages,
            producers,
            consumers,
            cluster,
            producer_op=pipeline.PipelineOp.AsyncLoad,
            advance_on_wait=holds,
        )
    threads = ts.SignalingThreads
    signaling = threads.TaskWarpLeader if parts.loader_warps > 1 else threads.All
    return ts.PipelineConfig.create_tma_async_pipeline_cfg(
        parts.stages,
        parts.stage_bytes,
        CooperativeGroup(Agent.Thread),
        CooperativeGroup(Agent.Warp, consumer_warps),
        cluster,
        advance_on_wait=holds,
        producer_signaling_threads=signaling,
    )


def _tasks(parts: Parts, warp: Int32) -> ts.TaskManager:
    """Return the verified tasks of a CTA."""
    config, mmas_in_flight = parts.config, parts.mainloop.mmas_in_flight
    cluster, consumers = parts.multicast_layout, 2 if config.ping_pong else 1
    consumer_warps = config.tile_warps
    consumer_group = CooperativeGroup(Agent.Warp, consumer_warps)
    stages = _stages(parts, consumer_warps)
    tiles = work_queue(parts.scheduler)
    operands = Operands(name="operands", pipeline_config=stages, parts=parts)
    result = Result(name="result", parts=parts, warp=warp)
    graph: dict[ts.MemoryResource, list[ts.MemoryResource]]
    graph = {operands: [tiles], result: [operands, tiles]}
    order = None
    if config.ping_pong:
        barrier = ts.PipelineConfig.create_async_async_pipeline_cfg(
            1, consumer_group, consumer_group, cluster
        )
        order = ts.MemoryResource(name="order", pipeline_config=barrier)
        graph[order] = [order]

    few, many = parts.registers
    tasks: list[ts.Task]
    if parts.loader_warps == 1:
        loading, zeroing = load(tiles, operands, None), zero_fill(tiles, result)
        tasks = [
            GemmTask([tiles], [operands], 0, 1, schedule=loading, num_registers=few),
            ts.Task([tiles], [result], 1, 3, schedule=zeroing, num_registers=few),
        ]
    else:
        loading = load(tiles, operands, result)
        tasks = [GemmTask([tiles], [operands, result], 0, 4, schedule=loading, num_registers=few)]
    for index in range(consumers):
        reads: list[ts.MemoryResource] = [tiles, operands]
        writes: list[ts.MemoryResource] = [result]
        if order and index == 0:
            writes.append(order)
        elif order:
            reads.append(order)
        task = GemmTask(
            reads,
            writes,
            _FIRST_CONSUMER_WARP + index * consumer_warps,
            consumer_warps,
            schedule=multiply(tiles, operands, result, order, index, mmas_in_flight),
            num_registers=many,
            name=f"multiply {index}" if order else "multiply",
        )
        tasks.append(task)
    return ts.TaskManager(tasks, graph, verbose=False)
