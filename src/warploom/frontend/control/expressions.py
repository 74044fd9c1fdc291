"""What rewritten expressions call: Python's own meaning, extended to run-time numbers."""

from __future__ import annotations

import builtins
import functools
import gc
import operator
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from types import FunctionType
from typing import Any

from ...ir import S32
from ...isa.debug import Trap
from ..numeric import (
    Boolean,
    Float,
    Float32,
    Float64,
    Int32,
    Int64,
    Numeric,
    Uint32,
    computed,
    dtype_of,
    is_dynamic,
    with_origin,
)
from ..origins import Origin
from ..placeholder import check_examined
from ..text import print_
from . import ranges
from .branches import Conditional, Fork, choose, not_, only_if, truth
from .handlers import Attempt
from .inspection import CHECKED, is_, is_stand_in, isinstance_, known, present, type_
from .jumps import Frame, Names
from .parts import is_number


def and_(left: Any, right: Callable[[], Any]) -> Any:
    """Return `left and right()`."""
    return choose(left, right, lambda: left)


def or_(left: Any, right: Callable[[], Any]) -> Any:
    """Return `left or right()`."""
    return choose(left, lambda: left, right)


def _compare_by_identity(*things: Any) -> bool:
    return all(thing.__class__.__eq__ is object.__eq__ for thing in things)


def equal(a: Any, b: Any) -> Any:
    """Return `a == b`."""
    if type(a) is type(b) and type(a) in (tuple, list) and len(a) == len(b):
        return all_(x is y or equal(x, y) for x, y in zip(a, b))
    if _compare_by_identity(a, b):
        return is_(a, b)
    return a == b


def _is_in(item: Any, container: Any) -> Any:
    if type(container) in (tuple, list):
        return any_(item is other or equal(item, other) for other in container)
    is_searched = isinstance(container, set | frozenset | dict | deque | builtins.range)
    if is_searched and (is_dynamic(item) or is_stand_in(item)):
        return any_(item is other or equal(item, other) for other in container)
    if is_searched:
        check_examined(item)
    if type(container) is dict:  # It may be an object's `__dict__`.
        present(container.get(item))
    return item in container


def _unequal(a: Any, b: Any) -> Any:
    if type(a) in (tuple, list) or _compare_by_identity(a, b):
        return not_(equal(a, b))
    return a != b


_RELATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Eq": equal,
    "NotEq": _unequal,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Is": is_,
    "IsNot": lambda a, b: not_(is_(a, b)),
    "In": _is_in,
    "NotIn": lambda a, b: not_(_is_in(a, b)),
}


def compare(left: Any, relation: str, right: Any, *rest: Any) -> Any:
    """Return a comparison. `rest` has a relation and a function for each further link."""
    result = _RELATIONS[relation](left, right)
    if relation in ("Eq", "NotEq") and type(result) is bool and is_number(right):
        _warn_if_never_a_number(left)
    if not rest:
        return result
    return and_(result, lambda: compare(right, rest[0], rest[1](), *rest[2:]))


def plainly(left: Any, relation: str, right: Any) -> Any:
    """Return a comparison in a plain function, which has no run-time control flow."""
    if relation in ("In", "NotIn") and not is_stand_in(left):
        return (left in right) == (relation == "In")
    return _RELATIONS[relation](left, right)


def matched(subject: Any) -> Any:
    """Return the subject of a plain function's `match`, whose patterns may test identities."""
    for part in subject if isinstance(subject, tuple | list) else ():
        matched(part)
    if isinstance(known(subject), Boolean):
        return bool(subject)
    return subject


def _warn_if_never_a_number(value: Any) -> None:
    """Python lets `thread_idx() == 0` be false without a word."""
    is_index = type(value) is tuple and [isinstance(x, Numeric) for x in value] == [True] * 3
    if is_index or hasattr(value, "memspace"):
        kind, part = ("(x, y, z)", "[0]") if is_index else ("tensor or a pointer", "an element")
        warnings.warn(f"a whole {kind} never equals a number; compare {part}", stacklevel=3)


def _reduce_truth(items: Iterable[Any], decisive: bool) -> Any:
    remaining = iter(items)
    result: Any = not decisive
    for item in remaining:
        condition = truth(item)
        if condition is decisive:
            return decisive
        if not isinstance(condition, bool):
            result = (
                condition
                if isinstance(result, bool)
                else (result | condition if decisive else result & condition)
            )
            if remaining is items:
                return _reduce_lazily(result, remaining, decisive)
    return result


