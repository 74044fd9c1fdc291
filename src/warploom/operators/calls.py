"""`matmul` and the other GEMM functions, which choose their own operator."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

from ..locations import hiding_library_frames
from .arguments import (
    ConvolutionArguments,
    DenseTensor,
    GatheredOperand,
    GemmArguments,
    GroupedGemmArguments,
    KGroupedGemmArguments,
    MaskedGemmArguments,
    PackedTensor,
    PerformanceControls,
    ProductArguments,
    ScaledOperand,
)
from .arguments.convolution import Steps
from .arguments.operand import Packing, ScaledArrays, Scaling, as_given, scaling_of
from .arguments.product import as_operand
from .dispatcher.shortcuts import repeat, repeat_or_run, run
from .fusion import Load, Store
from .fusion.traced import TracedEpilogue
from .fusion.tracing import Epilogue, trace
from .gemm_call import GemmCall
from .keywords import ABSENT, inputs_by_name_too, take_inputs
from .recording import has_jax_array, is_compiling, is_for_jax, is_seen_by_torch
from .typing import NumericLike

__all__ = ["conv", "grouped_matmul", "masked_matmul", "matmul"]

_BARE = GemmCall(GemmArguments)
_WRAPPERS = (ScaledOperand, GatheredOperand, DenseTensor, Load, Store)


@inputs_by_name_too
def matmul(
    a: Any = ABSENT,
    b: Any = ABSENT,
    /,
    out: Any = None,
    epilogue: Epilogue | None = None,
    *,
    out_dtype: NumericLike = None,
    performance: PerformanceControls | None = None,
    **epilogue_args: Any,
) -> Any:
    """Return `a @ b`, for arrays of any rank as `numpy.matmul` does, in `out` if that is given.

    They are arrays of any library, or `ScaledOperand`s. CUDA tensors run on their GPU, and host
    data on the simulator. Accumulation is in FP32, or Int32 for integers. A new result is
    contiguous, and of `out_dtype`: by default that of `a`, but BF16 for FP8, and for INT8 Int32,
    or FP32 if scales or an epilogue may give fractions.

    A 16-bit float may multiply a narrow input of 4 or 8 bits, scaled or not, which is widened to
    its type. So is the result by default. A `PackedTensor` gives bytes a type of 4 bits.

    `epilogue` is a function, or its source, that takes `accum` and returns `D`, which is the
    result. Its other inputs and outputs are given by name. If it has no `D`, none is allocated, and
    the call returns its output, or a tuple of several. If a torch tensor requires grad, a gradient
    is recorded, or where there is none to give a RuntimeError is raised. JAX's arrays are never
    written: they take no `out`, and every output is returned, as by `warploom.jax.matmul`.
    """
    is_bare = epilogue is out_dtype is performance is None and not epilogue_args
    if is_bare and not is_compiling():
        is_quantized = type(b) is ScaledOperand or type(b) is PackedTensor
        result = _repeat_by_weight(a, b, out) if is_quantized else repeat(_BARE, (a, b, out))
        if result is not None:
            return result
    inputs = take_inputs(epilogue_args, a=a, b=b)
    return _call(GemmArguments, inputs, out, epilogue, epilogue_args, out_dtype, performance)


def _repeat_by_weight(a: Any, b: Any, out: Any) -> Any:
    """As `repeat`, for the call that `compute` would make of a quantised B."""
    scaling, packing, scales = scaling_of(b), None, []
    if scaling is not None:
        scales = [b.scale, b.zero_point] if scaling.has_zero_point else [b.scale]
        b = b.quantized
    if type(b) is PackedTensor:
        b, packing = b.data, b.packing
    return repeat(_call_by_weight(scaling, packing), (a, *map(as_given, (b, *scales)), out))


@lru_cache
def _call_by_weight(scaling: Scaling | None, packing: Packing | None) -> GemmCall:
    return _BARE._replace(scalings=(None, scaling), packings=(None, packing))


@inputs_by_name_too
def grouped_matmul(
    a: Any = ABSENT,
    b: Any = ABSENT,
    offsets: Any = ABSENT,
    /,
    out: Any = None,
    epilogue: Epilogue | None = None,
    *,
    out_dtype: NumericLike = None,
    performance: PerformanceControls | None = None,
    **epilogue_args: Any,
) -> Any:
    """Return each group of the rows of `a`, (M, K), times its own matrix of `b`, (groups, K, N).

    `offsets` holds the end of each group as Int32, and stays on the device. The rows past the
    last group are zero.

    If `b` is a matrix, (K, N), the groups divide K, and the result is (groups, M, N): each group's
    columns of `a` times its rows of `b`. An operand may be a `GatheredOperand`, in the mode that
    the groups divide. All else is as for `matmul`.
    """
    inputs = take_inputs(epilogue_args, a=a, b=b, offsets=offsets)
    args_type = grouped_arguments_for(inputs[1])
    return _call(args_type, inputs, out, epilogue, epilogue_args, out_dtype, performance)


def grouped_arguments_for(b: Any) -> type[ProductArguments]:
    """Return the class of a grouped GEMM's arguments, which the rank of B decides."""
    if isinstance(b, GatheredOperand):
        return KGroupedGemmArguments
    shape = b.shape if hasattr(b, "shape") else as_operand(b, "B").shape
    return KGroupedGemmArguments if len(shape) == 2 else GroupedGemmArguments


