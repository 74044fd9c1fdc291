"""The `cute` dialect: a pointer's type, and the cast to one."""

from __future__ import annotations

from typing import NamedTuple

from ...cute.pointer import Pointer, recast_ptr
from ...cute.storage import AddressSpace
from ...frontend.numeric import Numeric
from ...frontend.user_op import public_op
from ...layout import Swizzle

__all__ = ["AddressSpace", "PtrType", "recast_iter"]

_NO_SWIZZLE = Swizzle(0, 4, 3)


class PtrType(NamedTuple):
    """What is known of a pointer while compiling. The swizzle acts on byte addresses."""

    value_type: type[Numeric]
    address_space: AddressSpace
    alignment: int
    swizzle_type: Swizzle = _NO_SWIZZLE

    @staticmethod
    def get(value_type: type[Numeric], address_space: int = 0, alignment: int = 1) -> PtrType:
        """Return the type of a pointer into the `AddressSpace` of this number."""
        return PtrType(value_type, AddressSpace(address_space), alignment)


def type_of(pointer: Pointer) -> PtrType:
    """Return a pointer's type. One with no swizzle has the empty swizzle."""
    swizzle = pointer.swizzle or _NO_SWIZZLE
    return PtrType(pointer.dtype, pointer.memspace, pointer.alignment, swizzle)


@public_op
def recast_iter(result: PtrType, src: Pointer) -> Pointer:
    """Return a pointer to the same place, with another type of element or another swizzle."""
    if result.address_space != src.memspace:
        raise ValueError(f"recast_iter can't move {src} to {result.address_space}")
    return recast_ptr(src, result.swizzle_type, result.value_type)
