"""The `math` dialect, which is `cute.math` with another way to ask for speed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...cute import math
from ...frontend.user_op import public_op
from .arith import FastMathFlags

__all__ = [
    "absf", "cos", "erf", "exp", "exp2", "floor", "log", "log2", "log10", "rsqrt", "sin", "sqrt",
    "tanh",
]  # fmt: skip


def _with_flags(function: Callable[..., Any]) -> Callable[..., Any]:
    @public_op
    def call(operand: Any, *, fastmath: FastMathFlags | None = None) -> Any:
        return function(operand, fastmath=bool(fastmath and FastMathFlags.afn in fastmath))

    return call


absf, floor, erf = map(_with_flags, (math.absf, math.floor, math.erf))
sin, cos, tanh = map(_with_flags, (math.sin, math.cos, math.tanh))
exp, exp2, sqrt, rsqrt = map(_with_flags, (math.exp, math.exp2, math.sqrt, math.rsqrt))
log, log2, log10 = map(_with_flags, (math.log, math.log2, math.log10))
