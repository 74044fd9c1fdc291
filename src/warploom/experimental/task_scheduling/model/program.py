"""All that the verifier and the emitter know of a kernel: plain numbers, names and schedules."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

from ....frontend.immutable import Immutable
from ....locations import Location
from ..enums import PipelineGroupMode, PipelineType, SignalingThreads
from .steps import Action, DomainLoop, Schedule, Side, Step

Key = Any  # Stands for a resource or a group. It is only hashed and compared.
ACQUIRE = Side.PRODUCER, Action.OPEN
COMMIT = Side.PRODUCER, Action.CLOSE
WAIT = Side.CONSUMER, Action.OPEN
RELEASE = Side.CONSUMER, Action.CLOSE
ROLES = ACQUIRE, COMMIT, WAIT, RELEASE


class Finding(NamedTuple):
    """A broken rule; or, if it `is_doubt`, a reason for a warning."""

    check: str
    cause: str
    location: Location | None = None
    hint: str = ""
    is_doubt: bool = False


class Kind(Enum):
    """What a resource is for."""

    DATA = auto()
    QUEUE = auto()
    FETCHED_QUEUE = auto()
    PDL_WAIT = auto()
    PDL_LAUNCH = auto()


@dataclass(frozen=True)
class PipelineSpec:
    """A pipeline. A size is None if it is known only at run time."""

    type: PipelineType
    stages: int
    group_sizes: Mapping[Side, int | None]
    signaling: Mapping[tuple[Side, Action], SignalingThreads]
    overrides_wait: bool
    strides: Mapping[tuple[Side, Action], int]
    advances_early: Mapping[Side, bool]
    cluster: tuple[int, ...]
    multicast: tuple[int, int]
    num_bytes: int | None
    bytes_per_warp: int | None

    @property
    def ctas(self) -> int:
        return prod(self.cluster)

    @property
    def ctas_per_leader(self) -> int:
        """How many CTAs have one leader: those that share an MMA, or else the cluster."""
        return self.cluster[0] if self.type.has_umma else self.ctas

    @property
    def needs_blackwell(self) -> bool:
        return self.type.has_umma or self.type is PipelineType.ClcFetchAsync

    def kind(self, side: Side) -> str:
        return self.type.producer_kind if side is Side.PRODUCER else self.type.consumer_kind

    @cached_property
    def counts_bytes(self) -> bool:
        """Whether `acquire` arms a stage, which is then full when its copies land."""
        return self.type.producer_kind in ("tma", "clcfetch")

    @property
    def multicast_peers(self) -> int:
        """How many CTAs, with this one, copy into a stage."""
        (_, m, n, _), (same_m, same_n) = self.cluster, self.multicast
        return 1 + (n - 1 if same_m else 0) + (m - 1 if same_n else 0)

    def arrives_at(self, side: Side) -> Action:
        """Return the step at which a side is counted."""
        return Action.OPEN if side is Side.PRODUCER and self.counts_bytes else Action.CLOSE

    def is_led(self, side: Side, action: Action) -> bool:
        """Whether only a leader takes a step, on behalf of several CTAs."""
        return self.ctas_per_leader > 1 and self.signaling[side, action].has_cta_leader()


class Region(NamedTuple):
    """Bytes of "SMEM" or columns of "TMEM". `start` is None if no allocator has placed it."""

    space: str
    name: str
    start: int | None
    size: int

    def overlaps(self, other: Region) -> bool:
        if self.space != other.space or self.start is None or other.start is None:
            return False
        return max(self.start, other.start) < min(self.start + self.size, other.start + other.size)


@dataclass(frozen=True)
class Resource:
    name: str
    kind: Kind = Kind.DATA
    pipeline: PipelineSpec | None = None
    regions: tuple[Region, ...] = ()
    group: Key = None
    first_barrier: int | None = None  # The named barriers of an `OrderBarrier` start here.

    @property
    def is_queue(self) -> bool:
        return self.kind in (Kind.QUEUE, Kind.FETCHED_QUEUE)


@dataclass(frozen=True)
class Group:
    name: str
    mode: PipelineGroupMode
    members: tuple[Key, ...]

    @property
    def side(self) -> Side:
        """The side that one task drives for all members."""
        return Side.PRODUCER if self.mode is PipelineGroupMode.Fork else Side.CONSUMER

    def collapses(self, side: Side, action: Action) -> bool:
        """Whether a step is taken on the group, and not on its members."""
        if side is not self.side:
            return False
        is_fused = self.mode is PipelineGroupMode.FusedMerge
        return action is Action.CLOSE or (is_fused and action in (Action.TRY, Action.OPEN))

    def shares(self, side: Side) -> bool:
        """Whether all members have the same barriers for this side to arrive at."""
        return side is self.side or self.mode is PipelineGroupMode.FusedMerge


@dataclass(frozen=True)
class Extent:
    """The span of a domain, `end - start`, which its loop covers in strides of `step`.

    It is `offset` plus each run-time number in `terms` times its factor, and at least `least`.
    """

    terms: Mapping[Hashable, int]
    offset: int
    step: int
    least: int = 0


@dataclass(frozen=True, eq=False)
class TaskSpec(Immutable):
    """A task's warps, resources and schedule."""

    name: str
    warps: range
    sources: tuple[Key, ...]
    destinations: tuple[Key, ...]
    schedule: Schedule
    extents: Mapping[DomainLoop, Extent]
    registers: int | None = None
    only_cta: int | None = None
    location: Location | None = None

    @property
    def turn(self) -> tuple[int, int]:
        """The start and step of the tiles that it takes."""
        loop = self.schedule.tile_loop
        return (loop.start, loop.step) if loop else (0, 1)

    def declared(self, side: Side) -> tuple[Key, ...]:
        return self.destinations if side is Side.PRODUCER else self.sources


