"""Looks inside functions, and inside what wraps them."""

from __future__ import annotations

import functools
import gc
from collections.abc import Hashable
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from ..control.slots import MISSING
from .kinds import MEMO, Kind, kind_of


def function_in(member: Any) -> FunctionType | None:
    """Return the Python function behind a method, a property or a `jit` function."""
    cls = type(member)
    if cls is FunctionType:
        return member  # type: ignore[no-any-return]
    if kind_of(member) is Kind.DECORATED:
        return function_in(member._traced_function)
    if issubclass(cls, staticmethod | classmethod | MethodType):
        return function_in(member.__func__)
    if issubclass(cls, functools.cached_property | partial | functools.partialmethod):
        return function_in(member.func)
    if cls is MEMO:
        return function_in(member.__wrapped__)
    return function_in(member.fget) if issubclass(cls, property) else None


def place_of(code: CodeType) -> Hashable:
    """Return what a function's code has in common with its rewritten form."""
    return code.co_filename, code.co_qualname, code.co_name == "<lambda>" and code.co_firstlineno


def cell_value(cell: CellType) -> Any:
    """Return what a cell holds, or MISSING."""
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def name_of(function: Any) -> tuple[str, str]:
    """Return the module and the name of a function or a class."""
    if type(function) is FunctionType:  # A wrapper takes the name of what it wraps.
        return str(function.__globals__.get("__name__")), function.__code__.co_qualname
    owner = getattr(function, "__objclass__", getattr(function, "__self__", None))
    name = str(getattr(function, "__qualname__", getattr(function, "__name__", "")))
    module = getattr(function, "__module__", None)
    if module is None and isinstance(owner, type):
        module = owner.__module__
    if type(function).__name__ == "ufunc":
        module = "numpy"
    return str(module), name


def cache_of(memo: Any) -> dict[Hashable, Any]:
    """Return the dict of an `lru_cache`, which shows it only to the garbage collector."""
    held = [each for each in gc.get_referents(memo) if type(each) is dict]
    return [each for each in held if each is not vars(memo)][-1]


def results_of(memo: Any) -> list[Any]:
    """Return the results that a memoised function holds."""
    cache = cache_of(memo)
    if memo.cache_info().maxsize is None:
        return list(cache.values())
    # Its dict holds links, for each of which the collector is shown a key, a result and a class.
    held = gc.get_referents(memo)
    links = {id(type(link)) for link in cache.values()}
    return [held[at - 1] for at, each in enumerate(held) if id(each) in links]
