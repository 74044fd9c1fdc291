"""Arithmetic and moves of bits, and inline PTX for what has no primitive."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...cute import TensorSSA, arch
from ...cute.raw import Array, Vector
from ...frontend.numeric import (
    BFloat16,
    Int16,
    Int32,
    Int64,
    Numeric,
    Scalar,
    Uint16,
    Uint32,
    Uint64,
    as_numeric,
    promote,
    to_ir,
)
from ...frontend.user_op import public_op
from ...ir import BF16, Value
from ...isa.bits import DotProduct, HalfDotProduct
from ...isa.floating import Rounded
from .modifiers import FPRoundingMode, Modifier, rounding_mode, word


class PermuteMode(Modifier):
    """How `prmt` reads its selector: as four nibbles, or by one of the PTX ISA's tables."""

    DEFAULT = "default"
    F4E = "f4e"
    B4E = "b4e"
    RC8 = "rc8"
    ECL = "ecl"
    ECR = "ecr"
    RC16 = "rc16"


class MulMode(Modifier):
    """Which half of a product `mul` returns, or both (WIDE)."""

    LO = "lo"
    HI = "hi"
    WIDE = "wide"


class DotAccumulateType(Modifier):
    """Whether the integers of a dot product are signed."""

    SIGNED = "signed"
    UNSIGNED = "unsigned"


_SIGNED = {16: Int16, 32: Int32, 64: Int64}
_UNSIGNED = {16: Uint16, 32: Uint32, 64: Uint64}


@public_op
def mov_b32(a: Scalar, *, target_type: type[Numeric] = Int32) -> Any:
    """Return the 32 bits of a number as another type."""
    number = Uint32(a) if type(a) is int and 0 <= a < 1 << 32 else as_numeric(a)
    if number.width != 32 or target_type.width != 32:
        raise TypeError(f"mov_b32 moves 32 bits, not from {type(number)} to {target_type}")
    return number.bitcast(target_type)


@public_op
def prmt(
    lo: Scalar,
    selector: Scalar,
    mode: PermuteMode | str = PermuteMode.DEFAULT,
    *,
    hi: Scalar | None = None,
) -> Int32:
    """Return four of the bytes of `lo` (0 to 3) and `hi` (4 to 7), as `selector` picks them."""
    table = word("mode", mode, PermuteMode)
    if hi is None and table in ("default", "f4e", "b4e"):
        raise ValueError(f"prmt in the mode {table} reads two words; give `hi`")
    name = None if table == "default" else table
    return arch.prmt(lo, 0 if hi is None else hi, selector, mode=name)


@public_op
def mul(a: Scalar, b: Scalar, mode: MulMode | str, *, is_signed: bool | None = None) -> Any:
    """Multiply integers of 16, 32 or 64 bits. `is_signed` defaults to what their type is."""
    dtype, part = promote(a, b), word("mode", mode, MulMode)
    if dtype.is_float or dtype.width not in _SIGNED:
        raise TypeError(f"mul takes integers of 16, 32 or 64 bits, not {dtype}")
    factor = _integer(dtype.width, dtype.signed if is_signed is None else is_signed)
    x, y = factor(a), factor(b)
    product = x * y if part == "lo" else (arch.mul_hi if part == "hi" else arch.mul_wide)(x, y)
    return _integer(product.width, dtype.signed)(product)


def _integer(width: int, signed: bool) -> Any:
    return _SIGNED[width] if signed else _UNSIGNED[width]


@public_op
def dot_accumulate_4way(
    a: Any, a_type: DotAccumulateType | str, b: Any, b_type: DotAccumulateType | str, c: Scalar
) -> Int32:
    """Return `c` plus the products of the four bytes of `a` with those of `b`."""
    return Int32(DotProduct(*_signs(a_type, b_type))(*map(_bits, (a, b, c))))


