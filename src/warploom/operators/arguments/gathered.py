"""An operand whose rows the kernel's loader picks from a matrix."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from ...frontend.numeric import Numeric
from ..typing import TensorLike
from ..utils.tensor import TensorWrapper
from .base import Operand
from .operand import DenseTensor, ScaledOperand, transposed_view

__all__ = ["GatheredOperand"]


class GatheredOperand(Operand):
    """Stands for `x[indices]`, without a copy, or for its transpose if it `is_transposed`.

    `x` is a matrix or a `ScaledOperand`, whose scales are gathered with it. `indices` is a vector
    of Int32 from 0 to the last row of `x`, and is read on the device. The gathered mode must be
    the grouped one: it is A of a grouped GEMM, or B of a K-grouped GEMM, whose A is its `T`.
    """

    def __init__(
        self, x: TensorLike | ScaledOperand, indices: TensorLike, is_transposed: bool = False
    ) -> None:
        if isinstance(x, GatheredOperand):
            raise TypeError("`x` is gathered already; gather its indices instead")
        # A repeated call needs only these, so they are examined no sooner than they must be.
        self._given: tuple[Any, Any] = x, indices
        self.is_transposed = is_transposed

    def __repr__(self) -> str:
        return f"GatheredOperand({self.source}, {self.indices}, {self.is_transposed})"

    @property
    def T(self) -> GatheredOperand:
        """The transpose, whose columns are gathered."""
        return GatheredOperand(*self._given, not self.is_transposed)

    @cached_property
    def source(self) -> DenseTensor | ScaledOperand:
        """All of `x`, transposed if this operand is."""
        x = self._given[0]
        values = x.quantized if isinstance(x, ScaledOperand) else DenseTensor(x)
        if len(values.shape) != 2:
            raise ValueError(f"rows are gathered from a matrix, not from shape {values.shape}")
        if self.is_transposed:
            values = DenseTensor(transposed_view(values.tensor))
        if isinstance(x, ScaledOperand):
            return ScaledOperand(values, x.scale, x.mode, x.swizzle, zero_point=x.zero_point)
        return values

    @cached_property
    def indices(self) -> DenseTensor:
        """The row of `x` for each gathered row."""
        try:
            indices = DenseTensor(self._given[1])
        except TypeError as error:
            raise TypeError(f"the indices are no array: {error}") from None
        if len(indices.shape) != 1:
            raise ValueError(f"the indices must be a vector, not of shape {indices.shape}")
        return indices

    @property
    def dtype(self) -> type[Numeric]:
        return self.source.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        (rows, columns), (count,) = self.source.shape, self.indices.shape
        return (rows, count) if self.is_transposed else (count, columns)

    def tensors(self, name: str) -> dict[str, TensorWrapper]:
        return self.source.tensors(name) | {f"{name}.indices": self.indices.tensor}


def source_of(operand: Any) -> Any:
    """Return what an operand is gathered from, or the operand itself if it is not gathered."""
    return operand.source if isinstance(operand, GatheredOperand) else operand
