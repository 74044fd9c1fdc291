"""The integers at the leaves of a layout, and arithmetic on them that emits nothing needless."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any, Protocol, TypeAlias

from ..errors import LayoutError


class DynamicInt(Protocol):
    """An integer that is known only at run time.

    Its operators take an `int` on either side. Comparisons give a run-time boolean, which has
    `&` and `|` and whose `bool()` raises.
    """

    @property
    def divisibility(self) -> int:
        """A positive number that is known to divide the value."""

    @property
    def static_value(self) -> int | None:
        """The value, if it is really a constant."""

    def same_as(self, other: Any, /) -> bool:
        """Whether `other` provably has the same value."""

    def minimum(self, other: Any, /) -> Any:
        """Return the lesser of the two."""

    def maximum(self, other: Any, /) -> Any:
        """Return the greater of the two."""

    def __neg__(self) -> Any: ...
    def __add__(self, other: Any, /) -> Any: ...
    def __sub__(self, other: Any, /) -> Any: ...
    def __mul__(self, other: Any, /) -> Any: ...
    def __floordiv__(self, other: Any, /) -> Any: ...
    def __mod__(self, other: Any, /) -> Any: ...
    def __lshift__(self, other: Any, /) -> Any: ...
    def __rshift__(self, other: Any, /) -> Any: ...
    def __and__(self, other: Any, /) -> Any: ...
    def __or__(self, other: Any, /) -> Any: ...
    def __xor__(self, other: Any, /) -> Any: ...
    def __lt__(self, other: Any, /) -> Any: ...


# The nesting of a value is decided by the caller and can't be written as a static type: with a
# union, every `layout.shape[0]` would need a cast. These two names say what is meant.
Leaf: TypeAlias = Any  # An `int` or a `DynamicInt`.
Tree: TypeAlias = Any  # A leaf, or a tuple of trees.


def is_dynamic(x: object) -> bool:
    """Whether `x` implements `DynamicInt`."""
    return type(x) is not int and hasattr(x, "same_as") and hasattr(x, "static_value")


def is_integer(x: object) -> bool:
    """Whether `as_leaf` accepts `x`."""
    return type(x) is int or is_dynamic(x) or isinstance(x, Integral) or _is_numpy_bool(x)


def _is_numpy_bool(x: object) -> bool:
    return type(x).__module__ == "numpy" and type(x).__name__ == "bool"


def as_leaf(x: Any) -> Leaf:
    """Return `x` as a plain `int` if its value is known now, and otherwise as it is."""
    if type(x) is int:
        return x
    if is_dynamic(x):
        value = x.static_value
        if value is None:
            return x
        x = value
    if isinstance(x, Integral) or _is_numpy_bool(x):
        return int(x)
    is_slice = isinstance(x, slice) or x is ...
    hint = "; None keeps a whole mode, and local_tile takes a part of one" if is_slice else ""
    raise LayoutError(f"expected an integer, got {x!r} of type {type(x).__name__}{hint}")


def settle(x: Leaf) -> Leaf:
    """Return the result of an operator as an `int` if it folded to a constant."""
    if type(x) is int:
        return x
    value = x.static_value
    return x if value is None else operator.index(value)


def as_size(x: Leaf) -> Leaf:
    """Return `x`, having told it that it counts elements, if its type wants to know."""
    if type(x) is not int and hasattr(x, "_note_size"):
        x._note_size()
    return x


def require(leaves: Iterable[Leaf], holds: Callable[[], Any], failure: str) -> None:
    """Have a condition on run-time leaves checked when they are known, if their type can."""
    for leaf in leaves:
        if type(leaf) is not int and hasattr(leaf, "_require"):
            leaf._require(holds(), failure)
            return


def equals(x: object, constant: int) -> bool:
    """Whether `x` is known to be `constant`."""
    return type(x) is int and x == constant


def same_leaf(a: Leaf, b: Leaf) -> bool:
    """Whether two leaves are provably equal."""
    if type(a) is int or type(b) is int:
        return type(a) is type(b) and bool(a == b)
    return a is b or bool(a.same_as(b))


def divisibility(x: Leaf) -> int:
    """The largest number known to divide `x`; 0, which every number divides, for 0."""
    return abs(x) if type(x) is int else int(x.divisibility)


def add(a: Leaf, b: Leaf) -> Leaf:
    if type(a) is int:
        if type(b) is int:
            return a + b
        return settle(b + a) if a else b
    return a if equals(b, 0) else settle(a + b)


def mul(a: Leaf, b: Leaf) -> Leaf:
    if type(a) is int:
        if type(b) is int:
            return a * b
        a, b = b, a
    if type(b) is int and 0 <= b <= 1:
        return a if b else 0
    return settle(a * b)


def floor_div(a: Leaf, b: Leaf) -> Leaf:
    _check_divisor(b)
    return a if equals(b, 1) or equals(a, 0) else settle(a // b)


def mod(a: Leaf, b: Leaf) -> Leaf:
    _check_divisor(b)
    if equals(a, 0) or (type(b) is int and divisibility(a) % b == 0):
        return 0
    return settle(a % b)


def ceil_quotient(a: Leaf, b: Leaf) -> Leaf:
    """`a / b` rounded up. A divisor is positive unless both are static."""
    _check_divisor(b)
    if type(b) is int:
        if type(a) is int:
            return -(-a // b)
        if a.divisibility % b == 0:
            return floor_div(a, b)
        return settle(as_size(a + (b - 1)) // b)
    if type(a) is int:
        if 0 <= a <= b.divisibility:
            return min(a, 1)
        return settle(as_size(b + (a - 1)) // b)
    return 1 if same_leaf(a, b) else settle(as_size(a + b - 1) // b)


def minimum(a: Leaf, b: Leaf) -> Leaf:
    if type(a) is int:
        return min(a, b) if type(b) is int else settle(b.minimum(a))
    return settle(a.minimum(b))


def maximum(a: Leaf, b: Leaf) -> Leaf:
    if type(a) is int:
        return max(a, b) if type(b) is int else settle(b.maximum(a))
    return settle(a.maximum(b))


def _check_divisor(b: Leaf) -> None:
    if type(b) is int and b == 0:
        raise LayoutError("cannot divide by an extent of 0")
