"""The one-line calls as ops in the namespace `warploom`, with their derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ..kernels.fusion.program import ACCUM
from ..operators import (
    ConvolutionArguments,
    GemmArguments,
    GroupedGemmArguments,
    PerformanceControls,
    ScaledOperand,
    ScaleMode,
    ScaleSwizzleMode,
    calls,
)
from ..operators.arguments import ProductArguments
from ..operators.arguments.convolution import Steps
from ..operators.gemm_call import BIAS
from ..operators.gradients import grouped_outer
from ..operators.results import result_shape, result_type
from ..operators.utils.dtype import array_name, to_cutlass_type
from . import epilogues
from .direct import check_linear, linear, repeat_linear, torchs_performance
from .epilogues import NO_EPILOGUE
from .library import Op
from .programs import Differentiation, dtype_names

#: `PerformanceControls` as three ints. None follows torch's own setting for TF32.
Controls: TypeAlias = Sequence[int] | None

_EPILOGUE = "str epilogue, float[] numbers, Tensor[] tensors"
_BIAS_TEXT = epilogues.describe(BIAS, (("bias", "tensor"),))[0]


def performance_of(a: Tensor, controls: Controls = None) -> PerformanceControls | None:
    """Return the controls of a product. By default, TF32 is asked for as it is of torch's own."""
    if controls is not None:
        tf32, fast, sms = controls
        return PerformanceControls(
            allow_tf32=bool(tf32), fast_accumulation=bool(fast), max_sms=sms or None
        )
    return torchs_performance(a)


def _product(
    a: Any, b: Any, offsets: Tensor | None
) -> tuple[type[ProductArguments], dict[str, Any]]:
    if offsets is None:
        return GemmArguments, {"A": a, "B": b}
    return GroupedGemmArguments, {"A": a, "B": b, "offsets": offsets}


def _computed(
    kind: type[ProductArguments],
    inputs: dict[str, Any],
    performance: PerformanceControls | None,
    out_dtype: torch.dtype | None,
    epilogue: str,
    numbers: Sequence[float],
    *tensors: Tensor,
) -> Tensor:
    traced, operands = epilogues.unpack(epilogue, numbers, tensors)
    given = tuple([inputs[name] for name in ("A", "B", "offsets") if name in inputs])
    moves = tuple([inputs[name] for name in ("stride", "padding", "dilation") if name in inputs])
    return calls.compute(kind, given, None, traced, operands, out_dtype, performance, moves)


def _new_result(
    kind: type[ProductArguments],
    inputs: dict[str, Any],
    is_scaled: bool,
    out_dtype: torch.dtype | None,
    epilogue: str,
    numbers: Sequence[float],
    *tensors: Tensor,
) -> Tensor:
    a, (traced, operands) = inputs["A"], epilogues.unpack(epilogue, numbers, tensors)
    if out_dtype is None:
        dtype = result_type(to_cutlass_type(a.dtype), is_scaled, traced, dtype_names(operands))
        out_dtype = getattr(torch, array_name(dtype))
    shape = result_shape(kind, inputs, traced is not None and traced.program.is_gated)
    return a.new_empty(shape, dtype=out_dtype)


def _multiplications(a: Tensor, b: Tensor, offsets: Tensor | None, *_: Any) -> int:
    kind, inputs = _product(a, b, offsets)
    return prod(result_shape(kind, inputs)) * a.shape[-1]  # type: ignore[no-any-return]


def _total(*terms: Tensor | None) -> Tensor:
    first, *others = [term for term in terms if term is not None]
    return sum(others, first)


