"""Handing out a block's shared memory, and finding that of the other blocks of its cluster."""

from __future__ import annotations

from operator import index

from ... import ir
from ...errors import CompileError
from ...frontend.numeric import Int8, Int32, Numeric, Scalar, Uint32, to_ir
from ...frontend.user_op import public_op
from ...isa.arithmetic import Add
from ...isa.memory import MapToBlock
from ...isa.special import SharedBase, SpecialRegister
from ..pointer import AddressSpace, Pointer, check_alignment, check_dtype, storage_bits
from .operands import shared_address

_BASE_ALIGNMENT = 1024


def _kernel() -> ir.Kernel:
    function = ir.current("shared memory").function
    if not isinstance(function, ir.Kernel):
        raise CompileError(
            "shared memory exists only in a kernel", "allocate it in a @cute.kernel function"
        )
    return function


def reserve_shared(size: int, alignment: int, name: str = "") -> Pointer:
    """Return an Int8 pointer to the next `size` bytes of the kernel's shared memory.

    Every allocator takes its memory from here. The simulator's reports call it by `name`.
    """
    check_alignment(alignment)
    if alignment > _BASE_ALIGNMENT:
        raise ValueError(f"shared memory is aligned to at most 1024 bytes, not {alignment}")
    if size < 0:
        raise ValueError(f"can't allocate {size} bytes of shared memory")
    kernel = _kernel()
    offset = -(-kernel.shared_bytes // alignment) * alignment
    kernel.shared_bytes = offset + size
    if size:
        kernel.shared_buffers.append(ir.SharedBuffer(name, offset, size))
    return Pointer(Int8, AddressSpace.smem, Uint32.wrap(Add(ir.U32)(SharedBase()(), offset)))


@public_op
def alloc_smem(
    element_type: type[Numeric], size_in_elems: int, alignment: int | None = None
) -> Pointer:
    """Return a pointer to new shared memory, aligned to `alignment` bytes or to an element."""
    check_dtype(element_type)
    bits = storage_bits(element_type)
    size = -(-index(size_in_elems) * bits // 8)
    start = reserve_shared(size, alignment or max(bits // 8, 1))
    return Pointer(element_type, AddressSpace.smem, start.address)


@public_op
def get_dyn_smem(element_type: type[Numeric], alignment: int | None = None) -> Pointer:
    """Return a pointer to the shared memory that follows what has been allocated so far.

    The launch's `smem` must cover both, and nothing should be allocated afterwards.
    """
    return alloc_smem(element_type, 0, alignment)


@public_op
def get_dyn_smem_size() -> int:
    """Return how many bytes of shared memory the kernel has allocated so far."""
    return _kernel().shared_bytes


@public_op
def dynamic_smem_size() -> Int32:
    """Return how many bytes of shared memory the block was launched with."""
    return Int32.wrap(SpecialRegister("dynamic_smem_size")())


@public_op
def mapa(ptr: Pointer, cta_rank: Scalar) -> Pointer:
    """Return a pointer to the same place in the shared memory of the cluster's block `cta_rank`."""
    unswizzled = Pointer(ptr.dtype, ptr.memspace, ptr.address) if isinstance(ptr, Pointer) else ptr
    address = MapToBlock()(shared_address(unswizzled, "mapa's address"), to_ir(cta_rank, Int32))
    return Pointer(ptr.dtype, AddressSpace.dsmem, Uint32.wrap(address), ptr.swizzle)


map_dsmem_ptr = mapa
