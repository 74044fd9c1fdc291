"""NumPy's arrays, and CuPy's, which are laid out alike."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np

from .. import driver
from ..view import ArrayView, numpy_dtype
from .base import Framework


class NumPy(Framework):
    def owns(self, cls: type) -> bool:
        return issubclass(cls, np.ndarray)

    def describe(self, array: Any) -> ArrayView:
        name, strides = element_layout(array.dtype, array.shape, array.strides)
        read_only = not array.flags.writeable
        return ArrayView(array.ctypes.data, array.shape, strides, name, None, array, read_only)

    def allocate(
        self, like: Any, shape: Sequence[int], dtype: str, stream: int | None = None
    ) -> Any:
        return np.empty(shape, numpy_dtype(dtype))


class CuPy(Framework):
    def owns(self, cls: type) -> bool:
        cupy = sys.modules.get("cupy")
        return cupy is not None and issubclass(cls, cupy.ndarray)

    def describe(self, array: Any) -> ArrayView:
        name, strides = element_layout(array.dtype, array.shape, array.strides)
        return ArrayView(array.data.ptr, array.shape, strides, name, array.data.device_id, array)

    def allocate(
        self, like: Any, shape: Sequence[int], dtype: str, stream: int | None = None
    ) -> Any:
        cupy = sys.modules["cupy"]
        with ExitStack() as settings:
            settings.enter_context(like.device)
            if stream is not None and stream != _cupy_stream(like.data.device_id):
                # CuPy's pool hands memory out again in the stream that was current for it.
                settings.enter_context(cupy.cuda.ExternalStream(stream))
            return cupy.empty(tuple(shape), numpy_dtype(dtype))

    def current_stream(self, device: int) -> int | None:
        return _cupy_stream(device) or None

    def order_before(self, array: Any, stream: int) -> None:
        device = array.data.device_id
        driver.order_streams(device, _cupy_stream(device), stream)


def _cupy_stream(device: int) -> int:
    return int(sys.modules["cupy"].cuda.get_current_stream(device).ptr)


def element_layout(
    dtype: np.dtype[Any], shape: tuple[int, ...], byte_strides: tuple[int, ...]
) -> tuple[str, tuple[int, ...]]:
    """Return the name of an array's type, and its strides in elements."""
    size, name = dtype.itemsize, _dtype_name(dtype)
    if any(stride % size for extent, stride in zip(shape, byte_strides) if extent > 1):
        raise ValueError(
            f"the strides {byte_strides}, in bytes, are not multiples of the {size} bytes of a "
            f"{name}; pass np.ascontiguousarray(array)"
        )
    return name, tuple([stride // size for stride in byte_strides])


@cache
def _dtype_name(dtype: np.dtype[Any]) -> str:
    if dtype.kind not in "biufc" and dtype.type.__module__ != "ml_dtypes":
        raise TypeError(f"an array must hold numbers, not {dtype}")
    if not dtype.isnative:
        raise ValueError(
            f"the array's byte order ({dtype.str}) is not this machine's; "
            "pass array.astype(array.dtype.newbyteorder('='))"
        )
    return dtype.name
