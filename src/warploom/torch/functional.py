"""The products that autograd, `torch.compile` and CUDA graphs can see, and `Linear`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..operators import GemmArguments, GroupedGemmArguments, ScaleMode, ScaleSwizzleMode
from ..operators.arguments.convolution import Steps
from ..operators.calls import compute, traced_now
from ..operators.dispatcher.shortcuts import repeat
from ..operators.fusion.tracing import Epilogue
from ..operators.gemm_call import GemmCall
from ..operators.keywords import ABSENT, inputs_by_name_too, take_inputs
from . import direct, ops, sharding
from .direct import has_no_function_mode, is_plain, torchs_performance
from .epilogues import Packed, pack

__all__ = ["Linear", "conv", "grouped_matmul", "linear", "matmul", "scaled_matmul"]

sharding.register()

_is_compiling = torch.compiler.is_dynamo_compiling
_is_any_autocast_enabled = torch._C._is_any_autocast_enabled
_AUTOCAST_TYPES = (torch.float32, torch.float16, torch.bfloat16)


def _autocast_type(like: Tensor) -> torch.dtype | None:
    kind = "cuda" if like.is_cuda else like.device.type
    is_on = kind != "meta" and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if is_on else None


def _autocast(a: Tensor, b: Tensor, out_dtype: Any, packed: Packed | None) -> tuple[Any, ...]:
    """Do as `torch.autocast` does to a product, and to the eager code of its epilogue.

    The inputs take its type, and the result is promoted by the epilogue's tensors.
    """
    dtype = _autocast_type(a)
    if dtype is None:
        return a, b, out_dtype
    a, b = [x.to(dtype) if x.dtype in _AUTOCAST_TYPES else x for x in (a, b)]
    if out_dtype is None and packed is not None and a.dtype == dtype:
        # A tensor of one element and no modes promotes nothing, as a number doesn't.
        wide = [x for x in packed.promoting if x.dim() and x.is_floating_point()]
        if any(x.dtype != dtype and x.element_size() > 1 for x in wide):
            out_dtype = torch.float32
    return a, b, out_dtype


@inputs_by_name_too
def matmul(
    a: Tensor = ABSENT,
    b: Tensor = ABSENT,
    /,
    epilogue: Epilogue | None = None,
    *,
    out_dtype: Any = None,
    **epilogue_args: Any,
) -> Tensor:
    """Return what `warploom.matmul` does, following autocast and torch's setting for TF32.

    It has derivatives for `a`, `b` and the epilogue's tensors. The epilogue returns only `D`.
    """
    if b is ABSENT:
        a, b = take_inputs(epilogue_args, a=a, b=b)
    return _matmul(a, b, None, epilogue, out_dtype, epilogue_args)


@inputs_by_name_too
def grouped_matmul(
    a: Tensor = ABSENT,
    b: Tensor = ABSENT,
    offsets: Tensor = ABSENT,
    /,
    epilogue: Epilogue | None = None,
    *,
    out_dtype: Any = None,
    **epilogue_args: Any,
) -> Tensor:
    """Return what `warploom.grouped_matmul` does, with derivatives as for `matmul`."""
    a, b, offsets = take_inputs(epilogue_args, a=a, b=b, offsets=offsets)
    return _matmul(a, b, offsets, epilogue, out_dtype, epilogue_args)


def _matmul(
    a: Tensor,
    b: Tensor,
    offsets: Tensor | None,
    epilogue: Any,
    out_dtype: Any,
    operands: dict[str, Any],
) -> Tensor:
    inputs = (a, b) if offsets is None else (a, b, offsets)
    if epilogue is not None:
        epilogue, operands = traced_now(epilogue, operands)
    is_eager = not (_is_compiling() or _is_any_autocast_enabled())
    if is_eager and (epilogue is None or len(epilogue.outputs) == 1):
        args_type = GemmArguments if offsets is None else GroupedGemmArguments
        performance = torchs_performance(a)
        if has_no_function_mode():
            call = GemmCall(args_type, epilogue, (*operands,), out_dtype, performance)
            if (result := repeat(call, (*inputs, *operands.values(), None))) is not None:
                return result
        if is_plain((*inputs, *operands.values())):
            return compute(args_type, inputs, None, epilogue, operands, out_dtype, performance)
    packed = pack(epilogue, operands, a)
    a, b, out_dtype = _autocast(a, b, out_dtype, packed)
    return torch.ops.warploom.matmul.default(a, b, offsets, None, out_dtype, *packed.arguments)


@inputs_by_name_too
def scaled_matmul(
    a: Tensor = ABSENT,
    b: Tensor = ABSENT,
    scale_a: Tensor = ABSENT,
    scale_b: Tensor = ABSENT,
    mode_a: ScaleMode = ABSENT,
    mode_b: ScaleMode = ABSENT,
    /,
    offsets: Tensor | None = None,
    epilogue: Epilogue | None = None,
    *,
    swizzle: ScaleSwizzleMode = ScaleSwizzleMode.SwizzleNone,
    out_dtype: Any = None,
    **epilogue_args: Any,
) -> Tensor:
    """Return the product of two `ScaledOperand`s, given their parts. It has no derivative.

    With `offsets` it is grouped.
    """
    a, b, scale_a, scale_b, mode_a, mode_b = take_inputs(
        epilogue_args, a=a, b=b, scale_a=scale_a, scale_b=scale_b, mode_a=mode_a, mode_b=mode_b
    )
    packed, modes = pack(epilogue, epilogue_args, a), (mode_a.name, mode_b.name, swizzle.name)
    return torch.ops.warploom.scaled_matmul.default(
        a, b, offsets, scale_a, scale_b, *modes, out_dtype, *packed.arguments
    )


@inputs_by_name_too
def conv(
    x: Tensor = ABSENT,
    weight: Tensor = ABSENT,
    /,
    epilogue: Epilogue | None = None,
    *,
    stride: Steps = 1,
    padding: Steps = 0,
    dilation: Steps = 1,
    out_dtype: Any = None,
    **epilogue_args: Any,
) -> Tensor:
    """Return what `warploom.conv` does, with the channels last. It has no derivative."""
    x, weight = take_inputs(epilogue_args, x=x, weight=weight)
    packed, steps = pack(epilogue, epilogue_args, x), ops.conv.steps(x, stride, padding, dilation)
    x, weight, out_dtype = _autocast(x, weight, out_dtype, packed)
    return torch.ops.warploom.conv.default(x, weight, *steps, None, out_dtype, *packed.arguments)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `x @ weight.T + bias`, over the last mode of `x`. The tensors may be `DTensor`s."""
    if _is_any_autocast_enabled():
        x, weight, _ = _autocast(x, weight, None, None)
    if not _is_compiling() and (result := direct.repeat_linear(x, weight, bias)) is not None:
        return result
    if is_plain((x, weight, bias)):
        return direct.linear(x, weight, bias)
    result = torch.ops.warploom.linear.default(direct.as_rows(x), weight, bias)
    return result if x.dim() == 2 else result.view(*x.shape[:-1], weight.shape[0])


class Linear(torch.nn.Linear):  # type: ignore[misc]
    """`torch.nn.Linear`, computed by warploom. Tensor parallelism shards it in the same ways."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
