"""The barriers of a resource, and the instructions that each step on them becomes."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .... import pipeline as pipelines
from ....cute import arch, raw
from ....cute.arch.mbarrier import arm_in_scope
from ....cute.pointer import Pointer
from ....frontend.control.branches import choose, only_if
from ....frontend.immutable import Immutable
from ....layout import make_layout
from ....pipeline import MbarrierArray, PipelineAsync, PipelineTmaAsync
from ....pipeline.sharing import Sharing
from ..enums import PipelineType
from ..model.participants import group_leader, leader_of, releases_everywhere
from ..model.program import Key, Program, TaskSpec
from ..model.steps import Action, Side
from ..pipeline_config import PipelineConfig


class Barriers(MbarrierArray):
    """An array of mbarriers that several pipelines may share, and so is initialised apart."""

    def mbarrier_init(self) -> None:
        pass

    def initialise(self) -> None:
        super().mbarrier_init()


class ClusterBarriers(Barriers):
    """Barriers whose arrivals and waits have the scope that PTX requires between CTAs."""

    _scope = "cluster"


def as_pointer(storage: Any) -> Pointer:
    """Return an array, or a pointer of either kind, as a `cute.Pointer`."""
    pointer = storage.data_ptr() if isinstance(storage, raw.Array) else storage
    if not hasattr(pointer, "memspace"):
        raise TypeError(f"expected an array in shared memory or a pointer to it, not {storage!r}")
    return Pointer(pointer.dtype, pointer.memspace, pointer.address)


class StageBarrier(Pointer):
    """What work gets as `barrier`. Programs use it both as a pointer and as an `Array` of one."""

    __slots__ = ()

    def data_ptr(self) -> raw.Pointer:
        """Return the barrier's address as a raw pointer."""
        return raw.Pointer(self)


def make_pipeline(config: PipelineConfig) -> PipelineAsync:
    """Return the library's pipeline of the right type, over the config's barriers."""
    if config.barriers is None:
        raise ValueError("the config has no barriers: setup_resources_and_tasks() gives it some")
    if config.pipeline_type is PipelineType.AsyncAsync:
        return PipelineAsync(*config.barriers, config.num_stages, None, None)
    cluster = config.cta_layout_vmnk
    cluster = make_layout(cluster) if isinstance(cluster, tuple) else cluster
    kind = getattr(pipelines, f"Pipeline{config.pipeline_type.name}")
    pipeline: PipelineAsync = kind._over(*config.barriers, Sharing(cluster, config.mcast_mode_mn))
    return pipeline


@dataclass(frozen=True, eq=False)
class FrozenPipelineState(Immutable):
    """A stage, and the parity to wait for there. It stands in for a `PipelineState`."""

    index: Any
    phase: Any


class Signals(Immutable):
    """How one task operates one side of a pipeline.

    A side arrives in every block where the other side waits. Only leaders make that differ from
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
            action: None if task.only_block is not None else leader_of(program, key, side, action)
            for action in (Action.OPEN, Action.CLOSE)
        }
        self._targets = targets_of(program, key, side)
        # The copies of both blocks of a pair complete in the one that waits for them.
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
        with only_if(self._is_block(self._armer)), only_if(arms), only_if(arch.elect_sync()):
            for rank in self._ranks():
                arm_in_scope(full._scope, barrier, full.tx_count, rank)

    def _routed(self) -> list[Any]:
        """Return the pipeline, once for each arrival. One tcgen05.commit reaches all its blocks."""
        pipeline, spec = self._pipeline, self._spec
        if self._releases_everywhere:
            return [dataclasses.replace(pipeline, consumer_mask=(1 << spec.blocks) - 1)]
        if self._targets is None or spec.type is PipelineType.TmaUmma:
            return [pipeline]
        if isinstance(pipeline, PipelineTmaAsync):
            pipeline = dataclasses.replace(pipeline, is_signaling_thread=arch.lane_idx() == 0)
        reaches_pair = spec.kind(self._side) == "umma" and len(self._targets) > 1
        masks = [0b11 << self._first_of_team()] if reaches_pair else self._ranks()
        field = f"{self._side.value}_mask"
        return [dataclasses.replace(pipeline, **{field: mask}) for mask in masks]

    def _ranks(self) -> list[Any]:
        targets = self._targets or [None]
        return [None if at is None else self._first_of_team() + at for at in targets]

    def _first_of_team(self) -> Any:
        team = self._spec.team
        return 0 if team == self._spec.blocks else arch.block_idx_in_cluster() & -team

    def _leads(self, action: Action) -> Any:
        return self._is_block(self._leaders[action])

    def _is_block(self, member: int | None) -> Any:
        """Whether this is the block of that rank in its team. None stands for any."""
        if member is None:
            return True
        rank, team = arch.block_idx_in_cluster(), self._spec.team
        return (rank if team == self._spec.blocks else rank % team) == member


def targets_of(program: Program, key: Key, side: Side) -> Sequence[int | None] | None:
    """Return the blocks of its team in which a side arrives, with None for its own.

    Return None if there are no leaders to think of.
    """
    spec = program.pipelines[key]
    sender = leader_of(program, key, side, spec.arrives_at(side))
    receiver = leader_of(program, key, side.opposite, Action.OPEN)
    if receiver is not None:
        is_own = receiver == sender or (spec.type.has_umma and spec.kind(side) == "tma")
        return [None if is_own else receiver]
    if sender is not None:
        return range(spec.team)
    return [None] if spec.type.has_umma and spec.team > 1 else None


def is_released_remotely(program: Program, key: Key) -> bool:
    """Whether other blocks arrive at a block's empty barriers, which must then outlive that."""
    group = program.resources[key].group
    if group is not None and program.groups[group].shares(Side.CONSUMER):
        key = group_leader(program, group)
    spec, targets = program.pipelines[key], targets_of(program, key, Side.CONSUMER)
    if spec.type is PipelineType.TmaUmma:
        return spec.team * spec.multicast_peers > 1 or releases_everywhere(program, key)
    if targets is not None:
        return list(targets) != [None]
    return spec.type is PipelineType.TmaAsync and spec.multicast_peers > 1
