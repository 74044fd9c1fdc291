"""Bitwise operations, shifts, comparisons and selection."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from math import gcd

import numpy as np

from ..ir import PRED, Constant, Facts, Number, Type, Value
from .arithmetic import Add, Binary, Mul, Operator, Unary, made_by, split_constant
from .instruction import Lanes, Pure, Text


def _power_of_two(value: Value) -> int:
    """The largest power of two known to divide a value."""
    return value.divisibility & -value.divisibility or 1 << value.type.bits


def _all_ones(type: Type) -> int:
    return type.wrap(-1)


@dataclass(frozen=True)
class And(Operator):
    symbol = "&"
    function = operator.and_

    def facts(self, a: Value, b: Value) -> Facts:
        divisibility = max(_power_of_two(a), _power_of_two(b))
        highs = [value.high for value in (a, b) if value.low >= 0]
        if not highs:
            return Facts(divisibility, self.type.low, self.type.high)
        return Facts(divisibility, 0, min(highs) & -divisibility)

    def simplify(self, a: Value, b: Value) -> Value | None:
        if isinstance(a, Constant):
            return self(b, a)
        if not isinstance(b, Constant):
            return a if a is b else None
        possible = (1 << a.high.bit_length()) - 1 if a.low >= 0 else -1
        if possible & -_power_of_two(a) & ~b.low == 0:
            return a
        if masked := split_constant(a, And):
            return self(masked[0], masked[1] & b.low)
        if b.low > 0 and (terms := made_by(a, Add)):
            # A term that is a multiple of the mask's span can't reach the bits under the mask.
            for term, other in (terms, terms[::-1]):
                if _power_of_two(other) > b.low:
                    return self(term, b)
        return None


@dataclass(frozen=True)
class Merging(Operator):
    """What `Or` and `Xor` share: the result has no bit that both operands lack."""

    def facts(self, a: Value, b: Value) -> Facts:
        divisibility = min(_power_of_two(a), _power_of_two(b))
        if a.low < 0 or b.low < 0:
            return Facts(divisibility, self.type.low, self.type.high)
        ones = (1 << max(a.high, b.high).bit_length()) - 1
        return Facts(divisibility, 0, min(ones, a.high + b.high))

    def simplify(self, a: Value, b: Value) -> Value | None:
        if isinstance(a, Constant):
            return self(b, a)
        return a if isinstance(b, Constant) and b.number == 0 else None


@dataclass(frozen=True)
class Or(Merging):
    symbol = "|"
    function = operator.or_

    def simplify(self, a: Value, b: Value) -> Value | None:
        if a is b or (isinstance(b, Constant) and b.number == _all_ones(self.type)):
            return b
        return super().simplify(a, b)


@dataclass(frozen=True)
class Xor(Merging):
    symbol = "^"
    function = operator.xor


@dataclass(frozen=True)
class Not(Unary):
    """Every bit inverted."""

    def cuda(self, a: Text) -> str:
        return f"!{a}" if self.type is PRED else f"~{a}"

    def evaluate(self, a: Lanes) -> Lanes:
        return ~a

    def fold(self, a: int) -> Number:
        return self.type.nearest(a ^ _all_ones(self.type))

    def simplify(self, a: Value) -> Value | None:
        return next(iter(made_by(a, Not)), None)


@dataclass(frozen=True)
class Shift(Binary):
    """What the shifts share. As in PTX, the count is unsigned and may exceed the width."""

    def is_narrow(self, count: Value) -> bool:
        return count.low >= 0 and count.high < self.type.bits

    def clamp(self, count: int) -> int:
        return count if 0 <= count < self.type.bits else self.type.bits


@dataclass(frozen=True)
class ShiftLeft(Shift):
    def cuda(self, a: Text, count: Text) -> str:
        shifted = f"(u{max(self.type.bits, 32)}){a} << {count}"
        return (
            shifted
            if self.is_narrow(count.value)
            else f"{count} < {self.type.bits} ? {shifted} : 0"
        )

    def evaluate(self, a: Lanes, count: Lanes) -> Lanes:
        return a << count

    def fold(self, a: int, count: int) -> int:
        return self.type.wrap(a << self.clamp(count))

    def facts(self, a: Value, count: Value) -> Facts | None:
        if not self.is_narrow(count):
            return None
        low, high = min(a.low << count.high, a.low), max(a.high << count.high, a.high)
        return Facts(a.divisibility << count.low, low, high)

    def simplify(self, a: Value, count: Value) -> Value | None:
        if isinstance(count, Constant) and self.type.holds(1 << self.clamp(count.low)):
            return Mul(self.type)(a, 1 << count.low)
        return None


@dataclass(frozen=True)
class ShiftRight(Shift):
    """A signed type shifts in its sign."""

    def cuda(self, a: Text, count: Text) -> str:
        shifted = f"{a if a.value.low >= 0 else a.signed} >> {count}"
        if self.is_narrow(count.value):
            return shifted
        emptied = f"{a.signed} >> {self.type.bits - 1}" if self.type.is_signed else "0"
        return f"{count} < {self.type.bits} ? {shifted} : {emptied}"

    def evaluate(self, a: Lanes, count: Lanes) -> Lanes:
        return a >> count

    def fold(self, a: int, count: int) -> int:
        return a >> self.clamp(count)

    def facts(self, a: Value, count: Value) -> Facts:
        if not isinstance(count, Constant):
            return Facts(1, min(a.low, 0), max(a.high, 0))
        bits = self.clamp(count.low)
        divisibility = a.divisibility >> bits if a.divisibility % (1 << bits) == 0 else 1
        return Facts(divisibility, a.low >> bits, a.high >> bits)

    def simplify(self, a: Value, count: Value) -> Value | None:
        if not (isinstance(count, Constant) and self.is_narrow(count)):
            return None
        bits = count.low
        if bits == 0:
            return a
        if (shifted := split_constant(a, ShiftRight)) and 0 <= shifted[1] < self.type.bits:
            return self(shifted[0], shifted[1] + bits)
        if not a.may_wrap:
            if (product := split_constant(a, Mul)) and product[1] % (1 << bits) == 0:
                return Mul(self.type)(product[0], product[1] >> bits)
            if (total := split_constant(a, Add)) and total[1] % (1 << bits) == 0:
                return Add(self.type)(self(total[0], count), total[1] >> bits)
        return None


_RELATIONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True)
class Compare(Binary):
    """A relation between integers, F32s or F64s. With a NaN, only `!=` holds."""

    relation: str
    result_types = (PRED,)

    def cuda(self, a: Text, b: Text) -> str:
        if self.relation in ("==", "!="):
            return f"{a} {self.relation} {b}"
        return f"{a.signed} {self.relation} {b.signed}"

    def evaluate(self, a: Lanes, b: Lanes) -> Lanes:
        return _RELATIONS[self.relation](a, b)

    def fold(self, a: Number, b: Number) -> bool:
        return bool(self.evaluate(a, b))

    def facts(self, a: Value, b: Value) -> Facts | None:
        if self.type.is_float:
            return None
        least, most = (0, 0) if a is b else (a.low - b.high, a.high - b.low)
        differences = {least, most, min(max(least, 0), most)}
        outcomes = [self.fold(difference, 0) for difference in differences]
        return Facts(1, min(outcomes), max(outcomes))


@dataclass(frozen=True)
class Select(Pure):
    """The second operand where the first is true, and the third elsewhere."""

    type: Type

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (PRED, self.type, self.type)

    @property
    def result_types(self) -> tuple[Type, ...]:
        return (self.type,)

    def cuda(self, condition: Text, a: Text, b: Text) -> str:
        return f"{condition} ? {a} : {b}"

    def evaluate(self, condition: Lanes, a: Lanes, b: Lanes) -> Lanes:
        if condition.ndim == 0:
            return a if condition else b
        return np.where(condition, a, b)

    def fold(self, condition: bool, a: Number, b: Number) -> Number:
        return a if condition else b

    def facts(self, condition: Value, a: Value, b: Value) -> Facts:
        return Facts(gcd(a.divisibility, b.divisibility), min(a.low, b.low), max(a.high, b.high))

    def simplify(self, condition: Value, a: Value, b: Value) -> Value | None:
        if isinstance(condition, Constant):
            return a if condition.number else b
        if a.key == b.key:
            return a
        if self.type is PRED:
            if b is condition or (isinstance(b, Constant) and not b.number):
                return And(PRED)(condition, a)
            if a is condition or (isinstance(a, Constant) and a.number):
                return Or(PRED)(condition, b)
        return None
