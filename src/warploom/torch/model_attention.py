"""Attention with what models ask for by name: masks, biases, soft caps, sinks and dropout.

The first three are score and mask functions. A sink only adds to each softmax's sum, so the
log-sum-exp says how to rescale the result. Dropout hides some scores, and then rescales the result
to the sum of all, which takes a second pass.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import inf
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..kernels.attention.problem import HEAD_SIZES
from ..operators.fusion.activation import tanh, where
from ..operators.fusion.expression import call
from .attention_calls import call_op, rounded_lse
from .attention_functions import Packed, describe

_OF_MASK = "of_key", "of_query", "visible"


def model_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    window: Sequence[int | None],
    scale: float | None,
    *,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    documents: Tensor | None = None,
    cap: float | None = None,
    sinks: Tensor | None = None,
    dropout: float = 0.0,
    places: Sequence[Tensor | None] = (None,) * 4,
    is_like_q: bool = False,
) -> Tensor:
    """Return attention of (batch, length, heads, size), with any head sizes up to the largest.

    A Boolean `mask` is true where a key is visible, and any other is added to the capped scores, as
    `bias` is. A query sees only its own of the `documents`, which are (batch, length). `sinks` has
    a further score for each head, whose value is zero. The rest is as for `call_op`.
    """
    if not 0 <= dropout <= 1:
        raise ValueError(f"dropout is a probability, from 0 to 1, not {dropout}")
    size, v_size = q.shape[-1], v.shape[-1]
    if scale is not None and scale <= 0:
        q, scale = (-q, -scale) if scale else (q * 0, None)
    if (size != v_size or size not in HEAD_SIZES) and k.shape[-1] == size:
        scale = max(size, 1) ** -0.5 if scale is None else scale
        fitting = [x for x in HEAD_SIZES if x >= size and x >= v_size]
        padded = fitting[0] if fitting else max(size, v_size)
        q, k, v = [
            x if x.shape[-1] == padded else F.pad(x, (0, padded - x.shape[-1])) for x in (q, k, v)
        ]

    tensors = {"bias": bias}
    if mask is not None:
        tensors["visible" if mask.dtype is torch.bool else "added"] = mask
    if documents is not None:
        tensors |= {"of_query": documents[:, None, :, None], "of_key": documents[:, None, None]}

    def run(functions: Packed) -> tuple[Tensor, Tensor]:
        needs_lse = dropout > 0 or sinks is not None
        return call_op(q, k, v, window, scale, functions, places, needs_lse, is_like_q=is_like_q)

    out, lse = run(_packed(tensors, cap, 0.0))
    factor = None
    if sinks is not None:
        factor = torch.sigmoid(rounded_lse(lse, q) - sinks[:, None])
    if dropout > 0:
        seeds = torch.randint(2**62, (q.shape[-2], 1, 1), device=q.device)
        out, of_kept = run(_packed(tensors | {"seed": seeds}, cap, dropout))
        share = _share(of_kept, lse, q) / max(1 - dropout, 2**-32)
        factor = share if factor is None else factor * share
    if out.shape[-1] != v_size:
        out = out[..., :v_size].clone()
    return out if factor is None else (out * factor.mT[..., None]).to(out.dtype)


def _share(of_kept: Tensor, of_all: Tensor, q: Tensor) -> Tensor:
    """Return the part of each softmax's sum that dropout kept, given both log-sum-exps."""
    whole = rounded_lse(of_all, q)
    log = of_kept[0] - whole.masked_fill(whole == -inf, 0) + of_kept[1]
    return (log - of_all[1] if of_all.dim() == q.dim() else log).exp()


def _packed(tensors: dict[str, Tensor | None], cap: float | None, dropout: float) -> Packed:
    given = {name: x for name, x in tensors.items() if x is not None}
    if not (given or cap):
        return "", [], []
    names, constants = sorted(given), (cap or 0.0, dropout)
    if torch.compiler.is_dynamo_compiling():
        from torch.fx.experimental.symbolic_shapes import guard_scalar

        constants = guard_scalar(constants[0]), guard_scalar(constants[1])
    return _constant_text(tuple(names), *constants), [], [given[name] for name in names]


def _constant_text(names: tuple[str, ...], cap: float, dropout: float) -> str:
    return _text(names, cap, dropout)


# These functions read nothing else, so unlike a user's they need no guard.
_constant_text._dynamo_marked_constant = True  # type: ignore[attr-defined]


@lru_cache(maxsize=256)
def _text(names: tuple[str, ...], cap: float, dropout: float) -> str:
    def score(
        x: Any,
        batch: Any,
        query: Any,
        key: Any,
        added: Any = None,
        bias: Any = None,
        seed: Any = None,
    ) -> Any:
        x = cap * tanh(x * (1 / cap)) if cap else x
        for term in (bias, added):
            x = x if term is None else x + term
        if seed is None:
            return x
        return where(call("keeps", seed + batch, query, key, dropout), x, -inf)

    def mask(visible: Any = None, of_query: Any = None, of_key: Any = None) -> Any:
        if of_query is None:
            return visible
        return of_query == of_key if visible is None else visible * (of_query == of_key)

    has_score, has_mask = cap or set(names) - set(_OF_MASK), set(names) & set(_OF_MASK)
    functions: Any = score if has_score else None, mask if has_mask else None, {}
    return describe(functions, tuple([(name, "tensor") for name in names]))[0]
