"""Spans of a timeline, and how they are written in the Trace Event format that Perfetto opens."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from ..checks.clocks import Agent
from ..checks.reports import Site
from ..lanes import spell_lanes

_CAVEAT = "order, not time"

_Event = dict[str, Any]


class Kind(Enum):
    """What a span is."""

    LAUNCH = "launch"
    WARP = "warp"
    PHASE = "mbarrier"
    FLIGHT = "in flight"


class Track(NamedTuple):
    """A line of the picture. They are shown in the order of these fields."""

    block: tuple[int, ...]
    is_barrier: bool
    position: int
    name: str


@dataclass(eq=False, slots=True)
class Span:
    """Something that `agent` began, `count` times in a row. `end` is 0 until it ends.

    It lies on the agent's track, unless it has one of its own.
    """

    kind: Kind
    name: str
    start: int
    agent: Agent | None = None
    site: Site | None = None
    lanes: int = 0
    end: int = 0
    count: int = 1
    track: Track | None = None
    details: dict[str, Any] = field(default_factory=dict)

    def repeats(self, other: Span) -> bool:
        """Whether this follows straight on from the same instruction at the same line."""
        return (
            (self.start, self.agent, self.name, self.lanes, self.details)
            == (other.end, other.agent, other.name, other.lanes, other.details)
        ) and str(self.site) == str(other.site)


def write_trace(path: str | os.PathLike[str], spans: Sequence[Span], left_out: int) -> None:
    """Write spans as a process for each CTA, with a thread for each warp and mbarrier."""
    blocks: dict[tuple[int, ...], list[Span]] = {(): []}
    for span in spans:
        blocks.setdefault(_track(span).block, []).append(span)
    launches = "launches" + (f" (the first {left_out:,} spans are left out)" if left_out else "")
    events = (
        event | {"pid": number}
        for number, block in enumerate(sorted(blocks), 1)
        for event in _process(f"block {block}" if block else launches, number, blocks[block])
    )
    with open(path, "w", encoding="utf-8") as file:
        file.write('{"traceEvents": [')
        for number, event in enumerate(events):
            file.write(f"{',' if number else ''}\n{json.dumps(event)}")
        file.write("\n]}\n")


def _process(name: str, number: int, spans: Sequence[Span]) -> Iterator[_Event]:
    yield from _metadata("process", f"{name}: {_CAVEAT}", number)
    tracks: dict[Track, list[Span]] = {}
    for serial, span in enumerate(spans):
        if span.kind is Kind.FLIGHT:  # These overlap freely, and Perfetto stacks them by name.
            event = _event(span) | {"id2": {"local": serial}}
            yield event | {"ph": "b"}
            yield event | {"ph": "e", "ts": span.end, "args": {}}
        else:
            tracks.setdefault(_track(span), []).append(span)
    rows = [(key.name, row) for key in sorted(tracks) for row in _nested_rows(tracks[key])]
    for position, (track, row) in enumerate(rows, 1):
        thread = {"tid": 1000 * number + position}  # Perfetto takes these to be unique.
        yield from (event | thread for event in _metadata("thread", track, position))
        yield from (
            _event(span) | thread | {"ph": "X", "dur": span.end - span.start} for span in row
        )


def _track(span: Span) -> Track:
    agent = span.agent
    if agent is None:
        return Track((), False, 0, "kernel")
    return span.track or Track(agent.block, False, agent.index, f"warp {agent.index}{agent.label}")


def _nested_rows(spans: Sequence[Span]) -> list[list[Span]]:
    """The spans of a row must nest. Those of a warp don't, where its lanes have parted."""
    rows: list[tuple[list[Span], list[Span]]] = []  # Each with those of its spans that are open.
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        for _, around in rows:
            while around and around[-1].end <= span.start:
                around.pop()
        free = [row for row in rows if not row[1] or span.end <= row[1][-1].end]
        if not free:
            rows.append(([], []))
        for part in free[0] if free else rows[-1]:
            part.append(span)
    return [row for row, _ in rows]


def _metadata(what: str, name: str, position: int) -> Iterator[_Event]:
    yield {"ph": "M", "name": f"{what}_name", "args": {"name": name}}
    yield {"ph": "M", "name": f"{what}_sort_index", "args": {"sort_index": position}}


def _event(span: Span) -> _Event:
    details = dict(span.details)
    if location := span.site.location if span.site else None:
        details |= {"line": str(location), "source": location.text}
    if span.lanes:
        details["who"] = f"{span.agent}, {spell_lanes(span.lanes)}"
    if span.count > 1:
        details["times"] = span.count
    return {"name": span.name, "cat": span.kind.value, "ts": span.start, "args": details}
