"""The numeric types of the language, and their operators.

A `Numeric` wraps one IR value. If that is a constant it also works outside any trace, and as a
Python number. Integers wrap; `//` and `%` round as Python's do. `promotion` chooses the type in
which an operator works, and `lowering` has those that take several instructions.
"""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any, ClassVar, Self, TypeVar

import ml_dtypes
import numpy as np

from .. import ir
from ..errors import CompileError
from ..ir import BF16, F16, F32, F64, PRED, Constant, Number, Value
from ..isa import arithmetic, conversion, debug, division, logic, power
from . import lowering, promotion
from .context import current_trace
from .lowering import binary, in_single, low_nibble
from .origins import Origin, TypedNumber, ancestry, keeps_digits
from .placeholder import Placeholder
from .promotion import INTEGERS, bitwise_type, floor_division_type, quotient_type, shift_type
from .promotion import Scalar as Scalar
from .sizes import is_exact_when_widened

N = TypeVar("N", bound="Numeric")


class Written(Constant):
    """A constant that was given its type by a call such as `Int32(6)`, not worked out."""

    __slots__ = ()


class NumericMeta(type):
    """The class of the numeric types, which are themselves the language's dtypes."""

    width: int
    signed: bool
    _ir_type: ir.Type | None

    def __repr__(cls) -> str:
        return cls.__name__

    @property
    def ir_type(cls) -> ir.Type:
        """The IR type of one value."""
        if cls._ir_type is None:
            raise TypeError(f"{cls} describes stored data only; there is no single {cls} value")
        return cls._ir_type

    @property
    def mlir_type(cls) -> NumericMeta:
        """The type as inline assembly names it, which here is the type itself."""
        return cls

    @property
    def numpy_dtype(cls) -> Any:
        """The NumPy scalar type with the same bits, or None if there is none."""
        if cls in _NIBBLES:
            return _NIBBLES[cls]
        return cls._ir_type and cls._ir_type.dtype.type

    @property
    def bytes(cls) -> int:
        """The bytes that one value takes in memory."""
        return -(-cls.width // 8)

    @property
    def is_integer(cls) -> bool:
        return issubclass(cls, Integer)

    @property
    def is_float(cls) -> bool:
        return issubclass(cls, Float)

    @property
    def zero(cls) -> Any:
        """The type's zero. That of `Float` is a Float32, and that of `Integer` an Int32."""
        return Float32(0) if cls is Float else Int32(0) if cls is Integer else cls(0)

    def is_same_kind(cls, other: NumericMeta) -> bool:
        """Whether both types are integers, or both floats."""
        return cls.is_integer == other.is_integer


def _operator(
    compute: Callable[[Value, Value], Value],
    choose_type: Callable[[Scalar, Scalar], ir.Type] = promotion.arithmetic_type,
) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    """Return the method for a binary operator, and its reflection."""

    def apply(a: Any, b: Any) -> Any:
        if not (isinstance(a, SCALARS) and isinstance(b, SCALARS)):
            return NotImplemented
        return computed(_result_type(choose_type(a, b), a, b), compute, a, b)

    return apply, lambda a, b: apply(b, a)


def _comparison(relation: str) -> Callable[[Any, Any], Any]:
    def compare(a: Numeric, b: Any) -> Any:
        if not isinstance(b, SCALARS):
            # Python would go on to compare identities, and call the two unequal.
            if relation in ("==", "!=") and (
                isinstance(b, numbers.Number) or hasattr(b, "__array__")
            ):
                number = a._known(f"compared with a {type(b).__name__}", "convert that to a number")
                return number == b if relation == "==" else number != b
            return NotImplemented
        result = compare_numbers(a, b)
        if a._origin is not None and is_from_python(b):
            result._origin = Origin((a, b))
        return result

    def compare_numbers(a: Numeric, b: Scalar) -> Boolean:
        dtype = promote(a, b)
        if dtype.is_float:
            dtype = Float32 if dtype.width < 32 else dtype
            if _is_host_code() and not (ancestry(a).has_typed or ancestry(b).has_typed):
                dtype = Float64
        elif not dtype.signed:
            values = to_ir(a, dtype_of(a)), to_ir(b, dtype_of(b))
            return Boolean.wrap(lowering.compare_across_signs(relation, *values, dtype.ir_type))
        return Boolean.wrap(
            logic.Compare(dtype.ir_type, relation)(to_ir(a, dtype), to_ir(b, dtype))
        )

    return compare


class Numeric(TypedNumber, metaclass=NumericMeta):
    """A number of a fixed type, known while tracing or only at run time."""

    __slots__ = ()
    __array_ufunc__ = None  # NumPy scalars on the left defer to our operators.

    signed: ClassVar[bool] = True
    _ir_type: ClassVar[ir.Type | None] = None

    def __init__(self, x: Any = 0, *, loc: object = None, ip: object = None) -> None:
        self.ir, self._origin = to_ir(x, type(self)), None
        if type(x) is int and isinstance(self.ir, Constant):
            self.ir = Written(self.ir.type, self.ir.number)

    @classmethod
    def wrap(cls, value: Value) -> Self:
        """Return the number that an IR value of this type stands for."""
        number = object.__new__(cls)
        number.ir, number._origin = value, None
        return number

    @property
    def dtype(self) -> type[Self]:
        return type(self)

    @property
    def static_value(self) -> Any:
        """The Python number if this is a constant, and None if it is not."""
        return self.ir.number if isinstance(self.ir, Constant) else None

    @property
    def value(self) -> Any:
        """The Python number if this is a constant, and the number itself if it is not."""
        return self.ir.number if isinstance(self.ir, Constant) else self

    def ir_value(self, *, loc: object = None, ip: object = None) -> Self:
        """Return the number itself, which is what inline assembly takes."""
        return self

    def to(self, dtype: Any, *, loc: object = None, ip: object = None) -> Any:
        """Convert to a numeric type, or a constant to `int`, `float` or `bool`."""
        is_ours_or_pythons = isinstance(dtype, type) and not issubclass(dtype, np.generic)
        if not is_ours_or_pythons:
            raise TypeError(f"convert to a numeric type such as warploom.Float32, not {dtype!r}")
        return dtype(self)

    def bitcast(self, dtype: type[N], *, loc: object = None, ip: object = None) -> N:
        """Return the same bits as another type of the same width."""
        if self.width != dtype.width:
            raise TypeError(
                f"{type(self)} and {dtype} differ in width, so one can't be read as the other"
            )
        return from_code(code_of(self), dtype)

    def minimum(self, other: Scalar) -> Any:
        """Return `min(self, other)`."""
        return _extremum(self, other, greater=False)

    def maximum(self, other: Scalar) -> Any:
        """Return `max(self, other)`."""
        return _extremum(self, other, greater=True)

    __add__, __radd__ = _operator(binary(arithmetic.Add))
    __sub__, __rsub__ = _operator(binary(arithmetic.Sub))
    __mul__, __rmul__ = _operator(binary(arithmetic.Mul))
    __truediv__, __rtruediv__ = _operator(in_single(binary(arithmetic.Div)), quotient_type)
    __floordiv__, __rfloordiv__ = _operator(in_single(division.floor_divide), floor_division_type)
    __mod__, __rmod__ = _operator(in_single(division.floor_modulo), floor_division_type)
    __and__, __rand__ = _operator(binary(logic.And), bitwise_type)
    __or__, __ror__ = _operator(binary(logic.Or), bitwise_type)
    __xor__, __rxor__ = _operator(binary(logic.Xor), bitwise_type)
    __lshift__, __rlshift__ = _operator(binary(logic.ShiftLeft), shift_type)
    __rshift__, __rrshift__ = _operator(binary(logic.ShiftRight), shift_type)
    __eq__ = _comparison("==")
    __ne__ = _comparison("!=")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")

    def __divmod__(self, other: Scalar) -> Any:
        return (self // other, self % other) if isinstance(other, SCALARS) else NotImplemented

    def __rdivmod__(self, other: Scalar) -> Any:
        return other // self, other % self

    def __pow__(self, exponent: Scalar) -> Any:
        return _power(self, exponent) if isinstance(exponent, SCALARS) else NotImplemented

    def __rpow__(self, base: Scalar) -> Any:
        return _power(base, self) if isinstance(base, SCALARS) else NotImplemented

    def __pos__(self) -> Self:
        return self

    def _known(self, use: str, hint: str) -> Number:
        if isinstance(self.ir, Constant):
            return self.ir.number
        error = CompileError(f"a run-time {type(self)} can't be {use}", hint)
        # If C code swallows it, Python 3.11 would leave no sign that it was raised.
        frame = sys._getframe()
        raise error.with_traceback(TracebackType(None, frame, frame.f_lasti, frame.f_lineno))

    def __bool__(self) -> bool:
        hint = (
            "if this is a helper, decorate it with @cute.jit, and keep it in a file or a notebook; "
            "NumPy and other libraries can't test run-time values"
        )
        return bool(self._known("tested while compiling", hint))

    def __int__(self) -> int:
        return int(self._known("turned into a Python int", "convert it with .to(Int32)"))

    def __float__(self) -> float:
        hint = (
            "use cute.math in place of math or NumPy, cute.make_rmem_tensor in place of an array, "
            "cute.printf to format it, and .to(Float32) to convert it"
        )
        return float(self._known("turned into a Python float", hint))

    def __hash__(self) -> int:
        return hash(self._known("a key of a dict or set", "compare it with == instead"))

    def __str__(self) -> str:
        if isinstance(self.ir, Constant) and ir.active() is None:
            return str(self.ir.number)
        return "?" if isinstance(self.ir, Constant) else Placeholder("?")

    def __repr__(self) -> str:
        return f"{type(self)}({self.ir.number if isinstance(self.ir, Constant) else '?'})"

    def __format__(self, spec: str) -> str:
        return format(self.ir.number, spec) if spec and isinstance(self.ir, Constant) else str(self)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type[Self], tuple[Number]]:
        return type(self), (self._known("pickled", ""),)


class Integer(Numeric):
    """The base of the integer types."""

    __slots__ = ()

    @property
    def divisibility(self) -> int:
        """A number that is known to divide this one."""
        return self.ir.divisibility or 1 << self.width - 1

    def same_as(self, other: object) -> bool:
        """Whether `other` is certainly the same number."""
        return isinstance(other, Numeric) and self.ir.key == other.ir.key

    def _require(self, condition: Scalar, failure: str) -> None:
        """Have a condition of the layout algebra checked at run time."""
        current_trace().checks.require(to_ir(condition, Boolean), failure)

    def _note_size(self) -> None:
        """Learn that this counts elements, and so must not wrap."""
        self.ir.is_size = True

    def _note_offset(self, shape: object, stride: object, products: Sequence[Any]) -> None:
        """Learn that this is an offset, the sum of `products`: (coordinate, stride, result)."""
        own = [(step, x) for at, step, x in products if x is not at and isinstance(x, Int32)]
        if self.width == 32 and (own or len(products) > 1):
            self.ir.offset = ir.Offset(shape, stride, None)
        elif own:  # Its terms of 32 bits were widened only after they were computed.
            part = ir.Offset(shape, stride, [s for _, s, x in products if isinstance(x, Int32)])
            for _, product in own:
                product.ir.offset = product.ir.offset or part

    def __index__(self) -> int:
        hint = (
            "a run-time loop is a plain `for i in range(n)`, and a run-time index needs a tensor; "
            "for an int, loop with range_constexpr, or annotate the argument as warploom.Constexpr"
        )
        return int(self._known("used where Python needs an int while compiling", hint))

    def __neg__(self) -> Any:
        dtype = Int32 if self.width < 8 else type(self)
        return computed(dtype, binary(arithmetic.Sub), 0, self)

    def __abs__(self) -> Any:
        return self if self.ir.low >= 0 else self.maximum(-self)

    def __invert__(self) -> Self:
        inverted = computed(type(self), logic.Not(self.ir.type), self)
        return self.wrap(low_nibble(inverted.ir)) if self.width == 4 else inverted

    def __floor__(self) -> Self:
        return self

    __ceil__ = __trunc__ = __round__ = __floor__


class Float(Numeric):
    """The base of the floating-point types."""

    __slots__ = ()
    inf: ClassVar[float] = math.inf
    nan: ClassVar[float] = math.nan
    exponent_width: ClassVar[int]
    mantissa_width: ClassVar[int]

    def _whole(self, rounding: str) -> Integer:
        is_exact = type(self) is Float32 and self._origin is not None and _is_host_code()
        value = _double(self) if is_exact else lowering.at_least_single(self.ir)
        whole = conversion.RoundToIntegral(value.type, rounding)(value)
        number = (Int64 if self.width == 64 else Int32)(whole)
        return number if self._origin is None else with_origin(number, Origin([self]))

    def __neg__(self) -> Self:
        return computed(type(self), lowering.sign_change(arithmetic.Neg), self)

    def __abs__(self) -> Self:
        return computed(type(self), lowering.sign_change(arithmetic.Abs), self)

    def __floor__(self) -> Integer:
        return self._whole("rm")

    def __ceil__(self) -> Integer:
        return self._whole("rp")

    def __trunc__(self) -> Integer:
        return self._whole("rz")

    def __round__(self) -> Integer:
        return self._whole("rn")


class Boolean(Integer):
    """A truth value. `~` is its negation; in arithmetic it is an Int32."""

    __slots__ = ()
    width, signed, _ir_type = 1, False, PRED


class Int4(Integer):
    """A signed integer of 4 bits. Two share a byte in memory. In arithmetic it is an Int32."""

    __slots__ = ()
    width, _ir_type = 4, ir.S8  # A value is held sign-extended.


class Int8(Integer):
    """A signed integer of 8 bits."""

    __slots__ = ()
    width, _ir_type = 8, ir.S8


class Int16(Integer):
    """A signed integer of 16 bits."""

    __slots__ = ()
    width, _ir_type = 16, ir.S16


class Int32(Integer):
    """A signed integer of 32 bits, which is what a Python int becomes at run time."""

    __slots__ = ()
    width, _ir_type = 32, ir.S32


class Int64(Integer):
    """A signed integer of 64 bits."""

    __slots__ = ()
    width, _ir_type = 64, ir.S64


class Uint4(Integer):
    """An unsigned integer of 4 bits. Two share a byte in memory. In arithmetic it is an Int32."""

    __slots__ = ()
    width, signed, _ir_type = 4, False, ir.U8


class Uint8(Integer):
    """An unsigned integer of 8 bits."""

    __slots__ = ()
    width, signed, _ir_type = 8, False, ir.U8


class Uint16(Integer):
    """An unsigned integer of 16 bits."""

    __slots__ = ()
    width, signed, _ir_type = 16, False, ir.U16


class Uint32(Integer):
    """An unsigned integer of 32 bits."""

    __slots__ = ()
    width, signed, _ir_type = 32, False, ir.U32


class Uint64(Integer):
    """An unsigned integer of 64 bits."""

    __slots__ = ()
    width, signed, _ir_type = 64, False, ir.U64


class Float4E2M1FN(Float):
    """FP4: the values 0, 0.5, 1, 1.5, 2, 3, 4 and 6, with a sign. Two share a byte."""

    __slots__ = ()
    width, exponent_width, mantissa_width, _ir_type = 4, 2, 1, ir.E2M1


class Float6E2M3FN(Float):
    """FP6 with 2 bits of exponent, up to 7.5. It has no infinity and no NaN."""

    __slots__ = ()
    width, exponent_width, mantissa_width, _ir_type = 6, 2, 3, ir.E2M3


class Float6E3M2FN(Float):
    """FP6 with 3 bits of exponent, up to 28. It has no infinity and no NaN."""

    __slots__ = ()
    width, exponent_width, mantissa_width, _ir_type = 6, 3, 2, ir.E3M2


class Float8E8M0FNU(Float):
    """A power of two. A conversion to it drops the sign and rounds up, so it has no zero."""

    __slots__ = ()
    width, exponent_width, mantissa_width, signed, _ir_type = 8, 8, 0, False, ir.UE8M0


class Float8E4M3FN(Float):
    """FP8 with 4 bits of exponent, up to 448. It has a NaN but no infinity."""

    __slots__ = ()
    width, exponent_width, mantissa_width, _ir_type = 8, 4, 3, ir.E4M3


class Float8E5M2(Float):
    """FP8 with 5 bits of exponent, up to 57344. It has infinities and NaNs."""

    __slots__ = ()
    width, exponent_width, mantissa_width, _ir_type = 8, 5, 2, ir.E5M2


class Float16(Float):
    """IEEE half precision (FP16), up to 65504."""

    __slots__ = ()
    width, exponent_width, mantissa_width, _ir_type = 16, 5, 10, F16


class BFloat16(Float):
    """BF16, which has the range of a Float32 and 7 bits of mantissa."""

    __slots__ = ()
    width, exponent_width, mantissa_width, _ir_type = 16, 8, 7, BF16


class TFloat32(Float):
    """A Float32 of which the tensor cores read ten bits of mantissa."""

    __slots__ = ()
    width, exponent_width, mantissa_width, _ir_type = 32, 8, 10, F32


class Float32(Float):
    """IEEE single precision (FP32), which is what a Python float becomes at run time."""

    __slots__ = ()
    width, exponent_width, mantissa_width, _ir_type = 32, 8, 23, F32


class Float64(Float):
    """IEEE double precision (FP64)."""

    __slots__ = ()
    width, exponent_width, mantissa_width, _ir_type = 64, 11, 52, F64


SCALARS = (Numeric, int, float, np.number, np.bool_)
SCALAR_TYPES: tuple[type[Numeric], ...] = (
    Boolean, Int4, Int8, Int16, Int32, Int64, Uint4, Uint8, Uint16, Uint32, Uint64,
    Float4E2M1FN, Float6E2M3FN, Float6E3M2FN, Float8E8M0FNU,
    Float8E4M3FN, Float8E5M2, Float16, BFloat16, TFloat32, Float32, Float64,
)  # fmt: skip
_NIBBLES: dict[NumericMeta, Any] = {Int4: ml_dtypes.int4, Uint4: ml_dtypes.uint4}
_OF_IR_TYPE = {dtype.ir_type: dtype for dtype in SCALAR_TYPES if dtype not in _NIBBLES}


def from_ir(value: Value) -> Any:
    """Return the `Numeric` for an IR value."""
    return _OF_IR_TYPE[value.type].wrap(value)


def to_ir(x: Any, dtype: type[Numeric]) -> Value:
    """Return the IR value of a number, Python's or ours, converted to `dtype`."""
    if type(x) is dtype:
        return x.ir
    if dtype in _NIBBLES:
        return _to_nibble(x, dtype)
    target = dtype.ir_type
    if isinstance(x, Numeric):
        value = x.ir
        if type(x) is Float32 and x._origin is not None:
            if target is F64 or (not target.is_float and _is_host_code()):
                value = _double(x)
        elif target.bits == 64 and target.is_integer and is_exact_when_widened(value):
            return conversion.widen(value, target)
    elif isinstance(x, Value):
        value = x
    elif isinstance(x, INTEGERS) and not target.is_float:
        return Constant(target, int(x))
    elif isinstance(x, SCALARS):
        value = Constant(F32 if target is F32 else F64, float(x))
    else:
        raise TypeError(f"{dtype} takes a number, not {type(x).__name__}")
    value = conversion.convert(value, target)
    return conversion.RoundToTf32()(value) if dtype is TFloat32 else value


def _to_nibble(x: Any, dtype: type[Numeric]) -> Value:
    """An integer wraps, and a float is truncated and saturates, as for the wider integers."""
    if not isinstance(x, (Value, *SCALARS)):
        raise TypeError(f"{dtype} takes a number, not {type(x).__name__}")
    if not (x.type.is_float if isinstance(x, Value) else dtype_of(x).is_float):
        return low_nibble(to_ir(x, Int8 if dtype.signed else Uint8))
    limits = ml_dtypes.iinfo(dtype.numpy_dtype)
    clamped = Int32(x).maximum(limits.min).minimum(limits.max)
    return conversion.convert(clamped.ir, dtype.ir_type)


def code_of(number: Numeric) -> Value:
    """Return a value that has a number's bits, and zeros above them."""
    return to_ir(number, Uint4) if type(number) is Int4 else number.ir


def from_code(code: Value, dtype: type[N]) -> N:
    """Return the number of a type that has the bits of `code_of` another."""
    value = conversion.bitcast(code, dtype.ir_type)
    return dtype.wrap(low_nibble(value) if dtype is Int4 else value)


def _is_host_code() -> bool:
    """There a double costs nothing, so Python's floats are rounded and compared as doubles."""
    builder = ir.active()
    return builder is not None and not isinstance(builder.function, ir.Kernel)


def is_from_python(x: Scalar) -> bool:
    """Whether a number is Python's own, or stands for one."""
    return not isinstance(x, Numeric) or x._origin is not None


def with_origin(number: N, origin: Origin) -> N:
    """Return the same value, as one that stands for a number of Python."""
    result = number.wrap(number.ir)
    result._origin = origin
    return result


def computed(dtype: type[N], compute: Callable[..., Value], *operands: Scalar) -> N:
    """Return `compute` of numbers, each converted to `dtype`, which is also the result's type."""
    result = dtype.wrap(compute(*[to_ir(operand, dtype) for operand in operands]))
    if all(map(is_from_python, operands)):
        result._origin = Origin(operands, compute=compute)
    return result


def _double(number: Numeric) -> Value:
    """Return a Float32 as an F64, with the digits that Python's floats in it have lost."""
    done: dict[int, Value] = {}
    pending: list[Scalar] = [number]  # An unrolled chain may be too long for recursion.
    is_untyped = not ancestry(number).has_typed  # Then so is each source, which need not be asked.
    while pending:
        x = pending[-1]
        is_exact = type(x) is Float32 and x._origin and (is_untyped or keeps_digits(x))
        origin = x._origin if is_exact else None
        if origin and origin.compute:
            if missing := [source for source in origin.sources if id(source) not in done]:
                pending += missing
                continue
            value = origin.compute(*[done[id(source)] for source in origin.sources])
        elif origin and origin.double:
            value = origin.double()
        else:
            value = to_ir(x.ir if isinstance(x, Numeric) else x, Float64)
        done[id(pending.pop())] = value
    return done[id(number)]


def dtype_of(x: Scalar) -> type[Numeric]:
    """Return a number's type. A Python int is an Int32 if it fits, and a float a Float32."""
    return type(x) if isinstance(x, Numeric) else _OF_IR_TYPE[promotion.type_of(x)]


def as_numeric(x: Scalar) -> Any:
    """Return a Python number as a `Numeric` of its natural type; a `Numeric` is unchanged."""
    return x if isinstance(x, Numeric) else dtype_of(x)(x)


def is_dynamic(x: object) -> bool:
    """Whether `x` is a number that is known only at run time."""
    return isinstance(x, Numeric) and not isinstance(x.ir, Constant)


def promote(a: Scalar, b: Scalar) -> type[Numeric]:
    """Return the type in which arithmetic on two numbers is done."""
    return _result_type(promotion.arithmetic_type(a, b), a, b)


def _result_type(ir_type: ir.Type, a: Scalar, b: Scalar) -> type[Numeric]:
    """An operand whose class derives from the result's, as a descriptor's does, passes it on."""
    dtype = _OF_IR_TYPE[ir_type]
    return type(a) if isinstance(a, dtype) else type(b) if isinstance(b, dtype) else dtype


def select(condition: Scalar, a: Scalar, b: Scalar) -> Any:
    """Return `a` if the condition holds and `b` if not, with both already computed."""
    dtype = dtype_of(a) if dtype_of(a) is dtype_of(b) else promote(a, b)
    return select_as(dtype, to_ir(condition, Boolean), a, b)


def select_as(dtype: type[Numeric], condition: Value, a: Scalar, b: Scalar) -> Numeric:
    """Return `select(condition, a, b)` as a given type."""

    def choose(first: Value, second: Value) -> Value:
        return logic.Select(first.type)(condition, first, second)

    result = dtype.wrap(choose(to_ir(a, dtype), to_ir(b, dtype)))
    if is_from_python(a) or is_from_python(b):
        result._origin = Origin((a, b), is_choice=True, compute=choose)
    return result


def _extremum(a: Numeric, b: Scalar, greater: bool) -> Any:
    dtype = _result_type(promotion.ordered_type(a, b), a, b)
    if dtype.is_integer and all(to_ir(x, dtype_of(x)).low >= dtype.ir_type.low for x in (a, b)):
        return computed(dtype, arithmetic.Extremum(dtype.ir_type, greater), a, b)
    if dtype is Uint32:
        return _extremum(Int64(a), Int64(b), greater)
    if dtype is Uint64 and not greater:  # The lesser may be negative, and so fits an Int64.
        return select_as(Int64, to_ir(b < a, Boolean), b, a)
    return select(b > a if greater else b < a, b, a)  # With a NaN, Python keeps the first.


def _power(base: Scalar, exponent: Scalar) -> Any:
    dtype = promote(base, exponent)
    whole = exponent.value if isinstance(exponent, Numeric) else exponent
    whole = int(whole) if isinstance(whole, INTEGERS) else whole
    if isinstance(whole, int) and whole >= 0 and (dtype.is_integer or whole <= 4):
        return computed(dtype, lambda value: power.whole_power(value, whole), base)
    if dtype.is_integer and not isinstance(whole, int) and not lowering.is_negated(exponent.ir):
        if is_dynamic(base) or int(base) != 2:
            raise CompileError(
                "an integer can't be raised to a run-time power, unless it is 2",
                "convert the base to a float",
            )
        if exponent.ir.low < 0:
            with ir.if_then((exponent < 0).ir):
                debug.Trap("2 ** n is an integer, but n is negative; write 2.0 ** n")()
        return computed(dtype, binary(logic.ShiftLeft), 1, exponent)
    compute = in_single(binary(power.Power))
    return computed(_OF_IR_TYPE[quotient_type(base, exponent)], compute, base, exponent)
