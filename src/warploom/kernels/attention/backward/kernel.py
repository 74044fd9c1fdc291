"""The main kernel of attention's backward pass on Hopper, and its schedule.

A CTA has one block of keys, whose dK and dV it accumulates in registers over its steps. Warp 0
loads, two warpgroups compute (`dkv.py`), and warp 1 adds each step's dQ to the workspace (`dq.py`).
"""

from __future__ import annotations

from dataclasses import dataclass

from warploom import Float32, Int32, cute
from warploom.cute.nvgpu import cpasync
from warploom.experimental import task_scheduling as ts
from warploom.pipeline import Agent, CooperativeGroup

from ...common.dependent_launch import follow_previous_kernel
from ...common.tasks import Recorded, StagedOperands
from ..tiles import TileLoader
from .config import CONSUMER_THREADS, FIRST_CONSUMER_WARP
from .dkv import KeyGradients, Role
from .dq import DqSum, QueryGradients
from .parts import Cta, Parts

_CONSUMER_WARPS = CONSUMER_THREADS // 32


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
def reduce_dq(dq: Recorded, dq_sum: Recorded, steps: Int32, is_deterministic: bool) -> None:
    """The schedule of the warp that adds dQ to the workspace."""
    with ts.domain_loop(steps):
        if is_deterministic:
            dq_sum.take_turn()
        dq.wait()
        dq_sum.add(stage=dq.newest())
        dq.release()
        if is_deterministic:
            dq_sum.pass_turn()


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
    """The consumers' schedule. Each wait for the tensor cores leaves them the next GEMM to run."""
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
        dkv.wait_for_mmas(in_flight=1 if role.has_dk else 0)
        dq.write()
        dq.commit()
        if role.has_dk:
            dkv.wait_for_mmas(in_flight=0)
            q.release()
    dkv.store()
    kv.release()


@dataclass(kw_only=True)
class KeysAndValues(ts.MemoryResource):
    """The CTA's K and V, whose memory the epilogue then uses for dK and dV."""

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
    dkv, dq_sum = KeyGradients(name="dkv", cta=cta), DqSum(name="dq_sum", cta=cta)
    threads = [CooperativeGroup(Agent.Thread, count) for count in (CONSUMER_THREADS, 32)]
    written = ts.PipelineConfig.create_async_async_pipeline_cfg(1, *threads)
    dq = QueryGradients(name="dq", pipeline_config=written, cta=cta, source=dkv)

    operands: list[ts.MemoryResource] = [kv, q, d_out]
    few, many = parts.config.registers
    reducing = reduce_dq(dq, dq_sum, steps, parts.is_deterministic)
    all_tasks = [
        ts.Task([], operands, 0, 1, schedule=load(kv, q, d_out, steps), num_registers=few),
        ts.Task([dq], [dq_sum], 1, 1, schedule=reducing, num_registers=few),
        ts.Task([], [], 2, 2, schedule=idle(), num_registers=few),
    ]
    if parts.config.splits_keys:
        roles = [Role(has_dk=True, has_dv=True)]
    else:
        roles = [Role(has_dk=False, has_dv=True), Role(has_dk=True, has_dv=False)]
    warps = _CONSUMER_WARPS // len(roles)
    for at, role in enumerate(roles):
        own = FIRST_CONSUMER_WARP + at * warps, warps
        schedule = differentiate(kv, q, d_out, dq, dkv, steps, role)
        all_tasks.append(ts.Task(operands, [dq, dkv], *own, schedule=schedule, num_registers=many))
    return ts.TaskManager(all_tasks, {dq: operands, dkv: operands, dq_sum: [dq]}, verbose=False)
