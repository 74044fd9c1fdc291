"""What the primitives take as an address."""

from __future__ import annotations

from typing import TypeAlias

from ...cute import AddressSpace, Pointer, raw
from ...cute.arch.operands import shared_address
from ...cute.raw import Array
from ...frontend.numeric import Uint32, to_ir
from ...ir import Value
from ..cuda import TensorMap

Address: TypeAlias = Array | Pointer


def pointer_to(address: Address) -> Pointer:
    """Return a pointer as it is, and an array as the pointer to its first element."""
    if isinstance(address, Array):
        return address.data_ptr()
    if not isinstance(address, Pointer):
        hint = "; call its get_ptr()" if isinstance(address, TensorMap) else ""
        raise TypeError(f"expected an Array or a pointer, not {type(address).__name__}{hint}")
    return address


def in_cluster(address: Address, of: str) -> Value:
    """Return the U32 address of something in the shared memory of any CTA of the cluster."""
    return shared_address(pointer_to(address), of)


def in_own_cta(address: Address, of: str) -> Pointer:
    """Return the pointer to something that can't be in another CTA's shared memory."""
    pointer = pointer_to(address)
    if pointer.memspace is AddressSpace.dsmem:
        raise ValueError(f"{of} must be in this CTA's shared memory, not at an address from mapa")
    return pointer


def in_own_shared(address: Address, of: str) -> Value:
    """Return the U32 address of something that must be in this CTA's shared memory."""
    return in_cluster(in_own_cta(address, of), of)


def in_global(address: Address, of: str) -> Value:
    """Return the U64 address of something that must be in global memory."""
    pointer = pointer_to(address)
    if pointer.memspace not in (AddressSpace.gmem, AddressSpace.generic):
        raise ValueError(f"{of} must be in global memory, not in {pointer.memspace}")
    return raw.Pointer(pointer).tospace(AddressSpace.gmem).address_of()


def tensor_map_at(address: Address) -> Value:
    """Return the generic address of a tensor map that the TMA unit reads."""
    pointer = raw.Pointer(pointer_to(address))
    if pointer.memspace not in (AddressSpace.generic, AddressSpace.gmem):
        raise ValueError(f"the TMA unit can't read a tensor map in {pointer.memspace}")
    return pointer.tospace(AddressSpace.generic).address_of()


def in_tmem(address: Address, of: str) -> Value:
    """Return the U32 address of something in tensor memory."""
    pointer = pointer_to(address)
    if pointer.memspace is not AddressSpace.tmem:
        raise ValueError(f"{of} must be in tensor memory, not in {pointer.memspace}")
    return to_ir(pointer.toint(), Uint32)
