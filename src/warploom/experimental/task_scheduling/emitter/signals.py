"""The instructions that each step on a pipeline becomes."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from ....cute import arch
from ....cute.arch.mbarrier import arm_in_scope
from ....frontend.control.branches import choose, only_if
from ....frontend.immutable import Immutable
from ....pipeline import PipelineAsync, PipelineTmaAsync
from ..enums import PipelineType
from ..model.participants import leader_of, releases_everywhere, targets_of
from ..model.program import Key, Program, TaskSpec
from ..model.steps import Action, Side
from .barriers import StageBarrier


@dataclass(frozen=True, eq=False)
class FrozenPipelineState(Immutable):
    """A stage, and the parity to wait for there. It stands in for a `PipelineState`."""

    index: Any
    phase: Any


class Signals(Immutable):
    """How one task operates one side of a pipeline.

    A side arrives in every CTA where the other side waits. Only leaders make that differ from
    what the pipeline does by itself.
    """

    def __init__(
        self, program: Program, task: TaskSpec, key: Key, side: Side, pipeline: Any
    ) -> None:
        self._spec = spec = program.pipelines[key]
        self._pipeline, self._side = pipeline, side
        self._is_producer = side is Side.PRODUCER
        self._arms = spec.arrives_at(side) is Action.OPEN
        has_leader = spec.signaling[side, Action.OPEN].has_task_warp_leader()
        self._arming_warp = task.warps.start if has_leader and len(task.warps) > 1 else None
        self._leaders = {
            action: None if task.only_cta is not None else leader_of(program, key, side, action)
            for action in (Action.OPEN, Action.CLOSE)
        }
        self._targets = targets_of(program, key, side)
        # The copies of both CTAs of a pair complete in the one that waits for them.
        self._armer = (
            leader_of(program, key, Side.CONSUMER, Action.OPEN) if spec.type.has_umma else None
        )
        self._releases_everywhere = releases_everywhere(program, key)

    def test(self, state: FrozenPipelineState) -> Any:
        pipeline = self._pipeline
        test = pipeline.producer_try_acquire if self._is_producer else pipeline.consumer_try_wait
        return choose(self._leads(Action.OPEN), lambda: test(state), lambda: True)

    def open(self, state: FrozenPipelineState, is_ready: Any) -> None:
        pipeline = self._pipeline
        with only_if(self._leads(Action.OPEN)):
            if not self._is_producer:
                pipeline.consumer_wait(state, is_ready)
            elif not self._arms or (self._targets is None and self._arming_warp is None):
                pipeline.producer_acquire(state, is_ready)
            else:
                PipelineAsync.producer_acquire(pipeline, state, is_ready)  # type: ignore[arg-type]
                self._arm(state)

    def close(self, state: FrozenPipelineState) -> None:
        with only_if(self._leads(Action.CLOSE)):
            for pipeline in self._routed():
                if self._is_producer:
                    pipeline.producer_commit(state)
                else:
                    pipeline.consumer_release(state)

    def wait_until_free(self, state: FrozenPipelineState) -> None:
        with only_if(self._leads(Action.OPEN)):
            self._pipeline.sync_object_empty.wait(state.index, state.phase)

    def full_barrier(self, index: Any) -> Any:
        barrier = self._pipeline.sync_object_full.get_barrier(index)
        return StageBarrier(barrier.dtype, barrier.memspace, barrier.address)

    def _arm(self, state: FrozenPipelineState) -> None:
        full, warp = self._pipeline.sync_object_full, self._arming_warp
        barrier = full.get_barrier(state.index)
        arms = warp is None or arch.warp_idx() == warp
        with only_if(self._is_cta(self._armer)), only_if(arms), only_if(arch.elect_sync()):
            for rank in self._ranks():
                arm_in_scope(full._scope, barrier, full.tx_count, rank)

    def _routed(self) -> list[Any]:
        """Return the pipeline, once for each arrival. One tcgen05.commit reaches all its CTAs."""
        pipeline, spec = self._pipeline, self._spec
        if self._releases_everywhere:
            return [dataclasses.replace(pipeline, consumer_mask=(1 << spec.ctas) - 1)]
        if self._targets is None or spec.type is PipelineType.TmaUmma:
            return [pipeline]
        if isinstance(pipeline, PipelineTmaAsync):
            pipeline = dataclasses.replace(pipeline, is_signaling_thread=arch.lane_idx() == 0)
        reaches_pair = spec.kind(self._side) == "umma" and len(self._targets) > 1
        masks = [0b11 << self._first_rank()] if reaches_pair else self._ranks()
        field = f"{self._side.value}_mask"
        return [dataclasses.replace(pipeline, **{field: mask}) for mask in masks]

    def _ranks(self) -> list[Any]:
        targets = self._targets or [None]
        return [None if at is None else self._first_rank() + at for at in targets]

    def _first_rank(self) -> Any:
        """Return the lowest rank in the cluster of the CTAs that have this one's leader."""
        count = self._spec.ctas_per_leader
        return 0 if count == self._spec.ctas else arch.block_idx_in_cluster() & -count

    def _leads(self, action: Action) -> Any:
        return self._is_cta(self._leaders[action])

    def _is_cta(self, member: int | None) -> Any:
        """Whether this is the CTA of a rank that `leader_of` gave. None stands for any."""
        if member is None:
            return True
        rank, count = arch.block_idx_in_cluster(), self._spec.ctas_per_leader
        return (rank if count == self._spec.ctas else rank % count) == member
