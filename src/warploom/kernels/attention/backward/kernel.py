"""The main kernel of attention's backward pass on Hopper, and its schedule.

A CTA has one block of keys, whose dK and dV it sums in registers over its steps. Warp 0 loads, two
warpgroups multiply, and warp 1 adds each step's dQ to FP32 sums in the workspace.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from warploom import Float32, Int32, Uint32, cute, utils
from warploom.cute.nvgpu import cpasync, warpgroup
from warploom.experimental import primitives
from warploom.experimental import task_scheduling as ts
from warploom.pipeline import Agent, CooperativeGroup
from warploom.utils import hopper_helpers

from ...common.dependent_launch import follow_previous_kernel
from ...common.fragments import WARP_ROWS
from ...common.tasks import Recorded, StagedOperands
from ...common.tensors import Index
from ..softmax import LOG2_E
from ..tiles import TileLoader, TileStore
from .config import CONSUMER_THREADS, WARPGROUP_THREADS
from .functions import KeyRules, Place, zero_hidden
from .products import Buffers, Products
from .scheduler import KeyScheduler, KeyTile, Step
from .splits import Partials
from .workspace import LSE, RESIDUAL, Record, Records, own_sums

_FIRST_CONSUMER_WARP, _CONSUMER_WARPS = 4, CONSUMER_THREADS // 32
_CONSUMER_BARRIER, _SCORES_BARRIER = 1, 2


class Role(NamedTuple):
    """Which gradients a task sums. Each needs P, for which the task that has dV computes S."""

    has_dk: bool
    has_dv: bool


class Parts:
    """What the host prepares for the kernel. `inputs` are Q, K, V and dO."""

    def __init__(
        self,
        scheduler: KeyScheduler,
        rules: KeyRules,
        records: Records,
        scale: Float32,
        is_deterministic: bool,
        inputs: tuple[cute.Tensor, ...],
        outputs: tuple[cute.Tensor, cute.Tensor] | Partials,
    ) -> None:
        config, (q, k, v, d_out) = scheduler.config, inputs
        self.config, self.scheduler, self.rules, self.records = config, scheduler, rules, records
        self.scale, self.is_deterministic, self.dtype = scale, is_deterministic, q.element_type
        self.q, self.d_out = (TileLoader(x, config.tile_m, config.stages) for x in (q, d_out))
        self.k = TileLoader(k, config.tile_n, 1, config.dq_tile[1])
        self.v = TileLoader(v, config.tile_n, 1)
        self.partials = outputs if isinstance(outputs, Partials) else None
        whole = () if isinstance(outputs, Partials) else outputs
        self.stores = [TileStore(x, config.tile_n // WARP_ROWS, config.head_size) for x in whole]

    def allocate(self) -> Buffers:
        """Allocate the CTA's shared memory."""
        config, allocator = self.config, utils.SmemAllocator()
        for loader in (self.q, self.k, self.v, self.d_out):
            loader.start(allocator)
        tile, stages = (config.tile_n, None, config.tile_m), 2 if config.splits_keys else 1
        layout = hopper_helpers.make_smem_layout_a(
            utils.LayoutEnum.ROW_MAJOR, tile, self.dtype, stages
        )
        ds = allocator.allocate_tensor(self.dtype, layout.outer, 1024, layout.inner)

        def floats(*shape: int) -> cute.Tensor:
            return allocator.allocate_tensor(Float32, cute.make_layout(shape), 128)

        inputs = self.q.smem, self.k.smem, self.v.smem, self.d_out.smem
        dq, statistics = (
            floats(config.tile_m * config.head_size),
            floats(self.records.statistics_words, config.stages),
        )
        scores = None if config.splits_keys else floats(config.tile_m * config.tile_n)
        return Buffers(*inputs, ds, dq, statistics, scores)


@cute.kernel
def attention_backward(parts: Parts) -> None:
    if cute.arch.make_warp_uniform(cute.arch.warp_idx()) == 0:
        for part in (parts.k, parts.v, parts.q, parts.d_out, *parts.stores):
            part.prefetch_descriptor()
    smem = parts.allocate()
    follow_previous_kernel()
    tile = parts.scheduler.own_tile()
    manager = tasks(Cta(parts, tile, smem))
    manager.setup_resources_and_tasks()
    if tile.row < tile.keys.length:
        manager.run()


@ts.schedule
def load(kv: Recorded, q: Recorded, d_out: Recorded, steps: Int32) -> None:
    """The loader's schedule."""

    def fill(operand: Recorded) -> None:
        operand.acquire()
        operand.load()
        operand.commit()

    fill(kv)
    with ts.domain_loop(steps):
        fill(q)
        fill(d_out)


