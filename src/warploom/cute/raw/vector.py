"""`Vector`: a flat run of values, held by one thread."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ...frontend.numeric import Numeric, Scalar
from ...frontend.user_op import public_op
from ...layout import size
from .. import ssa
from ..broadcast import static_shape


class Vector(ssa.TensorSSA):
    """A `TensorSSA` of one mode, which has a length and is sliced as a Python tuple is."""

    __slots__ = ()

    @public_op
    def __init__(self, value: Any, shape: Any = None, dtype: type[Numeric] | None = None) -> None:
        """Take the elements of a TensorSSA, in order, or a sequence of numbers."""
        items = tuple(value)
        if not items:
            raise ValueError("a Vector has at least one element")
        extents = static_shape(len(items) if shape is None else shape)
        if isinstance(extents, tuple) and len(extents) != 1:
            raise ValueError(f"a Vector has one mode, not the shape {shape}; see cute.TensorSSA")
        super().__init__(items, (size(extents),), dtype)

    @staticmethod
    @public_op
    def from_elements(elements: Iterable[Scalar], dtype: type[Numeric] | None = None) -> Vector:
        """Return the vector of some numbers, as `dtype` or else as the type of the first."""
        return Vector(elements, dtype=dtype)

    @public_op
    def reduce(self, op: Any, init_val: Any = None, reduction_profile: Any = 0) -> Any:
        """Combine the elements by "add", "mul", "min" or "max", or by a `cute.ReductionOp`."""
        known = {str(kind): kind for kind in ssa.ReductionOp}
        if str(op) not in known:
            raise ValueError(f"`op` must be one of {', '.join(known)}, not {op!r}")
        if init_val is not None:
            return super().reduce(known[str(op)], init_val, reduction_profile)
        return self[1:].reduce(op, self[0]) if len(self) > 1 else self[0]

    def __len__(self) -> int:
        return len(self.elements)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Vector(self.elements[index])
        return (
            self.elements[index] if type(index) is int and index < 0 else super().__getitem__(index)
        )


@public_op
def full(shape: Any, fill_value: Scalar, dtype: type[Numeric] | None = None) -> Vector:
    """Return a Vector of one value. `shape` is its length, alone or in a sequence."""
    return Vector(ssa.full(shape, fill_value, dtype), shape)
