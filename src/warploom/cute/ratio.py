"""`Ratio`: a fraction of two Python ints."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import Any


@dataclass(frozen=True)
class Ratio:
    """A fraction of two Python ints, which is not reduced unless you ask. It can't be a stride."""

    numerator: int
    denominator: int

    def __post_init__(self) -> None:
        if not (isinstance(self.numerator, int) and isinstance(self.denominator, int)):
            raise TypeError(f"a Ratio is of ints, not {self.numerator!r} and {self.denominator!r}")
        if not self.denominator:
            raise ZeroDivisionError("the denominator of a Ratio can't be 0")

    def is_integral(self) -> bool:
        """Whether it is a whole number."""
        return self.numerator % self.denominator == 0

    def reduced(self) -> Ratio:
        """Return the same number in its lowest terms."""
        return Ratio(*Fraction(self.numerator, self.denominator).as_integer_ratio())

    def to(self, dtype: type) -> Any:
        """Convert to `float`, to `int` by rounding down, or to `Ratio`."""
        if dtype is float:
            return self.numerator / self.denominator
        if dtype is int:
            return self.numerator // self.denominator
        if dtype is not Ratio:
            raise TypeError(f"a Ratio converts to float, int or Ratio, not to {dtype!r}")
        return self

    def __mul__(self, other: Ratio | int) -> Ratio:
        if not isinstance(other, Ratio | int):
            return NotImplemented
        return Ratio(self.numerator * other.numerator, self.denominator * other.denominator)

    __rmul__ = __mul__

    def __str__(self) -> str:
        return f"{self.numerator}/{self.denominator}"
