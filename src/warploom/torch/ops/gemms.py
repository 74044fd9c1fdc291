"""What the ops of GEMMs have in common."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from ...operators import (
    GemmArguments,
    KGroupedGemmArguments,
    PerformanceControls,
    ScaleMode,
    ScaleSwizzleMode,
    calls,
)
from ...operators.arguments import ProductArguments
from ...operators.arguments.operand import ScaledArrays, Scaling
from ...operators.results import result_shape, result_type
from ...operators.utils.dtype import to_cutlass_type
from .. import epilogues
from ..arguments import as_torch_dtype
from ..direct import needs_no_dispatch, torchs_performance
from ..epilogues import NO_EPILOGUE, dtype_names
from ..library import wants_gradient

#: `PerformanceControls` as three ints. None follows torch's own setting for TF32.
Controls: TypeAlias = Sequence[int] | None
#: The first arguments of an op whose factors are scaled. The modes are given by name.
SCALED_INPUTS = (
    "Tensor a, Tensor b, Tensor? offsets, Tensor scale_a, Tensor scale_b, str mode_a, str mode_b"
)


class Scaled(NamedTuple):
    """A `ScaledOperand` as tensors, which torch can trace and save."""

    values: Any
    scale: Any
    mode: ScaleMode

    @property
    def mT(self) -> Scaled:
        return Scaled(self.values.mT, self.scale.mT, self.mode)


def parts_of(a: Scaled, b: Scaled, offsets: Tensor | None) -> tuple[Any, ...]:
    """Return the `SCALED_INPUTS` of a GEMM."""
    return a.values, b.values, offsets, a.scale, b.scale, a.mode.name, b.mode.name


def operands_of(*parts: Any, swizzle: str = "SwizzleNone") -> tuple[ScaledArrays, ScaledArrays]:
    """Return A and B, given the `SCALED_INPUTS`."""
    a, b, _, scale_a, scale_b, mode_a, mode_b = parts
    left = ScaledArrays(a, scale_a, _scaling(mode_a, swizzle))
    return left, ScaledArrays(b, scale_b, _scaling(mode_b, swizzle))


@lru_cache
def _scaling(mode: str, swizzle: str) -> Scaling:
    return Scaling(ScaleMode[mode], ScaleSwizzleMode[swizzle], has_zero_point=False)


def performance_of(a: Tensor, controls: Controls = None) -> PerformanceControls | None:
    """Return the controls of a GEMM. By default they follow torch's setting for TF32."""
    if controls is not None:
        tf32, fast, sms = controls
        return PerformanceControls(
            allow_tf32=bool(tf32), fast_accumulation=bool(fast), max_sms=sms or None
        )
    return torchs_performance(a)


def gemm_inputs(
    a: Any, b: Any, offsets: Tensor | None
) -> tuple[type[ProductArguments], dict[str, Any]]:
    """Return the class of a dense or grouped GEMM's arguments, and its inputs by name."""
    if offsets is None:
        return GemmArguments, {"A": a, "B": b}
    return calls.grouped_arguments_for(b), {"A": a, "B": b, "offsets": offsets}


def shape_of_result(
    kind: type[ProductArguments], inputs: dict[str, Any], is_gated: bool = False
) -> tuple[int, ...]:
    """Return the `result_shape` of a GEMM. It is remembered unless it is symbolic."""
    shapes = tuple([x.shape for x in inputs.values()])
    try:
        return _remembered_shape(kind, (*inputs,), shapes, is_gated)  # type: ignore[arg-type]
    except TypeError:
        return result_shape(kind, inputs, is_gated)


@lru_cache(maxsize=4096)
def _remembered_shape(
    kind: type[ProductArguments], names: tuple[str, ...], shapes: tuple[Any, ...], is_gated: bool
) -> tuple[int, ...]:
    inputs = {name: SimpleNamespace(shape=shape) for name, shape in zip(names, shapes)}
    return result_shape(kind, inputs, is_gated)


