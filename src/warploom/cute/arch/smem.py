"""Allocating a CTA's shared memory, and finding that of the other CTAs of its cluster."""

from __future__ import annotations

from typing import Any

from ...frontend.numeric import Float32, Int32, Numeric, Scalar, Uint32, to_ir
from ...frontend.user_op import public_op
from ...isa.async_copy import StoreAsync
from ...isa.memory import MapToBlock
from ...isa.special import SpecialRegister
from ..bounds import access
from ..pointer import Pointer
from ..shared import allocate_shared, bytes_for, current_kernel
from ..storage import AddressSpace
from .operands import shared_address


@public_op
def alloc_smem(
    element_type: type[Numeric], size_in_elems: int, alignment: int | None = None
) -> Pointer:
    """Allocate `size_in_elems` elements of shared memory, and return a pointer to them.

    `alignment` is in bytes, and is at least the element's size.
    """
    return allocate_shared(element_type, bytes_for(element_type, size_in_elems), alignment or 1)


@public_op
def get_dyn_smem(element_type: type[Numeric], alignment: int | None = None) -> Pointer:
    """Return a pointer to the shared memory that follows what has been allocated so far.

    The launch's `smem` must cover both, and nothing should be allocated afterwards.
    """
    return alloc_smem(element_type, 0, alignment)


@public_op
def get_dyn_smem_size() -> int:
    """Return how many bytes of shared memory the kernel has allocated so far, as a Python int.

    `dynamic_smem_size` gives the size that the kernel was launched with.
    """
    return current_kernel().shared_bytes


@public_op
def dynamic_smem_size() -> Int32:
    """Return how many bytes of shared memory the CTA was launched with."""
    return Int32.wrap(SpecialRegister("dynamic_smem_size")())


@public_op
def total_smem_size() -> Int32:
    """Return the bytes of shared memory that the CTA has, in whole units of allocation."""
    return Int32.wrap(SpecialRegister("total_smem_size")())


@public_op
def aggr_smem_size() -> Int32:
    """Return `dynamic_smem_size` together with what the system reserves for the CTA."""
    return Int32.wrap(SpecialRegister("aggr_smem_size")())


@public_op
def mapa(ptr: Pointer, cta_rank: Scalar) -> Pointer:
    """Return a pointer to the same address in the shared memory of the cluster's CTA `cta_rank`."""
    unswizzled = Pointer(ptr.dtype, ptr.memspace, ptr.address) if isinstance(ptr, Pointer) else ptr
    address = MapToBlock()(shared_address(unswizzled, "mapa's address"), to_ir(cta_rank, Int32))
    mapped = Pointer(ptr.dtype, AddressSpace.dsmem, Uint32.wrap(address), ptr.swizzle)
    return mapped._within(ptr._bounds)


map_dsmem_ptr = mapa


@public_op
def store_async_dsmem(
    smem_ptr: Pointer, value: Any, mbar_ptr: Pointer, peer_cta_rank: Scalar
) -> None:
    """Store a word, or a tuple of 2 or 4, to the shared memory of CTA `peer_cta_rank` (`st.async`).

    The bytes are counted on the mbarrier `mbar_ptr` there. Both pointers are to this CTA's shared
    memory, and stand for the same addresses in that CTA's.
    """
    values = value if isinstance(value, tuple | list) else [value]
    words = [x.bitcast(Uint32) if isinstance(x, Float32) else Uint32(x) for x in values]
    target, barrier = mapa(smem_ptr, peer_cta_rank), mapa(mbar_ptr, peer_cta_rank)
    operands = target.address_of(), *[word.ir for word in words], barrier.address_of()
    access(StoreAsync(Uint32.ir_type, len(words)), *operands, writes=target)
