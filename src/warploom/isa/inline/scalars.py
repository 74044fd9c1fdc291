"""Translates the statements that compute on registers."""

from __future__ import annotations

from collections.abc import Callable

import ml_dtypes

from ...ir import F32, F64, PRED, S32, S64, U32, Type, Value, integer_type
from .. import bits
from ..arithmetic import Abs, Add, Div, Extremum, Mul, MulHigh, Rem, Sub
from ..conversion import RoundToTf32, bitcast, convert, pack, unpack
from ..floating import CopySign, FloatExtremum, NarrowPair, Rounded, RoundedConvert
from ..functions import Approximate
from ..logic import And, Compare, Not, Or, Select, ShiftLeft, ShiftRight, Xor
from ..rounding import ROUNDINGS
from .statement import Format, Statement
from .syntax import UnknownPtx, integer

_LOGIC = {"and": And, "or": Or, "xor": Xor}
_ORDERED = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_UNSIGNED = {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
_COMPARISONS = (*_ORDERED, *_UNSIGNED, *[f"{name}u" for name in _ORDERED], "num", "nan")


def _lanewise(s: Statement, format: Format, compute: Callable[..., Value]) -> None:
    """Apply a function of all the remaining operands to each value of a packed format."""
    target = s.operand()
    words = s.read_all([format.word] * len(s.operands))
    results = list(map(compute, *[unpack(word, format.type) for word in words]))
    s.write(target, pack(results))


def _flushed(value: Value, ftz: bool) -> Value:
    return Rounded(value.type, "mul", ftz=True)(value, 1) if ftz else value


def _clamped(value: Value, type: Type) -> Value:
    """Return an integer as another type, or the nearest number that the type has."""
    own = value.type
    raised = Extremum(own, greater=True)(value, max(type.low, own.low))
    return convert(Extremum(own, greater=False)(raised, min(type.high, own.high)), type)


def _arithmetic(s: Statement) -> None:
    format = s.format()
    (_float_arithmetic if format.type.is_float else _integer_arithmetic)(s, format)


def _float_arithmetic(s: Statement, format: Format) -> None:
    type, ftz, operation = format.type, s.flag("ftz"), s.opcode.replace("mad", "fma")
    if precision := s.option(("approx", "full")):
        function = "div.full" if precision == "full" else operation
        _lanewise(s, format, Approximate(type, function, ftz))
    elif operation in ("min", "max"):
        _lanewise(s, format, FloatExtremum(type, operation == "max", s.flag("NaN"), ftz))
    elif operation in ("abs", "neg"):
        word = integer_type(type.bits)
        sign = 1 << type.bits - 1
        change, mask = (And, sign - 1) if operation == "abs" else (Xor, sign)
        _lanewise(s, format, lambda a: change(word)(bitcast(_flushed(a, ftz), word), mask))
    elif operation == "copysign":
        _lanewise(s, format, lambda sign, magnitude: CopySign(type)(magnitude, sign))
    else:
        rounding, sat, relu = s.option(ROUNDINGS, "rn"), s.flag("sat"), s.flag("relu")
        _lanewise(s, format, Rounded(type, operation, rounding, ftz, sat, relu))


def _integer_arithmetic(s: Statement, format: Format) -> None:
    type = format.type
    match s.opcode:
        case "add" | "sub" if type is S32 and s.flag("sat"):
            exact = (Add if s.opcode == "add" else Sub)(S64)
            _lanewise(
                s, format, lambda a, b: _clamped(exact(convert(a, S64), convert(b, S64)), S32)
            )
        case "add" | "sub" | "div" | "rem":
            s.apply({"add": Add, "sub": Sub, "div": Div, "rem": Rem}[s.opcode](type))
        case "mul" | "mad":
            target, (a, b) = s.operand(), s.read_all([type, type])
            product = _product(s.choice(("lo", "hi", "wide")), a, b)
            if s.opcode == "mad":
                product = Add(product.type)(product, s.read(product.type))
            s.write(target, product)
        case "min" | "max":
            extremum = Extremum(type, s.opcode == "max")
            least = 0 if s.flag("relu") else type.low
            _lanewise(s, format, lambda a, b: Extremum(type, True)(extremum(a, b), least))
        case "neg":
            _lanewise(s, format, lambda a: Sub(type)(0, a))
        case "abs":
            _lanewise(s, format, lambda a: Extremum(type, True)(a, Sub(type)(0, a)))
        case _:
            raise UnknownPtx(f"it does not take a {type}")


def _product(half: str, a: Value, b: Value) -> Value:
    type = a.type
    if half == "hi":
        return (bits.MulHigh64 if type.bits == 64 else MulHigh)(type)(a, b)
    if half == "wide":
        if type.bits == 64:
            raise UnknownPtx("a wide product has at most 64 bits")
        type = integer_type(2 * type.bits, type.is_signed)
    return Mul(type)(convert(a, type), convert(b, type))


def _shift(s: Statement) -> None:
    type, target = s.type(), s.operand()
    value, count = s.read_all([type, U32])
    count = convert(Extremum(U32, greater=False)(count, type.bits), type)
    s.write(target, (ShiftLeft if s.opcode == "shl" else ShiftRight)(type)(value, count))


def _logical_not(s: Statement) -> None:
    type = s.type()
    _lanewise(s, Format(type), lambda a: convert(Compare(type, "==")(a, 0), type))


def _three_words(s: Statement) -> None:
    instruction: bits.OfThreeWords
    type = s.type()
    match s.opcode:
        case "prmt":
            instruction = bits.PermuteBytes(s.option(s.qualifiers))
        case "lop3":
            instruction = bits.LookUpBits(integer(s.operands.pop()) & 255)
        case "shf":
            left, limit = s.choice("lr") == "l", s.choice(("clamp", "wrap"))
            instruction = bits.FunnelShift(left, limit == "clamp")
        case _:
            instruction = bits.DotProduct(type.is_signed, s.type().is_signed)
    s.apply(instruction)


def _comparison(s: Statement, type: Type) -> Value:
    name, ftz = s.choice(_COMPARISONS), s.flag("ftz")
    a, b = s.read_all([type, type])
    if not type.is_float:
        if name not in (*_ORDERED, *_UNSIGNED):
            raise UnknownPtx(f"integers have no `.{name}`")
        return Compare(type, (_ORDERED | _UNSIGNED)[name])(a, b)
    a, b = (convert(_flushed(value, ftz), F64) for value in (a, b))
    unordered = Or(PRED)(Compare(F64, "!=")(a, a), Compare(F64, "!=")(b, b))
    if name in ("num", "nan"):
        return unordered if name == "nan" else Not(PRED)(unordered)
    holds = Compare(F64, (_ORDERED | _UNSIGNED)[name[:2]])(a, b)
    return Select(PRED)(unordered, name.endswith("u"), holds)


def _combined(s: Statement, flags: list[Value]) -> list[Value]:
    """Apply a comparison's optional `.and`, `.or` or `.xor` with a further predicate."""
    if (operation := s.option(_LOGIC)) is None:
        return flags
    other = s.read(PRED)
    return [_LOGIC[operation](PRED)(flag, other) for flag in flags]


def _set_predicate(s: Statement) -> None:
    target, holds = s.operand(), _comparison(s, s.type())
    s.write_all(target, _combined(s, [holds, Not(PRED)(holds)]))


def _set(s: Statement) -> None:
    type, target = s.type(), s.operand()
    (holds,) = _combined(s, [_comparison(s, s.type())])
    s.write(target, Select(type)(holds, 1 if type.is_float else -1, 0))


def _select(s: Statement) -> None:
    type, target = s.type(), s.operand()
    a, b, condition = s.read_all([type, type, PRED])
    s.write(target, Select(type)(condition, a, b))


def _classify(s: Statement) -> None:
    type, target = s.type(), s.operand()
    magnitude = Abs(type)(s.read(type))
    least, inf = float(ml_dtypes.finfo(type.dtype).smallest_normal), float("inf")

    def holds(relation: str, bound: float) -> Value:
        return Compare(type, relation)(magnitude, bound)

    subnormal = And(PRED)(holds(">", 0), holds("<", least))
    classes = {
        "finite": holds("<", inf),
        "infinite": holds("==", inf),
        "number": holds("<=", inf),
        "notanumber": Not(PRED)(holds("<=", inf)),
        "normal": And(PRED)(holds("<", inf), Not(PRED)(subnormal)),  # PTX counts the zeros.
        "subnormal": subnormal,
    }
    s.write(target, classes[s.choice(classes)])


def _move(s: Statement) -> None:
    type, target = s.type(), s.operand()
    s.write(target, s.read(type))


def _convert(s: Statement) -> None:
    target = s.operand()
    if s.flag("tf32"):
        s.choice(["rna"])
        s.write(target, RoundToTf32()(s.read(s.type())))
        return
    result, source = s.format(), s.format()
    if result.length == 1 and not {"relu", "satfinite"} & set(s.qualifiers):
        s.write(target, _converted(s, s.read(source.word), result.type))
        return
    rounding, relu = s.choice(ROUNDINGS), s.flag("relu")
    words = s.read_all([source.word] * len(s.operands))
    singles = [convert(part, F32) for word in words[::-1] for part in unpack(word, source.type)]
    if len(singles) != result.length:
        raise UnknownPtx(f"it takes {result.length} values")
    pair = NarrowPair(result.type, rounding, relu, s.flag("satfinite"))(singles[0], singles[-1])
    s.write(target, pair if result.length == 2 else unpack(pair, result.type)[0])


def _converted(s: Statement, value: Value, type: Type) -> Value:
    source, sat, ftz = value.type, s.flag("sat"), s.flag("ftz")
    if not (source.is_float or type.is_float):
        return _clamped(value, type) if sat else convert(value, type)
    whole = type.is_integer or source is type
    rounding = s.option([f"{each}i" for each in ROUNDINGS] if whole else ROUNDINGS)
    if rounding is None and source is type:
        value = _flushed(value, ftz)
    else:
        value = RoundedConvert(source, type, (rounding or "rn")[:2], ftz)(value)
    if sat and type.is_float:
        wide = convert(value, F64 if type is F64 else F32)
        inside = FloatExtremum(wide.type, greater=False)(wide, 1)
        value = convert(Select(wide.type)(Compare(wide.type, ">")(wide, 0), inside, 0), type)
    return value


_ARITHMETIC = "add sub mul mad fma div rem min max abs neg copysign rcp sqrt rsqrt sin cos lg2 ex2"
TRANSLATIONS: dict[str, Callable[[Statement], None]] = {
    **dict.fromkeys([*_ARITHMETIC.split(), "tanh"], _arithmetic),
    **dict.fromkeys(_LOGIC, lambda s: s.apply(_LOGIC[s.opcode](s.type()))),
    **dict.fromkeys(("prmt", "lop3", "shf", "dp4a"), _three_words),
    "not": lambda s: s.apply(Not(s.type())),
    "cnot": _logical_not,
    "shl": _shift,
    "shr": _shift,
    "popc": lambda s: s.apply(bits.PopulationCount(s.type())),
    "clz": lambda s: s.apply(bits.LeadingZeros(s.type())),
    "bfind": lambda s: s.apply(bits.FindBit(s.type(), s.flag("shiftamt"))),
    "brev": lambda s: s.apply(bits.ReverseBits(s.type())),
    "bfe": lambda s: s.apply(bits.ExtractField(s.type())),
    "bfi": lambda s: s.apply(bits.InsertField(s.type())),
    "setp": _set_predicate,
    "set": _set,
    "selp": _select,
    "testp": _classify,
    "mov": _move,
    "cvt": _convert,
}
