"""`cute.kernel`, and launching one from host code."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, overload

from .. import ir, runtime
from ..errors import CompileError, warn_ignored
from ..hw.spaces import SHARED_START
from ..isa.host import Launch, RecordEvent
from ..isa.instruction import Instruction
from ..locations import Location, hiding_library_frames
from ..runtime.streams import event_handle, is_event
from . import hints
from .calling.arguments import Stream, register_adapter
from .calling.decorated import Decorated
from .context import current_trace
from .control.branches import choose
from .control.jumps import check_no_result
from .control.parts import is_integer, is_number
from .control.snapshot import Snapshot
from .hints import Constexpr
from .immutable import Immutable
from .numeric import (
    Boolean,
    Float64,
    Int32,
    Numeric,
    Uint64,
    as_numeric,
    is_dynamic,
    to_ir,
    with_origin,
)
from .origins import Origin
from .overflow import require_within
from .trace import tracing

_PREFIX = "_name_prefix"  # A keyword that every kernel takes, to begin its symbol.


class KernelFunction(Decorated):
    """Device code. Calling it gives a `KernelCall`, which must then be launched."""

    is_kernel = True

    @hiding_library_frames
    def __call__(self, *args: Any, **kwargs: Any) -> KernelCall:
        builder = ir.active()
        if builder is None:
            raise CompileError(
                f"the kernel `{self.__name__}` is called from plain Python",
                "launch it from a @cute.jit function, and call that",
            )
        if isinstance(builder.function, ir.Kernel):
            raise CompileError(
                f"the kernel `{self.__name__}` is called from a kernel",
                "decorate a function that kernels call with @cute.jit",
            )
        return KernelCall(self, args, kwargs)

    def trace(self, kernel: ir.Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Trace the body into `kernel`. Host values that it uses become its parameters."""
        kwargs = dict(kwargs)
        prefix = None if _PREFIX in self.signature.parameters else kwargs.pop(_PREFIX, None)
        kernel.name = f"{prefix}_{self.symbol}" if prefix else self.symbol
        bound = self.bind(args, kwargs)
        passed = {n: v for n, v in bound.arguments.items() if self.annotations[n] is not Constexpr}
        for name, value in passed.items():
            _check_narrowed(name, value, self.annotations[name])
        before = Snapshot([((name,), value) for name, value in passed.items()])
        try:
            with tracing(kernel):
                for name, value in passed.items():
                    bound.arguments[name] = _parameter(name, value, self.annotations[name])
                check_no_result(self.body(*bound.args, **bound.kwargs), self.location)
        finally:
            before.restore(before.changes())  # A kernel gets its arguments by value.


def _parameter(name: str, value: Any, annotation: Any) -> Any:
    """A number becomes a `Numeric`, though it stays a constant."""
    if hints.is_traced_class(annotation) and runtime.is_array(value):
        raise CompileError(
            f"the kernel's `{name}` is given an array that the @cute.jit function did not receive",
            "make it an argument of that function, which turns it into a tensor",
        )
    if not is_number(value) or annotation in (int, float, bool) or hints.is_int_tuple(annotation):
        return hints.as_annotated(value, annotation)
    dtype = hints.numeric_type(annotation)
    if dtype:
        _check_fits(name, value, dtype)
        return dtype(value)
    if isinstance(value, Numeric):
        return value
    double = (lambda: to_ir(value, Float64)) if isinstance(value, float) else None
    return with_origin(as_numeric(value), Origin(double=double))


def _check_fits(name: str, value: Any, dtype: type[Numeric]) -> None:
    """Refuse a Python int that a parameter's type would cut short. A mask may fill every bit."""
    is_checked = isinstance(value, int) and dtype.is_integer and dtype is not Boolean
    if is_checked and not -(1 << dtype.width - 1) <= value < 1 << dtype.width:
        raise ValueError(f"`{name}` is {value}, which does not fit in {dtype}")


