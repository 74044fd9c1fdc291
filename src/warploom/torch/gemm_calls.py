"""The GEMMs and the convolution that autograd, `torch.compile` and CUDA graphs can see."""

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
from . import ops, outputs, sharding
from .arguments import as_torch_dtype, check_tensors, has_dtensor, not_a_tensor
from .autocast import autocast_layer, is_any_autocast_enabled, promoted_type
from .direct import has_no_function_mode, is_plain, torchs_performance
from .epilogues import ONLY_RESULT, Packed, describe_any, pack
from .library import call_by_name, wants_gradient
from .ops.accumulation import main_grad_of

_is_compiling = torch.compiler.is_dynamo_compiling
_RESULT = (RESULT,)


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
    """Return `a @ b`, through any `epilogue`, whose operands are given by name.

    It is `warploom.matmul`, but follows autocast and torch's setting for TF32, and has derivatives
    for `a`, `b` and the epilogue's tensors. If the epilogue has other outputs than `D`, it returns
    a tuple of all those for which no tensor is given. `out_dtype` is the type of `D`, or a dict of
    types by output. `fp8` is as for `linear`, and `b` is then a matrix.
    """
    if b is ABSENT:
        a, b = take_inputs(epilogue_args, a=a, b=b)
    if fp8 is not None:
        check_tensors(a=a, b=b)
        ops.fp8.check_operands(fp8, {**epilogue_args, "a": a, "b": b})
        return _by_op(a, b, None, epilogue, out_dtype, epilogue_args, fp8)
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
    """Return each group of the rows of `a` times its own matrix of `b`.

    The groups are those of `warploom.grouped_matmul`. Derivatives and outputs are as for `matmul`.
    """
    a, b, offsets = take_inputs(epilogue_args, a=a, b=b, offsets=offsets)
    if not isinstance(offsets, Tensor):
        raise not_a_tensor("offsets", offsets)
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
    check_tensors(a=a, b=b)
    return _by_op(a, b, offsets, epilogue, out_dtype, operands)


def _by_op(
    a: Tensor,
    b: Tensor,
    offsets: Tensor | None,
    epilogue: Any,
    out_dtype: Any,
    operands: dict[str, Any],
    fp8: str | None = None,
) -> Any:
    main_grad = main_grad_of(b)  # Before autocast replaces the weight.
    a, b, packed, dtypes = _prepared(a, b, epilogue, operands, out_dtype, fp8)
    is_sharded = has_dtensor(a, b, offsets, *packed.arguments[2])
    is_simple = packed.outputs == ONLY_RESULT and main_grad is None and len(dtypes) == 1
    if is_simple and not (is_sharded or fp8):
        return call_by_name("matmul", a, b, offsets, None, dtypes[RESULT], *packed.arguments)
    has_row_groups = offsets is not None and b.dim() > 2
    types = outputs.types_text(packed.outputs, operands, dtypes, b, has_row_groups)
    if fp8:
        found = call_by_name("fp8_matmul", fp8, a, b, main_grad, types, *packed.arguments)
    elif is_sharded:
        found = sharding.fused_matmul(a, b, offsets, None, types, *packed.arguments)
    else:
        found = call_by_name(
            "fused_matmul", a, b, offsets, None, main_grad, types, *packed.arguments
        )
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
    """Return the first `counts[g]` rows of each `a[g]` times `b[g]`, and zeros in the other rows.

    It is `warploom.masked_matmul`, with derivatives and outputs as for `matmul`. A call that has a
    derivative multiplies all the rows. With the `scales` of `a` and `b` and their `scale_modes`,
    the inputs are quantised, as in `scaled_matmul`, and it has no derivative.
    """
    a, b, counts = take_inputs(epilogue_args, a=a, b=b, counts=counts)
    check_tensors(a=a, b=b, counts=counts)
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
    a, b, packed, dtypes = _prepared(a, b, epilogue, operands, out_dtype)
    types = outputs.types_text(packed.outputs, operands, dtypes, b, False)
    given = a, b, counts, None, expected_m, *(scales or (None, None)), scaling, types
    found = call_by_name("masked_matmul", *given, *packed.arguments)
    return outputs.returned(packed.outputs, found, operands)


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
    """Return `a @ b` for quantised inputs with their scales. It has no derivative.

    `mode_a` and `mode_b` say which values share a scale, and `swizzle` how the scales are laid out,
    as for a `ScaledOperand`. With `offsets`, the GEMM is grouped as in `grouped_matmul`.
    """
    a, b, scale_a, scale_b, mode_a, mode_b = take_inputs(
        epilogue_args, a=a, b=b, scale_a=scale_a, scale_b=scale_b, mode_a=mode_a, mode_b=mode_b
    )
    check_tensors(a=a, b=b, scale_a=scale_a, scale_b=scale_b)
    if not _is_pair((mode_a, mode_b), ScaleMode):
        raise TypeError(f"`mode_a` and `mode_b` must be ScaleModes, not {mode_a!r} and {mode_b!r}")
    packed, modes = pack(epilogue, epilogue_args, a), (mode_a.name, mode_b.name, swizzle.name)
    return torch.ops.warploom.scaled_matmul.default(
        a, b, offsets, scale_a, scale_b, *modes, as_torch_dtype(out_dtype), *packed.arguments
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
    """Return the convolution of `x`, (batch, *spatial, C), with `weight`, (filters, *window, C).

    It is `warploom.conv`, with derivatives and outputs as for `matmul`.
    """
    x, weight = take_inputs(epilogue_args, x=x, weight=weight)
    check_tensors(x=x, weight=weight)
    x, weight, packed, dtypes = _prepared(x, weight, epilogue, epilogue_args, out_dtype)
    given = x, weight, *ops.conv.steps(x, stride, padding, dilation), None
    if packed.outputs == ONLY_RESULT and len(dtypes) == 1:
        return call_by_name("conv", *given, dtypes[RESULT], *packed.arguments)
    types = outputs.types_text(packed.outputs, epilogue_args, dtypes, weight, False)
    found = call_by_name("fused_conv", *given, types, *packed.arguments)
    return outputs.returned(packed.outputs, found, epilogue_args)


def _prepared(
    a: Tensor, b: Tensor, epilogue: Any, operands: dict[str, Any], out_dtype: Any, fp8: Any = None
) -> tuple[Tensor, Tensor, Packed, dict[str, Any]]:
    """Return the inputs as autocast has them, the packed epilogue, and its outputs' types.

    The types are by name, and always have an item for D. None is the default.
    """
    packed = pack(epilogue, operands, a, describe_any)
    dtypes: dict[str, Any] = {RESULT: None}
    if out_dtype is not None:
        asked = out_dtype if isinstance(out_dtype, dict) else {RESULT: out_dtype}
        dtypes.update({name: as_torch_dtype(dtype) for name, dtype in asked.items()})
    if is_any_autocast_enabled():
        a, b = autocast_layer(a, b, fp8=fp8)
        if dtypes[RESULT] is None and packed.promoting:
            dtypes[RESULT] = promoted_type(a, packed.promoting)
    return a, b, packed, dtypes


def _is_pair(values: Any, cls: type) -> bool:
    is_pair = isinstance(values, (tuple, list)) and len(values) == 2
    return is_pair and all(isinstance(x, cls) for x in values)


def _is_direct(epilogue: Any, out_dtype: Any) -> bool:
    """Whether a call on plain tensors means what the one-line call does."""
    if _is_compiling() or is_any_autocast_enabled():
        return False
    return (epilogue is None or epilogue.outputs == _RESULT) and type(out_dtype) is not dict
