"""The barriers of a resource, and the instructions that each step on them becomes."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ....cute import arch
from ....frontend.branches import choose, only_if
from ....frontend.immutable import Immutable
from ....layout import make_layout
from ....pipeline import MbarrierArray, PipelineAsync, PipelineTmaAsync
from ....pipeline.sharing import Sharing
from ..enums import PipelineType
from ..pipeline_config import PipelineConfig
from ..steps import Action, Side
from ..verifier.program import Key, Program, Worker
from ..verifier.seats import leader_of


class Barriers(MbarrierArray):
    """A ring of barriers that several pipelines may share, and so is initialised apart."""

    def mbarrier_init(self) -> None:
        pass

    def initialise(self) -> None:
        super().mbarrier_init()


def make_pipeline(config: PipelineConfig) -> PipelineAsync:
    """Return the library's pipeline of the right type, over the config's barriers."""
    if config.barriers is None:
        raise ValueError("the config has no barriers: setup_resources_and_tasks() gives it some")
    if config.pipeline_type is not PipelineType.TmaAsync:
        return PipelineAsync(*config.barriers, config.num_stages, None, None)
    cluster = config.cta_layout_vmnk
    cluster = make_layout(cluster) if isinstance(cluster, tuple) else cluster
    peer, signals = Sharing(cluster, config.mcast_mode_mn).duty_of(arch.lane_idx())
    return PipelineTmaAsync(*config.barriers, config.num_stages, None, peer, signals)


@dataclass(frozen=True, eq=False)
class Place(Immutable):
    """A stage, and the parity to wait for there. It stands in for a `PipelineState`."""

    index: Any
    phase: Any


class Signals(Immutable):
    """How one task operates one side of a pipeline.

    A side arrives in every block where the other side waits. Only leaders make that differ from
    what the pipeline does by itself.
    """

    def __init__(self, program: Program, task: Worker, key: Key, side: Side, pipeline: Any) -> None:
        ring = program.rings[key]
        self._pipeline, self._side = pipeline, side
        self._is_producer = side is Side.PRODUCER
        self._arms = ring.arrives_at(side) is Action.OPEN
        has_leader = ring.signaling[side, Action.OPEN].has_task_warp_leader()
        self._arming_warp = task.warps.start if has_leader and len(task.warps) > 1 else None
        self._leaders = {
            action: None if task.only_block is not None else leader_of(program, key, side, action)
            for action in (Action.OPEN, Action.CLOSE)
        }
        self._targets = targets_of(program, key, side)

    def test(self, place: Place) -> Any:
        pipeline = self._pipeline
        test = pipeline.producer_try_acquire if self._is_producer else pipeline.consumer_try_wait
        return choose(self._leads(Action.OPEN), lambda: test(place), lambda: True)

    def open(self, place: Place, is_ready: Any) -> None:
        pipeline = self._pipeline
        with only_if(self._leads(Action.OPEN)):
            if not self._is_producer:
                pipeline.consumer_wait(place, is_ready)
            elif not self._arms or (self._targets is None and self._arming_warp is None):
                pipeline.producer_acquire(place, is_ready)
            else:
                PipelineAsync.producer_acquire(pipeline, place, is_ready)  # type: ignore[arg-type]
                self._arm(place)

    def close(self, place: Place) -> None:
        with only_if(self._leads(Action.CLOSE)):
            for pipeline in self._routed():
                if self._is_producer:
                    pipeline.producer_commit(place)
                else:
                    pipeline.consumer_release(place)

    def wait_until_free(self, place: Place) -> None:
        with only_if(self._leads(Action.OPEN)):
            self._pipeline.sync_object_empty.wait(place.index, place.phase)

    def full_barrier(self, index: Any) -> Any:
        return self._pipeline.sync_object_full.get_barrier(index)

    def _arm(self, place: Place) -> None:
        full, warp = self._pipeline.sync_object_full, self._arming_warp
        barrier = full.get_barrier(place.index)
        with only_if(warp is None or arch.warp_idx() == warp), only_if(arch.elect_sync()):
            for rank in self._targets or [None]:
                arch.mbarrier_arrive_and_expect_tx(barrier, full.tx_count, rank)

    def _routed(self) -> list[Any]:
        if self._targets is None:
            return [self._pipeline]
        pipeline = self._pipeline
        if isinstance(pipeline, PipelineTmaAsync):
            pipeline = dataclasses.replace(pipeline, is_signaling_thread=arch.lane_idx() == 0)
        mask = f"{self._side.value}_mask"
        return [dataclasses.replace(pipeline, **{mask: rank}) for rank in self._targets]

    def _leads(self, action: Action) -> Any:
        leader = self._leaders[action]
        return leader is None or arch.block_idx_in_cluster() == leader


def targets_of(program: Program, key: Key, side: Side) -> Sequence[int | None] | None:
    """Return the blocks in which a side arrives, with None for its own; None if none leads."""
    ring = program.rings[key]
    sender = leader_of(program, key, side, ring.arrives_at(side))
    receiver = leader_of(program, key, side.opposite, Action.OPEN)
    if receiver is None:
        return None if sender is None else range(ring.blocks)
    return [None if receiver == sender else receiver]


def is_released_remotely(program: Program, key: Key) -> bool:
    """Whether other blocks arrive at a block's empty barriers, which must then outlive that."""
    ring, targets = program.rings[key], targets_of(program, key, Side.CONSUMER)
    if targets is not None:
        return list(targets) != [None]
    group = program.resources[key].group
    is_shared = group is not None and program.groups[group].shares(Side.CONSUMER)
    members = program.groups[group].members if is_shared else [key]
    has_tma = any(program.rings[member].type is PipelineType.TmaAsync for member in members)
    return has_tma and ring.multicast_peers > 1
