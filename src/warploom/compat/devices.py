"""`cutlass.cuda`: a few calls of the driver, which the simulator has no need of."""

from __future__ import annotations

from typing import Any

from .. import runtime
from ..runtime import driver
from ..runtime.bindings import import_cuda
from ..runtime.streams import driver_stream

__all__ = [
    "checkCudaErrors", "default_stream", "initialize_cuda_context",
    "stream_sync",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name != "bindings":
        raise AttributeError(name)
    return import_cuda("bindings.driver", "cutlass.base_dsl.runtime.cuda.cuda")


def checkCudaErrors(result: tuple[Any, ...]) -> Any:
    """Return what a call of cuda.bindings gave after its status, or raise if that is an error."""
    status, *values = result
    if status:
        raise runtime.CudaError(int(status), status.name, "a call of cuda.bindings failed")
    return values[0] if len(values) == 1 else tuple(values) or None


def initialize_cuda_context(device_id: int = 0, flags: int = 0) -> Any:
    """Make a GPU's primary context this thread's current one, and return it.

    `flags` is only a hint: the context is shared with PyTorch, and keeps its own.
    """
    if runtime.choose_device(()).ordinal is None:
        return None
    context = driver.primary_context(device_id)
    driver.call("cuCtxSetCurrent", context)
    return context


def default_stream() -> Any:
    """Return the default stream."""
    return driver_stream(0)


def stream_sync(stream: Any) -> None:
    """Wait until a stream has done its work."""
    device = runtime.choose_device(()).ordinal
    if device is not None:
        with driver.on_device(device):
            driver.call("cuStreamSynchronize", runtime.stream_handle(stream))
