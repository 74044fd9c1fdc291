"""The matrix descriptors of WGMMA and tcgen05: where in shared memory an operand's elements lie."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...hw.spaces import SHARED_START, Space
from ...hw.tensor_map import SwizzleMode
from ..checks.footprint import Footprint, footprint_of_runs
from ..lanes import Bytes
from ..memory.accesses import refuse
from ..memory.shared_memory import SharedMemory
from ..tma.boxes import CHUNK, CHUNK_BYTES, swizzled

if TYPE_CHECKING:
    from ..warp import Warp

_FIELD = 0x3FFF
_DEFINED_BITS = _FIELD | _FIELD << 16 | _FIELD << 32 | 7 << 49 | 3 << 62
_VERSION, _WIDE_ATOMS = 1 << 46, 1 << 61  # These two are tcgen05's.
_SWIZZLES = (SwizzleMode.NONE, SwizzleMode.BYTES_128, SwizzleMode.BYTES_64, SwizzleMode.BYTES_32)


class Placement(NamedTuple):
    """The chunks of an operand: `chunks` are counted from `base`, an address within the CTA.

    `transposed_type` is that of the elements of an MN-major operand.
    """

    base: int
    footprint: Footprint
    chunks: Any
    transposed_type: str | None

    def address_in(self, shared: SharedMemory) -> int:
        """Return `base` as an address of one CTA's memory."""
        return self.base - SHARED_START + shared.address

    def chunks_in(self, contents: Bytes) -> Any:
        """Return its bytes, given a CTA's shared memory or the shadow bits of that."""
        offset = self.base - SHARED_START
        chunks = contents[offset : offset + self.footprint.span].view(CHUNK).take(self.chunks)
        return chunks.view(np.uint8)

    def rows_of(self, chunks: Bytes) -> Any:
        """Turn those bytes so that K runs along each row."""
        return chunks.view(self.transposed_type).T if self.transposed_type else chunks

    def gather(self, contents: Bytes) -> Any:
        return self.rows_of(self.chunks_in(contents))


class MatrixOperand(NamedTuple):
    """A descriptor, whether it is for an MN-major operand, and the bytes that it has along K."""

    descriptor: int
    is_transposed: bool
    is_tcgen05: bool = False
    element_bytes: int = 2
    row_bytes: int = 32

    @property
    def swizzle(self) -> SwizzleMode:
        if self.is_tcgen05 and self.descriptor >> 61 == 1:
            return SwizzleMode.BYTES_128_ATOM_32
        return _SWIZZLES[self.descriptor >> 62]

    @property
    def fault(self) -> str | None:
        """What is wrong with the descriptor, if anything is."""
        descriptor, swizzle = self.descriptor, self.swizzle
        has_wide_atoms = swizzle is SwizzleMode.BYTES_128_ATOM_32
        defined = _DEFINED_BITS | (_VERSION if self.is_tcgen05 else 0)
        defined |= _WIDE_ATOMS if has_wide_atoms else 0
        if descriptor & ~defined:
            return f"sets the reserved bits {descriptor & ~defined:#x}"
        if self.is_tcgen05 and not descriptor & _VERSION:
            return "lacks bit 46, as a descriptor for WGMMA does"
        if has_wide_atoms != (self.is_transposed and self.element_bytes == 4):
            return "must swizzle 128 bytes in atoms of 32 if, and only if, it is for MN-major tf32"
        if not swizzle:
            return "has a base offset but no swizzle" if descriptor >> 49 & 7 else None
        left = swizzle.span - (descriptor << 4) % swizzle.span
        if not self.is_transposed and left < self.row_bytes:
            return f"starts in the last {left} bytes of a swizzled row of {swizzle.span}"
        return None


def locate_operand(
    warp: Warp, operand: MatrixOperand, first: int, count: int, lane: int = 0
) -> Placement:
    """Return where `count` rows of A, or columns of B, lie from row `first` on, having checked."""
    placement, fault = _place(operand, first, count, lane)
    if fault:
        descriptor = f"{operand.descriptor:#018x}"
        warp.report("matrix-descriptor", f"has the descriptor {descriptor}, which {fault}")
    shared, span = warp.block.shared, placement.footprint.span
    base = placement.address_in(shared)
    if not shared.address <= base <= shared.end - span:
        refuse(warp, Space.SHARED, base, span, False, warp.mask)
    return placement


@lru_cache(maxsize=2048)
def _place(
    operand: MatrixOperand, first: int, count: int, lane: int
) -> tuple[Placement, str | None]:
    descriptor, swizzle, size = operand.descriptor, operand.swizzle, operand.element_bytes
    start, leading, stride = ((descriptor >> shift & _FIELD) << 4 for shift in (0, 16, 32))
    span = swizzle.span if swizzle else CHUNK_BYTES
    if operand.is_transposed:
        k = np.arange(operand.row_bytes // size)[:, None]
        along = np.arange(first * size, (first + count) * size, CHUNK_BYTES)
        along_rows, along_k = (leading, stride) if swizzle else (stride, leading)
        height = 4 if swizzle is SwizzleMode.BYTES_128_ATOM_32 else 8
        offsets = along % span + along // span * along_rows
        offsets = offsets + k % height * span + k // height * along_k
    else:
        row = np.arange(first, first + count)[:, None]
        chunk = np.arange(operand.row_bytes // CHUNK_BYTES)
        offsets = row % 8 * span + row // 8 * stride + chunk * (CHUNK_BYTES if swizzle else leading)
    addresses = swizzled(start + offsets, swizzle, descriptor >> 49 & 7)
    base, footprint = footprint_of_runs(addresses.ravel(), 1 << lane, CHUNK_BYTES)
    transposed_type = f"u{size}" if operand.is_transposed else None
    chunks = (addresses - base) // CHUNK_BYTES
    return Placement(base, footprint, chunks, transposed_type), operand.fault
