"""The forward pass of attention on Hopper, from its launch to its schedule.

Warp 0 loads a tile of Q and the blocks of K that it sees, last to first, and warp 1 those of V.
Each consumer warpgroup has 64 of the queries. At each step it issues the scores Q K^T of one block
and then P V of the block before, and computes the new weights P while that runs. The warpgroups
issue in turn, so that the tensor cores work for one while another is in its softmax.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from warploom import Float32, Int32, cute, utils
from warploom.cute.nvgpu import warpgroup
from warploom.experimental import task_scheduling as ts
from warploom.pipeline import Agent, CooperativeGroup, pipeline_init_arrive, pipeline_init_wait

from ..common.fragments import WARP_ROWS, WARPGROUP_ROWS, WARPGROUP_THREADS, own_rows
from ..common.tasks import Recorded, StagedOperands, next_tile, work_queue
from ..common.tensors import transposed
from .block_lists import ListScheduler
from .cache import CachedSequences, CacheLoader
from .config import ForwardConfig
from .decoding import Partials
from .functions import ScoreRules
from .log_sum_exp import LogSumExp
from .mma import issue, make_mma
from .parts import Loader, Parts, loaders_of, output_of
from .problem import AttentionKind
from .scheduler import QueryScheduler, QueryTile, Row
from .sequences import Sequences, launch_offsets_check
from .softmax import OnlineSoftmax
from .tile_queue import TileQueue, reset_counter

_FIRST_CONSUMER_WARP = 4


class Sm90Attention:
    """Attention for sm_90a, on tensors as `problem.py` describes them.

    The head size is static and has stride 1. Addresses and other strides are multiples of 16 bytes.
    """

    def __init__(self, config: ForwardConfig, kind: AttentionKind) -> None:
        self.config, self.kind = config, kind

    @cute.jit
    def __call__(
        self,
        q: cute.Tensor,
        k: cute.Tensor,
        v: cute.Tensor,
        out: cute.Tensor,
        scale: Float32,
        max_ctas: Int32,
        q_offsets: cute.Tensor | None = None,
        k_offsets: cute.Tensor | None = None,
        lse: cute.Tensor | None = None,
        operands: tuple[cute.Tensor | Float32, ...] = (),
        k_lengths: cute.Tensor | None = None,
        page_table: cute.Tensor | None = None,
        splits: Int32 | None = None,
        partials: Any = None,
        lists: Any = None,
        counter: cute.Tensor | None = None,
    ) -> None:
        """Launch at most `max_ctas` CTAs. The last three are workspaces.

        `splits` need `partials`, and a mask `lists`. With a `counter`, tiles are dealt on demand.
        """
        config, kind, heads = self.config, self.kind, Int32(q.shape[-2])
        if min(out.shape) > 0:
            queries, group_size = Sequences(q, q_offsets), heads // k.shape[-2]
            keys = (
                Sequences(k, k_offsets)
                if k_lengths is None
                else CachedSequences(k, k_lengths, page_table)
            )
            rules, tile = ScoreRules(kind, scale, operands), (config.tile_m, config.tile_n)
            scheduler = (QueryScheduler if lists is None else ListScheduler)(
                queries, keys, heads, kind.window, tile, max_ctas, config.group, group_size, splits
            )
            counter = None if counter is None else cute.recast_tensor(counter, Int32)
            if isinstance(scheduler, ListScheduler):
                scheduler.launch_listing(rules, lists, counter)
            elif counter is not None:
                reset_counter(counter).launch(grid=1, block=1, use_pdl=True)
            log_sum_exp = None if lse is None else LogSumExp.of(lse, q)
            output = output_of(config, out, log_sum_exp, partials, splits)
            loaders = loaders_of(config, q, k, v, scheduler)
            sharing = cute.FastDivmodDivisor(group_size)
            parts = Parts(config, kind, scheduler, counter, rules, *loaders, output, sharing)
            attention_forward(parts).launch(
                grid=scheduler.ctas,
                block=(1 + config.warpgroups) * WARPGROUP_THREADS,
                min_blocks_per_mp=1,
                use_pdl=True,
            )
            if isinstance(output, Partials):
                output.launch_combination(out, log_sum_exp, (queries, keys))
            else:
                launch_offsets_check(queries, keys)


@cute.kernel
def attention_forward(parts: Parts) -> None:
    warp = cute.arch.make_warp_uniform(cute.arch.warp_idx())
    if warp == 0:
        for loader in (parts.q, parts.k, parts.v):
            loader.prefetch_descriptor()
    allocator = utils.SmemAllocator()
    for loader in (parts.q, parts.k, parts.v):
        loader.start(allocator)
    parts.out.start(allocator, warp - _FIRST_CONSUMER_WARP)
    tiles, warps = work_queue(parts.scheduler), 4 * (1 + parts.config.warpgroups)
    if parts.counter is not None:
        tiles = TileQueue.of(parts.scheduler, parts.counter, allocator, warps)
    manager = tasks(parts, tiles, warp - _FIRST_CONSUMER_WARP)
    manager.setup_resources_and_tasks(defer_sync=True)
    cute.arch.griddepcontrol_wait()
    if not isinstance(parts.out, Partials):  # Their combination would crowd onto the few idle SMs.
        cute.arch.griddepcontrol_launch_dependents()
    if isinstance(tiles, TileQueue):
        tiles.fetch_first_tile()
    pipeline_init_arrive()
    pipeline_init_wait()
    manager.run()


class AttentionTask(ts.Task):
    """A task that goes through the steps of each tile."""

    def first_whole(self, tile: QueryTile) -> Int32:
        return tile.first_whole

    def end_whole(self, tile: QueryTile) -> Int32:
        return tile.end_whole

    def steps(self, tile: QueryTile) -> Int32:
        return tile.steps


def fill(operand: Recorded) -> None:
    operand.look_up()
    operand.acquire()
    operand.load()
    operand.commit()


@ts.schedule
def load_keys(tiles: Recorded, q: Recorded, k: Recorded) -> None:
    """The schedule of the loader of Q and K, which also fetches any next tile."""
    with ts.work_tile_loop(tiles):
        fill(k)
        fill(q)
        with ts.domain_loop(1, AttentionTask.steps):
            fill(k)
        if isinstance(tiles, TileQueue):
            tiles.acquire()
            tiles.fetch_work_tile()
            tiles.commit()
        next_tile(tiles)


@ts.schedule
def load_values(tiles: Recorded, q: Recorded, v: Recorded) -> None:
    """The schedule of the loader of V. It lets Q arrive first, which is needed sooner."""
    with ts.work_tile_loop(tiles):
        q.wait()
        q.release()
        with ts.domain_loop(AttentionTask.steps, min_iters=1):
            fill(v)
        next_tile(tiles)


@ts.schedule
def idle(tiles: Recorded) -> None:
    """The schedule of the loaders' other two warps, which only give up their registers."""
    with ts.work_tile_loop(tiles):
        next_tile(tiles)


