"""What float instructions give, worked out on exact fractions."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
from isa.agreement import flush, nearest

from warploom import ir


def rounded(exact, type, rounding, ftz):
    """With `ftz`, a result is flushed if it is tiny after rounding, as IEEE 754 defines that."""
    least = Fraction(float(ml_dtypes.finfo(type.dtype).smallest_normal))
    if ftz and abs(nearest(exact / least, type, rounding)) < 1:
        return -0.0 if exact < 0 else 0.0
    return nearest(exact, type, rounding)


def fused(a, b, c, type, rounding="rn", ftz=False):
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    if exact := Fraction(a) * Fraction(b) + Fraction(c):
        return rounded(exact, type, rounding, ftz)
    negative = [math.copysign(1, a) * math.copysign(1, b) < 0, math.copysign(1, c) < 0]
    return -0.0 if (any if rounding == "rm" else all)(negative) else 0.0


def product(a, b, type, rounding="rn", ftz=False):
    ordinary = a and b and math.isfinite(a) and math.isfinite(b)
    return rounded(Fraction(a) * Fraction(b), type, rounding, ftz) if ordinary else a * b


def quotient(a, b, type, rounding="rn", ftz=False):
    ordinary = a and b and math.isfinite(a) and math.isfinite(b)
    return (
        rounded(Fraction(a) / Fraction(b), type, rounding, ftz) if ordinary else np.float64(a) / b
    )


def root(a, type, rounding="rn"):
    if not 0 < a < math.inf:
        return a if a >= 0 else math.nan
    square = int(Fraction(a) * 4**700)
    whole = math.isqrt(square)
    return nearest((whole + Fraction(whole * whole < square, 2)) / 2**700, type, rounding)


def arithmetic(operation, type, rounding="rn", ftz=False, sat=False, relu=False):
    """Return the function that add, sub, mul, fma, div, rcp or sqrt is, with its modifiers."""
    compute = {
        "add": lambda a, b: fused(a, 1.0, b, type, rounding, ftz),
        "sub": lambda a, b: fused(b, -1.0, a, type, rounding, ftz),
        "mul": lambda a, b: product(a, b, type, rounding, ftz),
        "fma": lambda a, b, c: fused(a, b, c, type, rounding, ftz),
        "div": lambda a, b: quotient(a, b, type, rounding, ftz),
        "rcp": lambda a: quotient(1.0, a, type, rounding, ftz),
        "sqrt": lambda a: root(a, type, rounding),
    }[operation]

    def finished(*operands):
        result = compute(*[flush(x, type) if ftz else x for x in operands])
        if sat:
            return min(result, 1.0) if result > 0 else 0.0
        return 0.0 if relu and result <= 0 else result

    return finished


def extremum(a, b, greater, propagates_nan=False):
    numbers = [x for x in (a, b) if x == x]
    if len(numbers) < 1 + propagates_nan:
        return math.nan
    return (max if greater else min)(numbers, key=lambda x: (x, math.copysign(1, x)))


def whole(x, rounding):
    if not math.isfinite(x):
        return x
    function = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}[rounding]
    return math.copysign(function(x), x)


def converted(x, source, type, rounding="rn"):
    """Return what `cvt` makes of a number. The 8-bit floats saturate."""
    if type.is_integer:
        if x != x:
            return 1 << type.bits - 1 if source is ir.F64 or type.bits == 64 else 0
        return int(min(max(whole(x, rounding), type.low), type.high))
    if source is type:
        return whole(x, rounding)
    return nearest(finite(x, type) if type.bits == 8 else x, type, rounding) if x else float(x)


def finite(x, type):
    most = float(ml_dtypes.finfo(type.dtype).max)
    return math.copysign(most, x) if abs(x) > most else x


def elementary(name):
    """Return a function of the `math` module that gives C's results in place of exceptions."""
    function = {"rsqrt": lambda x: 1 / math.sqrt(x), "rcp": lambda x: 1 / x}.get(name)
    function = function or getattr(math, name)

    def total(*operands):
        try:
            return function(*operands)
        except OverflowError:
            return math.copysign(math.inf, operands[0] if name == "sinh" else 1)
        except ZeroDivisionError:
            return math.copysign(math.inf, operands[0])
        except ValueError:
            x = operands[0]
            if name == "atanh" and abs(x) == 1:
                return x * math.inf
            return -math.inf if name.startswith("log") and x == -(name == "log1p") else math.nan

    return total
