"""Values that are partly uninitialised. They may be copied and computed on, but not relied on."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .lanes import Lanes, flags_of
from .reports import Site


class Source(NamedTuple):
    """The instruction that read uninitialised bits, and the place that held them."""

    site: Site
    place: str

    def __str__(self) -> str:
        return self.site.show(f"took it from {self.place}")


class Undefined:
    """A value, and `marks` of the same type in which its uninitialised bits are set."""

    __slots__ = ("marks", "source", "value")

    def __init__(self, value: Lanes, marks: Lanes, source: Source | None) -> None:
        self.value = value
        self.marks = marks
        self.source = source


def bits_of(value: Lanes) -> Lanes:
    """Return a value as unsigned integers; a predicate stays as it is."""
    return value if value.dtype == np.bool_ else value.view(f"u{value.itemsize}")


def value_of(value: Any) -> Lanes:
    return value.value if type(value) is Undefined else value


def marks_of(value: Any) -> Lanes:
    return value.marks if type(value) is Undefined else np.zeros((), value.dtype)[()]


def source_of(*values: Any) -> Source | None:
    return next((value.source for value in values if type(value) is Undefined), None)


def marked(value: Lanes, marks: Lanes, source: Source | None) -> Any:
    """Return `value`, wrapped if any of its bits are marked."""
    return Undefined(value, marks, source) if bits_of(marks).any() else value


def whole_marks(flags: Lanes, dtype: Any) -> Lanes:
    """Return marks that cover all of a value in the flagged lanes."""
    if dtype == np.bool_:
        return flags
    return (flags.astype(f"i{dtype.itemsize}") * -1).view(dtype)


def blend(mask: int, chosen: Any, other: Any) -> Any:
    """Return `chosen` in the lanes of `mask` and `other` in the rest."""
    if chosen is other or other is None:
        return chosen
    if chosen is None:
        return other
    flags = flags_of(mask)
    if type(chosen) is not Undefined and type(other) is not Undefined:
        return np.where(flags, chosen, other)
    value = np.where(flags, value_of(chosen), value_of(other))
    return marked(
        value, np.where(flags, marks_of(chosen), marks_of(other)), source_of(chosen, other)
    )
