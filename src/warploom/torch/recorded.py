"""Runs `warploom.matmul` and the other one-line GEMMs as ops, when torch has to see the call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..kernels.fusion.program import RESULT
from ..operators import (
    ConvolutionArguments,
    DenseTensor,
    GatheredOperand,
    Load,
    MaskedGemmArguments,
    PackedTensor,
    PerformanceControls,
    ScaledOperand,
    Store,
    calls,
)
from ..operators.arguments import ProductArguments
from ..operators.arguments.convolution import Steps
from ..operators.fusion.tracing import Epilogue, trace
from ..operators.recording import refuse_derivatives
from ..operators.utils.dtype import to_cutlass_type
from . import ops, sharding
from .arguments import as_torch_dtype, has_dtensor
from .epilogues import dtype_name, pack


def call(
    args_type: type[ProductArguments],
    inputs: Sequence[Any],
    out: Any,
    epilogue: Epilogue | None,
    operands: dict[str, Any],
    out_dtype: Any,
    performance: PerformanceControls | None,
    steps: tuple[Steps, ...],
) -> Any:
    """Do what `calls.compute` does, through an op if one can, and refuse to drop a derivative."""
    given = args_type, inputs, out, epilogue, operands, out_dtype, performance, steps
    arrays = calls.arrays_in((*inputs, out, *operands.values()))
    a, b, offsets = [_unwrapped(x) for x in (*inputs, None)[:3]]
    operands = {name: _unwrapped(x) for name, x in operands.items()}

    if isinstance(a, ScaledOperand) or isinstance(b, ScaledOperand):
        obstacle = "a scaled GEMM"
    elif isinstance(a, PackedTensor) or isinstance(b, PackedTensor):
        obstacle = "a GEMM with a PackedTensor"
    elif isinstance(a, GatheredOperand) or isinstance(b, GatheredOperand):
        obstacle = "a GEMM with a gathered operand"
    elif not all(isinstance(x, Tensor) for x in (a, b, a if out is None else out)):
        obstacle = "a GEMM of arrays that are not all torch's"
    elif _has_more_outputs(epilogue):
        obstacle = "an epilogue with outputs other than `D`"
    else:
        obstacle = ""
    if obstacle:
        refuse_derivatives(arrays, obstacle)
        return _compute_outside_the_compiler(*given)
    if out is not None:
        refuse_derivatives(arrays, "a call with `out=`")

    controls, packed = _controls(performance), pack(epilogue, operands, a).arguments
    out_dtype = as_torch_dtype(out_dtype)
    if out is not None and out_dtype not in (None, out.dtype):
        raise TypeError(f"`out` holds {out.dtype}, but `out_dtype` is {out_dtype}")
    out_dtype = out_dtype if out is None else out.dtype
    types = dtype_name(out_dtype) if out_dtype else ""
    if args_type is ConvolutionArguments:
        moves = ops.conv.steps(a, *steps)
        result = torch.ops.warploom.conv.default(a, b, *moves, controls, out_dtype, *packed)
    elif args_type is MaskedGemmArguments:
        options = controls, *steps, None, None, "", types
        (result,) = torch.ops.warploom.masked_matmul.default(a, b, offsets, *options, *packed)
    elif has_dtensor(a, b, offsets, *packed[2]):
        (result,) = sharding.fused_matmul(a, b, offsets, controls, types, *packed)
    else:
        result = torch.ops.warploom.matmul.default(a, b, offsets, controls, out_dtype, *packed)
    if out is None:
        return result
    if out.shape[-2:] != result.shape[-2:] or out.numel() != result.numel():
        raise ValueError(f"`out` must have shape {tuple(result.shape)}, not {tuple(out.shape)}")
    return out.copy_(result.view(out.shape))


_compute_outside_the_compiler = torch._disable_dynamo(calls.compute)


def _has_more_outputs(epilogue: Epilogue | None) -> bool:
    if epilogue is None:
        return False
    if torch.compiler.is_dynamo_compiling():
        from .compiling import evaluated_and_guarded

        return evaluated_and_guarded(_output_names, epilogue, None) != (RESULT,)
    return _output_names(epilogue, None) != (RESULT,)


def _output_names(epilogue: Epilogue, _: None) -> tuple[str, ...]:
    return trace(epilogue)[0].outputs


def _controls(performance: PerformanceControls | None) -> list[int]:
    if performance is None:
        return [0, 0, 0]
    tf32, fast = performance.allow_tf32, performance.fast_accumulation
    return [int(tf32), int(fast), performance.max_sms or 0]


def _unwrapped(value: Any) -> Any:
    if isinstance(value, (Load, Store)):
        return value.tensor
    if type(value) is DenseTensor and isinstance(owner := value.tensor.view.owner, Tensor):
        is_same = owner.shape == value.shape and to_cutlass_type(owner.dtype) is value.dtype
        return owner if is_same else value
    return value
