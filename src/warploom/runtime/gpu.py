"""Launches on a GPU. The work is in preparing one, so that making it costs next to nothing."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ..errors import located
from ..ir import TENSOR_MAP, Op, Type
from ..isa.host import Launch
from . import driver
from .checks import Geometry, checked_geometry
from .kernel import CompiledKernel
from .modules import LoadedFunction, launch_config, load_function
from .streams import stream_reader
from .tensor_maps import encode

_REMEMBERED_GEOMETRIES = 256
_REMEMBERED_STREAMS = 128
_STRUCT_CODES = {
    "pred": "?", "s8": "b", "s16": "h", "s32": "i", "s64": "q", "u8": "B", "u16": "H", "u32": "I",
    "u64": "Q", "f32": "f", "f64": "d", "tensormap": "128s",
}  # fmt: skip


class _Parameters:
    """Packs arguments as the driver takes them: an array of pointers, then what they point to."""

    def __init__(self, types: Sequence[Type]) -> None:
        layout = f"={len(types)}Q"
        self._offsets: list[int] = []
        self._encoders: list[tuple[int, Callable[[Any], object]]] = []
        for position, type in enumerate(types):
            self._offsets.append(struct.calcsize(layout))
            code = _STRUCT_CODES.get(type.name)
            if code is None:  # A narrow float goes as its bits.
                code = _STRUCT_CODES[f"u{type.bits}"]
                self._encoders.append((position, type.encode))
            elif type is TENSOR_MAP:
                self._encoders.append((position, encode))
            layout += f"{code}{-type.bytes % 8}x"
        self._pack_into = struct.Struct(layout).pack_into
        self._buffer_type = ctypes.c_uint64 * (struct.calcsize(layout) // 8)

    def pack(self, arguments: Sequence[Any]) -> ctypes.Array[ctypes.c_uint64]:
        values = list(arguments)
        for position, encoder in self._encoders:
            values[position] = encoder(values[position])
        buffer = self._buffer_type()
        base = ctypes.addressof(buffer)
        self._pack_into(buffer, 0, *[base + offset for offset in self._offsets], *values)
        return buffer


class _Configs(dict[int, Any]):
    """A launch's CUlaunchConfig for each stream. None is ever changed, so threads can share it."""

    def __init__(self, launch: Launch, geometry: Geometry) -> None:
        self._launch = launch
        self._geometry = geometry

    def __missing__(self, stream: int) -> Any:
        if len(self) >= _REMEMBERED_STREAMS:
            self.clear()
        launch, cluster = self._launch, self._launch.kernel.cluster
        config = self[stream] = launch_config(
            self._geometry,
            stream,
            cluster=cluster is not None and None in cluster,  # Static extents are compiled in.
            cooperative=launch.cooperative,
            programmatic=launch.programmatic,
            fallback_cluster=launch.fallback_cluster,
        )
        return config


class _Setup(NamedTuple):
    """What the launches of one geometry share, whatever their arguments."""

    geometry: Geometry
    context: int
    function: Any
    configs: _Configs
    read_stream: Callable[[int], int]


class GpuLaunch:
    """One launch of a host function, on one device."""

    def __init__(self, op: Op, kernel: CompiledKernel, device: int) -> None:
        assert isinstance(op.operation, Launch)
        self._launch = op.operation
        self._location = op.location
        self._kernel = kernel
        self._device = device
        self._parameters = _Parameters([value.type for value in self._launch.kernel.parameters])
        self._setup = lru_cache(_REMEMBERED_GEOMETRIES)(self._set_up)

    def load(self) -> None:
        """Compile the kernel and load it."""
        with driver.on_device(self._device) as context:
            self._function(context)

    def prepare(self, operands: tuple[Any, ...]) -> Callable[[], None] | None:
        """Check a launch and return a function that makes it; None if its grid is empty."""
        setup = self._setup(operands[:10])
        if setup is None:
            return None
        geometry, context, function, configs, read_stream = setup
        if self._launch.has_stream:
            read_stream = _always(operands[10])
        device, cuda = self._device, driver.load()
        get_context, launch_kernel = cuda.cuCtxGetId, cuda.cuLaunchKernelEx
        current = cuda.CUcontext(0)
        try:
            buffer = self._parameters.pack(operands[11:])
        except driver.CudaError:
            with driver.on_device(device):  # Encoding a tensor map needs a context.
                buffer = self._parameters.pack(operands[11:])
        address = ctypes.addressof(buffer)

        def launch(_alive: object = buffer) -> None:
            config = configs[read_stream(device)]
            if get_context(current)[1] == context:
                (status,) = launch_kernel(config, function, address, 0)
            else:
                status = self._launch_from_elsewhere(config, geometry, address)
            if status:
                raise driver.failure(status, self._describe())

        return launch

    def _function(self, context: int) -> LoadedFunction:
        kernel = self._kernel
        return load_function(context, kernel.cubin, kernel.symbol, self._launch.carveout)

    def _set_up(self, numbers: tuple[int, ...]) -> _Setup | None:
        geometry = checked_geometry(self._launch, self._location, numbers)
        if 0 in geometry.grid:
            return None
        with driver.on_device(self._device) as context:
            function = self._function(context)
            function.allow(geometry)
        configs = _Configs(self._launch, geometry)
        return _Setup(geometry, context, function.handle, configs, stream_reader())

    def _launch_from_elsewhere(self, config: Any, geometry: Geometry, address: int) -> Any:
        with driver.on_device(self._device) as context:
            function = self._function(context)
            function.allow(geometry)
            return driver.load().cuLaunchKernelEx(config, function.handle, address, 0)[0]

    def _describe(self) -> str:
        return located(f"the launch of {self._kernel.name}", self._location)


def _always(stream: int) -> Callable[[int], int]:
    return lambda _device: stream
