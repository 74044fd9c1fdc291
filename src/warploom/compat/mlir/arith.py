"""The `arith` dialect: constants, selection and the casts of one number."""

from __future__ import annotations

from enum import Flag
from typing import Any

from ...frontend import numeric
from ...frontend.numeric import Numeric
from ...frontend.user_op import public_op
from .ir import SIGNED, UNSIGNED
from .llvm import bitcast

__all__ = [
    "FastMathFlags", "bitcast", "constant", "extf", "extsi", "extui", "fptosi", "fptoui", "select",
    "sitofp", "truncf", "trunci", "uitofp",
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
