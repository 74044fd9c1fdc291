"""Memory that a simulated kernel may reach by its raw address."""

from __future__ import annotations

from threading import Lock
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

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
