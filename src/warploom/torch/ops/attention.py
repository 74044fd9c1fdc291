"""`warploom::attention`, and `warploom::attention_backward`, which gives its gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...kernels.attention.problem import Window
from ...kernels.common.tensors import CHUNK_BYTES
from ...operators.arguments.attention import AttentionArguments, lse_shape, scale_of
from ...operators.arguments.score_functions import slopes_of
from ...operators.attention_backward import GRADIENT, OPERAND, AttentionBackwardArguments
from ...operators.dispatcher import shortcuts
from ...operators.dispatcher.generic import DataclassCall
from ..attention_functions import FUNCTIONS, from_text
from ..library import Op

# `left` and `right` are the window, with `causal` in it.
_OPTIONS = (
    f"Tensor? q_offsets, Tensor? k_offsets, SymInt? left, SymInt? right, float? scale, {FUNCTIONS}"
)
_FIRST_OPERAND = 13  # Among the arguments of the forward op.


def _for_tma(x: Tensor) -> Tensor:
    """Return a tensor, or a copy of it if TMA can't take its address and strides."""
    *outer, last = x.stride()
    size = x.element_size()
    is_aligned = x.data_ptr() % CHUNK_BYTES == 0 and all(
        stride * size % CHUNK_BYTES == 0 for stride, extent in zip(outer, x.shape) if extent > 1
    )
    return x if is_aligned and last == 1 else x.clone(memory_format=torch.contiguous_format)


def _new(x: Tensor) -> Tensor:
    return torch.empty_like(x, memory_format=torch.contiguous_format)  # `new_empty` is slower.


def _new_like(x: Tensor) -> Tensor:
    """Return an empty tensor whose length and heads lie in the order of another's."""
    shape, strides = x.shape, x.stride()
    if len(shape) == 4 and strides[2] > strides[1]:
        _, length, heads, size = shape
        return x.new_empty_strided(shape, (heads * length * size, size, length * size, 1))
    return _new(x)


def new_lse(q: Tensor, functions: str) -> Tensor:
    """Return an empty log-sum-exp, with room for the residual if there is a score function."""
    has_residual = from_text(functions)[0].score is not None
    return q.new_empty(lse_shape(q.shape, has_residual), dtype=torch.float32)


def _run(
    args_type: Any, fields: dict[str, Any], constants: dict[str, Any], by_tma: Sequence[str]
) -> None:
    """Do what `dispatch` does, by a shortcut if there is one. `out` is the last of the fields."""
    given = {name: x for name, x in fields.items() if x is not None}
    name = args_type, *given, *constants.values()
    if shortcuts.repeat(name, [*given.values()]) is None:
        given.update({each: _for_tma(given[each]) for each in by_tma})
        typed = tuple([(each, type(x), x) for each, x in constants.items()])
        shortcuts.run(name, DataclassCall(args_type, (*given,), typed), [*given.values()])


def attend(out: Tensor | None, lse: Tensor | None, *args: Any) -> Tensor:
    """Run the forward kernel on the op's arguments, and return `out`, which may be new."""
    q, k, v, k_lengths, page_table, is_like_q, *options = args
    q_offsets, k_offsets, left, right, scale, text, numbers, *tensors = options
    if out is None:
        out = _new_like(q) if is_like_q else _new(q)
    fields = {"q": q, "k": k, "v": v, "q_offsets": q_offsets, "k_offsets": k_offsets, "lse": lse}
    fields |= {"k_lengths": k_lengths, "page_table": page_table, "scale": scale_of(scale, q.shape)}
    traced, of_numbers, of_tensors = from_text(text)
    fields.update(zip((*of_numbers, *of_tensors), (*numbers, *tensors), strict=True))
    fields["out"] = out
    by_tma = "qkv" if k_lengths is None else "q"  # A cache is too large to copy unasked.
    _run(AttentionArguments, fields, {"window": (left, right), "score": traced}, by_tma)
    return out


