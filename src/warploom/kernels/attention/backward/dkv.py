"""A consumer warpgroup's work: the weights P and dS of each step, its GEMMs, and dK and dV."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from warploom import Float32, Int32, Uint32, cute
from warploom.cute.nvgpu import warpgroup
from warploom.experimental import task_scheduling as ts

from ...common.fragments import WARP_ROWS, WARPGROUP_THREADS, own_rows
from ...common.tensors import Index
from ..softmax import LOG2_E
from .config import CONSUMER_THREADS, FIRST_CONSUMER_WARP
from .functions import ScoreCoord, zero_hidden
from .gemms import Gemms
from .parts import Cta
from .workspace import LSE, RESIDUAL, own_accumulators

_CONSUMER_BARRIER, _SCORES_BARRIER = 1, 2


class Role(NamedTuple):
    """Which gradients a task accumulates. Both need S, which the task that has dV computes."""

    has_dk: bool
    has_dv: bool


@dataclass(kw_only=True)
class KeyGradients(ts.MemoryResource):
    """A warpgroup's dK and dV, and the steps that lead to them."""

    cta: Cta

    @ts.producer_work(work_attrs=ts.WorkAttr.AUXILIARY)
    def start(self, info: ts.StageInfo, has_dk: bool, has_dv: bool) -> None:
        (parts, tile, smem), self._role = self.cta, Role(has_dk, has_dv)
        warp = cute.arch.make_warp_uniform(cute.arch.warp_idx()) - FIRST_CONSUMER_WARP
        if parts.config.splits_keys:
            self._warp, group = warp, warp >> 2
        else:
            self._warp, group = warp & 3, 1 if has_dk else 0
        self._gemms = Gemms(parts.config, smem, group)
        self._row = tile.row + self._warp * WARP_ROWS

    @ts.producer_work
    def wait_for_mmas(self, info: ts.StageInfo, in_flight: int) -> None:
        warpgroup.wait_group(in_flight)

    @ts.producer_work
    def issue_scores(self, info: ts.StageInfo, stage: Int32) -> None:
        self._scores, self._dp = self._gemms.new_scores(stage)
        if self._role.has_dv:
            self._gemms.issue_scores(self._scores, stage)

    @ts.producer_work
    def issue_dp(self, info: ts.StageInfo, stage: Int32) -> None:
        self._gemms.issue_dp(self._dp, stage)

    @ts.producer_work
    @cute.jit
    def weigh(self, info: ts.StageInfo, stage: Int32) -> None:
        """Make P, and turn the scores into P times the derivative of any score function."""
        (parts, tile, _), step = self.cta, self.cta.step(info)
        rules, scores = parts.rules, self._scores
        query = step.block * parts.config.tile_m
        self._place = place = ScoreCoord(tile, step.head, self._row, query)
        allowed = Uint32(0)
        if step.is_partial:  # Its loads overlap the GEMM.
            allowed = rules.allowed_bits(place)
        if rules.functions.score is None:
            self._wait_for_scores()
            lse = self._gemms.statistic(LSE, stage)
            exponents = cute.math.fma(scores.load(), parts.scale * LOG2_E, -lse)
            scores.store(cute.math.exp2(exponents, fastmath=True))
            fragments = [scores]
        else:
            self._evaluation = evaluation = rules.scores_at(place, scores)
            self._wait_for_scores()
            values, slopes = [rules.output(evaluation, at, scores) for at in (0, 1)]
            weights = self._weights_of(values, stage)
            fragments = [cute.make_rmem_tensor(scores.shape, Float32), scores]
            fragments[0].store(weights)
            scores.store(weights * slopes)
        if step.is_partial:
            for fragment in fragments:
                zero_hidden(fragment, allowed)
        if (step.block < tile.blocks.first_whole) | (step.block >= tile.blocks.end_whole):
            for fragment in fragments:
                parts.scheduler.band(tile).mask(fragment, own_rows(self._row), query, fill=0.0)
        self._p = fragments[0]

    def _weights_of(self, scores: cute.TensorSSA, stage: Int32) -> cute.TensorSSA:
        """Return P, given a score function's values."""
        lse = self._gemms.statistic(LSE, stage)
        if self.cta.parts.rules.functions.needs_residual:
            # With scores such as -1e30, rounding alone could make a weight overflow.
            logs = cute.math.min(scores - lse, 0, propagate_nan=True)
            exponents = cute.math.fma(logs, LOG2_E, -self._gemms.statistic(RESIDUAL, stage))
        else:
            exponents = cute.math.fma(scores, LOG2_E, -lse)
        return cute.math.exp2(exponents, fastmath=True)

    def _wait_for_scores(self) -> None:
        """Wait for S. If the warpgroups have roles, the one that computes it hands it on."""
        if (buffer := self.cta.smem.scores) is None:
            warpgroup.wait_group(1)
            return
        thread, barrier = cute.arch.thread_idx()[0] % WARPGROUP_THREADS, _SCORES_BARRIER
        handed = own_accumulators(buffer, thread, WARPGROUP_THREADS)
        if self._role.has_dv:
            warpgroup.wait_group(0)
            handed.store(self._scores.load().reshape(handed.shape))
            cute.arch.barrier_arrive(barrier_id=barrier, number_of_threads=CONSUMER_THREADS)
        else:
            cute.arch.barrier(barrier_id=barrier, number_of_threads=CONSUMER_THREADS)
            self._scores.store(handed.load().reshape(self._scores.shape))

    def _ds_stage(self, info: ts.StageInfo) -> Index:
        """Between a stage's reads and its next write lies a barrier: that of dS, or that of S."""
        return info.loop_offset % 2 if self.cta.parts.config.splits_keys else 0

    @ts.producer_work
    @cute.jit
    def write_ds(self, info: ts.StageInfo) -> None:
        parts, gemms = self.cta.parts, self._gemms
        warpgroup.wait_group(0)
        self._ds = gemms.rounded(self._scores.load() * self._dp.load())
        gemms.write_ds(self._ds, self._ds_stage(info))
        if parts.rules.gradients:
            parts.rules.add_gradients(self._evaluation, self._place, self._p, self._dp)

    @ts.producer_work
    def issue_dv(self, info: ts.StageInfo, stage: Int32) -> None:
        self._gemms.issue_dv(self._gemms.rounded(self._p.load()), stage)

    @ts.producer_work
    def issue_dq(self, info: ts.StageInfo) -> None:
        if self._role.has_dk:
            cute.arch.fence_view_async_shared()
        _sync_consumers()
        self.dq = self._gemms.issue_dq(self._ds_stage(info))

    @ts.producer_work
    def issue_dk(self, info: ts.StageInfo, stage: Int32) -> None:
        self._gemms.issue_dk(self._ds, stage)

    @ts.producer_work
    def store(self, info: ts.StageInfo) -> None:
        (parts, tile, smem), gemms = self.cta, self._gemms
        gradients = zip(self._role, (gemms.dk.load() * parts.scale, gemms.dv.load()))
        own = [(which, list(x)) for which, (is_own, x) in enumerate(gradients) if is_own]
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
