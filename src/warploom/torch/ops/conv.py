"""`warploom::conv`, and the ops that are its gradients. Their own are made of the same three."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from ...kernels.fusion.program import ACCUM
from ...operators import ConvolutionArguments
from ...operators.arguments.convolution import Steps, window_moves
from ...operators.fusion.backward import derivative
from ...operators.fusion.stage import Stage
from ...operators.results import result_shape
from .. import stages
from ..conv_gradients import filter_gradient, input_gradient
from ..epilogues import EPILOGUE, NO_EPILOGUE, dtype_name
from ..library import FusedOp, Op, SingleResultOp, record
from .elementwise import run_unfused
from .gemms import computed, empty_result, gradient_type, performance_of, total, unread_factors
from .matmul import computed_stage
from .saving import Accumulator, RecordedStage, differentiable

_OPTIONS = "int[] stride, int[] padding, int[] dilation, int[]? controls"
_INPUTS = f"Tensor x, Tensor weight, {_OPTIONS}"


class Conv(SingleResultOp):
    """A convolution with the channels last, through a packed epilogue that returns D.

    The derivatives here are for no epilogue. With one, they are those of `FusedConv`.
    """

    schema = f"conv({_INPUTS}, ScalarType? out_dtype, {EPILOGUE}) -> Tensor"

    @staticmethod
    def compute(*args: Any) -> Tensor:
        performance = performance_of(args[0], args[5])
        return computed(ConvolutionArguments, _convolution(args), performance, *args[6:])

    @staticmethod
    def new_result(*args: Any) -> Tensor:
        return empty_result(ConvolutionArguments, _convolution(args), False, *args[6:])

    @staticmethod
    def multiplications(*args: Any) -> int:
        return prod(_shape(args)) * prod(args[1].shape[1:])

    @staticmethod
    def as_fused(*args: Any) -> tuple[type[FusedOp], tuple[Any, ...]] | None:
        if args[7] == NO_EPILOGUE:
            return None
        return FusedConv, (*args[:6], "" if args[6] is None else dtype_name(args[6]), *args[7:])

    @staticmethod
    def unread(needed: Sequence[bool], *_: Any) -> Collection[int]:
        return unread_factors(needed)

    @classmethod
    def gradients(
        cls, gradient: Tensor, needed: Sequence[bool], *args: Any
    ) -> tuple[Tensor | None, ...]:
        return *_gradients(gradient, needed, *args[:6]), *[None] * 7

    @classmethod
    def tangent(cls, tangents: Sequence[Tensor | None], *args: Any) -> Tensor:
        (x, weight, *options), (of_x, of_weight) = args[:6], tangents[:2]
        return total(
            None if of_x is None else _plain(of_x, weight, options, torch.float32),
            None if of_weight is None else _plain(x, of_weight, options, torch.float32),
        )


def _gradients(
    gradient: Tensor, needed: Sequence[bool], x: Any, weight: Any, *options: Any
) -> tuple[Tensor | None, Tensor | None]:
    """Return those of `x` and `weight`. Either may be `Unsaved` if the other needs none."""
    dtype = gradient_type(x.dtype)
    gradient, of_x, of_weight = gradient.to(dtype).contiguous(), None, None
    if needed[0]:
        of_x = InputGradient.call(gradient, weight.to(dtype), [*x.shape[1:-1]], *options)
    if needed[1]:
        of_weight = FilterGradient.call(x.to(dtype), gradient, [*weight.shape[1:-1]], *options)
    return of_x, of_weight


class FusedConv(FusedOp):
    """A convolution through a stage, whose outputs it returns. Reductions keep their modes."""

    schema = f"fused_conv({_INPUTS}, {stages.STAGE}) -> Tensor[]"

    @staticmethod
    def compute(*args: Any) -> list[Tensor]:
        (x, weight), (stage, values) = args[:2], stages.unpack(args[0].dtype, *args[6:])
        given, performance = {"A": x, "B": weight}, performance_of(x, args[5])
        sizes = args[2:5], _shape(args, stage)
        return computed_stage(ConvolutionArguments, given, x, performance, stage, values, *sizes)

    @staticmethod
    def new_result(*args: Any) -> list[Tensor]:
        stage, _ = stages.unpack(args[0].dtype, *args[6:])
        return list(stages.new_outputs(stage, args[0], _shape(args, stage), None).values())

    multiplications = staticmethod(Conv.multiplications)

    @classmethod
    def recorded(cls, *args: Any) -> Sequence[Tensor]:
        x, weight, *options = args[:6]
        stage, values = stages.unpack(x.dtype, *args[6:])
        wanted = differentiable(values)
        if x.requires_grad or weight.requires_grad:

            def gradients(*given: Any, main_grad: None) -> tuple[Tensor | None, Tensor | None]:
                return _gradients(*given[:4], *options)

            node = _shape(args), x.dtype, gradients, None
            wanted[ACCUM] = record(Accumulator, x, weight, None, node)
        plan = derivative(stage, (*wanted,), stages.precision(stage, x.dtype))
        call = partial(_convolve, args[:6]), plan, values, _shape(args, stage), None
        outputs = record(RecordedStage, call, *wanted.values())
        return outputs[: len(stage.types)]  # type: ignore[no-any-return]

    @classmethod
    def unfused(cls, *args: Any) -> Sequence[Tensor]:
        x, weight, *options = args[:6]
        dtype = torch.float32 if x.is_floating_point() else torch.int32
        accum = _plain(x, weight, options, dtype)
        return run_unfused(*stages.unpack(x.dtype, *args[6:]), accum)


def _convolve(inputs: Sequence[Any], stage: Stage, values: Mapping[str, Any]) -> Any:
    return FusedConv.call(*inputs, *stages.pack(stage, values))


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
        return prod((*gradient.shape, *weight.shape[1:]))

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
        return prod((*gradient.shape, *window, x.shape[-1]))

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
    return Conv.call(x, weight, *options, dtype, NO_EPILOGUE, [])


def _shape(args: Sequence[Any], stage: Stage | None = None) -> tuple[int, ...]:
    """Return the shape of a convolution, or that of D after a stage."""
    is_gated = stage is not None and stage.is_gated
    return result_shape(ConvolutionArguments, _convolution(args), is_gated)


def _convolution(args: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(("A", "B", "stride", "padding", "dilation"), args))


def steps(x: Tensor, *given: Steps) -> list[list[Any]]:
    """Return a convolution's stride, padding and dilation, with a number for each spatial mode."""
    return [list(y) if isinstance(y, (tuple, list)) else [y] * (x.dim() - 2) for y in given]
