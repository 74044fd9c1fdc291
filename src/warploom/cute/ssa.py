"""`TensorSSA`: a tensor of values, held by one thread."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from math import isfinite, lcm
from typing import Any

import numpy as np

from .. import layout as algebra
from ..errors import CompileError
from ..frontend.immutable import Immutable
from ..frontend.numeric import (
    SCALARS,
    BFloat16,
    Boolean,
    Float16,
    Float32,
    Float64,
    Int32,
    Numeric,
    Scalar,
    Uint8,
    as_numeric,
    code_of,
    dtype_of,
    from_code,
    is_dynamic,
    promote,
    select,
)
from ..frontend.user_op import public_op
from ..isa import sub_byte
from ..isa.conversion import pack, unpack
from ..isa.floating import FloatExtremum
from ..isa.registers import declare_array, load_register, store_register
from ..isa.undefined import undefined
from ..layout import Layout, pretty_str
from .broadcast import broadcast_indices, common_shape, static_shape
from .pointer import check_dtype, short_name

_ARITHMETIC_FLOATS = (Float16, BFloat16, Float32, Float64)


class ReductionOp(Enum):
    """How `TensorSSA.reduce` combines two values. `MAX` and `MIN` give NaN if either is NaN."""

    ADD = auto()
    MUL = auto()
    MAX = auto()
    MIN = auto()

    def __str__(self) -> str:
        return self.name.lower()

    def __call__(self, a: Numeric, b: Numeric) -> Any:
        if self in (ReductionOp.ADD, ReductionOp.MUL):
            return a + b if self is ReductionOp.ADD else a * b
        greater = self is ReductionOp.MAX
        if a.dtype is b.dtype and a.dtype in (Float16, BFloat16, Float32):
            return a.wrap(FloatExtremum(a.ir.type, greater, propagates_nan=True)(a.ir, b.ir))
        extremum = a.maximum(b) if greater else a.minimum(b)
        return select(b != b, b, extremum) if a.dtype.is_float else extremum


def _operator(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """Return the method for a binary operator, and its reflection."""

    def apply(a: Any, b: Any) -> Any:
        operands = (TensorSSA, *SCALARS)
        if not (isinstance(a, operands) and isinstance(b, operands)):
            return NotImplemented
        for tensor, number in ((a, b), (b, a)):
            if isinstance(tensor, TensorSSA) and _is_out_of_range(number, tensor.dtype):
                result = elementwise(function, *[_widened(x) for x in (a, b)])
                return result.to(tensor.dtype) if result.dtype.is_float else result
        return elementwise(function, *_literals_adapted(a, b))

    return apply, lambda a, b: apply(b, a)


def _is_out_of_range(number: Any, dtype: type[Numeric]) -> bool:
    """Whether Float16 would turn a Python number into infinity, or lose digits of a small one."""
    if dtype is not Float16 or isinstance(number, TensorSSA | Numeric) or not isfinite(number):
        return False
    limits = np.finfo(np.float16)
    is_normal = float(limits.smallest_normal) <= abs(number) <= float(limits.max)
    return not is_normal and Float16(number).value != number


def _widened(x: Any) -> Any:
    return x.to(Float32) if isinstance(x, TensorSSA) else x


def _literals_adapted(a: Any, b: Any) -> tuple[Any, Any]:
    """A Python number takes the type of the float tensor beside it."""
    return _adapted(a, b), _adapted(b, a)


def _adapted(x: Any, beside: Any) -> Any:
    if isinstance(x, TensorSSA | Numeric):
        return x
    if isinstance(beside, TensorSSA | Numeric) and beside.dtype in _ARITHMETIC_FLOATS:
        return beside.dtype(x)
    return x.item() if isinstance(x, np.generic) else x


class TensorSSA(Immutable):
    """An immutable tensor of values in one thread's registers, as `Tensor.load` returns.

    Its shape is static, and `elements` has the values with the first mode fastest. Operators work
    element by element, with the types that they give for scalars, except that a Python number takes
    a float tensor's type. Modes of extent 1, and missing modes at the end, are broadcast.
    """

    __slots__ = ("dtype", "elements", "shape")
    __array_ufunc__ = None  # NumPy scalars on the left defer to our operators.

    @public_op
    def __init__(self, value: Any, shape: Any, dtype: type[Numeric] | None = None) -> None:
        """Give a shape to a sequence of numbers, or to the elements of another TensorSSA."""
        items = tuple(value)
        self.shape = static_shape(shape)
        if len(items) != algebra.size(self.shape):
            raise ValueError(f"{len(items)} values don't fill the shape {pretty_str(shape)}")
        self.dtype = kind = dtype or (dtype_of(items[0]) if items else value.dtype)
        check_dtype(kind)
        self.elements: tuple[Any, ...] = tuple([x if type(x) is kind else kind(x) for x in items])

    def _split(self) -> tuple[object, tuple[Any, ...]]:
        return (self.shape, self.dtype), self.elements

    def _rejoin(self, parts: Sequence[Any]) -> Any:
        return type(self)(parts, self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"vector<{len(self.elements)}x{short_name(self.dtype)}> o {self.shape}"

    def __bool__(self) -> bool:
        raise CompileError(
            "a TensorSSA has no single truth value", "use cute.where, cute.any_ or cute.all_"
        )

    @property
    def element_type(self) -> type[Numeric]:
        return self.dtype

    @public_op
    def ir_value(self) -> TensorSSA:
        """Return the values as a flat vector."""
        return self.reshape(len(self.elements))

    @public_op
    def numel(self) -> int:
        """Return the number of elements."""
        return len(self.elements)

    @public_op
    def to_elements(self) -> tuple[Any, ...]:
        """Return the elements, with the first mode fastest."""
        return self.elements

    @public_op
    def to(self, dtype: type[Numeric]) -> TensorSSA:
        """Return the elements converted to `dtype`."""
        return self if dtype is self.dtype else type(self)(self.elements, self.shape, dtype)

    @public_op
    def bitcast(self, dtype: type[Numeric]) -> TensorSSA:
        """Return the same bits as another type. If its width differs, the result is flat."""
        check_dtype(dtype)
        old, new = self.dtype.ir_type, dtype.ir_type
        values = [code_of(element) for element in self.elements]
        if self.dtype.width == dtype.width:
            return type(self)([from_code(v, dtype) for v in values], self.shape, dtype)
        if Boolean in (dtype, self.dtype) or len(values) * self.dtype.width % lcm(dtype.width, 8):
            raise TypeError(f"the bits of {self} don't make a whole number of {dtype}")
        if self.dtype.width < 8:
            packed = [Uint8.wrap(byte) for byte in sub_byte.to_bytes(values, self.dtype.width)]
            return type(self)(packed, len(packed), Uint8).bitcast(dtype)
        if dtype.width < 8:
            fields = sub_byte.from_bytes([byte.ir for byte in self.bitcast(Uint8)], dtype.width)
            return type(self)([from_code(field, dtype) for field in fields], len(fields), dtype)
        step = max(new.bits // old.bits, 1)
        words = [pack(values[start : start + step]) for start in range(0, len(values), step)]
        parts = [dtype.wrap(part) for word in words for part in unpack(word, new)]
        return type(self)(parts, len(parts), dtype)

    @public_op
    def reshape(self, shape: Any) -> TensorSSA:
        """Return the same elements, in the same order, in another shape."""
        return TensorSSA(self.elements, shape, self.dtype)

    @public_op
    def broadcast_to(self, target_shape: Any) -> TensorSSA:
        """Repeat the elements along the modes that have extent 1 here, or are missing."""
        shape = static_shape(target_shape)
        return TensorSSA(self._spread(shape), shape, self.dtype)

    @public_op
    def apply_op(self, op: Callable[[Any, Any], Any], other: Any, flip: bool = False) -> Any:
        """Return `op(self, other)` element by element, or with `flip`, `op(other, self)`."""
        forward, reflected = _operator(op)
        return reflected(self, other) if flip else forward(self, other)

    @public_op
    def reduce(self, op: ReductionOp, init_val: Any, reduction_profile: Any) -> Any:
        """Reduce the elements by `op`, starting from `init_val`.

        `reduction_profile` is a coordinate with None for each mode to keep, so `(None, 1)` reduces
        each row of a matrix. A profile without a None, such as 0, gives a scalar. Elements are
        combined as a balanced tree, in this tensor's type or in that of an `init_val` that is
        wider.
        """
        if not isinstance(op, ReductionOp):
            raise TypeError(f"`op` must be a cute.ReductionOp, not {op!r}")
        initial = _adapted(init_val, self)
        dtype = promote(self.dtype(0), _first(initial))
        elements = self.to(dtype).elements
        if not algebra.has_underscore(reduction_profile):
            return op(dtype(initial), _tree(op, elements)) if elements else dtype(initial)
        indices = Layout(self.shape)
        kept = algebra.slice_(indices, reduction_profile)
        folded = algebra.offsets(algebra.dice(indices, reduction_profile))
        results = [
            _tree(op, [elements[start + offset] for offset in folded])
            for start in algebra.offsets(kept)
        ]
        initial = initial.to(dtype) if isinstance(initial, TensorSSA) else dtype(initial)
        return elementwise(op, initial, TensorSSA(results, kept.shape, dtype))

    def __iter__(self) -> Iterator[Any]:
        return iter(self.elements)

    def __getitem__(self, coord: Any, *, loc: object = None, ip: object = None) -> Any:
        """Return an element, or a slice if the coordinate has a None."""
        if type(coord) is int and 0 <= coord < len(self.elements):
            return self.elements[coord]
        if error := _past_the_end(coord, self.shape):
            element = self.dtype.wrap(undefined(self.dtype.ir_type, error))
            if not algebra.has_underscore(coord):
                return element
            shape = algebra.slice_(self.shape, coord)
            return TensorSSA([element] * algebra.size(shape), shape, self.dtype)
        if not algebra.has_underscore(coord):
            return self._gather(Layout(self.shape)(coord), [0])[0]
        kept, start = algebra.slice_and_offset(coord, Layout(self.shape))
        return TensorSSA(self._gather(start, algebra.offsets(kept)), kept.shape, self.dtype)

    def __setitem__(self, coord: Any, value: Any, *, loc: object = None, ip: object = None) -> None:
        raise CompileError(
            "a TensorSSA is a value, so its elements can't be assigned",
            "store it to a tensor from cute.make_rmem_tensor, and assign to that",
        )

    def _gather(self, start: Scalar, offsets: Sequence[int]) -> list[Any]:
        """A run-time index goes through a register array, so that its loop is unrolled."""
        if not is_dynamic(start):
            return [self.elements[(int(start) + at) % len(self.elements)] for at in offsets]
        type = self.dtype.ir_type
        array = declare_array(type, len(self.elements))
        for index, element in enumerate(self.elements):
            store_register(array, index * type.bytes, element.ir)
        places = [Int32((start + at) * type.bytes).ir for at in offsets]
        return [self.dtype.wrap(load_register(array, place, type)) for place in places]

    def _spread(self, shape: Any) -> Sequence[Any]:
        if shape == self.shape:
            return self.elements
        return [self.elements[index] for index in broadcast_indices(self.shape, shape)]

    __add__, __radd__ = _operator(operator.add)
    __sub__, __rsub__ = _operator(operator.sub)
    __mul__, __rmul__ = _operator(operator.mul)
    __truediv__, __rtruediv__ = _operator(operator.truediv)
    __floordiv__, __rfloordiv__ = _operator(operator.floordiv)
    __mod__, __rmod__ = _operator(operator.mod)
    __pow__, __rpow__ = _operator(operator.pow)
    __and__, __rand__ = _operator(operator.and_)
    __or__, __ror__ = _operator(operator.or_)
    __xor__, __rxor__ = _operator(operator.xor)
    __lshift__, __rlshift__ = _operator(operator.lshift)
    __rshift__, __rrshift__ = _operator(operator.rshift)
    __lt__, __gt__ = _operator(operator.lt)
    __le__, __ge__ = _operator(operator.le)
    __eq__, _ = _operator(operator.eq)
    __ne__, _ = _operator(operator.ne)
    __hash__ = object.__hash__
    del _

    def __pos__(self) -> TensorSSA:
        return self

    def __neg__(self) -> Any:
        return elementwise(operator.neg, self)

    def __abs__(self) -> Any:
        return elementwise(abs, self)

    def __invert__(self) -> Any:
        return elementwise(operator.invert, self)


def _first(x: Any) -> Any:
    return x.dtype(0) if isinstance(x, TensorSSA) else x


def _tree(combine: Callable[[Any, Any], Any], values: Sequence[Any]) -> Any:
    """A tree's chain of dependent instructions is short, and so is its rounding error."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    return combine(_tree(combine, values[:half]), _tree(combine, values[half:]))