class Attention(Op):
    """The result and the log-sum-exp. The result is contiguous, unless it `is_like_q`.

    With a score function the log-sum-exp has its residual too, whose derivative is zero.
    """

    schema = (
        "attention(Tensor q, Tensor k, Tensor v, Tensor? k_lengths, Tensor? page_table, "
        f"bool is_like_q, {_OPTIONS}) -> (Tensor, Tensor)"
    )

    @staticmethod
    def compute(*args: Any) -> tuple[Tensor, Tensor]:
        out, lse = Attention.new_result(*args)
        return attend(out, lse, *args), lse

    @staticmethod
    def new_result(*args: Any) -> tuple[Tensor, Tensor]:
        q, _, _, _, _, is_like_q, *_, functions, _ = args[:_FIRST_OPERAND]
        return _new_like(q) if is_like_q else _new(q), new_lse(q, functions)

    @staticmethod
    def multiplications(*args: Any) -> int:
        """As for torch's own, masked scores count. Packed sequences are taken to be equal."""
        q, k, _, k_lengths, page_table, _, offsets, *_ = args
        keys = k.shape[-3] * (1 if page_table is None else page_table.shape[1])
        is_packed = offsets is not None and k_lengths is None
        return int(2 * q.numel() * keys // (max(offsets.numel() - 1, 1) if is_packed else 1))

    @classmethod
    def setup_context(cls, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.set_materialize_grads(False)
        ctx.is_cached, ctx.options = inputs[3] is not None, inputs[8:_FIRST_OPERAND]
        ctx.save_for_backward(*inputs[:3], *output, *inputs[6:8], *inputs[_FIRST_OPERAND:])

    @classmethod
    def backward(cls, ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        if ctx.is_cached:
            raise NotImplementedError("warploom's attention has no derivative with a cache")
        q, k, v, out, lse, q_offsets, k_offsets, *tensors = ctx.saved_tensors
        d_out, d_lse = given
        d_out = torch.zeros_like(out) if d_out is None else d_out
        if d_lse is not None and d_lse.dim() == q.dim():
            d_lse = d_lse[0]
        wanted = []
        if any(needed := ctx.needs_input_grad[_FIRST_OPERAND:]):
            traced, _, names = from_text(ctx.options[3])
            moving = slopes_of(traced.score, tuple(names))
            wanted = [at for at, name in enumerate(names) if needed[at] and name in moving]
        options = q_offsets, k_offsets, *ctx.options, *tensors
        found = AttentionBackward.call(q, k, v, out, lse, d_out, d_lse, wanted, *options)
        of_operands = map(dict(zip(wanted, found[3:])).get, range(len(tensors)))
        return *found[:3], *[None] * (_FIRST_OPERAND - 3), *of_operands

    @classmethod
    def jvp(cls, ctx: Any, *tangents: Any) -> Any:
        raise NotImplementedError("warploom's attention has no derivative in forward mode")


class DirectAttention(Attention):
    """The same node of autograd, for a call that is known not to need torch's dispatcher."""

    forward = staticmethod(Attention.compute)


class AttentionBackward(Op):
    """The gradients of Q, K and V, and of the `wanted` ones of the functions' tensors.

    Whether they must be deterministic is asked as it runs.
    """

    schema = (
        "attention_backward(Tensor q, Tensor k, Tensor v, Tensor out, Tensor lse, Tensor d_out, "
        f"Tensor? d_lse, int[] wanted, {_OPTIONS}) -> Tensor[]"
    )

    @staticmethod
    def compute(*args: Any) -> list[Tensor]:
        q, k, v, out, lse, d_out, d_lse, wanted, *options = args
        q_offsets, k_offsets, left, right, scale, text, numbers, *tensors = options
        is_asked = torch.are_deterministic_algorithms_enabled()
        fields = {"q": q, "k": k, "v": v, "result": out, "d_out": d_out, "lse": lse, "d_lse": d_lse}
        scale = scale_of(scale, q.shape)
        fields |= {"q_offsets": q_offsets, "k_offsets": k_offsets, "scale": scale}
        traced, of_numbers, names = from_text(text)
        for name, value in zip((*of_numbers, *names), (*numbers, *tensors), strict=True):
            fields[OPERAND + name] = value
        sums = {at: _new_sums(tensors[at], q, k, is_asked) for at in wanted}
        fields |= {GRADIENT + names[at]: x for at, x in sums.items()}
        dq, dk, dv = _new_like(q), _new_like(k), _new_like(v)
        fields |= {"dk": dk, "dv": dv, "out": dq}
        window = Window(left, right)
        constants = {"window": window, "is_deterministic": is_asked, "functions": traced}
        _run(AttentionBackwardArguments, fields, constants, ("q", "k", "v", "result", "d_out"))
        totals = [x.sum_to_size(tensors[at].shape).to(tensors[at].dtype) for at, x in sums.items()]
        return [dq, dk, dv, *totals]

    @staticmethod
    def new_result(*args: Any) -> list[Tensor]:
        wanted = [args[_FIRST_OPERAND + 2 + at] for at in args[7]]
        return [*map(_new_like, args[:3]), *[x.new_empty(x.shape) for x in wanted]]

    @staticmethod
    def multiplications(*args: Any) -> int:
        return Attention.multiplications(*args[:3], None, None, None, args[8]) * 5 // 2

    @classmethod
    def gradients(cls, gradient: Any, needed: Sequence[bool], *args: Any) -> Any:
        raise NotImplementedError("warploom's attention has no second derivative")


def _new_sums(operand: Tensor, q: Tensor, k: Tensor, is_deterministic: bool) -> Tensor:
    """Return the zeros to which the kernel adds an operand's gradient.

    With a place for each head's keys, no two threads add to one element. That takes little memory
    unless the operand varies along the queries.
    """
    shape = (1, 1, *operand.shape)
    if is_deterministic or shape[-2] == 1:
        shape = (*lse_shape(q.shape)[:-1], shape[-2], k.shape[-3])
        return q.new_zeros(shape, dtype=torch.float32)
    return q.new_zeros(operand.shape, dtype=torch.float32)
