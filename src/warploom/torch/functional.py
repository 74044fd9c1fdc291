"""The products that autograd, `torch.compile` and CUDA graphs can see, and `Linear`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..kernels.fusion.program import RESULT
from ..operators import GemmArguments, MaskedGemmArguments, ScaleMode, ScaleSwizzleMode
from ..operators.arguments.convolution import Steps
from ..operators.calls import compute, grouped_arguments_for, traced_now
from ..operators.dispatcher.shortcuts import repeat
from ..operators.fusion.tracing import Epilogue
from ..operators.gemm_call import GemmCall
from ..operators.keywords import ABSENT, inputs_by_name_too, take_inputs
from . import direct, ops, outputs, sharding
from .direct import has_no_function_mode, is_plain, torchs_performance
from .epilogues import ONLY_RESULT, Packed, describe_activation, describe_any, pack
from .library import Op, wants_gradient
from .ops.accumulation import main_grad_of

__all__ = [
    "Linear",
    "conv",
    "grouped_matmul",
    "linear",
    "linear_cross_entropy",
    "masked_matmul",
    "matmul",
    "mlp",
    "moe",
    "scaled_matmul",
]

sharding.register()

_is_compiling = torch.compiler.is_dynamo_compiling
_is_any_autocast_enabled = torch._C._is_any_autocast_enabled
_RESULT = (RESULT,)
_AUTOCAST_TYPES = (torch.float32, torch.float16, torch.bfloat16)


def _autocast_type(like: Tensor) -> torch.dtype | None:
    kind = "cuda" if like.is_cuda else like.device.type
    is_on = kind != "meta" and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if is_on else None


def autocast_inputs(*inputs: Tensor) -> list[Tensor]:
    """Return a product's inputs in the type of `torch.autocast`, if that is on."""
    dtype = _autocast_type(inputs[0])
    return [x.to(dtype) if dtype is not None and x.dtype in _AUTOCAST_TYPES else x for x in inputs]


def _autocast(
    a: Tensor, b: Tensor, out_dtype: Any, packed: Packed | None, fp8: str | None = None
) -> tuple[Any, ...]:
    """Do as `torch.autocast` does to a product, and to the eager code of its epilogue.

    The inputs take its type, and the result is promoted by the epilogue's tensors. With `fp8`, the
    weight `b` is quantised as it is, which saves a pass over it in each direction.
    """
    dtype = _autocast_type(a)
    if dtype is None:
        return a, b, out_dtype
    a, b = (*autocast_inputs(a), b) if fp8 else autocast_inputs(a, b)
    if out_dtype is None and packed is not None and a.dtype == dtype:
        # A tensor of one element and no modes promotes nothing, as a number doesn't.
        wide = [x for x in packed.promoting if x.dim() and x.is_floating_point()]
        if any(x.dtype != dtype and x.element_size() > 1 for x in wide):
            out_dtype = torch.float32
    return a, b, out_dtype


@inputs_by_name_too
def matmul(
    a: Tensor = ABSENT,
    b: Tensor = ABSENT,
    /,
    epilogue: Epilogue | None = None,
    *,
    out_dtype: Any = None,
    fp8: str | None = None,
    **epilogue_args: Any,
) -> Any:
    """Return what `warploom.matmul` does, following autocast and torch's setting for TF32.

    It has derivatives for `a`, `b` and the epilogue's tensors. If the epilogue has other outputs
    than `D`, it returns a tuple of all those for which no tensor is given. `out_dtype` is the type
    of `D`, or a dict of types by output. `fp8` is as for `linear`, and `b` is then a matrix.
    """
    if b is ABSENT:
        a, b = take_inputs(epilogue_args, a=a, b=b)
    if fp8 is not None:
        _check_tensors(a=a, b=b)
        _check_fp8(fp8, {**epilogue_args, "a": a, "b": b})
        return _by_op(a, b, None, epilogue, out_dtype, epilogue_args, main_grad_of(b), fp8)
    return _matmul(a, b, None, epilogue, out_dtype, epilogue_args)


