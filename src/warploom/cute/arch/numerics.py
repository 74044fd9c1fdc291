"""Arithmetic, conversions and bit operations that are one instruction each."""

from __future__ import annotations

from math import e, log2
from typing import Any

from ... import ir
from ...frontend.numeric import (
    BFloat16,
    Float32,
    Int32,
    Int64,
    Numeric,
    Scalar,
    TFloat32,
    Uint32,
    Uint64,
    as_numeric,
    is_dynamic,
    promote,
    to_ir,
)
from ...frontend.user_op import public_op
from ...ir import F32, integer_type
from ...isa import bits
from ...isa.arithmetic import MulHigh
from ...isa.conversion import bitcast, convert
from ...isa.floating import FloatExtremum, Rounded, RoundedPair
from ...isa.functions import Approximate
from .. import math
from ..ssa import TensorSSA
from .operands import word_of

Pair = tuple[Scalar, Scalar]


def _extremum(greater: bool, a: Scalar, b: Scalar, abs: bool, nan: bool, ftz: bool) -> Float32:
    signed = Float32(a), Float32(b)
    operands = [math.abs(x) if abs else x for x in signed]
    extremum = FloatExtremum(F32, greater, bool(nan), bool(ftz))
    result = Float32.wrap(extremum(*[operand.ir for operand in operands]))
    if not abs:
        return result
    signs = signed[0].bitcast(Uint32) ^ signed[1].bitcast(Uint32)
    return Float32(math.copysign(result, signs.bitcast(Float32)))


@public_op
def fmax(a: Scalar, b: Scalar, *, abs: bool = False, nan: bool = False, ftz: bool = False) -> Any:
    """Return the maximum of two Float32s. A NaN is ignored unless `nan`; `ftz` flushes subnormals.

    With `abs` it is PTX's `.xorsign.abs`: the greater magnitude, with the sign of `a * b`.
    """
    return _extremum(True, a, b, abs, nan, ftz)


@public_op
def fmin(a: Scalar, b: Scalar, *, abs: bool = False, nan: bool = False, ftz: bool = False) -> Any:
    """Return the minimum of two Float32s; see `fmax`."""
    return _extremum(False, a, b, abs, nan, ftz)


@public_op
def rcp_approx(a: Scalar) -> Float32:
    """Return `1 / a` within one unit in the last place, with subnormals as zeros."""
    return Float32.wrap(Approximate(F32, "rcp", ftz=True)(to_ir(a, Float32)))


@public_op
def exp2(a: Scalar) -> Float32:
    """Return `2 ** a` within two units in the last place, with subnormals as zeros."""
    return Float32.wrap(Approximate(F32, "ex2", ftz=True)(to_ir(a, Float32)))


def _packed(operation: str, pairs: list[Pair], rnd: Any, ftz: bool | None) -> Pair:
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"{operation}_packed_f32x2 takes pairs of numbers")
    modifiers = (operation, math.rounding_of(rnd), bool(ftz))
    halves = [[to_ir(x, Float32) for x in half] for half in zip(*pairs)]
    builder = ir.active()
    if (
        builder
        and isinstance(builder.function, ir.Kernel)
        and builder.function.target.includes(ir.SM_100)
    ):
        low, high = RoundedPair(*modifiers)(*halves[0], *halves[1])
    else:
        low, high = (Rounded(F32, *modifiers)(*half) for half in halves)
    return Float32.wrap(low), Float32.wrap(high)


@public_op
def add_packed_f32x2(src_a: Pair, src_b: Pair, *, rnd: Any = None, ftz: bool | None = None) -> Pair:
    """Add two pairs of Float32s: one instruction from sm_100 on, and two before.

    `rnd` is the rounding mode, "rn" (the default), "rz", "rm" or "rp". `ftz` flushes subnormals.
    """
    return _packed("add", [src_a, src_b], rnd, ftz)


@public_op
def sub_packed_f32x2(src_a: Pair, src_b: Pair, *, rnd: Any = None, ftz: bool | None = None) -> Pair:
    """Subtract two pairs of Float32s; see `add_packed_f32x2`."""
    return _packed("sub", [src_a, src_b], rnd, ftz)


@public_op
def mul_packed_f32x2(src_a: Pair, src_b: Pair, *, rnd: Any = None, ftz: bool | None = None) -> Pair:
    """Multiply two pairs of Float32s; see `add_packed_f32x2`."""
    return _packed("mul", [src_a, src_b], rnd, ftz)


@public_op
def fma_packed_f32x2(
    src_a: Pair, src_b: Pair, src_c: Pair, *, rnd: Any = None, ftz: bool | None = None
) -> Pair:
    """Return a * b + c for pairs of Float32s, rounded once; see `add_packed_f32x2`."""
    return _packed("fma", [src_a, src_b, src_c], rnd, ftz)


