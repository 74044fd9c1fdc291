"""Lets an epilogue's operand have the name of one of a call's inputs, such as `b` or `weight`.

The inputs are positional-only parameters that default to `ABSENT`. One that is absent is looked for
among the keywords.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

ABSENT: Any = Ellipsis


def inputs_by_name_too(function: F) -> F:
    """Show such inputs as what they are to a caller: required, by position or by name."""
    signature = inspect.signature(function)
    shown = [
        p.replace(kind=p.POSITIONAL_OR_KEYWORD, default=p.empty) if p.default is ABSENT else p
        for p in signature.parameters.values()
    ]
    function.__signature__ = signature.replace(parameters=shown)  # type: ignore[attr-defined]
    return function


def take_inputs(keywords: dict[str, Any], /, **inputs: Any) -> list[Any]:
    """Return some inputs, taking those that are absent out of the keywords."""
    for name, value in inputs.items():
        if value is ABSENT and name not in keywords:
            raise TypeError(f"the call lacks its input `{name}`")
    return [keywords.pop(name) if value is ABSENT else value for name, value in inputs.items()]