@ts.schedule
def attend(
    tiles: Recorded,
    q: Recorded,
    k: Recorded,
    v: Recorded,
    result: Recorded,
    order: Recorded,
    kind: AttentionKind,
    corrects_late: bool,
) -> None:
    """The consumers' schedule. Only the steps that are partly hidden pay for a mask."""
    task, (left, right), is_listed = AttentionTask, kind.window, bool(kind.functions.mask)
    first_whole = 1 if right is None and not is_listed else task.first_whole
    end_whole = task.steps if left is None or is_listed else task.end_whole
    loops = (1, first_whole, True), (first_whole, end_whole, False), (end_whole, task.steps, True)

    result.start()
    with ts.work_tile_loop(tiles):
        q.wait()
        q_stage = q.newest()
        k.wait()
        result.issue_scores(q_stage=q_stage, k_stage=k.newest())
        result.clear()
        result.wait_for_mmas(in_flight=0)
        k.release()
        result.weigh(is_masked=True, is_first=True)
        result.round_weights()
        for start, end, is_masked in loops:
            if start is end:
                continue
            with ts.domain_loop(start, end):
                k.wait()
                order.take_turn()
                result.issue_scores(q_stage=q_stage, k_stage=k.newest())
                if corrects_late:
                    result.correct()
                v.wait()
                result.issue_values(v_stage=v.newest())
                order.pass_turn()
                result.wait_for_mmas(in_flight=1)
                k.release()
                result.weigh(is_masked=is_masked, is_first=False)
                result.wait_for_mmas(in_flight=0)
                v.release()
                result.round_weights()
                if not corrects_late:
                    result.correct()
        q.release()
        if corrects_late:
            result.correct()
        v.wait()
        result.issue_values(v_stage=v.newest())
        result.finish_softmax()
        result.wait_for_mmas(in_flight=0)
        v.release()
        result.store()
        next_tile(tiles)
    result.finish()