@ts.schedule
def add_up(dq: Recorded, sums: Recorded, steps: Int32, is_deterministic: bool) -> None:
    """The schedule of the warp that adds dQ to the workspace."""
    with ts.domain_loop(steps):
        if is_deterministic:
            sums.take_turn()
        dq.wait()
        sums.add(stage=dq.newest())
        dq.release()
        if is_deterministic:
            sums.pass_turn()


@ts.schedule
def idle() -> None:
    """The schedule of the loader's other two warps, which only give up their registers."""


@ts.schedule
def differentiate(
    kv: Recorded,
    q: Recorded,
    d_out: Recorded,
    dq: Recorded,
    dkv: Recorded,
    steps: Int32,
    role: Role,
) -> None:
    """The consumers' schedule. Each wait for the tensor cores leaves them the next product."""
    dkv.start(has_dk=role.has_dk, has_dv=role.has_dv)
    kv.wait()
    with ts.domain_loop(steps):
        q.wait()
        q_stage = q.newest()
        dkv.issue_scores(stage=q_stage)
        d_out.wait()
        d_out_stage = d_out.newest()
        if role.has_dk:
            dkv.issue_dp(stage=d_out_stage)
        dkv.weigh(stage=q_stage)
        if role.has_dk:
            dkv.write_ds()
        else:
            q.release()
        if role.has_dv:
            dkv.issue_dv(stage=d_out_stage)
        dkv.issue_dq()
        if role.has_dv:
            dkv.wait_for_mmas(in_flight=1)
        d_out.release()
        if role.has_dk:
            dkv.issue_dk(stage=q_stage)
        dq.acquire()
        dkv.wait_for_mmas(in_flight=int(role.has_dk))
        dq.write()
        dq.commit()
        if role.has_dk:
            dkv.wait_for_mmas(in_flight=0)
            q.release()
    dkv.store()
    kv.release()


class Cta(NamedTuple):
    """What all tasks of a CTA know."""

    parts: Parts
    tile: KeyTile
    smem: Buffers

    def step(self, info: ts.StageInfo) -> Step:
        """Return the step that a task is at."""
        return self.parts.scheduler.step_at(self.tile, info.loop_offset)

    def record(self, step: Step) -> Record:
        """Return the workspace of a step's queries."""
        return self.parts.records.at(step.head, self.tile.first_slot + step.block)


@dataclass(kw_only=True)
class KeysAndValues(ts.MemoryResource):
    """The CTA's K and V, whose memory dK and dV leave through."""

    cta: Cta

    @ts.producer_work
    def load(self, info: ts.StageInfo) -> None:
        parts, tile, _ = self.cta
        for loader in (parts.k, parts.v):
            loader.load(tile.keys, tile.head, tile.row, 0, info.barrier)


@dataclass(kw_only=True)
class QueryBlocks(StagedOperands):
    """The stages of dO, or of Q with its statistics."""

    cta: Cta
    loader: TileLoader
    has_statistics: bool

    @ts.producer_work
    @cute.jit
    def load(self, info: ts.StageInfo) -> None:
        (parts, tile, smem), step = self.cta, self.cta.step(info)
        stage, barrier = info.stage_idx, info.barrier
        self.loader.load(tile.queries, step.head, step.block * parts.config.tile_m, stage, barrier)
        if self.has_statistics:
            atom = cute.make_copy_atom(cpasync.CopyBulkG2SOp(), Float32)
            source, target = self.cta.record(step).statistics, smem.statistics[None, stage]
            with cute.arch.elect_one():
                cute.copy(atom, source, target, mbar_ptr=barrier)