def _check_narrowed(name: str, value: Any, annotation: Any) -> None:
    """Have the host refuse a size or an int argument that a parameter's type would cut short."""
    dtype = hints.numeric_type(annotation)
    is_pythons = is_dynamic(value) and is_integer(value) and value._origin is not None
    if is_pythons and dtype and dtype.is_integer and 1 < dtype.width < value.width:
        message = f"the kernel's `{name}` does not fit in {dtype}"
        require_within(value.ir, dtype.ir_type, message, Location.of_caller())


class KernelCall(Immutable):
    """A kernel with its arguments."""

    def __init__(
        self, kernel: KernelFunction, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._kernel, self._args, self._kwargs = kernel, args, kwargs
        self._unlaunched = current_trace().unlaunched
        self._unlaunched[self] = (kernel.__name__, Location.of_caller())

    def smem_usage(self) -> int:
        """Return the bytes of shared memory that the kernel allocates."""
        self._unlaunched.pop(self, None)
        kernel = ir.Kernel("", ir.current().function.target)
        self._kernel.trace(kernel, self._args, self._kwargs)
        return kernel.shared_bytes

    def launch(
        self,
        grid: Any = (1, 1, 1),
        block: Any = (1, 1, 1),
        cluster: Any = None,
        smem: Any = None,
        stream: Any = None,
        *,
        min_blocks_per_mp: int = 0,
        max_number_threads: Any = None,
        use_pdl: Any = False,
        cooperative: bool = False,
        preferred_smem_carveout: int | None = None,
        launch_completion_event: Any = None,
        programmatic_event: Any = None,
        launch_completion_event_flags: int = 0,
        programmatic_event_flags: int = 0,
        programmatic_event_trigger_at_block_start: Any = 0,
        fallback_cluster: Any = None,
        smem_merge_branch_allocs: bool = False,
        hint_smem_base_uniform: bool = True,
        loc: object = None,
        ip: object = None,
    ) -> None:
        """Launch the kernel.

        `smem` is at least what the kernel allocates. `stream` defaults to the current one.
        `min_blocks_per_mp` and `max_number_threads` bound the registers that it may use. If the
        former is above 1, `preferred_smem_carveout` is by default what so many CTAs need.
        `use_pdl`, which may be a run-time value, lets it start before the kernel ahead of it has
        ended. The two events fire when it has ended, which is the latest that CUDA allows.

        From sm_100 on, the GPU may split a `cluster` that doesn't fit into ones of the shape
        `fallback_cluster`, and the kernel then reads its cluster's shape at run time.
        With `smem_merge_branch_allocs`, what the two arms of an `if` allocate overlaps, so all of
        a CTA must take the same arm. `hint_smem_base_uniform` is only a hint.
        """
        self._unlaunched.pop(self, None)
        extents = [
            _extents(name, x)
            for name, x in (("grid", grid), ("block", block), ("cluster", cluster))
        ]
        grids, blocks, clusters = ([extent.static_value for extent in shape] for shape in extents)
        target = ir.current().function.target
        fallback = _fallback(fallback_cluster, clusters) if target.includes(ir.SM_100) else None
        if fallback:
            clusters = [side if side == part else None for side, part in zip(clusters, fallback)]
        kernel = ir.Kernel(
            "",
            target,
            self._kernel.location,
            grid=tuple(grids),
            block=tuple(blocks),
            cluster=None if clusters == [1, 1, 1] else tuple(clusters),
            max_threads=prod(map(int, _sequence(max_number_threads or 0))) or None,
            min_blocks=int(min_blocks_per_mp) or None,
            arms_share_memory=bool(smem_merge_branch_allocs),
        )
        self._kernel.trace(kernel, self._args, self._kwargs)
        if cluster is not None and kernel.cluster is None and _needs_cluster(kernel):
            kernel.cluster = (1, 1, 1)  # Other kernels are spared a launch with clusters of one.
        handle, shared_bytes = _handle(stream), _shared_bytes(kernel, smem)
        if preferred_smem_carveout is None:
            preferred_smem_carveout = _carveout(kernel, shared_bytes)
        operands = (
            *[extent.ir for shape in extents for extent in shape],
            to_ir(shared_bytes, Int32),
            0 if handle is None else handle.ir,
            *kernel.arguments,
        )

        def start(is_pdl: bool) -> None:
            modes = bool(cooperative), is_pdl, preferred_smem_carveout, fallback
            Launch(kernel, handle is not None, *modes)(*operands)

        choose(use_pdl, lambda: start(True), lambda: start(False))
        for event in (launch_completion_event, programmatic_event):
            if event is not None:
                warn_ignored(
                    "the early firing of a launch's event", "it fires when the kernel ends"
                )
                RecordEvent(handle is not None)(
                    _event(event).ir, 0 if handle is None else handle.ir
                )


def _needs_cluster(kernel: ir.Kernel) -> bool:
    operations = (op.operation for op in kernel.body.walk())
    return any(isinstance(each, Instruction) and each.needs_cluster for each in operations)


def _shared_bytes(kernel: ir.Kernel, asked: Any) -> Any:
    if asked is not None and (is_dynamic(asked) or asked >= kernel.shared_bytes):
        return asked
    if asked is not None:
        text = f"{kernel.name} is given {kernel.shared_bytes} bytes of shared memory, which it "
        warnings.warn(f"{text}allocates, in place of smem={int(asked)}", stacklevel=3)
    return kernel.shared_bytes


def _carveout(kernel: ir.Kernel, shared_bytes: Any) -> int | None:
    """Return the percentage of an SM's shared memory that lets `min_blocks` CTAs fit."""
    if (kernel.min_blocks or 1) == 1 or is_dynamic(shared_bytes):
        return None
    needed = (kernel.min_blocks or 1) * (int(shared_bytes) + SHARED_START)
    return min(-(-100 * needed // (kernel.target.shared_memory_bytes + SHARED_START)), 100)


def _sequence(value: Any) -> Sequence[Any]:
    return value if isinstance(value, tuple | list) else (value,)


def _extents(name: str, shape: Any) -> list[Numeric]:
    extents = () if shape is None else _sequence(shape)
    if len(extents) > 3 or not all(map(is_integer, extents)):
        raise TypeError(f"`{name}` takes up to three integers, not {shape!r}")
    return [_saturated(as_numeric(extent)) for extent in (*extents, 1, 1, 1)[:3]]


def _fallback(shape: Any, preferred: list[Any]) -> tuple[int, ...] | None:
    sides = [extent.static_value for extent in _extents("fallback_cluster", shape)]
    if None in sides:
        raise ValueError("`fallback_cluster` must be known while compiling")
    return None if shape is None or sides == preferred else tuple(map(int, sides))


def _saturated(extent: Numeric) -> Int32:
    """An extent too large for an Int32 must be refused at the launch, not wrap to a small one."""
    extent.ir.is_size = True
    return Int32(extent.minimum(ir.S32.high) if extent.ir.high > ir.S32.high else extent)


def _handle(stream: Any) -> Uint64 | None:
    if stream is None or isinstance(stream, Stream):
        return stream.handle if stream else None
    if isinstance(stream, Numeric):
        return Uint64(stream)
    return Uint64(runtime.stream_handle(stream))


def _event(event: Any) -> Uint64:
    return event if isinstance(event, Uint64) else Uint64(event_handle(event))


register_adapter(is_event, _event)


@overload
def kernel(function: Callable[..., Any], /) -> KernelFunction: ...
@overload
def kernel(
    *, preprocess: bool = True, preprocessor: bool = True
) -> Callable[[Callable[..., Any]], KernelFunction]: ...
def kernel(function: Any = None, /, *, preprocess: bool = True, preprocessor: bool = True) -> Any:
    """Mark a function as a GPU kernel, to be launched from a `jit` function.

    With `preprocess=False` its control flow is plain Python's, and so must be static.
    `preprocessor` is another name for that.
    """
    preprocess = preprocess and preprocessor
    if function is None:
        return lambda function: KernelFunction(function, preprocess)
    return KernelFunction(function, preprocess)
