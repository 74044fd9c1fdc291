"""The products that autograd, `torch.compile` and CUDA graphs can see, and `Linear`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..operators import GemmArguments, GroupedGemmArguments, ScaleMode, ScaleSwizzleMode
from ..operators.arguments.convolution import Steps
from ..operators.calls import compute, traced_now
from ..operators.fusion.traced import TracedEpilogue
from ..operators.fusion.tracing import Epilogue
from ..operators.keywords import inputs_by_name_too
from . import direct, ops, sharding
from .direct import is_plain, torchs_performance
from .epilogues import Packed, check_only_result, pack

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
    a: Tensor,
    b: Tensor,
    /,
    epilogue: Epilogue | None = None,
    *,
    out_dtype: Any = None,
    **epilogue_args: Any,
) -> Tensor:
    """Return what `warploom.matmul` does, following autocast and torch's setting for TF32.

    It has derivatives for `a`, `b` and the epilogue's tensors. The epilogue returns only `D`.
    """
    return _matmul(a, b, None, epilogue, out_dtype, epilogue_args)


@inputs_by_name_too
def grouped_matmul(
    a: Tensor,
    b: Tensor,
    offsets: Tensor,
    /,
    epilogue: Epilogue | None = None,
    *,
    out_dtype: Any = None,
    **epilogue_args: Any,
) -> Tensor:
    """Return what `warploom.grouped_matmul` does, with derivatives as for `matmul`."""
    return _matmul(a, b, offsets, epilogue, out_dtype, epilogue_args)


def _matmul(
    a: Tensor,
    b: Tensor,
    offsets: Tensor | None,
    epilogue: Epilogue | None,
    out_dtype: Any,
    operands: dict[str, Any],
) -> Tensor:
    inputs = (a, b) if offsets is None else (a, b, offsets)
    if epilogue is not None:
        epilogue, operands = traced_now(epilogue, operands)
    is_eager = not (_is_compiling() or _is_any_autocast_enabled())
    if is_eager and isinstance(epilogue, TracedEpilogue):
        check_only_result(epilogue)
    if is_eager and offsets is None:
        result = direct.repeat_matmul(a, b, epilogue, out_dtype, operands)
        if result is not None:
            return result
    if is_eager and is_plain((*inputs, *operands.values())):
        args_type = GemmArguments if offsets is None else GroupedGemmArguments
        return compute(
            args_type, inputs, None, epilogue, operands, out_dtype, torchs_performance(a)
        )
    packed = pack(epilogue, operands, a)
    a, b, out_dtype = _autocast(a, b, out_dtype, packed)
    return torch.ops.warploom.matmul.default(a, b, offsets, None, out_dtype, *packed.arguments)


@inputs_by_name_too
def scaled_matmul(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    mode_a: ScaleMode,
    mode_b: ScaleMode,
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
    packed, modes = pack(epilogue, epilogue_args, a), (mode_a.name, mode_b.name, swizzle.name)
    return torch.ops.warploom.scaled_matmul.default(
        a, b, offsets, scale_a, scale_b, *modes, out_dtype, *packed.arguments
    )


@inputs_by_name_too
def conv(
    x: Tensor,
    weight: Tensor,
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
    packed, steps = pack(epilogue, epilogue_args, x), ops.steps(x, stride, padding, dilation)
    x, weight, out_dtype = _autocast(x, weight, out_dtype, packed)
    return torch.ops.warploom.conv.default(x, weight, *steps, None, out_dtype, *packed.arguments)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `x @ weight.T + bias`, over the last mode of `x`. The tensors may be `DTensor`s."""
    if _is_any_autocast_enabled():
        x, weight, _ = _autocast(x, weight, None, None)
    rank = x.dim()
    rows = x if rank == 2 else x.flatten(0, -2) if rank > 1 else x[None]
    result = None if _is_compiling() else direct.repeat_linear(rows, weight, bias)
    if result is None and is_plain((rows, weight, bias)):
        result = direct.linear(rows, weight, bias)
    elif result is None:
        result = torch.ops.warploom.linear.default(rows, weight, bias)
    return result if rank == 2 else result.view(*x.shape[:-1], weight.shape[0])


class Linear(torch.nn.Linear):  # type: ignore[misc]
    """`torch.nn.Linear`, computed by warploom. Tensor parallelism shards it in the same ways."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