@dataclass(kw_only=True)
class KeyGradients(ts.MemoryResource):
    """A warpgroup's dK and dV, and the steps that lead to them."""

    cta: Cta

    @ts.producer_work(work_attrs=ts.WorkAttr.AUXILIARY)
    def start(self, info: ts.StageInfo, has_dk: bool, has_dv: bool) -> None:
        (parts, tile, smem), self._role = self.cta, Role(has_dk, has_dv)
        warp = cute.arch.make_warp_uniform(cute.arch.warp_idx()) - _FIRST_CONSUMER_WARP
        self._warp, group = (warp, warp >> 2) if all(self._role) else (warp & 3, int(has_dk))
        self._products = Products(parts.config, smem, group)
        self._row = tile.row + self._warp * WARP_ROWS

    @ts.producer_work
    def wait_for_mmas(self, info: ts.StageInfo, in_flight: int) -> None:
        warpgroup.wait_group(in_flight)

    @ts.producer_work
    def issue_scores(self, info: ts.StageInfo, stage: Int32) -> None:
        self._scores, self._dp = self._products.new_scores(stage)
        if self._role.has_dv:
            self._products.issue_scores(self._scores, stage)

    @ts.producer_work
    def issue_dp(self, info: ts.StageInfo, stage: Int32) -> None:
        self._products.issue_dp(self._dp, stage)

    @ts.producer_work
    @cute.jit
    def weigh(self, info: ts.StageInfo, stage: Int32) -> None:
        """Make P, and turn the scores into P times the derivative of any score function."""
        (parts, tile, _), step = self.cta, self.cta.step(info)
        rules, scores = parts.rules, self._scores
        self._place = place = Place(tile, step.head, self._row, step.block * parts.config.tile_m)
        allowed = Uint32(0)
        if step.is_partial:  # Its loads overlap the product.
            allowed = rules.allowed_bits(place)
        if rules.functions.score is None:
            self._wait_for_scores()
            lse = self._products.statistic(LSE, stage)
            exponents = cute.math.fma(scores.load(), parts.scale * LOG2_E, -lse)
            scores.store(cute.math.exp2(exponents, fastmath=True))
            fragments = [scores]
        else:
            self._evaluation = evaluation = rules.scores_at(place, scores)
            self._wait_for_scores()
            values, slopes = [rules.output(evaluation, at, scores) for at in (0, 1)]
            # With scores such as -1e30, rounding alone could make a weight overflow.
            lse, residual = [self._products.statistic(x, stage) for x in (LSE, RESIDUAL)]
            logs = cute.math.min(values - lse, 0, propagate_nan=True)
            weights = cute.math.exp2(cute.math.fma(logs, LOG2_E, -residual), fastmath=True)
            fragments = [cute.make_rmem_tensor(scores.shape, Float32), scores]
            fragments[0].store(weights)
            scores.store(weights * slopes)
        if step.is_partial:
            for fragment in fragments:
                zero_hidden(fragment, allowed)
        if (step.block < tile.blocks.first_whole) | (step.block >= tile.blocks.end_whole):
            for fragment in fragments:
                parts.scheduler.band(tile).mask(fragment, self._row, place.query, fill=0.0)
        self._p = fragments[0]

    def _wait_for_scores(self) -> None:
        if (buffer := self.cta.smem.scores) is None:
            warpgroup.wait_group(1)
            return
        thread, barrier = cute.arch.thread_idx()[0] % WARPGROUP_THREADS, _SCORES_BARRIER
        handed = own_sums(buffer, thread, WARPGROUP_THREADS)
        if self._role.has_dv:
            warpgroup.wait_group(0)
            handed.store(self._scores.load().reshape(handed.shape))
            cute.arch.barrier_arrive(barrier_id=barrier, number_of_threads=CONSUMER_THREADS)
        else:
            cute.arch.barrier(barrier_id=barrier, number_of_threads=CONSUMER_THREADS)
            self._scores.store(handed.load().reshape(self._scores.shape))

    def _ds_stage(self, info: ts.StageInfo) -> Index:
        """Between a stage's reads and its next write lies a barrier: that of dS, or that of S."""
        return info.loop_offset % 2 if all(self._role) else 0

    @ts.producer_work
    @cute.jit
    def write_ds(self, info: ts.StageInfo) -> None:
        parts, products = self.cta.parts, self._products
        warpgroup.wait_group(0)
        self._ds = products.rounded(self._scores.load() * self._dp.load())
        products.write_ds(self._ds, self._ds_stage(info))
        if parts.rules.gradients:
            parts.rules.add_gradients(self._evaluation, self._place, self._p, self._dp)

    @ts.producer_work
    def issue_dv(self, info: ts.StageInfo, stage: Int32) -> None:
        self._products.issue_dv(self._products.rounded(self._p.load()), stage)

    @ts.producer_work
    def issue_dq(self, info: ts.StageInfo) -> None:
        if self._role.has_dk:
            cute.arch.fence_view_async_shared()
        _sync_consumers()
        self.dq = self._products.issue_dq(self._ds_stage(info))

    @ts.producer_work
    def issue_dk(self, info: ts.StageInfo, stage: Int32) -> None:
        self._products.issue_dk(self._ds, stage)

    @ts.producer_work
    def store(self, info: ts.StageInfo) -> None:
        (parts, tile, smem), products = self.cta, self._products
        sums = products.dk.load() * parts.scale, products.dv.load()
        own = [(which, list(sums[which])) for which in (0, 1) if self._role[which]]
        if parts.partials is not None:
            for which, values in own:
                parts.partials.store(which, values, self._row - tile.row)
            return
        _sync_consumers()  # No warp still reads K or V.
        for which, values in own:
            store = parts.stores[which]
            store.start_at((smem.k, smem.v)[which].iterator, self._warp)
            store.store(values, tile.keys, tile.head, self._row)
        store.finish()


def _sync_consumers() -> None:
    cute.arch.barrier(barrier_id=_CONSUMER_BARRIER, number_of_threads=CONSUMER_THREADS)


