"""Decides whether any interleaving of a scenario deadlocks or races, by running just one.

Nothing that a task does can disable another's step, so all interleavings get equally far, and one
finds any deadlock. They differ only in the order of events that no chain of barriers links, and
vector clocks tell which those are. So this is an exhaustive search in which the interleavings
that differ by independent steps, which is all of them, are visited once.

That holds while every arrival is counted in the phase that it is meant for, and every wait sees
the phase that it is meant for. A barrier shows only the parity of its phase, so both are checked.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import ge
from typing import NamedTuple

from ....hw.warp import WARPGROUP_WARPS
from ..enums import PipelineType
from ..model.participants import arrivals_per_stage, signallers, turns_at
from ..model.program import Finding, Key, Program, TaskSpec
from ..model.steps import Side
from .unrolling import Broken, Effect, Event

_SHOWN_STEPS = 14
Moment = tuple[int, int]  # An agent's number, and how many events it has finished.
Barrier = tuple[Key, Side]


class Agent(NamedTuple):
    """Warps of one task that visit the same stages."""

    task: TaskSpec
    name: str
    warps: int
    events: Sequence[Event]


class _Phase:
    __slots__ = ("arrivals", "clock", "is_waited", "missing", "must_follow")

    def __init__(self) -> None:
        self.missing: int | None = None  # The warps that have yet to arrive, once one has.
        self.arrivals: list[Moment] = []
        self.clock: list[int] = []
        self.must_follow: list[Moment] = []
        self.is_waited = False


def barrier_sizes(program: Program) -> dict[Barrier, tuple[int, int]]:
    """Return how many stages each array of barriers has, and how many warps end a phase."""
    sizes = {}
    for key, pipeline in program.pipelines.items():
        for side in Side:
            barrier = program.barrier(key, side)
            warps = 0
            for each in signallers(program, barrier):
                action = program.pipelines[each].arrives_at(side)
                warps += sum(arrivals_per_stage(program, each, side, action)[0].values())
            sizes[barrier] = pipeline.stages, warps
    for key, (task,) in program.orders.items():
        sizes[key, Side.PRODUCER] = len(task.warps) // WARPGROUP_WARPS, 2 * WARPGROUP_WARPS
    return sizes


class Run:
    """One interleaving. Without `finds_races`, only deadlocks and unmatched stages count."""

    def __init__(
        self,
        program: Program,
        sizes: dict[Barrier, tuple[int, int]],
        agents: Sequence[Agent],
        finds_races: bool,
    ) -> None:
        self._program, self._sizes, self._agents = program, sizes, agents
        self._finds_races = finds_races
        self._clocks = [[0] * len(agents) for _ in agents]
        self._phases: defaultdict[tuple[Barrier, int], _Phase] = defaultdict(_Phase)
        self._order: list[tuple[int, int, list[int]]] = []  # Each moment, with what it knew.
        self._accesses: defaultdict[Key, dict[tuple[int, Effect], int]] = defaultdict(dict)
        self._written: dict[tuple[Key, int], Moment] = {}
        self._overwritten: dict[Key, dict[int, Moment]] = defaultdict(dict)
        self._pdl_waits: dict[int, int] = {}

    def finish(self) -> None:
        """Run to the end, or raise `Broken`."""
        while sum(map(self._advance, range(len(self._agents)))):
            pass
        blocked = [
            (number, self._clocks[number][number] + 1)
            for number, agent in enumerate(self._agents)
            if self._clocks[number][number] < len(agent.events)
        ]
        if blocked:
            raise self._deadlock(blocked)
        self._check_leftovers()

    def _advance(self, number: int) -> bool:
        """Let an agent go as far as it can. True if it moved."""
        events, start = self._agents[number].events, self._clocks[number][number]
        for index in range(start, len(events)):
            event, moment = events[index], (number, index + 1)
            if event.effect is Effect.WAIT and not self._wait(moment, event):
                return index > start
            clock = self._clocks[number]
            clock[number] = index + 1
            self._order.append((*moment, clock))
            if event.effect is Effect.ARRIVE:
                self._arrive(moment, event)
            elif event.effect is not Effect.WAIT and self._finds_races:
                self._check_order(moment, event)
        return start < len(events)

    def _wait(self, moment: Moment, event: Event) -> bool:
        barrier, position = event.target, event.position
        stages, number = self._sizes[barrier][0], moment[0]
        if not self._has_seen_end(number, barrier, position - stages):
            fault = "may get there a whole round early, and take an older phase for its own"
            hint = "make the tasks that share the pipeline wait for their turns"
            self._hazard(moment, fault, hint)
        phase = self._phases[barrier, position]
        if position >= 0:
            if phase.missing != 0:
                return False
            phase.is_waited = True
            self._clocks[number] = list(map(max, self._clocks[number], phase.clock))
        self._hold_back(moment, self._phases[barrier, position + stages])
        return True

    def _arrive(self, moment: Moment, event: Event) -> None:
        barrier, position = event.target, event.position
        (stages, warps), number = self._sizes[barrier], moment[0]
        phase, clock = self._phases[barrier, position], self._clocks[number]
        if phase.missing == 0 or not self._has_seen_end(number, barrier, position - stages):
            self._hazard(moment, "may be counted in the wrong phase of its barrier")
        missing = warps if phase.missing is None else phase.missing
        phase.missing = max(missing - self._agents[number].warps, 0)
        phase.clock = list(map(max, clock, phase.clock)) if phase.clock else clock.copy()
        phase.arrivals.append(moment)
        if phase.missing == 0:
            for other in phase.must_follow:
                if phase.clock[other[0]] < other[1]:
                    self._overtaken(other, moment)

    def _hold_back(self, moment: Moment, phase: _Phase) -> None:
        """Require that a phase can't end before this moment."""
        if phase.missing == 0:
            self._overtaken(moment, phase.arrivals[-1])
        phase.must_follow.append(moment)

    def _has_seen_end(self, number: int, barrier: Barrier, position: int) -> bool:
        if position < 0:
            return True
        phase = self._phases[barrier, position]
        return phase.missing == 0 and all(map(ge, self._clocks[number], phase.clock))

    def _check_order(self, moment: Moment, event: Event) -> None:
        (number, time), effect = moment, event.effect
        if effect is Effect.FOLLOWS:
            if not self._has_seen_end(number, event.target, event.position):
                state = "full" if event.target[1] is Side.PRODUCER else "free"
                hint = "wait for the stage, or for something that is signalled only after it"
                self._hazard(moment, f"may come before the stage is {state}", hint)
        elif effect is Effect.PRECEDES:
            self._hold_back(moment, self._phases[event.target, event.position])
        elif effect is Effect.PDL_WAIT:
            self._pdl_waits.setdefault(number, time)
        elif effect is Effect.AFTER_PDL_WAIT:
            clock = self._clocks[number]
            if not any(clock[agent] >= when for agent, when in self._pdl_waits.items()):
                cause = f"{self._spell(moment)} may come before any wait_griddep()"
                hint = "wait first, or pass assume_pdl_wait_completed=True if the kernel has"
                raise self._broken("pdl-order", cause, [moment], hint)
        else:
            self._access(moment, event)

    def _access(self, moment: Moment, event: Event) -> None:
        (number, time), key = moment, event.target
        task, clock = self._agents[number].task, self._clocks[number]
        writes = event.effect is Effect.WRITE
        for alias in self._program.aliases[key]:
            for (other, effect), when in self._accesses[alias].items():
                conflicts = writes or effect is Effect.WRITE
                if conflicts and clock[other] < when and self._agents[other].task is not task:
                    raise self._race((other, when), moment, "nothing orders them")
            if writes:
                live = self._overwritten[alias]
                live.update({at: moment for resource, at in self._written if resource is alias})
        self._accesses[key][number, event.effect] = time
        pipeline = self._program.pipelines.get(key)
        slot = event.position % pipeline.stages if pipeline else 0
        if writes:
            self._written[key, slot] = moment
            self._overwritten[key].pop(slot, None)
        elif (spoiler := self._overwritten[key].get(slot)) and (
            self._agents[spoiler[0]].task is not task
        ):
            raise self._race(spoiler, moment, "the first destroys what the second reads")

    def _check_leftovers(self) -> None:
        program = self._program
        for key, pipeline in program.pipelines.items():
            # Tasks that hand a turn back and forth end with one of them holding it.
            is_relay = pipeline.type is PipelineType.AsyncAsync and all(
                len(turns := turns_at(program, key, side)) == 1 and turns != {(0, 1)}
                for side in Side
            )
            full, empty = (program.barrier(key, side) for side in Side)
            filled = {
                position: phase
                for (barrier, position), phase in self._phases.items()
                if barrier == full and phase.arrivals
            }
            unread = [at for at, phase in filled.items() if not phase.is_waited]
            unreleased = [at for at in filled if self._phases[empty, at].missing != 0]
            if len(unreleased) > (1 if is_relay else 0):
                name = program.name(key)
                cause = (
                    f"{len(unread)}x ProducerCommit from `{name}` not consumed"
                    if unread
                    else f"{len(unreleased)}x ProducerAcquire from `{name}` not matched by "
                    "ConsumerRelease"
                )
                step = self._event(filled[unreleased[0]].arrivals[0]).step
                hint = "every stage that is filled must be waited for and released"
                raise Broken(Finding("unmatched", cause, step.location, hint))

    def _hazard(self, moment: Moment, fault: str, hint: str = "") -> None:
        if self._finds_races:
            raise self._broken("stage-race", f"{self._spell(moment)} {fault}", [moment], hint)

    def _overtaken(self, slow: Moment, fast: Moment) -> None:
        if self._finds_races:
            cause = f"{self._spell(slow)} may come after {self._spell(fast)} has moved the stage on"
            hint = "a stage must not be handed on until all who wait for it or use it are done"
            raise self._broken("stage-race", cause, [fast, slow], hint)

    def _race(self, first: Moment, second: Moment, fault: str) -> Broken:
        names = " and ".join(
            f"`{self._program.name(self._event(m).target)}`" for m in (first, second)
        )
        cause = (
            f"aliasing race: {names} share memory, which {self._spell(first)} and "
            f"{self._spell(second)} both use, and {fault}"
        )
        return self._broken("aliasing-race", cause, [first, second])

    def _deadlock(self, blocked: list[Moment]) -> Broken:
        cause = "deadlock: " + "; ".join(f"{self._spell(moment)} is blocked" for moment in blocked)
        done = [(number, time) for number, time, _ in self._order]
        lines = self._timeline(done, blocked, "is blocked!")
        location = self._event(blocked[0]).step.location
        return Broken(Finding("deadlock", "\n".join([cause, *lines]), location))

    def _broken(self, check: str, cause: str, culprits: list[Moment], hint: str = "") -> Broken:
        """Show the steps that must come before the culprits, and no others."""
        known = [0] * len(self._agents)
        for number, time in culprits:
            before = [
                clock for agent, when, clock in self._order if agent == number and when < time
            ]
            clock = [*before[-1]] if before else [0] * len(known)
            clock[number] = time - 1
            known = list(map(max, known, clock))
        past = [(n, time) for n, time, _ in self._order if time <= known[n]]
        lines = self._timeline([each for each in past if each not in culprits], culprits, "<--")
        location = self._event(culprits[-1]).step.location
        return Broken(Finding(check, "\n".join([cause, *lines]), location, hint))

    def _timeline(self, past: list[Moment], last: list[Moment], mark: str) -> Iterator[str]:
        rows = list(dict.fromkeys(map(self._row, past)))
        final = [self._row(moment) for moment in last]
        rows = [row for row in rows if row not in final]
        yield "  an interleaving that gets there:"
        if len(rows) > _SHOWN_STEPS:
            yield f"    ... {len(rows) - _SHOWN_STEPS} earlier steps"
        shown = [(*row, "") for row in rows[-_SHOWN_STEPS:]] + [(*row, mark) for row in final]
        widths = [max(map(len, column)) for column in zip(*shown)]
        for row in shown:
            yield "    " + "  ".join(map(str.ljust, row, widths)).rstrip()

    def _row(self, moment: Moment) -> tuple[str, ...]:
        event = self._event(moment)
        counters = (("tile", event.tile), ("iteration", event.iteration))
        when = ", ".join(f"{name} {value}" for name, value in counters if value is not None)
        line = f"line {event.step.location.line}" if event.step.location else ""
        return self._agents[moment[0]].name, self._program.call(event.step), line, when

    def _spell(self, moment: Moment) -> str:
        call = self._program.call(self._event(moment).step)
        return f"{call} in task `{self._agents[moment[0]].name}`"

    def _event(self, moment: Moment) -> Event:
        return self._agents[moment[0]].events[moment[1] - 1]
