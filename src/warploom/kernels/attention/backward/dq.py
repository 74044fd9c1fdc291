"""Takes each step's dQ through shared memory, and adds it to the FP32 sum in the workspace."""

from __future__ import annotations

from dataclasses import dataclass

from warploom import Float32, Int32, cute
from warploom.experimental import primitives
from warploom.experimental import task_scheduling as ts

from ...common.fragments import WARPGROUP_THREADS
from ...common.tasks import StagedOperands
from .dkv import KeyGradients
from .parts import Cta
from .workspace import own_accumulators


@dataclass(kw_only=True)
class QueryGradients(StagedOperands):
    """One step's dQ in shared memory."""

    cta: Cta
    source: KeyGradients

    @ts.producer_work
    def write(self, info: ts.StageInfo) -> None:
        own = own_accumulators(self.cta.smem.dq, cute.arch.thread_idx()[0] - WARPGROUP_THREADS)
        own.store(self.source.dq.load().reshape(own.shape))
        cute.arch.fence_view_async_shared()


@dataclass(kw_only=True)
class DqSum(ts.MemoryResource):
    """The sum of dQ over the blocks of keys, in the workspace. The first lane does all the work."""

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
