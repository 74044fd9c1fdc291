"""Follows one task through one scenario: checks its brackets, and lists what others can see."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from ....hw.warp import WARPGROUP_WARPS
from ..guards import IterationPredicate, OpaqueCondition
from ..model.participants import Participant, group_leader
from ..model.program import Finding, Key, Kind, Program, TaskSpec
from ..model.steps import (
    VERBS,
    Action,
    DomainLoop,
    Guarded,
    Node,
    Side,
    Step,
    TileLoop,
    count_runs,
)
from .scenarios import Scenario, key_of


class Effect(Enum):
    """What an event does. A phase is named by some barriers and a position in their pipeline."""

    WAIT = auto()  # Until the phase has ended.
    ARRIVE = auto()
    FOLLOWS = auto()  # The phase must have ended, though this task does not wait for it.
    PRECEDES = auto()  # The phase must not have ended, though this task does not hold it up.
    READ = auto()
    WRITE = auto()
    PDL_WAIT = auto()
    AFTER_PDL_WAIT = auto()


class Event(NamedTuple):
    """`target` is some barriers, or a resource. `position` counts stages without wrapping."""

    effect: Effect
    target: Key
    position: int
    step: Step
    tile: int | None
    iteration: int | None


class Broken(Exception):
    """Ends the run of a scenario."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


class _Cursor:
    """A participant's state: how many stages it has opened and closed."""

    def __init__(self, program: Program, participant: Participant, warp: int) -> None:
        self.participant = participant
        self.pipeline = program.pipelines[participant.resource]
        self.opens, self.closes = (
            action in participant.strides for action in (Action.OPEN, Action.CLOSE)
        )
        self.arrives_at = program.barrier(participant.resource, participant.side)
        self.waits_at = program.barrier(participant.resource, participant.side.opposite)
        self.lag = self.pipeline.stages if participant.side is Side.PRODUCER else 0
        self.arms = self.pipeline.arrives_at(participant.side) is Action.OPEN
        self.next = {
            action: warp if stride.first is None else stride.first
            for action, stride in participant.strides.items()
        }
        self.held: list[Step] = []  # The steps that opened the stages that are not yet closed.
        self.newest: int | None = None
        self.tried: Step | None = None
        self.arrival = 0  # Where the newest stage's arming is among the events.
        self.unread: tuple[int, Step] | None = None  # Work whose stage a DMA has yet to read.
        self.early: tuple[Step, Step] | None = None  # Such work, and the release that came first.

    def take(self, action: Action, count: int = 1) -> int:
        position = self.next[action]
        self.next[action] += count * self.participant.strides[action].step
        return position


