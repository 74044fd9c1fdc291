"""`for` and `while` statements. Python runs the body once for each pass that tracing needs."""

from __future__ import annotations

import itertools
import operator
from collections import Counter, defaultdict
from collections.abc import Generator, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from math import gcd
from typing import Any

from ... import ir
from ...errors import CompileError
from ...isa.debug import Trap
from ...locations import Location
from ..context import current_trace
from ..numeric import to_ir, with_origin
from ..origins import Origin
from ..trace import Trace
from . import ranges
from .branches import Fork, not_, only_if, truth
from .carry import LoopState, Plan
from .jumps import Frame, Names, Target
from .parts import is_number
from .snapshot import Path, Snapshot

MAX_IMPLICIT_UNROLL = 1024  # The most iterations that are unrolled without being asked for.
_MAX_PASSES = 50
_MOST_CARRIED = 1024


@dataclass
class _Lessons:
    """What earlier passes learnt of a loop. An outer loop's next pass starts from them."""

    plans: defaultdict[Path, Plan] = field(default_factory=lambda: defaultdict(Plan))
    must_unroll: bool = False

    def count(self) -> int:
        return min(sum(plan.count() for plan in self.plans.values()), _MOST_CARRIED)


class Loop:
    """One execution of a loop statement. `frame` is given if it is a `while` or may jump."""

    def __init__(self, names: Names, assigned: tuple[str, ...], frame: Frame | None = None) -> None:
        self._names = names
        self._roots: list[tuple[Path, Any]] = [((), names)]
        self._assigned = assigned
        self._frame = frame

    def over(self, iterable: Any) -> Iterable[Any]:
        """Return what the `for` statement should run through."""
        self._after = self._target()
        if isinstance(iterable, ranges.range) and ir.active():
            return self._counted(iterable)
        return self._unrolled(iterable)

    def repeat(self, is_static: bool) -> Iterator[None]:
        """Yield once for each pass over a `while` statement."""
        self._after, self._exhausted = self._target(), self._target()
        if is_static or not ir.active():
            yield from self._unrolled(itertools.repeat(None))
        else:
            yield from self._passes(None, self._lessons())
        assert self._exhausted is not None
        self._exhausted.reach()

    def holds(self, test: Any) -> bool:
        """Leave a `while` on the paths where its test fails; true if any path stays."""
        frame, exhausted = self._frame, self._exhausted
        assert frame is not None
        assert exhausted is not None
        fails = truth(not_(test))
        if isinstance(fails, bool):
            if fails:
                frame.jump_to(exhausted)
            return not fails
        fork = Fork(fails, (), frame)
        frame.jump_to(exhausted)
        fork.switch()
        fork.join()
        return True

    def break_(self) -> None:
        assert self._frame is not None
        assert self._after is not None
        self._frame.jump_to(self._after)

    def continue_(self) -> None:
        assert self._frame is not None
        assert self._next is not None
        self._frame.jump_to(self._next)

    def finish(self) -> None:
        """Join the `break`s with the path through the `else` clause."""
        assert self._after is not None
        self._after.reach()

    def _target(self) -> Target | None:
        return Target(self._frame, self._roots) if self._frame else None

    def _iteration(self, item: Any) -> Iterator[Any]:
        self._next = self._target()
        yield item
        if self._next:
            self._next.reach()

    def _unrolled(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in _limited(items) if ir.active() else items:
            yield from self._iteration(item)
            if self._frame and not self._frame.running:
                return

    def _lessons(self) -> tuple[Hashable, _Lessons]:
        trace, site = current_trace(), self._names.__code__
        trace.loops_met[site] += 1
        key = (trace.loop_key, site, trace.loops_met[site])
        return key, trace.loop_plans.setdefault(key, _Lessons())

    def _counted(self, counted: ranges.range) -> Iterator[Any]:
        static = counted.static
        key, lessons = self._lessons()
        if static is None or (static and not counted.unroll_full and not lessons.must_unroll):
            yield from self._passes(counted, (key, lessons))
            if not lessons.must_unroll:
                return
        assert static is not None
        trace = current_trace()
        outer = trace.loop_key, trace.loops_met
        trace.loop_key, trace.loops_met = (key, "unrolled"), Counter()
        for number in self._unrolled(static):
            yield with_origin(counted.counter_type(number), Origin([number]))
        trace.loop_key, trace.loops_met = outer

    def _passes(
        self, counted: ranges.range | None, known: tuple[Hashable, _Lessons]
    ) -> Generator[Any]:
        """Trace the body as a loop of the IR, again and again until nothing more varies."""
        trace, frame, (key, lessons) = current_trace(), self._frame, known
        builder, location = trace.builder, Location.of_caller()
        bounds = _bounds(counted) if counted else ()
        if frame:
            frame.begin_region(trace)
        entry = Snapshot(self._roots)
        if not lessons.plans:
            self._guess(entry, lessons)
        holds_output = trace.hold_output()
        outer = trace.loop_key, trace.loops_met
        passes = 0
        # A value that is handed from slot to slot shows only one more of them in each pass.
        while (passes := passes + 1) <= _MAX_PASSES or passes <= _MAX_PASSES + lessons.count():
            checkpoint = _Checkpoint(trace, frame)
            trace.loop_key, trace.loops_met = key, Counter()
            state = LoopState(trace, entry, lessons.plans, location)
            body, counter = _begin(builder, counted, bounds)
            state.install()
            yield from self._iteration(counter)
            trace.expect_block(body)
            repeats = frame is None or frame.end_path(body)
            changes = entry.changes()
            if repeats and (error := entry.uncarried(changes)):
                if not body.can_unroll or entry.disturbance():
                    raise error
                body.must_unroll = True
            lessons.must_unroll = body.must_unroll
            again = body.must_unroll or (repeats and state.feed(changes))
            again = _drop_guesses(lessons) or again
            builder.leave()
            entry.restore(changes)
            if not again:
                if counted:
                    state.install()
                elif frame:
                    frame.stop()  # A `while` is left only by jumps.
                break
            checkpoint.roll_back()
            if lessons.must_unroll:
                break
        else:
            raise CompileError("the values that this loop changes keep changing their form")
        trace.loop_key, trace.loops_met = outer
        if frame:
            frame.end_region()
        if holds_output:
            trace.release_output()

    def _guess(self, entry: Snapshot, lessons: _Lessons) -> None:
        """Numbers that the loop's text assigns will most likely vary; that saves a pass."""
        for record in entry.records.values():
            named = len(record.path) == 1 and record.path[0] in self._assigned
            if named and record.access.is_variable and is_number(record.fields.get(None)):
                lessons.plans[*record.path, None].guess()


def _limited(items: Iterable[Any]) -> Iterator[Any]:
    """Yield the items of an unrolled loop. One that is known to be too long is not begun."""
    trace, length = current_trace(), operator.length_hint(items)
    around = trace.repetitions
    try:
        for count, item in enumerate(items, 1):
            trace.repetitions = around * max(length, count)
            if trace.repetitions > ranges.MAX_UNROLLED:
                nest = ", with those around it," if around > 1 else ""
                raise CompileError(
                    f"this loop{nest} unrolls into more than {ranges.MAX_UNROLLED:,} iterations",
                    "use a run-time loop: range without unroll_full, or while without const_expr; "
                    "a loop is also unrolled if it indexes a register tensor",
                )
            yield item
    finally:
        trace.repetitions = around


def _drop_guesses(lessons: _Lessons) -> bool:
    """Forget the guesses that a pass did not confirm, so that those slots are static again."""
    wrong = [plan for plan in lessons.plans.values() if plan.is_guess]
    for plan in wrong:
        plan.is_guess, plan.divisibility = False, 0
    return bool(wrong)


def _bounds(counted: ranges.range) -> tuple[ir.Value, ...]:
    with only_if(counted.bounds[2] == 0):
        Trap("the step of a range is zero")()
    return tuple([to_ir(bound, counted.counter_type) for bound in counted.bounds])


def _begin(
    builder: ir.Builder, counted: ranges.range | None, bounds: tuple[ir.Value, ...]
) -> tuple[ir.Block, Any]:
    """Emit a loop and enter its body. Return the body, and the counter if there is one."""
    op = builder.emit(ir.For(bounds[0].type, counted.unroll) if counted else ir.Loop(), bounds)
    body = builder.add_block(op)
    builder.enter(body)
    if counted is None:
        return body, None
    static = counted.static
    body.can_unroll = static is not None and len(static) <= MAX_IMPLICIT_UNROLL
    start, stop, step = bounds
    counter = ir.Value(start.type, body, op, "i")
    low = start.low if step.low >= 0 else min(start.low, stop.low + 1)
    high = start.high if step.high <= 0 else max(start.low, stop.high - 1)
    if step.low < 0 < step.high:
        high = max(high, start.high)
    counter.learn(ir.Facts(gcd(start.divisibility, step.divisibility), low, high))
    op.results = (counter,)
    return body, with_origin(counted.counter_type.wrap(counter), Origin([0]))


class _Checkpoint:
    """What a pass that is thrown away must not leave behind."""

    def __init__(self, trace: Trace, frame: Frame | None) -> None:
        self._trace = trace
        function = trace.builder.function
        lists: list[list[Any]] = [trace.watched]
        lists += [target.outcomes for target in frame.targets] if frame else []
        lists += [trace.output.texts] if trace.output else []
        if isinstance(function, ir.Kernel):
            lists += function.shared_buffers, function.shared_allocations
            self._shared_bytes = function.shared_bytes
        self._lengths = [(items, len(items)) for items in lists]

    def roll_back(self) -> None:
        builder = self._trace.builder
        # What came before the loop itself may be in use elsewhere; pruning removes the rest.
        builder.block.ops.pop()
        for items, length in self._lengths:
            del items[length:]
        if isinstance(builder.function, ir.Kernel):
            builder.function.shared_bytes = self._shared_bytes
