"""The products that autograd, `torch.compile` and CUDA graphs can see, and `Linear`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..operators import ScaleMode, ScaleSwizzleMode
from ..operators.arguments.convolution import Steps
from . import epilogues, ops, sharding

__all__ = ["Linear", "conv", "grouped_matmul", "linear", "matmul", "scaled_matmul"]

sharding.register()


def _autocast(*tensors: Any) -> tuple[Any, ...]:
    """Inside `torch.autocast`, inputs take its type, as those of torch's own products do."""
    kind = tensors[0].device.type
    if not torch.is_autocast_enabled(kind):
        return tensors
    dtype, eligible = torch.get_autocast_dtype(kind), (torch.float32, torch.float16, torch.bfloat16)
    return tuple([x.to(dtype) if x.dtype in eligible else x for x in tensors])


def matmul(
    a: Tensor, b: Tensor, epilogue: Any = None, *, out_dtype: Any = None, **epilogue_args: Any
) -> Tensor:
    """Return what `warploom.matmul` does, with gradients for `a`, `b` and the epilogue's tensors.

    The epilogue returns only `D`. Its gradient costs the product again, and is taken by torch.
    """
    return ops.matmul(*_autocast(a, b), None, out_dtype, *epilogues.pack(epilogue, epilogue_args))


def grouped_matmul(
    a: Tensor,
    b: Tensor,
    offsets: Tensor,
    epilogue: Any = None,
    *,
    out_dtype: Any = None,
    **epilogue_args: Any,
) -> Tensor:
    """Return what `warploom.grouped_matmul` does, with gradients as for `matmul`."""
    packed = epilogues.pack(epilogue, epilogue_args)
    return ops.matmul(*_autocast(a, b), offsets, out_dtype, *packed)


def scaled_matmul(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    mode_a: ScaleMode,
    mode_b: ScaleMode,
    offsets: Tensor | None = None,
    epilogue: Any = None,
    *,
    swizzle: ScaleSwizzleMode = ScaleSwizzleMode.SwizzleNone,
    out_dtype: Any = None,
    **epilogue_args: Any,
) -> Tensor:
    """Return the product of two `ScaledOperand`s, given their parts. It has no gradient.

    With `offsets` it is grouped.
    """
    packed = epilogues.pack(epilogue, epilogue_args)
    return ops.scaled_matmul(
        a, b, offsets, out_dtype, *packed, scale_a, scale_b, mode_a.name, mode_b.name, swizzle.name
    )


def conv(
    x: Tensor,
    weight: Tensor,
    epilogue: Any = None,
    *,
    stride: Steps = 1,
    padding: Steps = 0,
    dilation: Steps = 1,
    out_dtype: Any = None,
    **epilogue_args: Any,
) -> Tensor:
    """Return what `warploom.conv` does, with the channels last. It has no gradient."""
    given = stride, padding, dilation
    steps = [[step] * (x.dim() - 2) if isinstance(step, int) else list(step) for step in given]
    packed = epilogues.pack(epilogue, epilogue_args)
    return ops.conv(*_autocast(x, weight), *steps, out_dtype, *packed)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `x @ weight.T + bias`, over the last mode of `x`. The tensors may be `DTensor`s."""
    x, weight = _autocast(x, weight)
    rows = x.flatten(0, -2) if x.dim() > 1 else x[None]
    return ops.linear(rows, weight, bias).view(*x.shape[:-1], weight.shape[0])


class Linear(torch.nn.Linear):  # type: ignore[misc]
    """`torch.nn.Linear`, computed by warploom. Tensor parallelism shards it in the same ways."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