@inputs_by_name_too
def grouped_matmul(
    a: Tensor = ABSENT,
    b: Tensor = ABSENT,
    offsets: Tensor = ABSENT,
    /,
    epilogue: Epilogue | None = None,
    *,
    out_dtype: Any = None,
    **epilogue_args: Any,
) -> Any:
    """Return what `warploom.grouped_matmul` does, with derivatives as for `matmul`."""
    a, b, offsets = take_inputs(epilogue_args, a=a, b=b, offsets=offsets)
    return _matmul(a, b, offsets, epilogue, out_dtype, epilogue_args)


def _matmul(
    a: Tensor,
    b: Tensor,
    offsets: Tensor | None,
    epilogue: Any,
    out_dtype: Any,
    operands: dict[str, Any],
) -> Any:
    inputs = (a, b) if offsets is None else (a, b, offsets)
    if epilogue is not None:
        epilogue, operands = traced_now(epilogue, operands)
    if _is_direct(epilogue, out_dtype) and not wants_gradient(inputs):
        args_type = GemmArguments if offsets is None else grouped_arguments_for(b)
        performance = torchs_performance(a)
        if has_no_function_mode():
            call = GemmCall(args_type, epilogue, (*operands,), out_dtype, performance)
            if (result := repeat(call, (*inputs, *operands.values(), None))) is not None:
                return result
        if is_plain((*inputs, *operands.values())):
            return compute(args_type, inputs, None, epilogue, operands, out_dtype, performance)
    _check_tensors(a=a, b=b)
    return _by_op(a, b, offsets, epilogue, out_dtype, operands, main_grad_of(b))


def _by_op(
    a: Tensor,
    b: Tensor,
    offsets: Tensor | None,
    epilogue: Any,
    out_dtype: Any,
    operands: dict[str, Any],
    main_grad: Tensor | None,
    fp8: str | None = None,
) -> Any:
    if epilogue is None and (fp8 or main_grad is not None or isinstance(out_dtype, dict)):
        epilogue = None if operands else _identity
    packed = pack(epilogue, operands, a, describe_any)
    dtypes = dict(out_dtype) if isinstance(out_dtype, dict) else {RESULT: out_dtype}
    a, b, dtypes[RESULT] = _autocast(a, b, dtypes.get(RESULT), packed, fp8)
    is_sharded = sharding.has_dtensor(a, b, offsets, *packed.arguments[2])
    is_simple = packed.outputs == ONLY_RESULT and main_grad is None and len(dtypes) == 1
    if is_simple and not (is_sharded or fp8):
        return _call("matmul", a, b, offsets, None, dtypes[RESULT], *packed.arguments)
    has_row_groups = offsets is not None and b.dim() > 2
    types = outputs.types_text(packed.outputs, operands, dtypes, b, has_row_groups)
    if fp8:
        found = _call("fp8_matmul", fp8, a, b, main_grad, types, *packed.arguments)
    elif is_sharded:
        found = sharding.fused_matmul(a, b, offsets, None, types, *packed.arguments)
    else:
        found = _call("fused_matmul", a, b, offsets, None, main_grad, types, *packed.arguments)
    return outputs.returned(packed.outputs, found, operands)


