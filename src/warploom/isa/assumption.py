"""What a program promises about a number: the compiler relies on it, and the simulator checks."""

from __future__ import annotations

from dataclasses import dataclass
from math import lcm

from ..ir import Effect, Facts, Value
from ..machine import Warp
from ..machine.lanes import first_lane, in_lane, mask_of
from .arithmetic import Unary
from .instruction import Lanes, Text


@dataclass(frozen=True)
class Assume(Unary):
    """The operand itself, with facts that the program vouches for."""

    promise: Facts

    only_computes = True

    @property
    def effect(self) -> Effect:
        return Effect.PARTIAL

    def cuda(self, a: Text) -> str:
        return a

    def evaluate(self, a: Lanes) -> Lanes:
        return a

    def execute(self, warp: Warp, a: Lanes) -> Lanes:
        divisibility, low, high = self.promise
        divides = a % divisibility == 0 if 0 < divisibility <= self.type.high else a == 0
        if lanes := warp.mask & ~mask_of(divides & (a >= low) & (a <= high)):
            lane = first_lane(lanes)
            found: object = in_lane(a, lane)
            if self.type.bits == 64 and divisibility and (rest := in_lane(a, lane) % divisibility):
                found = f"a number with the remainder {rest}"  # An address differs in each run.
            fault = f"is false: {found} is not {self.describe()}"
            warp.report("false-assumption", fault, lanes=1 << lane)
        return a

    def fold(self, a: int) -> int:
        divisibility, low, high = self.promise
        if a % divisibility or not low <= a <= high:
            raise ValueError(f"{a} was assumed to be {self.describe()}")
        return a

    def facts(self, a: Value) -> Facts:
        divisibility, low, high = self.promise
        return Facts(lcm(divisibility, a.divisibility), max(low, a.low), min(high, a.high))

    def simplify(self, a: Value) -> Value | None:
        return a if self.facts(a) == a.facts else None

    def describe(self) -> str:
        """Return the promise in words."""
        divisibility, low, high = self.promise
        words = [f"a multiple of {divisibility}"] if divisibility > 1 else []
        if (low, high) != (self.type.low, self.type.high):
            words.append(f"from {low} to {high}")
        return " ".join(words)
