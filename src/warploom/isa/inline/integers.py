"""Translates the statements that compute on integers and bits."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from ...ir import PRED, S32, S64, U32, Type, Value, integer_type
from .. import bits
from ..arithmetic import Add, Div, Extremum, Mul, MulHigh, Rem, Sub
from ..conversion import convert
from ..logic import And, Compare, Not, Or, ShiftLeft, ShiftRight, Xor
from .statement import CARRY, Format, Statement
from .syntax import UnknownPtx, integer

LOGIC = {"and": And, "or": Or, "xor": Xor}


def clamped(value: Value, type: Type) -> Value:
    """Return an integer as another type, or the nearest number that the type has."""
    own = value.type
    raised = Extremum(own, greater=True)(value, max(type.low, own.low))
    return convert(Extremum(own, greater=False)(raised, min(type.high, own.high)), type)


def arithmetic(s: Statement, format: Format) -> None:
    """Translate an opcode that floats have too."""
    type = format.type
    match s.opcode:
        case "add" | "sub":
            s.lanewise(format, _sum(s, type))
        case "div" | "rem":
            s.apply((Div if s.opcode == "div" else Rem)(type))
        case "mul" | "mad":
            _multiply(s, type)
        case "min" | "max":
            extremum = Extremum(type, s.opcode == "max")
            least = 0 if s.flag("relu") else type.low
            s.lanewise(format, lambda a, b: Extremum(type, True)(extremum(a, b), least))
        case "neg":
            s.lanewise(format, lambda a: Sub(type)(0, a))
        case "abs":
            s.lanewise(format, lambda a: Extremum(type, True)(a, Sub(type)(0, a)))
        case _:
            raise UnknownPtx(f"it does not take a {type}")


def _sum(s: Statement, type: Type) -> Callable[[Value, Value], Value]:
    """Return a statement's addition or subtraction, with its saturation or its carries."""
    operation = Sub if s.opcode.startswith("sub") else Add
    if type is S32 and s.flag("sat"):
        return lambda a, b: clamped(operation(S64)(convert(a, S64), convert(b, S64)), S32)
    takes_carry, gives_carry = s.opcode.endswith("c"), s.flag("cc")
    if not (takes_carry or gives_carry):
        return operation(type)
    word = integer_type(type.bits)

    def compute(a: Value, b: Value) -> Value:
        total, carries = convert(a, word), []
        for term in [b, s.value_of(CARRY, U32)] if takes_carry else [b]:
            before, total = total, operation(word)(total, convert(term, word))
            carries.append(Compare(word, "<" if operation is Add else ">")(total, before))
        if gives_carry:
            s.write(CARRY, convert(reduce(Or(PRED), carries), U32))
        return convert(total, type)

    return compute


def _multiply(s: Statement, type: Type) -> None:
    target, (a, b) = s.operand(), s.read_all([type, type])
    multiplied = _product_of_24_bits if s.opcode.endswith("24") else _product
    product = multiplied(s.choice(("lo", "hi", "wide")), a, b)
    if s.opcode.startswith("mad"):
        product = _sum(s, product.type)(product, s.read(product.type))
    s.write(target, product)


def _product(half: str, a: Value, b: Value) -> Value:
    type = a.type
    if half == "hi":
        return (bits.MulHigh64 if type.bits == 64 else MulHigh)(type)(a, b)
    if half == "wide":
        if type.bits == 64:
            raise UnknownPtx("a wide product has at most 64 bits")
        type = integer_type(2 * type.bits, type.is_signed)
    return Mul(type)(convert(a, type), convert(b, type))


def _product_of_24_bits(half: str, a: Value, b: Value) -> Value:
    whole = _product("wide", *[bits.ExtractField(a.type)(factor, 0, 24) for factor in (a, b)])
    return convert(ShiftRight(whole.type)(whole, {"lo": 0, "hi": 16}[half]), a.type)


def _absolute_difference(s: Statement) -> None:
    type = s.type()

    def compute(a: Value, b: Value, c: Value) -> Value:
        return Add(type)(c, Sub(type)(Extremum(type, True)(a, b), Extremum(type, False)(a, b)))

    s.lanewise(Format(type), compute)


def _limited(s: Statement) -> Callable[[Value], Value]:
    """Return what `.clamp` or `.wrap` does to a U32 number of bits."""
    if s.choice(("clamp", "wrap")) == "clamp":
        return lambda count: Extremum(U32, greater=False)(count, 32)
    return lambda count: And(U32)(count, 31)


def _extend(s: Statement) -> None:
    type, limited, target = s.type(), _limited(s), s.operand()
    s.write(target, bits.ExtractField(type)(s.read(type), 0, limited(s.read(U32))))


def _bit_mask(s: Statement) -> None:
    s.choice(["b32"])
    limited, insert = _limited(s), bits.InsertField(U32)
    s.lanewise(Format(U32), lambda start, width: insert(-1, 0, limited(start), limited(width)))


def _shift(s: Statement) -> None:
    type, target = s.type(), s.operand()
    value, count = s.read_all([type, U32])
    count = convert(Extremum(U32, greater=False)(count, type.bits), type)
    s.write(target, (ShiftLeft if s.opcode == "shl" else ShiftRight)(type)(value, count))


def _logical_not(s: Statement) -> None:
    type = s.type()
    s.lanewise(Format(type), lambda a: convert(Compare(type, "==")(a, 0), type))


def _look_up(s: Statement) -> None:
    s.choice(["b32"])
    target, words = s.operand(), s.read_all([U32] * 3)
    results = [bits.LookUpBits(integer(s.operand()) & 255)(*words)]
    if operation := s.option(("and", "or")):
        results.append(LOGIC[operation](PRED)(convert(results[0], PRED), s.read(PRED)))
    s.write_all(target, results)


def _three_words(s: Statement) -> None:
    instruction: bits.OfThreeWords
    type = s.type()
    match s.opcode:
        case "prmt":
            instruction = bits.PermuteBytes(s.option(s.qualifiers))
        case "fns":
            instruction = bits.FindNthSet()
        case "shf":
            left, limit = s.choice("lr") == "l", s.choice(("clamp", "wrap"))
            instruction = bits.FunnelShift(left, limit == "clamp")
        case "dp2a":
            is_high = s.choice(("lo", "hi")) == "hi"
            instruction = bits.HalfDotProduct(type.is_signed, s.type().is_signed, is_high)
        case _:
            instruction = bits.DotProduct(type.is_signed, s.type().is_signed)
    s.apply(instruction)


def _with_carry(s: Statement) -> None:
    type = s.type()
    s.lanewise(Format(type), _sum(s, type))


TRANSLATIONS: dict[str, Callable[[Statement], None]] = {
    **dict.fromkeys(LOGIC, lambda s: s.apply(LOGIC[s.opcode](s.type()))),
    **dict.fromkeys(("prmt", "fns", "shf", "dp2a", "dp4a"), _three_words),
    **dict.fromkeys(("addc", "subc"), _with_carry),
    **dict.fromkeys(("madc", "mul24", "mad24"), lambda s: _multiply(s, s.type())),
    "sad": _absolute_difference,
    "szext": _extend,
    "bmsk": _bit_mask,
    "lop3": _look_up,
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
}