@inputs_by_name_too
def masked_matmul(
    a: Tensor = ABSENT,
    b: Tensor = ABSENT,
    counts: Tensor = ABSENT,
    /,
    epilogue: Epilogue | None = None,
    *,
    expected_m: int | None = None,
    scales: tuple[Tensor, Tensor] | None = None,
    scale_modes: tuple[ScaleMode, ScaleMode] | None = None,
    swizzle: ScaleSwizzleMode = ScaleSwizzleMode.SwizzleNone,
    out_dtype: Any = None,
    **epilogue_args: Any,
) -> Any:
    """Return what `warploom.masked_matmul` does, with derivatives and outputs as for `matmul`.

    A call that has a derivative multiplies all the rows. With the `scales` of `a` and `b` and their
    `scale_modes`, it is a product of `ScaledOperand`s, and has no derivative.
    """
    a, b, counts = take_inputs(epilogue_args, a=a, b=b, counts=counts)
    _check_tensors(a=a, b=b, counts=counts)
    operands, scaling = epilogue_args, ""
    if epilogue is not None:
        epilogue, operands = traced_now(epilogue, operands)
    if scales is not None or scale_modes is not None:
        if not (_is_pair(scales, Tensor) and _is_pair(scale_modes, ScaleMode)):
            raise TypeError("give two tensors as `scales`, and two ScaleModes as `scale_modes`")
        scaling = " ".join([x.name for x in (*(scale_modes or ()), swizzle)])
    elif _is_direct(epilogue, out_dtype) and is_plain((a, b, counts, *operands.values())):
        options: Any = out_dtype, torchs_performance(a), (expected_m,)
        return compute(MaskedGemmArguments, (a, b, counts), None, epilogue, operands, *options)
    packed = pack(epilogue, operands, a, describe_any)
    dtypes = dict(out_dtype) if isinstance(out_dtype, dict) else {RESULT: out_dtype}
    a, b, dtypes[RESULT] = _autocast(a, b, dtypes.get(RESULT), packed)
    types = outputs.types_text(packed.outputs, operands, dtypes, b, False)
    given = a, b, counts, None, expected_m, *(scales or (None, None)), scaling, types
    found = _call("masked_matmul", *given, *packed.arguments)
    return outputs.returned(packed.outputs, found, operands)


def _is_pair(values: Any, cls: type) -> bool:
    is_pair = isinstance(values, (tuple, list)) and len(values) == 2
    return is_pair and all(isinstance(x, cls) for x in values)


def _is_direct(epilogue: Any, out_dtype: Any) -> bool:
    """Whether a call on plain tensors means what the one-line call does."""
    if _is_compiling() or _is_any_autocast_enabled():
        return False
    return (epilogue is None or epilogue.outputs == _RESULT) and type(out_dtype) is not dict


def _identity(accum: Any) -> Any:
    return accum


def _check_tensors(**given: Any) -> None:
    for name, value in given.items():
        if not isinstance(value, Tensor):
            raise TypeError(f"`{name}` must be a torch tensor, not {type(value).__name__}")


def _check_fp8(recipe: Any, given: dict[str, Any]) -> None:
    ops.fp8.check_recipe(recipe)
    for name, value in given.items():
        if sharding.has_dtensor(value):
            raise TypeError(
                f"an FP8 recipe takes no DTensor, as `{name}` is; pass its `to_local()`"
            )
        if hasattr(type(value), "_direct_linear"):
            raise TypeError(f"`{name}` is quantised already, so takes no FP8 recipe")


