"""The shapes and the types of the results that a call allocates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..frontend.dtypes import array_dtype
from ..frontend.numeric import BFloat16, Float32, Int32, Numeric, TFloat32
from ..kernels.fusion.program import ACCUM, RESULT
from .arguments import (
    ConvolutionArguments,
    GroupedGemmArguments,
    KGroupedGemmArguments,
    MaskedGemmArguments,
    ProductArguments,
)
from .arguments.convolution import measure_convolution, window_moves
from .arguments.folded import matmul_shape
from .arguments.grouped_gemm import measure_grouped
from .arguments.k_grouped_gemm import measure_k_grouped
from .arguments.masked_gemm import measure_masked
from .arguments.product import gated_shape
from .fusion.integers import input_bits, is_whole
from .fusion.stage import OutputType, Stage, unused_name
from .fusion.traced import TracedEpilogue, from_terms
from .utils.dtype import array_name


def result_shape(
    kind: type[ProductArguments], inputs: Mapping[str, Any], is_gated: bool = False
) -> tuple[int, ...]:
    """Return the shape of a call's result. Only the shapes of its operands are read."""
    a, b = tuple(inputs["A"].shape), tuple(inputs["B"].shape)
    if kind is GroupedGemmArguments:
        _, shape = measure_grouped(a, b, tuple(inputs["offsets"].shape))
    elif kind is KGroupedGemmArguments:
        _, shape = measure_k_grouped(a, b, tuple(inputs["offsets"].shape))
    elif kind is MaskedGemmArguments:
        _, shape = measure_masked(a, b, tuple(inputs["counts"].shape))
    elif kind is ConvolutionArguments:
        moves = window_moves(a, inputs["stride"], inputs["padding"], inputs["dilation"])
        _, shape = measure_convolution(a, b, moves)
    else:
        shape = matmul_shape(a, b)
    return gated_shape(shape) if is_gated else shape


def result_type(
    dtype: type[Numeric],
    is_scaled: bool,
    epilogue: TracedEpilogue | None,
    operand_types: Mapping[str, str | int | float],
) -> type[Numeric]:
    """Return the type of a result for which none is asked, given that of the inputs.

    A GEMM of integers is Int32 only if scales or an epilogue can't give it a fraction.
    """
    if epilogue is not None and (own := _quantized_types(epilogue).get(RESULT)):
        return array_dtype(own)
    if dtype.is_float:
        return Float32 if dtype is TFloat32 else BFloat16 if dtype.width <= 8 else dtype
    bits = input_bits({**operand_types, ACCUM: "int32"})
    is_integer = not is_scaled and (epilogue is None or is_whole(epilogue.program, RESULT, bits))
    return Int32 if is_integer else Float32


def _quantized_types(epilogue: TracedEpilogue) -> dict[str, str]:
    quantized = epilogue.program.quantized
    return {x.values: x.dtype for x in quantized} | {x.scales: "float32" for x in quantized}


def floating_type(dtype: type[Numeric]) -> str:
    """Return the type of a result that may have fractions, by default, for inputs of `dtype`."""
    return array_name(result_type(dtype, True, None, {}))


def typed_stage(
    traced: TracedEpilogue,
    asked: Sequence[OutputType],
    dtype: type[Numeric],
    integers: Mapping[str, int] | None,
) -> Stage:
    """Return the stage of an epilogue after a GEMM of `dtype`, whose outputs are all new.

    An output that is `asked` for in no type gets its default. `integers` has the `input_bits` of
    the epilogue's operands, or is None if scales give the accumulator fractions.
    """
    bits, totals = {**(integers or {}), **input_bits({ACCUM: "int32"})}, dict(traced.reduced_modes)
    is_exact = not dtype.is_float and integers is not None

    def default(name: str) -> str:
        if own := _quantized_types(traced).get(name):
            return own
        if is_exact and is_whole(traced.program, name, bits):
            return "int64" if name in totals else "int32"
        return "float32" if name in totals else floating_type(dtype)

    kinds = [
        kind._replace(dtype=kind.dtype or default(name))
        for name, kind in zip(traced.outputs, asked, strict=True)
    ]
    taken = {*traced.inputs, *traced.outputs}
    names = [
        unused_name(x, taken) if x in traced.inputs and x != RESULT else x for x in traced.outputs
    ]
    return Stage(from_terms(traced.inputs, dict(zip(names, traced.terms))), tuple(kinds))


def saved_type(stage: Stage, dtype: type[Numeric]) -> str:
    """Return the type in which `accum` is saved for inputs of `dtype`: D's, if wide enough."""
    found = dict(zip(stage.traced.outputs, stage.types)).get(RESULT)
    is_fit = found is not None and found.dtype in ("float16", "bfloat16", "float32")
    return found.dtype if found is not None and is_fit else floating_type(dtype)