class Unrolling:
    """The events of one warp of a task. Raises `Broken` if the task breaks a rule by itself."""

    def __init__(
        self,
        program: Program,
        task: TaskSpec,
        participants: Mapping[tuple[Key, Side], Participant],
        warp: int,
        scenario: Scenario,
    ) -> None:
        self._program, self._task, self._scenario = program, task, scenario
        cursors = {
            participant: _Cursor(program, participant, warp)
            for participant in participants.values()
        }
        self._cursors = list(cursors.values())
        self._at = {
            step: [
                cursors[participants[key, step.side]] for key in self._in_order(step, participants)
            ]
            for step in task.schedule.steps
            if step.action is not Action.AUXILIARY
        }
        self._feeding = {
            step: [
                cursors[participants[up, Side.CONSUMER]]
                for up in program.graph.get(step.resource, ())
                if (up, Side.CONSUMER) in participants and up is not step.resource
            ]
            for step in self._at
            if step.side is Side.PRODUCER and step.action is Action.WORK
        }
        self._pdl = {step: self._pdl_effect(step) for step in self._at}
        self._events: list[Event | None] = []
        self._tile: int | None = None
        self._iteration: int | None = None
        self._trips = 0  # Of the domain loop in progress.
        self._warpgroup, self._warpgroups = (
            warp // WARPGROUP_WARPS,
            len(task.warps) // WARPGROUP_WARPS,
        )
        orders = {
            key: program.steps_on(task, key, Side.PRODUCER, Action.WORK)
            for key, tasks in program.orders.items()
            if task in tasks
        }
        # The next turn of this warpgroup, counted over all of them, and the step that took it.
        self._turns: dict[Key, tuple[int, Step | None]] = dict.fromkeys(
            orders, (self._warpgroup, None)
        )
        for steps in orders.values():
            if self._warpgroup == self._warpgroups - 1:
                self._meet(steps[0], 0, Effect.ARRIVE)
        self._run(task.schedule.body)
        for key, (turn, taken) in self._turns.items():
            if taken:
                raise self._unbracketed(taken, "with no pass_turn() to match")
            if self._warpgroup == 0:
                self._meet(orders[key][-1], turn, Effect.ARRIVE, Effect.WAIT)
        for cursor in self._cursors:
            if cursor.closes and cursor.held:
                closer = VERBS[cursor.participant.side, Action.CLOSE]
                raise self._unbracketed(cursor.held[0], f"with no {closer}() to match")
        self.events = [event for event in self._events if event]

    def _in_order(
        self, step: Step, participants: Mapping[tuple[Key, Side], Participant]
    ) -> list[Key]:
        """Return the pipelines that a step acts on; the one that signals is first."""
        keys = [key for key in self._program.targets(step) if (key, step.side) in participants]
        if step.resource in self._program.groups:
            first = group_leader(self._program, step.resource)
            keys.sort(key=lambda key: key is not first)
        return keys

    def _pdl_effect(self, step: Step) -> Effect | None:
        program = self._program
        if step.action is not Action.WORK:
            return None
        kind = program.resources[step.resource].kind
        if kind is Kind.PDL_WAIT:
            return Effect.PDL_WAIT
        upstream = [program.resources[key].kind for key in program.graph.get(step.resource, ())]
        is_bound = kind is Kind.PDL_LAUNCH or Kind.PDL_WAIT in upstream
        return Effect.AFTER_PDL_WAIT if is_bound and not program.pdl_wait_is_done else None

    def _run(self, body: tuple[Node, ...]) -> None:
        for node in body:
            if isinstance(node, Step):
                self._step(node)
            elif isinstance(node, DomainLoop):
                seen = tuple(filter(self._is_seen, node.body))
                self._trips = self._scenario.trips[node]
                for iteration in range(self._trips):
                    self._iteration = iteration
                    self._run(seen)
                self._iteration = None
            elif isinstance(node, TileLoop):
                for tile in range(self._scenario.tiles):
                    self._tile = tile
                    if tile % node.step == node.start:
                        self._run(node.body)
                    else:
                        self._pass_over(node)
                self._tile = None
            elif self._holds(node):
                self._run(node.body)

    def _is_seen(self, node: Node) -> bool:
        """Whether a step can bear on any rule."""
        if not isinstance(node, Step) or node.resource in self._turns:
            return True
        is_aliased = node.resource in self._program.aliases
        feeds = self._feeding.get(node) and self._program.aliases
        return bool(self._at.get(node) or self._pdl.get(node) or is_aliased or feeds)

    def _holds(self, block: Guarded) -> bool:
        guard = block.guard
        if isinstance(guard, IterationPredicate):
            return bool(guard.fires(self._iteration, self._trips))
        condition = self._scenario.conditions.get(key_of(block))
        if condition is None:
            return True
        negated = isinstance(guard, OpaqueCondition) and guard.negated
        return condition.holds(self._tile or 0, self._iteration or 0) != negated

    def _pass_over(self, loop: TileLoop) -> None:
        trips = self._scenario.trips
        for cursor in self._cursors:
            participant = cursor.participant
            if not participant.takes_turns:
                continue
            if cursor.closes and cursor.held:
                raise self._unbracketed(cursor.held[0], "and keeps the stage past its turn")
            if cursor.tried:
                raise self._unbracketed(cursor.tried, "for a stage of another task's turn")
            for action in participant.strides:
                steps = self._program.steps_on(
                    self._task, participant.resource, participant.side, action
                )
                cursor.take(action, count_runs(loop.body, steps.__contains__, trips))
        self._run(tuple(n for n in loop.body if isinstance(n, Step) and n.resource is loop.queue))

    def _step(self, step: Step) -> None:
        action = step.action
        if action is Action.WORK and step.resource in self._turns:
            self._turn(step)
        elif action is Action.WORK:
            self._work(step)
        elif action is not Action.AUXILIARY:
            for number, cursor in enumerate(self._at[step]):
                if action is Action.OPEN:
                    self._open(step, cursor, signals=number == 0)
                elif action is Action.CLOSE:
                    self._close(step, cursor, signals=number == 0)
                else:
                    cursor.tried = step

    def _turn(self, step: Step) -> None:
        turn, taken = self._turns[step.resource]
        if step.label == "take_turn":
            if taken:
                raise self._unbracketed(step, "again before it calls pass_turn()")
            self._meet(step, turn, Effect.ARRIVE, Effect.WAIT)
            self._turns[step.resource] = turn, step
        elif taken:
            self._meet(step, turn + 1, Effect.ARRIVE)
            self._turns[step.resource] = turn + self._warpgroups, None
        else:
            raise self._unbracketed(step, "with no take_turn() to match")

    def _meet(self, step: Step, turn: int, *effects: Effect) -> None:
        """A turn is a phase, at which the warpgroup that takes it and the one before arrive."""
        if self._warpgroups > 1:
            for effect in effects:
                self._add(effect, (step.resource, Side.PRODUCER), turn, step)

    def _open(self, step: Step, cursor: _Cursor, signals: bool) -> None:
        if cursor.held and not cursor.participant.is_split:
            closer = VERBS[step.side, Action.CLOSE]
            hint = f"to hold several stages, configure the pipeline with advance_on_{step.label}"
            raise self._unbracketed(step, f"again before it calls {closer}()", hint)
        cursor.newest = position = cursor.take(Action.OPEN)
        cursor.tried = cursor.early = None
        if cursor.closes:
            cursor.held.append(step)
        if signals:
            self._add(Effect.WAIT, cursor.waits_at, position - cursor.lag, step)
        if cursor.arms:
            cursor.arrival = len(self._events)
            self._add(Effect.ARRIVE, cursor.arrives_at, position, step)

    def _close(self, step: Step, cursor: _Cursor, signals: bool) -> None:
        position = cursor.take(Action.CLOSE)
        if not cursor.opens:
            self._add(Effect.FOLLOWS, cursor.waits_at, position - cursor.lag, step)
        elif not cursor.held:
            opener = VERBS[step.side, Action.OPEN]
            name = self._program.name(cursor.participant.resource)
            raise self._unbracketed(step, f"with no {name}.{opener}() to match")
        elif cursor.tried and not cursor.participant.is_split:
            opener = VERBS[step.side, Action.OPEN]
            raise self._unbracketed(cursor.tried, f"after the {opener}() that it should precede")
        else:
            del cursor.held[0]
        if cursor.unread and cursor.unread[0] <= position:
            cursor.early, cursor.unread = (cursor.unread[1], step), None
        if signals and not cursor.arms:
            self._add(Effect.ARRIVE, cursor.arrives_at, position, step)

    def _work(self, step: Step) -> None:
        if effect := self._pdl[step]:
            self._add(effect, step.resource, 0, step)
        side, position = step.side, 0
        for cursor in self._at[step]:
            side, position = cursor.participant.side, self._hold(step, cursor)
        if step.resource in self._program.aliases:
            effect = Effect.WRITE if side is Side.PRODUCER else Effect.READ
            self._add(effect, step.resource, position, step)
        for source in self._feeding.get(step, ()):
            self._feed(step, source)
        for cursor in self._at[step]:
            if cursor.arms and cursor.opens:
                # The stage is full only when the last of its copies has been started.
                self._events[cursor.arrival], cursor.arrival = None, len(self._events)
                self._add(Effect.ARRIVE, cursor.arrives_at, position, step)

    def _hold(self, step: Step, cursor: _Cursor) -> int:
        """Return the position of the stage that some work uses."""
        if not cursor.opens:
            position = cursor.next[Action.CLOSE]
            self._add(Effect.FOLLOWS, cursor.waits_at, position - cursor.lag, step)
        elif cursor.newest is None or (cursor.closes and not cursor.held):
            opener, closer = (
                VERBS[cursor.participant.side, a] for a in (Action.OPEN, Action.CLOSE)
            )
            raise self._unbracketed(step, f"outside the bracket of {opener}() and {closer}()")
        else:
            position = cursor.newest
        if not (cursor.opens if cursor.arms else cursor.closes):
            self._add(Effect.PRECEDES, cursor.arrives_at, position, step)
        if cursor.participant.side is Side.CONSUMER:
            cursor.unread, cursor.early = (position, step), None
        return position

    def _feed(self, step: Step, source: _Cursor) -> None:
        """Producer work is taken to read the upstream stage that its task last worked on."""
        program, up = self._program, source.participant.resource
        if source.unread and up in program.aliases:
            self._add(Effect.READ, up, source.unread[0], step)
        pipeline = program.pipelines.get(step.resource)
        if (
            pipeline is None
            or pipeline.type.producer_kind == "async"
            or program.resources[up].is_queue
        ):
            return
        labels = program.dma_labels.get((up, step.resource))
        work = source.early[0] if source.early else source.unread[1] if source.unread else None
        if work is None or (labels is not None and not labels & {step.label, work.label}):
            return
        if source.early:
            release = source.early[1]
            cause = (
                f"task `{self._task.name}` calls {program.call(release)} before "
                f"{program.call(step)} has read the stage"
            )
            hint = f"release it after that work, which is at {step.location}"
            raise Broken(Finding("dma-order", cause, release.location, hint))
        if not any(token.writer.resource is up for token in step.reads) or self._is_last(step, up):
            source.unread = None

    def _is_last(self, step: Step, up: Key) -> bool:
        """Whether no later work takes the values that this one takes from upstream."""
        writers = {token.writer for token in step.reads if token.writer.resource is up}
        steps = list(self._feeding)
        later = steps[steps.index(step) + 1 :]
        return not any(
            token.writer in writers
            for other in later
            if other.resource is step.resource
            for token in other.reads
        )

    def _add(self, effect: Effect, target: Key, position: int, step: Step) -> None:
        self._events.append(Event(effect, target, position, step, self._tile, self._iteration))

    def _unbracketed(self, step: Step, fault: str, hint: str = "") -> Broken:
        cause = f"task `{self._task.name}` calls {self._program.call(step)} {fault}"
        return Broken(Finding("bracketing", cause, step.location, hint))