def _call(name: str, *args: Any) -> Any:
    """Call an op whose last argument is a list of tensors."""
    if _is_compiling():
        return getattr(torch.ops.warploom, name).default(*args)
    return Op.named[name].call(*args[:-1], *args[-1])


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
    the first product's kernel, and its derivative in that of the second's input gradient.
    `recompute` has that kernel compute the activations again, so that they need not be saved.
    `fp8` is as for `linear`.
    """
    _check_tensors(x=x, w_in=w_in, w_out=w_out)
    if fp8 is not None:
        _check_fp8(fp8, {"x": x, "w_in": w_in, "w_out": w_out, **operands})
    if x.dim() == 0:
        raise ValueError("`x` must have a mode of features, but is a scalar")
    if sharding.has_dtensor(x, w_in, w_out, *operands.values()):
        x, w_in, w_out, _, _, *packed = _layers(x, w_in, w_out, activation, operands)
        return sharding.mlp(x, w_in, w_out, recompute, *packed)
    operands = {name: direct.by_rows(name, value, x) for name, value in operands.items()}
    x, *rest = _layers(x, w_in, w_out, activation, operands, fp8)
    given = direct.as_rows(x), *rest[:4], recompute, *rest[4:]
    result = _call("fp8_mlp", fp8, *given) if fp8 else _call("mlp", *given)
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
    _check_tensors(x=x, w_in=w_in, w_out=w_out, expert_ids=ids, expert_weights=weights)
    if sharding.has_dtensor(x, w_in, w_out, ids, weights, *operands.values()):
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
    if fp8 is not None:
        _check_fp8(fp8, {"w_in": w_in, "w_out": w_out})
    x, w_in, w_out, *rest = _layers(x, w_in, w_out, activation, operands, fp8)
    tokens, ids, weights = map(direct.as_rows, (x, ids, weights))
    given = tokens, w_in, w_out, ids, weights, *rest
    result = _call("fp8_moe", fp8, *given) if fp8 else _call("moe", *given)
    return result if x.dim() == 2 else result.view(*x.shape[:-1], result.shape[-1])


def _layers(
    x: Tensor,
    w_in: Tensor,
    w_out: Tensor,
    activation: Any,
    operands: dict[str, Any],
    fp8: str | None = None,
) -> tuple[Any, ...]:
    """Return the tensors as autocast has them, the weights' `main_grad`s, and the activation."""
    main_grads = main_grad_of(w_in), main_grad_of(w_out)
    packed = pack(_identity if activation is None else activation, operands, x, describe_activation)
    if _is_any_autocast_enabled():
        x, w_in, _ = _autocast(x, w_in, None, None, fp8)
        x, w_out, _ = _autocast(x, w_out, None, None, fp8)
    return x, w_in, w_out, *main_grads, *packed.arguments


@inputs_by_name_too
def scaled_matmul(
    a: Tensor = ABSENT,
    b: Tensor = ABSENT,
    scale_a: Tensor = ABSENT,
    scale_b: Tensor = ABSENT,
    mode_a: ScaleMode = ABSENT,
    mode_b: ScaleMode = ABSENT,
    /,
    offsets: Tensor | None = None,
    epilogue: Epilogue | None = None,
    *,
    swizzle: ScaleSwizzleMode = ScaleSwizzleMode.SwizzleNone,
    out_dtype: Any = None,
    **epilogue_args: Any,
) -> Tensor:
    """Return the product of two `ScaledOperand`s, given their parts. It has no derivative.

    With `offsets` it is grouped.
    """
    a, b, scale_a, scale_b, mode_a, mode_b = take_inputs(
        epilogue_args, a=a, b=b, scale_a=scale_a, scale_b=scale_b, mode_a=mode_a, mode_b=mode_b
    )
    packed, modes = pack(epilogue, epilogue_args, a), (mode_a.name, mode_b.name, swizzle.name)
    return torch.ops.warploom.scaled_matmul.default(
        a, b, offsets, scale_a, scale_b, *modes, out_dtype, *packed.arguments
    )


