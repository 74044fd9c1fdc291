"""New arrays beside those that a call was given."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from ..frontend.numeric import Numeric, Uint8
from .utils.dtype import array_name
from .utils.tensor import is_torch_tensor


def new_array(like: Any, shape: Sequence[int], dtype: type[Numeric], name: str) -> Any:
    """Return a contiguous array of the library and device of `like`. It is not cleared."""
    if 1 < dtype.width < 8:
        raise TypeError(f"`{name}` can't hold {dtype}, whose elements share their bytes")
    if is_torch_tensor(like):
        return like.new_empty(shape, dtype=getattr(sys.modules["torch"], array_name(dtype)))
    if isinstance(like, np.ndarray):
        return np.empty(shape, dtype.ir_type.dtype)
    raise TypeError(
        f"`{name}` must be given, since `A` is neither a torch tensor nor a NumPy array"
    )


def new_workspace(like: Any, size: int, stream: int | None = None) -> Any:
    """Return scratch memory that may be dropped once the launch on `stream` has been made."""
    if not size:
        return None
    on_stream: Any = nullcontext()
    if stream is not None and is_torch_tensor(like) and like.is_cuda:
        cuda = sys.modules["torch"].cuda
        own = (
            cuda.ExternalStream(stream, like.device) if stream else cuda.default_stream(like.device)
        )
        on_stream = cuda.stream(own)
    with on_stream:
        return new_array(like, (size,), Uint8, "workspace")
