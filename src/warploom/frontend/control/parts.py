"""Takes values apart and puts them together, so that differing ones can be made into one."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from enum import Enum
from math import gcd, isfinite
from typing import Any, NamedTuple

from ...ir import Facts
from ...layout import ComposedLayout, Layout, ScaledBasis, Swizzle
from ..immutable import Immutable
from ..numeric import (
    SCALARS,
    Boolean,
    Float32,
    Float64,
    Int32,
    Int64,
    Numeric,
    Scalar,
    Uint64,
    dtype_of,
    to_ir,
)
from ..placeholder import Placeholder
from ..text import Interpolated, with_fields
from .slots import MISSING, Access, Fields, Unmerged, access_for, is_only_slots

_COMPARED_BY_VALUE = (str, bytes, range, complex, Swizzle, frozenset)


class Parts(NamedTuple):
    """A value taken apart. Values merge only if their `form`s are equal."""

    form: object
    fields: Fields
    access: Access | None = None  # Set for a mutable container.

    def get(self, whole: Any, key: Any) -> Any:
        """Return a part. One that an object lacks may come from its class."""
        if key in self.fields or self.access is None:
            return self.fields[key]
        return self.access.default(whole, key)


def is_number(value: object) -> bool:
    return isinstance(value, SCALARS) and not isinstance(value, Enum)


def merges_as_number(value: object) -> bool:
    """A member of an `IntEnum` does, where paths differ. Elsewhere it stays what it is."""
    return isinstance(value, SCALARS)


def is_integer(value: object) -> bool:
    return is_number(value) and dtype_of(value).is_integer


def take_apart(value: Any, recorded: Callable[[Any], Fields | None]) -> Parts | None:
    """Return the parts of a value. `recorded` may know what a container held at the time."""
    cls: Any = type(value)
    if isinstance(value, tuple):
        return Parts((cls, len(value)), dict(enumerate(value)))
    if isinstance(value, Immutable):
        static, parts = value._split()
        return Parts((cls, static, len(parts)), dict(enumerate(parts)))
    if cls is Layout:
        return Parts(cls, {"shape": value.shape, "stride": value.stride})
    if cls is ComposedLayout:
        return Parts(cls, {"inner": value.inner, "offset": value.offset, "outer": value.outer})
    if cls is ScaledBasis:
        return Parts((cls, value.path), {"value": value.value})
    if cls is Interpolated:
        form = (cls, str(value), [field[1:] for field in value.fields])
        return Parts(form, {at: field.value for at, field in enumerate(value.fields)})
    access = access_for(cls)
    if access is None or not (is_only_slots(cls) or isinstance(value, dict)):
        return None
    fields = recorded(value)
    if fields is None:
        fields = access.read(value)
    if access.is_resizable:
        return Parts(cls, fields, access)
    # A subclass of list or dict may hold more than its items.
    extras = [getattr(value, "default_factory", None)] if isinstance(value, defaultdict) else []
    extras += vars(value).values() if cls.__dictoffset__ else ()
    return Parts((cls, list(fields), list(map(id, extras))), fields, access)


def put_together(like: Any, parts: Parts, fields: Fields) -> Any:
    """Return a new value of the same form as `like`."""
    if parts.access:
        made = copy.copy(like)
        for key in parts.access.read(made) | fields:  # It may have gained attributes since.
            parts.access.write(made, key, fields.get(key, MISSING))
        return made
    if isinstance(like, tuple):
        return tuple.__new__(type(like), fields.values())
    if isinstance(like, Immutable):
        return like._rejoin(list(fields.values()))
    if isinstance(like, ScaledBasis):
        return ScaledBasis(fields["value"], like.path)
    if isinstance(like, Interpolated):
        return with_fields(like, [f._replace(value=fields[at]) for at, f in enumerate(like.fields)])
    return type(like)(**fields)


def are_alike(a: Any, b: Any) -> bool:
    """Whether two numbers, or two values that have no parts, can't be told apart."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, Numeric):
        return bool(a.ir.key == b.ir.key)
    if is_number(a):
        return repr(a) == repr(b)  # Unlike ==, this tells the zeros apart.
    if isinstance(a, Placeholder):
        return not isinstance(a, Interpolated)  # It is a bare `?`.
    return isinstance(a, _COMPARED_BY_VALUE) and bool(a == b)


def kind_of(value: Any) -> str:
    """Name a value in a message about values that don't merge."""
    if value is MISSING or isinstance(value, Unmerged):
        return "unassigned"
    text, name = repr(value), type(value).__name__
    plain = value is None or isinstance(value, str | Enum | tuple | Immutable)
    return text if plain and len(text) <= 60 else f"a{'n' if name[0] in 'AEIOaeio' else ''} {name}"


def common_type(numbers: Sequence[Scalar]) -> type[Numeric] | None:
    """Return a type that can stand for each of the numbers, if there is one."""
    own = sorted(
        {type(number): None for number in numbers if isinstance(number, Numeric)},
        key=lambda dtype: -dtype.width,
    )
    candidates: list[type[Numeric]]
    if any(dtype_of(number).is_float for number in numbers):
        candidates = [*(dtype for dtype in own if dtype.is_float), Float32, Float64]
    elif all(dtype_of(number) is Boolean for number in numbers):
        return Boolean
    else:
        candidates = [*(dtype for dtype in own if dtype is not Boolean), Int32, Int64, Uint64]
    return next((dtype for dtype in candidates if all(_holds(dtype, n) for n in numbers)), None)


def _holds(dtype: Any, number: Scalar) -> bool:
    source = dtype_of(number)
    if source is dtype:
        return True
    if not source.is_float:
        value = to_ir(number, source)
        if dtype.is_integer:
            return bool(dtype.ir_type.holds(value.low) and dtype.ir_type.holds(value.high))
        return bool(max(value.high, -value.low) <= 2 << dtype.mantissa_width)
    if isinstance(number, Numeric):
        return dtype in (Float32, Float64) and dtype.width >= source.width
    return not isfinite(number) or bool(dtype.ir_type.nearest(number) == number)


def shared_facts(numbers: Sequence[Scalar]) -> Facts:
    """Return what is known of all of some integers."""
    values = [to_ir(number, dtype_of(number)) for number in numbers]
    divisibility = gcd(*(value.divisibility for value in values))
    return Facts(divisibility, min(v.low for v in values), max(v.high for v in values))