@inputs_by_name_too
def conv(
    x: Tensor = ABSENT,
    weight: Tensor = ABSENT,
    /,
    epilogue: Epilogue | None = None,
    *,
    stride: Steps = 1,
    padding: Steps = 0,
    dilation: Steps = 1,
    out_dtype: Any = None,
    **epilogue_args: Any,
) -> Any:
    """Return what `warploom.conv` does, with derivatives and outputs as for `matmul`."""
    x, weight = take_inputs(epilogue_args, x=x, weight=weight)
    _check_tensors(x=x, weight=weight)
    if epilogue is None and isinstance(out_dtype, dict) and not epilogue_args:
        epilogue = _identity
    packed = pack(epilogue, epilogue_args, x, describe_any)
    dtypes = dict(out_dtype) if isinstance(out_dtype, dict) else {RESULT: out_dtype}
    x, weight, dtypes[RESULT] = _autocast(x, weight, dtypes.get(RESULT), packed)
    given = x, weight, *ops.conv.steps(x, stride, padding, dilation), None
    if packed.outputs == ONLY_RESULT and len(dtypes) == 1:
        return _call("conv", *given, dtypes[RESULT], *packed.arguments)
    types = outputs.types_text(packed.outputs, epilogue_args, dtypes, weight, False)
    found = _call("fused_conv", *given, types, *packed.arguments)
    return outputs.returned(packed.outputs, found, epilogue_args)


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, fp8: str | None = None
) -> Tensor:
    """Return `x @ weight.T + bias`, over the last mode of `x`. The tensors may be `DTensor`s.

    With the recipe "tensorwise", "rowwise" or "blockwise" as `fp8`, this product and both of the
    backward pass are of operands that are quantised to FP8.
    """
    if fp8 is not None:
        return _fp8_linear(x, weight, bias, fp8)
    given = weight
    if _is_any_autocast_enabled():
        x, weight, _ = _autocast(x, weight, None, None)
    if not _is_compiling() and (result := direct.repeat_linear(x, weight, bias)) is not None:
        return result
    is_quantized = not _is_compiling() and hasattr(weight, "_direct_linear")
    if is_quantized and (result := weight._direct_linear(x, bias)) is not None:
        return result
    if is_plain((x, weight, bias)):
        return direct.linear(x, weight, bias)
    _check_tensors(x=x, weight=weight)
    if (main_grad := main_grad_of(given)) is not None:
        result = _accumulating_linear(direct.as_rows(x), weight, bias, main_grad)
    else:
        op = torch.ops.warploom.linear.default if _is_compiling() else ops.linear.Linear.call
        result = op(direct.as_rows(x), weight, bias)
    return result if x.dim() == 2 else result.view(*x.shape[:-1], weight.shape[0])


def _fp8_linear(x: Tensor, weight: Tensor, bias: Tensor | None, recipe: str) -> Tensor:
    _check_tensors(x=x, weight=weight)
    _check_fp8(recipe, {"x": x, "weight": weight, "bias": bias})
    if _is_any_autocast_enabled():
        (x,) = autocast_inputs(x)
    op = torch.ops.warploom.fp8_linear.default if _is_compiling() else ops.fp8.Fp8Linear.call
    result = op(recipe, direct.as_rows(x), weight, bias, main_grad_of(weight))
    return result if x.dim() == 2 else result.view(*x.shape[:-1], weight.shape[0])


def _accumulating_linear(x: Tensor, weight: Tensor, bias: Tensor | None, main_grad: Tensor) -> Any:
    direct.check_linear(x, weight, bias)
    if bias is None:
        return _by_op(x, weight.T, None, None, None, {}, main_grad.T)
    dtype = _autocast_type(x)  # The bias doesn't promote the result.
    return _by_op(x, weight.T, None, _with_bias, dtype, {"bias": bias}, main_grad.T)


def _with_bias(accum: Any, bias: Any) -> Any:
    return accum + bias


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
    _check_tensors(x=x, weight=weight, target=target)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'`reduction` must be "mean", "sum" or "none", not {reduction!r}')
    if target.dtype not in (torch.int64, torch.int32):
        raise TypeError(f"`target` must hold classes as int64 or int32, not {target.dtype}")
    if x.dim() == 0 or target.shape != x.shape[:-1] or weight.dim() != 2 or not weight.shape[0]:
        shapes = ", ".join([str(tuple(each.shape)) for each in (x, weight, target)])
        raise ValueError(
            f"`x` must be (..., K), `weight` (classes, K) and `target` (...), not {shapes}"
        )
    x, weight, _ = _autocast(x, weight, None, None)
    own = target.to_local() if sharding.has_dtensor(target) else target
    is_known = (own == ignore_index) | ((own >= 0) & (own < weight.shape[0]))
    torch._assert_async(is_known.all(), "a `target` is not a class of `weight`")
    if sharding.has_dtensor(x, weight, bias, target):
        if recompute:
            raise ValueError("`recompute` takes no DTensors; use `torch.utils.checkpoint`")
        epilogue, operands = ops.cross_entropy.statistics(target, bias)
        total, picked = matmul(x, weight.T, epilogue, **operands)
        losses = total - picked
        losses = losses if sharding.has_dtensor(target) else losses.full_tensor()
    else:
        inputs = direct.as_rows(x), weight, bias, target.reshape(-1)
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
