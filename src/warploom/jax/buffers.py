"""XLA's buffers as arrays of the runtime. While a call is lowered, their addresses are made up."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from ..runtime import ArrayView, Framework, register_framework

#: The stream of the custom call that this thread is serving.
xla_stream: ContextVar[int | None] = ContextVar("xla_stream", default=None)


class XlaBuffer:
    """Memory that XLA owns."""

    def __init__(self, view: ArrayView) -> None:
        self._view = view

    @property
    def view(self) -> ArrayView:
        """Its view, of which it is the owner."""
        return self._view._replace(owner=self)

    @property
    def shape(self) -> tuple[int, ...]:
        """Its extents."""
        return self._view.shape


class _XlaBuffers(Framework):
    is_ordered = True

    def owns(self, cls: type) -> bool:
        return cls is XlaBuffer

    def describe(self, array: XlaBuffer) -> ArrayView:
        return array.view

    def allocate(
        self, like: Any, shape: Sequence[int], dtype: str, stream: int | None = None
    ) -> Any:
        raise TypeError("only XLA allocates for a custom call")

    def current_stream(self, device: int) -> int | None:
        return xla_stream.get()


register_framework(_XlaBuffers())


def strides_of(shape: Sequence[Any], minor_to_major: Sequence[int]) -> tuple[Any, ...]:
    """Return the strides of a buffer in one of XLA's layouts."""
    strides, step = [1] * len(shape), 1
    for mode in minor_to_major:
        strides[mode] = step
        step *= shape[mode] or 1
    return tuple(strides)


def row_major(rank: int) -> tuple[int, ...]:
    """Return XLA's default layout, as the modes from the minor to the major."""
    return tuple(reversed(range(rank)))
