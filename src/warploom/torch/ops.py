"""The one-line calls as `torch.library` ops, in the namespace `warploom`, with their gradients."""

from typing import Any

import torch
from torch import Tensor

from .. import operators
from ..operators import calls
from ..operators.gradients import grouped_outer as _grouped_outer
from ..operators.utils.dtype import array_name, to_cutlass_type
from . import epilogues

_TF32 = operators.PerformanceControls(allow_tf32=True)


def _op(function: Any) -> Any:
    return torch.library.custom_op(f"warploom::{function.__name__}", mutates_args=())(function)


def _controls(a: Tensor) -> operators.PerformanceControls | None:
    """TF32 is asked for as it is of torch's own products."""
    is_asked = a.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    return _TF32 if is_asked else None


def _new_result(
    kind: Any, inputs: dict[str, Any], out_dtype: torch.dtype | None, epilogue: str = ""
) -> Tensor:
    a = inputs["A"]
    dtype = out_dtype or getattr(torch, array_name(calls.result_type(to_cutlass_type(a.dtype))))
    return a.new_empty(calls.result_shape(kind, inputs, epilogues.is_gated(epilogue)), dtype=dtype)


def _add_bias(accum: Any, bias: Any) -> Any:
    return accum + bias


@_op
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`x @ weight.T + bias`, for matrices."""
    _check_linear(x, weight, bias)
    if bias is None:
        return operators.matmul(x, weight.T, performance=_controls(x))
    return operators.matmul(x, weight.T, epilogue=_add_bias, performance=_controls(x), bias=bias)


def _check_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    if x.dim() != 2 or weight.dim() != 2 or x.shape[1] != weight.shape[1]:
        raise ValueError(
            f"`x` must be (M, K), `weight` (N, K), not {tuple(x.shape)} and {tuple(weight.shape)}"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"`bias` must have shape ({weight.shape[0]},), not {tuple(bias.shape)}")


@linear.register_fake  # type: ignore[untyped-decorator]
def _(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    _check_linear(x, weight, bias)
    return _new_result(operators.GemmArguments, {"A": x, "B": weight.T}, None)


def _save_linear(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.bias_dtype = None if inputs[2] is None else inputs[2].dtype


def _linear_backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    x, weight = ctx.saved_tensors
    gradient, (of_x, of_weight, of_bias) = gradient.contiguous(), ctx.needs_input_grad
    return (
        linear(gradient, weight.T, None) if of_x else None,
        linear(gradient.T, x.T, None) if of_weight else None,
        gradient.sum(0, dtype=torch.float32).to(ctx.bias_dtype) if of_bias else None,
    )


linear.register_autograd(_linear_backward, setup_context=_save_linear)


@_op
def matmul(
    a: Tensor,
    b: Tensor,
    offsets: Tensor | None,
    out_dtype: torch.dtype | None,
    epilogue: str,
    tensors: list[Tensor],
    numbers: list[float],
) -> Tensor:
    """A dense product, or with `offsets` a grouped one, through a packed epilogue."""
    options = epilogues.unpack(epilogue, tensors, numbers)
    if offsets is None:
        return operators.matmul(a, b, out_dtype=out_dtype, performance=_controls(a), **options)
    return operators.grouped_matmul(
        a, b, offsets, out_dtype=out_dtype, performance=_controls(a), **options
    )


def _new_product(
    a: Tensor, b: Tensor, offsets: Any, out_dtype: Any, epilogue: str, *_: Any
) -> Tensor:
    kind = operators.GemmArguments if offsets is None else operators.GroupedGemmArguments
    return _new_result(kind, {"A": a, "B": b, "offsets": offsets}, out_dtype, epilogue)


def _plain(a: Tensor, b: Tensor, offsets: Any = None, out_dtype: Any = None) -> Tensor:
    return matmul(a, b, offsets, out_dtype, *epilogues.pack(None, {}))


def _save_matmul(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, offsets, _, ctx.epilogue, tensors, ctx.numbers = inputs
    ctx.save_for_backward(a, b, offsets, *tensors)


def _matmul_backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    a, b, offsets, *tensors = ctx.saved_tensors
    of_tensors: list[Any] = []
    if ctx.epilogue:  # The product was never stored, so it is computed again.
        groups = None
        if offsets is not None:
            rows = torch.arange(a.shape[-2], dtype=offsets.dtype, device=offsets.device)
            groups = torch.searchsorted(offsets.contiguous(), rows, right=True)
            gradient = torch.where((groups < len(offsets))[:, None], gradient, 0)
            groups = groups.clamp(max=len(offsets) - 1)
        sums = _plain(a, b, offsets, torch.float32)
        gradient, of_tensors = epilogues.gradients(
            ctx.epilogue, sums, tensors, ctx.numbers, gradient, groups
        )
    gradient = gradient.to(a.dtype).contiguous()
    of_a = of_b = None
    if ctx.needs_input_grad[0]:
        of_a = _plain(gradient, b.mT, offsets).sum_to_size(a.shape)
    if ctx.needs_input_grad[1]:
        # Each takes the order of its own tensor, which saves autograd a copy.
        is_transposed = b.stride(-1) != 1
        left, right = (gradient, a) if is_transposed else (a, gradient)
        if offsets is not None:
            of_b = grouped_outer(left.flatten(0, -2), right.flatten(0, -2), offsets)
        elif b.dim() == 2:
            of_b = _plain(left.flatten(0, -2).T, right.flatten(0, -2))
        else:
            of_b = _plain(left.mT, right)
        of_b = (of_b.mT if is_transposed else of_b).sum_to_size(b.shape)
    return of_a, of_b, None, None, None, of_tensors, None if ctx.numbers else []


matmul.register_fake(_new_product)
matmul.register_autograd(_matmul_backward, setup_context=_save_matmul)


@_op
def grouped_outer(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
    """`a[start:end].T @ b[start:end]` for each group."""
    return _grouped_outer(a, b, offsets)


@grouped_outer.register_fake  # type: ignore[untyped-decorator]
def _(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
    return a.new_empty((offsets.shape[0], a.shape[1], b.shape[1]))


@_op
def scaled_matmul(
    a: Tensor,
    b: Tensor,
    offsets: Tensor | None,
    out_dtype: torch.dtype | None,
    epilogue: str,
    tensors: list[Tensor],
    numbers: list[float],
    scale_a: Tensor,
    scale_b: Tensor,
    mode_a: str,
    mode_b: str,
    swizzle: str,
) -> Tensor:
    """As `matmul`, for quantized operands. The modes and the swizzle are given by name."""
    order = operators.ScaleSwizzleMode[swizzle]
    left = operators.ScaledOperand(a, scale_a, operators.ScaleMode[mode_a], order)
    right = operators.ScaledOperand(b, scale_b, operators.ScaleMode[mode_b], order)
    options = epilogues.unpack(epilogue, tensors, numbers)
    if offsets is None:
        return operators.matmul(left, right, out_dtype=out_dtype, **options)
    return operators.grouped_matmul(left, right, offsets, out_dtype=out_dtype, **options)


scaled_matmul.register_fake(_new_product)


@_op
def conv(
    x: Tensor,
    weight: Tensor,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    out_dtype: torch.dtype | None,
    epilogue: str,
    tensors: list[Tensor],
    numbers: list[float],
) -> Tensor:
    """A convolution with the channels last, through a packed epilogue."""
    steps = {"stride": stride, "padding": padding, "dilation": dilation}
    options: dict[str, Any] = steps | epilogues.unpack(epilogue, tensors, numbers)
    return operators.conv(x, weight, out_dtype=out_dtype, performance=_controls(x), **options)


@conv.register_fake  # type: ignore[untyped-decorator]
def _(
    x: Tensor,
    weight: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    out_dtype: Any,
    epilogue: str,
    *_: Any,
) -> Tensor:
    inputs = {"A": x, "B": weight, "stride": stride, "padding": padding, "dilation": dilation}
    return _new_result(operators.ConvolutionArguments, inputs, out_dtype, epilogue)
