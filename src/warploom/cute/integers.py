"""Promises about run-time integers, and division by one without a division instruction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from ..frontend.control.branches import only_if
from ..frontend.control.parts import is_integer
from ..frontend.immutable import Immutable
from ..frontend.numeric import (
    Boolean,
    Int32,
    Integer,
    Scalar,
    Uint32,
    Uint64,
    as_numeric,
    is_dynamic,
)
from ..frontend.user_op import public_op
from ..ir import S32, U32, Facts
from ..isa.arithmetic import MulHigh
from ..isa.assumption import Assume
from ..isa.debug import Expect


def _require_integer(x: object, what: str) -> None:
    if not is_integer(x):
        raise TypeError(f"{what} must be an integer, not {x!r}")


@public_op
def assume(src: Scalar, divby: int | None = None, pow2: bool | None = None) -> Any:
    """Return `src` with the promise that `divby` divides it, which lets accesses be wider.

    A constant that breaks the promise is an error. `pow2` is ignored.
    """
    _require_integer(src, "what is assumed")
    if divby is None:
        return src
    if is_dynamic(divby) or divby < 1:
        raise ValueError(f"`divby` must be a positive constant, not {divby!r}")
    number = as_numeric(src)
    type = number.ir.type
    promised = Assume(type, Facts(int(divby), type.low, type.high))(number.ir)
    return number.wrap(promised) if isinstance(src, Integer) else src


@public_op
def expect(condition: Scalar, message: str) -> None:
    """Check a condition on the simulator, and fail there with `message` if it is false.

    A GPU does not check it. It is for bad input that a kernel survives, since an `assert` would end
    the CUDA context.
    """
    with only_if(~Boolean(condition)):
        Expect(message)()


def bounded(x: Int32, low: int, high: int = S32.high) -> Int32:
    """Return `x` with the promise that it lies from `low` to `high`."""
    return Int32.wrap(Assume(S32, Facts(1, low, high))(x.ir))


class FastDivmodDivisor(Immutable):
    """A positive Int32 divisor for which `//`, `%` and `divmod` need only multiplications.

    Make it on the host, where its one real division is done, and use it in kernels. Results are
    Python's, for any Int32. A run-time divisor of 0 may be made, but not divided by.
    `is_power_of_2` is ignored.
    """

    __slots__ = ("_reciprocal", "divisor")

    @public_op
    def __init__(self, divisor: Scalar, is_power_of_2: bool | None = None) -> None:
        _require_integer(divisor, "a divisor")
        if not is_dynamic(divisor) and not 0 < divisor <= S32.high:
            raise ValueError(f"a divisor must be from 1 to {S32.high}, not {divisor!r}")
        self.divisor = Int32(divisor)
        self._reciprocal = Uint64(-1) // Uint64(self.divisor.maximum(1))

    def _split(self) -> tuple[object, tuple[Any, ...]]:
        return None, (self.divisor, self._reciprocal)

    def _rejoin(self, parts: Sequence[Any]) -> Self:
        made = object.__new__(type(self))
        made.divisor, made._reciprocal = parts
        return made

    def __repr__(self) -> str:
        return f"FastDivmodDivisor({self.divisor!r})"

    def __rfloordiv__(self, dividend: Scalar) -> Int32:
        _require_integer(dividend, "a dividend")
        number = as_numeric(dividend)
        if not (S32.holds(number.ir.low) and S32.holds(number.ir.high)):
            raise TypeError(f"a FastDivmodDivisor divides Int32s, not {number!r}")
        number = Int32(number)
        if not is_dynamic(self.divisor):
            return Int32(number // self.divisor)
        # With r = (2^64 - 1) // d, the top of (n + 1) * r is n // d; and ~n // d is ~(n // d).
        sign = number >> 31
        factor = Uint32(number ^ sign) + 1
        carry = Uint32.wrap(MulHigh(U32)(factor.ir, Uint32(self._reciprocal).ir))
        product = Uint64(factor) * Uint64(Uint32(self._reciprocal >> 32)) + Uint64(carry)
        return Int32(bounded(Int32(product >> 32), 0) ^ sign)

    def __rmod__(self, dividend: Scalar) -> Int32:
        return self.__rdivmod__(dividend)[1]

    def __rdivmod__(self, dividend: Scalar) -> tuple[Int32, Int32]:
        quotient = self.__rfloordiv__(dividend)
        if not is_dynamic(self.divisor):
            return quotient, Int32(dividend) % self.divisor
        return quotient, bounded(Int32(dividend) - quotient * self.divisor, 0)


@public_op
def fast_divmod_create_divisor(divisor: Scalar) -> FastDivmodDivisor:
    """Return a `FastDivmodDivisor`."""
    return FastDivmodDivisor(divisor)
