"""The training rows' layers in torch's own operations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from .fused import torch_swiglu


def mlp(x: Tensor, w_in: Tensor, w_out: Tensor, residual: Tensor) -> Tensor:
    """A gated MLP, added to a residual."""
    return linear(torch_swiglu(linear(x, w_in)), w_out) + residual


def grouped_linear(x: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    """Each group of rows through its own linear layer."""
    return torch._grouped_mm(x, weights.mT, offsets)


def looped_linear(x: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    """`grouped_linear` for any type, as the reference."""
    groups = x.tensor_split(offsets[:-1].tolist())
    return torch.cat([linear(rows, weight) for rows, weight in zip(groups, weights.unbind())])


def experts(
    x: Tensor,
    w_in: Tensor,
    w_out: Tensor,
    offsets: Tensor,
    layer: Callable[..., Tensor] = grouped_linear,
) -> Tensor:
    """Gated MLPs, on rows that are sorted by expert."""
    return layer(torch_swiglu(layer(x, w_in, offsets)), w_out, offsets)


def moe(
    x: Tensor,
    w_in: Tensor,
    w_out: Tensor,
    expert_ids: Tensor,
    expert_weights: Tensor,
    layer: Callable[..., Tensor] = grouped_linear,
) -> Tensor:
    """A mixture of experts, with neither atomics nor a wait for the device."""
    sorted_ids, order = expert_ids.flatten().sort()
    all_ids = torch.arange(w_in.shape[0], device=x.device)
    offsets = torch.searchsorted(sorted_ids, all_ids, right=True, out_int32=True)
    rows = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=x.device))
    tokens, rows = order // expert_ids.shape[1], rows.view_as(expert_ids)
    scales = expert_weights.flatten().gather(0, order)[:, None]

    hidden = torch_swiglu(layer(_Dispatch.apply(x, tokens, rows), w_in, offsets))
    if hidden.shape[1] < x.shape[1]:  # Scale whichever is narrower.
        outputs = layer(hidden * scales, w_out, offsets)
    else:
        outputs = layer(hidden, w_out, offsets) * scales
    return _Combine.apply(outputs, tokens, rows)


def _sum_by_token(x: Tensor, rows: Tensor) -> Tensor:
    return x.index_select(0, rows.flatten()).unflatten(0, rows.shape).sum(1)


class _Dispatch(torch.autograd.Function):  # type: ignore[misc]
    """Copy each token to its rows. torch's own derivative would scatter, which is slower."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, tokens: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        return x.index_select(0, tokens)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _sum_by_token(gradient, *ctx.saved_tensors), None, None


class _Combine(torch.autograd.Function):  # type: ignore[misc]
    """Add up each token's rows."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, tokens: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(tokens)
        return _sum_by_token(x, rows)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.index_select(0, *ctx.saved_tensors), None, None
