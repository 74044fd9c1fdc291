"""`warmup`: compile all that some linear layers need, before their first call."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, as_completed
from functools import partial
from itertools import chain
from operator import index
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from .. import runtime
from ..cute.runtime import make_fake_tensor
from ..frontend.numeric import BFloat16, Int32, Numeric
from ..ir import Target
from ..kernels.fusion.program import ACCUM, RESULT
from ..runtime import DeviceProperties
from ..runtime.frameworks import ALIGNMENT
from ..runtime.nvrtc import require_nvrtc
from ..runtime.properties import LOST_CLUSTERS, assumed_device, compile_probe
from ..runtime.view import row_major_strides
from .allocation import new_array
from .arguments import (
    GemmArguments,
    GroupedGemmArguments,
    KGroupedGemmArguments,
    MaskedGemmArguments,
    PerformanceControls,
)
from .calls import traced_now
from .dispatcher import choosing, library, run
from .dispatcher.launching import variant_of
from .dispatcher.library import Kernel
from .dispatcher.workers import processor_count
from .fusion.backward import derivative
from .fusion.binding import operand_types
from .fusion.stage import OutputType, Stage
from .fusion.tracing import Epilogue
from .gemm_call import BIAS, GemmCall
from .results import result_type
from .typing import NumericLike
from .utils.dtype import array_name, to_cutlass_type
from .utils.tensor import is_torch_tensor

# Returns an array of a shape and a type, stored by rows, or by columns if that is asked for.
_Make: TypeAlias = Callable[[Sequence[int], type[Numeric], bool], Any]
#: How rows meet a stack of weights: `grouped_matmul`, the same with a gathered A, `masked_matmul`.
Grouping: TypeAlias = Literal["offsets", "gathered", "masked"]


class _Layer(NamedTuple):
    """A weight of (N, K), or a stack of them, with the epilogue of its product."""

    n: int
    k: int
    dtype: type[Numeric]
    is_by_columns: bool
    epilogue: Any
    operands: tuple[tuple[str, Any], ...]  # Each is a number, or a tensor's shape and type.
    groups: int  # 0 unless it is a stack.
    grouping: Grouping | None


class _Product(NamedTuple):
    """One of a layer's GEMMs at one M."""

    layer: _Layer
    role: str  # "forward", "saving forward", "input gradient" or "weight gradient".
    m: int
    most_rows: int  # That a masked group has room for.


def warmup(
    model: Any,
    m: int | Iterable[int],
    *,
    dtype: NumericLike = None,
    bias: bool = False,
    epilogue: Epilogue | None = None,
    operands: Mapping[str, Any] | None = None,
    backward: bool = False,
    grouping: Grouping = "offsets",
    performance: PerformanceControls | None = None,
    target: str | None = None,
    sm_count: int | None = None,
    progress: bool = True,
) -> int:
    """Compile, in parallel, every kernel that some linear layers need. Return how many there are.

    `model` is a torch module, whose `Linear`s are taken, or a list of weights or of their shapes,
    (N, K). `m` has the numbers of rows that they will meet. `dtype` is by default the weights'
    own, or BF16. `bias` adds one to each weight of a list. Or an `epilogue` follows each, with
    examples of its `operands`. `backward` adds the products of both gradients, and the forward one
    that saves what the epilogue's derivative reads.

    A weight of (groups, N, K) is for `grouped_matmul`, with a `GatheredOperand` if `grouping` is
    "gathered". If it is "masked", the weight is for `masked_matmul`: each `m` is an `expected_m`,
    and the largest is the rows that a group has room for.

    The kernels go to the disk cache, and are also loaded if the weights are on a GPU. With
    `target` and `sm_count`, such as "sm_90a" and 132, no GPU is needed. Without them, nothing is
    compiled under `warploom.simulate`, which needs no machine code.
    """
    rows = sorted(set(map(index, m if isinstance(m, Iterable) else [m])))
    if not rows or rows[0] < 1:
        raise ValueError("`m` must have at least one number of rows, and all must be positive")
    if grouping not in get_args(Grouping):
        raise ValueError(f"`grouping` must be one of {get_args(Grouping)}, not {grouping!r}")
    if grouping == "masked" and backward:
        raise ValueError("masked groups are for decoding, so `backward` doesn't go with them")
    if bias and epilogue is not None:
        raise ValueError("give `bias` or an `epilogue`, which can add one, but not both")
    fused = None if epilogue is None else traced_now(epilogue, dict(operands or {}))
    if fused is None and operands:
        raise TypeError("`operands` are given, but no epilogue is, to take them")
    layers = dict(_layers(model, dtype, bias, fused, grouping))
    if not layers:
        raise ValueError("there is nothing to warm up: the model has no linear layer")
    if grouping != "offsets" and not any(layer.groups for layer in layers):
        raise ValueError("`grouping` is for weights of (groups, N, K), but there are none")
    roles = ["forward", "input gradient", "weight gradient"] if backward else ["forward"]
    if backward and epilogue is not None:
        roles.append("saving forward")

    needed: dict[Kernel, None] = {}
    rehearsals: dict[tuple[_Layer, str, Kernel], _Product] = {}
    for layer, weight in layers.items():
        for device in _devices(weight, target, sm_count):
            for role in roles:
                for product, kernel, others in _kernels(layer, role, rows, performance, device):
                    needed.update(dict.fromkeys((kernel, *others)))
                    if target is None and weight is not None:
                        rehearsals.setdefault((layer, role, kernel), product)
    _compile(list(needed), progress)
    for product in rehearsals.values():  # This loads each kernel, and all that a first call does.
        run(*_call(product, performance, partial(_real, layers[product.layer])))
    if rehearsals:
        gc.collect()  # Or the garbage of all this would be collected during some call.
    return len(needed)


