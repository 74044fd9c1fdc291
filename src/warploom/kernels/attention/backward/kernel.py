"""The backward pass of attention on Hopper, from its launches to its schedule.

A CTA has one block of keys, and goes through the blocks of queries that see it, from the last to
the first, and in each through the query heads of its group. So dK and dV are summed in registers.
Warp 0 loads, two warpgroups multiply, and warp 1 adds each step's dQ to FP32 sums in the workspace.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from warploom import Float32, Int32, cute, utils
from warploom.cute.nvgpu import cpasync, warpgroup
from warploom.experimental import primitives
from warploom.experimental import task_scheduling as ts
from warploom.pipeline import Agent, CooperativeGroup
from warploom.utils import hopper_helpers

from ...common.dependent_launch import follow_previous_kernel
from ...common.fragments import WARP_ROWS, WARPGROUP_ROWS
from ...common.tasks import Recorded, StagedOperands
from ..masking import Band, Blocks
from ..problem import AttentionKind
from ..sequences import Sequences, Span, launch_offsets_check
from ..tiles import TileLoader, TileStore
from .config import CONSUMER_THREADS, WARPGROUP_THREADS, BackwardConfig
from .functions import KeyRules
from .products import Buffers, Products
from .queries import LOG2_E, finish_dq, prepare_queries
from .workspace import Record, Records, Slots, own_sums

_FIRST_CONSUMER_WARP, _CONSUMER_WARPS = 4, CONSUMER_THREADS // 32
_CONSUMER_BARRIER = 1
_FEW_REGISTERS, _MANY_REGISTERS = 24, 240
# The CTAs of this many heads are interleaved: few enough that their queries stay in L2, and enough
# that the long CTAs of a causal mask start well before the end.
_HEADS_TOGETHER = 8


class Sm90AttentionBackward:
    """The gradients of `Sm90Attention`, on tensors of the same form.

    If it `is_deterministic`, the blocks of keys add to dQ in their order.
    """

    def __init__(self, config: BackwardConfig, kind: AttentionKind, is_deterministic: bool) -> None:
        self.config, self.kind, self.is_deterministic = config, kind, is_deterministic

    @cute.jit
    def __call__(
        self,
        q: cute.Tensor,
        k: cute.Tensor,
        v: cute.Tensor,
        result: cute.Tensor,
        d_out: cute.Tensor,
        lse: cute.Tensor,
        dk: cute.Tensor,
        dv: cute.Tensor,
        out: cute.Tensor,
        scale: Float32,
        workspace: cute.Tensor,
        q_offsets: cute.Tensor | None = None,
        k_offsets: cute.Tensor | None = None,
        d_lse: cute.Tensor | None = None,
        operands: tuple[cute.Tensor | Float32, ...] = (),
    ) -> None:
        """Write dQ to `out`. `result` and `lse` are what the forward pass gave."""
        config, queries, keys = self.config, Sequences(q, q_offsets), Sequences(k, k_offsets)
        records = Records(workspace, config, queries)
        by_queries = {"grid": records.slots.count * q.shape[-2], "block": CONSUMER_THREADS}
        if min(q.shape) > 0:
            prepare_queries(config, records, result, d_out, lse, d_lse).launch(
                **by_queries, use_pdl=True
            )
            launch_offsets_check(queries, keys)  # With bad ones, a turn at dQ might never come.
        if min(k.shape) > 0:
            parts = Parts(self, records, keys, q, k, v, d_out, dk, dv, scale, operands)
            attention_backward(parts).launch(
                grid=parts.ctas,
                block=WARPGROUP_THREADS + CONSUMER_THREADS,
                min_blocks_per_mp=1,
                use_pdl=True,
            )
        if min(q.shape) > 0:
            finish_dq(config, records, out, scale).launch(**by_queries, use_pdl=True)


class _KeyBand(Band):
    """A band with a row for each key. Those past the last see nothing, or they would add to dQ."""

    def end(self, row: Int32) -> Int32:
        return cute.where(row < self.rows, super().end(row), 0)


class KeyTile(NamedTuple):
    """A CTA's keys, from `row` on, and the `blocks` of queries that see them."""

    sequence: Int32
    queries: Span
    keys: Span
    head: Int32
    row: Int32
    blocks: Blocks
    first_slot: Int32


