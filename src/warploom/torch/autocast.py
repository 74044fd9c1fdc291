"""Casts a GEMM's inputs as `torch.autocast` casts those of torch's own."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from .arguments import FLOATS

is_any_autocast_enabled = torch._C._is_any_autocast_enabled


def _autocast_type(like: Tensor) -> torch.dtype | None:
    kind = "cuda" if like.is_cuda else like.device.type
    is_on = kind != "meta" and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if is_on else None


def autocast_inputs(*inputs: Tensor) -> list[Tensor]:
    """Return tensors in the type of `torch.autocast`, if that is on for the first one's device."""
    dtype = _autocast_type(inputs[0])
    return [x.to(dtype) if dtype is not None and x.dtype in FLOATS else x for x in inputs]


def autocast_layer(x: Tensor, *weights: Tensor, fp8: str | None) -> list[Tensor]:
    """Return a layer's input and weights in the type of `torch.autocast`, if that is on.

    An FP8 recipe quantises the weights as they are, which saves a cast in each direction.
    """
    return autocast_inputs(x, *weights) if fp8 is None else [*autocast_inputs(x), *weights]


def promoted_type(a: Tensor, operands: Sequence[Tensor]) -> torch.dtype | None:
    """Return FP32 if an epilogue's operands would promote an autocast `a @ b` in eager code."""
    if a.dtype != _autocast_type(a):
        return None
    # A tensor with no dimensions promotes nothing, as a number doesn't.
    floats = [x for x in operands if x.dim() and x.is_floating_point()]
    is_promoted = any(x.dtype != a.dtype and x.element_size() > 1 for x in floats)
    return torch.float32 if is_promoted else None