def _reduce_lazily(first: Boolean, remaining: Iterator[Any], decisive: bool) -> Any:
    """A generator's later items are computed only while the answer is open, as in Python."""
    done = object()
    result = first
    while True:
        # What the iterator holds: a generator's function and variables, or `map`'s function.
        roots = [
            ((), held) for held in gc.get_referents(remaining) if not isinstance(held, Iterator)
        ]
        fork = Fork(~result if decisive else result, roots)
        item = next(remaining, done)
        fork.switch(not decisive if item is done else truth(item))
        merged = fork.join(decisive)
        if item is done or not is_dynamic(merged):
            return result if item is done else merged
        result = merged


def any_(items: Iterable[Any]) -> Any:
    """Return `any(items)`, at run time if need be."""
    return _reduce_truth(items, decisive=True)


def all_(items: Iterable[Any]) -> Any:
    """Return `all(items)`, at run time if need be."""
    return _reduce_truth(items, decisive=False)


def _as_numeric(x: Any) -> Numeric:
    return x if isinstance(x, Numeric) else computed(dtype_of(x), lambda value: value, x)


def _extremum(python: Callable[..., Any], method: str) -> Callable[..., Any]:
    def extremum(*args: Any, loc: object = None, ip: object = None, **kwargs: Any) -> Any:
        if len(args) == 1 and isinstance(args[0], Numeric):
            return args[0]
        items = list(args[0] if len(args) == 1 else args)
        if "key" in kwargs or not any(isinstance(item, Numeric) for item in items):
            return python(items, **kwargs)
        return functools.reduce(lambda a, b: getattr(_as_numeric(a), method)(b), items)

    extremum.__doc__ = f"Python's `{python.__name__}`, for run-time numbers too."
    return extremum


min_ = _extremum(builtins.min, "minimum")
max_ = _extremum(builtins.max, "maximum")


def _int(*args: Any, **kwargs: Any) -> Any:
    if not (args and is_dynamic(args[0])):
        return int(*args, **kwargs)
    (number,) = args
    if isinstance(number, Float) or number.width < 32:
        number = (Int64 if number.width == 64 else Int32)(number)
    elif isinstance(number, Uint32):  # Python's int has a sign.
        number = (Int32 if number.ir.high <= S32.high else Int64)(number)
    return with_origin(number, Origin([0]))


def _float(number: Any = 0.0) -> Any:
    if not is_dynamic(number):
        return float(number)
    dtype = Float64 if number.width == 64 else Float32
    return with_origin(dtype(number), Origin([0.0], lambda: Float64(number).ir))


def _bool(value: Any = False) -> Any:
    result = truth(value)
    return result if isinstance(result, bool) else with_origin(result, Origin([True]))


_REPLACEMENTS: dict[int, Any] = {
    id(builtins.min): min_,
    id(builtins.max): max_,
    id(builtins.any): any_,
    id(builtins.all): all_,
    id(builtins.bool): _bool,
    id(builtins.int): _int,
    id(builtins.float): _float,
    id(builtins.print): print_,
    id(builtins.range): ranges.range,
}


def builtin(function: Any) -> Any:
    """Return the version of a builtin that takes run-time numbers; anything else is unchanged."""
    return _REPLACEMENTS.get(id(function), function)


def inspector(function: Any, as_traced: bool, is_compared: bool) -> Any:
    """Return the version of a builtin such as `isinstance` that knows of merged values.

    `as_traced` is for the inside of `const_expr`, which asks what a number is while compiling.
    """
    if function is isinstance and not as_traced:
        return isinstance_
    if function is type and not as_traced:
        return functools.partial(type_, is_compared=is_compared)
    return CHECKED.get(id(function), function)


def asserted(test: Any, text: str, message: Callable[[], Any] | None = None) -> bool:
    """Return an assertion's truth. One on a run-time value is checked at run time instead."""
    condition = truth(test)
    if isinstance(condition, bool):
        return condition
    with only_if(~condition):
        Trap(str(message()) if message else f"assert {text}")()
    return True


def assigned(variable: FunctionType, value: Any) -> Any:
    """Do `:=` for the one variable that a function names."""
    if variable.__closure__:
        variable.__closure__[0].cell_contents = value
    else:
        variable.__globals__[variable.__code__.co_names[0]] = value
    return value


def managed(manager: Any, names: Names, frame: Frame | None = None) -> Any:
    """Return the context manager for a `with` statement."""
    if isinstance(manager, Conditional):
        manager.bind(names, frame)
        return manager
    if type(manager) is suppress:
        manager = _suppressing(manager)
    return manager if frame is None else _guarded(manager, frame)


@contextmanager
def _suppressing(manager: Any) -> Iterator[None]:
    with manager, Attempt(lambda: [(manager._exceptions, False)]):
        yield


@contextmanager
def _guarded(manager: AbstractContextManager[Any], frame: Frame) -> Iterator[Any]:
    with frame.guarded(), manager as value:
        yield value
