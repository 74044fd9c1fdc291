"""Products in one line, which choose their own operator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from ..errors import hiding_library_frames
from ..frontend.compiled import remember
from ..frontend.numeric import BFloat16, Float32, Int32, Numeric, TFloat32
from ..runtime import simulation
from . import repeats
from .allocation import new_array
from .arguments import (
    ConvolutionArguments,
    EpilogueArguments,
    GemmArguments,
    GroupedGemmArguments,
    PerformanceControls,
    ProductArguments,
)
from .arguments.convolution import Steps, measure_convolution, window_moves
from .arguments.gemm import measure_gemm
from .arguments.grouped_gemm import measure_grouped
from .arguments.product import as_operand, gated_shape
from .choice import choose
from .fusion.arguments import look_up
from .repeats import ALIGNMENT
from .repeats import known as _known
from .typing import NumericLike
from .utils.dtype import to_cutlass_type
from .utils.tensor import TensorWrapper, is_torch_tensor

__all__ = ["conv", "grouped_matmul", "matmul"]

EpilogueFunction: TypeAlias = Callable[..., Any] | str


def matmul(
    a: Any,
    b: Any,
    out: Any = None,
    epilogue: EpilogueFunction | None = None,
    *,
    out_dtype: NumericLike = None,
    performance: PerformanceControls | None = None,
    **epilogue_args: Any,
) -> Any:
    """Return `a @ b`, for matrices or batches of them, in `out` if that is given.

    They are torch tensors, NumPy arrays or `ScaledOperand`s. CUDA tensors run on their GPU, and
    host data on the simulator. Sums are in FP32, or Int32 for integers. A new result is
    contiguous, and of `out_dtype`: by default that of `a`, but BF16 for FP8 and Int32 for INT8.

    `epilogue` is a function, or its source, that takes `accum` and returns `D`, which is the
    result. Its other inputs and outputs are given by name. No gradient is recorded: for that, see
    `warploom.torch`.
    """
    key = None
    if epilogue is out_dtype is performance is None and not epilogue_args:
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
                return result
    inputs = {"A": a, "B": b}
    return _call(GemmArguments, inputs, out, epilogue, epilogue_args, out_dtype, performance, key)


def grouped_matmul(
    a: Any,
    b: Any,
    offsets: Any,
    out: Any = None,
    epilogue: EpilogueFunction | None = None,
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


def conv(
    x: Any,
    weight: Any,
    out: Any = None,
    epilogue: EpilogueFunction | None = None,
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


@hiding_library_frames
def _call(
    kind: type[ProductArguments],
    inputs: dict[str, Any],
    out: Any,
    epilogue: EpilogueFunction | None,
    epilogue_args: dict[str, Any],
    out_dtype: NumericLike,
    performance: PerformanceControls | None,
    key: Any = None,
) -> Any:
    """Repeat a known call, or make a new one. With `key`, it has been looked for already."""
    if epilogue is None and epilogue_args:
        raise TypeError(f"`{next(iter(epilogue_args))}` is given, but no epilogue is, to take it")
    like = _first_array(inputs["A"])
    function = None if epilogue is None else look_up(epilogue)
    operands = epilogue_args if function is None else function.defaults | epilogue_args
    summary = repeats.summarise((*inputs.values(), out, out_dtype, performance, *operands.values()))
    if key is None and summary is not None:
        # One that reads torch tensors of its own is traced anew at each call.
        fused = function.traced if function and function.reaches_torch else id(function)
        key = kind, fused, *operands, summary[0]
        repeat = _known.get(key)
        result = None if repeat is None or simulation() else repeat.run(like, out, summary[1])
        if result is not None:
            return result

    is_new = out is None
    args, out = _arguments(kind, inputs, like, out, epilogue, epilogue_args, out_dtype, performance)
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
        repeat = _known.get(key) or repeats.Repeat(like, out, workspace, kept=function)
        repeat.add(args, addresses, replay, compiled.relocatable(passed))
        remember(_known, key, repeat)
    return out


def _arguments(
    kind: type[ProductArguments],
    inputs: dict[str, Any],
    like: Any,
    out: Any,
    epilogue: EpilogueFunction | None,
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
        out = new_array(like, shape, wanted or result_type(dtype), "out")
    if fused is not None:
        inputs["epilogue"] = EpilogueArguments(epilogue, D=out, **epilogue_args)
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


def result_shape(
    kind: type[ProductArguments], inputs: dict[str, Any], is_gated: bool = False
) -> tuple[int, ...]:
    """Return the shape of a call's result. Only the shapes of its operands are read."""
    a, b = tuple(inputs["A"].shape), tuple(inputs["B"].shape)
    if kind is GroupedGemmArguments:
        _, shape = measure_grouped(a, b, tuple(inputs["offsets"].shape))
    elif kind is ConvolutionArguments:
        moves = window_moves(a, inputs["stride"], inputs["padding"], inputs["dilation"])
        _, shape = measure_convolution(a, b, moves)
    else:
        _, shape = measure_gemm(a, b)
    return gated_shape(shape) if is_gated else shape


def result_type(dtype: type[Numeric]) -> type[Numeric]:
    """Return the type of a result for which none is asked, given that of the inputs."""
    if not dtype.is_float:
        return Int32
    return Float32 if dtype is TFloat32 else BFloat16 if dtype.width <= 8 else dtype