class Linear(Op):
    """`x @ weight.T + bias`, for matrices."""

    schema = "linear(Tensor x, Tensor weight, Tensor? bias) -> Tensor"

    @staticmethod
    def compute(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        check_linear(x, weight, bias)
        result = repeat_linear(x, weight, bias)
        return linear(x, weight, bias) if result is None else result

    @staticmethod
    def new_result(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        check_linear(x, weight, bias)
        return Matmul.new_result(x, weight.T, None, None, None, *_bias_epilogue(bias))

    @staticmethod
    def multiplications(x: Tensor, weight: Tensor, bias: Tensor | None) -> int:
        return _multiplications(x, weight.T, None)

    @classmethod
    def gradients(
        cls, gradient: Tensor, needed: Sequence[bool], *args: Any
    ) -> tuple[Tensor | None, ...]:
        x, weight, bias = args
        gradient = gradient.contiguous()
        x, weight = _widened(x), _widened(weight)
        return (
            cls.op(gradient, weight.T, None) if needed[0] else None,
            cls.op(gradient.T, x.T, None) if needed[1] else None,
            gradient.sum(0, dtype=torch.float32).to(bias.dtype) if needed[2] else None,
        )

    @classmethod
    def tangent(cls, tangents: Sequence[Tensor | None], *args: Any) -> Tensor:
        (x, weight, _), (of_x, of_weight, of_bias) = args, tangents
        return _total(
            None if of_x is None else cls.op(of_x, weight, None),
            None if of_weight is None else cls.op(x, of_weight, None),
            of_bias,
        )

    @classmethod
    def batched(cls, count: int, is_mapped: Sequence[bool], *args: Any) -> Tensor:
        x, weight, bias = args
        if not any(is_mapped[1:]):
            return cls.op(x.flatten(0, 1), weight, bias).unflatten(0, x.shape[:2])
        fused = _bias_epilogue(bias)
        flags = [*is_mapped[:2], *[False] * 5, is_mapped[2]][: 5 + len(fused)]
        return Matmul.batched(count, flags, x, weight.mT, None, None, None, *fused)


def _bias_epilogue(bias: Tensor | None) -> tuple[Any, ...]:
    return (NO_EPILOGUE, []) if bias is None else (_BIAS_TEXT, [], bias)


def _widened(x: Tensor) -> Tensor:
    """A gradient is not rounded to eight bits, so neither is what it is multiplied by."""
    return x if x.element_size() > 1 else x.to(torch.bfloat16)


class Matmul(Op):
    """A dense product, or with `offsets` a grouped one, through a packed epilogue."""

    schema = (
        "matmul(Tensor a, Tensor b, Tensor? offsets, int[]? controls, ScalarType? out_dtype, "
        f"{_EPILOGUE}) -> Tensor"
    )

    @staticmethod
    def compute(a: Tensor, b: Tensor, offsets: Any, controls: Controls, *rest: Any) -> Tensor:
        return _computed(*_product(a, b, offsets), performance_of(a, controls), *rest)

    @staticmethod
    def new_result(a: Tensor, b: Tensor, offsets: Any, controls: Controls, *rest: Any) -> Tensor:
        return _new_result(*_product(a, b, offsets), False, *rest)

    multiplications = staticmethod(_multiplications)

    @classmethod
    def gradients(
        cls, gradient: Tensor, needed: Sequence[bool], *args: Any
    ) -> tuple[Tensor | None, ...]:
        a, b, offsets, controls, _, epilogue, _, *tensors = args
        names = epilogues.tensor_names(epilogue)
        found: dict[str, Tensor] = {}
        if epilogue != NO_EPILOGUE:
            wanted = [name for name, own in zip(names, needed[7:]) if own]
            wanted += [ACCUM] if any(needed[:2]) else []
            found = _differentiation(gradient.shape, *args).gradients(gradient, wanted)
        of_a = of_b = None
        if any(needed[:2]):
            a, b = _widened(a), _widened(b)
            gradient = found.get(ACCUM, gradient).to(a.dtype).contiguous()
            if needed[0]:
                of_a = _plain(gradient, b.mT, offsets, controls).sum_to_size(a.shape)
            if needed[1]:
                of_b = _gradient_of_b(a, b, offsets, controls, gradient)
        of_tensors = [found[x].to(y.dtype) if x in found else None for x, y in zip(names, tensors)]
        return of_a, of_b, None, None, None, None, None, *of_tensors

    @classmethod
    def tangent(cls, tangents: Sequence[Tensor | None], *args: Any) -> Tensor:
        a, b, offsets, controls, _, epilogue, *_ = args
        of_a, of_b = tangents[:2]
        given = zip(epilogues.tensor_names(epilogue), tangents[7:])
        moving = {name: tangent for name, tangent in given if tangent is not None}
        if of_a is not None or of_b is not None:
            product = partial(_plain, offsets=offsets, controls=controls, dtype=torch.float32)
            moving[ACCUM] = _total(
                None if of_a is None else product(of_a, b),
                None if of_b is None else product(a, of_b),
            )
        if epilogue == NO_EPILOGUE:
            return moving[ACCUM]
        return _differentiation(cls.new_result(*args).shape, *args).tangent(moving)

    @classmethod
    def batched(cls, count: int, is_mapped: Sequence[bool], *args: Any) -> Tensor:
        a, b, offsets, *options = args[:7]
        tensors = [(x, x.dim() - own) for x, own in zip(args, is_mapped) if isinstance(x, Tensor)]
        if offsets is not None or tensors[0][1] != 2 or any(rank > 2 for _, rank in tensors):
            return super().batched(count, is_mapped, *args)
        operands = [
            x.reshape(count, *(1, 1, *x.shape[1:])[-2:]) if own else x
            for x, own in zip(args[7:], is_mapped[7:])
        ]
        return cls.call(a.expand(count, -1, -1), b, None, *options, *operands)


def _plain(
    a: Tensor, b: Tensor, offsets: Tensor | None, controls: Controls, dtype: Any = None
) -> Tensor:
    return Matmul.op(a, b, offsets, controls, dtype, NO_EPILOGUE, [], [])


def _differentiation(shape: torch.Size, *args: Any) -> Differentiation:
    a, b, offsets, controls, _, epilogue, numbers, *tensors = args
    traced, operands = epilogues.unpack(epilogue, numbers, tensors)
    assert traced is not None
    dtype = torch.float32 if a.is_floating_point() else torch.int32
    product = partial(_plain, a, b, offsets, controls, dtype)
    return Differentiation(traced.written, operands, product, shape, offsets)


def _gradient_of_b(
    a: Tensor, b: Tensor, offsets: Tensor | None, controls: Controls, gradient: Tensor
) -> Tensor:
    """It takes the order of `b` itself, which saves autograd a copy."""
    is_transposed = b.stride(-1) != 1
    left, right = (gradient, a) if is_transposed else (a, gradient)
    if offsets is not None:
        found = GroupedOuter.op(left.flatten(0, -2), right.flatten(0, -2), offsets)
    elif b.dim() == 2:
        found = _plain(left.flatten(0, -2).T, right.flatten(0, -2), None, controls)
    else:
        found = _plain(left.mT, right, None, controls)
    return (found.mT if is_transposed else found).sum_to_size(b.shape)


class GroupedOuter(Op):
    """`a[start:end].T @ b[start:end]` for each group."""

    schema = "grouped_outer(Tensor a, Tensor b, Tensor offsets) -> Tensor"

    compute = staticmethod(grouped_outer)

    @staticmethod
    def new_result(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
        return a.new_empty((offsets.shape[0], a.shape[1], b.shape[1]))

    @staticmethod
    def multiplications(a: Tensor, b: Tensor, offsets: Tensor) -> int:
        return prod(a.shape) * b.shape[1]  # type: ignore[no-any-return]

    @classmethod
    def gradients(
        cls, gradient: Tensor, needed: Sequence[bool], *args: Any
    ) -> tuple[Tensor | None, ...]:
        a, b, offsets = args
        return (
            _plain(b, gradient.mT, offsets, None) if needed[0] else None,
            _plain(a, gradient, offsets, None) if needed[1] else None,
            None,
        )

    @classmethod
    def tangent(cls, tangents: Sequence[Tensor | None], *args: Any) -> Tensor:
        (a, b, offsets), (of_a, of_b, _) = args, tangents
        return _total(
            None if of_a is None else cls.op(of_a, b, offsets),
            None if of_b is None else cls.op(a, of_b, offsets),
        )


class ScaledMatmul(Op):
    """As `Matmul`, for quantized operands. The modes and the swizzle are given by name."""

    schema = (
        "scaled_matmul(Tensor a, Tensor b, Tensor? offsets, Tensor scale_a, Tensor scale_b, "
        f"str mode_a, str mode_b, str swizzle, ScalarType? out_dtype, {_EPILOGUE}) -> Tensor"
    )

    @staticmethod
    def compute(*args: Any) -> Tensor:
        a, b, offsets, scale_a, scale_b, mode_a, mode_b, swizzle, *rest = args
        left = ScaledOperand(a, scale_a, ScaleMode[mode_a], ScaleSwizzleMode[swizzle])
        right = ScaledOperand(b, scale_b, ScaleMode[mode_b], ScaleSwizzleMode[swizzle])
        return _computed(*_product(left, right, offsets), None, *rest)

    @staticmethod
    def new_result(*args: Any) -> Tensor:
        return _new_result(*_product(*args[:3]), True, *args[8:])

    multiplications = staticmethod(_multiplications)


class Conv(Op):
    """A convolution with the channels last, through a packed epilogue."""

    schema = (
        "conv(Tensor x, Tensor weight, int[] stride, int[] padding, int[] dilation, "
        f"int[]? controls, ScalarType? out_dtype, {_EPILOGUE}) -> Tensor"
    )

    @staticmethod
    def compute(*args: Any) -> Tensor:
        performance = performance_of(args[0], args[5])
        return _computed(ConvolutionArguments, _convolution(args), performance, *args[6:])

    @staticmethod
    def new_result(*args: Any) -> Tensor:
        return _new_result(ConvolutionArguments, _convolution(args), False, *args[6:])

    @staticmethod
    def multiplications(*args: Any) -> int:
        shape = result_shape(ConvolutionArguments, _convolution(args))
        return prod(shape) * prod(args[1].shape[1:])


def _convolution(args: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(("A", "B", "stride", "padding", "dilation"), args))


def steps(x: Tensor, *given: Steps) -> list[list[int]]:
    """Return a convolution's stride, padding and dilation, with a number for each spatial mode."""
    return [[step] * (x.dim() - 2) if isinstance(step, int) else list(step) for step in given]
