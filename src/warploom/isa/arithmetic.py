"""Addition, multiplication, division and extrema of integers and floats.

Integers wrap. The simplifier never folds constants whose exact result would wrap, so a tree of
`Add`, `Sub` and `Mul` still tells what Python would have computed; `widen` relies on that.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from math import gcd
from typing import Any, ClassVar

import numpy as np

from ..ir import BF16, F16, F32, U32, Constant, Effect, Facts, Number, Type, Value
from ..machine import Warp
from ..machine.checks.undefined import Source, Undefined, whole_shadow
from ..machine.lanes import mask_of
from .instruction import Lanes, Pure, Text
from .rounding import fused


def made_by(value: Value, kind: type) -> tuple[Value, ...]:
    """Return the operands of the op that made `value` if it is a `kind`, else nothing."""
    op = value.op
    return op.operands if op is not None and type(op.operation) is kind else ()


def split_constant(value: Value, kind: type) -> tuple[Value, int] | None:
    """Return x and c if `value` is `kind(x, c)` for an integer constant c."""
    operands = made_by(value, kind)
    if operands and isinstance(operands[1], Constant):
        return operands[0], operands[1].low
    return None


@dataclass(frozen=True)
class Unary(Pure):
    """An instruction whose operand and result have one type."""

    type: Type

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (self.type,)

    @property
    def result_types(self) -> tuple[Type, ...]:
        return (self.type,)


@dataclass(frozen=True)
class Binary(Unary):
    """An instruction whose two operands and result have one type."""

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (self.type, self.type)


@dataclass(frozen=True)
class Operator(Binary):
    """An instruction that C++, Python and NumPy all spell as one operator."""

    symbol: ClassVar[str]
    function: ClassVar[Callable[[Any, Any], Any]]

    def cuda(self, a: Text, b: Text) -> str | None:
        if self.type in (F16, BF16):
            return None
        # C++ would multiply two 16-bit numbers as `int`, which must not overflow.
        widened = "(u32)" if self.type.bits == 16 else ""
        return f"{widened}{a} {self.symbol} {b}"

    def evaluate(self, a: Lanes, b: Lanes) -> Lanes:
        return type(self).function(a, b)

    def fold(self, a: Number, b: Number) -> Number | None:
        if self.type.is_float:
            return super().fold(a, b)
        return self.type.nearest(type(self).function(a, b))


def _bfloat16_fma(d: str, a: str, b: str, c: str, constant: int) -> str:
    """Before sm_90 the only bfloat16 arithmetic is `fma`; `k` makes a sum or product of it."""
    return f".reg .b16 k; mov.b16 k, {constant:#x}; fma.rn.bf16 {d}, {a}, {b}, {c};"


@dataclass(frozen=True)
class Add(Operator):
    symbol = "+"
    function = operator.add

    def ptx(self, d: str, a: str, b: str) -> str:
        if self.type is BF16:
            return _bfloat16_fma(d, a, "k", b, BF16.encode(1.0))
        return f"add.rn.f16 {d}, {a}, {b};"

    def facts(self, a: Value, b: Value) -> Facts:
        return Facts(gcd(a.divisibility, b.divisibility), a.low + b.low, a.high + b.high)

    def simplify(self, a: Value, b: Value) -> Value | None:
        if self.type.is_float:
            return None
        if isinstance(a, Constant):
            return self(b, a)
        # Constants move outwards, where they become the offsets of loads and stores.
        left, right = split_constant(a, Add), split_constant(b, Add)
        if isinstance(b, Constant):
            if b.number == 0:
                return a
            if left and self.type.holds(left[1] + b.low):
                return self(left[0], left[1] + b.low)
        elif left and not (right and not self.type.holds(left[1] + right[1])):
            return self(self(left[0], b), left[1])
        elif right and not left:
            return self(self(a, right[0]), right[1])
        return None


@dataclass(frozen=True)
class Sub(Operator):
    symbol = "-"
    function = operator.sub

    def ptx(self, d: str, a: str, b: str) -> str:
        if self.type is BF16:
            return _bfloat16_fma(d, b, "k", a, BF16.encode(-1.0))
        return f"sub.rn.f16 {d}, {a}, {b};"

    def facts(self, a: Value, b: Value) -> Facts:
        if a is b:
            return Facts(0, 0, 0)
        return Facts(gcd(a.divisibility, b.divisibility), a.low - b.high, a.high - b.low)

    def simplify(self, a: Value, b: Value) -> Value | None:
        if self.type.is_integer and isinstance(b, Constant) and self.type.holds(-b.low):
            return Add(self.type)(a, -b.low)
        return None


@dataclass(frozen=True)
class Mul(Operator):
    symbol = "*"
    function = operator.mul

    def ptx(self, d: str, a: str, b: str) -> str:
        if self.type is BF16:
            return _bfloat16_fma(d, a, b, "k", BF16.encode(-0.0))
        return f"mul.rn.f16 {d}, {a}, {b};"

    def facts(self, a: Value, b: Value) -> Facts:
        corners = (a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high)
        return Facts(a.divisibility * b.divisibility, min(corners), max(corners))

    def simplify(self, a: Value, b: Value) -> Value | None:
        if self.type.is_float:
            return None
        if isinstance(a, Constant):
            return self(b, a)
        if not isinstance(b, Constant):
            return None
        if b.number == 1:
            return a
        if (product := split_constant(a, Mul)) and self.type.holds(product[1] * b.low):
            return self(product[0], product[1] * b.low)
        if (total := split_constant(a, Add)) and self.type.holds(total[1] * b.low):
            return Add(self.type)(self(total[0], b), total[1] * b.low)
        return None


@dataclass(frozen=True)
class MulHigh(Binary):
    """The upper half of the product of two integers of at most 32 bits."""

    def ptx(self, d: str, a: str, b: str) -> str:
        return f"mul.hi.{self.type} {d}, {a}, {b};"

    def evaluate(self, a: Lanes, b: Lanes) -> Lanes:
        wide = np.uint64 if self.type is U32 else np.int64
        return (a.astype(wide) * b.astype(wide) >> wide(self.type.bits)).astype(self.type.dtype)

    def facts(self, a: Value, b: Value) -> Facts:
        _, low, high = Mul(self.type).facts(a, b)
        return Facts(1, low >> self.type.bits, high >> self.type.bits)


@dataclass(frozen=True)
class Division(Binary):
    """What quotient and remainder share: an integer divisor must not be zero."""

    only_computes = True

    @property
    def effect(self) -> Effect:
        return Effect.PURE if self.type.is_float else Effect.PARTIAL

    def execute(self, warp: Warp, a: Lanes, b: Lanes) -> Lanes:
        result = self.evaluate(a, b)
        if self.type.is_float or not (warp.mask & mask_of(b == 0) and warp.device.check):
            return result
        # A GPU doesn't trap, and real kernels compute such a result only to discard it.
        source = Source(warp.site, rule="division-by-zero")
        return Undefined(result, whole_shadow(b == 0, result.dtype), source)

    def spell(self, a: Text, symbol: str, b: Text) -> str:
        is_natural = a.value.low >= 0 and b.value.low >= 0
        dividend, divisor = (a, b) if is_natural else (a.signed, b.signed)
        if self.type.is_integer and b.value.low <= 0 <= b.value.high:
            # From a plain division the compiler infers that `b` is not 0, and drops code for that.
            divisor = f"({b} ? {divisor} : 1)"
        return f"{dividend} {symbol} {divisor}"


@dataclass(frozen=True)
class Div(Division):
    """The quotient: rounded towards zero for integers, and to nearest for F32 and F64."""

    def cuda(self, a: Text, b: Text) -> str:
        return self.spell(a, "/", b)

    def evaluate(self, a: Lanes, b: Lanes) -> Lanes:
        return a / b if self.type.is_float else (a - np.fmod(a, b)) // b

    def fold(self, a: Any, b: Any) -> Number | None:
        if self.type.is_float:
            return super().fold(a, b)
        return self.type.wrap(abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1))

    def facts(self, a: Value, b: Value) -> Facts | None:
        if b.low < 0 or b.high == 0:
            return None
        exact = isinstance(b, Constant) and a.divisibility % b.low == 0
        least = max(b.low, 1)
        low = a.low // b.high if a.low >= 0 else a.low // least
        return Facts(a.divisibility // least if exact else 1, low, max(a.high, 0) // least)


@dataclass(frozen=True)
class Rem(Division):
    """The remainder with the sign of the dividend, as in C."""

    def cuda(self, a: Text, b: Text) -> str:
        if self.type.is_float:
            return f"{'fmodf' if self.type is F32 else 'fmod'}({a}, {b})"
        return self.spell(a, "%", b)

    def evaluate(self, a: Lanes, b: Lanes) -> Lanes:
        return np.fmod(a, b)

    def fold(self, a: Any, b: Any) -> Number | None:
        if self.type.is_float:
            return super().fold(a, b)
        remainder: int = abs(a) % abs(b)
        return -remainder if a < 0 else remainder

    def facts(self, a: Value, b: Value) -> Facts | None:
        largest = max(b.high, -b.low, 2) - 1
        low, high = max(min(a.low, 0), -largest), min(max(a.high, 0), largest)
        return Facts(gcd(a.divisibility, b.divisibility), low, high)

    def simplify(self, a: Value, b: Value) -> Value | None:
        return a if self.type.is_integer and a.low >= 0 and a.high < b.low else None


@dataclass(frozen=True)
class Extremum(Binary):
    """The greater or lesser of two integers."""

    greater: bool

    def cuda(self, a: Text, b: Text) -> str:
        return f"{a.signed} {'>' if self.greater else '<'} {b.signed} ? {a} : {b}"

    def evaluate(self, a: Lanes, b: Lanes) -> Lanes:
        return np.maximum(a, b) if self.greater else np.minimum(a, b)

    def fold(self, a: int, b: int) -> int:
        return max(a, b) if self.greater else min(a, b)

    def facts(self, a: Value, b: Value) -> Facts:
        divisibility = gcd(a.divisibility, b.divisibility)
        return Facts(divisibility, self.fold(a.low, b.low), self.fold(a.high, b.high))

    def simplify(self, a: Value, b: Value) -> Value | None:
        if a is b or a.high <= b.low:
            return b if self.greater else a
        if b.high <= a.low:
            return a if self.greater else b
        return None


@dataclass(frozen=True)
class Neg(Unary):
    """A float of 16 bits or more with the other sign."""

    def cuda(self, a: Text) -> str | None:
        return None if self.type in (F16, BF16) else f"-{a}"

    def ptx(self, d: str, a: str) -> str:
        return f"neg.{self.type} {d}, {a};"

    def evaluate(self, a: Lanes) -> Lanes:
        return -a


@dataclass(frozen=True)
class Abs(Unary):
    """An F32 or F64 without its sign."""

    def cuda(self, a: Text) -> str:
        return f"{'fabsf' if self.type is F32 else 'fabs'}({a})"

    def evaluate(self, a: Lanes) -> Lanes:
        return np.abs(a)


@dataclass(frozen=True)
class Fma(Unary):
    """a * b + c for floats of 16 bits or more, rounded once."""

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (self.type,) * 3

    def cuda(self, a: Text, b: Text, c: Text) -> str | None:
        if self.type in (F16, BF16):
            return None
        return f"{'fmaf' if self.type is F32 else 'fma'}({a}, {b}, {c})"

    def ptx(self, d: str, a: str, b: str, c: str) -> str:
        return f"fma.rn.{self.type} {d}, {a}, {b}, {c};"

    def evaluate(self, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
        a, b, c = (x.astype(np.float64) for x in (a, b, c))
        return fused(a, b, c, self.type)
