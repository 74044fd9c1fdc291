"""The functions of `cuda.bindings.driver` and `cuda.bindings.runtime`, served on the CPU."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ... import runtime
from . import streams
from .device import ALLOCATION_ALIGNMENT, MEMORY_BYTES, describe_device
from .streams import nothing

_INVALID_VALUE, _OUT_OF_MEMORY, _INVALID_DEVICE, _INVALID_HANDLE = 1, 2, 101, 400
_CAPTURE_UNSUPPORTED = 900
VERSION = 13000
_CONTEXT = streams.new_handle()

# Each code's name in the driver and in the runtime.
ERRORS = {
    0: ("CUDA_SUCCESS", "cudaSuccess"),
    _INVALID_VALUE: ("CUDA_ERROR_INVALID_VALUE", "cudaErrorInvalidValue"),
    _OUT_OF_MEMORY: ("CUDA_ERROR_OUT_OF_MEMORY", "cudaErrorMemoryAllocation"),
    _INVALID_DEVICE: ("CUDA_ERROR_INVALID_DEVICE", "cudaErrorInvalidDevice"),
    _INVALID_HANDLE: ("CUDA_ERROR_INVALID_HANDLE", "cudaErrorInvalidResourceHandle"),
    600: ("CUDA_ERROR_NOT_READY", "cudaErrorNotReady"),
    720: ("CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE", "cudaErrorCooperativeLaunchTooLarge"),
    _CAPTURE_UNSUPPORTED: (
        "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
        "cudaErrorStreamCaptureUnsupported",
    ),
}


class Attribute(NamedTuple):
    """A device attribute's names, and the field of the device's description that answers it."""

    driver: str
    runtime: str
    field: str


ATTRIBUTES = {
    1: Attribute("MAX_THREADS_PER_BLOCK", "MaxThreadsPerBlock", "max_threads_per_block"),
    8: Attribute(
        "MAX_SHARED_MEMORY_PER_BLOCK", "MaxSharedMemoryPerBlock", "shared_memory_per_block"
    ),
    10: Attribute("WARP_SIZE", "WarpSize", "warp_size"),
    16: Attribute("MULTIPROCESSOR_COUNT", "MultiProcessorCount", "multi_processor_count"),
    38: Attribute("L2_CACHE_SIZE", "L2CacheSize", "L2_cache_size"),
    39: Attribute(
        "MAX_THREADS_PER_MULTIPROCESSOR",
        "MaxThreadsPerMultiProcessor",
        "max_threads_per_multi_processor",
    ),
    75: Attribute("COMPUTE_CAPABILITY_MAJOR", "ComputeCapabilityMajor", "major"),
    76: Attribute("COMPUTE_CAPABILITY_MINOR", "ComputeCapabilityMinor", "minor"),
    81: Attribute(
        "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR",
        "MaxSharedMemoryPerMultiprocessor",
        "shared_memory_per_multiprocessor",
    ),
    97: Attribute(
        "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
        "MaxSharedMemoryPerBlockOptin",
        "shared_memory_per_block_optin",
    ),
}


class _Refused(Exception):
    """The call returns the error code that is this exception's argument."""


_allocations: dict[int, np.ndarray[Any, Any]] = {}
_objects: dict[int, Any] = {}  # Events and graphs, by their handles.


def register(thing: object) -> int:
    """Return a new handle for an event or a graph."""
    handle = streams.new_handle()
    _objects[handle] = thing
    return handle


def _object(handle: Any) -> Any:
    if int(handle) not in _objects:
        raise _Refused(_INVALID_HANDLE)
    return _objects[int(handle)]


def _stream(handle: Any) -> int:
    return runtime.stream_handle(handle or 0)


def _device(ordinal: Any) -> int:
    if int(ordinal) != 0:
        raise _Refused(_INVALID_DEVICE)
    return 0


def _attribute(attribute: Any, device: Any) -> int:
    _device(device)
    if int(attribute) not in ATTRIBUTES:
        raise NotImplementedError(f"the simulated GPU has no {attribute!r}")
    return int(getattr(describe_device(), ATTRIBUTES[int(attribute)].field))


