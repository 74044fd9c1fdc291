"""Python's `//` and `%`, which round down, from instructions that round towards zero."""

from __future__ import annotations

from ..ir import PRED, Constant, Facts, Value
from .arithmetic import Abs, Add, Div, Mul, Neg, Rem, Sub, split_constant
from .conversion import RoundToIntegral, convert
from .logic import And, Compare, Select, ShiftRight, Xor
from .undefined import undefined


def floor_divide(a: Value, b: Value) -> Value:
    """Return `a // b` for two integers, F32s or F64s of one type."""
    type = a.type
    if type.is_float:
        return _float_floor_divide(a, b)
    if _is_zero(b):
        return undefined(type, ZeroDivisionError("integer division by zero"))
    divisor = _constant_divisor(b)
    if divisor > 0:
        if divisor.bit_count() == 1:
            return ShiftRight(type)(a, divisor.bit_length() - 1)
        product = split_constant(a, Mul)
        if product and not a.may_wrap and product[1] % divisor == 0:
            return Mul(type)(product[0], product[1] // divisor)
    result = Div(type)(a, b)
    if not _rounds_alike(a, b):
        return Sub(type)(result, convert(_has_wrong_sign(Rem(type)(a, b), b), type))
    return result


def floor_modulo(a: Value, b: Value) -> Value:
    """Return `a % b`, which has the sign of `b`, for two integers, F32s or F64s of one type."""
    type = a.type
    if type.is_integer and _is_zero(b):
        return undefined(type, ZeroDivisionError("integer modulo by zero"))
    divisor = 0 if type.is_float else _constant_divisor(b)
    if divisor and a.divisibility % divisor == 0:
        return Constant(type, 0)
    if divisor > 0 and divisor.bit_count() == 1:
        return And(type)(a, divisor - 1)
    result = Rem(type)(a, b)
    if type.is_integer and _rounds_alike(a, b):
        return result
    result = Select(type)(_has_wrong_sign(result, b), Add(type)(result, b), result)
    if type.is_float:
        magnitude = Abs(type)(result)  # A zero takes the divisor's sign too.
        result = Select(type)(Compare(type, "<")(b, 0), Neg(type)(magnitude), magnitude)
    elif b.low >= 0 and not isinstance(result, Constant):
        result.learn(Facts(1, 0, b.high - 1))
    return result


def _constant_divisor(b: Value) -> int:
    """The divisor if it is a constant, and 0 if it is not."""
    return b.low if isinstance(b, Constant) else 0


def _is_zero(b: Value) -> bool:
    return isinstance(b, Constant) and b.number == 0


def _rounds_alike(a: Value, b: Value) -> bool:
    exact = isinstance(b, Constant) and a.divisibility % b.low == 0
    return exact or (a.low >= 0 and b.low >= 0)


def _has_wrong_sign(remainder: Value, b: Value) -> Value:
    type = b.type
    negative = Compare(type, "<")
    if type.is_integer and b.low >= 0:
        return negative(remainder, 0)
    differ = Xor(PRED)(negative(remainder, 0), negative(b, 0))
    return And(PRED)(Compare(type, "!=")(remainder, 0), differ)


def _float_floor_divide(a: Value, b: Value) -> Value:
    # Flooring a / b would be wrong where the division rounds up to a whole number.
    type = a.type
    remainder = Rem(type)(a, b)
    quotient = Div(type)(Sub(type)(a, remainder), b)
    quotient = Sub(type)(quotient, convert(_has_wrong_sign(remainder, b), type))
    whole = RoundToIntegral(type, "rn")(quotient)
    signed_zero = Mul(type)(Div(type)(a, b), 0)
    return Select(type)(Compare(type, "==")(whole, 0), signed_zero, whole)
