"""`Vector`: values that one thread holds, indexed as NumPy's arrays are."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ...frontend.control.parts import is_number
from ...frontend.numeric import Numeric, Scalar, from_ir, is_dynamic
from ...frontend.user_op import public_op
from ...ir import Constant, integer_type
from ...layout import has_underscore, product_each
from ...layout.tuples import wrap
from .. import ssa
from ..broadcast import static_shape


class Vector(ssa.TensorSSA):
    """A `TensorSSA` whose modes are not nested, and which is sliced as NumPy's arrays are.

    In memory, in `to_elements` and for `bitcast`, its last mode is fastest.
    """

    __slots__ = ()

    @public_op
    def __init__(self, value: Any, shape: Any = None, dtype: type[Numeric] | None = None) -> None:
        """Take some numbers, or the elements of a TensorSSA, with the first mode fastest."""
        items = value.elements if isinstance(value, ssa.TensorSSA) else tuple(value)
        if not items:
            raise ValueError("a Vector has at least one element")
        if shape is None:
            shape = value.shape if isinstance(value, Vector) else len(items)
        extents = static_shape(shape)
        flat = product_each(extents) if isinstance(extents, tuple) else (extents,)
        super().__init__(items, flat, dtype)

    @staticmethod
    @public_op
    def from_elements(scalars: Iterable[Scalar], dtype: type[Numeric] | None = None) -> Vector:
        """Return the vector of some numbers, as `dtype` or else as the type of the first."""
        return Vector(scalars, dtype=dtype)

    @public_op
    def to_elements(self) -> tuple[Any, ...]:
        """Return the elements, with the last mode fastest."""
        return tuple([self.elements[place] for place in self._places().ravel()])

    @public_op
    def bitcast(self, dtype: type[Numeric]) -> Vector:
        """Return the same bits as another type. If its width differs, the last extent does."""
        if len(self.shape) == 1:
            return Vector(super().bitcast(dtype))
        return _stacked([self[row].bitcast(dtype) for row in range(len(self))])

    @public_op
    def with_signedness(self, signed: bool | None) -> Vector:
        """Return integers as signed or unsigned ones of the same width. None leaves them."""
        if signed is None or not self.dtype.is_integer or self.dtype.width < 8:
            return self
        return self.bitcast(
            type(from_ir(Constant(integer_type(self.dtype.width, bool(signed)), 0)))
        )

    @public_op
    def reduce(
        self,
        op: Any = "add",
        init_val: Any = None,
        reduction_profile: Any = 0,
        *,
        dim: int | Sequence[int] | None = None,
        acc: Any = None,
    ) -> Any:
        """Combine the elements by "add", "mul", "min" or "max", or by a `cute.ReductionOp`.

        With `dim`, only those modes are combined, and the rest make a Vector. `acc`, like
        `init_val`, is combined with the result.
        """
        known = {str(kind): kind for kind in ssa.ReductionOp}
        if str(op) not in known:
            raise ValueError(f"`op` must be one of {', '.join(known)}, not {op!r}")
        initial, places = init_val if acc is None else acc, self._places()
        if dim is None and initial is None and has_underscore(reduction_profile):
            dim = [mode for mode, each in enumerate(wrap(reduction_profile)) if each is not None]
        if dim is not None and len(modes := np.atleast_1d(dim)) < places.ndim:
            front = np.moveaxis(places, modes, range(len(modes)))
            parts = [self._at(each) for each in front.reshape(-1, *front.shape[len(modes) :])]
            if initial is not None:
                parts.append(self.dtype(initial) if is_number(initial) else initial)
            return reduce(partial(ssa.elementwise, known[str(op)]), parts)
        if initial is not None:
            return super().reduce(known[str(op)], initial, reduction_profile)
        first, *rest = self.elements
        return Vector(rest).reduce(op, first) if rest else first

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, index: Any, *, loc: object = None, ip: object = None) -> Any:  # type: ignore[override]
        parts = index if isinstance(index, tuple) else (index,)
        is_plain = len(parts) == len(self.shape) and not any(
            isinstance(part, slice) or (type(part) is int and part < 0) for part in parts
        )
        if is_plain:
            return super().__getitem__(index)
        if any(map(is_dynamic, parts)):
            raise IndexError("a run-time index into a Vector must pick one element")
        return self._at(self._places()[tuple(x if isinstance(x, slice) else int(x) for x in parts)])

    def _places(self) -> Any:
        """Return an array of this shape, of the place of each element in `elements`."""
        return np.arange(len(self.elements)).reshape(self.shape, order="F")

    def _at(self, places: Any) -> Any:
        picked = [self.elements[place] for place in places.ravel(order="F")]
        return Vector(picked, places.shape) if places.ndim else picked[0]


def _stacked(rows: Sequence[Vector]) -> Vector:
    columns = zip(*[row.elements for row in rows])
    return Vector([number for column in columns for number in column], (len(rows), *rows[0].shape))


@public_op
def full(shape: Any, fill_value: Scalar, dtype: type[Numeric] | None = None) -> Vector:
    """Return a Vector of one value. `shape` is its length, or a sequence of extents."""
    return Vector(ssa.full(shape, fill_value, dtype), shape)


@public_op
def full_like(a: Any, fill_value: Scalar, dtype: type[Numeric] | None = None) -> Vector:
    """Return a Vector of one value, with the shape, and by default the type, of another."""
    filled = ssa.full_like(a, fill_value, dtype)
    return Vector(filled, filled.shape)