def _allocate(size: int, *_: object) -> int:
    if not 0 <= size <= MEMORY_BYTES:
        raise _Refused(_OUT_OF_MEMORY)
    spare = np.empty(size + ALLOCATION_ALIGNMENT, np.uint8)
    # As a buffer's array it is an allocation of its own, so that its bounds are exact.
    block = np.frombuffer(spare.data, np.uint8, size, -spare.ctypes.data % ALLOCATION_ALIGNMENT)
    runtime.expose(block)
    _allocations[block.ctypes.data] = block
    return block.ctypes.data


def _free(address: Any, *_: object) -> None:
    if _allocations.pop(int(address), None) is None and int(address):
        raise _Refused(_INVALID_VALUE)


def _bytes(place: Any, size: int) -> np.ndarray[Any, Any]:
    """Return the bytes at an address, or at the start of a buffer."""
    if isinstance(place, np.ndarray | bytes | bytearray | memoryview | ctypes.Array):
        data = np.frombuffer(place, np.uint8)  # type: ignore[arg-type]
        fits = size <= len(data)
    else:
        address = (place.value or 0) if isinstance(place, ctypes.c_void_p) else int(place)
        data = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))
        ends = [at + len(block) for at, block in _allocations.items() if at <= address]
        fits = bool(address) and not any(address < end < address + size for end in ends)
    if not fits:
        raise _Refused(_INVALID_VALUE)
    return data[:size]


def _copy(destination: Any, source: Any, size: int, stream: Any = 0) -> None:
    into, data = _bytes(destination, size), _bytes(source, size)
    streams.submit(_stream(stream), lambda: np.copyto(into, data))


def _filler(dtype: type[np.unsignedinteger[Any]]) -> Callable[..., None]:
    def fill(destination: Any, value: int, count: int, stream: Any = 0) -> None:
        into = _bytes(destination, count * np.dtype(dtype).itemsize).view(dtype)
        streams.submit(_stream(stream), lambda: into.fill(value & np.iinfo(dtype).max))

    return fill


def _copy_of_kind(destination: Any, source: Any, size: int, kind: Any, stream: Any = 0) -> None:
    _copy(destination, source, size, stream)


def _new_stream(*_: object) -> int:
    return streams.new_handle()


def _begin_capture(stream: Any, mode: Any) -> None:
    if not _stream(stream) or streams.capturing(_stream(stream)):
        raise _Refused(_CAPTURE_UNSUPPORTED)
    streams.begin_capture(_stream(stream))


def _end_capture(stream: Any) -> int:
    if not streams.capturing(_stream(stream)):
        raise _Refused(_INVALID_VALUE)
    return register(streams.end_capture(_stream(stream)))


def _destroy(handle: Any) -> None:
    _object(handle)
    del _objects[int(handle)]


class _Call(NamedTuple):
    """What serves some functions. `result` makes its result: a type's name, or "" for no change."""

    names: str
    serve: Callable[..., Any]
    result: str | None = None