class Parts:
    """What the host prepares for the main kernel."""

    def __init__(
        self,
        options: Sm90AttentionBackward,
        records: Records,
        keys: Sequences,
        q: cute.Tensor,
        k: cute.Tensor,
        v: cute.Tensor,
        d_out: cute.Tensor,
        dk: cute.Tensor,
        dv: cute.Tensor,
        scale: Float32,
        operands: tuple[cute.Tensor | Float32, ...],
    ) -> None:
        self.config = config = options.config
        self.window, self.is_deterministic = options.kind.window, options.is_deterministic
        self.rules = KeyRules(options.kind, scale, operands)
        self.records, self.scale, self.dtype = records, scale, q.element_type
        self.q, self.d_out = (
            TileLoader(x, config.tile_m, config.stages, config.dkv_columns) for x in (q, d_out)
        )
        self.k = TileLoader(k, config.tile_n, 1, config.dq_tile[1])
        self.v = TileLoader(v, config.tile_n, 1)
        self.dk, self.dv = (TileStore(x, _CONSUMER_WARPS, config.dkv_columns) for x in (dk, dv))

        self._key_slots, self._kv_heads = Slots(keys, config.tile_n), Int32(k.shape[-2])
        self.group_size = q.shape[-2] // self._kv_heads
        self.by_group = cute.FastDivmodDivisor(self.group_size.maximum(1))
        self.ctas = self._key_slots.count * self._kv_heads

    def own_tile(self) -> KeyTile:
        """Return this CTA's keys. Earlier keys of its sequence and head are in earlier CTAs."""
        config, slots, queries = self.config, self._key_slots, self.records.slots.sequences
        keys, cta = slots.sequences, cute.arch.block_idx()[0]
        if keys.offsets is None:  # Here the heads of all sequences are numbered together.
            blocks, heads = slots.count // keys.count, keys.count * self._kv_heads
        else:
            blocks, heads = slots.count, self._kv_heads
        section, within = divmod(cta, blocks * _HEADS_TOGETHER)
        first = section * _HEADS_TOGETHER
        block, head = divmod(within, (heads - first).minimum(_HEADS_TOGETHER))
        batch, head = divmod(first + head, self._kv_heads)
        sequence, row = slots.find(batch * blocks + block)

        own_queries, own_keys = queries.span(sequence), keys.span(sequence)
        has_queries = (sequence >= 0) & (sequence < keys.count) & (row < own_keys.length)
        own_queries = own_queries._replace(length=cute.where(has_queries, own_queries.length, 0))
        seen = (
            self.band(own_queries, own_keys).transposed().blocks(row, config.tile_n, config.tile_m)
        )
        is_whole = row + config.tile_n <= own_keys.length
        seen = seen._replace(end_whole=cute.where(is_whole, seen.end_whole, seen.first_whole))
        first_slot = self.records.slots.first(sequence)
        return KeyTile(sequence, own_queries, own_keys, head, row, seen, first_slot)

    def band(self, queries: Span, keys: Span) -> Band:
        """Return the visible scores of a sequence, with a row for each query."""
        return Band.of(self.window, queries.length, keys.length)

    def allocate(self) -> Buffers:
        """Allocate the CTA's shared memory."""
        config, allocator = self.config, utils.SmemAllocator()
        for loader in (self.q, self.k, self.v, self.d_out):
            loader.start(allocator)
        layout = hopper_helpers.make_smem_layout_a(
            utils.LayoutEnum.ROW_MAJOR, (config.tile_n, None, config.tile_m), self.dtype, 2
        )
        ds = allocator.allocate_tensor(self.dtype, layout.outer, 1024, layout.inner)
        dq, statistics = (
            allocator.allocate_tensor(Float32, cute.make_layout(shape), 128)
            for shape in (config.tile_m * config.head_size, (2 * config.tile_m, config.stages))
        )
        return Buffers(self.q.smem, self.k.smem, self.v.smem, self.d_out.smem, ds, dq, statistics)


@cute.kernel
def attention_backward(parts: Parts) -> None:
    if cute.arch.make_warp_uniform(cute.arch.warp_idx()) == 0:
        for part in (parts.k, parts.v, parts.q, parts.d_out, parts.dv, parts.dk):
            part.prefetch_descriptor()
    smem = parts.allocate()
    follow_previous_kernel()
    tile = parts.own_tile()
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
    kv: Recorded, q: Recorded, d_out: Recorded, dq: Recorded, dkv: Recorded, steps: Int32
) -> None:
    """The consumers' schedule. Each wait for the tensor cores leaves them the next product."""
    dkv.start()
    kv.wait()
    with ts.domain_loop(steps):
        q.wait()
        q_stage = q.newest()
        dkv.issue_scores(stage=q_stage)
        d_out.wait()
        d_out_stage = d_out.newest()
        dkv.issue_dp(stage=d_out_stage)
        dkv.weigh(stage=q_stage)
        dkv.write_ds()
        dkv.issue_dv(stage=d_out_stage)
        dkv.issue_dq()
        dkv.wait_for_mmas(in_flight=1)
        d_out.release()
        dkv.issue_dk(stage=q_stage)
        dq.acquire()
        dkv.wait_for_mmas(in_flight=1)
        dq.write()
        dq.commit()
        dkv.wait_for_mmas(in_flight=0)
        q.release()
    dkv.store()
    kv.release()


