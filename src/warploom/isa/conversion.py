"""Conversions between types, and the packing of narrow values into words."""

from __future__ import annotations

from dataclasses import dataclass
from math import isnan

import numpy as np

from ..ir import (
    BF16,
    BLACKWELL_FAMILIES,
    E2M1,
    E2M3,
    E3M2,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    PRED,
    S32,
    SM_80,
    SM_89,
    SM_90,
    SM_100,
    U8,
    UE8M0,
    AnyOf,
    Constant,
    Facts,
    Kernel,
    Number,
    Target,
    Type,
    Value,
    integer_type,
)
from ..machine.mma.formats import TF32_BITS
from .arithmetic import Add, Mul, Sub, Unary, made_by
from .instruction import Lanes, Pure, Text, require
from .logic import Compare, Select
from .rounding import finite, rectified, ue8m0_code
from .spelling import flag, one_of

_FP8 = (E4M3, E5M2)
SUB_BYTE = (E2M1, E2M3, E3M2)
_IN_A_BYTE = (*_FP8, *SUB_BYTE, UE8M0)
HALVES = (F16, BF16)
_MAX_TF32 = np.float32((2 - 2**-10) * 2.0**127)


def _narrow(values: Lanes, type: Type) -> Lanes:
    """Round F32s to nearest. Floats of a byte saturate, as the only conversion to them does."""
    if type is UE8M0:
        return ue8m0_code(values, "rp", satfinite=True).view(UE8M0.dtype)
    if type in SUB_BYTE:  # They have no NaN.
        values = np.where(np.isnan(values), np.float32(np.inf), values)[()]
    return (finite(values, type) if type in _IN_A_BYTE else values).astype(type.dtype)


def first_with(type: Type) -> Target | AnyOf:
    """Return the first architecture that converts to and from a type."""
    return SM_89 if type in _FP8 else BLACKWELL_FAMILIES if type in _IN_A_BYTE else SM_80


def _narrowing(type: Type, d: str, low: str, high: str) -> str:
    """Return the `cvt` of two F32s to a pair of `type`."""
    modifiers = ".rp.satfinite" if type is UE8M0 else f".rn{flag('.satfinite', type in _IN_A_BYTE)}"
    return pair_conversion(f"cvt{modifiers}.{type}x2.f32", d, low, high)


def pair_conversion(mnemonic: str, d: str, low: str, high: str) -> str:
    """Return a `cvt` of two F32s. That to E2M1 needs a register of 8 bits."""
    if ".e2m1x2" in mnemonic:
        return f".reg .b8 byte; {mnemonic} byte, {high}, {low}; cvt.u16.u8 {d}, byte;"
    return f"{mnemonic} {d}, {high}, {low};"


@dataclass(frozen=True)
class Conversion(Pure):
    """An instruction that gives a `type` for a `source`."""

    source: Type
    type: Type

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (self.source,)

    @property
    def result_types(self) -> tuple[Type, ...]:
        return (self.type,)


@dataclass(frozen=True)
class Resize(Conversion):
    """An integer or predicate as another integer type: extended by its own sign, or cut."""

    def cuda(self, a: Text) -> str:
        return a if a.value.low >= 0 else a.signed

    def evaluate(self, a: Lanes) -> Lanes:
        return a.astype(self.type.dtype)

    def fold(self, a: int) -> int:
        return self.type.wrap(a)

    def facts(self, a: Value) -> Facts:
        return a.facts

    def simplify(self, a: Value) -> Value | None:
        inner = made_by(a, Resize)
        if inner and (not a.may_wrap or self.type.bits <= self.source.bits):
            return convert(inner[0], self.type)
        return None


@dataclass(frozen=True)
class Convert(Conversion):
    """One `cvt` to or from a float; `convert` chains these.

    It rounds to nearest, except that a conversion to an integer truncates and saturates, and
    one to UE8M0 rounds the magnitude up.
    """

    @property
    def needs(self) -> Target | AnyOf:
        return first_with(self.type if self.type in _IN_A_BYTE else self.source)

    @property
    def name(self) -> str:
        return f"a conversion from {self.source} to {self.type}"

    def cuda(self, a: Text) -> str | None:
        if self.type in (F32, F64) and self.source not in HALVES:
            return f"({self.type}){a.signed}"
        return None

    def ptx(self, d: str, a: str) -> str:
        if self.type in _IN_A_BYTE:
            return _narrowing(self.type, d, a, "0f00000000")
        if self.source in _IN_A_BYTE:
            pair = f"cvt.rn.{self.type}x2.{self.source}x2 pair, {a};"
            if self.source is E2M1:
                pair = f".reg .b8 byte; cvt.u8.u16 byte, {a}; cvt.rn.f16x2.e2m1x2 pair, byte;"
            return f".reg .b32 pair; {pair} mov.b32 {{{d}, _}}, pair;"
        if self.source is BF16:
            return f"mov.b32 {d}, {{0, {a}}};"
        rounding = ".rzi" if self.type.is_integer else "" if self.source is F16 else ".rn"
        return f"cvt{rounding}.{self.type}.{self.source} {d}, {a};"

    def evaluate(self, a: Lanes) -> Lanes:
        type = self.type
        if type.is_float:
            return _narrow(a, type)
        whole = np.trunc(a.astype(np.float64))
        wide = self.source is F64 or type.bits == 64
        of_nan = type.wrap(1 << type.bits - 1) if wide else 0
        inside = np.where((whole > type.low) & (whole < type.high), whole, 0).astype(type.dtype)
        cases = [whole >= type.high, whole <= type.low, np.isnan(whole)]
        limits = [type.dtype.type(number) for number in (type.high, type.low, of_nan)]
        return np.select(cases, limits, inside)[()]