def _layers(
    model: Any,
    dtype: NumericLike,
    has_bias: bool,
    fused: tuple[Any, dict[str, Any]] | None,
    grouping: Grouping,
) -> Iterator[tuple[_Layer, Any]]:
    """Yield each layer, with its weight if that is on a GPU."""
    if hasattr(model, "modules"):
        import torch

        found = [(x.weight, x.bias) for x in model.modules() if isinstance(x, torch.nn.Linear)]
    elif runtime.is_array(model):
        found = [(model, None)]
    else:
        found = [(weight, None) for weight in model]
    for weight, bias in found:
        is_array = runtime.is_array(weight)
        shape = tuple(weight.shape) if is_array else weight
        if not (isinstance(shape, tuple | list) and len(shape) in (2, 3) and min(shape) > 0):
            raise ValueError(
                f"a weight is a matrix or its shape, (N, K), or a stack of them, not {shape!r}"
            )
        groups, n, k = map(index, (0, *shape)[-3:])
        own = to_cutlass_type(dtype or (weight.dtype if is_array else BFloat16))
        is_torch = is_torch_tensor(weight)
        is_by_columns = is_torch and weight.stride(-2) == 1 and weight.stride(-1) != 1
        epilogue, operands = fused or (None, {})
        outlines = {name: _outline(x) for name, x in operands.items()}
        if fused is None and (has_bias or bias is not None):
            of_bias = own if bias is None else to_cutlass_type(bias.dtype)
            epilogue, outlines = BIAS, {"bias": ((groups, 1, n) if groups else (n,), of_bias)}
        stack = groups, grouping if groups else None
        layer = _Layer(n, k, own, is_by_columns, epilogue, tuple(outlines.items()), *stack)
        yield layer, weight.detach() if is_torch and weight.is_cuda else None


def _outline(operand: Any) -> Any:
    if not runtime.is_array(operand):
        return operand
    return tuple(operand.shape), to_cutlass_type(operand.dtype)


def _devices(weight: Any, target: str | None, sm_count: int | None) -> list[DeviceProperties]:
    if (target is None) != (sm_count is None):
        raise ValueError("give both `target` and `sm_count`, or neither")
    if target is None or sm_count is None:
        if runtime.simulation() is not None:
            return []
        device = runtime.choose_device([] if weight is None else [weight.get_device()])
        if device.ordinal is None:
            raise ValueError('there is no GPU, so give its `target` and `sm_count`: "sm_90a", 132')
        return [runtime.device_properties(device)]
    # A device always runs the code for its own architecture.
    asked = Target.parse(target if target.startswith("sm_") else f"sm_{target}")
    own = Target.best_for(asked.capability)
    return [assumed_device(own, sm_count, lost) for lost in LOST_CLUSTERS]


def _call(
    product: _Product, performance: PerformanceControls | None, make: _Make
) -> tuple[GemmCall, tuple[Any, ...]]:
    """Return the call that a layer or its gradient makes, and its operands."""
    layer, (call, inputs, shape) = product.layer, _plain_call(product, make)
    epilogue, outlines = (
        (layer.epilogue, layer.operands) if "forward" in product.role else (None, ())
    )
    operands = {}
    for name, outline in outlines:
        if isinstance(outline, tuple):
            given, own = outline
            has_rows = len(given) > 1 and given[-2] != 1
            outline = make((*given[:-2], shape[-2], given[-1]) if has_rows else given, own, False)
        operands[name] = outline
    if epilogue is not None and epilogue.program.is_gated:
        shape = *shape[:-1], shape[-1] // 2
    types = operand_types(operands)
    dtype = result_type(layer.dtype, False, epilogue, types)
    out = make(shape, dtype, False)
    if product.role == "saving forward" and epilogue and epilogue.outputs == (RESULT,):
        wanted = ACCUM, *[name for name, x in types.items() if "float" in str(x)]
        own = array_name(dtype)
        saving = derivative(Stage(epilogue, (OutputType(own),)), wanted, own).forward
        epilogue = saving.traced
        for name, extents in zip(epilogue.outputs[1:], saving.output_shapes(shape)[1:]):
            operands[name] = make(extents, dtype, False)
    call = call._replace(epilogue=epilogue, operand_names=(*operands,), performance=performance)
    return call, (*inputs, *operands.values(), out)


