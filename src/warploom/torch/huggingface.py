"""warploom's attention as an `attn_implementation` of Hugging Face's `transformers`.

A model describes its mask once for each forward pass, by a function of a query's and a key's index.
`plan_mask` turns that into a window and offsets, which the model hands to `attention_forward` in
each layer. A function that it does not know is an error, so no part of a mask is ever dropped.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .attention_calls import attention

__all__ = ["register_attn_implementation"]

_MASKS = "transformers.masking_utils"
_UNSUPPORTED = {
    "s_aux": "attention sinks",
    "position_bias": "a position bias",
    "head_mask": "a mask of heads",
    "cache": "a paged cache",
}


def register_attn_implementation(name: str = "warploom") -> None:
    """Let a model be made with `attn_implementation=name`."""
    from transformers import AttentionInterface, AttentionMaskInterface

    AttentionInterface.register(name, attention_forward)
    AttentionMaskInterface.register(name, plan_mask)


@dataclass(frozen=True)
class Packing:
    """A batch's rows as packed sequences. Packed row `i` is row `order[i]`, if that is given."""

    offsets: Tensor
    order: Tensor | None = None

    @staticmethod
    def of_tokens(is_token: Tensor) -> Packing:
        """Put all padding after the last sequence. No shape depends on it, so nothing waits."""
        offsets = torch.nn.functional.pad(is_token.sum(1).cumsum(0), (1, 0)).int()
        return Packing(offsets, (~is_token).flatten().argsort(stable=True))

    @staticmethod
    def of_documents(ids: Tensor) -> Packing:
        """Start a sequence wherever a row of `ids` starts or changes."""
        starts = torch.nn.functional.pad(ids.diff() != 0, (1, 0), value=True).flatten()
        return Packing(torch.cat([starts, starts[:1]]).nonzero().flatten().int())

    def packed(self, x: Tensor) -> Tensor:
        """Return (batch, length, ...) as packed rows."""
        return x.flatten(0, 1) if self.order is None else x.flatten(0, 1)[self.order]

    def unpacked(self, rows: Tensor, like: Tensor) -> Tensor:
        """Undo `packed`."""
        if self.order is not None:
            rows = torch.empty_like(rows).index_copy(0, self.order, rows)
        return rows.view(like.shape)


@dataclass(frozen=True)
class MaskPlan:
    """What a model's layers get in place of a mask. `packings` are of the queries and the keys."""

    window: tuple[int | None, int | None]
    packings: tuple[Packing, Packing] | None = None


def _terms(function: Callable[..., Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name of what made each term of a conjunction of masks, and what it was given."""
    if not (inspect.isfunction(function) and function.__module__ == _MASKS):
        yield getattr(function, "__qualname__", repr(function)) + " of the model", {}
        return
    maker = function.__qualname__.partition(".")[0]
    given = dict(inspect.getclosurevars(function).nonlocals)
    if maker == "and_masks":
        for each in given["mask_functions"]:
            yield from _terms(each)
    elif maker == "remap_positions_for_packed_sequence":  # Distances within a sequence are kept.
        yield from _terms(given["mask_function"])
    else:
        yield maker, given


@torch.compiler.disable  # type: ignore[untyped-decorator]
def plan_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    mask_function: Callable[..., Any],
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    attention_mask: Tensor | None = None,
    **_: Any,
) -> MaskPlan:
    """Return the plan of a mask. `attention_mask` is (batch, keys), and False for padding."""
    lefts, rights, documents = [], [], None
    for maker, given in _terms(mask_function):
        if maker == "causal_mask_function":
            rights.append(0)
        elif maker == "sliding_window_overlay":
            lefts.append(given["sliding_window"] - 1)
        elif maker == "sliding_window_bidirectional_overlay":
            lefts.append(given["sliding_window"])
            rights.append(given["sliding_window"])
        elif maker == "packed_sequence_mask_function":
            documents = Packing.of_documents(given["packed_sequence_mask"])
        elif maker != "bidirectional_mask_function":
            raise NotImplementedError(f"warploom's attention does not support the mask {maker}")
    window, has_places = (min(lefts, default=None), min(rights, default=None)), lefts or rights
    if has_places and (
        isinstance(q_offset, Tensor) or q_offset + q_length != kv_offset + kv_length
    ):
        raise NotImplementedError(
            "warploom's attention does not support a static cache: the last query must be at the "
            "last key"
        )
    if documents is not None:  # A model looks for them only if it has no `attention_mask`.
        return MaskPlan(window, (documents, documents))
    if attention_mask is None:
        return MaskPlan(window)
    is_key = attention_mask[:, kv_offset : kv_offset + kv_length].bool()
    is_key = torch.nn.functional.pad(is_key, (0, kv_length - is_key.shape[1]))
    if is_key.all():
        return MaskPlan(window)
    if lefts and ((is_key[:, 1:] & ~is_key[:, :-1]).sum(1) + is_key[:, 0] > 1).any():
        raise NotImplementedError(
            "warploom's attention does not support padding between the tokens of a sliding window"
        )
    is_query = is_key[:, -q_length:] if has_places else is_key.new_ones(batch_size, q_length)
    return MaskPlan(window, (Packing.of_tokens(is_query), Packing.of_tokens(is_key)))


def attention_forward(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: MaskPlan | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Return one layer's attention as (batch, length, heads, size), and no weights."""
    for option, feature in _UNSUPPORTED.items():
        if options.get(option) is not None:
            raise NotImplementedError(f"warploom's attention does not support {feature}")
    if dropout:
        raise NotImplementedError(f"warploom's attention does not support dropout, of {dropout}")
    if options.get("output_attentions"):
        raise NotImplementedError("warploom's attention does not support `output_attentions`")
    plan = _plan_of_layer(module, options) if attention_mask is None else attention_mask
    if not isinstance(plan, MaskPlan):
        raise NotImplementedError("warploom's attention does not support a mask of the model's own")

    q, k, v = (x.transpose(1, 2) for x in (query, key, value))
    packings = plan.packings
    given: dict[str, Any] = {"window": plan.window, "scale": scaling}
    if cap := options.get("softcap"):
        given["score"] = lambda score: cap * torch.tanh(score / cap)
    if packings is None and options.get("cu_seq_lens_q") is not None:
        packings = Packing(options["cu_seq_lens_q"].int()), Packing(options["cu_seq_lens_k"].int())
    if packings is None:
        return attention(q, k, v, **given), None
    queries, keys = packings
    given |= {"q_offsets": queries.offsets, "k_offsets": keys.offsets}
    rows = attention(queries.packed(q), keys.packed(k), keys.packed(v), **given)
    return queries.unpacked(rows, q), None


def _plan_of_layer(module: torch.nn.Module, options: dict[str, Any]) -> MaskPlan:
    """Return the plan of a layer whose model makes no mask."""
    is_causal, width = options.get("is_causal"), options.get("sliding_window")
    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    side = None if width is None else width - 1
    return MaskPlan((side, 0 if is_causal else side))
