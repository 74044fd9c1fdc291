"""Elementary functions: the GPU's fast approximations, and those of CUDA's maths library.

The simulator gives the correctly rounded result, so it differs from the GPU by the GPU's error.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir import BF16, F16, F32, F64, SM_80, SM_90, Target, Type
from .arithmetic import Unary
from .instruction import Lanes, Text, require
from .rounding import flushed, narrowed
from .spelling import flag, one_of


def _rsqrt(x: Lanes) -> Lanes:
    return 1 / np.sqrt(x)


def _round(x: Lanes) -> Lanes:
    whole = np.trunc(x)
    return np.copysign(np.abs(whole) + (np.abs(x - whole) >= 0.5), x)


def _fast_quotient(a: Lanes, b: Lanes) -> Lanes:
    """`div.approx` multiplies by a reciprocal, which is zero for the largest divisors."""
    return np.where(np.abs(b) > 2.0**126, a * np.copysign(0.0, b), a / b)[()]


def _of_each(function: Callable[[float], float]) -> Callable[[Lanes], Lanes]:
    vectorised = np.vectorize(function, otypes=[np.float64])
    return lambda x: vectorised(x)[()]


_APPROXIMATIONS: dict[str, tuple[Callable[..., Any], tuple[Type, ...]]] = {
    "ex2": (np.exp2, (F32, F16, BF16)),
    "lg2": (np.log2, (F32,)),
    "sin": (np.sin, (F32,)),
    "cos": (np.cos, (F32,)),
    "tanh": (np.tanh, (F32, F16, BF16)),
    "rcp": (np.reciprocal, (F32,)),
    "sqrt": (np.sqrt, (F32,)),
    "rsqrt": (_rsqrt, (F32, F64)),
    "div": (_fast_quotient, (F32,)),
    "div.full": (np.divide, (F32,)),
}
_LIBRARY: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "cbrt")},
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sinh", "cosh", "tanh")},
    "log1p": np.log1p,
    "erf": _of_each(math.erf),
    "erfc": _of_each(math.erfc),
    "rsqrt": _rsqrt,
    "round": _round,
}


@dataclass(frozen=True)
class Approximate(Unary):
    """ex2, lg2, sin, cos, tanh, rcp, sqrt, rsqrt, div or div.full, by the special function unit.

    With `ftz`, subnormal operands and results are zero, which saves the GPU several instructions.
    """

    function: str
    ftz: bool = False

    work = 3

    def __post_init__(self) -> None:
        one_of("the approximate function", self.function, tuple(_APPROXIMATIONS))
        one_of(f"the type of {self.function}.approx", self.type, _APPROXIMATIONS[self.function][1])
        fixed = self.function == "tanh" or self.type is not F32
        always_flushes = (self.function, self.type) == ("ex2", BF16)
        require(not fixed or self.ftz == always_flushes, f"no {self.name} exists")

    @property
    def name(self) -> str:
        stem = self.function if self.function == "div.full" else f"{self.function}.approx"
        return f"{stem}{flag('.ftz', self.ftz)}.{self.type}"

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (self.type,) * (2 if self.function.startswith("div") else 1)

    @property
    def needs(self) -> Target:
        return SM_90 if self.type is BF16 else SM_80

    def ptx(self, *names: str) -> str:
        return f"{self.name} {', '.join(names)};"

    def evaluate(self, *operands: Lanes) -> Lanes:
        wide = [(flushed(x) if self.ftz else x).astype(np.float64) for x in operands]
        result = narrowed(_APPROXIMATIONS[self.function][0](*wide), self.type)
        return flushed(result) if self.ftz else result


@dataclass(frozen=True)
class LibraryCall(Unary):
    """A `function` of C's maths library, or `rsqrt`, for F32 or F64.

    The GPU's result is within five units in the last place.
    """

    function: str

    work = 3

    def __post_init__(self) -> None:
        one_of("the library function", self.function, tuple(_LIBRARY))
        one_of(f"the type of {self.function}", self.type, (F32, F64))

    @property
    def name(self) -> str:
        return self.function

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (self.type,) * (2 if self.function == "atan2" else 1)

    def cuda(self, *operands: Text) -> str:
        return f"{self.function}{'f' if self.type is F32 else ''}({', '.join(operands)})"

    def evaluate(self, *operands: Lanes) -> Lanes:
        return narrowed(
            _LIBRARY[self.function](*[x.astype(np.float64) for x in operands]), self.type
        )
