"""JAX's types and the kernel language's."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from ..frontend.dtypes import Float8E4M3
from ..frontend.numeric import SCALAR_TYPES, Numeric, TFloat32
from ..runtime.view import numpy_dtype

_NAMES: dict[type[Numeric], str] = {kind: np.dtype(kind.numpy_dtype).name for kind in SCALAR_TYPES}
_NAMES |= {Float8E4M3: "float8_e4m3"}
_TYPES = {name: kind for kind, name in _NAMES.items() if kind is not TFloat32}


def jax_to_cutlass_dtype(dtype: Any) -> type[Numeric]:
    """Return the numeric type for one of JAX's."""
    is_plain = not jax.dtypes.issubdtype(dtype, jax.dtypes.extended)
    name = np.dtype(dtype).name if is_plain else str(dtype)
    if name not in _TYPES:
        raise TypeError(f"a kernel takes no array of {name}; only {', '.join(_TYPES)}")
    return _TYPES[name]


def cutlass_to_jax_dtype(dtype: type[Numeric]) -> Any:
    """Return JAX's type for a numeric type. TFloat32 is stored as float32."""
    if dtype not in _NAMES:
        raise TypeError(f"JAX has no type for {dtype}")
    return numpy_dtype(_NAMES[dtype])


def stored_bits(dtype: Any) -> int:
    """Return the bits of an element in XLA's buffers, which pack those of less than a byte."""
    return 4 if jax_to_cutlass_dtype(dtype).width == 4 else 8 * int(np.dtype(dtype).itemsize)
