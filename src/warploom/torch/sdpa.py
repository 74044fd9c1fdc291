"""`scaled_dot_product_attention`, with torch's signature and meaning."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

from .attention_calls import check_dense
from .model_attention import model_attention

__all__ = ["scaled_dot_product_attention"]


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

    So `is_causal` puts the first query at the first key. A Boolean `attn_mask` is true where a key
    is visible. Any other is added to the scores, and gets a gradient if it requires one.
    """
    for name, x in (("query", query), ("key", key), ("value", value)):
        check_dense(name, x)
        if x.dim() < 2:
            raise ValueError(f"`{name}` must be (..., length, size), not {tuple(x.shape)}")
    rank = max(query.dim(), key.dim(), value.dim())
    q, k, v, batch = _broadcast(query, key, value, rank, enable_gqa)
    (_, heads, queries, _), keys = q.shape, k.shape[2]
    mask = None if attn_mask is None else _mask(attn_mask, (*batch, heads, queries, keys))
    q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)

    def attend(q: Tensor, mask: Tensor | None, right: int | None) -> Tensor:
        found = model_attention(
            q, k, v, (None, right), scale, mask=mask, dropout=dropout_p, is_like_q=True
        )
        return found.transpose(1, 2)

    if is_causal and keys > queries and v.shape[1] == keys:  # No query sees the later keys.
        k, v = k[:, :queries], v[:, :queries]
        mask = None if mask is None else mask[..., :queries]
    if is_causal and queries > keys:  # The later queries see all keys.
        early = late = mask
        if mask is not None and mask.shape[2] > 1:
            early, late = mask[:, :, :keys], mask[:, :, keys:]
        out = torch.cat([attend(q[:, :keys], early, 0), attend(q[:, keys:], late, None)], dim=2)
    else:
        out = attend(q, mask, 0 if is_causal else None)
    return out if rank == 4 else out.view((*batch, *out.shape[1:])[-rank:])


def _broadcast(
    q: Tensor, k: Tensor, v: Tensor, rank: int, enable_gqa: bool
) -> tuple[Tensor, Tensor, Tensor, Sequence[int]]:
    """Return the inputs as (batch, heads, length, size), and the modes of their batch."""
    if q.dim() == k.dim() == v.dim() == 4:  # The usual call has nothing to broadcast.
        of_q, of_k, of_v = q.shape, k.shape, v.shape
        has_heads = of_k[1] == of_v[1] and (enable_gqa or of_q[1] == of_k[1])
        if has_heads and of_q[0] == of_k[0] == of_v[0]:
            return q, k, v, (of_q[0],)
    q, k, v = [_with_rank(x, max(rank, 4)) for x in (q, k, v)]
    heads, kv_heads = q.shape[-3], k.shape[-3] if v.shape[-3] == 1 else v.shape[-3]
    if heads == 1 and not enable_gqa:
        heads = kv_heads
    if k.shape[-3] != kv_heads and k.shape[-3] != 1:
        raise NotImplementedError(f"`key` has {k.shape[-3]} heads, but `value` has {kv_heads}")
    if not (enable_gqa or kv_heads == 1 or kv_heads == heads):
        raise ValueError(
            f"`query` has {heads} heads and `key` {kv_heads}, which needs `enable_gqa`"
        )
    batch = torch.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3])
    return _folded(q, batch, heads), _folded(k, batch, kv_heads), _folded(v, batch, kv_heads), batch


def _with_rank(x: Tensor, rank: int) -> Tensor:
    return x if x.dim() >= rank else x[(None,) * (rank - x.dim())]


def _folded(x: Tensor, batch: Sequence[int], heads: int) -> Tensor:
    """Return (..., heads, rows, columns) broadcast, with one batch mode."""
    inner = heads, *x.shape[-2:]
    if x.shape == (prod(batch), *inner):
        return x
    return x.expand(*batch, *inner).reshape(prod(batch), *inner)


def _mask(mask: Tensor, scores: tuple[int, ...]) -> Tensor:
    """Return a mask with four modes, which is expanded no more than it must be."""
    check_dense("attn_mask", mask)
    if not (mask.dtype is torch.bool or mask.is_floating_point()):
        raise TypeError(f"`attn_mask` must hold Booleans or floats, not {mask.dtype}")
    given, mask = tuple(mask.shape), _with_rank(mask, len(scores))
    if mask.dim() > len(scores) or any(x != 1 and x != n for x, n in zip(mask.shape, scores)):
        raise ValueError(
            f"`attn_mask` has the shape {given}, which does not broadcast to the scores' {scores}"
        )
    return _folded(
        mask, mask.shape[:-3] if prod(mask.shape[:-3]) == 1 else scores[:-3], mask.shape[-3]
    )
