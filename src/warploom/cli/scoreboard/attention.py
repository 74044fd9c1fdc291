"""Rows that are attention: forward, backward, decoding, and with score and mask functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import warploom

from ...operators.attention_backward import attention_backward
from .row import CallRow, Contest, Result, compiled, largest_error, normal

_TOLERANCE = 5e-3  # The weights are rounded to BF16 as well as the result.
_CAP, _WINDOW, _DOCUMENT_LENGTH = 50, 1024, 700
_CUDNN, _FLASH, _EFFICIENT = "cuDNN", "torch's flash", "torch's efficient"

#: Of a score, its batch, head, query and key, as `flex_attention` takes it.
ScoreMod = Callable[[Any, Any, Any, Any, Any], Any]


def _by_heads(*tensors: Any) -> list[Any]:
    return [x.transpose(1, 2) for x in tensors]


def _causal(score: Any, batch: Any, head: Any, query: Any, key: Any) -> Any:
    return torch.where(key <= query, score, -torch.inf)


def _in_fp32(q: Any, k: Any, v: Any, change: ScoreMod | None, d_out: Any = None) -> Any:
    """Return the result, or given its gradient those of the inputs. It goes a head at a time."""
    q, k, v = (x.float().requires_grad_(d_out is not None) for x in (q, k, v))
    batch, query, key = (torch.arange(n, device=q.device) for n in (*q.shape[:2], k.shape[1]))
    outs = []
    for head in range(q.shape[2]):
        shared = head * k.shape[2] // q.shape[2]
        scores = q[:, :, head] @ k[:, :, shared].mT * q.shape[3] ** -0.5
        if change:
            scores = change(scores, batch[:, None, None], head, query[:, None], key)
        out = scores.softmax(-1) @ v[:, :, shared]
        if d_out is not None:
            out.backward(d_out[:, :, head].float())
        outs.append(out.detach())
    return torch.stack(outs, 2) if d_out is None else (q.grad, k.grad, v.grad)


@dataclass(frozen=True)
class Attention(CallRow):
    """There are as many queries as keys, unless `queries` is given."""

    batch: int
    length: int
    heads: int
    kv_heads: int
    size: int
    causal: bool = False
    queries: int | None = None

    @property
    def peer(self) -> str:
        return _CUDNN

    @property
    def name(self) -> str:
        length = f"{self.queries}:{self.length}" if self.queries else self.length
        heads = self.heads if self.heads == self.kv_heads else f"{self.heads}/{self.kv_heads}"
        return f"{self.batch}x{length}x{heads}x{self.size}{' causal' if self.causal else ''}"

    @property
    def flops(self) -> int:
        scores = self.batch * self.heads * (self.queries or self.length) * self.length
        return scores * self.size * (2 if self.causal else 4)

    @property
    def bytes(self) -> int:
        rows = (self.queries or self.length) * self.heads + self.length * self.kv_heads
        return 4 * self.batch * rows * self.size

    @property
    def tolerance(self) -> float:
        return _TOLERANCE

    def _inputs(self, device: str) -> tuple[Any, Any, Any]:
        modes = (self.queries or self.length, self.heads), *[(self.length, self.kv_heads)] * 2
        q, k, v = (normal(device, self.batch, *each, self.size) for each in modes)
        return q, k, v

    def _by_cudnn(self, q: Any, k: Any, v: Any, with_lse: bool = False) -> Any:
        call = torch.ops.aten._scaled_dot_product_cudnn_attention
        return call(*_by_heads(q, k, v), None, with_lse, 0.0, self.causal)

    def _by_peer(self, q: Any, k: Any, v: Any) -> Any:
        return self._by_cudnn(q, k, v)[0].transpose(1, 2)

    def contest(self, device: str) -> Contest:
        inputs = self._inputs(device)
        return Contest(
            partial(warploom.attention, *inputs, causal=self.causal),
            partial(self._by_peer, *inputs),
            partial(_in_fp32, *inputs, _causal if self.causal else None),
        )


@dataclass(frozen=True)
class AttentionDecode(Attention):
    """One query for each sequence. It is measured against the fastest of torch's back ends."""

    queries: int | None = 1
    back_end: str = _CUDNN

    @property
    def peer(self) -> str:
        return self.back_end

    def _by_peer(self, q: Any, k: Any, v: Any) -> Any:
        if self.back_end == _CUDNN:
            return super()._by_peer(q, k, v)
        if self.back_end == _FLASH:
            q, k, v = _by_heads(q, k, v)
            with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
                return F.scaled_dot_product_attention(q, k, v, enable_gqa=True).transpose(1, 2)
        # This one has no grouped queries, so the heads of a group are its queries.
        grouped = q.view(self.batch, self.kv_heads, -1, self.size)
        with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
            return F.scaled_dot_product_attention(grouped, *_by_heads(k, v)).reshape(q.shape)

    def measure(self, device: str, l2_bytes: int, is_sustained: bool) -> Result:
        times = {}
        for back_end in (_CUDNN, _FLASH, _EFFICIENT):
            row = replace(self, back_end=back_end)
            trial = CallRow.measure(row, device, l2_bytes, is_sustained=False)
            if not trial.is_right:
                return trial
            times[row] = trial.times["burst"].peer
        return CallRow.measure(min(times, key=times.__getitem__), device, l2_bytes, is_sustained)


