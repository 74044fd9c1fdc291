"""Calls of a host function whose signature has been met before, which go straight to the launch."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

from ...runtime import PreparedLaunch, launch_after
from ...runtime.frameworks import framework_for, needs_ordering
from ...runtime.plan_cache import known_by_identity, plans, signature
from ..watching import Guard
from .ties import Match, Ties


class Miss(NamedTuple):
    """A call for which `repeat` gave `key`. Its launch will be repeated while `guard` holds."""

    calls: Calls
    key: Hashable
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    match: Match
    guard: Guard | None


class Prepared(NamedTuple):
    """A checked call: its launch, the values that it gave that, and their ties to its signature."""

    launch: PreparedLaunch
    device: int
    bound: list[Any]
    ties: Ties


class _Call:
    """What launches the calls of one signature. It keeps no array alive."""

    __slots__ = (
        "__weakref__", "constants", "device", "guard", "kept", "launch", "needs_ordering", "pick",
        "written",
    )  # fmt: skip

    def __init__(
        self, prepared: Prepared, count: int, owners: list[Any], guard: Guard | None, kept: object
    ) -> None:
        self.launch, self.device, bound, ties = prepared
        self.guard = guard
        self.kept = kept  # What the signature knows by identity.
        marks = [(at, framework_for(owners[at])) for at in ties.written]
        self.written = [(at, framework.mark_written) for at, framework in marks if framework]
        self.needs_ordering = any(map(needs_ordering, owners))
        self.constants = [number for number, at in zip(bound, ties.sources) if at is None]
        after = iter(range(count, count + len(self.constants)))
        places = [next(after) if at is None else at for at in ties.sources]
        self.pick = None if places == list(range(count + len(self.constants))) else _picker(places)


class _Entry:
    """What the cache holds. The function owns the call, so that the two are freed together.

    If some values are compiled in, the entry has only `pins`, which give the key of another.
    """

    __slots__ = ("__weakref__", "call", "pinned", "pins")

    call: Callable[[], _Call | None]
    pinned: list[int]
    pins: Callable[[list[Any]], Hashable] | None


class Calls:
    """One function's entries in the cache of plans."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Have every call be checked again."""
        self._name = object()
        self._calls: WeakKeyDictionary[_Entry, _Call] = WeakKeyDictionary()

    def repeat(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable | None:
        """Launch and return None if a call like this one is known, and else return its key."""
        values: list[Any] = []
        owners: list[Any] = []
        key = self._key(args, kwargs, values, owners)
        entry = plans.get(key)
        if entry is not None and entry.pins is not None:
            entry = plans.get((entry, entry.pins(values)))
        call = None if entry is None else entry.call()
        if call is None or not (call.guard is None or call.guard.holds()):
            return key
        if call.constants:
            values += call.constants
        given = values if call.pick is None else call.pick(values)
        if call.needs_ordering:
            launch_after(call.launch, given, owners, call.device)
        else:
            call.launch(given)
        for at, mark_written in call.written:
            mark_written(owners[at])
        return None

    def _key(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], values: list[Any], owners: list[Any]
    ) -> Hashable:
        if kwargs:
            return self._name, signature((*args, *kwargs.values()), values, owners), *kwargs
        return self._name, signature(args, values, owners)

    def add(self, miss: Miss, prepared: Prepared) -> None:
        """Keep the launch of a call that has been checked."""
        _, key, args, kwargs, _, guard = miss
        if guard is not None and guard.unwatched:
            return
        values: list[Any] = []
        owners: list[Any] = []
        if self._key(args, kwargs, values, owners) != key:  # Tracing has changed an argument.
            return
        if pinned := prepared.ties.pinned:
            first = plans.get(key)
            if first is None or first.pins is None or first.pinned != pinned:
                first = _Entry()
                first.pins, first.pinned = _pins(pinned, values), pinned
                plans.put(key, first)
            key = first, first.pins(values)
        kept = known_by_identity((*args, *kwargs.values()))
        entry = _Entry()
        call = self._calls[entry] = _Call(prepared, len(values), owners, guard, kept)
        entry.call, entry.pins = ref(call), None
        plans.put(key, entry)


def _picker(places: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def _pins(places: list[int], values: list[Any]) -> Callable[[list[Any]], Hashable]:
    pick = itemgetter(*places)
    if any(isinstance(values[at], float) for at in places):
        return lambda values: repr(pick(values))  # It tells 0.0 from -0.0, and NaN equals NaN.
    return pick
