"""`TensorSSA`: a tensor of values, held by one thread."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..frontend.immutable import Immutable
from ..frontend.numeric import Numeric


class TensorSSA(Immutable):
    """The values of a tensor of static shape, in the order of its indices."""

    __slots__ = ("dtype", "elements", "shape")

    def __init__(self, elements: Sequence[Any], shape: Any, dtype: type[Numeric]) -> None:
        self.elements = tuple(elements)
        self.shape = shape
        self.dtype = dtype

    def split(self) -> tuple[object, tuple[Any, ...]]:
        return (self.shape, self.dtype), self.elements

    def rejoin(self, parts: Sequence[Any]) -> Any:
        return TensorSSA(parts, self.shape, self.dtype)
