"""CUDA streams and events, as the integers that the driver knows them by."""

from __future__ import annotations

from operator import index
from typing import Any

from . import driver
from .bindings import import_cuda
from .frameworks.pytorch import current_stream as current_stream
from .frameworks.pytorch import torch_with_cuda as torch_with_cuda

_BINDINGS_CLASSES = ("CUstream", "cudaStream_t")


def is_stream(obj: object) -> bool:
    """Whether an object is some library's CUDA stream. A plain integer is not."""
    cls = type(obj)
    return (
        hasattr(cls, "__cuda_stream__")
        or hasattr(cls, "cuda_stream")
        or cls.__name__ in _BINDINGS_CLASSES
    )


def stream_handle(obj: Any) -> int:
    """Return the handle of a stream of cuda.bindings or torch, or one with `__cuda_stream__`.

    An integer is taken to be a handle already.
    """
    cls = type(obj)
    if cls.__name__ in _BINDINGS_CLASSES:
        return int(obj)
    if hasattr(cls, "cuda_stream"):
        return int(obj.cuda_stream)
    if hasattr(cls, "__cuda_stream__"):
        protocol = obj.__cuda_stream__  # Early adopters made it a property.
        return int((protocol() if callable(protocol) else protocol)[1])
    if cls is bool or not hasattr(cls, "__index__"):
        raise TypeError(f"expected a CUDA stream or its handle, not {cls.__name__}")
    if not 0 <= index(obj) < 1 << 64:
        raise ValueError(f"{obj} is not the handle of a CUDA stream")
    return index(obj)


def driver_stream(handle: int) -> Any:
    """Return a handle as the `CUstream` of cuda.bindings."""
    return import_cuda("bindings.driver", "a CUstream").CUstream(handle)


def is_event(obj: object) -> bool:
    """Whether an object is a CUDA event of cuda.bindings or torch."""
    return type(obj).__name__ in ("CUevent", "cudaEvent_t") or hasattr(type(obj), "cuda_event")


def event_handle(obj: Any) -> int:
    """Return the handle of an event."""
    if not is_event(obj):
        raise TypeError(f"expected a CUDA event, not {type(obj).__name__}")
    handle = int(getattr(obj, "cuda_event", obj))
    if not handle:
        raise ValueError(
            "the event has not been created; torch does that when it is first recorded"
        )
    return handle


def record_event(device: int, event: int, stream: int | None) -> None:
    """Record an event in a stream, or else in the current one."""
    with driver.on_device(device):
        driver.call("cuEventRecord", event, current_stream(device) if stream is None else stream)


def is_capturing(device: int) -> bool:
    """Whether the current stream of a device is being captured in a graph."""
    stream = current_stream(device)
    if stream <= driver.LEGACY_STREAM:  # That one can't be.
        return False
    with driver.on_device(device):
        return bool(int(driver.call("cuStreamIsCapturing", stream)))
