"""Copies into shared memory by threads themselves: from global memory, and from registers."""

from __future__ import annotations

from operator import index
from typing import Any

from ...cute import AddressSpace, arch
from ...cute.arch.operands import choice, word_of
from ...cute.raw import Pointer
from ...frontend.control.parts import is_number
from ...frontend.numeric import Uint32, as_numeric
from ...frontend.user_op import public_op
from ...isa.async_copy import CopyAsync
from ...isa.matrix import StoreByteMatrix, StoreMatrix
from .addresses import Address, in_block, in_own_shared, pointer_to
from .modifiers import MMALayout, StoreShape


@public_op
def cp_async_shared_global(dst: Address, src: Address, size: int, modifier: str) -> None:
    """Start a copy of 4, 8 or 16 bytes. `modifier` is "ca", or for 16 bytes "cg" to bypass L1."""
    source = Pointer(pointer_to(src)).tospace(AddressSpace.gmem)
    destination = in_own_shared(dst, "the destination")
    CopyAsync(index(size), word_of(modifier))(destination, source.address_of())


@public_op
def cp_async_mbarrier_arrive(addr: Address, *, noinc: bool = False) -> None:
    """Make a phase wait for this thread's copies so far; with `noinc`, as a counted arrival."""
    arrive = arch.cp_async_mbarrier_arrive_noinc if noinc else arch.cp_async_mbarrier_arrive
    arrive(in_block(addr, "the mbarrier"))


@public_op
def stmatrix(
    ptr: Address,
    sources: Any,
    layout: MMALayout | str,
    *,
    shape: StoreShape | str | None = None,
) -> None:
    """Store 1, 2 or 4 matrices, of which each lane of the warp has a 32-bit word.

    Lane 8m + r gives the address of the 16 bytes of row r of matrix m.
    """
    numbers = [sources] if is_number(sources) else list(sources)
    words = [as_numeric(number).bitcast(Uint32).ir for number in numbers]
    transposes = choice("layout", layout, MMALayout) is MMALayout.COL
    has_bytes = choice("shape", shape or StoreShape.M8N8, StoreShape) is StoreShape.M16N8
    if has_bytes and not transposes:
        raise ValueError("matrices of the shape M16N8 are always stored with the layout COL")
    store = StoreByteMatrix(len(words)) if has_bytes else StoreMatrix(len(words), transposes)
    store(in_own_shared(ptr, "the destination"), *words)
