"""The types that GEMMs multiply."""

from __future__ import annotations

from typing import TypeAlias

from warploom import (
    BFloat16,
    Float4E2M1FN,
    Float8E4M3FN,
    Float8E5M2,
    Float16,
    Float32,
    Int4,
    Int8,
    Int32,
    Numeric,
    TFloat32,
    Uint4,
    Uint8,
)

#: The accumulator's type, for each pair of types of A and B.
AccDtypes: TypeAlias = dict[tuple[type[Numeric], type[Numeric]], type[Numeric]]

_FP8, _BYTES = (Float8E4M3FN, Float8E5M2), (Int8, Uint8)

#: What `mma.sync` and WGMMA take. TFloat32 is truncated.
TENSOR_CORE_DTYPES: AccDtypes = {
    **{(dtype, dtype): Float32 for dtype in (Float16, BFloat16, TFloat32)},
    **{(a, b): Float32 for a in _FP8 for b in _FP8},
    **{(a, b): Int32 for a in _BYTES for b in _BYTES},
}

#: One input of a mixed-input GEMM is narrow, and is widened to the type of the other.
WIDE_DTYPES: tuple[type[Numeric], ...] = (Float16, BFloat16)
NARROW_DTYPES: tuple[type[Numeric], ...] = (Int4, Uint4, Float4E2M1FN, *_BYTES, *_FP8)
MIXED_DTYPES: AccDtypes = {
    pair: Float32
    for wide in WIDE_DTYPES
    for narrow in NARROW_DTYPES
    for pair in ((wide, narrow), (narrow, wide))
}


def mma_dtype(a: type[Numeric], b: type[Numeric]) -> type[Numeric]:
    """Return the type in which A reaches the MMA: its own, unless it is widened to B's."""
    return b if a in NARROW_DTYPES and b in WIDE_DTYPES else a
