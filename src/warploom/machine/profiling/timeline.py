"""Records the order in which warps, mbarriers and asynchronous work go on."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING

from ...errors import SimulationError
from ..checks.clocks import Agent, Origin
from ..checks.reports import Site
from .trace_events import Kind, Span, Track, write_trace

if TYPE_CHECKING:
    from ..checks.history import AsyncAccess
    from ..sync.mbarrier import Mbarrier, Phase
    from ..warp import Warp

MOST_SPANS = 200_000
_MARK_SHARE = 20  # A mark at the end is this many times shorter than its launch, to be seen.


@dataclass(slots=True)
class _Running:
    """An instruction that has begun, and what it has touched."""

    span: Span
    accesses: list[AsyncAccess] = field(default_factory=list)
    barriers: dict[Mbarrier, None] = field(default_factory=dict)


class Timeline:
    """Collects what happens in every launch whose options hold it, for Perfetto to show.

    Its clock counts instructions, whichever warp runs them: it shows order, and not time.
    Only the last `MOST_SPANS` spans are kept, since a fault comes at the end.
    """

    def __init__(self) -> None:
        self._spans: deque[Span] = deque(maxlen=MOST_SPANS)
        self._launches: list[Span] = []
        self._clock = self._count = 0
        self._forget_launch()

    def _forget_launch(self) -> None:
        self._running: dict[Agent, _Running] = {}
        self._activities: dict[Agent, Span] = {}
        self._phases: dict[Phase, Span] = {}
        self._watched: dict[Origin, dict[Span, Callable[[], bool]]] = {}
        self._last_seen: dict[Origin, int] = {}
        self._marks: list[Span] = []
        # The last instruction to end, and the work that it started.
        self._latest: tuple[Span | None, Span | None] = None, None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file in the Trace Event format."""
        spans = [span for span in (*self._launches, *self._spans) if span.end > span.start]
        write_trace(path, spans, self._count - len(self._spans))

    @contextmanager
    def launch(self, name: str, **details: object) -> Iterator[None]:
        """Record a launch, and the report that it ends in, if any."""
        span = Span(Kind.LAUNCH, name, self._clock, details=details)
        self._launches.append(span)
        try:
            yield
        except Exception as error:
            span.name += f": {_name_of(error)}"
            span.details["report"] = str(error)
            raise
        finally:
            self._finish(span)

    @contextmanager
    def instruction(self, warp: Warp) -> Iterator[None]:
        """Record the instruction at `warp.site`. Other warps may run while it waits."""
        agent = warp.agent
        self._follow_activity(warp)
        span = self._add(Kind.WARP, warp.site.name, agent, warp.site, warp.mask)
        running = self._running[agent] = _Running(span)
        self._clock += 1
        try:
            yield
        except Exception as error:
            self.mark(warp, warp.site, span.lanes, _name_of(error), str(error))
            raise
        self._end(running)

    def note_access(self, warp: Warp, access: AsyncAccess) -> None:
        """Note that the running instruction has started asynchronous work."""
        if running := self._running.get(warp.agent):
            running.accesses.append(access)

    def note_barrier(self, warp: Warp, barrier: Mbarrier) -> None:
        """Note that the running instruction uses an mbarrier. A phase shows from its first use."""
        if running := self._running.get(warp.agent):
            running.barriers[barrier] = None
            running.span.details["barrier"] = "; ".join(map(str, running.barriers))
        phase = barrier.phase
        if phase not in self._phases:
            span = self._phases[phase] = self._add(Kind.PHASE, f"phase {phase.number}", warp.agent)
            span.start -= 1
            span.track = _track_of(barrier)
            self._watch(span, partial(self._has_ended, barrier, phase))

    def mark(self, warp: Warp, site: Site, lanes: int, name: str, report: str) -> None:
        """Show, at the end of a launch that fails, what has become of some lanes."""
        span = Span(Kind.WARP, name, 0, warp.agent, site, lanes, details={"report": report})
        self._marks.append(span)

    def _add(
        self, kind: Kind, name: str, agent: Agent, site: Site | None = None, lanes: int = 0
    ) -> Span:
        span = Span(kind, name, self._clock, agent, site, lanes)
        self._spans.append(span)
        self._count += 1
        return span

    def _follow_activity(self, warp: Warp) -> None:
        """Put the instructions of a call of work under one span."""
        name = warp.activity.removeprefix(", in ")
        if not name:
            self._activities.pop(warp.agent, None)
        elif warp.agent not in self._activities or self._activities[warp.agent].name != name:
            self._activities[warp.agent] = self._add(Kind.WARP, name, warp.agent)

    def _end(self, running: _Running) -> None:
        span, agent = running.span, running.span.agent
        assert agent is not None
        self._running.pop(agent, None)
        span.end = self._clock
        before, flight = self._latest
        if before and self._spans[-1] is span and span.repeats(before):
            self._spans.pop()
            self._count -= 1
            before.count += 1
            self._clock = span.start
        else:
            before, flight = span, None
        if running.accesses:
            if flight is None:
                flight = self._add(Kind.FLIGHT, span.name, agent, span.site, span.lanes)
                flight.start, flight.details = span.start, span.details
            flight.count = before.count
            self._watch(flight, lambda: any(map(_is_awaited, running.accesses)))
        self._latest = before, flight
        if activity := self._activities.get(agent):
            activity.end = self._clock
        self._last_seen[agent.origin] = self._clock
        watched = self._watched.get(agent.origin, {})
        for ended in [each for each, has_ended in watched.items() if has_ended()]:
            ended.end = self._clock
            del watched[ended]

    def _watch(self, span: Span, has_ended: Callable[[], bool]) -> None:
        """Have a span end after the first instruction of its cluster at which a test holds."""
        assert span.agent is not None
        self._watched.setdefault(span.agent.origin, {})[span] = has_ended

    def _has_ended(self, barrier: Mbarrier, phase: Phase) -> bool:
        if barrier.phase is not phase:
            self._phases.pop(phase).details["counted"] = phase.counts
        return barrier.phase is not phase

    def _finish(self, launch: Span) -> None:
        for origin, watched in self._watched.items():
            for span, has_ended in watched.items():
                span.end = self._last_seen.get(origin, 0) if origin.has_ended else self._clock
                span.end = max(span.end, span.start + 1)
                if not has_ended():
                    span.name += ", not ended" if span.kind is Kind.PHASE else ", not waited for"
        for phase, span in self._phases.items():
            span.details["counted"] = phase.counts
            if not (self._marks or phase.arrivers or phase.sent):
                span.end = span.start  # It was only in the way of a wait for the phase before.
        for agent in self._running.keys() & self._activities.keys():
            self._activities[agent].end = self._clock
        for span in takewhile(lambda span: span.start >= launch.start, reversed(self._spans)):
            span.end = span.end or self._clock
        length = max((self._clock - launch.start) // _MARK_SHARE, 1)
        for span in self._marks:
            span.start, span.end = self._clock, self._clock + length
        self._spans += self._marks
        self._count += len(self._marks)
        self._clock = launch.end = self._clock + (length if self._marks else 1)
        self._forget_launch()


def _track_of(barrier: Mbarrier) -> Track:
    shared = barrier.shared
    offset, buffer = barrier.address - shared.address, shared.buffer_at(barrier.address)
    name = f"{buffer.name} + {offset - buffer.offset}" if buffer else f"at {offset}"
    return Track(shared.block.index, True, offset, f"mbarrier {name}")


def _name_of(error: Exception) -> str:
    return error.rule if isinstance(error, SimulationError) else type(error).__name__


def _is_awaited(access: AsyncAccess) -> bool:
    return bool(access.waits) or any(signal.is_seen for _, signal in access.signals)
