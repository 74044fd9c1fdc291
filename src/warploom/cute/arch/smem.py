"""Handing out a block's shared memory, and finding that of the other blocks of its cluster."""

from __future__ import annotations

from ...frontend.numeric import Int32, Numeric, Scalar, Uint32, to_ir
from ...frontend.user_op import public_op
from ...isa.memory import MapToBlock
from ...isa.special import SpecialRegister
from ..pointer import Pointer
from ..shared import allocate_shared, bytes_for, current_kernel
from ..storage import AddressSpace
from .operands import shared_address


@public_op
def alloc_smem(
    element_type: type[Numeric], size_in_elems: int, alignment: int | None = None
) -> Pointer:
    """Return a pointer to new shared memory, aligned to `alignment` bytes or to an element."""
    return allocate_shared(element_type, bytes_for(element_type, size_in_elems), alignment or 1)


@public_op
def get_dyn_smem(element_type: type[Numeric], alignment: int | None = None) -> Pointer:
    """Return a pointer to the shared memory that follows what has been allocated so far.

    The launch's `smem` must cover both, and nothing should be allocated afterwards.
    """
    return alloc_smem(element_type, 0, alignment)


@public_op
def get_dyn_smem_size() -> int:
    """Return how many bytes of shared memory the kernel has allocated so far."""
    return current_kernel().shared_bytes


@public_op
def dynamic_smem_size() -> Int32:
    """Return how many bytes of shared memory the block was launched with."""
    return Int32.wrap(SpecialRegister("dynamic_smem_size")())


@public_op
def mapa(ptr: Pointer, cta_rank: Scalar) -> Pointer:
    """Return a pointer to the same place in the shared memory of the cluster's block `cta_rank`."""
    unswizzled = Pointer(ptr.dtype, ptr.memspace, ptr.address) if isinstance(ptr, Pointer) else ptr
    address = MapToBlock()(shared_address(unswizzled, "mapa's address"), to_ir(cta_rank, Int32))
    mapped = Pointer(ptr.dtype, AddressSpace.dsmem, Uint32.wrap(address), ptr.swizzle)
    return mapped._within(ptr._bounds)


map_dsmem_ptr = mapa
