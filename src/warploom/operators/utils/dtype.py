"""Numeric types, as different libraries name them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...frontend.dtypes import array_dtype
from ...frontend.numeric import Float4E2M1FN, Numeric

__all__ = ["to_cutlass_type", "torch_storage_packing_factor"]


def array_name(dtype: type[Numeric]) -> str:
    """Return the name that NumPy and torch have for a type."""
    return str(dtype.ir_type.dtype.name)


def to_cutlass_type(dtype: Any) -> type[Numeric]:
    """Return the numeric type for a dtype of torch or NumPy, or for one of our own."""
    if isinstance(dtype, type) and issubclass(dtype, Numeric):
        return dtype
    if type(dtype).__module__ == "torch":
        return array_dtype(str(dtype).removeprefix("torch."))
    if not isinstance(dtype, np.dtype | type):
        raise TypeError(f"expected a numeric type such as torch.float32, not {dtype!r}")
    return array_dtype(np.dtype(dtype).name)


def torch_storage_packing_factor(dtype: Any) -> int:
    """Return how many values one element of a torch tensor holds."""
    return 2 if to_cutlass_type(dtype) is Float4E2M1FN else 1
