"""Lets an epilogue's operand have the name of one of a call's inputs, such as `b` or `weight`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ..errors import hide_library_frames

F = TypeVar("F", bound=Callable[..., Any])


def inputs_by_name_too(function: F) -> F:
    """Take a positional-only parameter from the keywords, if it is not given by position.

    This is the way into the library, so it also leaves the library's frames out of tracebacks.
    """
    signature = inspect.signature(function)
    parameters = signature.parameters.values()
    names = [p.name for p in parameters if p.kind is p.POSITIONAL_ONLY]
    count = len(names)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        while len(args) < count and names[len(args)] in kwargs:
            args += (kwargs.pop(names[len(args)]),)
        try:
            return function(*args, **kwargs)
        except Exception as error:
            hide_library_frames(error)
            raise

    shown = [p.replace(kind=max(p.kind, p.POSITIONAL_OR_KEYWORD)) for p in parameters]
    call.__signature__ = signature.replace(parameters=shown)  # type: ignore[attr-defined]
    return cast(F, call)
