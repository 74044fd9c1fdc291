"""Attention that autograd, `torch.compile` and CUDA graphs can see. Dynamo traces all of this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..operators.arguments.attention import window_of
from .attention_functions import Packed, pack
from .autocast import autocast_inputs
from .direct import needs_no_dispatch
from .library import record, wants_gradient
from .ops.attention import DirectAttention, attend, new_lse

__all__ = ["attention"]


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    window: Sequence[int | None] | None = None,
    scale: float | None = None,
    q_offsets: Tensor | None = None,
    k_offsets: Tensor | None = None,
    k_lengths: Tensor | None = None,
    page_table: Tensor | None = None,
    return_lse: bool = False,
    out: Tensor | None = None,
    lse: Tensor | None = None,
    score: Callable[..., Any] | None = None,
    mask: Callable[..., Any] | None = None,
    **operands: Any,
) -> Any:
    """Return what `warploom.attention` does, with gradients through both of its results.

    Inputs whose strides TMA can't take are copied. Under `torch.autocast` they take its type. The
    score function's tensors get gradients too. A call with a cache has none.
    """
    for name, x in (("q", q), ("k", k), ("v", v)):
        check_dense(name, x)
    places = q_offsets, k_offsets, k_lengths, page_table
    functions = pack(score, mask, operands, q)
    out, saved = call_op(
        q, k, v, window_of(causal, window), scale, functions, places, return_lse, out, lse
    )
    if not return_lse:
        return out
    return out, (rounded_lse(saved, q) if lse is None else lse)


def call_op(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    window: Sequence[int | None],
    scale: float | None,
    functions: Packed,
    places: Sequence[Tensor | None],
    needs_lse: bool = False,
    out: Tensor | None = None,
    lse: Tensor | None = None,
    is_like_q: bool = False,
) -> tuple[Tensor, Any]:
    """Return the result and the log-sum-exp, which with a score function has its residual too.

    `places` are `q_offsets`, `k_offsets`, `k_lengths` and `page_table`.
    """
    (q_offsets, k_offsets, k_lengths, page_table), (text, numbers, tensors) = places, functions
    is_cached = k_lengths is not None or page_table is not None
    for name, x in (("q", q),) if is_cached else (("q", q), ("k", k), ("v", v)):
        if x.dim() != (4 if q_offsets is None else 3):
            raise ValueError(
                f"`{name}` must be (batch, length, heads, size), or with offsets "
                f"(length, heads, size), but its shape is {tuple(x.shape)}"
            )
    if is_cached:  # A cache is too large to convert unasked.
        (q,) = autocast_inputs(q)
    else:
        q, k, v = autocast_inputs(q, k, v)
    args = q, k, v, k_lengths, page_table, is_like_q, q_offsets, k_offsets, *window, scale, text
    given = q, k, v, out, lse, *tensors
    is_direct, is_recorded = needs_no_dispatch((*given, *places)), wants_gradient(given)
    if is_direct and not is_recorded:
        if needs_lse and lse is None:
            lse = new_lse(q, text)
        return attend(out, lse, *args, numbers, *tensors), lse
    if (is_cached or out is not None or lse is not None) and is_recorded:
        raise RuntimeError(
            f"attention with {'a cache' if is_cached else '`out` or `lse`'} doesn't support "
            "automatic differentiation, but one of the arguments requires grad; "
            + ("use torch.no_grad()" if is_cached else "use what it returns")
        )
    if is_direct:
        found = record(DirectAttention, *args, numbers, *tensors)
    else:
        found = torch.ops.warploom.attention(*args, numbers, tensors)
    result, saved = found
    if lse is not None:
        saved = _written("lse", lse, saved if lse.dim() == q.dim() else rounded_lse(saved, q))
    return (result if out is None else _written("out", out, result)), saved


def rounded_lse(lse: Tensor, q: Tensor) -> Tensor:
    """Return the log-sum-exp of a call on `q`, without any residual."""
    return lse[0] if lse.dim() == q.dim() else lse


def check_dense(name: str, x: object) -> None:
    """Raise unless an input is an ordinary tensor."""
    if not isinstance(x, Tensor):
        raise TypeError(f"`{name}` must be a torch tensor, not {type(x).__name__}")
    if x.is_nested:
        raise NotImplementedError(
            f"`{name}` is a nested tensor; give its values and offsets to warploom.torch.attention"
        )


def _written(name: str, target: Tensor, value: Tensor) -> Tensor:
    if target.dtype != value.dtype:
        raise TypeError(f"`{name}` must hold {value.dtype}, not {target.dtype}")
    if target.shape != value.shape:
        raise ValueError(
            f"`{name}` must have the shape {tuple(value.shape)}, not {tuple(target.shape)}"
        )
    return target.copy_(value)
