"""Conversions with all of `cvt`'s modifiers.

Of two numbers `a` and `b`, `b` goes to the lower bits, as in PTX; of a vector, its first element.
`relu` makes what is negative zero. Floats of 8 bits or fewer always saturate.
"""

from __future__ import annotations

from typing import Any

from ...cute import TensorSSA
from ...cute.raw import Vector
from ...frontend import numeric
from ...frontend.numeric import (
    BFloat16,
    Float16,
    Float32,
    Int8,
    Int16,
    Int32,
    Numeric,
    Scalar,
    Uint8,
    Uint16,
    Uint32,
    from_ir,
    to_ir,
)
from ...frontend.user_op import public_op
from ...ir import F32, integer_type
from ...isa.bits import SaturatingPack
from ...isa.conversion import RoundToTf32, bitcast
from ...isa.floating import RoundedConvert
from ...isa.narrowing import NarrowPair, StochasticNarrow
from .modifiers import FPRoundingMode, Modifier, optional, rounding_mode, word


class IntRoundingMode(Modifier):
    """To the nearest whole number, towards zero, down or up."""

    RNI = "rni"
    RZI = "rzi"
    RMI = "rmi"
    RPI = "rpi"


class SaturationMode(Modifier):
    """Whether what is too large becomes the largest finite value."""

    NONE = "none"
    SATFINITE = "satfinite"


class ConvertScale(Modifier):
    """The format of a conversion's scale factor. Scaled conversions are refused."""

    NONE = "none"
    PACKED_UE8M0 = "packed_ue8m0"


class CVTPackFloat(Modifier):
    """A pair of narrow floats."""

    F16X2 = "f16x2"
    BF16X2 = "bf16x2"
    E4M3X2 = "e4m3x2"
    E5M2X2 = "e5m2x2"
    E2M3X2 = "e2m3x2"
    E3M2X2 = "e3m2x2"
    E2M1X2 = "e2m1x2"
    UE8M0X2 = "ue8m0x2"


SaturationModeKind = SaturationMode
_ELEMENTS: dict[str, type[Numeric]] = {
    "f16x2": Float16,
    "bf16x2": BFloat16,
    "e4m3x2": numeric.Float8E4M3FN,
    "e5m2x2": numeric.Float8E5M2,
    "e2m3x2": numeric.Float6E2M3FN,
    "e3m2x2": numeric.Float6E3M2FN,
    "e2m1x2": numeric.Float4E2M1FN,
    "ue8m0x2": numeric.Float8E8M0FNU,
}


@public_op
def convert(
    src: TensorSSA,
    dst_dtype: type[Numeric],
    *,
    rnd: FPRoundingMode | str | None = None,
    sat: SaturationMode | str | None = None,
    relu: bool | None = None,
    scale_factor: Scalar | None = None,
    scale_factor_kind: ConvertScale | str | None = None,
    random_bits: Scalar | None = None,
    result_type: Any = None,
) -> Any:
    """Convert a pair of floats or, with `random_bits` to round by, four to a byte or less each.

    Halves come as a Vector. Narrower floats come as their bits: an integer for a pair, unless
    `result_type` is `Vector`, and otherwise a Vector of Int8.
    """
    _refuse_scaling(scale_factor, scale_factor_kind)
    if not isinstance(src, TensorSSA) or src.dtype not in (Float32, *_ELEMENTS.values()):
        raise TypeError(f"convert takes a vector of floats of 32 bits or fewer, not {src!r}")
    packed = _narrowed(list(src), dst_dtype, rnd, sat, relu, random_bits)
    if dst_dtype.width == 16:
        return Vector([packed]).bitcast(dst_dtype)
    if result_type is Vector or len(src.elements) == 4:
        return Vector([packed]).bitcast(Int8)
    return packed.bitcast(Int16 if packed.width == 16 else Int8)


