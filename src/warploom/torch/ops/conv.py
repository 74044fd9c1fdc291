"""`warploom::conv`."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from torch import Tensor

from ...operators import (
    ConvolutionArguments,
)
from ...operators.arguments.convolution import Steps
from ...operators.results import result_shape
from ..library import Op
from .products import (
    EPILOGUE,
    computed,
    empty_result,
    performance_of,
)


class Conv(Op):
    """A convolution with the channels last, through a packed epilogue."""

    schema = (
        "conv(Tensor x, Tensor weight, int[] stride, int[] padding, int[] dilation, "
        f"int[]? controls, ScalarType? out_dtype, {EPILOGUE}) -> Tensor"
    )

    @staticmethod
    def compute(*args: Any) -> Tensor:
        performance = performance_of(args[0], args[5])
        return computed(ConvolutionArguments, _convolution(args), performance, *args[6:])

    @staticmethod
    def new_result(*args: Any) -> Tensor:
        return empty_result(ConvolutionArguments, _convolution(args), False, *args[6:])

    @staticmethod
    def multiplications(*args: Any) -> int:
        shape = result_shape(ConvolutionArguments, _convolution(args))
        return prod(shape) * prod(args[1].shape[1:])


def _convolution(args: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(("A", "B", "stride", "padding", "dilation"), args))


def steps(x: Tensor, *given: Steps) -> list[list[int]]:
    """Return a convolution's stride, padding and dilation, with a number for each spatial mode."""
    return [[step] * (x.dim() - 2) if isinstance(step, int) else list(step) for step in given]
