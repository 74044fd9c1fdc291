"""Conversions of an epilogue's values, which are Float32s or exact integers, to narrower types."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from warploom import (
    BFloat16,
    Boolean,
    Float4E2M1FN,
    Float8E4M3FN,
    Float8E5M2,
    Float16,
    Float32,
    Int8,
    Int16,
    Int32,
    Int64,
    Numeric,
    Uint8,
    Uint16,
    Uint32,
    cute,
)

_FLOATS = Float16, BFloat16, Float8E4M3FN, Float8E5M2, Float4E2M1FN
_INTEGERS = Boolean, Int8, Int16, Int32, Int64, Uint8, Uint16, Uint32
#: The type that each function of a program rounds to.
CASTS: dict[str, type[Numeric]] = {f"to_{x.ir_type.dtype.name}": x for x in _FLOATS + _INTEGERS}
_EXPONENT_BITS = 0x7F800000


def saturation_of(dtype: type[Numeric]) -> float | None:
    """Return the greatest magnitude of a floating-point type whose conversions saturate."""
    is_narrow = dtype.is_float and dtype.width <= 8
    return float(ml_dtypes.finfo(dtype.ir_type.dtype).max) if is_narrow else None


def rounded_to(value: Any, dtype: type[Numeric]) -> Any:
    """Return the values that a tensor of `dtype` would hold, in a type that holds them exactly."""
    if dtype is Boolean:
        return cute.where(value != 0, Int32(1), Int32(0))
    if (limit := saturation_of(dtype)) is None:
        return ready_to_store(value, dtype).to(dtype)
    # Adding a large number rounds to its last place. Unlike `cvt`, that works on every GPU.
    limits = ml_dtypes.finfo(dtype.ir_type.dtype)
    value = cute.math.max(value.to(Float32), -limit, propagate_nan=True)
    value = cute.math.min(value, limit, propagate_nan=True)
    binade = (value.bitcast(Int32) & _EXPONENT_BITS).bitcast(Float32)
    large = cute.math.max(binade, float(limits.smallest_normal)) * float(3 << 22 - limits.nmant)
    return cute.math.copysign(value + large - large, value)


def ready_to_store(value: Any, dtype: type[Numeric]) -> Any:
    """Return a value that converts to `dtype` as a Float32 does: integers saturate."""
    own = value.dtype
    if own.is_float or dtype is Boolean:
        return value
    if dtype.is_float:
        return value.to(Float32)
    wanted, held = np.iinfo(dtype.ir_type.dtype), np.iinfo(own.ir_type.dtype)
    if wanted.min > held.min:
        value = cute.math.max(value, own(wanted.min))
    return cute.math.min(value, own(wanted.max)) if wanted.max < held.max else value
