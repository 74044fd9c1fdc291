"""Allocates a kernel's shared memory. The kernel being traced keeps the only record of it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .. import ir
from ..errors import CompileError
from ..frontend.numeric import Numeric, Uint32, is_dynamic
from ..frontend.user_op import public_op
from ..isa.special import SharedBase
from ..layout import ComposedLayout, Swizzle, cosize, is_static, offsets
from .pointer import Pointer, check_alignment, check_dtype
from .storage import AddressSpace, storage_bits, swizzle_row
from .tensor import assigned_name

BASE_ALIGNMENT = 1024


def bytes_for(dtype: type[Numeric], count: Any) -> Any:
    """Return the bytes that `count` elements take, packed."""
    check_dtype(dtype)
    bits = storage_bits(dtype)
    return count * (bits // 8) if bits % 8 == 0 else (count * bits + 7) // 8


def natural_alignment(dtype: type[Numeric]) -> int:
    """Return the alignment that one element needs."""
    size: int = bytes_for(dtype, 1)
    return size


@public_op
def size_in_bytes(dtype: type[Numeric], layout: Any) -> Any:
    """Return the bytes that a tensor of this type and layout spans, or 0 if the layout is None."""
    return 0 if layout is None else bytes_for(dtype, _span(layout))


def _span(layout: Any) -> Any:
    """A swizzle stays within whole rows, but can reach past the end of a partial one."""
    if isinstance(layout, ComposedLayout) and is_static(layout):
        inner, span = layout.inner, cosize(layout.outer)
        if not isinstance(inner, Swizzle) or layout.offset != 0:
            return max(offsets(layout)) + 1
        if span % swizzle_row(inner):
            return max(span, max(offsets(layout)) + 1)
        return span
    return cosize(layout)


def current_kernel() -> ir.Kernel:
    """Return the kernel whose shared memory is being laid out."""
    function = ir.current("shared memory").function
    if not isinstance(function, ir.Kernel):
        raise CompileError(
            "shared memory exists only in a kernel", "allocate it in a @cute.kernel function"
        )
    return function


def _first_fit(kernel: ir.Kernel, size: int, alignment: int) -> int:
    """Return the lowest aligned offset from which `size` bytes have not been handed out."""
    start = 0
    for taken in sorted(kernel.shared_allocations, key=lambda taken: taken.start):
        if start + size <= taken.start:
            break
        start = max(start, taken.stop + -taken.stop % alignment)
    return start


def allocate_shared(
    dtype: type[Numeric],
    size: int,
    alignment: int = 1,
    parts: Iterable[ir.SharedBuffer] | None = None,
    in_padding: bool = False,
) -> Pointer:
    """Return a pointer to `size` new bytes of the CTA's shared memory.

    Reports call the bytes after the variable that the user's line assigns, or after `parts`,
    whose offsets count from the pointer. With `in_padding`, they go between earlier allocations
    if alignment has left room there.
    """
    kernel = current_kernel()
    if is_dynamic(size):
        raise CompileError(
            "the size of a shared memory allocation must be known while compiling",
            "make it a Python int, or an argument annotated as warploom.Constexpr",
        )
    size = int(size)
    if size < 0:
        raise ValueError(f"can't allocate {size} bytes of shared memory")
    check_alignment(alignment)
    if alignment > BASE_ALIGNMENT:
        raise ValueError(f"shared memory aligns to {BASE_ALIGNMENT} bytes at most, not {alignment}")
    alignment = max(alignment, natural_alignment(dtype))
    start = kernel.shared_bytes + -kernel.shared_bytes % alignment
    if in_padding:
        start = min(start, _first_fit(kernel, size, alignment))
    capacity = kernel.target.shared_memory_bytes
    if start + size > capacity:
        raise CompileError(
            f"these {size:,} bytes, after {start:,} already taken, bring shared memory to "
            f"{start + size:,} bytes, but a CTA on {kernel.target} can have {capacity:,}",
            "use fewer stages or smaller tiles",
        )
    kernel.shared_bytes = max(kernel.shared_bytes, start + size)
    kernel.shared_allocations.append(range(start, start + size))
    if parts is None:
        parts = [ir.SharedBuffer(assigned_name(), 0, size)]
    kernel.shared_buffers += [
        part._replace(offset=start + part.offset) for part in parts if part.size
    ]
    address = Uint32.wrap(SharedBase()()) + start
    return Pointer(dtype, AddressSpace.smem, address)._within(ir.Bounds((address.ir,), 0, size))
