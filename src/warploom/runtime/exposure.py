"""Memory that a simulated kernel may reach by its raw address."""

from __future__ import annotations

import sys
from threading import Lock
from types import FrameType
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ..locations import is_library_file
from .arrays import describe, is_torch_class
from .view import ArrayView

# What owns each exposed allocation, by identity, since arrays don't compare as wholes.
_owners: WeakValueDictionary[int, Any] = WeakValueDictionary()
_lock = Lock()


def expose(array: Any) -> None:
    """Let simulated kernels reach all of the storage behind an array, for as long as it lives.

    This is for memory that isn't passed as a tensor: a pointer made from `data_ptr()`, or one
    stored in another tensor. Kernels on a GPU need no such step.
    """
    describe(array)  # Refuses what is not an array.
    owner = array
    if is_torch_class(type(array)):
        owner = array.untyped_storage()  # This object lives for as long as any tensor uses it.
    while isinstance(owner, np.ndarray) and isinstance(owner.base, np.ndarray):
        owner = owner.base
    with _lock:
        _owners[id(owner)] = owner


def expose_owner_of(address: int) -> None:
    """Expose the host array that holds an address, if a variable of some caller names one.

    An address says nothing of what lies round it, and the simulator must know the bounds.
    """
    if any(start <= address < end for start, end in (view.span for view in exposed_views())):
        return
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not is_library_file(frame.f_code.co_filename):
            for thing in (*frame.f_locals.values(), *frame.f_globals.values()):
                if _holds(thing, address):
                    return expose(thing)
        frame = frame.f_back


def _holds(thing: object, address: int) -> bool:
    if not (issubclass(type(thing), np.ndarray) or is_torch_class(type(thing))):
        return False
    try:
        view = describe(thing)
    except (TypeError, ValueError, RuntimeError):  # It holds no plain numbers.
        return False
    return view.device is None and view.span[0] <= address < view.span[1]


def exposed_views() -> list[ArrayView]:
    """Return a view of each exposed allocation that is still alive."""
    with _lock:
        owners = list(_owners.values())
    return [_bytes_of(owner) for owner in owners]


def _bytes_of(owner: Any) -> ArrayView:
    if isinstance(owner, np.ndarray):  # The root of a view may have any dtype.
        start, end = np.lib.array_utils.byte_bounds(owner)
        read_only = not owner.flags.writeable
        return ArrayView(start, (end - start,), (1,), "uint8", None, owner, read_only)
    if hasattr(owner, "__dlpack__"):
        return describe(owner)
    device = owner.device.index if owner.device.type == "cuda" else None
    return ArrayView(owner.data_ptr(), (owner.nbytes(),), (1,), "uint8", device, owner)