@public_op
def convert_f8x2_to_bf16x2(src: TensorSSA, src_type: type[Numeric] | None = None) -> Any:
    """Return two floats of a byte, or their bits read as `src_type`, as a Vector of BFloat16."""
    return convert(src if src_type is None else src.bitcast(src_type), BFloat16)


@public_op
def cvt_f32x2_to_f8x2(
    a: Scalar,
    b: Scalar,
    dst_ty: type[Numeric],
    *,
    is_pzo: bool | None = None,
    scale_factor: Scalar | None = None,
    scale_factor_kind: ConvertScale | str | None = None,
    rnd: FPRoundingMode | str | None = None,
    sat: SaturationMode | str | None = None,
    relu: bool | None = None,
) -> Int16:
    """Return the bits of two Float32s as floats of 8 bits."""
    _refuse_scaling(scale_factor, scale_factor_kind, is_pzo)
    return Int16(_narrowed([b, a], _of_width(8, dst_ty), rnd, sat, relu))


@public_op
def cvt_f32x2_to_f4x2(
    a: Scalar,
    b: Scalar,
    dst_type: type[Numeric],
    *,
    is_pzo: bool | None = None,
    scale_factor: Scalar | None = None,
    scale_factor_kind: ConvertScale | str | None = None,
    rnd: FPRoundingMode | str | None = None,
    relu: bool | None = None,
) -> Int32:
    """Return the bits of two Float32s as floats of 4 bits, in the lowest byte."""
    _refuse_scaling(scale_factor, scale_factor_kind, is_pzo)
    return Int32(_narrowed([b, a], _of_width(4, dst_type), rnd, None, relu))


@public_op
def cvt_packfloat_f32(
    src_a: Scalar,
    src_b: Scalar,
    src_c: Scalar,
    to: CVTPackFloat | str,
    *,
    rnd: FPRoundingMode | str | None = None,
    sat: SaturationMode | str | None = None,
    relu: bool | None = None,
    extract_hi: bool | None = None,
) -> Int32:
    """Return a pair as the low half of `src_c`, or with `extract_hi` as its high half.

    A pair of halves is the whole result.
    """
    packed = _narrowed([src_b, src_a], _ELEMENTS[word("to", to, CVTPackFloat)], rnd, sat, relu)
    if packed.width == 32:
        return Int32(packed)
    low, high = Vector([Uint32(src_c)]).bitcast(Uint16)
    return Int32(
        Vector([low, packed] if extract_hi else [packed, high], 2, Uint16).bitcast(Int32)[0]
    )


@public_op
def cvt_packfloat(
    src_a: Scalar,
    src_c: Scalar,
    from_: CVTPackFloat | str,
    to: CVTPackFloat | str,
    *,
    rnd: FPRoundingMode | str | None = None,
    sat: SaturationMode | str | None = None,
    relu: bool | None = None,
    extract_hi: bool | None = None,
) -> Int32:
    """As `cvt_packfloat_f32`, for a pair in `src_a`. A narrow one lies in the same half."""
    dtype = _ELEMENTS[word("from_", from_, CVTPackFloat)]
    bits = Uint32(src_a) >> (16 if extract_hi and dtype.width < 16 else 0)
    if dtype.width == 6:  # Each lies in a byte.
        low, high = (dtype.wrap(bitcast(Uint8(bits >> at & 63).ir, dtype.ir_type)) for at in (0, 8))
    else:
        low, high, *_ = Vector([bits]).bitcast(dtype)
    return cvt_packfloat_f32(
        high, low, src_c, to, rnd=rnd, sat=sat, relu=relu, extract_hi=extract_hi
    )


@public_op
def convert_float_to_tf32(
    src: Scalar,
    *,
    rnd: FPRoundingMode | str | None = None,
    sat: SaturationMode | str | None = None,
    relu: bool | None = None,
) -> Any:
    """Return the bits of a Float32 with ten of mantissa, as an Int32. `rnd` is RNA, RN or RZ."""
    rounded = RoundToTf32(rounding_mode(rnd, "rna"), bool(relu), _is_finite(sat))(
        to_ir(src, Float32)
    )
    return Float32.wrap(rounded).bitcast(Int32)


