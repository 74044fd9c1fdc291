"""`warmup`: compile all that some linear layers need, before their first call."""

from __future__ import annotations

import gc
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from itertools import chain
from operator import index
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, get_args, runtime_checkable

from .. import runtime
from ..cute.runtime import make_fake_tensor
from ..frontend.numeric import BFloat16, Int32, Numeric
from ..ir import Target
from ..kernels.fusion.program import ACCUM, RESULT
from ..runtime import DeviceProperties, signature
from ..runtime.frameworks import ALIGNMENT
from ..runtime.nvrtc import require_nvrtc
from ..runtime.properties import LOST_CLUSTERS, assumed_device, compile_probe
from ..runtime.view import row_major_strides
from .arguments import (
    GatheredOperand,
    GemmArguments,
    GroupedGemmArguments,
    KGroupedGemmArguments,
    MaskedGemmArguments,
    Operand,
    PackedTensor,
    PerformanceControls,
    ProductArguments,
    ScaledOperand,
)
from .arguments.kinds import values_of
from .arguments.operand import scaling_of
from .calls import taken_apart, traced_now
from .dispatcher import choosing, library, run
from .dispatcher.launching import variant_of
from .dispatcher.library import Kernel
from .dispatcher.workers import processor_count
from .fusion.backward import derivative
from .fusion.binding import operand_types
from .fusion.stage import OutputType, Stage
from .fusion.traced import TracedEpilogue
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


class _Role(Enum):
    """Which of a layer's GEMMs is meant."""

    FORWARD = auto()
    SAVING_FORWARD = auto()  # It also stores what the epilogue's derivative reads.
    INPUT_GRADIENT = auto()
    WEIGHT_GRADIENT = auto()


@runtime_checkable
class _QuantizedTensor(Protocol):
    """`warploom.torch.QuantizedTensor`, whose package is a layer above this one."""

    def _mixed_input(self, dtype: str) -> ScaledOperand | None: ...


@dataclass(frozen=True)
class _Layer:
    """A weight of (N, K), or a stack of them, and its epilogue. Equal ones need equal kernels."""

    n: int
    k: int
    groups: int  # 0 unless it is a stack.
    grouping: Grouping | None
    dtype: type[Numeric]  # That of the activations.
    is_by_columns: bool
    epilogue: TracedEpilogue | None
    operands: tuple[tuple[str, Any], ...]  # Each is a number, or a tensor's shape and type.
    device: int | None  # The GPU that torch holds the weight on, if any.
    narrow_layout: Hashable
    narrow: Operand | None = field(compare=False)  # A quantised weight, as B of the forward GEMM.


