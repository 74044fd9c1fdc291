"""The memory that simulated kernels and host code see: host arrays, and copies of CUDA ones."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ..machine import GlobalMemory
from . import driver
from .exposure import exposed_views
from .view import ArrayView, element_bytes, in_bytes

NamedViews = Sequence[tuple[str, ArrayView]]
_Bytes = np.ndarray[Any, np.dtype[np.uint8]]


def host_memory(views: NamedViews) -> GlobalMemory:
    """Return the memory made of the host's views, named or exposed. Nothing is copied."""
    return _host_memory(_with_exposed(views))


@contextmanager
def mirrored_memory(views: NamedViews, pointers: Iterable[int]) -> Iterator[GlobalMemory]:
    """Yield a memory that also has a copy of each CUDA view, and write changes back on success.

    Any of `pointers` that leads into a GPU's memory brings the whole of its allocation.
    """
    views = _with_exposed(views)
    spans = [view.span for _, view in views]
    loose = [at for at in pointers if not any(start <= at <= end for start, end in spans)]
    allocations = [("a CUDA allocation", view) for view in map(_allocation, loose) if view]
    remote = [(name, view) for name, view in [*views, *allocations] if view.device is not None]
    memory = _host_memory(views)
    mirrors = [_download(*piece) for piece in _merged([view for _, view in remote])]
    for name, view in remote:
        start, end = view.span
        for mirror in mirrors:
            if mirror.address <= start < end <= mirror.address + len(mirror.data):
                _add(memory, name, view, mirror.data[start - mirror.address : end - mirror.address])
    yield memory
    for mirror in mirrors:
        _upload(mirror)


def _with_exposed(views: NamedViews) -> NamedViews:
    # Of two regions at one address, reports name the later.
    return [*[("exposed memory", view) for view in exposed_views()], *views]


def _host_memory(views: NamedViews) -> GlobalMemory:
    memory = GlobalMemory()
    for name, view in views:
        if view.device is None:
            start, end = view.span
            interface = {"version": 3, "typestr": "|u1", "shape": (end - start,)}
            source = SimpleNamespace(
                __array_interface__={**interface, "data": (start, False)}, owner=view.owner
            )
            _add(memory, name, view, np.asarray(source) if end > start else np.empty(0, np.uint8))
    return memory


def _add(memory: GlobalMemory, name: str, view: ArrayView, data: _Bytes) -> None:
    if view.read_only:
        data.flags.writeable = False
    view = in_bytes(view)
    size = element_bytes(view.dtype)
    memory.add(view.span[0], data, name, view.shape, view.strides, size, view.address)


def _allocation(address: int) -> ArrayView | None:
    device = driver.device_of_address(address)
    if device is None:
        return None
    with driver.on_device(device):
        base, size = driver.call("cuMemGetAddressRange", address)
    return ArrayView(int(base), (int(size),), (1,), "uint8", device)


def _merged(views: Sequence[ArrayView]) -> list[tuple[int, int, int]]:
    """Each device and range to copy. Views that overlap share one, so that they still alias."""
    pieces: list[tuple[int, int, int]] = []
    for device, start, end in sorted((view.device or 0, *view.span) for view in views):
        if pieces and pieces[-1][0] == device and start < pieces[-1][2]:
            pieces[-1] = device, pieces[-1][1], max(pieces[-1][2], end)
        elif start < end:
            pieces.append((device, start, end))
    return pieces


class _Mirror(NamedTuple):
    device: int
    address: int
    data: _Bytes
    original: _Bytes


def _download(device: int, start: int, end: int) -> _Mirror:
    data = np.empty(end - start, np.uint8)
    with driver.on_device(device):
        driver.call("cuCtxSynchronize")  # Any stream may still be writing it.
        driver.call("cuMemcpyDtoH", data.ctypes.data, start, len(data))
    return _Mirror(device, start, data, data.copy())


def _upload(mirror: _Mirror) -> None:
    if not np.array_equal(mirror.data, mirror.original):
        with driver.on_device(mirror.device):
            driver.call("cuMemcpyHtoD", mirror.address, mirror.data.ctypes.data, len(mirror.data))
            driver.call("cuCtxSynchronize")  # The copy may return once the bytes are staged.
