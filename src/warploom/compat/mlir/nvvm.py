"""The few operations of the `nvvm` dialect that programs call by themselves."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

from ...cute import Boolean, Pointer, arch
from ...cute.arch.memory import update
from ...cute.arch.operands import word_of
from ...experimental import primitives
from ...frontend.control.branches import only_if
from ...frontend.user_op import public_op
from ...isa.atomic import Atomic
from .ir import SIGNED, UNSIGNED, Type

__all__ = [
    "AtomicOpKind", "CpAsyncBulkTensorGlobalToSharedClusterOp", "CpAsyncBulkTensorLoadMode",
    "MemOrderKind", "MemScopeKind", "ReductionOp", "ReductionType", "ReduxKind",
    "RoundingModeKind", "SharedSpace", "TMALoadMode", "atomicrmw",
    "cp_async_mbarrier_arrive_shared", "elect_sync", "exit", "fmax", "fmin",
    "mbarrier_try_wait_parity_timelimit", "red", "redux_sync",
]  # fmt: skip


class TMALoadMode(Enum):
    """How a tensor map is walked."""

    TILE = "tile"
    IM2COL = "im2col"


CpAsyncBulkTensorLoadMode = TMALoadMode
elect_sync, SharedSpace = arch.elect_sync, arch.SharedSpace

AtomicOpKind = Enum("AtomicOpKind", "AND OR XOR CAS EXCH ADD FADD INC DEC MAX MIN UMAX UMIN")
MemOrderKind = Enum("MemOrderKind", "RELAXED ACQUIRE RELEASE ACQ_REL")
MemScopeKind = Enum("MemScopeKind", "CTA CLUSTER GPU SYS")
ReductionOp = Enum("ReductionOp", "AND OR XOR ADD INC DEC MIN MAX")
ReductionType = Enum("ReductionType", "B32 B64 U32 U64 S32 S64 F32 F64 F16 F16X2 BF16 BF16X2")
ReduxKind = Enum("ReduxKind", "ADD AND MAX MIN OR UMAX UMIN XOR FMIN FMAX")
RoundingModeKind = Enum("RoundingModeKind", "RN RM RP RZ")
AtomicOpKind.__doc__ = "The operations of `atomicrmw`."
MemOrderKind.__doc__ = "PTX's memory orders."
MemScopeKind.__doc__ = "PTX's scopes, which say what threads a memory order holds for."
ReductionOp.__doc__ = "How PTX's `red` combines a value with memory."
ReductionType.__doc__ = "The types of the elements that `red` combines."
ReduxKind.__doc__ = "The operations of `redux_sync`."
RoundingModeKind.__doc__ = "Rounding to nearest, down, up and towards zero."


def _inferring(function: Callable[..., Any]) -> Callable[..., Any]:
    """Programs for CUDA 12 give the type of the result too, first or as `res`."""

    @functools.wraps(function)
    def call(*args: Any, res: Any = None, **kwargs: Any) -> Any:
        return function(*(args[1:] if args and isinstance(args[0], Type) else args), **kwargs)

    return public_op(call)


@_inferring
def fmax(a: Any, b: Any, *, c: Any = None, **modifiers: bool) -> Any:
    """Return the greatest of two or three floats, as `cute.arch.fmax` does."""
    greater = arch.fmax(a, b, **modifiers)
    return greater if c is None else arch.fmax(greater, c, **modifiers)


@_inferring
def fmin(a: Any, b: Any, *, c: Any = None, **modifiers: bool) -> Any:
    """Return the least of two or three floats, as `cute.arch.fmin` does."""
    lesser = arch.fmin(a, b, **modifiers)
    return lesser if c is None else arch.fmin(lesser, c, **modifiers)


@public_op
def calc_packed_f32x2_op(
    src_a: Any, src_b: Any, src_c: Any, calc_func: Callable[..., Any], **modifiers: Any
) -> Any:
    """Apply one of the `*_packed_f32x2` operations to two pairs, or to three."""
    return calc_func(*(pair for pair in (src_a, src_b, src_c) if pair is not None), **modifiers)


def _as_ordered_by(kind: Enum, value: Any) -> Any:
    """The operation says whether an integer's bits are signed."""
    if kind.name in ("MAX", "MIN") and type(value).is_integer:
        return SIGNED[value.width](value)
    return UNSIGNED[value.width](value) if kind.name in ("UMAX", "UMIN", "INC", "DEC") else value


@_inferring
def atomicrmw(
    op: Enum, ptr: Pointer, a: Any, *, b: Any = None, mem_order: Any = None, syncscope: Any = None
) -> Any:
    """Combine `a` with memory and return what was there. `CAS` stores `a` if it finds `b`."""
    values = [b, a] if op.name == "CAS" else [_as_ordered_by(op, a)]
    operation = word_of(op).removeprefix("f").removeprefix("u")
    return type(a)(update(Atomic, operation, ptr, values, mem_order, syncscope))


@public_op
def red(
    op: Enum,
    type_: Enum,
    a: Pointer,
    b: Any,
    *,
    mem_order: Any = None,
    mem_scope: Any = None,
    shared_space: Any = None,
) -> None:
    """Combine `b` with the memory at `a`, as `cute.arch.red` does. `a` knows its `shared_space`."""
    arch.red(a, b, op=op, dtype=word_of(type_), sem=mem_order, scope=mem_scope)


@_inferring
def redux_sync(val: Any, kind: Enum, mask_and_clamp: Any, **modifiers: bool) -> Any:
    """Combine a value over the lanes of a mask, as `cute.arch.warp_redux_sync` does."""
    value = _as_ordered_by(kind, val)
    return type(val)(arch.warp_redux_sync(value, kind, mask_and_clamp, **modifiers))


@public_op
def exit() -> None:
    """End this thread."""
    primitives.exit()


@public_op
def cp_async_mbarrier_arrive_shared(addr: Pointer, *, noinc: bool = False) -> None:
    """Have a barrier wait for this thread's earlier `cp.async`s; with `noinc`, as an arrival."""
    primitives.cp_async_mbarrier_arrive(addr, noinc=noinc)


@_inferring
def mbarrier_try_wait_parity_timelimit(addr: Pointer, phase: Any, ticks: Any) -> Boolean:
    """Return whether a barrier's phase has ended, after a short wait. `ticks` is only a hint."""
    return arch.mbarrier_try_wait(addr, phase)


@public_op
def CpAsyncBulkTensorGlobalToSharedClusterOp(
    dstMem: Pointer,
    tmaDescriptor: Pointer,
    coordinates: Sequence[Any],
    mbar: Pointer,
    im2colOffsets: Sequence[Any],
    *,
    multicastMask: Any = None,
    l2CacheHint: Any = None,
    predicate: Any = None,
    mode: TMALoadMode | None = None,
    loadMode: TMALoadMode | None = None,
) -> None:
    """Start a TMA load in each lane where `predicate` holds. `loadMode` is another `mode`."""
    im2col = bool(im2colOffsets) or TMALoadMode.IM2COL in (mode, loadMode)
    # The tensor map has the swizzle, and the instruction takes the address before it.
    destination = Pointer(dstMem.dtype, dstMem.memspace, dstMem.address)
    with only_if(True if predicate is None else predicate):
        primitives.cp_async_bulk_tensor_shared_cluster_global(
            destination,
            tmaDescriptor,
            coordinates,
            mbar,
            im2colOffsets,
            multicast_mask=multicastMask,
            l2_cache_hint=l2CacheHint,
            mode="im2col" if im2col else "tile",
        )
