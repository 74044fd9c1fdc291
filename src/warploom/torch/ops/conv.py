"""`warploom::conv`, and the ops that are its gradients. Their own are made of the same three."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from torch import Tensor

from ...operators import ConvolutionArguments
from ...operators.arguments.convolution import Steps, window_moves
from ...operators.results import result_shape
from ..conv_gradients import filter_gradient, input_gradient
from ..epilogues import NO_EPILOGUE
from ..library import Op
from .products import EPILOGUE, computed, empty_result, performance_of, total, widened

_OPTIONS = "int[] stride, int[] padding, int[] dilation, int[]? controls"


class Conv(Op):
    """A convolution with the channels last, through a packed epilogue."""

    schema = (
        f"conv(Tensor x, Tensor weight, {_OPTIONS}, ScalarType? out_dtype, {EPILOGUE}) -> Tensor"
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

    @classmethod
    def gradients(
        cls, gradient: Tensor, needed: Sequence[bool], *args: Any
    ) -> tuple[Tensor | None, ...]:
        if args[7] != NO_EPILOGUE:
            return super().gradients(gradient, needed, *args)
        x, weight, options = widened(args[0]), widened(args[1]), args[2:6]
        gradient = gradient.to(x.dtype).contiguous()
        return (
            InputGradient.op(gradient, weight, x.shape[1:-1], *options) if needed[0] else None,
            FilterGradient.op(x, gradient, weight.shape[1:-1], *options) if needed[1] else None,
            *[None] * (len(args) - 2),
        )


class _Bilinear:
    """The tangent of an op that is linear in each of its first two arguments."""

    op: Any

    @classmethod
    def tangent(cls, tangents: Sequence[Tensor | None], *args: Any) -> Tensor:
        (first, second, *rest), (of_first, of_second) = args, tangents[:2]
        return total(
            None if of_first is None else cls.op(of_first, second, *rest),
            None if of_second is None else cls.op(first, of_second, *rest),
        )


class InputGradient(_Bilinear, Op):
    """The gradient of a convolution's images, which is the transposed convolution."""

    schema = (
        f"conv_input_gradient(Tensor gradient, Tensor weight, SymInt[] extents, {_OPTIONS}) "
        "-> Tensor"
    )

    @staticmethod
    def compute(gradient: Tensor, weight: Tensor, extents: Sequence[int], *options: Any) -> Tensor:
        moves = window_moves(gradient.shape, *options[:3])
        return input_gradient(gradient, weight, extents, moves, performance_of(weight, options[3]))

    @staticmethod
    def new_result(gradient: Tensor, weight: Tensor, extents: Sequence[int], *_: Any) -> Tensor:
        return gradient.new_empty((gradient.shape[0], *extents, weight.shape[-1]))

    @staticmethod
    def multiplications(gradient: Tensor, weight: Tensor, *_: Any) -> int:
        return prod(gradient.shape) * prod(weight.shape[1:])  # type: ignore[no-any-return]

    @classmethod
    def gradients(
        cls, of_x: Tensor, needed: Sequence[bool], *args: Any
    ) -> tuple[Tensor | None, ...]:
        gradient, weight, _, *options = args
        return (
            _plain(of_x, weight, options) if needed[0] else None,
            FilterGradient.op(of_x, gradient, weight.shape[1:-1], *options) if needed[1] else None,
            *[None] * 5,
        )


class FilterGradient(_Bilinear, Op):
    """The gradient of a convolution's filters."""

    schema = (
        f"conv_filter_gradient(Tensor x, Tensor gradient, SymInt[] window, {_OPTIONS}) -> Tensor"
    )

    @staticmethod
    def compute(x: Tensor, gradient: Tensor, window: Sequence[int], *options: Any) -> Tensor:
        moves = window_moves(x.shape, *options[:3])
        return filter_gradient(x, gradient, tuple(window), moves, performance_of(x, options[3]))

    @staticmethod
    def new_result(x: Tensor, gradient: Tensor, window: Sequence[int], *_: Any) -> Tensor:
        return x.new_empty((gradient.shape[-1], *window, x.shape[-1]))

    @staticmethod
    def multiplications(x: Tensor, gradient: Tensor, window: Sequence[int], *_: Any) -> int:
        return prod(gradient.shape) * prod(window) * x.shape[-1]  # type: ignore[no-any-return]

    @classmethod
    def gradients(
        cls, of_weight: Tensor, needed: Sequence[bool], *args: Any
    ) -> tuple[Tensor | None, ...]:
        x, gradient, _, *options = args
        return (
            InputGradient.op(gradient, of_weight, x.shape[1:-1], *options) if needed[0] else None,
            _plain(x, of_weight, options) if needed[1] else None,
            *[None] * 5,
        )


def _plain(x: Tensor, weight: Tensor, options: Sequence[Any], dtype: Any = None) -> Tensor:
    return Conv.call(x.contiguous(), weight.contiguous(), *options, dtype, NO_EPILOGUE, [])


def _convolution(args: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(("A", "B", "stride", "padding", "dilation"), args))


def steps(x: Tensor, *given: Steps) -> list[list[int]]:
    """Return a convolution's stride, padding and dilation, with a number for each spatial mode."""
    return [[step] * (x.dim() - 2) if isinstance(step, int) else list(step) for step in given]
