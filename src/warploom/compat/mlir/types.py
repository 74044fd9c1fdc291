"""`T`: functions that give the numeric types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...frontend import numeric
from .ir import SIGNED, UNSIGNED, VectorType

__all__ = [
    "bf16", "bool", "f8E4M3FN", "f8E5M2", "f16", "f32", "f64", "i8", "i16", "i32", "i64", "tf32",
    "ui8", "ui16", "ui32", "ui64", "vector",
]  # fmt: skip


def _giving(dtype: type[numeric.Numeric]) -> Callable[[], type[numeric.Numeric]]:
    def give() -> type[numeric.Numeric]:
        return dtype

    give.__doc__ = f"Return `{dtype.__name__}`."
    return give


bool, i8, i16, i32, i64 = map(_giving, SIGNED.values())
_, ui8, ui16, ui32, ui64 = map(_giving, UNSIGNED.values())
f16, bf16, tf32 = map(_giving, (numeric.Float16, numeric.BFloat16, numeric.TFloat32))
f32, f64 = map(_giving, (numeric.Float32, numeric.Float64))
f8E4M3FN, f8E5M2 = map(_giving, (numeric.Float8E4M3FN, numeric.Float8E5M2))


def vector(*shape: Any, element_type: type[numeric.Numeric] | None = None) -> VectorType:
    """Return a vector's type. The type of its elements may come last among the extents."""
    return VectorType(shape, element_type) if element_type else VectorType(shape[:-1], shape[-1])
