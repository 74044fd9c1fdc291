"""The layers of a model: `Linear`, `linear`, `mlp`, `moe` and `linear_cross_entropy`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..operators.fusion.tracing import Epilogue
from . import direct, ops, sharding
from .arguments import as_rows, by_rows, check_linear, check_tensors, has_dtensor
from .autocast import autocast_inputs, autocast_layer, is_any_autocast_enabled
from .direct import is_plain
from .epilogues import describe_activation, pack
from .gemm_calls import matmul
from .library import call_by_name
from .ops.accumulation import main_grad_of
from .quantization.gemms import direct_linear
from .quantization.weight import QuantizedWeight

__all__ = ["Linear", "linear", "linear_cross_entropy", "mlp", "moe"]

sharding.register()

_is_compiling = torch.compiler.is_dynamo_compiling


def mlp(
    x: Tensor,
    w_in: Tensor,
    w_out: Tensor,
    activation: Epilogue,
    *,
    recompute: bool = False,
    fp8: str | None = None,
    **operands: Any,
) -> Tensor:
    """Return `linear(activation(linear(x, w_in)), w_out)`, over the last mode of `x`.

    `activation` is an epilogue, whose operands are given by name, or a function of one tensor such
    as `F.gelu`. If it is gated, `w_in` has twice as many rows as `w_out` has columns. It runs in
    the first GEMM's epilogue, and its derivative in that of the second layer's input gradient.
    With `recompute`, that epilogue computes the activations again, so they need not be saved.
    `fp8` is as for `linear`.
    """
    check_tensors(x=x, w_in=w_in, w_out=w_out)
    if x.dim() == 0:
        raise ValueError("`x` must have a mode of features, but is a scalar")
    if has_dtensor(x, w_in, w_out, *operands.values()):
        inputs, _, packed = _two_layers(x, w_in, w_out, activation, operands, fp8)
        return sharding.mlp(*inputs, recompute, *packed)
    operands = {name: by_rows(name, value, x) for name, value in operands.items()}
    (x, w_in, w_out), main_grads, packed = _two_layers(x, w_in, w_out, activation, operands, fp8)
    given = as_rows(x), w_in, w_out, *main_grads, recompute, *packed
    result = call_by_name("fp8_mlp", fp8, *given) if fp8 else call_by_name("mlp", *given)
    return result if x.dim() == 2 else result.view(*x.shape[:-1], result.shape[-1])


def moe(
    x: Tensor,
    w_in: Tensor,
    w_out: Tensor,
    expert_ids: Tensor,
    expert_weights: Tensor,
    activation: Epilogue,
    *,
    fp8: str | None = None,
    **operands: Any,
) -> Tensor:
    """Return each token's sum of `mlp(token, w_in[id], w_out[id], activation) * weight`.

    `x` is (..., hidden), and its ids and weights are (..., k). An id of -1 means no expert, and
    any other that is out of range fails an assertion on the device. `activation` is as for `mlp`,
    and an operand of shape (experts, 1, N) has a row for each expert. It never waits for the GPU.
    `fp8` is as for `linear`.
    """
    ids, weights = expert_ids, expert_weights
    check_tensors(x=x, w_in=w_in, w_out=w_out, expert_ids=ids, expert_weights=weights)
    if has_dtensor(x, w_in, w_out, ids, weights, *operands.values()):
        raise TypeError(
            "moe takes no DTensor: pass each one's `to_local()`, with the id -1 for an expert that "
            "is on another rank"
        )
    if not (
        x.dim() and ids.dim() and ids.shape[:-1] == x.shape[:-1] and ids.shape == weights.shape
    ):
        raise ValueError(
            "`x` must be (..., hidden), and `expert_ids` and `expert_weights` (..., k), not "
            f"{tuple(x.shape)}, {tuple(ids.shape)} and {tuple(weights.shape)}"
        )
    (x, w_in, w_out), main_grads, packed = _two_layers(x, w_in, w_out, activation, operands, fp8)
    given = as_rows(x), w_in, w_out, as_rows(ids), as_rows(weights), *main_grads, *packed
    result = call_by_name("fp8_moe", fp8, *given) if fp8 else call_by_name("moe", *given)
    return result if x.dim() == 2 else result.view(*x.shape[:-1], result.shape[-1])


def _two_layers(
    x: Tensor,
    w_in: Tensor,
    w_out: Tensor,
    activation: Any,
    operands: dict[str, Any],
    fp8: str | None,
) -> tuple[tuple[Tensor, Tensor, Tensor], Sequence[Tensor | None], Sequence[Any]]:
    """Return the tensors as autocast has them, the weights' `main_grad`s, and the activation."""
    if fp8 is not None:
        ops.fp8.check_operands(fp8, {"x": x, "w_in": w_in, "w_out": w_out, **operands})
    main_grads = main_grad_of(w_in), main_grad_of(w_out)
    packed = pack(activation, operands, x, describe_activation)
    if is_any_autocast_enabled():
        x, w_in, w_out = autocast_layer(x, w_in, w_out, fp8=fp8)
    return (x, w_in, w_out), main_grads, packed.arguments


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, fp8: str | None = None
) -> Tensor:
    """Return `x @ weight.T + bias`, over the last mode of `x`. The tensors may be `DTensor`s.

    With the recipe "tensorwise", "rowwise" or "blockwise" as `fp8`, this GEMM and both of the
    backward pass quantise their inputs to FP8.
    """
    if fp8 is not None:
        return _fp8_linear(x, weight, bias, fp8)
    given, is_eager = weight, not _is_compiling()
    if is_any_autocast_enabled():
        check_tensors(x=x, weight=weight)
        x, weight = autocast_inputs(x, weight)
    if is_eager and isinstance(x, Tensor):
        if (result := direct.repeat_linear(x, weight, bias)) is not None:
            return result
        is_quantized = isinstance(weight, QuantizedWeight)
        if is_quantized and (result := direct_linear(weight, x, bias)) is not None:
            return result
    check_tensors(x=x, weight=weight)
    if is_plain((x, weight, bias)):
        return direct.linear(x, weight, bias)
    if (main_grad := main_grad_of(given)) is not None:
        result = _accumulating_linear(as_rows(x), weight, bias, main_grad)
    else:
        op = ops.linear.Linear.call if is_eager else torch.ops.warploom.linear.default
        result = op(as_rows(x), weight, bias)
    return result if x.dim() == 2 else result.view(*x.shape[:-1], weight.shape[0])


