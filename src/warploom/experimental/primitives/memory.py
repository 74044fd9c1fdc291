"""Single loads, stores and atomic operations, with PTX's modifiers."""

from __future__ import annotations

from typing import Any

from ...cute import AddressSpace, Pointer, arch
from ...cute.arch.fences import SharedSpace
from ...cute.arch.operands import address_of, choice
from ...cute.bounds import access
from ...frontend.numeric import Numeric, Scalar, Uint32, Uint64, as_numeric, to_ir
from ...frontend.user_op import public_op
from ...isa.atomic import Atomic
from .addresses import Address, pointer_to
from .modifiers import AtomicOp, MemOrder, MemScope

_UNSIGNED = (AtomicOp.INC, AtomicOp.DEC, AtomicOp.UMIN, AtomicOp.UMAX)


@public_op
def atomicrmw(
    op: AtomicOp | str,
    ptr: Address,
    a: Scalar,
    b: Scalar | None = None,
    *,
    mem_order: MemOrder | str | None = None,
    syncscope: MemScope | str | None = None,
    space: SharedSpace | str | None = None,
) -> Any:
    """Combine `a` with memory, and return what was there. CAS writes `b` if it finds `a`.

    The access has the type of `a`. By default it is RELAXED, for the scope GPU. `space` says whose
    shared memory a generic pointer points to.
    """
    operation, pointer = choice("op", op, AtomicOp), _in_space(ptr, space)
    if (operation is AtomicOp.CAS) == (b is None):
        raise ValueError(f"CAS takes two values and the other operations one; this is {op}")
    order, scope = _ordering(mem_order, syncscope)
    number = a if isinstance(a, Numeric) else _constant(a, pointer)
    dtype = type(number)
    if dtype.is_float and operation in (AtomicOp.MIN, AtomicOp.MAX) and dtype.width == 32:
        extremum = arch.atomic_fmin if operation is AtomicOp.MIN else arch.atomic_fmax
        return extremum(pointer, number, sem=order, scope=scope)
    if operation in _UNSIGNED and dtype.is_integer and dtype.width >= 32:
        dtype = Uint32 if dtype.width == 32 else Uint64
    where, address = address_of(pointer)
    atomic = Atomic(where, operation.value.lstrip("uf"), dtype.ir_type, order, scope)
    values = [to_ir(value, dtype) for value in (number, b) if value is not None]
    return type(number)(dtype.wrap(access(atomic, address, *values, writes=pointer)))


def _constant(number: Scalar, pointer: Pointer) -> Any:
    """A Python number takes the pointer's type, unless that is too narrow to be meant."""
    fits = pointer.dtype.width >= 16 and (pointer.dtype.is_float or not isinstance(number, float))
    return pointer.dtype(number) if fits else as_numeric(number)


def _ordering(order: MemOrder | str | None, scope: MemScope | str | None) -> tuple[str, str]:
    return (
        choice("mem_order", order or MemOrder.RELAXED, MemOrder).value,
        choice("the scope", scope or MemScope.GPU, MemScope).value,
    )


def _in_space(address: Address, space: SharedSpace | str | None) -> Any:
    pointer = pointer_to(address)
    if space is None:
        return pointer
    is_own = choice("space", space, SharedSpace) is SharedSpace.shared_cta
    return pointer.raw_ptr().tospace(AddressSpace.smem if is_own else AddressSpace.dsmem)
