"""`warploom.attention`: the one-line call of the forward pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import runtime
from ..frontend.numeric import Float32
from ..locations import hiding_library_frames
from ..runtime.frameworks.jax import is_jax_array, is_jax_tracer
from .allocation import new_array
from .arguments.attention import AttentionArguments, lse_shape, scale_of, window_of
from .arguments.score_functions import trace_functions
from .dispatcher import dispatch
from .recording import is_seen_by_torch

_OPTIONAL = "q_offsets", "k_offsets", "k_lengths", "page_table", "lse"


@hiding_library_frames
def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    window: Sequence[int | None] | None = None,
    scale: float | None = None,
    q_offsets: Any = None,
    k_offsets: Any = None,
    k_lengths: Any = None,
    page_table: Any = None,
    return_lse: bool = False,
    out: Any = None,
    lse: Any = None,
    score: Callable[..., Any] | None = None,
    mask: Callable[..., Any] | None = None,
    **operands: Any,
) -> Any:
    """Return `softmax(scale * q @ k.T) @ v` for each head of (batch, length, heads, size).

    `k` and `v` may have another length, and a number of heads that divides that of `q`. The last
    query has the position of the last key. It sees `window=(left, right)` keys before and after its
    own, where None is all, and with `causal` none after it. One that sees no key gives zeros.
    `scale` is by default `size ** -0.5`.

    With `q_offsets` and `k_offsets` the tensors are (length, heads, size), and sequence `i` has the
    rows from `offsets[i]` to before `offsets[i + 1]`. They are Int32, and stay on the device.

    With `k_lengths`, `k` and `v` are a cache, of which each sequence has that many rows. With a
    `page_table` too they are (pages, page size, heads, size), and its rows list each one's pages.

    `score` is a function of a scaled score that replaces it, and `mask` one that is true where a
    key is visible. They are written as epilogues are. Their other parameters are the indices
    `batch`, `head`, `query` and `key`, or `operands`, which broadcast to the scores.

    With `return_lse` it returns the log-sum-exp too, which is FP32 of shape (batch, heads, length),
    or (heads, length). `out` and `lse` are written if they are given. With a score function, `lse`
    may have a first mode more, of extent 2, and `lse[1]` gets what rounding left out of `lse[0]`.
    If a torch tensor requires grad, a gradient is recorded.
    """
    optional = q_offsets, k_offsets, k_lengths, page_table, lse
    arrays = {"q": q, "k": k, "v": v}
    arrays |= {name: x for name, x in zip(_OPTIONAL, optional) if x is not None}
    if is_seen_by_torch((*arrays.values(), out, *operands.values())):
        from ..torch import attention_calls

        options: dict[str, Any] = {"causal": causal, "window": window, "scale": scale, "out": out}
        options |= {"return_lse": return_lse, "score": score, "mask": mask}
        return attention_calls.attention(**arrays, **options, **operands)
    for name, x in arrays.items():
        if not (runtime.is_array(x) or is_jax_tracer(x)):
            raise TypeError(f"`{name}` must be an array, not {type(x).__name__}")
    fields = arrays | {"window": window_of(causal, window), "scale": scale_of(scale, q.shape)}
    if (return_lse or lse is not None) and (is_jax_array(q) or is_jax_tracer(q)):
        raise TypeError("attention does not return the log-sum-exp for JAX's arrays")
    if return_lse and lse is None:
        fields["lse"] = lse = new_array(q, lse_shape(q.shape), Float32, "lse")
    if score is not None or mask is not None or operands:
        traced, read = trace_functions(score, mask, operands)
        fields |= {"score": traced, **read}
    out = dispatch(AttentionArguments, out, **fields)
    return (out, lse) if return_lse else out
