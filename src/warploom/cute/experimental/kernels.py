"""A kernel whose tensors know where in their arguments each element lies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ... import ir
from ...errors import LayoutError
from ...frontend.kernel import KernelFunction
from ...layout import elem_less
from ..pointer import Pointer
from ..tensor import Tensor, make_identity_tensor


class ArgumentTensor(Tensor):
    """A part of an argument of shape `extents`, with the `coordinates` of its elements in that."""

    __slots__ = ("coordinates", "extents")

    def __init__(self, tensor: Tensor, coordinates: Tensor, extents: Any) -> None:
        super().__init__(tensor.iterator, tensor.layout)
        self.coordinates = coordinates
        self.extents = extents

    def _split(self) -> tuple[object, tuple[Any, ...]]:
        return None, (self.iterator, self.layout, self.coordinates, self.extents)

    def _rejoin(self, parts: Sequence[Any]) -> ArgumentTensor:
        return ArgumentTensor(super()._rejoin(parts[:2]), *parts[2:])

    def _follow(self, result: Tensor, function: Callable[..., Any], *args: Any) -> Tensor:
        try:
            return ArgumentTensor(result, function(self.coordinates, *args), self.extents)
        except LayoutError:  # Coordinates don't coalesce as offsets do.
            return result

    def has(self, index: int) -> Any:
        """Return whether an element lies within the argument."""
        return elem_less(self.coordinates[index], self.extents)


class _Kernel(KernelFunction):
    def trace(self, kernel: ir.Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        located = {name: _located(value) for name, value in kwargs.items()}
        super().trace(kernel, tuple(map(_located, args)), located)


def _located(argument: Any) -> Any:
    if type(argument) is not Tensor or not isinstance(argument.iterator, Pointer):
        return argument
    return ArgumentTensor(argument, make_identity_tensor(argument.shape), argument.shape)


def kernel(function: Any = None, /, *, preprocess: bool = True) -> Any:
    """Decorate a kernel as `cute.kernel` does, with bounds checks for `experimental.copy`.

    In it, that copy skips the elements that lie outside a tensor parameter.
    """
    if function is None:
        return lambda function: _Kernel(function, preprocess)
    return _Kernel(function, preprocess)
