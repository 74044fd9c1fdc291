"""The CUDA driver: loading it, its errors, and which context a thread is in."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, PYFUNCTYPE, byref, c_int, c_uint64
from functools import cache
from typing import Any

from ..errors import WarploomError
from .bindings import import_cuda

LEGACY_STREAM = 1  # The other handle of stream 0, by which the array protocols name it.
_EVENT_DISABLE_TIMING = 2
_CAPTURE_MODE_RELAXED = 2

_forgoes_gpus = False


class CudaError(WarploomError, RuntimeError):
    """The driver refused a call. `error_code` is the CUresult, and `error_name` its name."""

    def __init__(self, error_code: int, error_name: str, context: str) -> None:
        super().__init__(error_code, error_name, context)
        self.error_code = error_code
        self.error_name = error_name

    def __str__(self) -> str:
        return f"{self.error_name} ({self.error_code}): {self.args[2]}"


@cache
def load() -> Any:
    """Return `cuda.bindings.driver`, initialised."""
    cuda = import_cuda("bindings.driver", "running on a GPU")
    (status,) = cuda.cuInit(0)
    if status:
        raise CudaError(int(status), status.name, "the CUDA driver could not be started")
    return cuda


def failure(status: Any, doing: str) -> CudaError:
    """Return the exception for a CUresult that is not success."""
    status = load().CUresult(status)
    _, meaning = load().cuGetErrorString(status)
    explanation = f"{meaning.decode()}, " if meaning else ""
    return CudaError(int(status), status.name, f"{explanation}in {doing}")


def call(function: str, *arguments: object) -> Any:
    """Call the driver and return the result: None, a value, or a list if there are several."""
    status, *results = getattr(load(), function)(*arguments)
    if status:
        raise failure(status, function)
    return results[0] if len(results) == 1 else results or None


def forgo_gpus() -> None:
    """Act from now on as if there were no GPU, and so leave the driver alone."""
    global _forgoes_gpus
    _forgoes_gpus = True
    gpu_count.cache_clear()


@cache
def gpu_count() -> int:
    """Return how many GPUs can be used: none without the CUDA packages or a driver."""
    try:
        return 0 if _forgoes_gpus else int(call("cuDeviceGetCount"))
    except (ImportError, RuntimeError):
        return 0


def device_attribute(device: int, name: str) -> int:
    """Return a device's `CU_DEVICE_ATTRIBUTE_<name>`."""
    attribute = getattr(load().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(call("cuDeviceGetAttribute", attribute, call("cuDeviceGet", device)))


def context_device() -> int | None:
    """Return the device of this thread's current context, if it has one."""
    status, device = load().cuCtxGetDevice()
    return None if status else int(device)


@contextmanager
def on_device(device: int) -> Iterator[int]:
    """Be in a context of a device for the duration, and yield its id.

    That is the thread's own context if it is on that device, and the primary context otherwise.
    A handle outlives a reset of its context, which unloads every kernel. An id is never reused.
    """
    if context_device() == device and (own := _context_id()) is not None:
        yield own
        return
    call("cuCtxPushCurrent", primary_context(device))
    try:
        yield int(call("cuCtxGetId", call("cuCtxGetCurrent")))
    finally:
        load().cuCtxPopCurrent()


def _context_id() -> int | None:
    status, number = load().cuCtxGetId(call("cuCtxGetCurrent"))
    return None if status else int(number)


def primary_context(device: int) -> Any:
    """Return the context that a device's libraries share, and start it again after a reset."""
    _, is_active = call("cuDevicePrimaryCtxGetState", call("cuDeviceGet", device))
    if not is_active:
        _retained_context.cache_clear()
    return _retained_context(device)


@cache
def _retained_context(device: int) -> Any:
    # Never released: loaded kernels live in it, and captured graphs may refer to those.
    return call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", device))


def order_streams(device: int, first: int, second: int) -> None:
    """Have what is put in the second stream from now on wait for what is in the first."""
    if (first or LEGACY_STREAM) == (second or LEGACY_STREAM):
        return
    with on_device(device):
        capture = call("cuStreamIsCapturing", second) if second > LEGACY_STREAM else 0
        if int(capture) and (first <= LEGACY_STREAM or not int(call("cuStreamIsCapturing", first))):
            return  # A graph can't wait for work outside it, and nothing runs while it is captured.
        event = call("cuEventCreate", _EVENT_DISABLE_TIMING)
        try:
            call("cuEventRecord", event, first)
            call("cuStreamWaitEvent", second, event, 0)
        finally:
            load().cuEventDestroy(event)


def device_of_address(address: int) -> int | None:
    """Return the GPU whose memory holds an address, or None if it is the host's."""
    if not address or not gpu_count():
        return None
    cuda = load()
    kind = _pointer_attribute("MEMORY_TYPE", address)
    if kind is None or kind == int(cuda.CUmemorytype.CU_MEMORYTYPE_HOST):
        return None
    return _pointer_attribute("DEVICE_ORDINAL", address)


def _pointer_attribute(name: str, address: int) -> int | None:
    attribute = getattr(load().CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}")
    value = c_int()
    # The driver's own function, since cuda-bindings 13.3 gives every address the ordinal 0.
    status = entry_point("cuPointerGetAttribute")(byref(value), int(attribute), c_uint64(address))
    return None if status else value.value


@cache
def entry_point(name: str, is_quick: bool = False) -> Callable[..., int]:
    """Return a function of the driver itself, which costs a fraction of a call of the bindings.

    Its arguments are not checked, and a Python integer is passed as a C `int`. One that
    `is_quick` never waits, and so keeps the GIL.
    """
    address, _ = call("cuGetProcAddress", name.encode(), 12000, 0)
    prototype = PYFUNCTYPE(c_int) if is_quick else CFUNCTYPE(c_int)
    return prototype(int(address))


@contextmanager
def beside_capture() -> Iterator[None]:
    """Let this thread do what is not captured, though it or another thread is capturing a graph."""
    exchange, mode = entry_point("cuThreadExchangeStreamCaptureMode"), c_int(_CAPTURE_MODE_RELAXED)
    exchange(byref(mode))
    try:
        yield
    finally:
        exchange(byref(mode))


@cache
def driver_version() -> tuple[int, int]:
    """Return the major and minor version of CUDA that the driver supports."""
    major, rest = divmod(int(call("cuDriverGetVersion")), 1000)
    return major, rest // 10
