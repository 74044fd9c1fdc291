"""New arrays beside those that a call was given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import runtime
from ..frontend.numeric import Numeric
from .utils.dtype import array_name


def new_array(like: Any, shape: Sequence[int], dtype: type[Numeric], name: str) -> Any:
    """Return a contiguous array of the library and device of `like`. It is not cleared."""
    if 1 < dtype.width < 8:
        raise TypeError(f"`{name}` can't hold {dtype}, whose elements share their bytes")
    return runtime.allocate(like, shape, array_name(dtype))