def elementwise(function: Callable[..., Any], *operands: Any) -> Any:
    """Call a function of scalars at each element of the TensorSSAs among `operands`, broadcast.

    Other operands go to every call. If there is no TensorSSA, there is just one call.
    """
    tensors = [operand for operand in operands if isinstance(operand, TensorSSA)]
    if not tensors:
        return function(*operands)
    shape = tensors[0].shape
    for tensor in tensors[1:]:
        shape = common_shape(shape, tensor.shape)
    count = algebra.size(shape)
    columns = [x._spread(shape) if isinstance(x, TensorSSA) else [x] * count for x in operands]
    results = list(map(function, *columns))
    kind = type(tensors[0]) if len(set(map(type, tensors))) == 1 else TensorSSA
    return kind(results, shape, None if results else tensors[0].dtype)


@public_op
def where(cond: Any, x: Any, y: Any) -> Any:
    """Return `x` where `cond` holds and `y` elsewhere. Each is a TensorSSA or a scalar."""
    for operand in (cond, x, y):
        if not isinstance(operand, (TensorSSA, *SCALARS)):
            raise TypeError(f"where takes TensorSSAs and numbers, not {type(operand).__name__}")
    return elementwise(select, cond, *_literals_adapted(x, y))


@public_op
def full(shape: Any, fill_value: Scalar, dtype: type[Numeric] | None = None) -> TensorSSA:
    """Return a TensorSSA of this shape filled with `fill_value`, by default in its own type."""
    value = dtype(fill_value) if dtype else as_numeric(fill_value)
    return TensorSSA([value] * algebra.size(static_shape(shape)), shape, value.dtype)


