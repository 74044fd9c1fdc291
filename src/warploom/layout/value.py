"""What the immutable classes share: structural equality, hashing, traversal and printing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from .leaf import Leaf, Tree, as_leaf, is_dynamic, is_integer, same_leaf

Render = Callable[[Leaf], str]


class Value:
    """An immutable object that is fully described by its constructor's arguments."""

    __slots__ = ()

    def _parts(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def _text(self, render: Render) -> str:
        raise NotImplementedError

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} is immutable")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} is immutable")

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return self is other or same(self._parts(), other._parts())

    def __hash__(self) -> int:
        return _hash(self._parts())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._parts()

    def __repr__(self) -> str:
        return self._text(_question_mark)


def same(a: Tree, b: Tree) -> bool:
    """Whether two trees are provably equal. Unlike `==`, it is safe on run-time leaves."""
    if a is b:
        return True
    if type(a) is tuple:
        return type(b) is tuple and len(a) == len(b) and all(map(same, a, b))
    if type(a) is int:
        return type(b) is int and a == b
    if is_dynamic(a) or is_dynamic(b):
        return is_dynamic(a) and is_dynamic(b) and same_leaf(a, b)
    return type(a) is type(b) and bool(a == b)


def _hash(x: Tree) -> int:
    if type(x) is tuple:
        return hash(tuple([item if type(item) is int else _hash(item) for item in x]))
    # Distinct run-time leaves may be `same_as` each other, so they all hash alike.
    return hash(x) if isinstance(x, Value) else 0


def is_static(x: Any) -> bool:
    """Whether a leaf, tuple or layout holds no run-time value."""
    if type(x) is int or x is None:
        return True
    if isinstance(x, (tuple, list)):
        return all(map(is_static, x))
    if isinstance(x, Value):
        return is_static(x._parts())
    if is_dynamic(x):
        return x.static_value is not None
    # Anything else, such as a tensor or a function, may hide run-time values.
    return is_integer(x) or isinstance(x, (float, str))


def map_dynamic(function: Callable[[Leaf], Leaf], x: Any) -> Any:
    """Rebuild a tuple or layout with `function` applied to each run-time leaf, in printed order."""
    if isinstance(x, (tuple, list)):
        return tuple([map_dynamic(function, item) for item in x])
    if isinstance(x, Value):
        return x if is_static(x) else type(x)(*map_dynamic(function, x._parts()))
    if not is_dynamic(x):
        return x
    return function(x) if x.static_value is None else as_leaf(x)


def _question_mark(x: Leaf) -> str:
    return "?" if x.divisibility == 1 else f"?{{div={x.divisibility}}}"


def pretty_str(arg: Any, render: Render = _question_mark) -> str:
    """Return `arg` in CuTe's notation: `(4,(2,_))`. `render` gives the text of a run-time leaf."""
    if arg is None:
        return "_"
    if isinstance(arg, (tuple, list)):
        return f"({','.join([pretty_str(item, render) for item in arg])})"
    if isinstance(arg, Value):
        return arg._text(render)
    if is_dynamic(arg):
        return render(arg) if arg.static_value is None else str(arg.static_value)
    return str(arg)
