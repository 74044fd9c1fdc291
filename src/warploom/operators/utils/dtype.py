"""Numeric types, as different libraries name them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...frontend.dtypes import Float4E2M1FN, Float8E8M0FNU, array_dtype
from ...frontend.numeric import Numeric

__all__ = ["to_cutlass_type", "torch_storage_packing_factor"]

_STORED_ONLY: dict[str, type[Numeric]] = {
    "float8_e8m0fnu": Float8E8M0FNU,
    "float4_e2m1fn_x2": Float4E2M1FN,
}


def type_named(name: str) -> type[Numeric]:
    """Return the type of the values in an array whose dtype has this name."""
    return _STORED_ONLY.get(name) or array_dtype(name)


def array_name(dtype: type[Numeric]) -> str:
    """Return the name that NumPy and torch have for a type."""
    return str(dtype.ir_type.dtype.name)


def to_cutlass_type(dtype: Any) -> type[Numeric]:
    """Return the numeric type for a dtype of torch or NumPy, or for one of our own."""
    if isinstance(dtype, type) and issubclass(dtype, Numeric):
        return dtype
    if type(dtype).__module__ == "torch":
        return type_named(str(dtype).removeprefix("torch."))
    if not isinstance(dtype, np.dtype | type):
        raise TypeError(f"expected a numeric type such as torch.float32, not {dtype!r}")
    return type_named(np.dtype(dtype).name)


def torch_storage_packing_factor(dtype: Any) -> int:
    """Return how many values one element of a torch tensor holds."""
    return 2 if to_cutlass_type(dtype) is Float4E2M1FN else 1
