"""The arrays of any other library, known by DLPack or by `__cuda_array_interface__`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import dlpack, driver
from ..view import ArrayView, row_major_strides
from .base import Framework
from .buffer import Buffer
from .jax import jax_array_in
from .ndarray import element_layout
from .pytorch import current_stream


class _Foreign(Framework):
    """Allocates by the array API if the library has it, and otherwise gives a `Buffer`."""

    def allocate(
        self, like: Any, shape: Sequence[int], dtype: str, stream: int | None = None
    ) -> Any:
        array: Any = like.producer if isinstance(like, dlpack.Imported) else like
        # The array API has no streams, so memory for a given one can't come from there.
        if stream is None and hasattr(array, "__array_namespace__"):
            namespace = array.__array_namespace__()
            if hasattr(namespace, dtype):
                kind = getattr(namespace, dtype)
                return namespace.empty(tuple(shape), dtype=kind, device=array.device)
        device = self._device(like)
        if stream is None:
            stream = 0 if device is None else current_stream(device)
        return Buffer(shape, dtype, device, stream)

    def _device(self, array: Any) -> int | None:
        return self.describe(array).device


class DLPack(_Foreign):
    def owns(self, cls: type) -> bool:
        if issubclass(cls, np.generic):  # NumPy's scalars may have `__dlpack__`, but are numbers.
            return False
        return hasattr(cls, "__dlpack__") or cls is dlpack.Imported or cls.__name__ == "PyCapsule"

    def describe(self, array: Any) -> ArrayView:
        if isinstance(array, dlpack.Imported):
            return array.view()
        return dlpack.Imported(array, current_stream).view()

    def order_before(self, array: Any, stream: int) -> None:
        imported = array if isinstance(array, dlpack.Imported) else self.describe(array).owner
        assert isinstance(imported, dlpack.Imported)
        imported.order_before(stream)

    def mark_written(self, array: Any) -> None:
        # JAX's arrays are never written by others, so it can't be told to wait for a stream.
        if jax_array_in(array) is not None and (device := self._device(array)) is not None:
            with driver.on_device(device):
                driver.call("cuCtxSynchronize")


class CudaArrayInterface(_Foreign):
    def owns(self, cls: type) -> bool:
        return hasattr(cls, "__cuda_array_interface__")

    def describe(self, array: Any) -> ArrayView:
        interface = array.__cuda_array_interface__
        if interface.get("mask") is not None:
            raise ValueError("the array has a mask, which a kernel would ignore; pass its data")
        shape, byte_strides = tuple(interface["shape"]), interface.get("strides")
        name, strides = element_layout(np.dtype(interface["typestr"]), shape, byte_strides or ())
        address, read_only = interface["data"]
        # The interface names no device. An empty array has no address to ask the driver about.
        device = driver.device_of_address(address) if address else _any_device()
        strides = strides or row_major_strides(shape)
        return ArrayView(address or 0, shape, strides, name, device, array, bool(read_only))

    def order_before(self, array: Any, stream: int) -> None:
        pending = array.__cuda_array_interface__.get("stream")
        if pending is not None and (device := self._device(array)) is not None:
            driver.order_streams(device, pending, stream)


def _any_device() -> int | None:
    return (driver.context_device() or 0) if driver.gpu_count() else None


class Buffers(_Foreign):
    """The runtime's own arrays."""

    def owns(self, cls: type) -> bool:
        return cls is Buffer

    def describe(self, array: Buffer) -> ArrayView:
        return array.view()

    def order_before(self, array: Buffer, stream: int) -> None:
        array.order_before(stream)
