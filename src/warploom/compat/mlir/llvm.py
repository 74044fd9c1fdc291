"""The `llvm` dialect: inline assembly, structs and casts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from ... import ir
from ...cute import AddressSpace, Int8, Pointer, TensorSSA, Uint32, Uint64, make_ptr
from ...cute.arch import assembly, clz
from ...frontend.numeric import select
from ...frontend.user_op import public_op
from ...isa.memory import FromGeneric, ToGeneric
from . import vector
from .ir import UNSIGNED, StructType, Type, VectorType, unwrapped

__all__ = [
    "AsmDialect", "PointerType", "StructType", "addrspacecast", "bitcast", "extractvalue",
    "inline_asm", "intr_ctlz", "inttoptr", "mlir_undef", "mlir_zero", "ptrtoint",
]  # fmt: skip


class AsmDialect(IntEnum):
    """The syntax of x86 assembly, which means nothing for PTX."""

    AD_ATT = 0
    AD_Intel = 1


@dataclass(frozen=True)
class PointerType(Type):
    """A pointer into an address space."""

    address_space: int

    @staticmethod
    def get(address_space: int | None = None) -> PointerType:
        return PointerType(AddressSpace(address_space or 0))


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
        return type(in_)(clz(bits))
    step = in_.width
    while step := step // 2:  # A binary search for the highest bit that is set.
        upper = bits >> step
        bits, count = select(upper != 0, upper, bits), select(upper != 0, count - step, count)
    return type(in_)(count - Uint32(bits))


def _in_kernel() -> bool:
    builder = ir.active()
    return builder is not None and isinstance(builder.function, ir.Kernel)