class Usage(NamedTuple):
    """How much of a memory is taken."""

    data: int
    barriers: int
    capacity: int


@dataclass(frozen=True, eq=False)
class Program(Immutable):
    """A kernel's tasks and resources. `cta_warps` is None if the CTA's size is not known."""

    tasks: tuple[TaskSpec, ...]
    resources: Mapping[Key, Resource]
    groups: Mapping[Key, Group]
    graph: Mapping[Key, tuple[Key, ...]]
    dma_labels: Mapping[tuple[Key, Key], frozenset[str]] = field(default_factory=dict)
    smem: Usage | None = None
    tmem: Usage | None = None
    cta_warps: int | None = None
    resident_ctas: int = 1
    pdl_wait_is_done: bool = False
    location: Location | None = None

    @cached_property
    def pipelines(self) -> dict[Key, PipelineSpec]:
        return {key: each.pipeline for key, each in self.resources.items() if each.pipeline}

    @cached_property
    def aliases(self) -> dict[Key, list[Key]]:
        """For each resource whose memory others use too, those others."""
        found = {
            key: [
                other
                for other, theirs in self.resources.items()
                if other is not key
                and any(a.overlaps(b) for a in ours.regions for b in theirs.regions)
            ]
            for key, ours in self.resources.items()
        }
        return {key: others for key, others in found.items() if others}

    @cached_property
    def orders(self) -> dict[Key, list[TaskSpec]]:
        """For each `OrderBarrier`, the tasks that take turns at it."""
        keys = [key for key, each in self.resources.items() if each.first_barrier is not None]
        return {key: self.takers(key, Side.PRODUCER, Action.WORK) for key in keys}

    def name(self, key: Key) -> str:
        return (self.groups[key] if key in self.groups else self.resources[key]).name

    def call(self, step: Step) -> str:
        """Spell a step as it was written."""
        return f"{self.name(step.resource)}.{step.label}()"

    def targets(self, step: Step) -> tuple[Key, ...]:
        """Return the resources that a step acts on: a group's members, or else its own."""
        group = self.groups.get(step.resource)
        return group.members if group else (step.resource,)

    def steps_on(self, task: TaskSpec, key: Key, side: Side, action: Action) -> list[Step]:
        return self._steps.get((task, key, side, action), [])

    def takers(self, key: Key, side: Side, action: Action) -> list[TaskSpec]:
        """Return the tasks that take a kind of step on a resource."""
        return [task for task in self.tasks if self.steps_on(task, key, side, action)]

    def location_of(self, key: Key, side: Side, action: Action) -> Location | None:
        """Return the line of some step of this kind."""
        for task in self.takers(key, side, action):
            return self.steps_on(task, key, side, action)[0].location
        return self.location

    def upstream(self, key: Key) -> Iterator[Key]:
        """Yield all that a resource depends on, directly or not."""
        found = list(self.graph.get(key, ()))
        for each in found:
            found += [more for more in self.graph.get(each, ()) if more not in found]
            yield each

    def barrier(self, key: Key, side: Side) -> tuple[Key, Side]:
        """Name the barriers at which a side of a resource arrives."""
        group = self.resources[key].group
        return (group if group is not None and self.groups[group].shares(side) else key), side

    @cached_property
    def _steps(self) -> dict[tuple[TaskSpec, Key, Side, Action], list[Step]]:
        index: dict[tuple[TaskSpec, Key, Side, Action], list[Step]] = {}
        for task in self.tasks:
            for step in task.schedule.steps:
                for key in self.targets(step):
                    index.setdefault((task, key, step.side, step.action), []).append(step)
        return index
