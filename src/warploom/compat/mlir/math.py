"""The `math` dialect, which is `cute.math` with another way to ask for speed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...cute import math
from ...cute.math import absi, ipowi, isfinite, isinf, isnan, isnormal
from ...frontend.user_op import public_op
from .arith import FastMathFlags

__all__ = [
    "absf", "absi", "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "ceil",
    "copysign", "cos", "cosh", "erf", "erfc", "exp", "exp2", "expm1", "floor", "fma", "fpowi",
    "ipowi", "isfinite", "isinf", "isnan", "isnormal", "log", "log1p", "log2", "log10", "powf",
    "round", "roundeven", "rsqrt", "sin", "sinh", "sqrt", "tan", "tanh", "trunc",
]  # fmt: skip


def _with_flags(function: Any) -> Callable[..., Any]:
    @public_op
    def call(*operands: Any, fastmath: FastMathFlags | None = None) -> Any:
        """Apply the function of `cute.math`. The flag `afn` picks its approximate form."""
        return function(*operands, fastmath=bool(fastmath and FastMathFlags.afn in fastmath))

    return call


absf, copysign, fma = map(_with_flags, (math.absf, math.copysign, math.fma))
floor, ceil, trunc = map(_with_flags, (math.floor, math.ceil, math.trunc))
round, roundeven = map(_with_flags, (math.round, math.roundeven))
sin, cos, tan = map(_with_flags, (math.sin, math.cos, math.tan))
asin, acos, atan, atan2 = map(_with_flags, (math.asin, math.acos, math.atan, math.atan2))
sinh, cosh, tanh = map(_with_flags, (math.sinh, math.cosh, math.tanh))
asinh, acosh, atanh = map(_with_flags, (math.asinh, math.acosh, math.atanh))
exp, exp2, expm1 = map(_with_flags, (math.exp, math.exp2, math.expm1))
log, log2, log10, log1p = map(_with_flags, (math.log, math.log2, math.log10, math.log1p))
sqrt, rsqrt, cbrt = map(_with_flags, (math.sqrt, math.rsqrt, math.cbrt))
powf, fpowi = map(_with_flags, (math.pow, math.fpowi))
erf, erfc = map(_with_flags, (math.erf, math.erfc))
