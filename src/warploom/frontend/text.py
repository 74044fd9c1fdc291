"""F-strings that remember their run-time values, for `printf`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ..layout import ComposedLayout, Layout, ScaledBasis, is_static
from .immutable import Immutable
from .numeric import Numeric

_CONVERSIONS: dict[int, Callable[[Any], str]] = {ord("r"): repr, ord("s"): str, ord("a"): ascii}


class Field(NamedTuple):
    """A value, its format specification, and the characters that stand for it while compiling."""

    value: Any
    spec: str
    start: int
    end: int


class Interpolated(str):
    """An f-string's text as Python makes it, with the `fields` that only a run can fill in."""

    fields: tuple[Field, ...] = ()


def interpolated(*parts: str | tuple[Any, int, str]) -> str:
    """Return an f-string, given its text and each field's value, conversion and specification."""
    text, fields = "", []
    for part in parts:
        if isinstance(part, str):
            text += part
            continue
        value, conversion, spec = part
        start = len(text)
        text += format(_CONVERSIONS[conversion](value) if conversion > 0 else value, spec)
        if _is_traced(value) and not (spec and getattr(value, "static_value", None) is not None):
            fields.append(Field(value, spec, start, len(text)))
    if not fields:
        return text
    result = Interpolated(text)
    result.fields = tuple(fields)
    return result


def _is_traced(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(map(_is_traced, value))
    if isinstance(value, Layout | ComposedLayout | ScaledBasis):
        return not is_static(value)
    return isinstance(value, Numeric | Immutable)
