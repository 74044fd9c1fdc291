"""Text with run-time values in it: f-strings that remember them for `printf`, and `print`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ..layout import ComposedLayout, Layout, ScaledBasis, is_static
from .immutable import Immutable
from .numeric import Numeric, is_dynamic
from .placeholder import Placeholder

_CONVERSIONS: dict[int, Callable[[Any], str]] = {ord("r"): repr, ord("s"): str, ord("a"): ascii}


class Field(NamedTuple):
    """A value, its format specification, and the characters that stand for it while compiling."""

    value: Any
    spec: str
    start: int
    end: int


class Interpolated(Placeholder):
    """An f-string's text as Python makes it, with the `fields` that only a run can fill in."""

    fields: tuple[Field, ...] = ()

    @property
    def is_open(self) -> bool:
        return any(is_dynamic(field.value) for field in self.fields)

    def __add__(self, other: str) -> str:
        return _joined((self, other)) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: str) -> str:
        return _joined((other, self)) if isinstance(other, str) else NotImplemented


def with_fields(text: str, fields: Iterable[Field]) -> str:
    """Return `text` with these fields; plain text if there are none."""
    result = Interpolated(text)
    result.fields = tuple(fields)
    return result if result.fields else str(text)


def interpolated(is_argument: bool, *parts: str | tuple[Any, int, str]) -> str:
    """Return an f-string, given its text and each field's value, conversion and specification.

    One that is not an argument may be printed much later, so it leaves out what could change.
    """
    return _joined([p if isinstance(p, str) else _formatted(*p, is_argument) for p in parts])


def _formatted(value: Any, conversion: int, spec: str, is_argument: bool) -> str:
    if isinstance(value, Interpolated) and conversion < 0 and not spec:
        return value
    text = format(_CONVERSIONS[conversion](value) if conversion > 0 else value, spec)
    is_shown = spec and isinstance(value, Numeric) and not is_dynamic(value)
    if is_shown or not _is_traced(value) or (not is_argument and _can_change(value)):
        return text
    return with_fields(text, [Field(value, spec, 0, len(text))])


def _joined(texts: Iterable[str]) -> str:
    whole, fields = "", []
    for text in texts:
        at = len(whole)
        fields += [f._replace(start=at + f.start, end=at + f.end) for f in _fields_of(text)]
        whole += str(text)
    return with_fields(whole, fields)


def _is_traced(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(map(_is_traced, value))
    if isinstance(value, Layout | ComposedLayout | ScaledBasis):
        return not is_static(value)
    return isinstance(value, Numeric | Immutable)


def _can_change(value: Any) -> bool:
    """A list's items may be replaced, and a tensor's elements stored to."""
    if isinstance(value, tuple):
        return any(map(_can_change, value))
    return isinstance(value, list) or hasattr(value, "with_layout")


def print_(*values: Any, **options: Any) -> None:
    """Python's `print`, with a warning where it was probably meant to show a run-time number."""
    shown = [field.value for value in values for field in _fields_of(value)]
    if any(map(is_dynamic, (*values, *shown))):
        text = "print runs once, while compiling, so it shows a run-time number as `?`"
        warnings.warn(f"{text}; cute.printf prints its value", stacklevel=2)
    print(*values, **options)


def _fields_of(value: Any) -> tuple[Field, ...]:
    return value.fields if isinstance(value, Interpolated) else ()