def _plain_call(product: _Product, make: _Make) -> tuple[GemmCall, list[Any], tuple[int, ...]]:
    """Return a product's call with no epilogue, its inputs, and the shape of its result."""
    (n, k, dtype, is_by_columns, _, _, groups, grouping), role, m, most_rows = product
    stack, vectors = ((groups,), [make((groups,), Int32, False)]) if groups else ((), [])
    is_gathered = grouping == "gathered" and role != "input gradient"
    if is_gathered:
        vectors.append(make((m,), Int32, False))
    call = GemmCall(GroupedGemmArguments if groups else GemmArguments)
    gathers: tuple[bool | None, bool | None]
    shape: tuple[int, ...] = (*stack, n, k)
    if role == "weight gradient":
        a, b, gathers = make((n, m), dtype, True), make((m, k), dtype, False), (None, False)
        if is_by_columns:  # The gradient is stored as the weight is.
            a, b = make((k, m), dtype, True), make((m, n), dtype, False)
            gathers, shape = (True, None), (*stack, k, n)
        if groups:
            call = GemmCall(KGroupedGemmArguments)
    elif role == "input gradient":
        a, b, shape = make((m, n), dtype, False), make(shape, dtype, is_by_columns), (m, k)
    else:
        rows = (groups, most_rows) if grouping == "masked" else (m,)
        a, b = make((*rows, k), dtype, False), make((*stack, k, n), dtype, not is_by_columns)
        gathers, shape = (False, None), (*rows, n)
        if grouping == "masked":
            call = GemmCall(MaskedGemmArguments, steps=(m,))
    if is_gathered:
        call = call._replace(gathers=gathers)
    return call, [a, b, *vectors], shape


def _stored_shape(shape: Sequence[int], is_by_columns: bool) -> tuple[int, ...]:
    """It serves for strides too, being its own inverse."""
    return (*shape[:-2], shape[-1], shape[-2]) if is_by_columns else tuple(shape)


def _fake(shape: Sequence[int], dtype: type[Numeric], is_by_columns: bool) -> Any:
    strides = _stored_shape(row_major_strides(_stored_shape(shape, is_by_columns)), is_by_columns)
    return make_fake_tensor(dtype, shape, strides, assumed_align=ALIGNMENT)


def _real(like: Any, shape: Sequence[int], dtype: type[Numeric], is_by_columns: bool) -> Any:
    array = new_array(like, _stored_shape(shape, is_by_columns), dtype, "out")
    if dtype is Int32:  # Offsets, counts and indices are checked.
        array.zero_()
    return array.mT if is_by_columns else array


def _kernels(
    layer: _Layer,
    role: str,
    rows: Sequence[int],
    performance: PerformanceControls | None,
    device: DeviceProperties,
) -> Iterator[tuple[_Product, Kernel, list[Kernel]]]:
    """Yield each product at which the best config changes, its kernel, and its stand-ins."""
    last, is_general = None, False
    for m in rows:
        product = _Product(layer, role, m, rows[-1])
        if not is_general:  # From two rows on, only the problem's M changes.
            call, operands = _call(product, performance, _fake)
            args, _ = call.arguments(operands)
            problem, is_general = args.problem(), m > 1 and role != "weight gradient"
            last = None
        elif layer.grouping == "masked":
            problem = problem._replace(expected_m=m)
        else:
            problem = problem._replace(m=m)
        best = next(choosing.candidates(call.args_type, problem, device), None)
        if best is None:
            raise choosing.refusal(args, problem, device)
        if best != last:
            family, config = last = best
            kind = family._kind(args, problem)
            configs = config, *family._general_configs(problem, config)
            first, *others = (variant_of(family, kind, problem, x, device).kernel for x in configs)
            yield product, first, others


def _compile(kernels: Sequence[Kernel], shows_progress: bool) -> None:
    from rich.console import Console
    from rich.progress import track

    for target in {kernel.target for kernel in kernels}:
        require_nvrtc(target)
        compile_probe(target)
    missing = [kernel for kernel in kernels if not library.is_stored(kernel)]
    jobs: dict[Future[bytes], Kernel] = {
        library.compile_in_background(kernel, processor_count()): kernel
        for kernel in missing
        if library.can_compile_in_background(kernel)
    }
    finished = chain((jobs[job] for job in as_completed(jobs)), set(missing) - set(jobs.values()))
    console, is_shown = Console(stderr=True), shows_progress and bool(missing)
    try:
        for kernel in track(
            finished, "Compiling", len(missing), console=console, disable=not is_shown
        ):
            library.plan_of(kernel)  # If a worker failed, this meets the error.
    finally:
        for job in jobs:
            job.cancel()
