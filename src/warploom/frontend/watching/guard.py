"""Notices when something that a trace read has changed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import chain
from operator import call, is_
from typing import NamedTuple

from ...locations import Location
from ..calling.constants import static_key
from .kinds import is_constant


class Reading(NamedTuple):
    """Something that can be read again, and what it gave."""

    name: str
    read: Callable[[], object]
    value: object


class Contents(NamedTuple):
    """A container, or a live view of one, and the items that it had."""

    name: str
    view: Collection[object]
    items: tuple[object, ...]


class Unwatched(NamedTuple):
    """Something that a trace used, and whose changes can't be noticed."""

    name: str
    location: Location | None = None


class Guard:
    """All that one trace read, as lists that Python compares without running any bytecode.

    `slots` and `contents` must give the same objects, or equal constants, and `probes` equal
    values. With something `unwatched`, the guard never holds.
    """

    def __init__(
        self,
        slots: Sequence[Reading] = (),
        probes: Sequence[Reading] = (),
        contents: Sequence[Contents] = (),
        unwatched: Unwatched | None = None,
    ) -> None:
        self.unwatched = unwatched
        self._parts = slots, probes, contents
        self._slots = [slot.read for slot in slots]
        self._views = [each.view for each in contents]
        self._objects = [slot.value for slot in slots]
        self._objects += [item for each in contents for item in each.items]
        self._probes = [probe.read for probe in probes]
        self._probes += [partial(len, view) for view in self._views]
        self._states = [probe.value for probe in probes] + [len(each.items) for each in contents]

    def holds(self) -> bool:
        """Whether everything is as it was."""
        if self.unwatched:
            return False
        try:
            if self._probes and list(map(call, self._probes)) != self._states:
                return False
            now = self._read() if self._views else map(call, self._slots)
            return all(map(is_, now, self._objects)) or self._accept_equal_constants()
        except Exception:  # What could be read then is no longer there.
            return False

    def changed(self) -> list[str]:
        """Return the names of what is no longer as it was."""
        slots, probes, contents = self._parts
        names = [slot.name for slot in slots if not Guard(slots=[slot]).holds()]
        names += [probe.name for probe in probes if not Guard(probes=[probe]).holds()]
        return names + [each.name for each in contents if not Guard(contents=[each]).holds()]

    def _read(self) -> Iterator[object]:
        return chain(map(call, self._slots), *self._views)

    def _accept_equal_constants(self) -> bool:
        now = list(self._read())
        if not all(map(_is_same, now, self._objects)):
            return False
        self._objects = now
        return True


def _is_same(new: object, old: object) -> bool:
    if new is old:
        return True
    return is_constant(new) and is_constant(old) and static_key(new) == static_key(old)
