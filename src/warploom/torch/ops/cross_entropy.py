"""The ops of `linear_cross_entropy`, which reduces the logits in the epilogue of their GEMM."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ...operators import GemmArguments
from ...operators.auxiliary.elementwise import evaluate
from ...operators.calls import compute
from ...operators.fusion import activation as fn
from ...operators.fusion.expression import parameter, term_of
from ...operators.fusion.traced import TracedEpilogue, from_terms
from ...operators.utils.common import round_up
from ..arguments import check_linear
from ..direct import torchs_performance
from ..epilogues import ACCUMULATE
from ..library import Op
from .elementwise import summed_to

# The backward pass takes the classes in slices: small enough for this, or else of this many.
_SLICE_BYTES, _SLICE_CLASSES = 128 << 20, 4096
_PITCH = 64  # Of the saved logits, in elements, so that TMA stores them in whole lines.
_INPUTS = "Tensor x, Tensor weight, Tensor? bias, Tensor target"


def _statistics(accum: Any, target: Any) -> dict[str, Any]:
    """Each row's log-sum-exp, and its target's logit."""
    picked = fn.where(fn.column_index(accum) == target, accum, 0)
    return {"total": fn.logsumexp(accum, dim=-1), "picked": fn.sum(picked, dim=-1)}


def _biased_statistics(accum: Any, target: Any, bias: Any) -> dict[str, Any]:
    return _statistics(accum + bias, target)


def _logits_and_statistics(accum: Any, target: Any) -> dict[str, Any]:
    return {"D": accum, **_statistics(accum, target)}


def _biased_logits_and_statistics(accum: Any, target: Any, bias: Any) -> dict[str, Any]:
    # Any output but D narrows the subtiles, which leaves registers for the bias.
    return {"logits": accum + bias, **_statistics(accum + bias, target)}


def statistics(target: Tensor, bias: Tensor | None) -> tuple[Any, dict[str, Tensor]]:
    """Return the epilogue of a forward pass that stores no logits, and its inputs."""
    operands = {"target": target.int()[..., None]}
    if bias is None:
        return _statistics, operands
    return _biased_statistics, operands | {"bias": bias}


def _of_logits(
    accum: Any, bias: Any, target: Any, total: Any, of_total: Any, of_picked: Any
) -> Any:
    is_target = fn.column_index(accum) == target
    return fn.exp(accum + bias - total) * of_total + fn.where(is_target, of_picked, 0)


@cache
def _of_saved_logits() -> TracedEpilogue:
    """The saved logits are rounded. The target's, whose gradient's terms cancel, is `picked`."""
    names = "logits", "target", "picked", "total", "of_total", "of_picked"
    logits, target, picked, total, of_total, of_picked = map(parameter, names)
    is_target = fn.column_index(logits) == target
    probability = fn.exp(fn.minimum(fn.where(is_target, picked, logits) - total, 0))
    gradient = probability * of_total + fn.where(is_target, of_picked, 0)
    return from_terms(names, {"out": term_of(gradient)})


def _new_logits(x: Tensor, classes: int, dtype: torch.dtype) -> Tensor:
    pitch = round_up(classes, _PITCH)
    return x.new_empty_strided((x.shape[0], classes), (pitch, 1), dtype=dtype)


class LogitStatistics(Op):
    """The `statistics` of `linear(x, weight, bias)` in FP32, for a vector of targets.

    The third result is the logits if it `keeps` them for the backward pass, and otherwise empty.
    """

    schema = f"logit_statistics({_INPUTS}, bool keeps) -> (Tensor, Tensor, Tensor)"

    @staticmethod
    def compute(x: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, keeps: bool) -> Any:
        total, picked, logits = LogitStatistics.new_result(x, weight, bias, target, keeps)
        epilogue, inputs = statistics(target, bias)
        operands: dict[str, Any] = inputs | {"total": total, "picked": picked}
        if not keeps:
            _multiply(x, weight.T, None, epilogue, operands)
        elif bias is None:
            _multiply(x, weight.T, logits, _logits_and_statistics, operands)
        else:
            operands["logits"] = logits
            _multiply(x, weight.T, None, _biased_logits_and_statistics, operands)
        return total, picked, logits

    @staticmethod
    def new_result(x: Tensor, weight: Tensor, bias: Tensor | None, _: Tensor, keeps: bool) -> Any:
        check_linear(x, weight, bias)
        total, picked = [x.new_empty(x.shape[0], dtype=torch.float32) for _ in range(2)]
        # An error in a logit is a relative one in its probability, so bits matter more than range.
        dtype = torch.float16 if x.dtype is torch.bfloat16 else x.dtype
        return total, picked, _new_logits(x, weight.shape[0], dtype) if keeps else x.new_empty(0)

    @staticmethod
    def multiplications(x: Tensor, weight: Tensor, *_: Any) -> int:
        return x.numel() * weight.shape[0]  # type: ignore[no-any-return]

    @classmethod
    def setup_context(cls, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        super().setup_context(ctx, inputs, output)
        total, picked, logits = output
        ctx.mark_non_differentiable(logits)
        ctx.save_for_backward(*inputs[:4], logits if inputs[4] else None, picked, total)

    @classmethod
    def backward(cls, ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        needed, saved = [*ctx.needs_input_grad[:3]], ctx.saved_tensors
        gradients = [torch.zeros_like(saved[-1]) if x is None else x for x in given[:2]]
        found = iter(LogitGradients.call(*saved, *gradients, needed))
        return *[next(found) if is_needed else None for is_needed in needed], None, None


class LogitGradients(Op):
    """The `needed` gradients of `x`, `weight` and `bias`. It recomputes absent `logits`."""

    schema = (
        f"logit_gradients({_INPUTS}, Tensor? logits, Tensor picked, Tensor total, "
        "Tensor of_total, Tensor of_picked, bool[] needed) -> Tensor[]"
    )

    @staticmethod
    def compute(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> list[Tensor]:
        target, (logits, picked, *vectors, needed) = rest[0].int()[:, None], rest[1:]
        found = LogitGradients.new_result(x, weight, bias, *rest)
        in_order = iter(found)
        of_x, of_weight, of_bias = [next(in_order) if is_needed else None for is_needed in needed]
        names = "total", "of_total", "of_picked"
        operands: dict[str, Any] = {name: row[:, None] for name, row in zip(names, vectors)}
        slices = _SLICE_BYTES // max(len(x) * x.element_size() * _SLICE_CLASSES, 1)
        count, earlier = max(slices, 1) * _SLICE_CLASSES, None
        for first in range(0, len(weight), count):
            own = slice(first, first + count)
            of_logits = _new_logits(x, len(weight[own]), x.dtype)
            operands["target"] = target - first
            if logits is None:
                operands["bias"] = 0.0 if bias is None else bias[own]
                _multiply(x, weight[own].T, of_logits, _of_logits, operands)
            else:
                operands |= {"logits": logits[:, own], "picked": picked[:, None]}
                evaluate(_of_saved_logits(), of_logits.shape, operands | {"out": of_logits})
            if of_weight is not None:
                _multiply(of_logits.T, x, of_weight[own])
            if of_bias is not None:
                of_bias[own] = summed_to(of_logits, of_logits.shape[1:], of_bias.dtype)
            if of_x is not None:  # It is summed in FP32 until the last slice.
                out = of_x if own.stop >= len(weight) else earlier
                out = torch.empty_like(of_x, dtype=torch.float32) if out is None else out
                fused = () if earlier is None else (ACCUMULATE, {"total": earlier})
                earlier = _multiply(of_logits, weight[own], out, *fused)
            del of_logits  # Before the next is allocated.
        return found

    @staticmethod
    def new_result(*args: Any) -> list[Tensor]:
        return [x.new_empty(x.shape) for x, is_needed in zip(args, args[-1]) if is_needed]

    @staticmethod
    def multiplications(*args: Any) -> int:
        recomputes, (needs_x, needs_weight, _) = args[4] is None, args[-1]
        gemms = [recomputes, needs_x, needs_weight].count(True)
        return LogitStatistics.multiplications(*args) * gemms


def _multiply(a: Tensor, b: Tensor, out: Any, epilogue: Any = None, operands: Any = None) -> Any:
    return compute(
        GemmArguments, (a, b), out, epilogue, operands or {}, None, torchs_performance(a)
    )