@dataclass(kw_only=True)
class QueryGradients(StagedOperands):
    """One step's dQ in shared memory."""

    cta: Cta
    source: KeyGradients

    @ts.producer_work
    def write(self, info: ts.StageInfo) -> None:
        own = own_sums(self.cta.smem.dq, cute.arch.thread_idx()[0] - WARPGROUP_THREADS)
        own.store(self.source.dq.load().reshape(own.shape))
        cute.arch.fence_view_async_shared()


@dataclass(kw_only=True)
class Sums(ts.MemoryResource):
    """The sums of dQ in the workspace. The first lane does all the work."""

    cta: Cta

    @ts.producer_work
    @cute.jit
    def take_turn(self, info: ts.StageInfo) -> None:
        """Wait for the earlier blocks of keys that these queries see. Their CTAs have started."""
        (parts, tile, _), step = self.cta, self.cta.step(info)
        counter, turn = self.cta.record(step).counter, parts.scheduler.turn(tile, step)
        if cute.arch.lane_idx() == 0:
            while cute.arch.load(counter, Int32, sem="acquire", scope="gpu") != turn:
                pass
            cute.arch.fence_proxy("async.global")

    @ts.producer_work
    @cute.jit
    def add(self, info: ts.StageInfo, stage: Int32) -> None:
        source, target = self.cta.smem.dq, self.cta.record(self.cta.step(info)).dq
        if cute.arch.lane_idx() == 0:
            primitives.cp_reduce_async_bulk_global_shared_cta(
                target.iterator, source.iterator, cute.size(source) * Float32.bytes, type="f32"
            )
            cute.arch.cp_async_bulk_commit_group()
            cute.arch.cp_async_bulk_wait_group(0, read=True)

    @ts.producer_work
    @cute.jit
    def pass_turn(self, info: ts.StageInfo) -> None:
        (parts, tile, _), counter = self.cta, self.cta.record(self.cta.step(info)).counter
        if cute.arch.lane_idx() == 0:
            cute.arch.cp_async_bulk_wait_group(0)
            cute.arch.fence_proxy("async.global")
            cute.arch.store(
                counter, tile.row // parts.config.tile_n + 1, sem="release", scope="gpu"
            )


def tasks(cta: Cta) -> ts.TaskManager:
    """Return the verified tasks of a CTA."""
    parts, tile, _ = cta
    stages, steps = parts.config.stages, parts.scheduler.steps(tile)

    def loaded(stages: int, size: int) -> ts.PipelineConfig:
        groups = CooperativeGroup(Agent.Thread), CooperativeGroup(Agent.Warp, _CONSUMER_WARPS)
        return ts.PipelineConfig.create_tma_async_pipeline_cfg(stages, size, *groups)

    def query_blocks(name: str, loader: TileLoader, has_statistics: bool) -> QueryBlocks:
        extra = parts.records.statistics_words * Float32.bytes if has_statistics else 0
        config = loaded(stages, loader.stage_bytes + extra)
        return QueryBlocks(
            name=name, pipeline_config=config, cta=cta, loader=loader, has_statistics=has_statistics
        )

    kv = KeysAndValues(name="kv", pipeline_config=loaded(1, 2 * parts.k.stage_bytes), cta=cta)
    q, d_out = query_blocks("q", parts.q, True), query_blocks("d_out", parts.d_out, False)
    dkv, sums = KeyGradients(name="dkv", cta=cta), Sums(name="sums", cta=cta)
    threads = [CooperativeGroup(Agent.Thread, count) for count in (CONSUMER_THREADS, 32)]
    written = ts.PipelineConfig.create_async_async_pipeline_cfg(1, *threads)
    dq = QueryGradients(name="dq", pipeline_config=written, cta=cta, source=dkv)

    operands: list[ts.MemoryResource] = [kv, q, d_out]
    adding, (few, many) = add_up(dq, sums, steps, parts.is_deterministic), parts.config.registers
    team = [
        ts.Task([], operands, 0, 1, schedule=load(kv, q, d_out, steps), num_registers=few),
        ts.Task([dq], [sums], 1, 1, schedule=adding, num_registers=few),
        ts.Task([], [], 2, 2, schedule=idle(), num_registers=few),
    ]
    roles = (
        [Role(True, True)] if parts.config.splits_keys else [Role(False, True), Role(True, False)]
    )
    for at, role in enumerate(roles):
        warps, schedule = (
            _CONSUMER_WARPS // len(roles),
            differentiate(kv, q, d_out, dq, dkv, steps, role),
        )
        place = _FIRST_CONSUMER_WARP + at * warps, warps
        team.append(ts.Task(operands, [dq, dkv], *place, schedule=schedule, num_registers=many))
    return ts.TaskManager(team, {dq: operands, dkv: operands, sums: [dq]}, verbose=False)