class Cta(NamedTuple):
    """What all tasks of a CTA know."""

    parts: Parts
    tile: KeyTile
    smem: Buffers

    def step(self, info: ts.StageInfo) -> tuple[Int32, Int32]:
        """Return a step's block of queries, and their head."""
        back, member = divmod(info.loop_offset, self.parts.by_group)
        return self.tile.blocks.end - 1 - back, self.tile.head * self.parts.group_size + member

    def record(self, info: ts.StageInfo) -> Record:
        """Return the workspace of a step's queries."""
        block, head = self.step(info)
        return self.parts.records.at(head, self.tile.first_slot + block)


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
        (parts, tile, smem), (block, head) = self.cta, self.cta.step(info)
        stage, barrier = info.stage_idx, info.barrier
        self.loader.load(tile.queries, head, block * parts.config.tile_m, stage, barrier)
        if self.has_statistics:
            atom = cute.make_copy_atom(cpasync.CopyBulkG2SOp(), Float32)
            source, target = self.cta.record(info).statistics, smem.statistics[None, stage]
            with cute.arch.elect_one():
                cute.copy(atom, source, target, mbar_ptr=barrier)


@dataclass(kw_only=True)
class KeyGradients(ts.MemoryResource):
    """A warpgroup's dK and dV, and the steps that lead to them."""

    cta: Cta

    @ts.producer_work(work_attrs=ts.WorkAttr.AUXILIARY)
    def start(self, info: ts.StageInfo) -> None:
        parts, tile, smem = self.cta
        self._warp = cute.arch.make_warp_uniform(cute.arch.warp_idx()) - _FIRST_CONSUMER_WARP
        self._products = products = Products(parts.config, smem, self._warp >> 2)
        self._row = tile.row + products.key_block * WARPGROUP_ROWS + (self._warp & 3) * WARP_ROWS

    @ts.producer_work
    def wait_for_mmas(self, info: ts.StageInfo, in_flight: int) -> None:
        warpgroup.wait_group(in_flight)

    @ts.producer_work
    def issue_scores(self, info: ts.StageInfo, stage: Int32) -> None:
        self._scores, self._dp = self._products.issue_scores(stage)

    @ts.producer_work
    def issue_dp(self, info: ts.StageInfo, stage: Int32) -> None:
        self._products.issue_dp(self._dp, stage)

    @ts.producer_work
    @cute.jit
    def weigh(self, info: ts.StageInfo, stage: Int32) -> None:
        """Make P, and turn the scores into P times the derivative of any score function."""
        (parts, tile, _), (block, head) = self.cta, self.cta.step(info)
        rules, scores, query = parts.rules, self._scores, block * parts.config.tile_m
        warpgroup.wait_group(1)
        lse = self._products.statistic(0, stage)
        if rules.functions.score is None:
            exponents = cute.math.fma(scores.load(), parts.scale * LOG2_E, -lse)
            scores.store(cute.math.exp2(exponents, fastmath=True))
            fragments = [scores]
        else:
            values, slopes = rules.values_and_slopes(scores, tile, head, self._row, query)
            # With scores such as -1e30, rounding alone could make a weight overflow.
            exponents = cute.math.fma(values, Float32(LOG2_E), -lse)
            weights = cute.math.exp2(cute.where(exponents > 0, 0.0, exponents), fastmath=True)
            fragments = [cute.make_rmem_tensor(scores.shape, Float32), scores]
            fragments[0].store(weights)
            scores.store(weights * slopes)
        rules.zero_hidden(fragments, tile, head, self._row, query)
        if (block < tile.blocks.first_whole) | (block >= tile.blocks.end_whole):
            band = _KeyBand(*parts.band(tile.queries, tile.keys).transposed())
            for fragment in fragments:
                band.mask(fragment, self._row, query, fill=0.0)
        self._p = fragments[0]

    @ts.producer_work
    @cute.jit
    def write_ds(self, info: ts.StageInfo) -> None:
        products = self._products
        warpgroup.wait_group(0)
        self._ds = products.rounded(self._scores.load() * self._dp.load())
        self._weights = products.rounded(self._p.load())
        if self.cta.parts.config.splits_keys or self._warp < 4:
            products.write_ds(self._ds, info.loop_offset % 2)

    @ts.producer_work
    def issue_dv(self, info: ts.StageInfo, stage: Int32) -> None:
        self._products.issue_dv(self._weights, stage)

    @ts.producer_work
    def issue_dq(self, info: ts.StageInfo) -> None:
        # dS has two stages, so this barrier also shows that the next one to write has been read.
        cute.arch.fence_view_async_shared()
        _sync_consumers()
        self.dq = self._products.issue_dq(info.loop_offset % 2)

    @ts.producer_work
    def issue_dk(self, info: ts.StageInfo, stage: Int32) -> None:
        self._products.issue_dk(self._ds, stage)

    @ts.producer_work
    def store(self, info: ts.StageInfo) -> None:
        (parts, tile, smem), products = self.cta, self._products
        column = products.column_block * parts.config.dkv_columns
        _sync_consumers()  # No warp still reads K or V.
        for store, buffer, values in (
            (parts.dv, smem.v, products.dv.load()),
            (parts.dk, smem.k, products.dk.load() * parts.scale),
        ):
            store.start_at(buffer.iterator, self._warp)
            store.store(list(values), tile.keys, tile.head, self._row, column)
        parts.dk.finish()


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
        (parts, tile, _), (block, _) = self.cta, self.cta.step(info)
        _, tile_m, tile_n, _ = parts.config
        first = parts.band(tile.queries, tile.keys).start(block * tile_m) // tile_n
        counter, turn = self.cta.record(info).counter, tile.row // tile_n - first
        if cute.arch.lane_idx() == 0:
            while cute.arch.load(counter, Int32, sem="acquire", scope="gpu") != turn:
                pass
            cute.arch.fence_proxy("async.global")

    @ts.producer_work
    @cute.jit
    def add(self, info: ts.StageInfo, stage: Int32) -> None:
        source, target = self.cta.smem.dq, self.cta.record(info).dq
        if cute.arch.lane_idx() == 0:
            primitives.cp_reduce_async_bulk_global_shared_cta(
                target.iterator, source.iterator, cute.size(source) * Float32.bytes, type="f32"
            )
            cute.arch.cp_async_bulk_commit_group()
            cute.arch.cp_async_bulk_wait_group(0, read=True)
        cute.arch.sync_warp()

    @ts.producer_work
    @cute.jit
    def pass_turn(self, info: ts.StageInfo) -> None:
        counter = self.cta.record(info).counter
        if cute.arch.lane_idx() == 0:
            cute.arch.cp_async_bulk_wait_group(0)
            cute.arch.fence_proxy("async.global")
            cute.arch.red(counter, Int32(1), op="add", sem="release", scope="gpu")