@public_op
def exp_packed_f32x2(src: Pair) -> Pair:
    """Return `e ** x` for a pair of Float32s, by `exp2`."""
    low, high = mul_packed_f32x2(src, (log2(e), log2(e)))
    return exp2(low), exp2(high)


def _word(value: Scalar) -> Any:
    """Return an integer of 32 or 64 bits as it is."""
    number = as_numeric(value)
    if not isinstance(number, Int32 | Uint32 | Int64 | Uint64):
        raise TypeError(f"expected an integer of 32 or 64 bits, not a {type(number)}")
    return number


@public_op
def popc(value: Scalar) -> Any:
    """Return the number of set bits of an integer, in the integer's type."""
    number = as_numeric(value)
    if number.width in (8, 16) and type(number).is_integer:
        widened = convert(bitcast(number.ir, integer_type(number.width)), Uint32.ir_type)
        return type(number)(popc(Uint32.wrap(widened)))
    return type(number)(bits.PopulationCount(_word(number).ir.type)(number.ir))


@public_op
def clz(value: Scalar) -> Any:
    """Return the number of leading zero bits of an integer of 32 or 64 bits."""
    number = _word(value)
    return type(number)(bits.LeadingZeros(number.ir.type)(number.ir))


@public_op
def bfind(value: Scalar, *, shift_amount: bool = False) -> Int32:
    """Return the position of the highest bit that differs from the sign, or -1 if none does.

    With `shift_amount`, the position is counted from the top.
    """
    number = _word(value)
    return Int32.wrap(bits.FindBit(number.ir.type, shift_amount)(number.ir))


@public_op
def log2_of_pow2_int(a: Scalar) -> Int32:
    """Return the exponent of a power of two. That of a constant is a constant."""
    number = _word(a)
    return bfind(number) if is_dynamic(number) else Int32(int(number).bit_length() - 1)


@public_op
def brev(value: Scalar) -> Any:
    """Return an integer of 32 or 64 bits with its bits in the opposite order."""
    number = _word(value)
    return number.wrap(bits.ReverseBits(number.ir.type)(number.ir))


@public_op
def bfe(value: Scalar, start: Scalar, length: Scalar) -> Any:
    """Extract `length` bits of an integer from bit `start` on, sign-extended if it is signed."""
    number = _word(value)
    extract = bits.ExtractField(number.ir.type)
    return number.wrap(extract(number.ir, to_ir(start, Uint32), to_ir(length, Uint32)))


@public_op
def bfi(replacement: Scalar, value: Scalar, start: Scalar, length: Scalar) -> Any:
    """Return `value` with `length` bits from bit `start` on taken from `replacement`."""
    number = _word(value)
    place = to_ir(start, Uint32), to_ir(length, Uint32)
    insert = bits.InsertField(number.ir.type)
    return number.wrap(insert(to_ir(replacement, type(number)), number.ir, *place))


def _of_words(instruction: bits.OfThreeWords, *operands: Scalar) -> Int32:
    words = [x.bitcast(Uint32) if isinstance(x, Float32) else x for x in operands]
    return Int32(instruction(*[to_ir(word, Uint32) for word in words]))


@public_op
def prmt(src: Scalar, src_reg_shifted: Scalar, prmt_indices: Scalar, *, mode: Any = None) -> Int32:
    """Return a word of four bytes that are picked from `src` and `src_reg_shifted` (PTX's `prmt`).

    Each of the four low nibbles of `prmt_indices` picks a byte: 0 to 3 of `src`, or 4 to 7 of the
    other word. `mode` is one of PTX's other modes, such as "f4e".
    """
    return _of_words(bits.PermuteBytes(mode and word_of(mode)), src, src_reg_shifted, prmt_indices)


@public_op
def lop3(a: Scalar, b: Scalar, c: Scalar, lut: int) -> Int32:
    """Return the bitwise function of three words whose truth table is `lut` (PTX's `lop3`).

    To find `lut`, apply the function to 0xF0, 0xCC and 0xAA.
    """
    return _of_words(bits.LookUpBits(int(lut)), a, b, c)


@public_op
def shf(a: Scalar, b: Scalar, shift: Scalar, kind: str = "l") -> Int32:
    """Funnel-shift the 64 bits whose low word is `a` and whose high word is `b` (PTX's `shf`).

    A left shift returns the high word, and a right shift the low one. `kind` is "clamp_left" or
    "clamp_right", which limit the shift to 32; or "wrap_left" ("l") or "wrap_right" ("r"), which
    take it modulo 32.
    """
    limit, _, direction = {"l": "wrap_left", "r": "wrap_right"}.get(kind, kind).partition("_")
    if limit not in ("clamp", "wrap") or direction not in ("left", "right"):
        raise ValueError(f"`kind` is 'clamp' or 'wrap' and then '_left' or '_right', not {kind!r}")
    return _of_words(bits.FunnelShift(direction == "left", limit == "clamp"), a, b, shift)


