"""The readings that become a guard, and whether the trace wrote each place before it read it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Hashable
from typing import Any

from ...locations import Location
from .guard import Contents, Guard, Reading, Unwatched
from .kinds import is_constant


class Ledger:
    """What one trace has read so far. Each place has a key, and only its first reading counts."""

    def __init__(self) -> None:
        self.unwatched: Unwatched | None = None
        self._slots: dict[Hashable, Reading] = {}
        self._probes: dict[Hashable, Reading] = {}
        self._contents: list[Contents] = []
        self._written: dict[Hashable, Reading] = {}  # With what was there before.
        self._memos: set[Hashable] = set()
        self._sizes: dict[int, Reading] = {}

    def slot(self, key: Hashable, name: str, read: Callable[[], object]) -> tuple[Any, bool]:
        """Read a place that holds an object. Also say whether that was there before the trace."""
        value = read()
        written = self._written.get(key)
        if key not in self._slots and (written is None or written.value is value):
            self._slots[key] = Reading(name, read, value)
        return value, key in self._slots and self._slots[key].value is value

    def write(self, key: Hashable, name: str, read: Callable[[], object]) -> None:
        """Note that a place is about to be assigned."""
        if key not in self._written:
            self._written[key] = Reading(name, read, read())

    def memo(self, key: Hashable) -> None:
        """Let the trace fill a slot with a constant, which a later trace would only read."""
        self._memos.add(key)

    def grow(self, container: Collection[object]) -> None:
        """Note that items are about to be added. That matters only if the trace then reads any."""
        size = Reading(f"a {type(container).__name__}", container.__len__, len(container))
        self._sizes.setdefault(id(container), size)

    def look_into(self, container: object) -> None:
        """Note that some items of a container are read."""
        if size := self._sizes.get(id(container)):
            self._probes[id(container), len] = size

    def probe(self, key: Hashable, name: str, read: Callable[[], object]) -> Any:
        """Read something whose values are compared by `==`."""
        if key not in self._probes:
            self._probes[key] = Reading(name, read, read())
        return self._probes[key].value

    def contents(self, name: str, view: Collection[object]) -> tuple[object, ...]:
        """Read all the items of a container."""
        self.look_into(view)
        self._contents.append(Contents(name, view, tuple(view)))
        return self._contents[-1].items

    def give_up(self, name: str) -> None:
        """Note that the trace uses something that can't be watched."""
        self.unwatched = self.unwatched or Unwatched(name, Location.of_caller())

    def guard(self) -> Guard:
        """Return what holds only if tracing again would read the same, and change nothing."""
        slots = dict(self._slots)
        for key in self._memos:
            if is_constant(now := slots[key].read()):
                slots[key] = slots[key]._replace(value=now)
        for key, written in self._written.items():
            if key not in slots:
                with contextlib.suppress(ValueError):  # A variable that has been deleted.
                    slots[key] = written._replace(value=written.read())
        return Guard([*slots.values()], [*self._probes.values()], self._contents, self.unwatched)

    def guard_of_inputs(self) -> Guard:
        """Return what holds while all that the trace read, and left alone, stays the same."""
        return Guard(
            [
                slot
                for key, slot in self._slots.items()
                if key not in self._written and Guard(slots=[slot]).holds()
            ],
            [probe for probe in self._probes.values() if Guard(probes=[probe]).holds()],
            [each for each in self._contents if Guard(contents=[each]).holds()],
        )
