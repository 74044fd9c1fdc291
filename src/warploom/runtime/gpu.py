"""Launches on a GPU. They call the driver directly, with its structures packed as bytes."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from math import prod
from threading import Lock

from ..hw.limits import MAX_PORTABLE_CLUSTER
from ..ir import Type
from . import driver
from .checks import Geometry, checked_geometry
from .frameworks.pytorch import stream_reader
from .modules import load_function
from .plan import TYPES, KernelRecipe, at_line
from .streams import record_event

_REMEMBERED_GEOMETRIES = 1024
_STRUCT_CODES = {
    "pred": "?", "s8": "b", "s16": "h", "s32": "i", "s64": "q", "u8": "B", "u16": "H", "u32": "I",
    "u64": "Q", "f32": "f", "f64": "d", "tensormap": "128s",
}  # fmt: skip

# CUlaunchConfig is the extents, then the stream, then where its attributes are and how many.
_EXTENTS = struct.Struct("=7I4x")
_ATTRIBUTE_LIST = struct.Struct("=QI4x")
_ATTRIBUTE = struct.Struct("=I4x3I52x")  # CUlaunchAttribute: an id, and a union of 64 bytes.
_COOPERATIVE, _CLUSTER, _PROGRAMMATIC, _PREFERRED_CLUSTER = 2, 4, 6, 11


def parameter_code(type: Type) -> str:
    """Return the `struct` format of a kernel's parameter. A narrow float goes as its bits."""
    code = _STRUCT_CODES.get(type.name) or _STRUCT_CODES[f"u{type.bits}"]
    return f"{code}{-type.bytes % 8}x"


class _Frame:
    """The memory that one thread hands the driver for one launch.

    It holds the parameters, the attributes, the CUlaunchConfig, and a pointer to each parameter.
    """

    __slots__ = ("config", "context", "context_at", "memory", "pointers")

    def __init__(self, offsets: list[int], attribute_count: int) -> None:
        *starts, attributes = offsets
        config = attributes + attribute_count * _ATTRIBUTE.size
        pointers = config + _EXTENTS.size + 8 + _ATTRIBUTE_LIST.size
        self.memory = (ctypes.c_uint64 * (pointers // 8 + len(starts)))()
        base = ctypes.addressof(self.memory)
        listed = (base + attributes if attribute_count else 0, attribute_count)
        _ATTRIBUTE_LIST.pack_into(self.memory, pointers - _ATTRIBUTE_LIST.size, *listed)
        self.memory[pointers // 8 :] = [base + start for start in starts]
        self.config = ctypes.byref(self.memory, config)
        self.pointers = ctypes.byref(self.memory, pointers) if starts else None
        self.context = ctypes.c_uint64()
        self.context_at = ctypes.byref(self.context)


class LaunchSite(dict[tuple[int, ...], bytes | None]):
    """One launch of a host program, on one device. Any thread may use it.

    Indexed by the numbers of a launch's geometry, it checks them and gives the config to `send`, or
    None if the grid is empty. `code` gives the cubin and its symbol when they are first needed.
    """

    def __init__(
        self, recipe: KernelRecipe, device: int, code: Callable[[], tuple[bytes, str]]
    ) -> None:
        self.recipe = recipe
        self._device = device
        self._code = code
        self._offsets = [0]
        for name in recipe.parameters:
            self._offsets.append(self._offsets[-1] + struct.calcsize(parameter_code(TYPES[name])))
        # The most shared memory and the largest cluster so far, which the kernel opts in to.
        self._needs = Geometry((1, 1, 1), (1, 1, 1), (1, 1, 1), 0)
        self._attribute_count = len(self._attributes(self._needs))
        config_bytes = self._attribute_count * _ATTRIBUTE.size + _EXTENTS.size
        self._fill = struct.Struct(f"={self._offsets[-1]}s{config_bytes}sQ").pack_into
        self._frames: list[_Frame] = []  # Those that no thread is using.
        self._lock = Lock()
        self._loaded: tuple[int | None, object] = (None, None)  # A context's id, and the kernel.
        self._current_stream = stream_reader()
        self._get_context = driver.entry_point("cuCtxGetId", is_quick=True)
        self._launch = driver.entry_point("cuLaunchKernelEx")

    def __missing__(self, numbers: tuple[int, ...]) -> bytes | None:
        geometry = checked_geometry(self.recipe, numbers)
        grid, block, cluster, shared_bytes = geometry
        if 0 in grid:
            return None
        needs = self._needs
        is_larger = prod(cluster) > max(prod(needs.cluster), MAX_PORTABLE_CLUSTER)
        if self._loaded[0] is None or shared_bytes > needs.shared_bytes or is_larger:
            with driver.on_device(self._device) as context:
                self._function(context, geometry)
        if len(self) >= _REMEMBERED_GEOMETRIES:
            self.clear()
        extents = _EXTENTS.pack(*grid, *block, shared_bytes)
        config = self[numbers] = b"".join([*self._attributes(geometry), extents])
        return config

    def _attributes(self, geometry: Geometry) -> list[bytes]:
        recipe, attributes = self.recipe, []
        if recipe.has_dynamic_cluster:
            guaranteed = recipe.fallback_cluster or geometry.cluster
            attributes.append(_ATTRIBUTE.pack(_CLUSTER, *guaranteed))
        if recipe.fallback_cluster:
            attributes.append(_ATTRIBUTE.pack(_PREFERRED_CLUSTER, *geometry.cluster))
        if recipe.cooperative:
            attributes.append(_ATTRIBUTE.pack(_COOPERATIVE, 1, 0, 0))
        if recipe.programmatic:
            attributes.append(_ATTRIBUTE.pack(_PROGRAMMATIC, 1, 0, 0))
        return attributes

    def load(self) -> None:
        """Load the kernel now."""
        with driver.on_device(self._device) as context:
            self._function(context, self._needs)

    def _function(self, context: int, geometry: Geometry) -> object:
        """Load the kernel into the current context, ready for a geometry and all before it."""
        function = load_function(context, *self._code(), self.recipe.carveout)
        handle = ctypes.c_void_p.from_param(int(function.handle))
        with self._lock:
            needs = self._needs._replace(
                cluster=max(geometry.cluster, self._needs.cluster, key=prod),
                shared_bytes=max(geometry.shared_bytes, self._needs.shared_bytes),
            )
            function.allow(needs)
            self._loaded, self._needs = (context, handle), needs
        return handle

    def send(self, config: bytes, parameters: bytes, stream: int | None) -> None:
        """Launch in a stream, or else in the current one."""
        if stream is None:
            stream = self._current_stream(self._device)
        frames = self._frames
        try:
            frame = frames.pop()
        except IndexError:
            frame = _Frame(self._offsets, self._attribute_count)
        self._fill(frame.memory, 0, parameters, config, stream)
        context, function = self._loaded
        if not self._get_context(None, frame.context_at) and frame.context.value == context:
            status = self._launch(frame.config, function, frame.pointers, None)
        else:
            with driver.on_device(self._device) as context:
                function = self._function(context, self._needs)
                status = self._launch(frame.config, function, frame.pointers, None)
        frames.append(frame)  # The driver has copied all that it needs.
        if status:
            name, where = self.recipe.name, self.recipe.where
            raise driver.failure(status, at_line(f"the launch of {name}", where))


class EventSite:
    """Records events in their turn among the launches."""

    def __init__(self, device: int) -> None:
        self._device = device

    def send(self, config: object, event: int, stream: int | None) -> None:
        """Record an event in a stream, or else in the current one."""
        record_event(self._device, event, stream)
