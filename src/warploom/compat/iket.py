"""Marks and ranges for NVIDIA's in-kernel profiler. They are only hints, and emit nothing."""

from __future__ import annotations

from typing import Any

from ..frontend.user_op import public_op

__all__ = ["mark", "range_end", "range_pop", "range_push", "range_start", "sentinel_token"]


@public_op
def mark(name: str, payload: Any = None) -> None:
    """Hint that a named event happens here."""


@public_op
def range_push(name: str, payload: Any = None) -> None:
    """Hint that a nested range begins."""


@public_op
def range_pop() -> None:
    """Hint that the innermost range ends."""


@public_op
def range_start(name: str, payload: Any = None) -> str:
    """Hint that a range begins, and return the token that ends it."""
    return name


@public_op
def range_end(token: str, payload: Any = None) -> None:
    """Hint that the range of a token ends."""


@public_op
def sentinel_token(name: str) -> str:
    """Return a token for a variable to hold until its range begins."""
    return name
