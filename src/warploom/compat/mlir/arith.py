"""The `arith` dialect: constants, arithmetic, selection and casts."""

from __future__ import annotations

import operator
from collections.abc import Callable
from enum import Enum, Flag
from functools import partial
from typing import Any

from ...cute import math
from ...cute.ssa import elementwise
from ...frontend import numeric
from ...frontend.numeric import Numeric
from ...frontend.user_op import public_op
from .ir import SIGNED, UNSIGNED
from .llvm import bitcast

__all__ = [
    "CmpFPredicate", "CmpIPredicate", "FastMathFlags", "addf", "addi", "andi", "bitcast", "cmpf",
    "cmpi", "constant", "divf", "extf", "extsi", "extui", "fptosi", "fptoui", "maximumf", "maxnumf",
    "maxsi", "maxui", "minimumf", "minnumf", "minsi", "minui", "mulf", "muli", "negf", "ori",
    "select", "shli", "shrsi", "shrui", "sitofp", "subf", "subi", "truncf", "trunci", "uitofp",
    "xori",
]  # fmt: skip


class FastMathFlags(Flag):
    """Liberties with floats. `afn` picks an approximate function; the rest are only hints."""

    none = 0
    reassoc, nnan, ninf, nsz, arcp, contract, afn = 1, 2, 4, 8, 16, 32, 64
    fast = 127


@public_op
def constant(result: type[Numeric], value: Any) -> Numeric:
    """Return a number as a type. This is also the cast between floats, and to fewer bits."""
    return result(value)


extf = truncf = trunci = constant
select = public_op(numeric.select)


@public_op
def extsi(out: type[Numeric], in_: Numeric) -> Numeric:
    """Convert an integer, taking its bits as signed."""
    return out(-in_ if in_.width == 1 else SIGNED[in_.width](in_))  # type: ignore[operator]


@public_op
def extui(out: type[Numeric], in_: Numeric) -> Numeric:
    """Convert an integer, taking its bits as unsigned."""
    return out(UNSIGNED[in_.width](in_))


sitofp, uitofp = extsi, extui


@public_op
def fptosi(out: type[Numeric], in_: Numeric) -> Numeric:
    """Truncate a float to a signed integer."""
    return out(SIGNED[out.width](in_))


@public_op
def fptoui(out: type[Numeric], in_: Numeric) -> Numeric:
    """Truncate a float to an unsigned integer."""
    return out(UNSIGNED[out.width](in_))


def _of_floats(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    @public_op
    def call(lhs: Any, rhs: Any, *, fastmath: FastMathFlags | None = None) -> Any:
        """Apply MLIR's operation of this name to two floats, or to vectors of them."""
        return function(lhs, rhs)

    return call


def _of_integers(function: Callable[[Any, Any], Any], types: Any = SIGNED) -> Callable[..., Any]:
    """The operation says whether the bits are signed, and the result has the type of `lhs`."""

    def compute(lhs: Numeric, rhs: Numeric) -> Numeric:
        return type(lhs)(function(types[lhs.width](lhs), types[lhs.width](rhs)))

    @public_op
    def call(lhs: Any, rhs: Any) -> Any:
        """Apply MLIR's operation of this name to two integers, or to vectors of them."""
        return elementwise(compute, lhs, rhs)

    return call


addf, subf, mulf = map(_of_floats, (operator.add, operator.sub, operator.mul))
divf, maxnumf, minnumf = map(_of_floats, (operator.truediv, math.max, math.min))
maximumf, minimumf = (_of_floats(partial(f, propagate_nan=True)) for f in (math.max, math.min))
addi, subi, muli = map(_of_integers, (operator.add, operator.sub, operator.mul))
andi, ori, xori = map(_of_integers, (operator.and_, operator.or_, operator.xor))
shli, shrsi = map(_of_integers, (operator.lshift, operator.rshift))
maxsi, minsi = map(_of_integers, (math.max, math.min))
shrui, maxui, minui = (_of_integers(f, UNSIGNED) for f in (operator.rshift, math.max, math.min))


@public_op
def negf(operand: Any, *, fastmath: FastMathFlags | None = None) -> Any:
    """Return a float with the other sign."""
    return -operand


CmpIPredicate = Enum("CmpIPredicate", "eq ne slt sle sgt sge ult ule ugt uge")
CmpFPredicate = Enum("CmpFPredicate", "OEQ OGT OGE OLT OLE ONE ORD UEQ UGT UGE ULT ULE UNE UNO")
CmpIPredicate.__doc__ = "The comparisons of `cmpi`."
CmpFPredicate.__doc__ = "The comparisons of `cmpf`."


@public_op
def cmpi(predicate: Enum, lhs: Any, rhs: Any) -> Any:
    """Compare integers. The predicate says whether their bits are signed."""
    types = UNSIGNED if predicate.name.startswith("u") else SIGNED
    compare = getattr(operator, predicate.name[-2:])
    return elementwise(lambda a, b: compare(types[a.width](a), types[a.width](b)), lhs, rhs)


@public_op
def cmpf(predicate: Enum, lhs: Any, rhs: Any, *, fastmath: FastMathFlags | None = None) -> Any:
    """Compare floats. With a NaN, the predicates `U*` hold and the predicates `O*` don't."""

    def compare(a: Any, b: Any) -> Any:
        name, unordered = predicate.name, (a != a) | (b != b)
        if name in ("ORD", "UNO"):
            return unordered if name == "UNO" else ~unordered
        holds = getattr(operator, name[1:].lower())(a, b)
        return holds | unordered if name.startswith("U") else holds & ~unordered

    return elementwise(compare, lhs, rhs)
