"""The instructions that the numbers' operators become. Everything here works on IR values."""

from __future__ import annotations

from collections.abc import Callable

from ..ir import BF16, F16, F32, F64, PRED, S8, S32, U8, Type, Value
from ..isa import arithmetic, conversion, logic


def binary(kind: type[arithmetic.Binary]) -> Callable[[Value, Value], Value]:
    """Return what emits an instruction for the type of its operands."""
    return lambda a, b: kind(a.type)(a, b)


def in_single(compute: Callable[..., Value]) -> Callable[..., Value]:
    """Return `compute`, done in F32 for 16-bit floats, for which the GPU has no instruction."""

    def widened(*operands: Value) -> Value:
        type = operands[0].type
        if type not in (F16, BF16):
            return compute(*operands)
        singles = [conversion.convert(operand, F32) for operand in operands]
        return conversion.convert(compute(*singles), type)

    return widened


def at_least_single(value: Value) -> Value:
    """Return a float as an F32, unless it is an F64."""
    return value if value.type is F64 else conversion.convert(value, F32)


def sign_change(kind: type[arithmetic.Unary]) -> Callable[[Value], Value]:
    """Return what emits `neg` or `abs` for a float of any width."""

    def compute(value: Value) -> Value:
        wide = at_least_single(value)
        return conversion.convert(kind(wide.type)(wide), value.type)

    return compute


def compare_across_signs(relation: str, a: Value, b: Value, unsigned: Type) -> Value:
    """Compare integers in an unsigned type, with what is negative less than all of its values."""
    compare = logic.Compare(unsigned, relation)
    result: Value = compare(*(conversion.convert(value, unsigned) for value in (a, b)))
    for value, outcome in ((a, compare.fold(-1, 0)), (b, compare.fold(0, -1))):
        if value.low < 0:
            result = logic.Select(PRED)(logic.Compare(value.type, "<")(value, 0), outcome, result)
    return result


def low_nibble(byte: Value) -> Value:
    """Return the low four bits of an S8 or a U8, extended as its type says."""
    if not byte.type.is_signed:
        return logic.And(U8)(byte, 15)
    if byte.low >= -8 and byte.high <= 7:
        return byte
    top = logic.ShiftLeft(S32)(conversion.convert(byte, S32), 28)
    return conversion.convert(logic.ShiftRight(S32)(top, 28), S8)


def is_negated(value: Value) -> bool:
    """Whether an integer is never positive, or is written as a negation that may be negative."""
    rest, added = arithmetic.split_constant(value, arithmetic.Add) or (value, 0)
    difference = arithmetic.made_by(rest, arithmetic.Sub)
    _, factor = arithmetic.split_constant(rest, arithmetic.Mul) or (rest, 1)
    has_minus = factor < 0 or (bool(difference) and difference[0].high <= 0)
    return value.low < 0 and (value.high <= 0 or (has_minus and added <= 0))