def _factors(a: Scalar, b: Scalar) -> tuple[Any, Any]:
    dtype = promote(a, b)
    if dtype.is_float or dtype.width < 16:
        raise TypeError(f"expected integers of 16 bits or more, not {dtype}")
    return dtype(a), dtype(b)


@public_op
def mul_hi(a: Scalar, b: Scalar) -> Any:
    """Return the upper half of the product of two integers."""
    x, y = _factors(a, b)
    return x.wrap((bits.MulHigh64 if x.width == 64 else MulHigh)(x.ir.type)(x.ir, y.ir))


@public_op
def mul_wide(a: Scalar, b: Scalar) -> Any:
    """Return the whole product of two integers of 16 or 32 bits, in twice as many."""
    x, y = _factors(a, b)
    if x.width == 64:
        raise TypeError("the product of two 64-bit integers has no type; use mul_hi and *")
    unsigned, signed = (Uint32, Int32) if x.width == 16 else (Uint64, Int64)
    wide = signed if x.signed else unsigned
    return wide(x) * wide(y)


@public_op
def mul24(a: Scalar, b: Scalar, hi: bool = False) -> Any:
    """Multiply the low 24 bits of two words, and return bits 0 to 31, or with `hi` 16 to 47."""
    x, y = _factors(a, b)
    if x.width != 32:
        raise TypeError(f"mul24 takes integers of 32 bits, not {type(x)}")
    return type(x)(mul_wide(bfe(x, 0, 24), bfe(y, 0, 24)) >> (16 if hi else 0))


@public_op
def mad24(a: Scalar, b: Scalar, c: Scalar, hi: bool = False) -> Any:
    """Return `mul24(a, b, hi) + c`."""
    return mul24(a, b, hi) + c


def _saturated(number: Any) -> Int32:
    return Int32(number.maximum(ir.S32.low).minimum(ir.S32.high))


@public_op
def add_sat_int(a: Scalar, b: Scalar) -> Int32:
    """Return `a + b` for Int32s, saturated to the range of Int32."""
    return _saturated(Int64(Int32(a)) + Int32(b))


@public_op
def sub_sat_int(a: Scalar, b: Scalar) -> Int32:
    """Return `a - b` for Int32s, saturated to the range of Int32."""
    return _saturated(Int64(Int32(a)) - Int32(b))


def _converted(vector: TensorSSA, length: int, dtype: type[Numeric]) -> TensorSSA:
    if not isinstance(vector, TensorSSA) or len(vector.elements) != length:
        raise TypeError(f"expected a TensorSSA of {length} elements, not {vector!r}")
    return TensorSSA([dtype(element) for element in vector.elements], vector.shape, dtype)


@public_op
def cvt_f32_bf16(src_f32: Scalar) -> BFloat16:
    """Round a Float32 to the nearest BFloat16."""
    return BFloat16(Float32(src_f32))


@public_op
def cvt_f32_tf32(src_f32: Scalar) -> Int32:
    """Return the bits of a Float32 rounded to ten bits of mantissa, with ties away from zero."""
    return TFloat32(Float32(src_f32)).bitcast(Int32)


@public_op
def cvt_i8_bf16(src_i8: Scalar) -> BFloat16:
    """Return an Int8 as a BFloat16, which holds it exactly."""
    return BFloat16(src_i8)


@public_op
def cvt_f32x2_bf16x2(src_vec2: TensorSSA) -> TensorSSA:
    """Round two Float32s to BFloat16s."""
    return _converted(src_vec2, 2, BFloat16)


@public_op
def cvt_i8x2_to_f32x2(src_vec2: TensorSSA) -> TensorSSA:
    """Return two Int8s as Float32s."""
    return _converted(src_vec2, 2, Float32)


@public_op
def cvt_i8x4_to_f32x4(src_vec4: TensorSSA) -> TensorSSA:
    """Return four Int8s as Float32s."""
    return _converted(src_vec4, 4, Float32)


@public_op
def cvt_i8x2_to_bf16x2(src_vec2: TensorSSA) -> TensorSSA:
    """Return two Int8s as BFloat16s."""
    return _converted(src_vec2, 2, BFloat16)


@public_op
def cvt_i8x4_to_bf16x4(src_vec4: TensorSSA) -> TensorSSA:
    """Return four Int8s as BFloat16s."""
    return _converted(src_vec4, 4, BFloat16)


@public_op
def cvt_i8_bf16_intrinsic(vec_i8: TensorSSA, length: int) -> TensorSSA:
    """Return `length` Int8s as BFloat16s."""
    return _converted(vec_i8, length, BFloat16)
