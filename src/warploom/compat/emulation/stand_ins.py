"""The types and constants of `cuda.bindings`, for a machine on which it is not installed."""

from __future__ import annotations

import sys
from enum import IntEnum
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import ModuleType

from .bindings import ATTRIBUTES, ERRORS

_DRIVER_HANDLES = "CUcontext CUdevice CUdeviceptr CUevent CUgraph CUgraphExec CUstream"
_RUNTIME_HANDLES = "cudaEvent_t cudaGraph_t cudaGraphExec_t cudaStream_t"
_COPY_KINDS = ("HostToHost", "HostToDevice", "DeviceToHost", "DeviceToDevice", "Default")
_CAPTURE_MODES = ("Global", "Thread_Local", "Relaxed")

_DRIVER_ENUMS = {
    "CUresult": {name: code for code, (name, _) in ERRORS.items()},
    "CUdevice_attribute": {f"CU_DEVICE_ATTRIBUTE_{a.driver}": n for n, a in ATTRIBUTES.items()},
    "CUstream_flags": {"CU_STREAM_DEFAULT": 0, "CU_STREAM_NON_BLOCKING": 1},
    "CUevent_flags": {
        "CU_EVENT_DEFAULT": 0,
        "CU_EVENT_BLOCKING_SYNC": 1,
        "CU_EVENT_DISABLE_TIMING": 2,
    },
    "CUstreamCaptureMode": {
        f"CU_STREAM_CAPTURE_MODE_{mode.upper()}": n for n, mode in enumerate(_CAPTURE_MODES)
    },
}
_RUNTIME_ENUMS = {
    "cudaError_t": {name: code for code, (_, name) in ERRORS.items()},
    "cudaDeviceAttr": {f"cudaDevAttr{a.runtime}": n for n, a in ATTRIBUTES.items()},
    "cudaMemcpyKind": {f"cudaMemcpy{kind}": n for n, kind in enumerate(_COPY_KINDS)},
    "cudaStreamCaptureMode": {
        f"cudaStreamCaptureMode{mode.replace('_', '')}": n for n, mode in enumerate(_CAPTURE_MODES)
    },
}


class _Handle:
    def __init__(self, init_value: int = 0) -> None:
        self._value = int(init_value)

    def __int__(self) -> int:
        return self._value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._value == other._value

    def __hash__(self) -> int:
        return hash(self._value)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._value:#x}>"


def install() -> None:
    """Make `cuda.bindings.driver` and `cuda.bindings.runtime` importable, without functions."""
    import_module("cuda") if find_spec("cuda") else _add("cuda")
    _add("cuda.bindings")
    for name, handles, enums in (
        ("cuda.bindings.driver", _DRIVER_HANDLES, _DRIVER_ENUMS),
        ("cuda.bindings.runtime", _RUNTIME_HANDLES, _RUNTIME_ENUMS),
    ):
        namespace = vars(_add(name))
        namespace |= {cls: type(cls, (_Handle,), {"__module__": name}) for cls in handles.split()}
        namespace |= {cls: IntEnum(cls, members, module=name) for cls, members in enums.items()}
    vars(sys.modules["cuda.bindings.runtime"]).update(
        cudaStreamNonBlocking=1, cudaEventDisableTiming=2
    )


def _add(name: str) -> ModuleType:
    module = sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
    return module
