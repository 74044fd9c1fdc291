"""The conditions under which a block of a schedule runs."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

Maximum = Callable[[Any, Any], Any]


class BlockGuard:
    """What decides whether a block of a schedule runs."""


class IterationPredicate(BlockGuard):
    """A guard on the number of the domain loop's iteration, counted from zero.

    Its methods take Python's integers or run-time ones.
    """

    def fires(self, iter_idx: Any, num_iters: Any) -> Any:
        """Whether the block runs in this iteration."""
        raise NotImplementedError

    def count(self, num_iters: Any, maximum: Maximum = max) -> Any:
        """Return in how many of the iterations the block runs."""
        return 1 - maximum(1 - num_iters, 0)


@dataclass(frozen=True)
class FirstIter(IterationPredicate):
    """The first iteration."""

    def fires(self, iter_idx: Any, num_iters: Any) -> Any:
        return iter_idx == 0


@dataclass(frozen=True)
class LastIter(IterationPredicate):
    """The last iteration."""

    def fires(self, iter_idx: Any, num_iters: Any) -> Any:
        return iter_idx == num_iters - 1


@dataclass(frozen=True)
class Every(IterationPredicate):
    """The iterations `start`, `start + period`, and so on."""

    period: int
    start: int = 0

    def __post_init__(self) -> None:
        if not (isinstance(self.period, int) and isinstance(self.start, int)):
            raise TypeError("the period and start of every() must be Python integers")
        if self.period < 1 or self.start < 0:
            raise ValueError(
                "every() takes a period of 1 or more and a start of 0 or more, "
                f"not {self.period} and {self.start}"
            )

    def fires(self, iter_idx: Any, num_iters: Any) -> Any:
        return (iter_idx >= self.start) & (iter_idx % self.period == self.start % self.period)

    def count(self, num_iters: Any, maximum: Maximum = max) -> Any:
        return maximum(num_iters - self.start + self.period - 1, 0) // self.period


@dataclass(frozen=True)
class OpaqueCondition(BlockGuard):
    """A value that some work returned. Conditions with equal keys are taken to agree."""

    key: Hashable
    negated: bool = False
    resource: object | None = None
    method_label: str | None = None
    result_name: str | None = None


class _Skippable(BlockGuard):
    def __repr__(self) -> str:
        return "SKIPPABLE"


SKIPPABLE: BlockGuard = _Skippable()  # The tiles that `skip_if` does not pick.