def tasks(cta: Cta) -> ts.TaskManager:
    """Return the verified tasks of a CTA."""
    parts, tile, _ = cta
    stages, steps = parts.config.stages, (tile.blocks.end - tile.blocks.first) * parts.group_size

    def loaded(stages: int, size: int) -> ts.PipelineConfig:
        groups = CooperativeGroup(Agent.Thread), CooperativeGroup(Agent.Warp, _CONSUMER_WARPS)
        return ts.PipelineConfig.create_tma_async_pipeline_cfg(stages, size, *groups)

    def query_blocks(name: str, loader: TileLoader, has_statistics: bool) -> QueryBlocks:
        extra = 2 * parts.config.tile_m * Float32.bytes if has_statistics else 0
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
    adding, few = add_up(dq, sums, steps, parts.is_deterministic), _FEW_REGISTERS
    team = [
        ts.Task([], operands, 0, 1, schedule=load(kv, q, d_out, steps), num_registers=few),
        ts.Task([dq], [sums], 1, 1, schedule=adding, num_registers=few),
        ts.Task([], [], 2, 2, schedule=idle(), num_registers=few),
        ts.Task(
            operands,
            [dq, dkv],
            _FIRST_CONSUMER_WARP,
            _CONSUMER_WARPS,
            schedule=differentiate(kv, q, d_out, dq, dkv, steps),
            num_registers=_MANY_REGISTERS,
        ),
    ]
    return ts.TaskManager(team, {dq: operands, dkv: operands, sums: [dq]}, verbose=False)