@dataclass(frozen=True)
class ConvertPair(Pure):
    """Two F32s rounded to a narrow float `type`, the first in the low half of the result.

    A pair of E2M1 shares a byte, and the six-bit floats have one each.
    """

    type: Type
    operand_types = (F32, F32)

    @property
    def result_types(self) -> tuple[Type, ...]:
        return (U8 if self.type is E2M1 else integer_type(2 * self.type.bits),)

    @property
    def needs(self) -> Target | AnyOf:
        return first_with(self.type)

    def ptx(self, d: str, low: str, high: str) -> str:
        return _narrowing(self.type, d, low, high)

    def evaluate(self, low: Lanes, high: Lanes) -> Lanes:
        low, high = _narrow(low, self.type), _narrow(high, self.type)
        if self.type is E2M1:
            return low.view(np.uint8) | high.view(np.uint8) << np.uint8(4)
        return Pack(self.type, 2).evaluate(low, high)


@dataclass(frozen=True)
class RoundToIntegral(Unary):
    """An F32 or F64 without its fraction. `rounding` is "rn", "rz", "rm" or "rp"."""

    rounding: str

    def ptx(self, d: str, a: str) -> str:
        return f"cvt.{self.rounding}i.{self.type}.{self.type} {d}, {a};"

    def evaluate(self, a: Lanes) -> Lanes:
        return {"rn": np.rint, "rz": np.trunc, "rm": np.floor, "rp": np.ceil}[self.rounding](a)


@dataclass(frozen=True)
class RoundToTf32(Pure):
    """An F32 with ten bits of mantissa. `rounding` is "rna" (ties away from zero), "rn" or "rz".

    `relu` makes what is negative zero, and with `satfinite` nothing becomes infinite.
    """

    rounding: str = "rna"
    relu: bool = False
    satfinite: bool = False

    operand_types = (F32,)
    result_types = (F32,)

    def __post_init__(self) -> None:
        one_of("the rounding to tf32", self.rounding, ("rna", "rn", "rz"))
        require(not (self.relu and self.rounding == "rna"), f"no {self.name} exists")

    @property
    def name(self) -> str:
        flags = flag(".satfinite", self.satfinite) + flag(".relu", self.relu)
        return f"cvt.{self.rounding}{flags}.tf32.f32"

    @property
    def needs(self) -> Target:
        return SM_80 if self.rounding == "rna" else SM_100 if self.satfinite else SM_90

    def ptx(self, d: str, a: str) -> str:
        return f".reg .b32 bits; {self.name} bits, {a}; mov.b32 {d}, bits;"

    def evaluate(self, a: Lanes) -> Lanes:
        limited = np.clip(a, -_MAX_TF32, _MAX_TF32) if self.satfinite else a
        bits = (rectified(limited) if self.relu else limited).view(np.uint32)
        if self.rounding != "rz":
            bits = bits + np.uint32(0xFFF) + (bits >> 13 & 1 if self.rounding == "rn" else 1)
        return np.where(np.isnan(a), a, (bits & TF32_BITS).view(np.float32))[()]


@dataclass(frozen=True)
class Bitcast(Conversion):
    """The same bits as another type of the same width."""

    def cuda(self, a: Text) -> str:
        if self.type in (F32, F64):
            return f"{self.type}_from_bits({a})"
        return f"bits_of({a})" if self.source in (F32, F64) else a

    def evaluate(self, a: Lanes) -> Lanes:
        return a.view(self.type.dtype)

    def fold(self, a: Number) -> Number | None:
        result = super().fold(a)
        # A Python float can't be trusted with the payload of a NaN.
        return None if isinstance(result, float) and isnan(result) else result

    def simplify(self, a: Value) -> Value | None:
        inner = made_by(a, Bitcast)
        return bitcast(inner[0], self.type) if inner else None