@inputs_by_name_too
def masked_matmul(
    a: Any = ABSENT,
    b: Any = ABSENT,
    counts: Any = ABSENT,
    /,
    out: Any = None,
    epilogue: Epilogue | None = None,
    *,
    expected_m: int | None = None,
    out_dtype: NumericLike = None,
    performance: PerformanceControls | None = None,
    **epilogue_args: Any,
) -> Any:
    """Return the first `counts[g]` rows of each `a[g]`, (M, K), times `b[g]`, (K, N).

    `counts` holds Int32, and stays on the device. The other rows of the result are zero, whatever
    `a` holds there. `expected_m` is a guess at a typical count, which only helps to choose the
    tile. All else is as for `matmul`.
    """
    inputs = take_inputs(epilogue_args, a=a, b=b, counts=counts)
    options = out_dtype, performance, (expected_m,)
    return _call(MaskedGemmArguments, inputs, out, epilogue, epilogue_args, *options)


@inputs_by_name_too
def conv(
    x: Any = ABSENT,
    weight: Any = ABSENT,
    /,
    out: Any = None,
    epilogue: Epilogue | None = None,
    *,
    stride: Steps = 1,
    padding: Steps = 0,
    dilation: Steps = 1,
    out_dtype: NumericLike = None,
    performance: PerformanceControls | None = None,
    **epilogue_args: Any,
) -> Any:
    """Return the convolution of `x`, (batch, *spatial, C), with `weight`, (filters, *window, C).

    Both are contiguous, and have one to three spatial modes. The result is
    (batch, *spatial, filters). All else is as for `matmul`.
    """
    inputs = take_inputs(epilogue_args, x=x, weight=weight)
    options = out_dtype, performance, (stride, padding, dilation)
    return _call(ConvolutionArguments, inputs, out, epilogue, epilogue_args, *options)


@hiding_library_frames
def _call(
    args_type: type[ProductArguments],
    inputs: Sequence[Any],
    out: Any,
    epilogue: Epilogue | None,
    operands: dict[str, Any],
    out_dtype: NumericLike,
    performance: PerformanceControls | None,
    steps: tuple[Any, ...] = (),
) -> Any:
    if epilogue is not None:
        epilogue, operands = traced_now(epilogue, operands)
    given = args_type, inputs, out, epilogue, operands, out_dtype, performance, steps
    arrays = arrays_in((*inputs, out, *operands.values()))
    if is_seen_by_torch(arrays):
        from ..torch import recorded

        return recorded.call(*given)
    if has_jax_array(arrays):
        outputs = {"out": out} | {x: operands.get(x) for x in getattr(epilogue, "outputs", ())}
        read = getattr(epilogue, "inputs", ())
        if is_for_jax(arrays, {x: arrays_in([y])[0] for x, y in outputs.items()}, read):
            from ..jax.functional import multiplied

            return multiplied(args_type, inputs, *given[3:])
    return compute(*given)


def traced_now(epilogue: Epilogue, operands: dict[str, Any]) -> tuple[Epilogue, dict[str, Any]]:
    """Run an epilogue's function, and add its defaults to the operands. Dynamo does that later."""
    if is_compiling():
        return epilogue, operands
    traced, defaults = trace(epilogue)
    return traced, defaults | operands if defaults else operands


def arrays_in(values: Sequence[Any]) -> Sequence[Any]:
    """Return some arguments, with the arrays inside any wrappers in place of those."""
    for value in values:
        if isinstance(value, _WRAPPERS):
            return [array for each in values for array in _unwrapped(each)]
    return values


def _unwrapped(value: Any) -> list[Any]:
    if isinstance(value, (Load, Store)):
        return [value.tensor]
    if isinstance(value, GatheredOperand):
        return [*arrays_in(value._given)]
    if isinstance(value, (ScaledOperand, DenseTensor)):
        return [tensor.view.owner for tensor in value.tensors("").values()]
    return [value]


