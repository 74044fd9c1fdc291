"""Where elements are stored, and how much room they take."""

from enum import IntEnum
from math import gcd

from ..frontend.numeric import Boolean, Numeric
from ..layout import Swizzle


class AddressSpace(IntEnum):
    """The memory that a pointer points into.

    `gmem` is global memory, `smem` the CTA's shared memory, `dsmem` that of any CTA of the cluster,
    `rmem` registers, and `tmem` Blackwell's tensor memory. A `generic` address may be global or
    shared.
    """

    generic = 0
    gmem = 1
    smem = 3
    rmem = 5
    tmem = 6
    dsmem = 7

    def __str__(self) -> str:
        return self.name


def storage_bits(dtype: type[Numeric]) -> int:
    """Return the bits that an element takes in memory. A Boolean takes a byte."""
    return 8 if dtype is Boolean else dtype.width


def whole_bytes_count(dtype: type[Numeric]) -> int:
    """Return the fewest elements that fill whole bytes: two of 4 bits, four of 6, or else one."""
    return 8 // gcd(storage_bits(dtype), 8)


def swizzle_row(swizzle: Swizzle) -> int:
    """Return the length of the aligned runs of offsets that a swizzle permutes internally."""
    return 1 << swizzle.num_base + swizzle.num_bits + max(-swizzle.num_shift, 0)


def swizzle_period(swizzle: Swizzle) -> int:
    """Return the distance after which a swizzle's pattern repeats."""
    return 1 << swizzle.num_base + swizzle.num_bits + abs(swizzle.num_shift)
