"""The gradients of attention with score and mask functions, which torch's op does not carry."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..operators.arguments.score_functions import trace_functions
from ..operators.attention_backward import attention_backward
from ..operators.attention_call import attend
from ..operators.recording import has_derivative
from .library import wants_gradient
from .ops.attention import for_tma


@torch.compiler.disable  # type: ignore[untyped-decorator]
def attention_with_functions(
    q: Tensor, k: Tensor, v: Tensor, score: Any, mask: Any, operands: Any, **options: Any
) -> Any:
    """Return the result and the log-sum-exp. The functions run once, here, for both passes."""
    traced, read = trace_functions(score, mask, operands, with_slope=wants_gradient((q, k, v)))
    for name, operand in read.items():
        if has_derivative(operand):
            raise NotImplementedError(
                f"attention gives no gradient for the operand `{name}` of a function; detach it"
            )
    offsets = options.pop("q_offsets"), options.pop("k_offsets")
    return _Attention.apply(q, k, v, *offsets, read, options | {"score": traced})


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, *args: Any) -> tuple[Tensor, Tensor]:
        q, k, v, q_offsets, k_offsets, operands, options = args
        q, k, v = map(for_tma, (q, k, v))
        given = {"q_offsets": q_offsets, "k_offsets": k_offsets, "operands": operands, **options}
        out, lse = attend(q, k, v, return_lse=True, out=None, lse=None, **given)
        # So that autograd notices if an operand or an offset is changed before the backward pass.
        tensors = [x for x in operands.values() if isinstance(x, Tensor)]
        ctx.save_for_backward(q, k, v, out, lse, q_offsets, k_offsets, *tensors)
        ctx.given = given
        ctx.set_materialize_grads(False)
        return out, lse

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, d_out: Tensor | None, d_lse: Tensor | None) -> tuple[Any, ...]:
        q, k, v, out, lse, *_ = ctx.saved_tensors
        d_out = torch.zeros_like(out) if d_out is None else for_tma(d_out)
        given = ctx.given | {"deterministic": torch.are_deterministic_algorithms_enabled()}
        return *attention_backward(q, k, v, out, lse, d_out, d_lse, **given), None, None, None, None
