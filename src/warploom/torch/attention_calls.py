"""Attention that autograd, `torch.compile` and CUDA graphs can see. Dynamo traces all of this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from ..operators.arguments.attention import window_of
from ..operators.attention_call import attend
from .attention_functions import attention_with_functions
from .direct import is_plain
from .functional import autocast_inputs
from .library import wants_gradient
from .ops.attention import Attention, for_tma

__all__ = ["attention", "scaled_dot_product_attention"]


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

    Inputs whose strides TMA can't take are copied. Under `torch.autocast` they take its type.
    The `operands` of `score` and `mask` get no gradients, and a call with a cache has none at all.
    A compiled graph breaks at a call with either.
    """
    for name, x in (("q", q), ("k", k), ("v", v)):
        _check_dense(name, x)
        if k_lengths is None and x.dim() != (4 if q_offsets is None else 3):
            raise ValueError(
                f"`{name}` must be (batch, length, heads, size), or with offsets "
                f"(length, heads, size), but its shape is {tuple(x.shape)}"
            )
    seen = window_of(causal, window)
    options: dict[str, Any] = {"q_offsets": q_offsets, "k_offsets": k_offsets, "scale": scale}
    options |= {"window": seen, "score": score, "mask": mask, "operands": operands}
    if k_lengths is not None or page_table is not None:
        options |= {"k_lengths": k_lengths, "page_table": page_table, "out": out, "lse": lse}
        return _attend_to_cache(q, k, v, return_lse=return_lse, **options)
    q, k, v = autocast_inputs(q, k, v)
    if is_plain((q, k, v, q_offsets, k_offsets, out, lse, *operands.values())):
        q, k, v = map(for_tma, (q, k, v))
        return attend(q, k, v, return_lse=return_lse, out=out, lse=lse, **options)
    if (out is not None or lse is not None) and wants_gradient((q, k, v, out, lse)):
        raise RuntimeError(
            "attention with `out` or `lse` doesn't support automatic differentiation, but one of "
            "the arguments requires grad; use what it returns"
        )
    if score is not None or mask is not None or operands:
        found = attention_with_functions(q, k, v, **options)
    else:
        is_traced = torch.compiler.is_dynamo_compiling()
        call = torch.ops.warploom.attention if is_traced else Attention.call
        found = call(q, k, v, q_offsets, k_offsets, seen.left, seen.right, scale)
    out, lse = _written("out", out, found[0]), _written("lse", lse, found[1])
    return (out, lse) if return_lse else out


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _attend_to_cache(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Any:
    """Only the queries may be converted or copied. The dispatcher refuses to drop a gradient."""
    return attend(for_tma(*autocast_inputs(q)), k, v, **options)


def _check_dense(name: str, x: object) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"`{name}` must be a torch tensor, not {type(x).__name__}")
    if x.is_nested:
        raise NotImplementedError(
            f"`{name}` is a nested tensor; give its values and offsets to warploom.torch.attention"
        )


def _written(name: str, target: Tensor | None, value: Tensor) -> Tensor:
    if target is None:
        return value
    if target.dtype != value.dtype:
        raise TypeError(f"`{name}` must hold {value.dtype}, not {target.dtype}")
    if target.shape != value.shape:
        raise ValueError(
            f"`{name}` must have the shape {tuple(value.shape)}, not {tuple(target.shape)}"
        )
    return target.copy_(value)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Do what torch's function of this name does, on (..., heads, length, size).

    So `is_causal` puts the first query at the first key. A mask and dropout are errors.
    """
    if attn_mask is not None:
        raise NotImplementedError(
            "`attn_mask` is not supported; use `is_causal`, or the `window` and the offsets of "
            "warploom.torch.attention"
        )
    if dropout_p != 0:
        raise NotImplementedError(f"dropout is not supported, but `dropout_p` is {dropout_p}")
    for name, x in (("query", query), ("key", key), ("value", value)):
        _check_dense(name, x)
        if x.dim() < 2:
            raise ValueError(f"`{name}` must be (..., length, size), not {tuple(x.shape)}")
    rank = max(query.dim(), key.dim(), value.dim())
    q, k, v = [x[(None,) * (max(rank, 4) - x.dim())] for x in (query, key, value)]
    heads, kv_heads = q.shape[-3], max(k.shape[-3], v.shape[-3])
    if heads == 1 and not enable_gqa:
        heads = kv_heads
    if not (enable_gqa or kv_heads == 1 or kv_heads == heads):
        raise ValueError(
            f"`query` has {heads} heads and `key` {kv_heads}, which needs `enable_gqa`"
        )
    batch = torch.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3])
    q, k, v = _folded(q, batch, heads), _folded(k, batch, kv_heads), _folded(v, batch, kv_heads)

    queries, keys = q.shape[1], k.shape[1]
    if is_causal and keys > queries and v.shape[1] == keys:  # No query sees the later keys.
        k, v = k[:, :queries], v[:, :queries]
    if is_causal and queries > keys:  # The later queries see all keys.
        early = attention(q[:, :keys], k, v, causal=True, scale=scale)
        out = torch.cat([early, attention(q[:, keys:], k, v, scale=scale)], dim=1)
    else:
        out = attention(q, k, v, causal=is_causal, scale=scale)
    return out.transpose(1, 2).view((*batch, heads, queries, out.shape[-1])[-rank:])


def _folded(x: Tensor, batch: Sequence[int], heads: int) -> Tensor:
    """Return (..., heads, length, size) broadcast, as (batch, length, heads, size)."""
    inner = heads, *x.shape[-2:]
    if x.shape != (prod(batch), *inner):
        x = x.expand(*batch, *inner).reshape(prod(batch), *inner)
    return x.transpose(1, 2)
