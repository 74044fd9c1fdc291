"""What is remembered of the Python numbers that a `Numeric` stands for.

A Python number gets a type when it is passed or comes to vary. Its `Origin` lets `isinstance`
still give Python's answer, and a float keep its digits where it meets a Float64.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from math import isfinite
from typing import ClassVar, NamedTuple

import numpy as np

from ..ir import F32, Value


class Origin:
    """A number is one of its `sources` if `is_choice`, and is otherwise computed from them.

    An argument has no sources. The F64 that a Float32 is the rounding of is given by `double`, or
    by `compute` from the sources as F64s. Neither is called until a Float64 needs it.
    """

    __slots__ = ("compute", "double", "is_choice", "sources", "was_asked")

    def __init__(
        self,
        sources: Iterable[object] = (),
        double: Callable[[], Value] | None = None,
        is_choice: bool = False,
        compute: Callable[..., Value] | None = None,
    ) -> None:
        self.sources = list(sources)
        self.double = double
        self.compute = compute
        self.is_choice = is_choice
        self.was_asked = False  # A loop learns its sources late, and must then trace again.


class TypedNumber:
    """The base of `Numeric`, for the modules that it is built on."""

    __slots__ = ("_origin", "ir")

    width: ClassVar[int]
    ir: Value
    _origin: Origin | None  # Set if it stands for a number of Python.


class Ancestry(NamedTuple):
    """What all the origins behind a number amount to."""

    kinds: frozenset[type]  # Which of bool, int and float it would be in Python, on any path.
    has_typed: bool  # A number that the program gave a type took part.
    has_argument: bool
    has_digits: bool  # A Python float took part that a Float32 may not hold.


def _origin_of(number: object) -> Origin | None:
    """Return a `Numeric`'s origin. Other things have none."""
    return number._origin if isinstance(number, TypedNumber) else None


def kind_in_python(number: object) -> type:
    """Return which of bool, int and float is most like a number."""
    if isinstance(number, TypedNumber):
        return float if number.ir.type.is_float else bool if number.width == 1 else int
    if isinstance(number, bool | np.bool_):
        return bool
    return int if isinstance(number, int | np.integer) else float


def ancestry(number: object) -> Ancestry:
    """Follow a number's origins to their ends."""
    kinds, seen, pending = {kind_in_python(number)}, set(), [number]
    has_typed = has_argument = has_digits = False
    while pending:
        current = pending.pop()
        origin = _origin_of(current)
        if origin is None:
            has_typed |= isinstance(current, TypedNumber)
            if isinstance(current, float) and isfinite(current):
                has_digits |= F32.nearest(current) != current
        elif origin not in seen:
            seen.add(origin)
            origin.was_asked = True
            pending += origin.sources
            has_argument |= not origin.sources
            has_digits |= not origin.sources and origin.double is not None
            if origin.is_choice and len(own := set(map(kind_in_python, origin.sources))) > 1:
                kinds |= own
    return Ancestry(frozenset(kinds), has_typed, has_argument, has_digits)


def keeps_digits(number: object) -> bool:
    """Whether a Float32 that has an origin is more exact as a double than its own value is."""
    found, origin = ancestry(number), _origin_of(number)
    return not found.has_typed or (found.has_digits and origin is not None and origin.is_choice)
