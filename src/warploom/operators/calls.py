"""Products in one line, which choose their own operator."""

from __future__ import annotations

from typing import Any

from ..errors import hiding_library_frames
from ..frontend.compiled import remember
from ..frontend.numeric import Float32, Int32
from ..runtime import mark_written, simulation
from . import repeats
from .allocation import new_array
from .arguments import (
    ConvolutionArguments,
    DenseTensor,
    EpilogueArguments,
    GemmArguments,
    GroupedGemmArguments,
    PerformanceControls,
    ProductArguments,
    ScaledOperand,
)
from .arguments.convolution import Steps
from .arguments.product import as_operand
from .choice import choose
from .fusion import Load, Store
from .fusion.binding import operand_types
from .fusion.tracing import Epilogue, trace
from .keywords import inputs_by_name_too
from .recording import is_seen_by_torch
from .repeats import ALIGNMENT
from .repeats import known as _known
from .results import result_shape, result_type
from .typing import NumericLike
from .utils.dtype import to_cutlass_type
from .utils.tensor import TensorWrapper, is_torch_tensor

__all__ = ["conv", "grouped_matmul", "matmul"]


@inputs_by_name_too
def matmul(
    a: Any,
    b: Any,
    /,
    out: Any = None,
    epilogue: Epilogue | None = None,
    *,
    out_dtype: NumericLike = None,
    performance: PerformanceControls | None = None,
    **epilogue_args: Any,
) -> Any:
    """Return `a @ b`, for matrices or batches of them, in `out` if that is given.

    They are torch tensors, NumPy arrays or `ScaledOperand`s. CUDA tensors run on their GPU, and
    host data on the simulator. Sums are in FP32, or Int32 for integers. A new result is
    contiguous, and of `out_dtype`: by default that of `a`, but BF16 for FP8, and for INT8 Int32,
    or FP32 if scales or an epilogue may give fractions.

    `epilogue` is a function, or its source, that takes `accum` and returns `D`, which is the
    result. Its other inputs and outputs are given by name. If a torch tensor requires grad, a
    gradient is recorded, or where there is none to give a RuntimeError is raised.
    """
    key = None
    is_bare = epilogue is out_dtype is performance is None and not epilogue_args
    if is_bare and not is_seen_by_torch((a, b, out)):
        # This is `repeats.summarise`, unrolled for the call that must cost the least.
        try:
            at_a, at_b, at_out = a.data_ptr(), b.data_ptr(), 0 if out is None else out.data_ptr()
            key = (
                a.shape, a.stride(), a.dtype, a.get_device(), a.is_neg(), at_a % ALIGNMENT,
                b.shape, b.stride(), b.dtype, b.get_device(), b.is_neg(), at_b % ALIGNMENT,
                out is None or (
                    out.shape, out.stride(), out.dtype, out.get_device(), out.is_neg(),
                    at_out % ALIGNMENT,
                ),
            )  # fmt: skip
            repeat = _known.get(key)
        except (AttributeError, TypeError, RuntimeError):  # They are not plain torch tensors.
            key = repeat = None
        if repeat is not None and simulation() is None:
            result = repeat.run(a, out, (at_a, at_b) if out is None else (at_a, at_b, at_out))
            if result is not None:
                mark_written(out)
                return result
    inputs = {"A": a, "B": b}
    return _call(GemmArguments, inputs, out, epilogue, epilogue_args, out_dtype, performance, key)