def _fp8_linear(x: Tensor, weight: Tensor, bias: Tensor | None, recipe: str) -> Tensor:
    check_tensors(x=x, weight=weight)
    ops.fp8.check_operands(recipe, {"x": x, "weight": weight, "bias": bias})
    if is_any_autocast_enabled():
        (x,) = autocast_inputs(x)
    op = torch.ops.warploom.fp8_linear.default if _is_compiling() else ops.fp8.Fp8Linear.call
    result = op(recipe, as_rows(x), weight, bias, main_grad_of(weight))
    return result if x.dim() == 2 else result.view(*x.shape[:-1], weight.shape[0])


def _accumulating_linear(x: Tensor, weight: Tensor, bias: Tensor | None, main_grad: Tensor) -> Any:
    check_linear(x, weight, bias)
    text, numbers, *tensors = ops.linear.bias_epilogue(bias)
    stage = "", text, numbers, tensors
    return call_by_name("fused_matmul", x, weight.T, None, None, main_grad.T, *stage)[0]


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    bias: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    recompute: bool = False,
) -> Tensor:
    """Return the cross-entropy of `linear(x, weight, bias)` in FP32, from one GEMM.

    `target` has a class for each row of `x`. The other arguments are those of `F.cross_entropy`.
    The backward pass needs the logits: with `recompute` they are computed again, and not saved.
    """
    check_tensors(x=x, weight=weight, target=target)
    if bias is not None:
        check_tensors(bias=bias)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'`reduction` must be "mean", "sum" or "none", not {reduction!r}')
    if target.dtype not in (torch.int64, torch.int32):
        raise TypeError(f"`target` must hold classes as int64 or int32, not {target.dtype}")
    if x.dim() == 0 or target.shape != x.shape[:-1] or weight.dim() != 2 or not weight.shape[0]:
        shapes = ", ".join([str(tuple(each.shape)) for each in (x, weight, target)])
        raise ValueError(
            f"`x` must be (..., K), `weight` (classes, K) and `target` (...), not {shapes}"
        )
    x, weight = autocast_inputs(x, weight)
    own = target.to_local() if has_dtensor(target) else target
    is_known = (own == ignore_index) | ((own >= 0) & (own < weight.shape[0]))
    torch._assert_async(is_known.all(), "a `target` is not a class of `weight`")
    if has_dtensor(x, weight, bias, target):
        if recompute:
            raise ValueError("`recompute` takes no DTensors; use `torch.utils.checkpoint`")
        epilogue, operands = ops.cross_entropy.statistics(target, bias)
        total, picked = matmul(x, weight.T, epilogue, **operands)
        losses = total - picked
        losses = losses if has_dtensor(target) else losses.full_tensor()
    else:
        inputs = as_rows(x), weight, bias, target.reshape(-1)
        is_trained = any(each is not None and each.requires_grad for each in inputs)
        keeps = is_trained and torch.is_grad_enabled() and not recompute
        total, picked, _ = torch.ops.warploom.logit_statistics.default(*inputs, keeps)
        losses = (total - picked).view(target.shape)
    counts = target != ignore_index
    losses = torch.where(counts, losses, 0)
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.sum() / counts.sum()


class Linear(torch.nn.Linear):  # type: ignore[misc]
    """`torch.nn.Linear`, computed by warploom. Tensor parallelism shards it in the same ways.

    `fp8` is as for `linear`. It is an attribute, which may be set at any time.
    """

    fp8: str | None = None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        fp8: str | None = None,
    ) -> None:
        if fp8 is not None:
            ops.fp8.check_recipe(fp8)
        super().__init__(in_features, out_features, bias, device, dtype)
        self.fp8 = fp8

    def forward(self, input: Tensor) -> Tensor:
        """Return `linear` of the input, with this layer's weight and bias."""
        return linear(input, self.weight, self.bias, fp8=self.fp8)

    def extra_repr(self) -> str:
        """Return what `repr` shows: the sizes, and any recipe."""
        recipe = f", fp8={self.fp8!r}" if self.fp8 else ""
        return f"{super().extra_repr()}{recipe}"
