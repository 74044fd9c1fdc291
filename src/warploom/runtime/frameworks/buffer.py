"""The array that is allocated for a library that has no allocator to ask."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from .. import dlpack, driver
from ..view import ArrayView, element_bytes, numpy_dtype, row_major_strides

_HOST_ALIGNMENT = 256  # As the driver's allocations have.


class Buffer:
    """A row-major array on the host or a GPU, for any library's `from_dlpack` to take.

    On a GPU it is allocated in a stream, and freed there once each stream that it was handed to
    has come as far. Neither step waits for the device.
    """

    def __init__(self, shape: Sequence[int], dtype: str, device: int | None, stream: int) -> None:
        self.shape = tuple(shape)
        self.dtype = dtype
        self.device = device
        self.address = 0
        self._streams = [stream]  # The one that allocated it, then those that have used it.
        size = prod(shape) * element_bytes(dtype)
        if device is None:
            self._bytes = np.empty(size + _HOST_ALIGNMENT, np.uint8)
            self.address = self._bytes.ctypes.data + -self._bytes.ctypes.data % _HOST_ALIGNMENT
        elif size:
            with driver.on_device(device):
                self.address = int(driver.call("cuMemAllocAsync", size, stream))
            weakref.finalize(self, _free, device, self.address, self._streams).atexit = False

    def __repr__(self) -> str:
        where = "the host" if self.device is None else f"cuda:{self.device}"
        return f"<{self.dtype} array of shape {self.shape} on {where}>"

    def view(self) -> ArrayView:
        """Return the view of the whole array."""
        strides = row_major_strides(self.shape)
        return ArrayView(self.address, self.shape, strides, self.dtype, self.device, self)

    def order_before(self, stream: int) -> None:
        """Have a stream wait for all the work on this array so far."""
        if self.device is None:
            return
        for earlier in self._streams:
            driver.order_streams(self.device, earlier, stream)
        if stream not in self._streams:
            self._streams.append(stream)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_pair(self.device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("this array is exported where it is, and is never copied")
        if stream != dlpack.NO_STREAM:
            self.order_before(stream or 0)
        return dlpack.export(self.view(), is_versioned=bool(max_version and max_version[0] >= 1))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.device is None:
            raise AttributeError("an array on the host has no __cuda_array_interface__")
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": numpy_dtype(self.dtype).str,
            "data": (self.address, False),
            "stream": self._streams[-1] or driver.LEGACY_STREAM,
        }


def _free(device: int, address: int, streams: list[int]) -> None:
    own, *others = streams
    # It fails only if a stream or the context has been destroyed, and no caller could act on that.
    with suppress(driver.CudaError), driver.on_device(device):
        for other in others:
            driver.order_streams(device, other, own)
        driver.call("cuMemFreeAsync", address, own)
