"""warploom's attention as an `attn_implementation` of Hugging Face's `transformers`.

A model describes its mask once for each forward pass, by a function of a query's and a key's index.
`plan_mask` turns that into a window, padding and lengths, which the model hands to
`attention_forward` in each layer. A function that it does not know becomes a tensor of Booleans.
Dynamo traces all of this.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor

from .dynamo import closure_of
from .model_attention import model_attention

__all__ = ["register_attn_implementation"]

_MASKS = "transformers.masking_utils"
_UNSUPPORTED = {"head_mask": "a mask of heads", "cache": "a paged cache"}


def register_attn_implementation(name: str = "warploom") -> None:
    """Let a model be made with `attn_implementation=name`."""
    from transformers import AttentionInterface, AttentionMaskInterface

    AttentionInterface.register(name, attention_forward)
    AttentionMaskInterface.register(name, plan_mask)


@dataclass(frozen=True)
class MaskPlan:
    """What a model's layers get in place of a mask.

    `is_key` is false for padding. `k_lengths` says how much of a static cache is in use. Packed
    sequences have `documents`, and `offsets` too unless those would have to be read in a graph.
    """

    window: tuple[int | None, int | None]
    is_key: Tensor | None = None
    k_lengths: Tensor | None = None
    documents: Tensor | None = None
    offsets: Tensor | None = None
    ndim: ClassVar[int] = 4  # `generate` may hand it to the model, as a mask that is ready.

    def _refuse(self, *_: Any) -> NoReturn:
        raise NotImplementedError(
            "warploom's attention does not support this model, which computes with its mask itself"
        )

    __add__ = __radd__ = __getitem__ = _refuse


def _terms(function: Any) -> list[tuple[str, dict[str, Any]]]:
    """Return the name of what made each term of a conjunction of masks, and what it was given."""
    module, name, given = closure_of(function)
    maker = name.partition(".")[0] if module == _MASKS else ""
    if maker == "and_masks":
        return [term for each in given["mask_functions"] for term in _terms(each)]
    if maker == "remap_positions_for_packed_sequence":  # Distances within a sequence are kept.
        return _terms(given["mask_function"])
    return [(maker, given)]


def _can_wait_for(tensor: Tensor) -> bool:
    """Whether the host may read a tensor's values."""
    if torch.compiler.is_compiling():
        return False
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def plan_mask(**asked: Any) -> MaskPlan | Tensor:
    """Return a mask's plan, or else its tensor. It takes the keywords of `sdpa_mask`."""
    if isinstance(padding := asked.get("attention_mask"), MaskPlan):
        return padding
    lefts, rights, documents = [], [], None
    for maker, given in _terms(asked["mask_function"]):
        if maker == "causal_mask_function":
            rights.append(0)
        elif maker == "sliding_window_overlay":
            lefts.append(given["sliding_window"] - 1)
        elif maker == "sliding_window_bidirectional_overlay":
            lefts.append(given["sliding_window"])
            rights.append(given["sliding_window"])
        elif maker == "packed_sequence_mask_function":
            documents = given["packed_sequence_mask"]
        elif maker != "bidirectional_mask_function":
            return _as_tensor(asked, is_boolean=True)
    window = min(lefts) if lefts else None, min(rights) if rights else None
    if documents is not None:  # A model looks for them only if it has no padding and no cache.
        offsets = _offsets_of(documents) if _can_wait_for(documents) else None
        return MaskPlan(window, documents=documents, offsets=offsets)

    queries, keys, first_key = asked["q_length"], asked["kv_length"], asked.get("kv_offset", 0)
    used, k_lengths = asked.get("q_offset", 0) + queries - first_key, None
    if (lefts or rights) and (isinstance(used, Tensor) or used != keys):
        if torch.is_grad_enabled() or not (isinstance(used, Tensor) or 0 <= used < keys):
            return _as_tensor(asked, is_boolean=True)
        zeros = torch.zeros(asked["batch_size"], dtype=torch.int32, device=asked.get("device"))
        k_lengths = (zeros + used).int()
    elif queries > 1 and not (
        asked.get("allow_is_causal_skip", True) or asked.get("allow_is_bidirectional_skip")
    ):
        return _as_tensor(asked, is_boolean=False)  # The model means to compute with it.
    if padding is None:
        return MaskPlan(window, k_lengths=k_lengths)
    is_key = padding[:, first_key : first_key + keys].bool()
    is_whole = k_lengths is not None or is_key.shape[1] == keys
    if is_whole and _can_wait_for(is_key) and is_key.all():
        return MaskPlan(window, k_lengths=k_lengths)
    return MaskPlan(window, F.pad(is_key, (0, keys - is_key.shape[1]))[:, None, None], k_lengths)


def _as_tensor(asked: dict[str, Any], is_boolean: bool) -> Tensor:
    from transformers.masking_utils import eager_mask, sdpa_mask

    whole = {**asked, "allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    return (sdpa_mask if is_boolean else eager_mask)(**whole)


def _offsets_of(documents: Tensor) -> Tensor:
    """Start a sequence wherever a row starts or changes."""
    starts = F.pad(documents.diff() != 0, (1, 0), value=True).flatten()
    return torch.cat([starts, starts[:1]]).nonzero().flatten().int()


def attention_forward(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: MaskPlan | Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Return one layer's attention as (batch, length, heads, size), and no weights."""
    for option, feature in _UNSUPPORTED.items():
        if options.get(option) is not None:
            raise NotImplementedError(f"warploom's attention does not support {feature}")
    if options.get("output_attentions"):
        raise NotImplementedError("warploom's attention does not support `output_attentions`")
    q, k, v = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    bias, keys = options.get("position_bias"), k.shape[1]
    given: dict[str, Any] = {"dropout": dropout, "cap": options.get("softcap")}
    given["sinks"] = options.get("s_aux")
    if isinstance(attention_mask, Tensor) and attention_mask.dim() == 4:
        given |= {"mask": attention_mask[..., :keys], "bias": bias}
        return model_attention(q, k, v, (None, None), scaling, **given), None
    plan = _plan_of_layer(module, options) if attention_mask is None else attention_mask
    if not isinstance(plan, MaskPlan):
        raise NotImplementedError(
            "warploom's attention takes a mask of the model's own only as a tensor of four modes"
        )

    q_offsets = k_offsets = plan.offsets if bias is None else None
    is_whole = plan.is_key is None and plan.k_lengths is None and plan.documents is None
    if is_whole and options.get("cu_seq_lens_q") is not None:
        if bias is not None:
            raise NotImplementedError("warploom's attention takes no bias with `cu_seq_lens_q`")
        q_offsets, k_offsets = options["cu_seq_lens_q"].int(), options["cu_seq_lens_k"].int()
    given["places"] = q_offsets, k_offsets, plan.k_lengths, None
    if q_offsets is None:
        given |= {"mask": plan.is_key, "bias": bias, "documents": plan.documents}
        return model_attention(q, k, v, plan.window, scaling, **given), None
    modes, (q, k, v) = q.shape[:2], [x.flatten(0, 1) for x in (q, k, v)]
    return model_attention(q, k, v, plan.window, scaling, **given).unflatten(0, modes), None


def _plan_of_layer(module: torch.nn.Module, options: dict[str, Any]) -> MaskPlan:
    """Return the plan of a layer whose model makes no mask."""
    is_causal, width = options.get("is_causal"), options.get("sliding_window")
    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    side = None if width is None else width - 1
    return MaskPlan((side, 0 if is_causal else side))
