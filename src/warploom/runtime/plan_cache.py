"""The signature of a call's arguments, and the cache from signatures to prepared launches.

A signature holds what decides how a call is launched: layouts, alignments, types and constants.
Addresses, numbers and streams are given apart, as the call's values.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import Enum
from threading import RLock
from typing import Any, TypeAlias

import numpy as np

from .frameworks import framework_for, framework_of_class, has_own_interface
from .frameworks.pytorch import is_torch_dtype_class, read_torch
from .streams import is_stream, stream_handle

__all__ = [
    "PlanCache", "Reader", "known_by_identity", "plans", "read_torch", "register_reader",
    "register_readers", "signature",
]  # fmt: skip

#: Returns an argument's part of a signature, and appends to the call's values and owners.
Reader: TypeAlias = Callable[[Any, list[Any], list[Any]], Hashable]

_REMEMBERED_CALLS = 4096
_REMEMBERED_CLASSES = 1024


def signature(
    arguments: Iterable[Any], values: list[Any], owners: list[Any]
) -> tuple[Hashable, ...]:
    """Return an item for each argument. Append their values, and the owner of each array.

    An object of a class that has no reader is known by its identity.
    """
    items = []
    for each in arguments:
        items.append(_readers[type(each)](each, values, owners))
    return tuple(items)


def register_reader(cls: type, reader: Reader) -> None:
    """Say how the objects of a class and its subclasses are read. A reader may call `signature`."""
    _registered[cls] = reader
    _readers.clear()


def register_readers(find: Callable[[type], Reader | None]) -> None:
    """Add a function that gives the readers of classes which would be known by identity."""
    _finders.append(find)
    _readers.clear()


class _Owners(list[Any]):
    """The owners of a call that is read in order to learn what it knows by identity."""

    def __init__(self) -> None:
        self.identified: list[Any] = []


def known_by_identity(arguments: Sequence[Any]) -> list[Any]:
    """Return the objects that must be kept alive for a signature to stay their own."""
    owners = _Owners()
    signature(arguments, [], owners)
    return owners.identified


def _read_unknown(thing: Any, values: list[Any], owners: list[Any]) -> Hashable:
    if has_own_interface(thing) and (framework := framework_for(thing)):
        return framework.read(thing, values, owners)
    if type(owners) is _Owners:
        owners.identified.append(thing)
    return id(thing)


def _read_integer(number: int, values: list[Any], owners: list[Any]) -> Hashable:
    values.append(number)
    if -0x8000_0000 <= number <= 0x7FFF_FFFF:
        return "Int32"
    return "Int64" if -(1 << 63) <= number < 1 << 63 else "wider"


def _read_number(number: float, values: list[Any], owners: list[Any]) -> Hashable:
    values.append(number)
    return type(number).__name__


def _read_numpy_number(number: np.generic, values: list[Any], owners: list[Any]) -> Hashable:
    return type(number).__name__, signature([number.item()], values, owners)


def _read_constant(constant: Hashable, values: list[Any], owners: list[Any]) -> Hashable:
    return type(constant), constant


def _read_none(none: None, values: list[Any], owners: list[Any]) -> Hashable:
    return None


def _read_items(items: Iterable[Any], values: list[Any], owners: list[Any]) -> Hashable:
    return type(items), signature(items, values, owners)


def _read_subclassed_items(items: Iterable[Any], values: list[Any], owners: list[Any]) -> Hashable:
    """A tuple or list that also has attributes is known by its identity too."""
    key = _read_items(items, values, owners)
    return (key, _read_unknown(items, values, owners)) if vars(items) else key


def _read_stream(stream: Any, values: list[Any], owners: list[Any]) -> Hashable:
    values.append(stream_handle(stream))
    return "stream"


def _read_first_of_class(thing: Any, values: list[Any], owners: list[Any]) -> Hashable:
    reader = _find_reader(thing)
    if len(_readers) >= _REMEMBERED_CLASSES:
        _readers.clear()
    _readers[type(thing)] = reader
    return reader(thing, values, owners)


def _find_reader(thing: Any) -> Reader:
    cls = type(thing)
    for base in cls.__mro__:
        if base in _registered:
            return _registered[base]
    if cls in _PLAIN:
        return _PLAIN[cls]
    if issubclass(cls, np.generic) and type(thing.item()) in (int, float, bool):
        return _read_numpy_number
    if issubclass(cls, type | Enum) or is_torch_dtype_class(cls):
        return _read_constant
    if issubclass(cls, tuple | list):
        return _read_subclassed_items if cls.__dictoffset__ else _read_items
    if (framework := framework_of_class(cls)) is not None:
        return framework.read
    if is_stream(thing) and not hasattr(cls, "_argument_spec"):
        return _read_stream
    return next(filter(None, (find(cls) for find in _finders)), _read_unknown)


class _Readers(dict[type, Reader]):
    def __missing__(self, cls: type) -> Reader:
        return _read_first_of_class


_PLAIN: dict[type, Reader] = {
    int: _read_integer, float: _read_number, bool: _read_number, str: _read_constant,
    type(None): _read_none,
}  # fmt: skip
_registered: dict[type, Reader] = {}
_finders: list[Callable[[type], Reader | None]] = []
_readers = _Readers()


class _Slot:
    __slots__ = ("entry", "key")

    def __init__(self, key: object, entry: Any) -> None:
        self.key = key
        self.entry = entry


class PlanCache:
    """Entries by their signatures, for all threads. When full, it drops the least recently used."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._slots: dict[object, _Slot] = {}
        # The order is kept apart, so that a hit hashes its long key only once.
        self._order: OrderedDict[_Slot, None] = OrderedDict()
        self._lock = RLock()

    def __len__(self) -> int:
        return len(self._slots)

    def get(self, key: object) -> Any:
        """Return an entry, or None."""
        slot = self._slots.get(key)
        if slot is None:
            return None
        try:  # noqa: SIM105
            self._order.move_to_end(slot)
        except KeyError:  # Another thread is dropping it.
            pass
        return slot.entry

    def put(self, key: object, entry: Any) -> None:
        """Add or replace an entry."""
        slot = _Slot(key, entry)
        with self._lock:
            if (old := self._slots.get(key)) is not None:
                self._order.pop(old, None)
            self._slots[key], self._order[slot] = slot, None
            while len(self._order) > self._limit:
                self._slots.pop(self._order.popitem(last=False)[0].key, None)

    def discard(self, is_unwanted: Callable[[Any], bool]) -> None:
        """Drop the entries whose keys a function picks."""
        with self._lock:
            for key in filter(is_unwanted, list(self._slots)):
                self._order.pop(self._slots.pop(key), None)

    def clear(self) -> None:
        """Drop every entry."""
        self.discard(lambda key: True)


#: The prepared launches of this process, of `jit` functions and operators alike.
plans = PlanCache(_REMEMBERED_CALLS)
