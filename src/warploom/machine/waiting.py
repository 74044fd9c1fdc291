"""How an instruction waits: it is a generator, and yields what it is waiting for."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeAlias, TypeVar

_Result = TypeVar("_Result")


class Wait(NamedTuple):
    """Sleep in `queue` until the device wakes it.

    If that never happens, the report says `explain()` and `hint`, under `rule`.
    """

    queue: list[Any]
    explain: Callable[[], str]
    hint: str
    rule: str = "deadlock"


# Yielding None only lets the other warps have a turn.
Waiting: TypeAlias = Generator[Wait | None, None, _Result]
