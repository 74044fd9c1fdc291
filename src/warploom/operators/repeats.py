"""One-line calls that have been made before, which go straight to the launch."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from ..frontend.compiled import remember
from ..frontend.tokens import known_by_identity, tokens
from .arguments import DenseTensor, PerformanceControls, ScaledOperand
from .utils.tensor import TensorWrapper

_REMEMBERED_CALLS = 4096
_REMEMBERED_ADDRESSES = 64


class Repeat:
    """The launches of a call on certain inputs, by the addresses of what the call allocates.

    The result and the workspace come from torch's allocator each time, so that they belong to the
    current stream, or to the graph that is being captured.
    """

    __slots__ = ("_launches", "_result_dtype", "_result_shape", "_workspace")

    def __init__(self, like: Any, result: Any, workspace: Any) -> None:
        self._result_shape = tuple(result.shape)
        self._result_dtype = None if result.dtype == like.dtype else result.dtype
        self._workspace = workspace is not None and (workspace.numel(), workspace.dtype)
        self._launches: dict[Hashable, Callable[[], None]] = {}

    def run(self, like: Any, out: Any) -> Any:
        """Launch and return the result; or return None, if the addresses are new."""
        if out is None:
            if self._result_dtype is None:
                out = like.new_empty(self._result_shape)
            else:
                out = like.new_empty(self._result_shape, dtype=self._result_dtype)
        if self._workspace:
            workspace = like.new_empty(self._workspace[0], dtype=self._workspace[1])
            launch = self._launches.get((out.data_ptr(), workspace.data_ptr()))
        else:
            launch = self._launches.get(out.data_ptr())
        if launch is None:
            return None
        launch()
        return out

    def add(self, out: Any, workspace: Any, launch: Callable[[], None]) -> None:
        addresses = out.data_ptr() if workspace is None else (out.data_ptr(), workspace.data_ptr())
        remember(self._launches, addresses, launch, _REMEMBERED_ADDRESSES)


known: dict[Hashable, Repeat] = {}


def record(key: Hashable, like: Any, out: Any, workspace: Any, launch: Callable[[], None]) -> None:
    """Keep the launch of a call on torch tensors."""
    repeat = known.get(key) or Repeat(like, out, workspace)
    repeat.add(out, workspace, launch)
    remember(known, key, repeat, _REMEMBERED_CALLS)


def summary(values: Iterable[Any]) -> tuple[Hashable, ...] | None:
    """Return what is equal only for values that would launch alike, if that is cheap to tell."""
    parts = tuple([_summary(value) for value in values])
    return None if None in parts else parts


def _summary(value: Any) -> Hashable:
    if isinstance(value, ScaledOperand):
        return (
            _of_tensor(value.quantized.tensor),
            _of_tensor(value.scale.tensor),
            value.mode,
            value.swizzle,
        )
    if isinstance(value, DenseTensor):
        return _of_tensor(value.tensor)
    if type(value) is PerformanceControls or type(value).__name__ in ("dtype", "NumericMeta"):
        return (value,)
    token = tokens((value,))[0]
    return None if any(True for _ in known_by_identity((value,))) else token


def _of_tensor(tensor: TensorWrapper) -> Hashable:
    return tensor.view[:5], tensor.dtype
