"""The type in which each operator works, given its operands: `Numeric`s, or Python's numbers."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from ..ir import F32, F64, PRED, S32, S64, U32, U64, Type, integer_type
from .origins import TypedNumber

Scalar: TypeAlias = Any  # A `Numeric`, or a number of Python or NumPy.
INTEGERS = (int, np.integer, np.bool_)


def type_of(x: Scalar) -> Type:
    """Return the IR type that holds a number. A Python int is an S32 if it fits."""
    if isinstance(x, TypedNumber):
        return x.ir.type
    if isinstance(x, bool | np.bool_):
        return PRED
    if not isinstance(x, INTEGERS):
        return F32
    for type in (S32, S64, U64):
        if type.holds(int(x)):
            return type
    raise OverflowError(f"{x} does not fit in 64 bits")


def arithmetic_type(a: Scalar, b: Scalar) -> Type:
    """Return the type of a sum or a product.

    The wider type wins, a float over an integer, and unsigned over signed of the same width.
    A Python int takes the other's type where that is a float or has 32 bits or more, and holds it.
    Integers of fewer than 8 bits, and floats of fewer than 16, are widened to 32.
    """
    if not isinstance(a, TypedNumber):
        a, b = b, a
    first = type_of(a)
    if isinstance(b, INTEGERS) and _takes_literal(first, int(b)):
        return first
    second = type_of(b)
    if first is second and first.bits >= 16:
        return first
    if first.is_float or second.is_float:
        return F64 if F64 in (first, second) else F32
    wider = max(a, b, key=lambda x: (_width(x), not type_of(x).is_signed))
    return S32 if _width(wider) < 8 else type_of(wider)


def quotient_type(a: Scalar, b: Scalar) -> Type:
    """Return the type of `a / b`, which is always a float."""
    type = arithmetic_type(a, b)
    return type if type.is_float else F64 if type.bits == 64 else F32


def ordered_type(a: Scalar, b: Scalar) -> Type:
    """Return the type for `min` and `max`, in which a negative literal must not wrap."""
    type = arithmetic_type(a, b)
    return S64 if type is U32 and _has_negative_literal(a, b) else type


def floor_division_type(a: Scalar, b: Scalar) -> Type:
    """Return the type of `a // b` and `a % b`."""
    type = ordered_type(a, b)
    if type is U64 and _has_negative_literal(a, b):
        raise TypeError("no type holds both a Uint64 and a negative number; convert it to Int64")
    return type


def bitwise_type(a: Scalar, b: Scalar) -> Type:
    """Return the type of `a & b`, `a | b` and `a ^ b`."""
    if type_of(a) is PRED and type_of(b) is PRED:
        return PRED
    if (result := arithmetic_type(a, b)).is_float:
        names = f"{type(a).__name__} and {type(b).__name__}"
        raise TypeError(f"bitwise operators take integers, not {names}")
    return result


def shift_type(a: Scalar, count: Scalar) -> Type:
    """Return the type of a shift. The count may widen the result, but doesn't remove its sign."""
    both, own = bitwise_type(a, count), type_of(a)
    if own is PRED:
        return S64 if both.bits == 64 else S32
    if not isinstance(a, TypedNumber):
        return S64 if both.bits == 64 else own
    return integer_type(both.bits, signed=True) if own.is_signed else both


def _width(x: Scalar) -> int:
    return x.width if isinstance(x, TypedNumber) else type_of(x).bits


def _takes_literal(type: Type, number: int) -> bool:
    if type.is_float:
        return type.bits >= 32 or (type.bits == 16 and type.nearest(number) == number)
    return type.bits >= 32 and type.holds(number)


def _has_negative_literal(*operands: Scalar) -> bool:
    return any(not isinstance(x, TypedNumber) and x < 0 for x in operands)
