"""Summaries of arguments, cheap enough to take at every call, that say when a call is a repeat."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from operator import attrgetter
from typing import Any

from .. import runtime
from .constants import splitter
from .numeric import Numeric


class _Readers(dict[type, Callable[[Any], Hashable]]):
    def __missing__(self, cls: type) -> Callable[[Any], Hashable]:
        return _first_of_class


def _first_of_class(value: Any) -> Hashable:
    cls: Any = type(value)
    reader: Callable[[Any], Hashable]
    if hasattr(cls, "_argument_spec"):
        reader = attrgetter("_argument_token")
    elif issubclass(cls, Numeric):
        reader = attrgetter("ir.key")
    elif issubclass(cls, tuple | list):
        reader = lambda items: (cls, tokens(items))  # noqa: E731
    elif split := splitter(cls):
        reader = lambda whole: (cls, tokens(split(whole)))  # noqa: E731
    elif runtime.is_stream(value):
        reader = lambda stream: (cls, runtime.stream_handle(stream))  # noqa: E731
    else:
        reader = runtime.token_reader(cls) or id
    _readers[cls] = reader
    return reader(value)


_readers = _Readers({int: repr, bool: repr, float: repr, str: repr, type(None): repr})


def tokens(values: Iterable[Any]) -> tuple[Hashable, ...]:
    """Return a token for each value. An object of an unknown class is known by its identity."""
    return tuple([_readers[type(value)](value) for value in values])


def known_by_identity(values: Iterable[Any]) -> Iterator[Any]:
    """Yield the objects that must be kept alive for their tokens to stay their own."""
    for value in values:
        if isinstance(value, tuple | list):
            yield from known_by_identity(value)
        elif split := splitter(value.__class__):
            yield from known_by_identity(split(value))
        elif _readers[type(value)] is id:
            yield value