class _Gradients(Contest):
    def errors(self) -> tuple[float, float]:
        expected = self.expected()
        return largest_error(self.ours(), expected), largest_error(self.peer(), expected)


@dataclass(frozen=True)
class AttentionGradient(Attention):
    """The backward pass alone, which counts as two and a half forward ones."""

    @property
    def flops(self) -> int:
        return super().flops * 5 // 2

    def contest(self, device: str) -> Contest:
        q, k, v = self._inputs(device)
        d_out = normal(device, *q.shape)
        out, lse = warploom.attention(q, k, v, causal=self.causal, return_lse=True)
        forward = cache(partial(self._by_cudnn, q, k, v, with_lse=True))

        def by_cudnn() -> Any:
            out, lse, *lengths, seed, offset, _ = forward()
            call = torch.ops.aten._scaled_dot_product_cudnn_attention_backward
            given = *_by_heads(d_out, q, k, v), out, lse, seed, offset, None, *lengths
            return _by_heads(*call(*given, 0.0, self.causal))

        window = None, 0 if self.causal else None
        ours = partial(attention_backward, q, k, v, out, lse, d_out, window=window)
        change = _causal if self.causal else None
        return _Gradients(ours, by_cudnn, partial(_in_fp32, q, k, v, change, d_out))


@dataclass(frozen=True)
class AttentionVariant(Attention):
    """Causal attention with a soft "cap", "alibi", "documents" or a "window".

    Each is timed as one layer of many would call it. The peer's block mask serves all layers, and
    so is made beforehand. Ours takes none, and the time includes listing its blocks.
    """

    causal: bool = True
    variant: str = "cap"

    @property
    def peer(self) -> str:
        return "flex_attention"

    @property
    def name(self) -> str:
        return f"{super().name} {self.variant}"

    @property
    def flops(self) -> int:
        """Only the visible scores count."""
        places, is_visible = torch.arange(self.length), self._rules("cpu")[2]
        seen = sum(int(is_visible(i, 0, places[:, None], places).sum()) for i in range(self.batch))
        return 4 * seen * self.heads * self.size

    def first_calls(self) -> Sequence[Callable[[str], object]]:
        return [self._call_peer, self._call_ours]

    def _rules(self, device: str) -> tuple[dict[str, Any], ScoreMod | None, Callable[..., Any]]:
        """Return our keywords, and the peer's score function and mask."""

        def is_past(batch: Any, head: Any, query: Any, key: Any) -> Any:
            return key <= query

        if self.variant == "cap":

            def capped(score: Any) -> Any:
                return _CAP * torch.tanh(score / _CAP)

            return {"score": capped}, lambda score, b, h, i, j: capped(score), is_past
        if self.variant == "alibi":
            slopes = 2 ** (torch.arange(1, self.heads + 1, device=device) * (-8 / self.heads))
            ours = {
                "score": lambda score, query, key, slope: score + slope * (key - query),
                "slope": slopes[:, None, None],
            }
            return ours, lambda score, b, h, i, j: score + slopes[h] * (j - i), is_past
        if self.variant == "window":
            ours = {"window": (_WINDOW - 1, 0)}
            return ours, None, lambda b, h, i, j: (j <= i) & (i - j < _WINDOW)
        seeded = torch.Generator().manual_seed(0)
        starts = torch.rand(self.batch, self.length, generator=seeded) < 1 / _DOCUMENT_LENGTH
        documents = starts.cumsum(1).int().to(device)
        ours = {
            "mask": lambda of_query, of_key: of_query == of_key,
            "of_query": documents[:, None, :, None],
            "of_key": documents[:, None, None, :],
        }
        return ours, None, lambda b, h, i, j: (j <= i) & (documents[b, i] == documents[b, j])

    def contest(self, device: str) -> Contest:
        inputs, (keywords, score_mod, mask_mod) = self._inputs(device), self._rules(device)
        sizes = self.batch, None, self.length, self.length
        blocks, flex = create_block_mask(mask_mod, *sizes, device=device), compiled(flex_attention)

        def change(score: Any, *place: Any) -> Any:
            changed = score_mod(score, *place) if score_mod else score
            return torch.where(mask_mod(*place), changed, -torch.inf)

        return Contest(
            partial(warploom.attention, *inputs, causal=True, **keywords),
            lambda: flex(*_by_heads(*inputs), score_mod, blocks, enable_gqa=True).transpose(1, 2),
            partial(_in_fp32, *inputs, change),
        )
