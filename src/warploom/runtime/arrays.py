"""Describes the arrays of any framework."""

from __future__ import annotations

from typing import Any

from .dlpack import Imported, is_capsule
from .frameworks import framework_for, framework_of
from .frameworks.pytorch import describe_fake, is_fake, is_torch_class
from .view import ArrayView

__all__ = ["describe", "describe_fake", "is_array", "is_fake", "is_torch_class", "keep"]


def is_array(obj: object) -> bool:
    """Whether `describe` is meant for this kind of object."""
    if type(obj).__name__ == "PyCapsule":
        return is_capsule(obj)
    return framework_for(obj) is not None


def describe(obj: Any) -> ArrayView:
    """Return the view of a tensor, an array or a DLPack capsule. Nothing is copied.

    A capsule is only borrowed. A view that outlives the call which was given it needs `keep`.
    """
    return framework_of(obj).describe(obj)


def keep(view: ArrayView) -> ArrayView:
    """Return a view, and consume the capsule behind it, if any, so that nobody else frees it."""
    if isinstance(view.owner, Imported):
        view.owner.consume()
    return view