@dataclass(kw_only=True)
class Operand(StagedOperands):
    """The stages of Q, K or V."""

    loader: Loader
    parts: Parts

    @ts.producer_work(work_attrs=ts.WorkAttr.AUXILIARY)
    def look_up(self, info: ts.StageInfo) -> None:
        """Read any list of blocks and table of pages, while the stage is still in use."""
        parts, tile = self.parts, info.work_tile.tile_idx
        if self.loader is parts.q:
            self._rows = tile.queries, tile.head, tile.row
            return
        row = parts.scheduler.block_at(tile, info.loop_offset) * parts.config.tile_n
        self._rows = tile.keys, tile.head // parts.group_size, row
        if isinstance(self.loader, CacheLoader):
            self.loader.look_up(tile.keys, row)

    @ts.producer_work
    def load(self, info: ts.StageInfo) -> None:
        self.loader.load(*self._rows, info.stage_idx, info.barrier)


@dataclass(kw_only=True)
class Result(ts.MemoryResource):
    """A warpgroup's scores, weights and accumulators. `warp` counts from the first consumer."""

    parts: Parts
    warp: Int32

    @ts.producer_work(work_attrs=ts.WorkAttr.AUXILIARY)
    def start(self, info: ts.StageInfo) -> None:
        parts, tile_n, size = self.parts, self.parts.config.tile_n, self.parts.kind.head_size
        self._qk = qk = make_mma(parts.kind.dtype, tile_n, "K", "K")
        self._pv = pv = make_mma(parts.kind.dtype, size, "RMEM", "MN")
        own_q = cute.local_tile(parts.q.smem, (WARPGROUP_ROWS, size), (self.warp >> 2, 0, None))
        self._q = qk.make_fragment_A(qk.get_slice(0).partition_A(own_q))
        self._k = qk.make_fragment_B(qk.get_slice(0).partition_B(parts.k.smem))
        self._v = pv.make_fragment_B(pv.get_slice(0).partition_B(transposed(parts.v.smem)))
        scores = qk.make_fragment_C(qk.partition_shape_C((WARPGROUP_ROWS, tile_n)))
        weights = pv.make_fragment_A(pv.partition_shape_A((WARPGROUP_ROWS, tile_n)))
        acc = pv.make_fragment_C(pv.partition_shape_C((WARPGROUP_ROWS, size)))
        self._scores, self._weights, self._acc = scores, weights, acc
        self._softmax = OnlineSoftmax(parts.rules.remaining_scale)

    @ts.producer_work
    def clear(self, info: ts.StageInfo) -> None:
        self._acc.fill(0)

    @ts.producer_work
    def issue_scores(self, info: ts.StageInfo, q_stage: Int32, k_stage: Int32) -> None:
        q, k = self._q[None, None, None, q_stage], self._k[None, None, None, k_stage]
        issue(self._qk, self._scores, q, k, accumulates=False)

    @ts.producer_work
    def issue_values(self, info: ts.StageInfo, v_stage: Int32) -> None:
        v = self._v[None, None, None, v_stage]
        issue(self._pv, self._acc, self._weights, v, accumulates=True)

    @ts.producer_work
    def wait_for_mmas(self, info: ts.StageInfo, in_flight: int) -> None:
        warpgroup.wait_group(in_flight)

    @ts.producer_work
    def weigh(self, info: ts.StageInfo, is_masked: bool, is_first: bool) -> None:
        parts, tile = self.parts, info.work_tile.tile_idx
        column = parts.scheduler.block_at(tile, info.loop_offset) * parts.config.tile_n
        place = tile, self._rows(tile), column
        parts.rules.modify(self._scores, *place, has_all_keys=not is_masked)
        if is_masked:
            parts.rules.hide(self._scores, *place)
        self._softmax.weigh(self._scores, is_first)

    @ts.producer_work
    def round_weights(self, info: ts.StageInfo) -> None:
        # The A operand has a thread's values in the order in which the accumulators have them.
        weights = self._scores.load().to(self.parts.kind.dtype)
        self._weights.store(weights.reshape(self._weights.shape))

    @ts.producer_work
    def correct(self, info: ts.StageInfo) -> None:
        self._softmax.correct(self._acc)

    @ts.producer_work
    def finish_softmax(self, info: ts.StageInfo) -> None:
        tile = info.work_tile.tile_idx
        self.parts.out.store_statistics(self._softmax.finish(), tile, self._rows(tile))

    @ts.producer_work
    def store(self, info: ts.StageInfo) -> None:
        tile = info.work_tile.tile_idx
        self.parts.out.store(self._softmax.normalised(self._acc), tile, self._rows(tile))

    def _rows(self, tile: QueryTile) -> list[Row]:
        return [self.parts.scheduler.row_at(tile, x) for x in own_rows(self.warp * WARP_ROWS)]

    @ts.producer_work(work_attrs=ts.WorkAttr.AUXILIARY)
    def finish(self, info: ts.StageInfo) -> None:
        self.parts.out.finish()


