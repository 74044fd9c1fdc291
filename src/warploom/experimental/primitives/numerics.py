"""Arithmetic, conversions and moves of bits."""

from __future__ import annotations

from typing import Any

from ...cute import arch
from ...cute.arch.operands import choice
from ...frontend.numeric import Int32, Numeric, Scalar, Uint32, as_numeric, to_ir
from ...frontend.user_op import public_op
from ...isa.bits import SaturatingPack
from .modifiers import PermuteMode


@public_op
def mov_b32(a: Scalar, *, target_type: type[Numeric] = Int32) -> Any:
    """Return the 32 bits of a number as another type."""
    number = as_numeric(a)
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
    table = choice("mode", mode, PermuteMode)
    if hi is None and table in (PermuteMode.DEFAULT, PermuteMode.F4E, PermuteMode.B4E):
        raise ValueError(f"prmt in the mode {table.name} reads two words; give `hi`")
    name = None if table is PermuteMode.DEFAULT else table.value
    return arch.prmt(lo, 0 if hi is None else hi, selector, mode=name)


@public_op
def convert_and_pack_integer(
    src_a: Scalar,
    src_b: Scalar,
    convert_type: type[Numeric],
    *,
    src_c: Scalar | None = None,
    is_signed: bool | None = None,
) -> Int32:
    """Clamp two Int32s to integers as wide as `convert_type`, and pack them, `src_b` lowest.

    They are unsigned unless `is_signed`. Below 16 bits, the low bits of `src_c` fill the rest.
    """
    if not convert_type.is_integer:
        raise TypeError(f"cvt.pack converts to integers, not to {convert_type}")
    if convert_type.width == 16 and src_c is not None:
        raise ValueError("two integers of 16 bits leave no room for `src_c`")
    rest = [] if convert_type.width == 16 else [to_ir(0 if src_c is None else src_c, Uint32)]
    pack = SaturatingPack(convert_type.width, bool(is_signed))
    return Int32(pack(to_ir(src_a, Int32), to_ir(src_b, Int32), *rest))