class _Gemm(NamedTuple):
    """One of a layer's GEMMs at one M."""

    layer: _Layer
    role: _Role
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
    (N, K). `m` has the numbers of rows that they will meet. `dtype` is that of the activations: by
    default the weights' own, or BF16. A `Linear` has its own bias, and `bias` gives every layer
    one. Or an `epilogue` follows each, with examples of its `operands`. `backward` adds the GEMMs
    of both gradients, and the forward one that saves what the epilogue's derivative reads.

    A quantised weight is a `QuantizedTensor`, which may be on the "meta" device, a `ScaledOperand`
    or a `PackedTensor`. It gets the mixed-input GEMM, and `backward` adds no gradient for it.

    A weight of (groups, N, K) is for `grouped_matmul`, with a `GatheredOperand` if `grouping` is
    "gathered". If it is "masked", the weight is for `masked_matmul`: each `m` is an `expected_m`,
    and the largest is the rows that a group has room for.

    The kernels go to the disk cache, and are also loaded if the weights are on a GPU. With
    `target` and `sm_count`, such as "sm_90a" and 132, no GPU is needed. Without them, nothing is
    compiled under `warploom.simulate`, which needs no machine code.
    """
    try:
        rows = sorted(set(map(index, m if isinstance(m, Iterable) else [m])))
    except TypeError:
        raise TypeError(f"`m` must be an integer or several, such as a range, not {m!r}") from None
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
    layers = dict.fromkeys(
        _layer(weight, own_bias, dtype, bias, fused, grouping)
        for weight, own_bias in _weights(model)
    )
    if not layers:
        raise ValueError("there is nothing to warm up: the model has no linear layer")
    if grouping != "offsets" and not any(layer.groups for layer in layers):
        raise ValueError("`grouping` is for weights of (groups, N, K), but there are none")

    needed: dict[Kernel, None] = {}
    rehearsals: dict[tuple[_Layer, _Role, Kernel], _Gemm] = {}
    for layer in layers:
        for device in _devices(layer.device, target, sm_count):
            for role in _roles(layer, backward, has_epilogue=epilogue is not None):
                for gemm, kernel, others in _kernels(layer, role, rows, performance, device):
                    needed.update(dict.fromkeys((kernel, *others)))
                    if target is None and layer.device is not None:
                        rehearsals.setdefault((layer, role, kernel), gemm)
    _compile(list(needed), progress)
    for gemm in rehearsals.values():  # This loads each kernel, and all that a first call does.
        run(*_call(gemm, performance, partial(_real, gemm.layer.device)))
    if rehearsals:
        gc.collect()  # Or the garbage of all this would be collected during some call.
    return len(needed)


def _weights(model: Any) -> list[tuple[Any, Any]]:
    """Return each weight, with its bias if it has one."""
    if hasattr(model, "modules"):
        import torch

        return [(x.weight, x.bias) for x in model.modules() if isinstance(x, torch.nn.Linear)]
    if runtime.is_array(model) or isinstance(model, Operand):
        return [(model, None)]
    return [(weight, None) for weight in model]


def _layer(
    weight: Any,
    bias: Any,
    dtype: NumericLike,
    adds_bias: bool,
    fused: tuple[Any, dict[str, Any]] | None,
    grouping: Grouping,
) -> _Layer:
    is_array = runtime.is_array(weight)
    is_operand = isinstance(weight, ScaledOperand | PackedTensor)
    shape = tuple(weight.shape) if is_array or is_operand else weight
    if not (isinstance(shape, tuple | list) and len(shape) in (2, 3) and min(shape) > 0):
        raise ValueError(
            f"a weight is a matrix or its shape, (N, K), or a stack of them, not {shape!r}"
        )
    groups, n, k = map(index, (0, *shape)[-3:])
    own = to_cutlass_type(dtype or (weight.dtype if is_array else BFloat16))
    narrow, stored = None, weight
    if is_operand:
        narrow, stored = weight.mT, values_of(weight, "B").view.owner
    elif isinstance(weight, _QuantizedTensor):
        narrow = weight._mixed_input(array_name(own))
    epilogue, operands = fused or (None, {})
    outlines = {name: _outline(x) for name, x in operands.items()}
    if fused is None and (adds_bias or bias is not None):
        of_bias = own if bias is None else to_cutlass_type(bias.dtype)
        epilogue, outlines = BIAS, {"bias": ((groups, 1, n) if groups else (n,), of_bias)}
    return _Layer(
        n=n,
        k=k,
        groups=groups,
        grouping=grouping if groups else None,
        dtype=own,
        is_by_columns=is_torch_tensor(weight) and weight.stride(-2) == 1 != weight.stride(-1),
        epilogue=epilogue,
        operands=tuple(outlines.items()),
        device=stored.get_device() if is_torch_tensor(stored) and stored.is_cuda else None,
        narrow_layout=None if narrow is None else _layout_of(narrow),
        narrow=narrow,
    )


def _layout_of(narrow: Operand) -> Hashable:
    return scaling_of(narrow), signature(narrow.tensors("B").values(), [], [])


def _roles(layer: _Layer, backward: bool, has_epilogue: bool) -> list[_Role]:
    roles = [_Role.FORWARD]
    if backward:
        roles.append(_Role.INPUT_GRADIENT)
    if backward and layer.narrow is None:
        roles.append(_Role.WEIGHT_GRADIENT)
    if backward and has_epilogue:
        roles.append(_Role.SAVING_FORWARD)
    return roles


def _outline(operand: Any) -> Any:
    if not runtime.is_array(operand):
        return operand
    return tuple(operand.shape), to_cutlass_type(operand.dtype)


def _devices(
    ordinal: int | None, target: str | None, sm_count: int | None
) -> list[DeviceProperties]:
    if (target is None) != (sm_count is None):
        raise ValueError("give both `target` and `sm_count`, or neither")
    if target is None or sm_count is None:
        if runtime.simulation() is not None:
            return []
        device = runtime.choose_device([] if ordinal is None else [ordinal])
        if device.ordinal is None:
            raise ValueError('there is no GPU, so give its `target` and `sm_count`: "sm_90a", 132')
        return [runtime.device_properties(device)]
    # A device always runs the code for its own architecture.
    asked = Target.parse(f"sm_{str(target).removeprefix('sm_')}")
    own = Target.best_for(asked.capability)
    return [assumed_device(own, sm_count, lost) for lost in LOST_CLUSTERS]


def _call(
    gemm: _Gemm, performance: PerformanceControls | None, make: _Make
) -> tuple[GemmCall, tuple[Any, ...]]:
    """Return the call that a layer or its gradient makes, and its operands."""
    layer, (args_type, given, shape) = gemm.layer, _inputs(gemm, make)
    steps = (gemm.m,) if args_type is MaskedGemmArguments else ()
    call, inputs = taken_apart(args_type, given, performance, steps)
    is_forward = gemm.role in (_Role.FORWARD, _Role.SAVING_FORWARD)
    epilogue, outlines = (layer.epilogue, layer.operands) if is_forward else (None, ())
    operands = {}
    for name, outline in outlines:
        if isinstance(outline, tuple):
            extents, own = outline
            if len(extents) > 1 and extents[-2] != 1:
                extents = *extents[:-2], shape[-2], extents[-1]
            outline = make(extents, own, False)
        operands[name] = outline
    if epilogue is not None and epilogue.program.is_gated:
        shape = *shape[:-1], shape[-1] // 2
    types = operand_types(operands)
    dtype = result_type(layer.dtype, False, epilogue, types)
    out = make(shape, dtype, False)
    if gemm.role is _Role.SAVING_FORWARD and epilogue and epilogue.outputs == (RESULT,):
        wanted = ACCUM, *[name for name, x in types.items() if "float" in str(x)]
        own = array_name(dtype)
        saving = derivative(Stage(epilogue, (OutputType(own),)), wanted, own).forward
        epilogue = saving.traced
        for name, extents in zip(epilogue.outputs[1:], saving.output_shapes(shape)[1:]):
            operands[name] = make(extents, dtype, False)
    call = call._replace(epilogue=epilogue, operand_names=(*operands,))
    return call, (*inputs, *operands.values(), out)


def _inputs(gemm: _Gemm, make: _Make) -> tuple[type[ProductArguments], list[Any], tuple[int, ...]]:
    """Return the class of a GEMM's arguments, A, B and any offsets, and the accumulator's shape."""
    layer, role, m, most_rows = gemm
    n, k, groups, dtype = layer.n, layer.k, layer.groups, layer.dtype
    stack, vectors = ((groups,), [make((groups,), Int32, False)]) if groups else ((), [])
    args_type = GroupedGemmArguments if groups else GemmArguments
    if role is _Role.INPUT_GRADIENT:
        inputs = make((m, n), dtype, False), make((*stack, n, k), dtype, layer.is_by_columns)
        return args_type, [*inputs, *vectors], (m, k)

    rows = (groups, most_rows) if layer.grouping == "masked" else (m,)
    x = make((*rows, k), dtype, False)
    if layer.grouping == "gathered":
        x = GatheredOperand(x, make((m,), Int32, False))
    if role is _Role.WEIGHT_GRADIENT:
        k_grouped = KGroupedGemmArguments if groups else GemmArguments
        if not layer.is_by_columns:
            return k_grouped, [make((n, m), dtype, True), x, *vectors], (*stack, n, k)
        # The gradient is stored as the weight is.
        x_t = x.T if layer.grouping == "gathered" else make((k, m), dtype, True)
        return k_grouped, [x_t, make((m, n), dtype, False), *vectors], (*stack, k, n)

    weight = layer.narrow or make((*stack, k, n), dtype, not layer.is_by_columns)
    if layer.grouping == "masked":
        return MaskedGemmArguments, [x, weight, *vectors], (*rows, n)
    return args_type, [x, weight, *vectors], (*rows, n)


def _stored_shape(shape: Sequence[int], is_by_columns: bool) -> tuple[int, ...]:
    """It serves for strides too, being its own inverse."""
    return (*shape[:-2], shape[-1], shape[-2]) if is_by_columns else tuple(shape)


def _fake(shape: Sequence[int], dtype: type[Numeric], is_by_columns: bool) -> Any:
    strides = _stored_shape(row_major_strides(_stored_shape(shape, is_by_columns)), is_by_columns)
    return make_fake_tensor(dtype, shape, strides, assumed_align=ALIGNMENT)


def _real(
    device: int | None, shape: Sequence[int], dtype: type[Numeric], is_by_columns: bool
) -> Any:
    import torch

    new = torch.zeros if dtype is Int32 else torch.empty  # Offsets, counts and indices are checked.
    own = getattr(torch, array_name(dtype))
    array = new(_stored_shape(shape, is_by_columns), dtype=own, device=f"cuda:{device}")
    return array.mT if is_by_columns else array


def _kernels(
    layer: _Layer,
    role: _Role,
    rows: Sequence[int],
    performance: PerformanceControls | None,
    device: DeviceProperties,
) -> Iterator[tuple[_Gemm, Kernel, list[Kernel]]]:
    """Yield each GEMM at which the best config changes, its kernel, and its stand-ins."""
    last, is_general = None, False
    for m in rows:
        gemm = _Gemm(layer, role, m, rows[-1])
        if not is_general:  # From two rows on, only the problem's M changes.
            call, operands = _call(gemm, performance, _fake)
            args, _ = call.arguments(operands)
            problem, is_general = args.problem(), m > 1 and role is not _Role.WEIGHT_GRADIENT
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
            yield gemm, first, others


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
