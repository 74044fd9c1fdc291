"""What the language's public functions have in common."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ..locations import hide_library_frames

F = TypeVar("F", bound=Callable[..., Any])


def public_op(function: F) -> F:
    """Let a function be called with `loc=` and `ip=`, and ignore them.

    CuTe DSL programs pass them everywhere, but warploom finds the source line of each operation
    from the call stack. The traceback of an error ends at the user's call.
    """

    @functools.wraps(function)
    def call(*args: Any, loc: object = None, ip: object = None, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            hide_library_frames(error)
            raise

    return cast(F, call)
