"""Translates `mov` and `cvt`."""

from __future__ import annotations

from collections.abc import Callable

from ...ir import F32, F64, S8, U16, U32, UE8M0, Constant, Type, Value
from ..arithmetic import Div, Mul
from ..bits import SaturatingPack
from ..conversion import RoundToTf32, convert, pack, unpack
from ..floating import FloatExtremum, RoundedConvert
from ..logic import Compare, Select
from ..narrowing import NarrowPair, StochasticNarrow
from ..rounding import ROUNDINGS
from .floats import flushed
from .integers import clamped
from .statement import Format, Statement
from .syntax import UnknownPtx

_S2F6_UNIT = 2.0**-6  # An s2f6 is an S8 with six bits of fraction.


def _move(s: Statement) -> None:
    (format, length), target = s.vector(), s.operand()
    if length == 1:
        s.write(target, s.read(format.word))
    else:
        s.write_all(target, s.read_vector(format.word))


def _convert(s: Statement) -> None:
    if s.flag("pack"):
        _saturating_pack(s)
    elif s.flag("tf32"):
        s.choice(["f32"])
        s.apply(RoundToTf32(s.choice(("rna", "rn", "rz")), s.flag("relu"), s.flag("satfinite")))
    elif "s2f6x2" in s.qualifiers:
        _fixed_point(s)
    else:
        result, source, target = s.format(), s.format(), s.operand()
        if result.length == 1 and not {"relu", "satfinite"} & set(s.qualifiers):
            s.write(target, _converted(s, s.read(source.word), result.type))
        elif s.flag("rs"):
            s.write(target, _stochastic(s, result))
        else:
            s.write(target, _narrowed(s, result, _scaled(s, _singles(s, source, result.length))))


def _saturating_pack(s: Statement) -> None:
    s.choice(["sat"])
    element = s.choice(sign + str(bits) for sign in "su" for bits in (2, 4, 8, 16))
    s.choice(["s32"])
    s.flag("b32")
    s.apply(SaturatingPack(int(element[1:]), element[0] == "s"))


def _singles(s: Statement, source: Format, count: int) -> list[Value]:
    """Use up the operands that hold `count` values, highest first. Return them lowest first."""
    words = s.read_all([source.word] * (count // source.length))
    if not words:
        raise UnknownPtx(f"it converts {count} values")
    return [convert(value, F32) for word in words[::-1] for value in source.values_in(word)]


def _scales(s: Statement) -> list[Value]:
    """Use up the pair of scale factors, if the statement has one."""
    if not (s.flag("scaled::n2::ue8m0") and s.operands):
        return []
    return [convert(scale, F32) for scale in unpack(s.read(U16), UE8M0)]


def _scaled(s: Statement, singles: list[Value]) -> list[Value]:
    return list(map(Mul(F32), singles, _scales(s))) or singles


def _narrowed(s: Statement, result: Format, singles: list[Value]) -> Value:
    narrow = NarrowPair(result.type, s.choice(ROUNDINGS), s.flag("relu"), s.flag("satfinite"))
    if result.length > 2:
        raise UnknownPtx("four values are converted only with `.rs`")
    pair = narrow(singles[0], singles[-1])
    return pair if result.length == 2 else unpack(pair, result.type)[0]


def _stochastic(s: Statement, result: Format) -> Value:
    narrow = StochasticNarrow(result.type, s.flag("relu"), s.flag("satfinite"))
    singles = s.read_vector(F32) if result.length == 4 else s.read_all([F32, F32])
    return narrow(*singles[::-1], s.read(U32))


def _fixed_point(s: Statement) -> None:
    is_source = s.qualifiers[-1] == "s2f6x2"
    s.choice(["s2f6x2"])
    other, target = s.format(), s.operand()
    if is_source:
        singles = [Mul(F32)(code, _S2F6_UNIT) for code in _singles(s, Format(S8, 2), 2)]
        s.write(target, _narrowed(s, other, _scaled(s, singles)))
        return
    s.choice(["rn"])
    s.choice(["satfinite"])
    least, singles = 0 if s.flag("relu") else S8.low, _singles(s, other, 2)
    codes = []
    for single, scale in zip(singles, _scales(s) or [Constant(F32, 1)] * 2):
        exact = Div(F64)(convert(single, F64), Mul(F64)(convert(scale, F64), _S2F6_UNIT))
        # The minimum comes first, because it makes a NaN the greatest number.
        inside = FloatExtremum(F64, True)(FloatExtremum(F64, False)(exact, S8.high), least)
        codes.append(RoundedConvert(F64, S8)(inside))
    s.write(target, pack(codes))


def _converted(s: Statement, value: Value, type: Type) -> Value:
    source, sat, ftz = value.type, s.flag("sat"), s.flag("ftz")
    if not (source.is_float or type.is_float):
        return clamped(value, type) if sat else convert(value, type)
    whole = type.is_integer or source is type
    rounding = s.option([f"{each}i" for each in ROUNDINGS] if whole else ROUNDINGS)
    if rounding is None and source is type:
        value = flushed(value, ftz)
    else:
        value = RoundedConvert(source, type, (rounding or "rn")[:2], ftz)(value)
    if sat and type.is_float:
        wide = convert(value, F64 if type is F64 else F32)
        inside = FloatExtremum(wide.type, greater=False)(wide, 1)
        value = convert(Select(wide.type)(Compare(wide.type, ">")(wide, 0), inside, 0), type)
    return value


TRANSLATIONS: dict[str, Callable[[Statement], None]] = {"mov": _move, "cvt": _convert}
