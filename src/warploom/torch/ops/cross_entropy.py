"""The ops of `linear_cross_entropy`, whose forward pass stores no logits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...operators import GemmArguments
from ...operators.calls import compute
from ...operators.fusion import activation as fn
from ..direct import check_linear, torchs_performance
from ..library import Op
from .elementwise import summed_to

# The backward pass takes the classes in slices: small enough for this, or else of this many.
_SLICE_BYTES, _SLICE_CLASSES = 128 << 20, 4096
_INPUTS = "Tensor x, Tensor weight, Tensor? bias, Tensor target"


def _statistics(accum: Any, target: Any) -> dict[str, Any]:
    """Each row's log-sum-exp, and its target's logit."""
    picked = fn.where(fn.column_index(accum) == target, accum, 0)
    return {"total": fn.logsumexp(accum, dim=-1), "picked": fn.sum(picked, dim=-1)}


def _biased_statistics(accum: Any, target: Any, bias: Any) -> dict[str, Any]:
    return _statistics(accum + bias, target)


def statistics(target: Tensor, bias: Tensor | None) -> tuple[Any, dict[str, Tensor]]:
    """Return the epilogue of the forward pass, and its inputs."""
    operands = {"target": target.int()[..., None]}
    if bias is None:
        return _statistics, operands
    return _biased_statistics, operands | {"bias": bias}


def _of_logits(
    accum: Any, bias: Any, target: Any, total: Any, of_total: Any, of_picked: Any
) -> Any:
    is_target = fn.column_index(accum) == target
    return fn.exp(accum + bias - total) * of_total + fn.where(is_target, of_picked, 0)


def _add(accum: Any, earlier: Any) -> Any:
    return accum + earlier


class LogitStatistics(Op):
    """The `statistics` of `linear(x, weight, bias)` in FP32, for a vector of targets."""

    schema = f"logit_statistics({_INPUTS}) -> (Tensor, Tensor)"

    @staticmethod
    def compute(x: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor) -> Any:
        total, picked = LogitStatistics.new_result(x, weight, bias, target)
        epilogue, operands = statistics(target, bias)
        _multiply(x, weight.T, None, epilogue, operands | {"total": total, "picked": picked})
        return total, picked

    @staticmethod
    def new_result(x: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor) -> Any:
        check_linear(x, weight, bias)
        return tuple([x.new_empty(x.shape[0], dtype=torch.float32) for _ in range(2)])

    @staticmethod
    def multiplications(x: Tensor, weight: Tensor, *_: Any) -> int:
        return x.numel() * weight.shape[0]  # type: ignore[no-any-return]

    @classmethod
    def setup_context(cls, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        super().setup_context(ctx, inputs, output)
        ctx.save_for_backward(*inputs, output[0])
        ctx.set_materialize_grads(True)

    @classmethod
    def backward(cls, ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        needed = [*ctx.needs_input_grad[:3]]
        found = iter(LogitGradients.call(*ctx.saved_tensors, *given, needed))
        return *[next(found) if is_needed else None for is_needed in needed], None


class LogitGradients(Op):
    """The gradients that are `needed`, of `x`, `weight` and `bias`. The logits are recomputed."""

    schema = (
        f"logit_gradients({_INPUTS}, Tensor total, Tensor of_total, Tensor of_picked, "
        "bool[] needed) -> Tensor[]"
    )

    @staticmethod
    def compute(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> list[Tensor]:
        target, (*vectors, needed) = rest[0].int()[:, None], rest[1:]
        found = LogitGradients.new_result(x, weight, bias, *rest)
        of_x, of_weight, of_bias = [
            found[sum(needed[:at])] if needed[at] else None for at in range(3)
        ]
        names = "total", "of_total", "of_picked"
        operands: dict[str, Any] = {name: row[:, None] for name, row in zip(names, vectors)}
        slices = _SLICE_BYTES // max(len(x) * x.element_size() * _SLICE_CLASSES, 1)
        count, earlier = max(slices, 1) * _SLICE_CLASSES, None
        for first in range(0, len(weight), count):
            own = slice(first, first + count)
            operands |= {"bias": 0.0 if bias is None else bias[own], "target": target - first}
            of_logits = _multiply(x, weight[own].T, None, _of_logits, operands)
            if of_weight is not None:
                _multiply(of_logits.T, x, of_weight[own])
            if of_bias is not None:
                of_bias[own] = summed_to(of_logits, of_logits.shape[1:], of_bias.dtype)
            if of_x is not None:  # It is summed in FP32 until the last slice.
                out = of_x if own.stop >= len(weight) else earlier
                out = torch.empty_like(of_x, dtype=torch.float32) if out is None else out
                fused = () if earlier is None else (_add, {"earlier": earlier})
                earlier = _multiply(of_logits, weight[own], out, *fused)
            del of_logits
        return found

    @staticmethod
    def new_result(*args: Any) -> list[Tensor]:
        return [x.new_empty(x.shape) for x, is_needed in zip(args, args[-1]) if is_needed]

    @staticmethod
    def multiplications(*args: Any) -> int:
        return LogitStatistics.multiplications(*args) * (1 + sum(map(bool, args[-1][:2])))


def _multiply(a: Tensor, b: Tensor, out: Any, epilogue: Any = None, operands: Any = None) -> Any:
    return compute(
        GemmArguments, (a, b), out, epilogue, operands or {}, None, torchs_performance(a)
    )
