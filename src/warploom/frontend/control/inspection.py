"""`is`, `isinstance`, `hasattr` and their kin, on values that a run-time region has merged.

Python answers these without asking the value, so it would describe the stand-in.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Mapping
from types import BuiltinFunctionType
from typing import Any, TypeVar

from ...errors import CompileError
from ...locations import Location
from ..context import active_trace
from ..numeric import Boolean, Numeric
from ..origins import ancestry
from ..placeholder import check_examined
from .branches import not_, truth
from .parts import is_number
from .slots import MISSING, Unmerged, access_for

T = TypeVar("T")
_SEARCHES = frozenset({"get", "count", "index", "remove", "discard", "pop", "setdefault"})


def known(value: T) -> T:
    """Return a value, unless it has no common form on the paths that lead here."""
    if isinstance(value, Unmerged):
        value.refuse()
    return value


def present(value: T) -> T:
    """Return what was read from a slot, unless only some paths have the slot."""
    if isinstance(value, Unmerged) and value.is_partial:
        value.refuse()
    return value


def is_(a: Any, b: Any) -> Any:
    """Return `a is b`."""
    if known(a) is known(b):
        return True
    if isinstance(a, Boolean | bool) and isinstance(b, Boolean | bool):
        return truth(a == b)  # It may have been a bool before a branch set it.
    if (trace := active_trace()) and _may_be_same(trace.stands_for(a), trace.stands_for(b)):
        raise CompileError(
            "which object this is, is decided at run time, so its identity can't be tested",
            "keep the condition, or a number, beside the object, and test that",
        )
    return False


def _may_be_same(first: list[Any], second: list[Any]) -> bool:
    for these, those in ((first, second), (second, first)):
        # What a loop will put in a slot is not known until its body has been traced.
        if any(this is MISSING for this in these):
            like = these[0]
            if any(type(x) is type(like) or (is_number(x) and is_number(like)) for x in those):
                return True
    return any(this is that for this in first for that in second)


def is_stand_in(value: Any) -> bool:
    """Whether a value is a new object that stands for one of several."""
    trace = active_trace()
    return trace is not None and id(value) in trace.stand_ins


def _differs(kinds: frozenset[type]) -> CompileError:
    names = " or ".join(sorted(kind.__name__ for kind in kinds))
    return CompileError(
        f"whether this number is of the type {names} is decided at run time",
        "give it one type on every path, or ask inside const_expr what it is traced as",
    )


def isinstance_(value: Any, classes: Any) -> bool:
    """Return `isinstance(value, classes)`. A Python number that varies is still one."""
    if isinstance(known(value), known(classes)):
        return True
    if not isinstance(value, Numeric) or value._origin is None:
        return False
    found = ancestry(value)
    answers = {isinstance(kind(), classes) for kind in found.kinds}
    if len(answers) > 1:
        raise _differs(found.kinds)
    return answers.pop() and not (found.has_typed or found.has_argument)


def type_(value: Any, is_compared: bool = False) -> type:
    """Return `type(value)`. A literal that is merged with a typed number takes its type."""
    if isinstance(known(value), Numeric) and value._origin is not None:
        found = ancestry(value)
        is_pythons = not (found.has_typed or found.has_argument)
        if len(found.kinds) > 1 and (is_pythons or is_compared):
            raise _differs(found.kinds)
        if is_pythons:
            return next(iter(found.kinds))
    return type(value)


def note_absence(owner: object, name: str) -> None:
    """Remember that the program has found no such attribute, or with no owner no such variable."""
    if trace := active_trace():
        trace.absences.append((owner, name, Location.of_caller()))


def _hasattr(thing: Any, name: str) -> bool:
    return _getattr(thing, name, MISSING) is not MISSING


def _getattr(thing: Any, name: str, *default: Any) -> Any:
    found = present(getattr(known(thing), name, *[MISSING for _ in default]))
    if found is not MISSING:
        return found
    note_absence(thing, name)
    return default[0]


def _searching(method: BuiltinFunctionType) -> Callable[..., Any]:
    def search(*arguments: Any, **options: Any) -> Any:
        check_examined(arguments[0] if arguments else None)
        is_anonymous = arguments and arguments[0].__class__.__eq__ is object.__eq__
        if is_anonymous and is_stand_in(arguments[0]):
            for item in method.__self__:  # type: ignore[attr-defined]
                is_(arguments[0], item)
        return method(*arguments, **options)

    return search


def checked_builtin(function: BuiltinFunctionType) -> Callable[..., Any]:
    """Return a builtin that is called by another name, or as a method, with its checks."""
    if function.__name__ in _SEARCHES and type(function.__self__) in (dict, list, tuple, set):
        return _searching(function)
    return function if function in (vars, dir) else CHECKED.get(id(function), function)


def _delattr(thing: Any, name: str) -> None:
    _listing(lambda _: None)(thing, name)
    delattr(thing, name)


def _listing(python: Callable[[Any], T]) -> Callable[..., T]:
    def listing(thing: Any, only: str | None = None) -> T:
        access = access_for(known(thing).__class__)
        for name, value in (access.read(thing) if access else {}).items():
            if only in (None, name):
                present(value)
        return python(thing)

    return listing


def _of_known(python: Callable[..., T]) -> Callable[..., T]:
    return lambda *arguments: python(*map(known, arguments))


def variables(found: T) -> T:
    """Return what `locals()` or the like found, unless it lacks a name that some paths bind."""
    trace, code = active_trace(), sys._getframe(1).f_code
    if trace is not None and isinstance(found, Mapping | list):
        for name in (*code.co_cellvars, *code.co_freevars):
            if name in trace.unbound and name not in sys._getframe(1).f_locals:
                Unmerged(trace.unbound[name]).refuse()
    return found


# These only refuse. They describe a number by the type that it is traced as.
CHECKED: dict[int, Callable[..., Any]] = {
    id(operator.is_): is_,
    id(operator.is_not): lambda a, b: not_(is_(a, b)),
    id(hasattr): _hasattr,
    id(getattr): _getattr,
    id(delattr): _delattr,
    id(vars): _listing(vars),
    id(dir): _listing(dir),
    **{id(python): _of_known(python) for python in (isinstance, type, callable, id, repr)},
}
