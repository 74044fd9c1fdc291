"""`warploom::attention`, and `warploom::attention_backward`, which gives its gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...kernels.common.tensors import CHUNK_BYTES
from ...operators.arguments.attention import lse_shape
from ...operators.attention_backward import attention_backward
from ...operators.attention_call import attend
from ..library import Op

_OPTIONS = "Tensor? q_offsets, Tensor? k_offsets, SymInt? left, SymInt? right, float? scale"


def for_tma(x: Tensor) -> Tensor:
    """Return a tensor, or a copy of it if TMA can't take its address and strides."""
    *outer, last = x.stride()
    size = x.element_size()
    is_aligned = x.data_ptr() % CHUNK_BYTES == 0 and all(
        stride * size % CHUNK_BYTES == 0 for stride, extent in zip(outer, x.shape) if extent > 1
    )
    return x if is_aligned and last == 1 else x.clone(memory_format=torch.contiguous_format)


def _keywords(q_offsets: Any, k_offsets: Any, left: Any, right: Any, scale: Any) -> dict[str, Any]:
    return {"q_offsets": q_offsets, "k_offsets": k_offsets, "window": (left, right), "scale": scale}


class Attention(Op):
    """The result and the log-sum-exp. `left` and `right` are the window, with `causal` in it."""

    schema = f"attention(Tensor q, Tensor k, Tensor v, {_OPTIONS}) -> (Tensor, Tensor)"

    @staticmethod
    def compute(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
        out, lse = Attention.new_result(q)
        attend(*map(for_tma, (q, k, v)), out=out, lse=lse, **_keywords(*options))
        return out, lse

    @staticmethod
    def new_result(q: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
        return q.new_empty(q.shape), q.new_empty(lse_shape(q.shape), dtype=torch.float32)

    @staticmethod
    def multiplications(q: Tensor, k: Tensor, v: Tensor, offsets: Tensor | None, *_: Any) -> int:
        """As for torch's own, masked scores count. Packed sequences are taken to be equal."""
        sequences = 1 if offsets is None else max(offsets.numel() - 1, 1)
        return int(2 * q.numel() * k.shape[-3] // sequences)

    @classmethod
    def setup_context(cls, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        super().setup_context(ctx, inputs, output)
        ctx.save_for_backward(*inputs[:5], *output)

    @classmethod
    def backward(cls, ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        (q, k, v, *offsets, out, lse), (d_out, d_lse) = ctx.saved_tensors, given
        d_out = torch.zeros_like(out) if d_out is None else d_out
        options = *offsets, *ctx.others[5:]
        found = AttentionBackward.call(q, k, v, out, lse, d_out, d_lse, *options)
        return *found, *[None] * len(options)

    @classmethod
    def tangent(cls, tangents: Sequence[Tensor | None], *args: Any) -> Any:
        raise NotImplementedError("warploom's attention has no derivative in forward mode")


class AttentionBackward(Op):
    """The gradients of Q, K and V. Whether they must be deterministic is asked as it runs."""

    schema = (
        "attention_backward(Tensor q, Tensor k, Tensor v, Tensor out, Tensor lse, Tensor d_out, "
        f"Tensor? d_lse, {_OPTIONS}) -> (Tensor, Tensor, Tensor)"
    )

    @staticmethod
    def compute(*args: Any) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v, out, lse, d_out, d_lse, *options = args
        q, k, v, out, d_out = map(for_tma, (q, k, v, out, d_out))
        is_asked, keywords = torch.are_deterministic_algorithms_enabled(), _keywords(*options)
        return attention_backward(
            q, k, v, out, lse, d_out, d_lse, deterministic=is_asked, **keywords
        )

    @staticmethod
    def new_result(*args: Any) -> tuple[Tensor, ...]:
        return tuple(x.new_empty(x.shape) for x in args[:3])

    @staticmethod
    def multiplications(*args: Any) -> int:
        q, k, v, _, _, _, _, offsets, *_ = args
        return Attention.multiplications(q, k, v, offsets) * 5 // 2

    @classmethod
    def gradients(cls, gradient: Any, needed: Sequence[bool], *args: Any) -> Any:
        raise NotImplementedError("warploom's attention has no second derivative")
