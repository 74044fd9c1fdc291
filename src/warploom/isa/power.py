"""Raising to a power."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..ir import F32, Constant, Value
from .arithmetic import Binary, Mul
from .instruction import Lanes, Text


@dataclass(frozen=True)
class Power(Binary):
    """C's `pow` for F32 or F64. The GPU's result is within four units in the last place."""

    def cuda(self, base: Text, exponent: Text) -> str:
        return f"{'powf' if self.type is F32 else 'pow'}({base}, {exponent})"

    def evaluate(self, base: Lanes, exponent: Lanes) -> Lanes:
        return np.power(base, exponent)


def whole_power(base: Value, exponent: int) -> Value:
    """Return `base ** exponent`, for an exponent that is not negative, by repeated squaring."""
    if exponent < 2:
        return base if exponent else Constant(base.type, 1)
    half = whole_power(base, exponent // 2)
    square = Mul(base.type)(half, half)
    return Mul(base.type)(square, base) if exponent % 2 else square
