"""The libraries whose arrays are taken. Only this package knows one from another."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from . import pytorch
from .base import ALIGNMENT, Allocator, Framework
from .buffer import Buffer
from .ndarray import CuPy, NumPy
from .protocols import Buffers, CudaArrayInterface, DLPack

__all__ = [
    "ALIGNMENT", "Allocator", "Buffer", "Framework", "allocate", "framework_for", "framework_of",
    "framework_of_class", "has_own_interface", "mark_written", "needs_ordering", "order_before",
    "register_framework", "stream_for",
]  # fmt: skip

_CUDA_ARRAYS = CudaArrayInterface()
_frameworks: list[Framework] = [
    pytorch.PyTorch(), NumPy(), CuPy(), Buffers(), DLPack(), _CUDA_ARRAYS,
]  # fmt: skip


class _ByClass(dict[type, Framework | None]):
    def __missing__(self, cls: type) -> Framework | None:
        found = next((framework for framework in _frameworks if framework.owns(cls)), None)
        if found is not None:  # Other classes are not kept alive.
            self[cls] = found
        return found


_by_class = _ByClass()


def register_framework(framework: Framework) -> None:
    """Let a framework serve the classes that it owns, before any other."""
    _frameworks.insert(0, framework)
    _by_class.clear()


def framework_of_class(cls: type) -> Framework | None:
    """Return the framework of a class of arrays, or None for any other class."""
    return _by_class[cls]


def framework_for(obj: object) -> Framework | None:
    """Return the framework of an array, or None for any other object."""
    return _by_class[type(obj)] or (_CUDA_ARRAYS if has_own_interface(obj) else None)


def has_own_interface(obj: object) -> bool:
    """Whether `__cuda_array_interface__` is an attribute of an instance, as it often is."""
    # Without a `__dict__`, asking for one would run the class's `__getattr__`.
    has_attributes = type(obj).__dictoffset__ and not isinstance(obj, type)
    return bool(has_attributes) and "__cuda_array_interface__" in obj.__dict__


def framework_of(array: object) -> Framework:
    """Return the framework of an array, or of the owner of a view."""
    found = _by_class[type(array)] or framework_for(array)
    if found is None:
        raise TypeError(
            "expected a torch tensor, a NumPy array or an object with __dlpack__ or "
            f"__cuda_array_interface__, not {type(array).__name__}"
        )
    return found


def allocate(like: object, shape: Sequence[int], dtype: str, stream: int | None = None) -> Any:
    """Return an uncleared row-major array beside another, of its library if that can be."""
    return framework_of(like).allocate(like, shape, dtype, stream)


def mark_written(owner: object) -> None:
    """Say that a kernel writes to an array, or to the owner of a view; torch counts versions."""
    framework = _by_class[type(owner)]
    if framework is not None:
        framework.mark_written(owner)


def needs_ordering(owner: object) -> bool:
    """Whether a launch on an array needs `order_before` and `stream_for`. Torch's don't."""
    return not isinstance(framework_for(owner), pytorch.PyTorch | None)


def order_before(owners: Iterable[object], stream: int) -> None:
    """Have a stream wait for what other libraries than torch have pending on some arrays."""
    for owner in owners:
        if (framework := framework_for(owner)) is not None:
            framework.order_before(owner, stream)


def stream_for(owners: Iterable[object], device: int) -> int:
    """Return the stream for a call on some arrays that names none.

    It is torch's current one, unless there is no torch tensor and their library has chosen its own.
    """
    present = {framework_for(owner) for owner in owners}
    for framework in _frameworks:
        if framework in present and (stream := framework.current_stream(device)) is not None:
            return stream
    return pytorch.current_stream(device)
