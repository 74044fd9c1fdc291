"""Memory without layout algebra: the top-level `Array`, `Pointer` and `Vector`."""

from .array import Array, make_array_view
from .pointer import Pointer, inttoptr
from .swizzle import Swizzle
from .vector import Vector, full, full_like

__all__ = [
    "Array", "Pointer", "Swizzle", "Vector", "full", "full_like", "inttoptr", "make_array_view",
]  # fmt: skip
