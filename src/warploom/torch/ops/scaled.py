"""`warploom::scaled_matmul`."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ...operators import (
    ScaledOperand,
    ScaleMode,
    ScaleSwizzleMode,
)
from ..library import Op
from .products import (
    EPILOGUE,
    computed,
    empty_result,
    multiplications,
    product_inputs,
)


class ScaledMatmul(Op):
    """As `Matmul`, for quantized operands. The modes and the swizzle are given by name."""

    schema = (
        "scaled_matmul(Tensor a, Tensor b, Tensor? offsets, Tensor scale_a, Tensor scale_b, "
        f"str mode_a, str mode_b, str swizzle, ScalarType? out_dtype, {EPILOGUE}) -> Tensor"
    )

    @staticmethod
    def compute(*args: Any) -> Tensor:
        a, b, offsets, scale_a, scale_b, mode_a, mode_b, swizzle, *rest = args
        left = ScaledOperand(a, scale_a, ScaleMode[mode_a], ScaleSwizzleMode[swizzle])
        right = ScaledOperand(b, scale_b, ScaleMode[mode_b], ScaleSwizzleMode[swizzle])
        return computed(*product_inputs(left, right, offsets), None, *rest)

    @staticmethod
    def new_result(*args: Any) -> Tensor:
        return empty_result(*product_inputs(*args[:3]), True, *args[8:])

    multiplications = staticmethod(multiplications)
