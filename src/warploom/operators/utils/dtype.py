"""Numeric types, as different libraries name them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...frontend.dtypes import array_dtype
from ...frontend.numeric import Float4E2M1FN, Numeric

__all__ = ["jax_type_from_cutlass_type", "to_cutlass_type", "torch_storage_packing_factor"]


def array_name(dtype: type[Numeric]) -> str:
    """Return the name that NumPy and torch have for a type."""
    return str(np.dtype(dtype.numpy_dtype or dtype.ir_type.dtype).name)


def to_cutlass_type(dtype: Any) -> type[Numeric]:
    """Return the numeric type for a dtype of torch or NumPy, or for one of our own."""
    if isinstance(dtype, type) and issubclass(dtype, Numeric):
        return dtype
    if type(dtype).__module__ == "torch":
        return array_dtype(str(dtype).removeprefix("torch."))
    if not isinstance(dtype, np.dtype | type):
        raise TypeError(f"expected a numeric type such as torch.float32, not {dtype!r}")
    return array_dtype(np.dtype(dtype).name)


def jax_type_from_cutlass_type(dtype: type[Numeric]) -> np.dtype[Any]:
    """Return JAX's dtype for a numeric type. It is NumPy's too, so JAX is not imported."""
    found = getattr(to_cutlass_type(dtype), "numpy_dtype", None)
    if found is None:
        raise TypeError(f"JAX has no dtype for {dtype!r}")
    return np.dtype(found)  # type: ignore[no-any-return]


def torch_storage_packing_factor(dtype: Any) -> int:
    """Return how many values one element of a torch tensor holds."""
    return 2 if to_cutlass_type(dtype) is Float4E2M1FN else 1
