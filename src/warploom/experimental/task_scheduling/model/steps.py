"""A captured schedule, as plain data: a tree of steps, each with its line of source.

Resources are only keys here, and run-time bounds and arguments are only carried along.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, NoReturn

from ....frontend.immutable import Immutable
from ....locations import Location
from ..enums import ScheduleStage
from ..errors import ScheduleError
from ..guards import BlockGuard, IterationPredicate, Maximum


class Side(Enum):
    """An end of a resource."""

    PRODUCER = "producer"
    CONSUMER = "consumer"

    __hash__ = object.__hash__  # Enum's own is slow, and the search hashes little else.

    @property
    def opposite(self) -> Side:
        return Side.CONSUMER if self is Side.PRODUCER else Side.PRODUCER


class Action(Enum):
    """What a step does, on either side. A bracket is opened by `acquire` or `wait`."""

    TRY = "try"
    OPEN = "open"
    WORK = "work"
    CLOSE = "close"
    AUXILIARY = "auxiliary"

    __hash__ = object.__hash__


STAGES = {
    (Side.PRODUCER, Action.TRY): ScheduleStage.ProducerTryAcquire,
    (Side.PRODUCER, Action.OPEN): ScheduleStage.ProducerAcquire,
    (Side.PRODUCER, Action.WORK): ScheduleStage.ProducerWork,
    (Side.PRODUCER, Action.CLOSE): ScheduleStage.ProducerCommit,
    (Side.PRODUCER, Action.AUXILIARY): ScheduleStage.ProducerAuxWork,
    (Side.CONSUMER, Action.TRY): ScheduleStage.ConsumerTryWait,
    (Side.CONSUMER, Action.OPEN): ScheduleStage.ConsumerWait,
    (Side.CONSUMER, Action.WORK): ScheduleStage.ConsumerWork,
    (Side.CONSUMER, Action.CLOSE): ScheduleStage.ConsumerRelease,
    (Side.CONSUMER, Action.AUXILIARY): ScheduleStage.ConsumerAuxWork,
}
VERBS = {
    (Side.PRODUCER, Action.TRY): "try_acquire",
    (Side.PRODUCER, Action.OPEN): "acquire",
    (Side.PRODUCER, Action.CLOSE): "commit",
    (Side.CONSUMER, Action.TRY): "try_wait",
    (Side.CONSUMER, Action.OPEN): "wait",
    (Side.CONSUMER, Action.CLOSE): "release",
}


@dataclass(frozen=True, eq=False)
class Step(Immutable):
    """One call on a resource or group. `results` are the variables that it writes."""

    resource: Any
    side: Side
    action: Action
    label: str
    call_id: int
    location: Location | None
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    results: tuple[str, ...]

    @property
    def stage(self) -> ScheduleStage:
        return STAGES[self.side, self.action]

    @property
    def is_work(self) -> bool:
        return self.action in (Action.WORK, Action.AUXILIARY)

    @cached_property
    def reads(self) -> tuple[Token, ...]:
        return tuple(tokens_in((self.args, tuple(self.kwargs.values()))))


@dataclass(frozen=True, eq=False)
class Token(Immutable):
    """Stands for the value that a step leaves in a task-local variable."""

    writer: Step
    variable: str

    @property
    def slot(self) -> Hashable:
        return self.writer.resource, self.variable

    def __bool__(self) -> NoReturn:
        raise ScheduleError(
            "value-routing",
            f"`{self.variable}` has no value until the kernel runs",
            "use `with when_true(...)` to branch on it",
        )


def tokens_in(argument: Any) -> Iterator[Token]:
    """Yield the tokens in an argument, which may be a tuple or list of them."""
    if isinstance(argument, Token):
        yield argument
    elif type(argument) in (tuple, list):
        for item in argument:
            yield from tokens_in(item)


@dataclass(frozen=True, eq=False)
class Guarded(Immutable):
    """A block that runs where its guard holds. `token` is the value of an opaque condition."""

    guard: BlockGuard
    token: Token | None
    location: Location | None
    body: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class DomainLoop(Immutable):
    """The loop over `range(*bounds)`. A bound is a number, or a method of the task."""

    bounds: tuple[Any, Any, Any]
    unroll: int | None
    min_iters: int
    location: Location | None
    body: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class TileLoop(Immutable):
    """The loop over a queue's tiles, of which the task takes every `step`th from `start`."""

    queue: Any
    skip_if: Callable[..., Any] | None
    start: int
    step: int
    location: Location | None
    body: tuple[Node, ...]


Block = Guarded | DomainLoop | TileLoop
Node = Step | Block


def walk(
    body: tuple[Node, ...], around: tuple[Block, ...] = ()
) -> Iterator[tuple[Node, tuple[Block, ...]]]:
    """Yield each node in the order of the source, with the blocks that it is in."""
    for node in body:
        yield node, around
        if not isinstance(node, Step):
            yield from walk(node.body, (*around, node))


def steps_in(body: tuple[Node, ...]) -> Iterator[Step]:
    """Yield each step in the order of the source."""
    return (node for node, _ in walk(body) if isinstance(node, Step))


def count_runs(
    body: tuple[Node, ...],
    counts: Callable[[Step], bool],
    trips: Mapping[DomainLoop, Any],
    maximum: Maximum = max,
) -> Any:
    """Return how often some steps run in a block, whose domain loops have `trips` iterations.

    Each may be under one guard on the iteration, and under no other.
    """
    total = 0
    for node, around in walk(body):
        if isinstance(node, Step) and counts(node):
            match around:
                case (*_, DomainLoop() as loop, Guarded(IterationPredicate() as guard)):
                    total += guard.count(trips[loop], maximum)
                case (*_, DomainLoop() as loop):
                    total += trips[loop]
                case _:
                    total += 1
    return total


class Phase(Enum):
    """Where a step stands with respect to the domain loops. One between two is in the loop."""

    HEAD = "H"
    LOOP = ""
    TAIL = "T"


@dataclass(frozen=True, eq=False)
class Schedule(Immutable):
    """What a `@schedule` function recorded. Pass it to `Task`."""

    name: str
    location: Location | None
    body: tuple[Node, ...]

    @cached_property
    def steps(self) -> dict[Step, tuple[Block, ...]]:
        """Each step in the order of the source, with the blocks that it is in."""
        return {node: around for node, around in walk(self.body) if isinstance(node, Step)}

    @cached_property
    def domain_loops(self) -> tuple[DomainLoop, ...]:
        return tuple([node for node, _ in walk(self.body) if isinstance(node, DomainLoop)])

    @cached_property
    def tile_loop(self) -> TileLoop | None:
        return next((node for node, _ in walk(self.body) if isinstance(node, TileLoop)), None)

    @cached_property
    def phases(self) -> dict[Step, Phase]:
        """The phase of each step. Without a domain loop, all are in the tail."""
        phases, loops = {}, self.domain_loops
        outside = Phase.HEAD if loops else Phase.TAIL
        for node, _ in walk(self.body):
            if isinstance(node, Step):
                phases[node] = Phase.LOOP if self.loop_around(node) else outside
            elif isinstance(node, DomainLoop):
                outside = Phase.TAIL if node is loops[-1] else Phase.LOOP
        return phases

    def loop_around(self, step: Step) -> DomainLoop | None:
        """Return the domain loop that a step is in."""
        return next((block for block in self.steps[step] if isinstance(block, DomainLoop)), None)
