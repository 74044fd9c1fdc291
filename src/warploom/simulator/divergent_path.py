"""Runs the lanes of a warp through a program.

A warp starts as one path. At a branch the lanes that are further on are parked until the others
catch up. If those others can't go on without them, the parked lanes become a divergent path of
their own, as independent thread scheduling allows; paths reconverge where they meet.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from types import GeneratorType
from typing import Any

from ..hw.warp import FULL_MASK
from ..isa.instruction import Collective
from ..machine import Waiting, Warp
from ..machine.checks.reports import Site
from ..machine.checks.undefined import blend, value_of
from ..machine.lanes import Lanes, group_lanes, mask_of, spell_lanes
from ..machine.waiting import Wait
from .translate import Program, Spin

_NOWHERE = 1 << 60
_LONGEST_TURN = 4000  # In units of work.
_POLLS_BEFORE_SPLIT = 64  # After so many turns of a loop that polls, parked lanes run on their own.
_CONVERGE = "move it out of the branch, or make the condition the same for the whole warp"
_SPINNING = Wait(
    [],
    lambda: "spins, and nothing that it reads can change",
    "check that some thread which can run writes the value that the loop waits for",
)


@dataclass(eq=False)
class _Arrival:
    """Lanes that are at a `.sync` instruction without some of those that it names."""

    instruction: Collective
    site: Site
    operands: Sequence[Any]
    lanes: int
    members: int
    queue: list[Any] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)


class DivergentPath:
    """Lanes that share a frame. `parked` holds those that are not running, by their segment."""

    def __init__(
        self,
        warp: Warp,
        program: Program,
        frame: list[Any],
        parked: dict[int, int],
        living: dict[DivergentPath, None],
        siblings: list[DivergentPath],
    ) -> None:
        self.warp = warp
        self.frame = frame
        self.parked = parked
        self.turns: dict[Spin, tuple[int, int, object]] = {}
        # While it does not run: what it waits for, and the warp's mask and site to go on with.
        self.wait: Wait | None = None
        self.mask = 0
        self.site = warp.site
        self._program = program
        self._nearest = _NOWHERE
        self._resting_at: int | None = None
        self._arrival: _Arrival | None = None
        self._living = living
        self._siblings = siblings
        self._steps = self._run()
        living[self] = None
        siblings.append(self)
        warp.device.scheduler.add(self)

    def advance(self) -> None:
        """Run until it waits, ends or has had its turn."""
        warp = self.warp
        warp.mask, warp.site = self.mask, self.site
        try:
            self.wait = wait = next(self._steps)
        except StopIteration:
            del self._living[self]
            return
        self.mask, self.site = warp.mask, warp.site
        if wait is None:
            warp.device.scheduler.add(self)
        else:
            wait.queue.append(self)

    def _run(self) -> Waiting[None]:
        warp, frame, segments = self.warp, self.frame, self._program.segments
        device = warp.device
        at, turn_ends = (
            self._resume(_NOWHERE),
            device.work + _LONGEST_TURN * device.scheduler.random(),
        )
        while at != _NOWHERE:
            run, waits, work, _ = segments[at]
            device.work += work
            at = (yield from run(self, warp, frame)) if waits else run(self, warp, frame)
            if at >= self._nearest:
                at = self._resume(at)
            if at != _NOWHERE and (device.work > turn_ends or len(self._siblings) > 1):
                at = yield from self._rest(at)
                turn_ends = device.work + _LONGEST_TURN * device.scheduler.random()
        if self in self._siblings:
            self._siblings.remove(self)

    def _rest(self, at: int) -> Waiting[int]:
        """Let others run, having taken over the lanes of any sibling that rests here too."""
        for other in [other for other in self._siblings if other._resting_at == at]:
            lanes = reduce(or_, other.parked.values(), other.mask)
            self.frame[:] = [blend(lanes, *pair) for pair in zip(other.frame, self.frame)]
            self.warp.mask |= other.mask
            for segment, mask in other.parked.items():
                self._park(segment, mask)
            self.turns.clear()
            other.parked, other._resting_at = {}, _NOWHERE
            self._siblings.remove(other)
        self._resting_at = at
        yield None
        at, self._resting_at = self._resting_at, None
        return at

    def _park(self, segment: int, lanes: int) -> None:
        self.parked[segment] = self.parked.get(segment, 0) | lanes
        self._nearest = min(self._nearest, segment)

    def _resume(self, at: int) -> int:
        """The running lanes have come to `at`; go on with those that are least far."""
        parked = self.parked
        if at != _NOWHERE:
            parked[at] = parked.get(at, 0) | self.warp.mask
        elif not parked:
            return at
        at = min(parked)
        self.warp.mask = parked.pop(at)
        self._nearest = min(parked, default=_NOWHERE)
        return at

    def branch(self, condition: Lanes, then: int, otherwise: int) -> int:
        """Return the segment for the lanes that go on. `then` is the earlier one."""
        if not condition.ndim:
            return then if condition else otherwise
        mask = self.warp.mask
        taken = mask & mask_of(condition)
        if taken and taken != mask:
            self._park(otherwise, mask ^ taken)
            self.warp.mask = taken
        return then if taken else otherwise

    def leave(self) -> int:
        """End the running lanes."""
        self.warp.block.leave(self.warp, self.warp.mask)
        for sibling in self._siblings:
            if sibling._arrival:
                self.warp.device.scheduler.wake(sibling._arrival.queue)
        return _NOWHERE

    def split(self) -> None:
        """Let the parked lanes, if there are any, run on their own."""
        parked, self.parked, self._nearest = self.parked, {}, _NOWHERE
        if parked:
            self._fork(parked)

    def divide(self, segment: int, *operands: Any) -> None:
        """Before the wait that starts `segment`, part the lanes that wait for different things."""
        self.warp.mask, *others = group_lanes(self.warp.mask, *map(value_of, operands)).values()
        for lanes in others:
            self._fork({segment: lanes})

    def _fork(self, parked: dict[int, int]) -> None:
        DivergentPath(self.warp, self._program, [*self.frame], parked, self._living, self._siblings)

    def turn(self, spin: Spin) -> Waiting[None]:
        """End a turn of a loop. If it was just like the last, sleep until something changes."""
        warp, device = self.warp, self.warp.device
        count, changes, last = self.turns.get(spin, (0, -1, None))
        state = None
        if changes == device.changes:
            values = [value_of(self.frame[slot]) for slot in spin.slots]
            values += [
                warp.registers[array].data for array in spin.arrays if array in warp.registers
            ]
            state = [warp.mask, *[value.tobytes() for value in values]]
        self.turns[spin] = (count + 1, device.changes, state)
        wait, warp.polled = warp.polled or _SPINNING, None
        if state is not None and state == last:
            self.split()
            warp.site = spin.site
            yield wait._replace(queue=device.spinning, rule="endless-spin")
        elif spin.polls:
            if count == _POLLS_BEFORE_SPLIT:
                self.split()
            yield None

    def meet(
        self, instruction: Collective, execute: Callable[..., Any], operands: Sequence[Any]
    ) -> Waiting[Any]:
        """Run a `.sync` instruction, once all the lanes that it names are at it."""
        warp = self.warp
        lanes, masks = warp.mask, self._member_masks(instruction, operands)
        members = reduce(or_, masks)
        arrivals: list[_Arrival] = []
        if members & warp.alive & ~lanes:
            arrival = _Arrival(instruction, warp.site, operands, lanes, members)
            arrivals = yield from self._gather(arrival)
            if not arrivals:
                return arrival.results[0]
            for other in arrivals:
                operands = [blend(other.lanes, *pair) for pair in zip(other.operands, operands)]
                warp.mask |= other.lanes
            masks = self._member_masks(instruction, operands)
        if instruction.needs_whole_warp and warp.mask != FULL_MASK:
            absent = spell_lanes(FULL_MASK ^ warp.mask)
            warp.report("partial-warp", f"needs all 32 lanes, but the warp is without {absent}")
        if warp.order.views:
            for mask in masks:
                warp.order.meet(mask & warp.mask)
        results = execute(warp, *operands)
        if isinstance(results, GeneratorType):
            results = yield from results
        if instruction.needs_whole_warp and warp.order.views:
            warp.order.meet(warp.mask)  # Its accesses are the whole warp's, not single lanes'.
        for other in arrivals:
            other.results.append(results)
            warp.device.scheduler.wake(other.queue)
        warp.mask = lanes
        return results

    def _member_masks(self, instruction: Collective, operands: Sequence[Any]) -> list[int]:
        """Return the masks that the running lanes name."""
        warp, members = self.warp, instruction.members(*map(value_of, operands))
        groups = (
            {(members,): warp.mask} if isinstance(members, int) else group_lanes(warp.mask, members)
        )
        for (mask,), lanes in groups.items():
            if lanes & ~mask and not isinstance(members, int):
                fault = f"is run by lanes that its mask, {mask & FULL_MASK:#010x}, leaves out"
                warp.report("partial-warp", fault, "name every lane that runs it", lanes & ~mask)
        return [mask & FULL_MASK for (mask,) in groups]

    def _gather(self, arrival: _Arrival) -> Waiting[list[_Arrival]]:
        """Return all the arrivals that make up the instruction, or none if another has run it."""
        warp, segments = self.warp, self._program.segments
        elsewhere = sum([lanes for at, lanes in self.parked.items() if not segments[at].leaves])
        if arrival.instruction.is_aligned and elsewhere & arrival.members:
            fault = f"needs the whole warp together, but is missed by {spell_lanes(elsewhere)}"
            warp.report("partial-warp", fault, _CONVERGE)
        self.split()
        self._arrival = arrival
        warp.device.changed()

        def explain() -> str:
            return f"waits for {spell_lanes(self._matching(arrival)[1])}, which it names"

        while not arrival.results:
            if self._arrival:
                arrivals, absent = self._matching(arrival)
                if not absent:
                    for sibling in self._siblings:
                        if sibling._arrival in arrivals:
                            sibling._arrival = None
                    return arrivals
            yield Wait(arrival.queue, explain, _CONVERGE, "partial-warp", is_symptom=True)
        return []

    def _matching(self, arrival: _Arrival) -> tuple[list[_Arrival], int]:
        """Return the arrivals that belong with one, and the lanes that they still wait for."""
        arrivals, lanes, members = [arrival], arrival.lanes, arrival.members
        alike = [
            other
            for sibling in self._siblings
            if (other := sibling._arrival) and other.instruction == arrival.instruction
        ]
        while joining := [other for other in alike if other.lanes & members & ~lanes]:
            arrivals += joining
            for other in joining:
                lanes, members = lanes | other.lanes, members | other.members
        return arrivals, members & self.warp.alive & ~lanes