@inputs_by_name_too
def grouped_matmul(
    a: Any,
    b: Any,
    offsets: Any,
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
    last group are zero. All else is as for `matmul`.
    """
    inputs = {"A": a, "B": b, "offsets": offsets}
    return _call(GroupedGemmArguments, inputs, out, epilogue, epilogue_args, out_dtype, performance)


@inputs_by_name_too
def conv(
    x: Any,
    weight: Any,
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
    inputs = {"A": x, "B": weight, "stride": stride, "padding": padding, "dilation": dilation}
    return _call(ConvolutionArguments, inputs, out, epilogue, epilogue_args, out_dtype, performance)


def _call(
    kind: type[ProductArguments],
    inputs: dict[str, Any],
    out: Any,
    epilogue: Epilogue | None,
    epilogue_args: dict[str, Any],
    out_dtype: NumericLike,
    performance: PerformanceControls | None,
    key: Any = None,
) -> Any:
    given = kind, inputs, out, epilogue, epilogue_args, out_dtype, performance
    if is_seen_by_torch(_arrays((*inputs.values(), out, *epilogue_args.values()))):
        from ..torch import recorded

        return recorded.call(*given)
    return compute(*given, key)


def _arrays(values: Any) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, (Load, Store)):
            found.append(value.tensor)
        elif isinstance(value, (ScaledOperand, DenseTensor)):
            found += [x.view.owner for x in value.tensors("").values()]
        else:
            found.append(value)
    return found


@hiding_library_frames
def compute(
    kind: type[ProductArguments],
    inputs: dict[str, Any],
    out: Any,
    epilogue: Epilogue | None,
    epilogue_args: dict[str, Any],
    out_dtype: NumericLike,
    performance: PerformanceControls | None,
    key: Any = None,
) -> Any:
    """Repeat a known call, or make a new one. With `key`, it has been looked for already."""
    if epilogue is None and epilogue_args:
        raise TypeError(f"`{next(iter(epilogue_args))}` is given, but no epilogue is, to take it")
    like = _first_array(inputs["A"])
    fused, defaults = (None, {}) if epilogue is None else trace(epilogue)
    operands = defaults | epilogue_args
    summary = repeats.summarise((*inputs.values(), out, out_dtype, performance, *operands.values()))
    if key is None and summary is not None:
        key = kind, fused, *operands, summary[0]
        repeat = _known.get(key)
        result = None if repeat is None or simulation() else repeat.run(like, out, summary[1])
        if result is not None:
            for written in (out, *[operands.get(x) for x in (fused.outputs if fused else ())]):
                mark_written(written.tensor if isinstance(written, Store) else written)
            return result

    is_new = out is None
    args, out = _arguments(kind, inputs, like, out, fused, operands, out_dtype, performance)
    operator, is_final = choose(args)
    workspace = operator.new_workspace(args)
    call = operator.bind(args, None if workspace is None else TensorWrapper(workspace))
    if call is None:
        return out
    compiled, passed = call
    _, replay = compiled.run(passed)
    if replay and summary and is_final and is_torch_tensor(like) and is_torch_tensor(out):
        allocated = [out] * is_new + [workspace] * (workspace is not None)
        addresses = (*summary[1], *[tensor.data_ptr() for tensor in allocated])
        repeat = _known.get(key) or repeats.Repeat(like, out, workspace, kept=None)
        repeat.add(args, addresses, replay, compiled.relocatable(passed))
        remember(_known, key, repeat)
    return out


def _arguments(
    kind: type[ProductArguments],
    inputs: dict[str, Any],
    like: Any,
    out: Any,
    epilogue: Epilogue | None,
    epilogue_args: dict[str, Any],
    out_dtype: NumericLike,
    performance: PerformanceControls | None,
) -> tuple[ProductArguments, Any]:
    """Return a call's checked arguments, and its result, which is made beside `like` if need be."""
    fused = None if epilogue is None else EpilogueArguments.without_result(epilogue, epilogue_args)
    inputs = inputs | {x: as_operand(inputs[x], x) for x in ("A", "B", "offsets") if x in inputs}
    dtype = inputs["A"].dtype
    wanted = None if out_dtype is None else to_cutlass_type(out_dtype)
    if out is None:
        shape = result_shape(kind, inputs, is_gated=fused is not None and fused.is_gated)
        traced, types = (fused.traced, operand_types(fused.operands)) if fused else (None, {})
        default = result_type(dtype, isinstance(inputs["A"], ScaledOperand), traced, types)
        out = new_array(like, shape, wanted or default, "out")
    if fused is not None:
        inputs["epilogue"] = fused._with_result(out)
    sums = Float32 if dtype.is_float else Int32
    args = kind(out=out, accumulator_type=sums, performance=performance, **inputs)
    if wanted not in (None, args.out.dtype):
        raise TypeError(f"`out` holds {args.out.dtype}, but `out_dtype` is {wanted}")
    return args, out


def _first_array(operand: Any) -> Any:
    """The array behind an operand, beside which results are allocated."""
    if is_torch_tensor(operand):
        return operand
    return next(iter(as_operand(operand, "A").tensors("A").values())).view.owner
