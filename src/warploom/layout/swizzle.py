"""Swizzles: the XOR permutations that spread shared-memory accesses over the banks."""

from __future__ import annotations

from typing import Any

from ..errors import LayoutError
from .leaf import Leaf, as_leaf, settle
from .value import Render, Value


class Swizzle(Value):
    """XORs one field of `num_bits` bits of an offset into another.

    The lowest `num_base` bits stay as they are. The field that is read lies `num_shift` bits
    above the field that changes, or below it if `num_shift` is negative.
    """

    __slots__ = ("num_base", "num_bits", "num_shift")
    num_bits: int
    num_base: int
    num_shift: int

    def __init__(self, num_bits: int, num_base: int, num_shift: int) -> None:
        parts = {"num_bits": num_bits, "num_base": num_base, "num_shift": num_shift}
        for name, given in parts.items():
            value = as_leaf(given)
            if type(value) is not int:
                raise LayoutError(f"{name} of a swizzle must be static")
            object.__setattr__(self, name, value)
        if self.num_bits < 0 or self.num_base < 0:
            raise LayoutError(f"{self}: num_bits and num_base can't be negative")
        if abs(self.num_shift) < self.num_bits:
            raise LayoutError(f"{self}: the two fields overlap; shift by at least num_bits")

    def __call__(self, offset: Leaf) -> Leaf:
        """Return the swizzled offset."""
        offset = as_leaf(offset)
        if not self.num_bits:
            return offset
        shift = self.num_shift
        field = offset & (((1 << self.num_bits) - 1) << (self.num_base + max(shift, 0)))
        return settle(offset ^ (field >> shift if shift > 0 else field << -shift))

    def _parts(self) -> tuple[Any, ...]:
        return self.num_bits, self.num_base, self.num_shift

    def _text(self, render: Render) -> str:
        return f"S<{self.num_bits},{self.num_base},{self.num_shift}>"


def make_swizzle(b: int, m: int, s: int) -> Swizzle:
    """Return the swizzle of `b` bits, above a base of `m` bits, with a shift of `s`."""
    return Swizzle(b, m, s)
