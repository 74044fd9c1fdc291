"""The types that GEMMs multiply."""

from __future__ import annotations

from typing import TypeAlias

from warploom import (
    BFloat16,
    Float8E4M3FN,
    Float8E5M2,
    Float16,
    Float32,
    Int8,
    Int32,
    Numeric,
    TFloat32,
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