@public_op
def dot_accumulate_2way(
    a: Any,
    a_type: DotAccumulateType | str,
    b: Any,
    b_type: DotAccumulateType | str,
    c: Scalar,
    b_hi: bool,
) -> Int32:
    """Return `c` plus the products of the halves of `a` with the low or high two bytes of `b`."""
    return Int32(HalfDotProduct(*_signs(a_type, b_type), bool(b_hi))(*map(_bits, (a, b, c))))


def _signs(a: object, b: object) -> tuple[bool, bool]:
    first, second = (word("the type", x, DotAccumulateType) == "signed" for x in (a, b))
    return first, second


def _bits(value: Any) -> Value:
    if not isinstance(value, TensorSSA):
        return to_ir(value, Uint32)
    if len(value.elements) * value.dtype.width != 32:
        raise TypeError(f"expected a vector of 32 bits, not {value!r}")
    return to_ir(value.bitcast(Uint32)[0], Uint32)


@public_op
def mul_bf16x2(a: Scalar, b: Scalar) -> Any:
    """Multiply two pairs of BFloat16s, each of which lies in an Int32."""
    pairs = [Vector([Int32(pair)]).bitcast(BFloat16) for pair in (a, b)]
    halves = [BFloat16.wrap(Rounded(BF16, "mul")(x.ir, y.ir)) for x, y in zip(*pairs)]
    return Vector(halves).bitcast(Int32)[0]


@public_op
def add_packed_f32x2(
    src_a: Any, src_b: Any, *, rnd: FPRoundingMode | str | None = None, ftz: bool | None = None
) -> Any:
    """Add two pairs of Float32s: tuples, or else Vectors, as the result is."""
    return _on_pairs(arch.add_packed_f32x2, [src_a, src_b], rnd, ftz)


@public_op
def sub_packed_f32x2(
    src_a: Any, src_b: Any, *, rnd: FPRoundingMode | str | None = None, ftz: bool | None = None
) -> Any:
    """Subtract two pairs of Float32s; see `add_packed_f32x2`."""
    return _on_pairs(arch.sub_packed_f32x2, [src_a, src_b], rnd, ftz)


@public_op
def mul_packed_f32x2(
    src_a: Any, src_b: Any, *, rnd: FPRoundingMode | str | None = None, ftz: bool | None = None
) -> Any:
    """Multiply two pairs of Float32s; see `add_packed_f32x2`."""
    return _on_pairs(arch.mul_packed_f32x2, [src_a, src_b], rnd, ftz)


@public_op
def fma_packed_f32x2(
    src_a: Any,
    src_b: Any,
    src_c: Any,
    *,
    rnd: FPRoundingMode | str | None = None,
    ftz: bool | None = None,
) -> Any:
    """Return a * b + c for pairs of Float32s, rounded once; see `add_packed_f32x2`."""
    return _on_pairs(arch.fma_packed_f32x2, [src_a, src_b, src_c], rnd, ftz)


def _on_pairs(function: Callable[..., Any], pairs: list[Any], rnd: object, ftz: bool | None) -> Any:
    results = function(*map(tuple, pairs), rnd=rounding_mode(rnd, "rn"), ftz=ftz)
    return Vector(results) if any(isinstance(pair, TensorSSA) for pair in pairs) else results


@public_op
def inline_ptx_hl(
    ptx_code: str,
    *,
    write_only_types: Sequence[type[Numeric]] | None = None,
    read_only_args: Sequence[Any] | None = None,
    read_write_args: Sequence[Any] | None = None,
    pred: Scalar | None = None,
) -> Any:
    """Emit PTX, in the lanes where `pred` holds; see `cute.arch.inline_ptx`."""
    return arch.inline_ptx(
        ptx_code,
        write_only_types=write_only_types,
        read_only_args=[x.data_ptr() if isinstance(x, Array) else x for x in read_only_args or ()],
        read_write_args=read_write_args,
        predicate=pred,
    )
