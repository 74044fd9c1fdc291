"""The operands of the kernels that load by TMA."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .....frontend.numeric import (
    BFloat16,
    Float8E4M3FN,
    Float8E5M2,
    Float16,
    Float32,
    Int8,
    Int32,
    TFloat32,
    Uint8,
)
from ....arguments import ConvolutionArguments, DenseTensor, ProductArguments
from ....metadata import DenseTensorConstraints
from ....status import Status
from .operands import BY_COLUMNS, BY_ROWS, Type, chunk

_FP8, _BYTES = (Float8E4M3FN, Float8E5M2), (Int8, Uint8)
PRODUCTS: dict[tuple[Type, Type], Type] = {
    **{(dtype, dtype): Float32 for dtype in (Float16, BFloat16, TFloat32)},
    **{(a, b): Float32 for a in _FP8 for b in _FP8},
    **{(a, b): Int32 for a in _BYTES for b in _BYTES},
}
_STRIDE_LIMIT_BYTES = 1 << 40


class TmaConstraints(DenseTensorConstraints):
    """Matrices that TMA can write. Their rows don't overlap or run backwards."""

    def _tensor_fault(self, tensor: DenseTensor) -> str | None:
        shape, strides = tensor.shape, tensor.stride
        run = shape[-1] if self.pattern(1)[0] else shape[-2]
        for mode, (extent, stride, unit) in enumerate(
            zip(shape, strides, self.pattern(len(shape)))
        ):
            is_broadcast = stride == 0 and mode == len(shape) - 3
            is_apart = run <= stride < _STRIDE_LIMIT_BYTES // self.dtype.bytes
            if extent > 1 and not (unit or is_broadcast or is_apart):
                return super()._tensor_fault(tensor) or (
                    f"must have strides from its contiguous extent, {run}, to 2^40 bytes, "
                    f"not {strides}"
                )
        return super()._tensor_fault(tensor)


class TmaLoadConstraints(TmaConstraints):
    """Matrices that TMA can read. It stops at any element, so the contiguous extent is free.

    That of packed elements must be whole chunks.
    """

    @property
    def extent_divisibility(self) -> int:
        return self.divisibility if self.dtype.width < 8 else 1


@dataclass(frozen=True)
class TmaLayouts:
    """The layouts of a kernel whose MMA takes M- or N-major inputs of `transposed_widths` bits."""

    transposed_widths: tuple[int, ...]

    def dense(self, name: str, dtype: Type) -> list[DenseTensorConstraints]:
        """Return those of an operand, the fastest first."""
        if name == "out":
            by_tma = [TmaConstraints(dtype, order, chunk(dtype)) for order in (BY_ROWS, BY_COLUMNS)]
            return [*by_tma, DenseTensorConstraints(dtype, None, 1)]
        along_k, across = (BY_COLUMNS, BY_ROWS) if name == "B" else (BY_ROWS, BY_COLUMNS)
        orders = [along_k, across] if dtype.width in self.transposed_widths else [along_k]
        return [TmaLoadConstraints(dtype, order, chunk(dtype)) for order in orders]

    def grouped(self, name: str, dtype: Type) -> list[DenseTensorConstraints]:
        """A group starts at any row, which must not be in the middle of a chunk."""
        return [x for x in self.dense(name, dtype) if name == "B" or x.stride != BY_COLUMNS]


def gated_b_status(operands: Any, args: ProductArguments) -> Status:
    """Return whether a load can start at the second half of B, as a gated epilogue needs."""
    b = getattr(operands.B, "quantized", operands.B)
    is_by_rows = not isinstance(args, ConvolutionArguments) and b.stride == BY_ROWS
    if args.is_gated and is_by_rows and args.sizes.n // 2 % b.divisibility:
        return Status.fail(
            f"the second half of `B`, at column {args.sizes.n // 2}, must start on a multiple "
            f"of {b.divisibility} elements"
        )
    return Status.success()