# The names follow "cu" or "cuda", and each of the two modules gets all of them.
_CALLS = [
    _Call("Init CtxSynchronize CtxSetCurrent CtxPushCurrent CtxDestroy", nothing),
    _Call("DevicePrimaryCtxRelease DeviceSynchronize GetLastError PeekAtLastError", nothing),
    _Call("StreamSynchronize StreamQuery StreamDestroy EventSynchronize EventQuery", nothing),
    _Call("ProfilerStart ProfilerStop", nothing),
    _Call("DriverGetVersion RuntimeGetVersion", lambda: VERSION, ""),
    _Call("GetErrorName GetErrorString", lambda error: error.name.encode(), ""),
    _Call("DeviceGetCount GetDeviceCount", lambda: 1, ""),
    _Call("DeviceGet CtxGetDevice", lambda ordinal=0: _device(ordinal), "device"),
    _Call("GetDevice", lambda: 0, ""),
    _Call("SetDevice", _device),
    _Call("DeviceGetAttribute", _attribute, ""),
    _Call("DeviceGetName", lambda size, _: describe_device().name.encode().ljust(size, b"\0"), ""),
    _Call("CtxCreate CtxGetCurrent CtxPopCurrent", lambda *_: _CONTEXT, "context"),
    _Call("DevicePrimaryCtxRetain", lambda device: _device(device) + _CONTEXT, "context"),
    _Call("MemAlloc MemAllocAsync MemAllocManaged", _allocate, "deviceptr"),
    _Call("Malloc MallocAsync MallocManaged MallocHost MemAllocHost", _allocate, ""),
    _Call("MemFree MemFreeAsync MemFreeHost Free FreeAsync FreeHost", _free),
    _Call("MemcpyHtoD MemcpyDtoH MemcpyDtoD", _copy),
    _Call("MemcpyHtoDAsync MemcpyDtoHAsync MemcpyDtoDAsync", _copy),
    _Call("Memset MemsetAsync MemsetD8 MemsetD8Async", _filler(np.uint8)),
    _Call("MemsetD16 MemsetD16Async", _filler(np.uint16)),
    _Call("MemsetD32 MemsetD32Async", _filler(np.uint32)),
    _Call("StreamCreate StreamCreateWithFlags StreamCreateWithPriority", _new_stream, "stream"),
    _Call("EventCreate EventCreateWithFlags", lambda *_: register(streams.Event()), "event"),
    _Call("EventRecord", lambda event, stream: _object(event).record(_stream(stream))),
    _Call("EventElapsedTime", lambda a, b: _object(a).milliseconds_until(_object(b)), ""),
    _Call("StreamWaitEvent", lambda stream, event, _: _object(event).hold_up(_stream(stream))),
    _Call("StreamBeginCapture", _begin_capture),
    _Call("StreamEndCapture", _end_capture, "graph"),
    _Call("GraphInstantiate", lambda graph, _: register(_object(graph)), "graphExec"),
    _Call("GraphLaunch", lambda graph, stream: _object(graph).launch(_stream(stream))),
    _Call("EventDestroy GraphDestroy GraphExecDestroy", _destroy),
]


def serve_driver(module: ModuleType) -> None:
    """Replace the functions of `cuda.bindings.driver`."""
    calls = [*_CALLS, _Call("Memcpy MemcpyAsync", _copy)]
    _serve(module, "cu", module.CUresult, calls, lambda kind: f"CU{kind}")


def serve_runtime(module: ModuleType) -> None:
    """Replace the functions of `cuda.bindings.runtime`."""
    calls = [*_CALLS, _Call("Memcpy MemcpyAsync", _copy_of_kind)]
    _serve(module, "cuda", module.cudaError_t, calls, lambda k: f"cuda{k[0].upper()}{k[1:]}_t")


def _serve(
    module: ModuleType, prefix: str, status: Any, calls: list[_Call], spell: Callable[[str], str]
) -> None:
    namespace = vars(module)
    real = [name for name, thing in namespace.items() if _is_function(prefix, name, thing)]
    namespace |= {name: _unserved(name) for name in real}
    for call in calls:
        kind = namespace.get(spell(call.result)) if call.result else None
        for name in (prefix + name for name in call.names.split()):
            if name in real or not real:
                namespace[name] = _with_status(call, status, kind)


def _is_function(prefix: str, name: str, thing: object) -> bool:
    return (
        bool(re.match(f"{prefix}[A-Z]", name)) and callable(thing) and not isinstance(thing, type)
    )


def _with_status(call: _Call, status: Any, kind: Any) -> Callable[..., tuple[Any, ...]]:
    def function(*arguments: Any) -> tuple[Any, ...]:
        try:
            code, result = 0, call.serve(*arguments)
            result = kind(result) if kind else result
        except _Refused as refusal:
            code, result = refusal.args[0], None
        return (status(code),) if call.result is None else (status(code), result)

    return function


def _unserved(name: str) -> Callable[..., Any]:
    def function(*_: object, **__: object) -> None:
        raise NotImplementedError(f"warploom's simulated GPU does not serve {name}")

    return function
