"""Float arithmetic and conversions with PTX's modifiers, which the operators have no way to say.

`ftz` flushes subnormal operands and results to zero; `sat` clamps the result to [0, 1]; `relu`
clamps it below at 0. `isa.rounding` lists the roundings.
"""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from math import isfinite, isqrt, sqrt

import numpy as np

from ..ir import (
    BF16,
    F16,
    F32,
    F64,
    SM_80,
    SM_90,
    SM_100,
    U32,
    Effect,
    Target,
    Type,
)
from .arithmetic import Binary, Unary
from .conversion import HALVES, Conversion, Convert, RoundToIntegral
from .instruction import DeviceInstruction, Lanes, require
from .rounding import (
    ROUNDINGS,
    flushed,
    fused,
    narrowed,
    rectified,
    redirected,
    round_to_odd,
    rounded_fraction,
    saturated,
)
from .spelling import flag, one_of

_ARITIES = {"add": 2, "sub": 2, "mul": 2, "fma": 3, "div": 2, "rcp": 1, "sqrt": 1}


@dataclass(frozen=True)
class Rounded(Unary):
    """add, sub, mul, fma, div, rcp or sqrt, correctly rounded. It never fuses with another."""

    operation: str
    rounding: str = "rn"
    ftz: bool = False
    sat: bool = False
    relu: bool = False

    def __post_init__(self) -> None:
        one_of("the operation", self.operation, tuple(_ARITIES))
        divides = self.operation in ("div", "rcp", "sqrt")
        types = (F32, F64) if divides else (F32, F64, *HALVES)
        one_of(f"the type of {self.operation}", self.type, types)
        roundings = ("rn",) if self.type in HALVES else ROUNDINGS
        one_of(f"the rounding of {self.type} arithmetic", self.rounding, roundings)
        require(not self.ftz or self.type in (F16, F32), f"{self.type} arithmetic has no ftz")
        require(not self.sat or (self.type in (F16, F32) and not divides), f"no {self.name} exists")
        require(
            not self.relu or (self.operation == "fma" and self.type in HALVES and not self.sat),
            f"no {self.name} exists",
        )

    @property
    def name(self) -> str:
        flags = flag(".ftz", self.ftz) + flag(".sat", self.sat) + flag(".relu", self.relu)
        return f"{self.operation}.{self.rounding}{flags}.{self.type}"

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (self.type,) * _ARITIES[self.operation]

    @property
    def needs(self) -> Target:
        return SM_90 if self.type is BF16 and self.operation != "fma" else SM_80

    def ptx(self, *names: str) -> str:
        return f"{self.name} {', '.join(names)};"

    def evaluate(self, *operands: Lanes) -> Lanes:
        wide = [(flushed(x) if self.ftz else x).astype(np.float64) for x in operands]
        one = np.float64(1)
        match self.operation:
            case "add":
                result = self._fused(wide[0], one, wide[1])
            case "sub":
                result = self._fused(wide[0], one, -wide[1])
            case "mul":
                zero = np.float64(0.0 if self.rounding == "rm" else -0.0)
                result = self._fused(wide[0], wide[1], zero)
            case "fma":
                result = self._fused(*wide)
            case "sqrt":
                result = self._root(*wide)
            case _:
                result = self._quotient(*[one, *wide][-2:])
        return saturated(result) if self.sat else rectified(result) if self.relu else result

    def _fused(self, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
        return fused(a, b, c, self.type, self.rounding, self.ftz)

    def _quotient(self, a: Lanes, b: Lanes) -> Lanes:
        if self.type is F64:
            return np.vectorize(_divided_exactly, otypes=[np.float64])(a, b, self.rounding)[()]
        # 53 bits can't hide an inexact F32.
        return narrowed(a / b, self.type, self.rounding, self.ftz)

    def _root(self, a: Lanes) -> Lanes:
        if self.type is F64:
            return np.vectorize(_root_exactly, otypes=[np.float64])(a, self.rounding)[()]
        return narrowed(np.sqrt(a), self.type, self.rounding)


@dataclass(frozen=True)
class RoundedPair(DeviceInstruction):
    """`Rounded`'s add, sub, mul or fma on two F32s at once (`.f32x2`).

    The operands are those of the first result, and then those of the second.
    """

    operation: str
    rounding: str = "rn"
    ftz: bool = False

    needs = SM_100
    effect = Effect.PURE
    result_types = (F32, F32)

    def __post_init__(self) -> None:
        one_of("the operation on a pair", self.operation, ("add", "sub", "mul", "fma"))
        one_of("the rounding", self.rounding, ROUNDINGS)

    @property
    def _single(self) -> Rounded:
        return Rounded(F32, self.operation, self.rounding, self.ftz)

    @property
    def name(self) -> str:
        return f"{self._single.name}x2"

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return self._single.operand_types * 2

    def ptx(self, low: str, high: str, *names: str) -> str:
        pairs = [f"pair{at}" for at in range(len(names) // 2)]
        packing = [
            f"mov.b64 {p}, {{{a}, {b}}};" for p, a, b in zip(pairs, names, names[len(pairs) :])
        ]
        work = f"{self.name} pair0, {', '.join(pairs)}; mov.b64 {{{low}, {high}}}, pair0;"
        return f".reg .b64 {', '.join(pairs)}; {' '.join(packing)} {work}"

    def evaluate(self, *operands: Lanes) -> Lanes:
        single, half = self._single, len(operands) // 2
        return single.evaluate(*operands[:half]), single.evaluate(*operands[half:])


def _divided_exactly(a: float, b: float, rounding: str) -> float:
    if a and b and isfinite(a) and isfinite(b):
        return rounded_fraction(Fraction(a) / Fraction(b), rounding)
    return float(np.float64(a) / b)


def _root_exactly(a: float, rounding: str) -> float:
    if not 0 < a < np.inf:
        return sqrt(a) if a >= 0 else np.nan
    scale = 1 << 600
    square = int(Fraction(a) * scale * scale)
    root = isqrt(square)
    return rounded_fraction(Fraction(2 * root + (root * root != square), 2 * scale), rounding)


@dataclass(frozen=True)
class FloatExtremum(Binary):
    """`max` or `min`, with -0 below +0. A NaN is passed over, unless it `propagates_nan`."""

    greater: bool
    propagates_nan: bool = False
    ftz: bool = False

    def __post_init__(self) -> None:
        one_of("the type of a float extremum", self.type, (*HALVES, F32, F64))
        require(not self.ftz or self.type in (F16, F32), f"no {self.name} exists")
        require(not (self.propagates_nan and self.type is F64), f"no {self.name} exists")

    @property
    def name(self) -> str:
        flags = flag(".ftz", self.ftz) + flag(".NaN", self.propagates_nan)
        return f"{'max' if self.greater else 'min'}{flags}.{self.type}"

    def ptx(self, d: str, a: str, b: str) -> str:
        return f"{self.name} {d}, {a}, {b};"

    def evaluate(self, a: Lanes, b: Lanes) -> Lanes:
        if self.ftz:
            a, b = flushed(a), flushed(b)
        wins = (a > b if self.greater else a < b) | (a == b) & (np.signbit(b) == self.greater)
        chosen: Lanes = np.where(wins | np.isnan(a if self.propagates_nan else b), a, b)
        return chosen[()]


@dataclass(frozen=True)
class CopySign(Binary):
    """The magnitude of the first F32 or F64 with the sign of the second."""

    def ptx(self, d: str, magnitude: str, sign: str) -> str:
        return f"copysign.{self.type} {d}, {sign}, {magnitude};"

    def evaluate(self, magnitude: Lanes, sign: Lanes) -> Lanes:
        return np.copysign(magnitude, sign)


@dataclass(frozen=True)
class RoundedConvert(Conversion):
    """`cvt` to or from a float of 16 bits or more, with any rounding.

    To an integer, or to its own type, the value is rounded to a whole number; an integer result
    always saturates. `ftz` applies to F32s alone.
    """

    rounding: str = "rn"
    ftz: bool = False

    def __post_init__(self) -> None:
        types = (self.source, self.type)
        one_of("the rounding", self.rounding, ROUNDINGS)
        require(
            any(type.is_float for type in types)
            and all(type.bits >= (16 if type.is_float or BF16 in types else 8) for type in types),
            f"no cvt.{self.type}.{self.source} exists",
        )
        require(not self.ftz or F32 in types, "only f32 is flushed by a conversion")

    @property
    def name(self) -> str:
        source, type = self.source, self.type
        if type.is_integer or source is type:
            rounding = f".{self.rounding}i"
        else:
            rounding = "" if source.is_float and source.bits < type.bits else f".{self.rounding}"
        return f"cvt{rounding}{flag('.ftz', self.ftz)}.{type}.{source}"

    @property
    def needs(self) -> Target:
        types = {self.source, self.type}
        plain = types == {BF16, F32} and self.rounding in ("rn", "rz") and not self.ftz
        return SM_90 if BF16 in types and not plain else SM_80

    def ptx(self, d: str, a: str) -> str:
        return f"{self.name} {d}, {a};"

    def evaluate(self, a: Lanes) -> Lanes:
        source, type = self.source, self.type
        if source.is_integer:
            return self._from_integer(a)
        wide = (flushed(a) if self.ftz and source is F32 else a).astype(np.float64)
        if type.is_integer or source is type:
            wide = RoundToIntegral(F64, self.rounding).evaluate(wide)
        if type.is_integer:
            return Convert(source, type).evaluate(wide)
        return narrowed(wide, type, self.rounding, self.ftz and type is F32)

    def _from_integer(self, a: Lanes) -> Lanes:
        if self.source.bits < 64:
            return narrowed(a.astype(np.float64), self.type, self.rounding)
        low = a & a.dtype.type(U32.high)
        high, low = (a - low).astype(np.float64), low.astype(np.float64)
        nearest = high + low
        error = low - (nearest - high)
        if self.type is not F64:
            return narrowed(round_to_odd(nearest, error), self.type, self.rounding)
        return nearest if self.rounding == "rn" else redirected(nearest, error, self.rounding)