@dataclass(frozen=True)
class Pack(Pure):
    """`count` values of `type` as one unsigned integer, the first in the lowest bits."""

    type: Type
    count: int

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (self.type,) * self.count

    @property
    def result_types(self) -> tuple[Type, ...]:
        return (integer_type(self.type.bits * self.count),)

    def cuda(self, *parts: Text) -> str:
        word, spelling = self.result_types[0], "bits_of({})" if self.type is F32 else "{}"
        return " | ".join(
            f"({word}){spelling.format(part)} << {index * self.type.bits}"
            for index, part in enumerate(parts)
        )

    def evaluate(self, *parts: Lanes) -> Lanes:
        word, bits = self.result_types[0].dtype, integer_type(self.type.bits).dtype
        packed = parts[0].view(bits).astype(word)
        for index, part in enumerate(parts[1:], 1):
            packed = packed | part.view(bits).astype(word) << word.type(index * self.type.bits)
        return packed

    def simplify(self, *parts: Value) -> Value | None:
        (word,) = self.result_types
        whole = made_by(parts[0], Extract)
        if whole and all(
            part.op
            and part.op.operation == Extract(word, self.type, index)
            and part.op.operands == whole
            for index, part in enumerate(parts)
        ):
            return whole[0]
        singles = [made_by(part, Convert) for part in parts]
        has_pairs = self.type in (*_FP8, UE8M0, *HALVES)
        if has_pairs and all(made and made[0].type is F32 for made in singles):
            pairs = [
                ConvertPair(self.type)(*low, *high)
                for low, high in zip(singles[::2], singles[1::2])
            ]
            return pack(pairs)
        return None


@dataclass(frozen=True)
class Extract(Conversion):
    """Part number `index` of an unsigned integer, counted from the lowest bits."""

    index: int

    def cuda(self, a: Text) -> str:
        shifted = f"{a} >> {self.index * self.type.bits}"
        return f"f32_from_bits({shifted})" if self.type is F32 else shifted

    def evaluate(self, a: Lanes) -> Lanes:
        shifted = a >> self.source.dtype.type(self.index * self.type.bits)
        return shifted.astype(integer_type(self.type.bits).dtype).view(self.type.dtype)

    def fold(self, a: int) -> Number | None:
        bits = integer_type(self.type.bits)
        return Bitcast(bits, self.type).fold(bits.wrap(a >> self.index * self.type.bits))

    def simplify(self, a: Value) -> Value | None:
        parts = made_by(a, Pack)
        if parts and parts[0].type.bits == self.type.bits:
            return bitcast(parts[self.index], self.type)
        pair = made_by(a, ConvertPair)
        if pair and a.op and a.op.operation == ConvertPair(self.type):
            return convert(pair[self.index], self.type)
        return None


def convert(value: Value, type: Type) -> Value:
    """Return `value` as a number of another type, by as many instructions as it takes."""
    source = value.type
    if source is type:
        return value
    if source in _IN_A_BYTE:
        return convert(Convert(source, BF16 if source is UE8M0 else F16)(value), type)
    if source in HALVES:
        return convert(Convert(source, F32)(value), type)
    if type is PRED:
        return Compare(source, "!=")(value, 0)
    if type.is_integer and not source.is_float:
        return Resize(source, type)(value)
    if source is PRED and type is not UE8M0:
        return Select(type)(value, 1, 0)
    if type in _IN_A_BYTE + HALVES:
        return Convert(F32, type)(convert(value, F32))
    if source.bits == 8:
        return convert(convert(value, S32), type)
    return Convert(source, type)(value)


def bitcast(value: Value, type: Type) -> Value:
    """Return the bits of `value` as another type of the same width."""
    if value.type.bits != type.bits:
        raise TypeError(
            f"{value.type} and {type} differ in width, so one can't be read as the other"
        )
    if not (value.type.is_float or type.is_float):
        return convert(value, type)
    return value if value.type is type else Bitcast(value.type, type)(value)


def pack(parts: list[Value]) -> Value:
    """Return values of one type as one unsigned integer of at most 64 bits, lowest first."""
    type = parts[0].type
    if len(parts) == 1:
        return bitcast(parts[0], integer_type(type.bits))
    return Pack(type, len(parts))(*parts)


def unpack(word: Value, type: Type) -> list[Value]:
    """Return the values of `type` that `word` is made of, lowest first."""
    if word.type.bits == type.bits:
        return [bitcast(word, type)]
    word = bitcast(word, integer_type(word.type.bits))
    return [Extract(word.type, type, index)(word) for index in range(word.type.bits // type.bits)]


def widen(value: Value, type: Type) -> Value:
    """Return an integer as a wider type, redoing there the sums and products that could wrap."""
    done: dict[Value, Value] = {}

    def redo(narrow: Value) -> Value:
        narrow = on_host(narrow)
        if narrow not in done:
            op = narrow.op
            if narrow.may_wrap and op is not None and isinstance(op.operation, Add | Sub | Mul):
                done[narrow] = op.operation.__class__(type)(*map(redo, op.operands))
            else:
                done[narrow] = convert(narrow, type)
        return done[narrow]

    if isinstance(value, Constant) or value.type.bits >= type.bits:
        return convert(value, type)
    return redo(value)


def on_host(value: Value) -> Value:
    """Return the host's value that a kernel's parameter stands for; any other is unchanged."""
    kernel = value.block.function if value.block and value.op is None else None
    if not isinstance(kernel, Kernel):
        return value
    return dict(zip(kernel.parameters, kernel.arguments)).get(value, value)
