"""Conversions of F32s to packed narrow floats, with all of `cvt`'s modifiers.

`relu` makes what is negative zero. With `satfinite`, which floats of 8 bits or fewer need, nothing
becomes infinite. The first operand goes to the lowest bits. An E2M1 takes four bits, and a float of
six bits a byte.
"""

from __future__ import annotations

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from ..ir import (
    BF16,
    E2M1,
    E4M3,
    E5M2,
    F16,
    F32,
    U32,
    UE8M0,
    AnyOf,
    Target,
    Type,
    integer_type,
)
from .conversion import HALVES, SUB_BYTE, first_with, pair_conversion
from .instruction import Lanes, Pure, require
from .rounding import finite, narrowed, rectified, ue8m0_code
from .spelling import braced, flag, one_of

_TYPES = (*HALVES, E4M3, E5M2, *SUB_BYTE)


class Narrowing(Pure):
    """What the conversions share. They make `count` values of `type`."""

    type: Type
    relu: bool
    satfinite: bool

    @property
    def count(self) -> int:
        return 2

    @property
    def _width(self) -> int:
        return 4 if self.type is E2M1 else self.type.bits

    @property
    def result_types(self) -> tuple[Type, ...]:
        return (integer_type(self._width * self.count),)

    def _mnemonic(self, rounding: str) -> str:
        flags = flag(".satfinite", self.satfinite) + flag(".relu", self.relu)
        return f"cvt.{rounding}{flags}.{self.type}x{self.count}.f32"

    def _limited(self, wide: Lanes) -> Lanes:
        if self.type in SUB_BYTE:  # They have no NaN.
            wide = np.where(np.isnan(wide), np.inf, wide)[()]
        wide = finite(wide, self.type) if self.satfinite else wide
        return rectified(wide) if self.relu else wide

    def _packed(self, values: list[Lanes]) -> Lanes:
        word = self.result_types[0].dtype
        codes = [value.view(f"u{self.type.bytes}").astype(word) for value in values]
        return sum(code << word.type(at * self._width) for at, code in enumerate(codes))


@dataclass(frozen=True)
class NarrowPair(Narrowing):
    """`ConvertPair` with modifiers.

    `rounding` is "rn" or, for 16 bits, "rz". A UE8M0 is the magnitude, rounded by "rz" or "rp".
    """

    type: Type
    rounding: str = "rn"
    relu: bool = False
    satfinite: bool = False

    operand_types = (F32, F32)

    def __post_init__(self) -> None:
        one_of("the type of a packed conversion", self.type, (*_TYPES, UE8M0))
        if self.type is UE8M0:
            one_of("its rounding", self.rounding, ("rz", "rp"))
            require(not self.relu, f"no {self.name} exists")
        else:
            one_of("its rounding", self.rounding, ("rn", "rz") if self.type in HALVES else ("rn",))
            require(self.satfinite or self.type in HALVES, f"{self.type} needs satfinite")

    @property
    def name(self) -> str:
        return self._mnemonic(self.rounding)

    @property
    def needs(self) -> Target | AnyOf:
        return first_with(self.type)

    def ptx(self, d: str, low: str, high: str) -> str:
        return pair_conversion(self.name, d, low, high)

    def evaluate(self, *singles: Lanes) -> Lanes:
        wide = [single.astype(np.float64) for single in singles]
        if self.type is UE8M0:
            return self._packed([ue8m0_code(x, self.rounding, self.satfinite) for x in wide])
        return self._packed([narrowed(self._limited(x), self.type, self.rounding) for x in wide])


@dataclass(frozen=True)
class StochasticNarrow(Narrowing):
    """`cvt.rs`: make two halves, or four narrower floats. The last operand is a U32 of random bits.

    A value is rounded away from zero if its random bits, added to the highest bits that it loses,
    carry. It has 13 of them for an F16, 16 for a BF16 and otherwise 8. The simulator takes them
    from the half or the byte that has the value's number; for four values, GPUs differ in that.
    """

    type: Type
    relu: bool = False
    satfinite: bool = False

    needs = AnyOf("sm_100a", "sm_103a")
    work = 10

    def __post_init__(self) -> None:
        one_of("the type of a stochastic conversion", self.type, _TYPES)
        require(self.satfinite or self.type in HALVES, f"{self.type} needs satfinite")

    @property
    def count(self) -> int:
        return 2 if self.type in HALVES else 4

    @property
    def name(self) -> str:
        return self._mnemonic("rs")

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (*[F32] * self.count, U32)

    def ptx(self, d: str, *names: str) -> str:
        singles = names[-2::-1]
        values = braced(singles) if self.count == 4 else ", ".join(singles)
        return f"{self.name} {d}, {values}, {names[-1]};"

    def evaluate(self, *operands: Lanes) -> Lanes:
        info, chances = ml_dtypes.finfo(self.type.dtype), 1 << {F16: 13, BF16: 16}.get(self.type, 8)
        results = []
        for at, single in enumerate(operands[:-1]):
            wide = self._limited(single.astype(np.float64))
            exponent = np.maximum(np.frexp(wide)[1] - 1, info.minexp)
            unit = np.ldexp(1.0, exponent - info.nmant)
            noise = (operands[-1] >> np.uint32(at * 32 // self.count)) % np.uint32(chances)
            whole = np.floor(np.abs(wide) / unit + noise / chances)
            results.append(narrowed(np.copysign(whole * unit, wide), self.type))
        return self._packed(results)
