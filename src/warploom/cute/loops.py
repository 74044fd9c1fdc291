"""A run-time loop for the library's functions, whose own `for` statements are not traced."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..frontend.control import ranges
from ..frontend.jit import jit


@jit
def for_each_index(count: Any, body: Callable[[Any], None], unroll: int = 0) -> None:
    """Call `body` with each index below `count`, in a loop that runs when the program does."""
    for index in ranges.range(count, unroll=unroll):
        body(index)