def tasks(parts: Parts, tiles: ts.WorkQueue, consumer_warp: Int32) -> ts.TaskManager:
    """Return the verified tasks of a CTA."""
    warps, (few, many) = 4 * parts.config.warpgroups, parts.config.registers

    def operand(name: str, loader: Loader, readers: int = warps) -> Operand:
        groups = CooperativeGroup(Agent.Thread), CooperativeGroup(Agent.Warp, readers)
        config = ts.PipelineConfig.create_tma_async_pipeline_cfg(
            loader.stages, loader.stage_bytes, *groups
        )
        return Operand(name=name, pipeline_config=config, loader=loader, parts=parts)

    q, k, v = operand("q", parts.q, warps + 1), operand("k", parts.k), operand("v", parts.v)
    result, order = Result(name="result", parts=parts, warp=consumer_warp), ts.OrderBarrier()
    attending = attend(tiles, q, k, v, result, order, parts.kind, parts.config.corrects_late)
    reads: list[ts.MemoryResource] = [tiles, q, k, v]
    loaded = reads[:3] if isinstance(tiles, TileQueue) else reads[1:3]
    all_tasks = [
        AttentionTask([tiles], loaded, 0, 1, schedule=load_keys(tiles, q, k), num_registers=few),
        AttentionTask([tiles, q], [v], 1, 1, schedule=load_values(tiles, q, v), num_registers=few),
        ts.Task([tiles], [], 2, 2, schedule=idle(tiles), num_registers=few),
        AttentionTask(reads, [result, order], 4, warps, schedule=attending, num_registers=many),
    ]
    return ts.TaskManager(
        all_tasks, {q: [tiles], k: [tiles], v: [tiles], result: reads}, verbose=False
    )
