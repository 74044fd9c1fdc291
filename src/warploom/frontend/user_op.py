"""Absorbs the `loc=` and `ip=` keywords that CuTe DSL programs pass everywhere."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def public_op(function: F) -> F:
    """Let a function be called with `loc=` and `ip=`, and ignore them.

    warploom finds the source line of each operation from the call stack.
    """

    @functools.wraps(function)
    def call(*args: Any, loc: object = None, ip: object = None, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return cast(F, call)
