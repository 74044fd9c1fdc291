"""Translates arithmetic, and hands that of integers on to `integers`."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from ...ir import F32, F64, U64, Value, integer_type
from ..conversion import bitcast, convert
from ..floating import CopySign, FloatExtremum, Rounded
from ..functions import Approximate
from ..logic import And, Compare, Or, Select, Xor
from ..rounding import ROUNDINGS
from . import integers
from .statement import Format, Statement
from .syntax import UnknownPtx


def flushed(value: Value, ftz: bool) -> Value:
    """Return a float as `.ftz` reads it."""
    return Rounded(value.type, "mul", ftz=True)(value, 1) if ftz else value


def is_nan(value: Value) -> Value:
    wide = convert(value, F64 if value.type is F64 else F32)
    return Compare(wide.type, "!=")(wide, wide)


def _with_sign(change: type[And | Or | Xor], value: Value, mask: Value | int) -> Value:
    word = integer_type(value.type.bits)
    return bitcast(change(word)(bitcast(value, word), mask), value.type)


def _magnitude(value: Value) -> Value:
    return _with_sign(And, value, (1 << value.type.bits - 1) - 1)


def _arithmetic(s: Statement) -> None:
    format = s.format()
    if not format.type.is_float:
        integers.arithmetic(s, format)
        return
    type, ftz, operation = format.type, s.flag("ftz"), s.opcode.replace("mad", "fma")
    if precision := s.option(("approx", "full")):
        _approximate(s, format, "div.full" if precision == "full" else operation, ftz)
    elif operation in ("min", "max"):
        _extremum(s, format, FloatExtremum(type, operation == "max", s.flag("NaN"), ftz))
    elif operation == "abs":
        s.lanewise(format, lambda a: _magnitude(flushed(a, ftz)))
    elif operation == "neg":
        s.lanewise(format, lambda a: _with_sign(Xor, flushed(a, ftz), 1 << type.bits - 1))
    elif operation == "copysign":
        s.lanewise(format, lambda sign, magnitude: CopySign(type)(magnitude, sign))
    else:
        rounding, sat, relu = s.option(ROUNDINGS, "rn"), s.flag("sat"), s.flag("relu")
        rounded = Rounded(type, operation, rounding, ftz, sat, relu)
        if {"f16", "bf16"} & set(s.qualifiers):
            _mixed_precision(s, rounded)
        else:
            s.lanewise(format, rounded)


def _mixed_precision(s: Statement, rounded: Rounded) -> None:
    """All operands but the last are halves."""
    if rounded.type is not F32 or rounded.operation not in ("add", "sub", "fma"):
        raise UnknownPtx("it takes one type")
    half, target = s.type(), s.operand()
    halves = s.read_all([half] * (len(rounded.operand_types) - 1))
    s.write(target, rounded(*[convert(value, F32) for value in halves], s.read(F32)))


def _approximate(s: Statement, format: Format, function: str, ftz: bool) -> None:
    if format.type is not F64 or not ftz:
        s.lanewise(format, Approximate(format.type, function, ftz))
        return
    exact = {"rcp": Rounded(F64, "rcp"), "rsqrt": Approximate(F64, "rsqrt")}[function]

    def upper_word(value: Value) -> Value:
        is_tiny = Compare(F64, "<")(_magnitude(value), 2.0**-1022)
        return _with_sign(And, value, Select(U64)(is_tiny, 1 << 63, 0xFFFFFFFF << 32))

    s.lanewise(format, lambda a: upper_word(exact(upper_word(a))))


def _extremum(s: Statement, format: Format, extremum: FloatExtremum) -> None:
    takes_magnitudes, xors_signs = s.flag("abs"), s.flag("xorsign")
    if len(s.operands) not in (3, 4):
        raise UnknownPtx("it takes two or three numbers")

    def compute(*values: Value) -> Value:
        chosen = reduce(extremum, map(_magnitude, values) if takes_magnitudes else values)
        if not xors_signs:
            return chosen
        word = integer_type(chosen.type.bits)
        signs = Xor(word)(*[bitcast(value, word) for value in values])
        signed = _with_sign(Or, chosen, And(word)(signs, 1 << word.bits - 1))
        return Select(chosen.type)(is_nan(chosen), chosen, signed)

    s.lanewise(format, compute)


_OPCODES = (
    "add sub mul mad fma div rem min max abs neg copysign rcp sqrt rsqrt sin cos lg2 ex2 tanh"
)
TRANSLATIONS: dict[str, Callable[[Statement], None]] = dict.fromkeys(_OPCODES.split(), _arithmetic)
