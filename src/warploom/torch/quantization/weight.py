"""The data of a `QuantizedTensor`, for the modules that its operations are built on."""

from __future__ import annotations

from typing import Any, Self

import torch
from torch import Tensor

from .formats import Parts


class QuantizedWeight(Tensor):  # type: ignore[misc]
    """A tensor with no memory of its own, which holds `Parts` in the kernels' layout."""

    @staticmethod
    def __new__(cls: Any, parts: Parts, dtype: torch.dtype, is_transposed: bool = False) -> Any:
        *batch, rows, columns = parts.shape
        shape, strides = [*batch, rows, columns], [*[rows * columns] * len(batch), columns, 1]
        if is_transposed:
            shape[-2:], strides[-2:] = (columns, rows), (1, columns)
        device = parts.codes.device
        return Tensor._make_wrapper_subclass(cls, shape, strides, dtype=dtype, device=device)

    def __init__(self, parts: Parts, dtype: torch.dtype, is_transposed: bool = False) -> None:
        self._format, self._group_size, self._columns = parts[:3]
        self._codes, self._scale, self._zero_point, self._order = parts[3:]
        self._is_transposed = is_transposed
        # With the layouts of its `_operands`, this decides which launches a GEMM takes.
        self._kind = *parts[:3], parts.zero_point is None, parts.order is None, is_transposed

    @property
    def _parts(self) -> Parts:
        tensors = self._codes, self._scale, self._zero_point, self._order
        return Parts(self._format, self._group_size, self._columns, *tensors)

    @property
    def _operands(self) -> tuple[Tensor, ...]:
        if self._zero_point is None:
            return self._codes, self._scale
        return self._codes, self._scale, self._zero_point

    def _transposed(self) -> Self:
        return type(self)(self._parts, self.dtype, not self._is_transposed)
