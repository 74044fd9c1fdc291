"""`Pointer.type`, from which libraries read a pointer's swizzle."""

from __future__ import annotations

from typing import NamedTuple

from ..cute.pointer import Pointer
from ..cute.storage import AddressSpace
from ..frontend.numeric import Numeric
from ..layout import Swizzle

_NO_SWIZZLE = Swizzle(0, 4, 3)


class PointerType(NamedTuple):
    """What is known of a pointer while compiling. The swizzle acts on byte addresses."""

    value_type: type[Numeric]
    address_space: AddressSpace
    alignment: int
    swizzle_type: Swizzle


def type_of(pointer: Pointer) -> PointerType:
    """Return a pointer's type. One with no swizzle has the empty swizzle."""
    swizzle = pointer.swizzle or _NO_SWIZZLE
    return PointerType(pointer.dtype, pointer.memspace, pointer.alignment, swizzle)
