"""Basis elements: strides that make a layout give coordinates instead of offsets."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from ..errors import LayoutError
from .leaf import Leaf, Tree, add, as_leaf, equals, is_integer, mul
from .value import Render, Value, pretty_str


class ScaledBasis(Value):
    """`value` steps along one mode of a coordinate: `2@1` stands for `(0, 2)`.

    `mode` is an index, or a path of indices into a nested coordinate, outermost first.
    """

    __slots__ = ("path", "value")
    value: Leaf
    path: tuple[int, ...]

    def __init__(self, value: Any, mode: int | Sequence[int]) -> None:
        path = (mode,) if isinstance(mode, int) else mode
        if not isinstance(path, (tuple, list)) or any(type(index) is not int for index in path):
            raise TypeError(f"the mode of a basis is an int or a list of ints, got {mode!r}")
        if not path or min(path) < 0:
            raise LayoutError(f"the mode of a basis can't be empty or negative, got {mode!r}")
        if type(value) is ScaledBasis:
            value, path = value.value, (*path, *value.path)
        object.__setattr__(self, "value", as_leaf(value))
        object.__setattr__(self, "path", tuple(path))

    @property
    def mode(self) -> list[int]:
        """The path to the mode, as a list."""
        return list(self.path)

    def is_static(self) -> bool:
        """Whether the scale is known now."""
        return type(self.value) is int

    def __mul__(self, factor: Any) -> ScaledBasis:
        if not is_integer(factor):
            return NotImplemented
        return ScaledBasis(mul(as_leaf(factor), self.value), self.path)

    __rmul__ = __mul__

    def __add__(self, other: Tree) -> Tree:
        return add_offsets(self, other)

    __radd__ = __add__

    def _parts(self) -> tuple[Any, ...]:
        return self.value, self.path

    def _text(self, render: Render) -> str:
        return "@".join([pretty_str(self.value, render), *map(str, reversed(self.path))])


def E(mode: int | Sequence[int]) -> Any:
    """Return the unit step along `mode`. With an empty path, that is the integer 1."""
    return 1 if mode in ((), []) else ScaledBasis(1, mode)


def scale(factor: Leaf, stride: Any) -> Any:
    """Multiply a stride, which is a leaf or a basis element."""
    if type(stride) is ScaledBasis:
        return stride if equals(factor, 1) else stride * factor
    return mul(factor, stride)


def place(value: Leaf, path: tuple[int, ...]) -> Tree:
    """Return the coordinate that has `value` at `path` and zeros before it."""
    for index in reversed(path):
        value = (0,) * index + (value,)
    return value


def add_offsets(a: Tree, b: Tree) -> Tree:
    """Add integers, basis elements and coordinate tuples. A shorter tuple is padded with zeros.

    The sum is an integer if both are, and otherwise a tuple.
    """
    if type(a) is int and type(b) is int:
        return a + b
    a, b = _as_offset(a), _as_offset(b)
    if type(a) is not tuple:
        if type(b) is not tuple:
            return add(a, b)
        a, b = b, a
    if type(b) is not tuple:
        if not equals(b, 0):
            raise LayoutError(
                f"cannot add the integer {pretty_str(b)} to the coordinate {pretty_str(a)}"
            )
        b = ()
    return tuple([add_offsets(x, y) for x, y in zip_longest(a, b, fillvalue=0)])


def _as_offset(x: Tree) -> Tree:
    if type(x) is int or type(x) is tuple:
        return x
    if type(x) is ScaledBasis:
        return place(x.value, x.path)
    return tuple(x) if isinstance(x, (tuple, list)) else as_leaf(x)
