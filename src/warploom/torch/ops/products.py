"""What the ops of products have in common."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ...operators import (
    GemmArguments,
    GroupedGemmArguments,
    PerformanceControls,
    calls,
)
from ...operators.arguments import ProductArguments
from ...operators.results import result_shape, result_type
from ...operators.utils.dtype import array_name, to_cutlass_type
from .. import epilogues
from ..direct import torchs_performance
from ..epilogues import NO_EPILOGUE
from ..programs import dtype_names

#: `PerformanceControls` as three ints. None follows torch's own setting for TF32.
Controls: TypeAlias = Sequence[int] | None

EPILOGUE = "str epilogue, float[] numbers, Tensor[] tensors"


def performance_of(a: Tensor, controls: Controls = None) -> PerformanceControls | None:
    """Return the controls of a product. By default, TF32 is asked for as it is of torch's own."""
    if controls is not None:
        tf32, fast, sms = controls
        return PerformanceControls(
            allow_tf32=bool(tf32), fast_accumulation=bool(fast), max_sms=sms or None
        )
    return torchs_performance(a)


def product_inputs(
    a: Any, b: Any, offsets: Tensor | None
) -> tuple[type[ProductArguments], dict[str, Any]]:
    if offsets is None:
        return GemmArguments, {"A": a, "B": b}
    return GroupedGemmArguments, {"A": a, "B": b, "offsets": offsets}


def computed(
    kind: type[ProductArguments],
    inputs: dict[str, Any],
    performance: PerformanceControls | None,
    out_dtype: torch.dtype | None,
    epilogue: str,
    numbers: Sequence[float],
    *tensors: Tensor,
) -> Tensor:
    traced, operands = epilogues.unpack(epilogue, numbers, tensors)
    given = tuple([inputs[name] for name in ("A", "B", "offsets") if name in inputs])
    moves = tuple([inputs[name] for name in ("stride", "padding", "dilation") if name in inputs])
    return calls.compute(kind, given, None, traced, operands, out_dtype, performance, moves)


def empty_result(
    kind: type[ProductArguments],
    inputs: dict[str, Any],
    is_scaled: bool,
    out_dtype: torch.dtype | None,
    epilogue: str,
    numbers: Sequence[float],
    *tensors: Tensor,
) -> Tensor:
    a, (traced, operands) = inputs["A"], epilogues.unpack(epilogue, numbers, tensors)
    if out_dtype is None:
        dtype = result_type(to_cutlass_type(a.dtype), is_scaled, traced, dtype_names(operands))
        out_dtype = getattr(torch, array_name(dtype))
    shape = result_shape(kind, inputs, traced is not None and traced.program.is_gated)
    return a.new_empty(shape, dtype=out_dtype)


def multiplications(a: Tensor, b: Tensor, offsets: Tensor | None, *_: Any) -> int:
    kind, inputs = product_inputs(a, b, offsets)
    return prod(result_shape(kind, inputs)) * a.shape[-1]  # type: ignore[no-any-return]


def total(*terms: Tensor | None) -> Tensor:
    first, *others = [term for term in terms if term is not None]
    return sum(others, first)


def widened(x: Tensor) -> Tensor:
    """A gradient is not rounded to eight bits, so neither is what it is multiplied by."""
    return x if x.element_size() > 1 else x.to(torch.bfloat16)


def plain(
    a: Tensor, b: Tensor, offsets: Tensor | None, controls: Controls, dtype: Any = None
) -> Tensor:
    return torch.ops.warploom.matmul.default(a, b, offsets, controls, dtype, NO_EPILOGUE, [], [])
