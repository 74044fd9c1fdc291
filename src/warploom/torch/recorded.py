"""`warploom.matmul` and its kin, when torch has to see the call."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..operators import (
    ConvolutionArguments,
    DenseTensor,
    Load,
    PerformanceControls,
    ScaledOperand,
    Store,
    calls,
)
from ..operators.arguments import ProductArguments
from ..operators.fusion.tracing import Epilogue, trace
from ..operators.utils.dtype import array_name, to_cutlass_type
from . import ops
from .epilogues import pack


def call(
    kind: type[ProductArguments],
    inputs: dict[str, Any],
    out: Any,
    epilogue: Epilogue | None,
    operands: dict[str, Any],
    out_dtype: Any,
    performance: PerformanceControls | None,
) -> Any:
    """Do what `calls.compute` does, through an op if one can, and refuse to drop a derivative."""
    given = kind, inputs, out, epilogue, operands, out_dtype, performance
    inputs = {name: _unwrapped(x) for name, x in inputs.items()}
    operands = {name: _unwrapped(x) for name, x in operands.items()}
    a, b, offsets = inputs["A"], inputs["B"], inputs.get("offsets")
    tensors = list(_tensors([*inputs.values(), *operands.values(), out]))
    is_differentiated = any(_has_derivative(x) for x in tensors)

    if isinstance(a, ScaledOperand) or isinstance(b, ScaledOperand):
        obstacle = "a scaled product"
    elif not all(isinstance(x, Tensor) for x in (a, b, a if out is None else out)):
        obstacle = "a product of arrays that are not all torch's"
    elif _has_more_outputs(epilogue):
        obstacle = "an epilogue with outputs other than `D`"
    elif is_differentiated and out is not None:
        obstacle = "a call with `out=`"
    elif is_differentiated and kind is ConvolutionArguments:
        obstacle = "a convolution"
    else:
        obstacle = ""
    if obstacle and is_differentiated:
        raise RuntimeError(
            f"{obstacle} doesn't support automatic differentiation, but one of the arguments "
            "requires grad or has a tangent; detach it, or use torch.no_grad()"
        )
    if obstacle:
        return _compute_outside_the_compiler(*given)

    controls, packed = _controls(performance), pack(epilogue, operands, a).arguments
    if out_dtype is not None and not isinstance(out_dtype, torch.dtype):
        out_dtype = getattr(torch, array_name(to_cutlass_type(out_dtype)))
    if out is not None and out_dtype not in (None, out.dtype):
        raise TypeError(f"`out` holds {out.dtype}, but `out_dtype` is {out_dtype}")
    out_dtype = out_dtype if out is None else out.dtype
    if kind is ConvolutionArguments:
        steps = ops.steps(a, inputs["stride"], inputs["padding"], inputs["dilation"])
        result = torch.ops.warploom.conv.default(a, b, *steps, controls, out_dtype, *packed)
    else:
        result = torch.ops.warploom.matmul.default(a, b, offsets, controls, out_dtype, *packed)
    if out is None:
        return result
    if out.shape[-2:] != result.shape[-2:] or out.numel() != result.numel():
        raise ValueError(f"`out` must have shape {tuple(result.shape)}, not {tuple(out.shape)}")
    return out.copy_(result.view(out.shape))


_compute_outside_the_compiler = torch._disable_dynamo(calls.compute)


def _has_more_outputs(epilogue: Epilogue | None) -> bool:
    if epilogue is None:
        return False
    if torch.compiler.is_dynamo_compiling():
        from .compiling import evaluated_and_guarded

        return evaluated_and_guarded(_count_outputs, epilogue, None) > 1
    return _count_outputs(epilogue, None) > 1


def _count_outputs(epilogue: Epilogue, _: None) -> int:
    return len(trace(epilogue)[0].outputs)


def _controls(performance: PerformanceControls | None) -> list[int]:
    if performance is None:
        return [0, 0, 0]
    tf32, fast = performance.allow_tf32, performance.fast_accumulation
    return [int(tf32), int(fast), performance.max_sms or 0]


def _unwrapped(value: Any) -> Any:
    if isinstance(value, (Load, Store)):
        return value.tensor
    if isinstance(value, DenseTensor) and isinstance(owner := value.tensor.view.owner, Tensor):
        is_same = owner.shape == value.shape and to_cutlass_type(owner.dtype) is value.dtype
        return owner if is_same else value
    return value


def _tensors(values: list[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, (ScaledOperand, DenseTensor)):
            yield from _tensors([x.view.owner for x in value.tensors("").values()])
        elif isinstance(value, Tensor):
            yield value


def _has_derivative(tensor: Tensor) -> bool:
    if torch.is_grad_enabled() and tensor.requires_grad:
        return True
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None
