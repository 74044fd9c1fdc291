"""The `llvm` dialect: inline assembly, structs, memory and casts."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, IntEnum
from typing import Any

from ... import ir
from ...cute import (
    AddressSpace,
    Int8,
    Pointer,
    TensorSSA,
    Uint32,
    Uint64,
    arch,
    make_ptr,
    recast_ptr,
)
from ...cute.arch import assembly
from ...frontend.numeric import NumericMeta, select
from ...frontend.user_op import public_op
from ...isa.fence import Fence
from ...isa.memory import FromGeneric, ToGeneric
from . import vector
from .ir import UNSIGNED, PointerType, StructType, VectorType, unwrapped

__all__ = [
    "AsmDialect", "AtomicOrdering", "PointerType", "StructType", "addrspacecast", "bitcast",
    "extractelement", "extractvalue", "fence", "getelementptr", "inline_asm", "insertelement",
    "insertvalue", "intr_ctlz", "inttoptr", "load", "mlir_undef", "mlir_zero", "ptrtoint", "store",
]  # fmt: skip


class AsmDialect(IntEnum):
    """The syntax of x86 assembly, which means nothing for PTX."""

    AD_ATT = 0
    AD_Intel = 1


AtomicOrdering = Enum("AtomicOrdering", "acquire release acq_rel seq_cst")
AtomicOrdering.__doc__ = "The memory orders of `fence`."
MLIR_DYNAMIC_INDEX = -(1 << 31)  # Stands for the next run-time index among the constant ones.
_SCOPES = {None: "sys", "": "sys", "device": "gpu", "cluster": "cluster", "block": "cta"}


@public_op
def inline_asm(
    res: Any,
    operands_: Sequence[Any],
    asm_string: str,
    constraints: str,
    *,
    has_side_effects: bool = False,
    is_align_stack: bool = False,
    asm_dialect: AsmDialect | None = None,
) -> Any:
    """Emit PTX, as `cute.arch.inline_asm` does. A struct type gives a tuple of results.

    `is_align_stack` and `asm_dialect` mean nothing for PTX.
    """
    return assembly.inline_asm(
        res.body if isinstance(res, StructType) else res,
        [unwrapped(operand) for operand in operands_],
        asm_string,
        constraints,
        has_side_effects=has_side_effects,
    )


@public_op
def extractvalue(res: Any, container: Any, position: Sequence[int]) -> Any:
    """Return a member of a struct."""
    member = unwrapped(container)
    for index in position:
        member = member[index]
    return member


@public_op
def insertvalue(container: Any, value: Any, position: Sequence[int]) -> Any:
    """Return a struct with a member replaced."""
    (index, *inner), members = position, list(unwrapped(container))
    members[index] = insertvalue(members[index], value, inner) if inner else value
    return tuple(members)


@public_op
def extractelement(vector: TensorSSA, position: Any) -> Any:
    """Return an element of a vector."""
    return vector[position]


@public_op
def insertelement(dest: TensorSSA, value: Any, position: Any) -> TensorSSA:
    """Return a vector with an element replaced."""
    return vector.insert(value, dest, [position])


@public_op
def getelementptr(
    res: PointerType,
    base: Pointer,
    dynamic_indices: Sequence[Any],
    raw_constant_indices: Sequence[int],
    elem_type: Any,
    no_wrap_flags: Any = None,
) -> Pointer:
    """Return a pointer moved on by so many numbers of a type."""
    if len(raw_constant_indices) != 1 or not isinstance(elem_type, NumericMeta):
        raise TypeError(f"getelementptr takes one index into numbers, not into {elem_type}")
    (index,) = raw_constant_indices
    count = dynamic_indices[0] if index == MLIR_DYNAMIC_INDEX else index
    return recast_ptr(base, base.swizzle, elem_type) + count  # type: ignore[arg-type]


@public_op
def load(res: Any, addr: Pointer, *, alignment: int | None = None, volatile_: bool = False) -> Any:
    """Return the number or the vector at an address."""
    return arch.load(addr, res, sem="volatile" if volatile_ else None)


@public_op
def store(
    value: Any, addr: Pointer, *, alignment: int | None = None, volatile_: bool = False
) -> None:
    """Write a number or a vector at an address."""
    arch.store(addr, value, sem="volatile" if volatile_ else None)


@public_op
def fence(ordering: Enum, *, syncscope: str | None = None) -> None:
    """Order this thread's accesses for a "block", a "cluster", the "device" or the system."""
    if syncscope not in _SCOPES:
        raise ValueError(f"`syncscope` is 'block', 'cluster', 'device' or None, not {syncscope!r}")
    Fence(order="sc" if ordering.name == "seq_cst" else "acq_rel", scope=_SCOPES[syncscope])()


@public_op
def bitcast(res: Any, arg: Any) -> Any:
    """Return the bits of a number or a vector as another type of the same size."""
    if isinstance(res, VectorType):
        whole = arg if isinstance(arg, TensorSSA) else TensorSSA([arg], (1,), type(arg))
        return vector.bitcast(res, whole)
    if isinstance(arg, TensorSSA):
        return vector.bitcast(VectorType((1,), res), arg).elements[0]
    return arg.bitcast(res)


@public_op
def ptrtoint(res: Any, arg: Pointer) -> Any:
    """Return a pointer's address."""
    return res(arg.address)


@public_op
def inttoptr(res: PointerType, arg: Any) -> Pointer:
    """Return a pointer to the byte at an address."""
    return make_ptr(Int8, arg, AddressSpace(res.address_space))


@public_op
def addrspacecast(res: PointerType, arg: Pointer) -> Pointer:
    """Return the pointer to the same place, by way of the generic address space."""
    memspace, address = AddressSpace(res.address_space), arg.address.ir
    if memspace == arg.memspace:
        return arg
    if arg.memspace != AddressSpace.generic:
        address = ToGeneric(arg.space)(address)
    cast = Pointer(arg.dtype, memspace, Uint64.wrap(address), arg.swizzle)
    if memspace == AddressSpace.generic:
        return cast
    kind = Uint32 if cast.space.is_shared else Uint64
    return cast._rejoin([kind.wrap(FromGeneric(cast.space)(address))])


@public_op
def mlir_zero(res: Any) -> Any:
    """Return the number, vector, struct or pointer whose bits are all zero."""
    if isinstance(res, VectorType):
        return vector.broadcast(res, 0)
    if isinstance(res, StructType):
        return tuple(map(mlir_zero, res.body))
    return inttoptr(res, 0) if isinstance(res, PointerType) else res(0)


mlir_undef = mlir_zero  # Any value will do.


@public_op
def intr_ctlz(in_: Any, is_zero_poison: bool = False) -> Any:
    """Return how many of the highest bits of an integer are clear, in a kernel or in host code."""
    bits, count = UNSIGNED[in_.width](in_), Uint32(in_.width)
    if _in_kernel() and in_.width >= 32:
        return type(in_)(arch.clz(bits))
    step = in_.width
    while step := step // 2:  # A binary search for the highest bit that is set.
        upper = bits >> step
        bits, count = select(upper != 0, upper, bits), select(upper != 0, count - step, count)
    return type(in_)(count - Uint32(bits))


def _in_kernel() -> bool:
    builder = ir.active()
    return builder is not None and isinstance(builder.function, ir.Kernel)