@public_op
def full_like(a: Any, fill_value: Scalar, dtype: type[Numeric] | None = None) -> TensorSSA:
    """Return a TensorSSA of `fill_value`, with the shape and by default the type of `a`."""
    if not (hasattr(a, "shape") and hasattr(a, "element_type")):
        raise TypeError(f"expected a tensor or a TensorSSA, not {type(a).__name__}")
    return full(a.shape, fill_value, dtype or a.element_type)


@public_op
def zeros_like(a: Any, dtype: type[Numeric] | None = None) -> TensorSSA:
    """Return a TensorSSA of zeros, with the shape and by default the type of `a`."""
    return full_like(a, 0, dtype)


@public_op
def ones_like(a: Any, dtype: type[Numeric] | None = None) -> TensorSSA:
    """Return a TensorSSA of ones, with the shape and by default the type of `a`."""
    return full_like(a, 1, dtype)


@public_op
def empty_like(a: Any, dtype: type[Numeric] | None = None) -> TensorSSA:
    """Return a TensorSSA of unspecified values, with the shape and by default the type of `a`."""
    return full_like(a, 0, dtype)


@public_op
def any_(x: TensorSSA) -> Boolean:
    """Return whether any element of a TensorSSA is nonzero."""
    return Boolean(_tree(operator.or_, [False, *map(Boolean, x)]))


@public_op
def all_(x: TensorSSA) -> Boolean:
    """Return whether every element of a TensorSSA is nonzero."""
    return Boolean(_tree(operator.and_, [True, *map(Boolean, x)]))


def _past_the_end(coord: Any, shape: Any) -> IndexError | None:
    """Return the error of a constant index that is outside its mode."""
    if isinstance(coord, tuple | list):
        modes = shape if isinstance(shape, tuple) else (shape,)
        return next(filter(None, map(_past_the_end, coord, modes)), None)
    if coord is None or is_dynamic(coord) or 0 <= coord < algebra.size(shape):
        return None
    return IndexError(f"index {coord!r} is outside a mode of extent {pretty_str(shape)}")
