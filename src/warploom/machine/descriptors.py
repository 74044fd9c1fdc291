"""The matrix descriptors of WGMMA: where in shared memory an operand's elements lie."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .boxes import CHUNK_BYTES, swizzled
from .footprint import Footprint, footprint_of_runs
from .lanes import Bytes

_FIELD = 0x3FFF
_DEFINED_BITS = _FIELD | _FIELD << 16 | _FIELD << 32 | 7 << 49 | 3 << 62
_SWIZZLE_BITS = (0, 3, 2, 1)
_CHUNK = np.dtype(f"V{CHUNK_BYTES}")


class Placement(NamedTuple):
    """The chunks of an operand: `chunks` are counted from `base`, an address within the block."""

    base: int
    footprint: Footprint
    chunks: Any
    is_transposed: bool

    def gather(self, contents: Bytes, offset: int) -> Any:
        """Return 32 bytes of K for each row, given memory in which `base` lies at `offset`."""
        chunks = contents[offset : offset + self.footprint.span].view(_CHUNK).take(self.chunks)
        return chunks.view(np.uint16).T if self.is_transposed else chunks.view(np.uint8)


class MatrixOperand(NamedTuple):
    """A descriptor, and whether it is for an MN-major operand, which has 16-bit elements."""

    descriptor: int
    is_transposed: bool

    @property
    def fault(self) -> str | None:
        """What is wrong with the descriptor, if anything is."""
        descriptor, bits = self.descriptor, _SWIZZLE_BITS[self.descriptor >> 62]
        if descriptor & ~_DEFINED_BITS:
            return f"sets the reserved bits {descriptor & ~_DEFINED_BITS:#x}"
        if not bits and descriptor >> 49 & 7:
            return "has a base offset but no swizzle"
        if bits and not self.is_transposed and (descriptor + 1) % (1 << bits) == 0:
            return f"starts in the last 16 bytes of a swizzled row of {16 << bits}"
        return None


@lru_cache(maxsize=2048)
def place(operand: MatrixOperand, first: int, count: int) -> Placement:
    """Return where `count` rows of A, or columns of B, lie from row `first` on."""
    descriptor, bits = operand.descriptor, _SWIZZLE_BITS[operand.descriptor >> 62]
    start, leading, stride = ((descriptor >> shift & _FIELD) << 4 for shift in (0, 16, 32))
    span = CHUNK_BYTES << bits
    if operand.is_transposed:
        k, chunk = np.arange(16)[:, None], np.arange(first // 8, (first + count) // 8)
        along_rows, along_k = (leading, stride) if bits else (stride, leading)
        offsets = chunk % (1 << bits) * CHUNK_BYTES + (chunk >> bits) * along_rows
        offsets = offsets + k % 8 * span + k // 8 * along_k
    else:
        row, chunk = np.arange(first, first + count)[:, None], np.arange(2)
        offsets = row % 8 * span + row // 8 * stride + chunk * (CHUNK_BYTES if bits else leading)
    addresses = swizzled(start + offsets, bits, descriptor >> 49 & 7)
    base, footprint = footprint_of_runs(addresses.ravel(), 1, CHUNK_BYTES)
    return Placement(base, footprint, (addresses - base) // CHUNK_BYTES, operand.is_transposed)