def computed(
    kind: type[ProductArguments],
    inputs: dict[str, Any],
    performance: PerformanceControls | None,
    out_dtype: torch.dtype | None,
    epilogue: str,
    numbers: Sequence[float],
    *tensors: Tensor,
) -> Tensor:
    """Return the D of a GEMM or a convolution with a packed epilogue, for plain tensors."""
    traced, operands = epilogues.unpack(epilogue, numbers, tensors)
    given = tuple([inputs[name] for name in ("A", "B", "offsets") if name in inputs])
    moves = tuple([inputs[name] for name in ("stride", "padding", "dilation") if name in inputs])
    return calls.compute(kind, given, None, traced, operands, out_dtype, performance, moves)


def input_dtype(a: Tensor, b: Tensor) -> torch.dtype:
    """Return the type in which `a` is multiplied: its own, unless it is widened to that of `b`."""
    is_narrow = a.dtype.itemsize == 1 and b.dtype in (torch.float16, torch.bfloat16)
    return b.dtype if is_narrow else a.dtype


def empty_result(
    kind: type[ProductArguments],
    inputs: dict[str, Any],
    is_scaled: bool,
    out_dtype: torch.dtype | None,
    epilogue: str,
    numbers: Sequence[float],
    *tensors: Tensor,
) -> Tensor:
    """Return an empty tensor like the result of `computed`."""
    a, (traced, operands) = inputs["A"], epilogues.unpack(epilogue, numbers, tensors)
    if out_dtype is None:
        multiplied = to_cutlass_type(input_dtype(a, inputs["B"]))
        dtype = result_type(multiplied, is_scaled, traced, dtype_names(operands))
        out_dtype = as_torch_dtype(dtype)
    shape = result_shape(kind, inputs, traced is not None and traced.program.is_gated)
    return a.new_empty(shape, dtype=out_dtype)


def multiplications(a: Tensor, b: Tensor, offsets: Tensor | None, *_: Any) -> int:
    """Return how many multiplications a dense or grouped GEMM takes."""
    kind, inputs = gemm_inputs(a, b, offsets)
    shape = result_shape(kind, inputs)
    return prod(shape[1:] if kind is KGroupedGemmArguments else shape) * a.shape[-1]  # type: ignore[no-any-return]


def total(*terms: Tensor | None) -> Tensor:
    """Return the sum of the terms that are not None."""
    first, *others = [term for term in terms if term is not None]
    return sum(others, first)


def gradient_type(dtype: torch.dtype) -> torch.dtype:
    """A gradient is not rounded to eight bits, so neither is what it is multiplied by."""
    return dtype if dtype.itemsize > 1 else torch.bfloat16


def widened(x: Tensor) -> Tensor:
    """Return a factor in its `gradient_type`."""
    return as_type(x, gradient_type(x.dtype))


def as_type(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Return `x.to(dtype)`, which takes microseconds even to do nothing."""
    return x if x.dtype is dtype else x.to(dtype)


def unread_factors(needed: Sequence[bool]) -> list[int]:
    """Return which of an op's first two arguments are not read: each gives the other's gradient."""
    return [at for at in (0, 1) if not needed[1 - at]]


def is_transposed(x: Any) -> bool:
    """Whether the columns of a tensor, or of an `Unsaved` one, are contiguous, and not its rows."""
    *_, down, across = x.stride()
    return bool(across != 1 and down == 1)


def with_unit_stride(gradient: Tensor) -> Tensor:
    """Return a gradient that TMA can load. That of a sum, for one, is a single value, expanded."""
    is_matrix = gradient.dim() == 2 and min(gradient.stride()) == 1
    return gradient if is_matrix else gradient.contiguous()


def plain(
    a: Tensor, b: Tensor, offsets: Tensor | None, controls: Controls, dtype: Any = None
) -> Tensor:
    """Return a GEMM with no epilogue, by `warploom::matmul` if torch has to see it."""
    if needs_no_dispatch((a, b, offsets)) and not wants_gradient((a, b)):
        kind, inputs = gemm_inputs(a, b, offsets)
        performance = performance_of(a, controls)
        return calls.compute(kind, (*inputs.values(),), None, None, {}, dtype, performance)
    return torch.ops.warploom.matmul.default(a, b, offsets, controls, dtype, NO_EPILOGUE, [], [])
