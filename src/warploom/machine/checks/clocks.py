"""Vector clocks: what each lane knows to have happened before it.

The lanes of a warp count time together, and an access is stamped with that time. A clock has an
entry for every thread of its cluster. Threads of other clusters appear in it only once they have
released something through global memory.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from ...hw.warp import FULL_MASK, WARP_SIZE
from ..lanes import flags_of, mask_of


class Row(IntEnum):
    """The rows of a clock. All but the first tell what is known to be behind a kind of fence."""

    ORDER = 0
    SHARED_PROXY = 1
    GLOBAL_PROXY = 2
    TENSOR_MAP = 3
    BARRIER_INIT = 4
    CLUSTER_FENCE = 5
    DEVICE_FENCE = 6


@dataclass(eq=False, slots=True)
class Origin:
    """A cluster, as history remembers it."""

    warps: int
    has_ended: bool = False
    has_released: bool = False


@dataclass(eq=False, slots=True)
class Agent:
    """A warp, as history remembers it: number `index` in its CTA, and `slot` in its cluster."""

    origin: Origin
    block: tuple[int, int, int]
    index: int
    slot: int
    label: str = ""  # What the program says that the warp is doing, ready to be appended.

    def __str__(self) -> str:
        return f"block {self.block}, warp {self.index}{self.label}"


@dataclass(eq=False, slots=True)
class Export:
    """What a cluster has released to the others: a row for order, and one for the async proxy."""

    rows: Any


Exports = dict[Origin, Export]


def merge_exports(a: Exports, b: Exports) -> Exports:
    """Return all that two sets of exports say. Neither is changed."""
    if len(a) < len(b):
        a, b = b, a
    if a is b or not (news := b.items() - a.items()):
        return a
    merged = a.copy()
    for origin, export in news:
        known = a.get(origin)
        merged[origin] = Export(np.maximum(known.rows, export.rows)) if known else export
    return merged


class Clock:
    """A vector clock. It is never changed once it is shared.

    `local` is indexed by row, warp and lane. `fenced_remote` is `remote` as of a proxy fence.
    """

    __slots__ = ("_relaxed", "fenced_remote", "local", "remote")

    def __init__(self, local: Any, remote: Exports, fenced_remote: Exports) -> None:
        self.local = local
        self.remote = remote
        self.fenced_remote = fenced_remote
        self._relaxed: Clock | None = None

    def join(self, other: Clock) -> Clock:
        """Return all that either clock knows."""
        if other is self or other is NOTHING:
            return self
        if self is NOTHING:
            return other
        if self.local is None or other.local is None:
            local = other.local if self.local is None else self.local
        else:
            local = np.maximum(self.local, other.local)
        remote = merge_exports(self.remote, other.remote)
        return Clock(local, remote, merge_exports(self.fenced_remote, other.fenced_remote))

    @property
    def relaxed(self) -> Clock:
        """What a relaxed write passes on: only what has been released by a fence."""
        if self._relaxed is None:
            local = self.local
            if local is not None and local[Row.BARRIER_INIT :].any():
                local = local.copy()
                local[Row.ORDER] = local[Row.CLUSTER_FENCE]
            else:
                local = None
            is_empty = local is None and not self.remote
            self._relaxed = NOTHING if is_empty else Clock(local, self.remote, self.fenced_remote)
        return self._relaxed

    def exports(self, origin: Origin, row: Row) -> Exports:
        """Return what other clusters learn from this clock of `origin`, with `row` as the order."""
        if self.local is None or not self.local[row].any():
            return self.remote
        origin.has_released = True
        return merge_exports(self.remote, {origin: Export(self.local[[row, Row.GLOBAL_PROXY]])})

    def known_lanes(self, home: Origin, agent: Agent, time: int, row: Row) -> int:
        """Return the lanes of `agent` whose `time` is known to this clock of the cluster `home`."""
        known = 0
        if agent.origin is home and self.local is not None:
            known = mask_of(self.local[row, agent.slot] >= time)
        if export := self.remote.get(agent.origin):
            times = export.rows[1 if row is Row.GLOBAL_PROXY else 0]
            known |= mask_of(times[agent.slot] >= time)
            if row is Row.GLOBAL_PROXY and (export := self.fenced_remote.get(agent.origin)):
                known |= mask_of(export.rows[0, agent.slot] >= time)
        return known


NOTHING = Clock(None, {}, {})


class Release:
    """Gathers what arriving lanes have done and know, for those who will acquire it."""

    __slots__ = ("_clocks", "_stamps")

    def __init__(self, *clocks: Clock) -> None:
        self._clocks = dict.fromkeys(clocks)
        self._stamps: list[tuple[Agent, int, int, int]] = []

    def add(self, order: Order, mask: int, relaxed: bool = False) -> Release:
        """Take in the lanes of `mask`."""
        for lanes, clock in order.views:
            if lanes & mask:
                self._clocks[clock.relaxed if relaxed else clock] = None
        if order.views and not relaxed:
            self._stamps.append((order.agent, mask, order.time, order.met))
            order.time += 1
        return self

    def include(self, clock: Clock) -> None:
        self._clocks[clock] = None

    def clock(self) -> Clock:
        """Return all that has been gathered."""
        joined = NOTHING
        for clock in self._clocks:
            joined = joined.join(clock)
        if self._stamps:
            shape = (len(Row), self._stamps[0][0].origin.warps, WARP_SIZE)
            local = np.zeros(shape, np.int32) if joined.local is None else joined.local.copy()
            for agent, mask, time, met in self._stamps:
                times = local[Row.ORDER, agent.slot]
                stamp = time if mask == FULL_MASK else np.where(flags_of(mask), time, met)
                np.maximum(times, stamp, out=times)
            joined = Clock(local, joined.remote, joined.fenced_remote)
        self._clocks, self._stamps = {joined: None}, []
        return joined


class Order:
    """What the lanes of one warp know.

    `views` divides them into groups that know the same; it is empty if nothing is being checked.
    Every lane also knows what it has done itself, and what the others did until they last `met`.
    """

    __slots__ = ("agent", "alive", "met", "time", "views")

    def __init__(self, agent: Agent, alive: int, check: bool) -> None:
        self.agent = agent
        self.alive = alive
        self.time = 1
        self.met = 0
        self.views: list[tuple[int, Clock]] = [(FULL_MASK, NOTHING)] if check else []

    def meet(self, mask: int) -> None:
        """Order all that these lanes have done before all that they will do."""
        if self.alive & ~mask:
            if mask & mask - 1:
                self.acquire(mask, Release().add(self, mask).clock())
            return
        if len(self.views) > 1:
            self.adopt(Release(*[clock for _, clock in self.views]).clock())
        self.met = self.time
        self.time += 1

    def adopt(self, clock: Clock) -> None:
        """Give every lane a clock that includes all that any of them knows."""
        if self.views:
            self.views = [(FULL_MASK, clock)]

    def acquire(self, mask: int, clock: Clock) -> None:
        """Let the lanes of `mask` know what a clock does."""
        if clock is not NOTHING:
            others = self._without(mask)
            joined = [
                (lanes & mask, known.join(clock)) for lanes, known in self.views if lanes & mask
            ]
            self.views = others + joined

    def fence(self, mask: int, *rows: Row) -> None:
        """Put all that these lanes have done or know of behind fences."""
        views = self._without(mask)
        for lanes, _ in self.views:
            if lanes & mask:
                clock = Release().add(self, lanes & mask).clock()
                for row in rows:
                    np.maximum(clock.local[row], clock.local[Row.ORDER], out=clock.local[row])
                if Row.GLOBAL_PROXY in rows:
                    clock.fenced_remote = clock.remote
                views.append((lanes & mask, clock))
        self.views = views

    def _without(self, mask: int) -> list[tuple[int, Clock]]:
        staying = self.alive & ~mask
        return [(lanes & staying, clock) for lanes, clock in self.views if lanes & staying]

    def known_lanes(self, clock: Clock, agent: Agent, time: int, row: Row = Row.ORDER) -> int:
        """Return the lanes of `agent` whose `time` is known to all the lanes that have `clock`."""
        if agent is self.agent and time <= self.met and row is Row.ORDER:
            return FULL_MASK
        return clock.known_lanes(self.agent.origin, agent, time, row)

    def ignorant(self, mask: int, agent: Agent, lanes: int, time: int, row: Row = Row.ORDER) -> int:
        """Return the lanes of `mask` that know the `time` of none of `agent`'s `lanes`."""
        if agent is self.agent and row is Row.ORDER:
            mask &= ~lanes
        ignorant = 0
        for group, clock in self.views:
            if group & mask and not self.known_lanes(clock, agent, time, row) & lanes:
                ignorant |= group & mask
        return ignorant


class Completion:
    """The end of asynchronous work, which is known to whoever knows that a lane has seen it.

    Seeing the `later` completion implies this one.
    """

    __slots__ = ("later", "witnesses")

    def __init__(self) -> None:
        self.witnesses: dict[tuple[Agent, int], int] = {}
        self.later: Completion | None = None

    def witness(self, order: Order, mask: int) -> bool:
        """Note that lanes see it now. Returns whether that is news."""
        is_news = (order.agent, mask) not in self.witnesses
        if is_news:
            self.witnesses[order.agent, mask] = order.time
        return is_news

    @property
    def is_seen(self) -> bool:
        """Whether any lane has seen it, or a later one."""
        completion: Completion | None = self
        while completion is not None and not completion.witnesses:
            completion = completion.later
        return completion is not None

    def ignorant(self, order: Order, mask: int) -> int:
        """Return the lanes of `mask` that don't know of it."""
        completion: Completion | None = self
        while completion is not None and (order.agent, FULL_MASK) not in completion.witnesses:
            for (agent, lanes), time in completion.witnesses.items():
                if not (mask := order.ignorant(mask, agent, lanes, time)):
                    return 0
            completion = completion.later
        return mask if completion is None else 0
