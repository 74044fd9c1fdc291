"""When two constants of a compilation are the same.

Python's `==` is too loose: 1, 1.0 and True are equal, as are 0.0 and -0.0, and each compiles
differently.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from operator import is_
from typing import Any

from ..control.parts import is_number

Splitter = Callable[[Any], Sequence[Any]]


class Identities:
    """A key that is equal for the same objects. It keeps them alive, so that no `id` is reused."""

    __slots__ = ("_things",)

    def __init__(self, things: Iterable[object]) -> None:
        self._things = tuple(things)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Identities) or len(self._things) != len(other._things):
            return False
        return all(map(is_, self._things, other._things))

    def __hash__(self) -> int:
        return hash(tuple(map(id, self._things)))


@functools.lru_cache(maxsize=4096)
def splitter(cls: Any) -> Splitter | None:
    """Return what lists the parts of a `cls`, if it is a container that is compared by them."""
    if cls in (list, set, frozenset) or (issubclass(cls, tuple) and not cls.__dictoffset__):
        return tuple
    if cls is dict:
        return lambda items: (*items, *items.values())
    if cls is slice:
        return lambda part: (part.start, part.stop, part.step)
    if not (dataclasses.is_dataclass(cls) and cls.__dataclass_params__.frozen):  # type: ignore[union-attr]
        return None
    names = dict.fromkeys(field.name for field in dataclasses.fields(cls))

    def attributes(value: Any) -> list[Any]:
        parts = [getattr(value, name, None) for name in names]
        # `__post_init__` may have added more. What a cached property stores follows from the rest.
        for name, part in getattr(value, "__dict__", {}).items():
            if name not in names and not hasattr(cls, name):
                parts += name, part
        return parts

    return attributes


def static_key(value: Any) -> Hashable:
    """Return what is equal for constants that would compile alike."""
    cls: Any = type(value)
    if is_number(value) or cls in (complex, range):
        return cls, repr(value)
    if split := splitter(cls):
        keys = map(static_key, split(value))
        return (cls, frozenset(keys)) if cls in (set, frozenset) else (cls, *keys)
    compares_by_value = cls.__hash__ is not None and str(cls.__module__).startswith(
        ("builtins", "warploom")
    )
    return (cls, value) if compares_by_value else Identities([value])


def leaves(value: Any) -> Iterator[Any]:
    """Yield the parts of a constant that `static_key` does not look into."""
    if split := splitter(value.__class__):
        for part in split(value):
            yield from leaves(part)
    else:
        yield value
