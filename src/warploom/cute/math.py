"""Mathematical functions of numbers, and of each element of a `TensorSSA`.

Floats narrower than Float32 are computed as Float32 and rounded back, and integers become Float32.
Python numbers give a Python number, computed in double precision. By default a result is within
five units in the last place.

- `approx` allows the GPU's special function unit, which has sin, cos, tan, tanh, the exponentials
  and logarithms, roots and division for Float32. Elsewhere it changes nothing.
- `ftz` flushes Float32 subnormals to zero.
- `fastmath` allows both.
- `rounding` is a `RoundingMode`, by default to nearest even.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from enum import Enum, StrEnum
from typing import Any, TypeAlias

from ..frontend.numeric import (
    SCALARS,
    Boolean,
    Float32,
    Float64,
    Int64,
    Numeric,
    dtype_of,
    is_from_python,
    promote,
    select,
    to_ir,
    with_origin,
)
from ..frontend.origins import Origin
from ..frontend.user_op import public_op
from ..ir import BF16, F16, F32, F64, Value
from ..isa.arithmetic import Abs, Fma, Mul, Rem
from ..isa.conversion import RoundToIntegral, convert
from ..isa.floating import CopySign, FloatExtremum, Rounded
from ..isa.functions import Approximate, LibraryCall
from ..isa.logic import Compare
from ..isa.power import Power
from .ssa import TensorSSA, elementwise

__all__ = [
    "RoundingMode", "abs", "absf", "absi", "acos", "acosh", "add", "asin", "asinh", "atan", "atan2",
    "atanh", "cbrt", "ceil", "clamp", "copysign", "cos", "cosh", "div", "erf", "erfc", "exp",
    "exp2", "expm1", "floor", "fma", "fpowi", "ipowi", "isfinite", "isinf", "isnan", "isnormal",
    "log", "log1p", "log2", "log10", "max", "min", "mul", "neg", "pow", "rcp", "rem", "round",
    "roundeven", "rsqrt", "sin", "sincos", "sinh", "sqrt", "sub", "tan", "tanh", "trunc",
]  # fmt: skip

Operand: TypeAlias = Any  # A `Numeric`, a `TensorSSA` or a Python number.
Compute: TypeAlias = Callable[..., Value]


class RoundingMode(StrEnum):
    """The rounding modes of IEEE 754."""

    NEAREST_EVEN = "rn"
    ZERO = "rz"
    UP = "rp"
    DOWN = "rm"


def rounding_of(option: object) -> str:
    """Return PTX's name for a rounding, given as that, as an enumeration's member or as None."""
    if isinstance(option, Enum) and not isinstance(option, RoundingMode):
        option = option.name
    return RoundingMode(str(option or "rn").lower()).value


def _each(function: Callable[..., Any], *operands: Operand) -> Any:
    """Apply a function of `Numeric`s of one type, or of Python numbers as 64-bit constants."""

    def apply(*numbers: Any) -> Any:
        if not all(isinstance(number, SCALARS) for number in numbers):
            given = ", ".join(type(number).__name__ for number in numbers)
            raise TypeError(f"cute.math takes numbers and TensorSSAs, not {given}")
        if not any(isinstance(number, Numeric) for number in numbers):
            wide = Float64 if any(dtype_of(number).is_float for number in numbers) else Int64
            return function(*map(wide, numbers)).value
        typed = sorted(numbers, key=lambda number: not isinstance(number, Numeric))
        dtype = type(typed[0])
        for other in typed[1:]:
            if type(other) is not dtype and (isinstance(other, Numeric) or not dtype.is_float):
                dtype = promote(dtype(0), other)
        result = function(*[n if type(n) is dtype else dtype(n) for n in numbers])
        if type(result) is Float32 and all(map(is_from_python, numbers)):
            return with_origin(result, Origin(numbers, compute=in_double))
        return result

    def in_double(*values: Value) -> Value:
        return to_ir(function(*map(Float64.wrap, values)), Float64)

    if any(isinstance(operand, TensorSSA) for operand in operands):
        return elementwise(apply, *operands)
    return apply(*operands)


def _as_floats(compute: Compute, *numbers: Numeric) -> Any:
    dtype = type(numbers[0])
    working = Float64 if dtype.width == 64 else Float32
    result = compute(*[convert(number.ir, working.ir_type) for number in numbers])
    if result.type is not working.ir_type:
        return Boolean.wrap(result)
    dtype = dtype if dtype.is_float else working
    return dtype.wrap(to_ir(result, dtype))


def _of_floats(compute: Compute, *operands: Operand) -> Any:
    """Apply a function of F32s or of F64s."""
    return _each(functools.partial(_as_floats, compute), *operands)


def _flushing(compute: Compute, ftz: bool) -> Compute:
    def flush(x: Value) -> Value:
        return Rounded(F32, "mul", ftz=True)(x, 1) if x.type is F32 else x

    return (lambda *values: flush(compute(*map(flush, values)))) if ftz else compute


def _unit(function: str) -> Callable[[Value, bool], Value]:
    return lambda x, ftz: Approximate(F32, function, ftz)(x)


def _fast_exp(x: Value, ftz: bool) -> Value:
    return _unit("ex2")(Mul(F32)(x, math.log2(math.e)), ftz)


def _fast_log(base: float) -> Callable[[Value, bool], Value]:
    return lambda x, ftz: Mul(F32)(_unit("lg2")(x, ftz), math.log(2, base))


def _fast_tan(x: Value, ftz: bool) -> Value:
    return Approximate(F32, "div", ftz)(_unit("sin")(x, ftz), _unit("cos")(x, ftz))


def _named(name: str, what: str, function: Callable[..., Any]) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Return {what}."
    return public_op(function)


def _elementary(
    name: str, what: str, fast: Callable[[Value, bool], Value] | None = None
) -> Callable[..., Any]:
    def function(
        x: Operand, fastmath: bool = False, approx: bool = False, ftz: bool = False
    ) -> Any:
        def compute(value: Value) -> Value:
            if not (fast and (fastmath or approx) and value.type is F32):
                return _flushing(LibraryCall(value.type, name), ftz)(value)
            if name == "tanh":  # Its instruction has no ftz, and subnormals cost it nothing.
                return _flushing(lambda v: fast(v, False), ftz)(value)
            return fast(value, bool(fastmath or ftz))

        return _of_floats(compute, x)

    return _named(name, what, function)


sin = _elementary("sin", "the sine of `x` radians", _unit("sin"))
cos = _elementary("cos", "the cosine of `x` radians", _unit("cos"))
tan = _elementary("tan", "the tangent of `x` radians", _fast_tan)
asin = _elementary("asin", "the angle whose sine is `x`")
acos = _elementary("acos", "the angle whose cosine is `x`")
atan = _elementary("atan", "the angle whose tangent is `x`")
sinh = _elementary("sinh", "the hyperbolic sine of `x`")
cosh = _elementary("cosh", "the hyperbolic cosine of `x`")
tanh = _elementary("tanh", "the hyperbolic tangent of `x`; `approx` gives 11 bits", _unit("tanh"))
asinh = _elementary("asinh", "the number whose hyperbolic sine is `x`")
acosh = _elementary("acosh", "the number whose hyperbolic cosine is `x`")
atanh = _elementary("atanh", "the number whose hyperbolic tangent is `x`")
exp = _elementary("exp", "`e ** x`", _fast_exp)
exp2 = _elementary("exp2", "`2 ** x`", _unit("ex2"))
expm1 = _elementary("expm1", "`e ** x - 1`, accurately for small `x`")
log = _elementary("log", "the natural logarithm of `x`", _fast_log(math.e))
log2 = _elementary("log2", "the logarithm of `x` to base 2", _unit("lg2"))
log10 = _elementary("log10", "the logarithm of `x` to base 10", _fast_log(10))
log1p = _elementary("log1p", "`log(1 + x)`, accurately for small `x`")
rsqrt = _elementary("rsqrt", "`1 / sqrt(x)`", _unit("rsqrt"))
cbrt = _elementary("cbrt", "the cube root of `x`")
erf = _elementary("erf", "the error function of `x`")
erfc = _elementary("erfc", "`1 - erf(x)`, accurately for large `x`")


@public_op
def sincos(x: Operand, fastmath: bool = False, approx: bool = False, ftz: bool = False) -> Any:
    """Return the sine and the cosine of `x` radians."""
    return sin(x, fastmath, approx, ftz), cos(x, fastmath, approx, ftz)


@public_op
def atan2(y: Operand, x: Operand, fastmath: bool = False, ftz: bool = False) -> Any:
    """Return the angle of the point (x, y), from -pi to pi."""
    return _of_floats(_flushing(lambda a, b: LibraryCall(a.type, "atan2")(a, b), ftz), y, x)


@public_op
def pow(base: Operand, exponent: Operand, fastmath: bool = False, ftz: bool = False) -> Any:
    """Return `base ** exponent` as a float."""
    return _of_floats(_flushing(lambda a, b: Power(a.type)(a, b), ftz), base, exponent)


fpowi = pow


@public_op
def ipowi(base: Operand, exponent: Operand) -> Any:
    """Return `base ** exponent` for integers, wrapping. A fraction is rounded to zero."""

    def power(square: Any, count: Any) -> Any:
        dtype = type(square)
        if dtype.is_float:
            raise TypeError(f"ipowi takes integers, not {dtype}")
        vanishes = (count < 0) & (square != 1) & (square != -1)
        result = dtype(~vanishes)
        for bit in range(count.ir.high.bit_length() if count.ir.low >= 0 else dtype.width):
            result = dtype(result * (1 + (square - 1) * (count >> bit & 1)))
            square = dtype(square * square)
        return result

    return _each(power, base, exponent)


def _arithmetic(
    operation: str, operands: list[Operand], rounding: object, ftz: bool, approximation: str = ""
) -> Any:
    mode = rounding_of(rounding)
    if approximation and rounding is not None:
        raise ValueError(f"an approximate {operation} has no rounding mode")

    def compute(*values: Value) -> Value:
        type = values[0].type
        if approximation and type is F32:
            return Approximate(F32, approximation, bool(ftz))(*values)
        return Rounded(type, operation, mode, bool(ftz) and type is F32)(*values)

    def apply(*numbers: Any) -> Any:
        dtype = type(numbers[0])
        if dtype.is_integer and operation in _ON_INTEGERS:
            return _ON_INTEGERS[operation](*numbers)
        if dtype.is_float and dtype.width < 32 and mode != "rn":
            raise TypeError(f"{dtype} arithmetic rounds only to nearest")
        if operation == "fma" and dtype.ir_type in (F16, BF16):  # Two roundings could differ.
            return dtype.wrap(Fma(dtype.ir_type)(*[number.ir for number in numbers]))
        return _as_floats(compute, *numbers)

    return _each(apply, *operands)


_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "fma": lambda a, b, c: a * b + c,
}


def _basic(name: str, what: str) -> Callable[..., Any]:
    def function(
        a: Operand, b: Operand, fastmath: bool = False, ftz: bool = False, rounding: Any = None
    ) -> Any:
        return _arithmetic(name, [a, b], rounding, ftz or fastmath)

    return _named(name, f"{what}, rounded as the `RoundingMode` says", function)


def _inverse(name: str, what: str) -> Callable[..., Any]:
    def function(
        x: Operand,
        fastmath: bool = False,
        approx: bool = False,
        ftz: bool = False,
        rounding: Any = None,
    ) -> Any:
        return _arithmetic(name, [x], rounding, ftz or fastmath, name if fastmath or approx else "")

    return _named(name, f"{what}, rounded as the `RoundingMode` says unless `approx`", function)


add = _basic("add", "`a + b`")
sub = _basic("sub", "`a - b`")
mul = _basic("mul", "`a * b`")
sqrt = _inverse("sqrt", "the square root of `x`")
rcp = _inverse("rcp", "`1 / x`")


@public_op
def fma(
    a: Operand,
    b: Operand,
    c: Operand,
    fastmath: bool = False,
    ftz: bool = False,
    rounding: Any = None,
) -> Any:
    """Return `a * b + c`, rounded once as the `RoundingMode` says."""
    return _arithmetic("fma", [a, b, c], rounding, ftz or fastmath)


@public_op
def div(
    a: Operand,
    b: Operand,
    fastmath: bool = False,
    approx: bool = False,
    ftz: bool = False,
    rounding: Any = None,
    full: bool = False,
) -> Any:
    """Return `a / b`, correctly rounded unless an approximation is asked for.

    `approx` is PTX's `div.approx`, which gives zero for a divisor above 2**126. `full` is
    `div.full`, an approximation that holds over the whole range.
    """
    approximation = "div.full" if full else ("div" if fastmath or approx else "")
    return _arithmetic("div", [a, b], rounding, ftz or fastmath, approximation)


@public_op
def rem(a: Operand, b: Operand, fastmath: bool = False) -> Any:
    """Return the remainder with the sign of `a`, as C does."""

    def remainder(x: Any, y: Any) -> Any:
        if type(x).is_integer:
            return x.wrap(Rem(x.ir.type)(x.ir, y.ir))
        return _as_floats(lambda p, q: Rem(p.type)(p, q), x, y)

    return _each(remainder, a, b)


def _whole(name: str, what: str, rounding: str) -> Callable[..., Any]:
    def compute(x: Value) -> Value:
        return (RoundToIntegral(x.type, rounding) if rounding else LibraryCall(x.type, name))(x)

    def function(x: Operand, fastmath: bool = False) -> Any:
        return _each(lambda n: _as_floats(compute, n) if type(n).is_float else n, x)

    return _named(name, f"{what}, in the type of `x`", function)


floor = _whole("floor", "`x` rounded down", "rm")
ceil = _whole("ceil", "`x` rounded up", "rp")
trunc = _whole("trunc", "`x` rounded towards zero", "rz")
roundeven = _whole("roundeven", "the nearest whole number, with ties to even", "rn")
round = _whole("round", "the nearest whole number, with ties away from zero", "")


@public_op
def abs(x: Operand, fastmath: bool = False, ftz: bool = False) -> Any:
    """Return the magnitude of `x`."""
    magnitude = _flushing(lambda value: Abs(value.type)(value), ftz)
    return _each(lambda n: _as_floats(magnitude, n) if type(n).is_float else n.__abs__(), x)


absf = absi = abs


@public_op
def neg(x: Operand, fastmath: bool = False) -> Any:
    """Return `-x`."""
    return _each(lambda number: -number, x)


@public_op
def copysign(mag: Operand, sign: Operand, fastmath: bool = False) -> Any:
    """Return the magnitude of `mag` with the sign of `sign`."""
    return _of_floats(lambda a, b: CopySign(a.type)(a, b), mag, sign)


def _extremum(greater: bool, a: Operand, b: Operand, propagate_nan: bool, ftz: bool) -> Any:
    def compute(x: Value, y: Value) -> Value:
        if x.type is F32:
            return FloatExtremum(F32, greater, bool(propagate_nan), bool(ftz))(x, y)
        result = Float64.wrap(FloatExtremum(F64, greater)(x, y))
        if not propagate_nan:
            return result.ir
        return to_ir(select(isnan(Float64(x)) | isnan(Float64(y)), math.nan, result), Float64)

    def apply(x: Any, y: Any) -> Any:
        if type(x).is_integer:
            return x.maximum(y) if greater else x.minimum(y)
        if x.ir.type in (F16, BF16):
            return x.wrap(FloatExtremum(x.ir.type, greater, bool(propagate_nan))(x.ir, y.ir))
        return _as_floats(compute, x, y)

    return _each(apply, a, b)


@public_op
def max(a: Operand, b: Operand, propagate_nan: bool = False, ftz: bool = False) -> Any:
    """Return the greater of `a` and `b`, with +0 above -0. A NaN loses unless `propagate_nan`."""
    return _extremum(True, a, b, propagate_nan, ftz)


@public_op
def min(a: Operand, b: Operand, propagate_nan: bool = False, ftz: bool = False) -> Any:
    """Return the lesser of `a` and `b`, with -0 below +0. A NaN loses unless `propagate_nan`."""
    return _extremum(False, a, b, propagate_nan, ftz)


@public_op
def clamp(
    x: Operand,
    lo: Operand,
    hi: Operand,
    fastmath: bool = False,
    propagate_nan: bool = True,
    ftz: bool = False,
) -> Any:
    """Return `x` limited to the range from `lo` to `hi`.

    A NaN stays a NaN, or becomes `hi` without `propagate_nan`.
    """
    if propagate_nan:
        return min(max(x, lo, True, ftz), hi, True, ftz)
    return max(lo, min(x, hi, ftz=ftz), ftz=ftz)


def _magnitude_is(relation: str, x: Operand) -> Any:
    return _of_floats(lambda v: Compare(v.type, relation)(Abs(v.type)(v), math.inf), x)


@public_op
def isnan(x: Operand, fastmath: bool = False) -> Any:
    """Return whether `x` is not a number."""
    return _each(lambda number: number != number, x)


@public_op
def isinf(x: Operand, fastmath: bool = False) -> Any:
    """Return whether `x` is infinite."""
    return _magnitude_is("==", x)


@public_op
def isfinite(x: Operand, fastmath: bool = False) -> Any:
    """Return whether `x` is neither infinite nor a NaN."""
    return _magnitude_is("<", x)


@public_op
def isnormal(x: Operand, fastmath: bool = False) -> Any:
    """Return whether `x` is finite, and neither zero nor subnormal in its own type."""

    def test(number: Any) -> Any:
        if type(number).is_integer:
            return number != 0
        least = 2.0 ** (2 - (1 << number.exponent_width - 1))
        wide = number if number.width == 64 else Float32(number)
        return isfinite(wide) & (abs(wide) >= least)

    return _each(test, x)