def compute(
    args_type: type[ProductArguments],
    inputs: Sequence[Any],
    out: Any,
    epilogue: Epilogue | None,
    operands: dict[str, Any],
    out_dtype: NumericLike,
    performance: PerformanceControls | None,
    steps: tuple[Steps, ...] = (),
) -> Any:
    """Run a call that torch need not see. `inputs` are A, B and any offsets or counts."""
    traced: Any = epilogue
    if epilogue is not None and type(epilogue) is not TracedEpilogue:
        traced, operands = traced_now(epilogue, operands)
    elif epilogue is None and operands:
        raise TypeError(f"`{next(iter(operands))}` is given, but no epilogue is, to take it")
    scalings: Any = (None, None)
    gathers: Any = (None, None)
    packings: Any = (None, None)
    indices: Sequence[Any] = ()
    if isinstance(inputs[0], GatheredOperand) or isinstance(inputs[1], GatheredOperand):
        inputs, indices, gathers = _with_indices_apart(inputs)
    if type(inputs[0]) is type(inputs[1]) is ScaledArrays:
        (a, of_a, first), (b, of_b, second), *vector = inputs
        inputs, scalings = (a, b, *vector, of_a, of_b), (first, second)
    elif isinstance(inputs[0], ScaledOperand) or isinstance(inputs[1], ScaledOperand):
        inputs, scalings = _with_scales_apart(inputs)
    if isinstance(inputs[0], PackedTensor) or isinstance(inputs[1], PackedTensor):
        inputs, packings = _as_bytes(inputs)
    moves: tuple[Hashable, ...] = steps and tuple([_hashable(step) for step in steps])
    call = GemmCall(
        args_type, traced, (*operands,), out_dtype, performance, scalings, moves, gathers, packings
    )
    given = (*inputs, *indices, *operands.values(), out)
    if traced is not None and not traced.has_result:
        return _compute_outputs(call, traced, given, operands)
    result = repeat(call, given)
    return run(call, call, given) if result is None else result


def _compute_outputs(
    call: GemmCall, traced: TracedEpilogue, given: Sequence[Any], operands: dict[str, Any]
) -> Any:
    """Run a call whose epilogue has no D, and return its output, or a tuple of several."""
    *given, out = given
    if out is not None or call.out_dtype is not None or not operands:
        raise ValueError(
            f"the epilogue returns no `D`, so it takes neither `out` nor `out_dtype`, but a tensor "
            f"by name for each output: {', '.join(traced.outputs)}"
        )
    repeat_or_run(call, given)
    outputs = [array for name in traced.outputs for array in arrays_in([operands[name]])]
    return tuple(outputs) if len(outputs) > 1 else outputs[0]


def taken_apart(
    args_type: type[ProductArguments],
    inputs: Sequence[Any],
    performance: PerformanceControls | None,
    steps: tuple[Steps, ...],
) -> tuple[GemmCall, tuple[Any, ...]]:
    """Return the call of a GEMM with no epilogue, and its operands but the result."""
    inputs, indices, gathers = _with_indices_apart(inputs)
    inputs, scalings = _with_scales_apart(inputs)
    inputs, packings = _as_bytes(inputs)
    moves = tuple([_hashable(step) for step in steps])
    call = GemmCall(args_type, None, (), None, performance, scalings, moves, gathers, packings)
    return call, (*inputs, *indices)


def _with_indices_apart(inputs: Sequence[Any]) -> tuple[list[Any], list[Any], Any]:
    values, indices, gathers = list(inputs), [], []
    for at, operand in enumerate(inputs[:2]):
        is_gathered = isinstance(operand, GatheredOperand)
        gathers.append(operand.is_transposed if is_gathered else None)
        if is_gathered:
            values[at] = operand._given[0]
            indices.append(operand._given[1])
    return values, indices, tuple(gathers)


def _with_scales_apart(inputs: Sequence[Any]) -> tuple[tuple[Any, ...], Any]:
    values, scales, scalings = list(inputs), [], []
    for at, operand in enumerate(inputs[:2]):
        scalings.append(scaling_of(operand))
        if isinstance(operand, ScaledOperand):
            values[at] = as_given(operand.quantized)
            scales += [as_given(x) for x in (operand.scale, operand.zero_point) if x is not None]
    return (*values, *scales), tuple(scalings)


def _as_bytes(inputs: Sequence[Any]) -> tuple[list[Any], Any]:
    values, packings = list(inputs), []
    for at, operand in enumerate(inputs[:2]):
        is_packed = isinstance(operand, PackedTensor)
        packings.append(operand.packing if is_packed else None)
        if is_packed:
            values[at] = as_given(operand.data)
    return values, tuple(packings)


def _hashable(step: Steps) -> Hashable:
    return tuple(step) if isinstance(step, Sequence) and not isinstance(step, str) else step