@public_op
def convert_float_to_integer(
    src: Scalar,
    *,
    result_type: type[Numeric] = Int32,
    rnd: IntRoundingMode | str | None = None,
    sat: bool | None = None,
    ftz: bool | None = None,
    is_signed: bool | None = None,
) -> Any:
    """Round a Float32, by default towards zero. It saturates, as in PTX, whatever `sat` is.

    `is_signed` picks the range that it saturates to, by default that of `result_type`.
    """
    if not result_type.is_integer:
        raise TypeError(f"`result_type` must be an integer type, not {result_type}")
    signed = result_type.signed if is_signed is None else bool(is_signed)
    rounding = word("rnd", rnd, IntRoundingMode, "rzi")[:2]
    whole = RoundedConvert(F32, integer_type(result_type.width, signed), rounding, bool(ftz))
    return result_type(from_ir(whole(to_ir(src, Float32))))


@public_op
def convert_and_pack_integer(
    src_a: Scalar,
    src_b: Scalar,
    convert_type: type[Numeric],
    *,
    src_c: Scalar | None = None,
    is_signed: bool | None = None,
) -> Int32:
    """Clamp two Int32s to integers as wide as `convert_type`, and pack them.

    They are unsigned unless `is_signed`. Below 16 bits, the low bits of `src_c` fill the rest.
    """
    if not convert_type.is_integer:
        raise TypeError(f"cvt.pack converts to integers, not to {convert_type}")
    if convert_type.width == 16 and src_c is not None:
        raise ValueError("two integers of 16 bits leave no room for `src_c`")
    rest = [] if convert_type.width == 16 else [to_ir(0 if src_c is None else src_c, Uint32)]
    pack = SaturatingPack(convert_type.width, bool(is_signed))
    return Int32(pack(to_ir(src_a, Int32), to_ir(src_b, Int32), *rest))


def _is_finite(sat: object) -> bool:
    return bool(word("sat", sat, SaturationMode) == "satfinite")


def _of_width(width: int, dtype: type[Numeric]) -> type[Numeric]:
    if dtype not in _ELEMENTS.values() or dtype.width != width:
        raise TypeError(f"expected the type of a float of {width} bits, not {dtype}")
    return dtype


def _refuse_scaling(scale: Scalar | None, kind: object, is_pzo: bool | None = None) -> None:
    if (
        scale is not None
        or is_pzo
        or word("scale_factor_kind", kind, ConvertScale, "none") != "none"
    ):
        raise ValueError("`scale_factor` and `is_pzo` are not in the PTX ISA 9.1; scale the inputs")


def _narrowed(
    values: list[Any],
    dtype: type[Numeric],
    rnd: object,
    sat: object,
    relu: bool | None,
    random_bits: Scalar | None = None,
) -> Any:
    """Return floats as the bits of `dtype`s, the first lowest, in an unsigned integer."""
    if dtype not in _ELEMENTS.values():
        raise TypeError(f"a packed conversion makes floats of 16 bits or fewer, not {dtype}")
    is_exponent, random = dtype is numeric.Float8E8M0FNU, optional(random_bits, Uint32)
    rounding = rounding_mode(rnd, "rs" if random else "rz" if is_exponent else "rn")
    if (rounding == "rs") != bool(random):
        raise ValueError("the rounding RS and `random_bits` go together")
    modifiers = bool(relu), _is_finite(sat) or (dtype.width < 16 and not is_exponent)
    narrow = (
        StochasticNarrow(dtype.ir_type, *modifiers)
        if random
        else NarrowPair(dtype.ir_type, rounding, *modifiers)
    )
    if len(values) != narrow.count:
        raise ValueError(f"{narrow.name} converts {narrow.count} values, not {len(values)}")
    return from_ir(narrow(*[to_ir(value, Float32) for value in values], *random))
