"""How an instruction waits: it is a generator, and yields what it is waiting for."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeAlias, TypeVar

_Result = TypeVar("_Result")


class Wait(NamedTuple):
    """Sleep in `queue` until the scheduler wakes it.

    If that never happens, the report says `explain()` and `hint`, under `rule`. A wait that
    `is_symptom` is more often held up by a deadlock than the cause of one, and is listed last.
    """

    queue: list[Any]
    explain: Callable[[], str]
    hint: str
    rule: str = "deadlock"
    is_symptom: bool = False


# Yielding None only lets the other warps have a turn.
Waiting: TypeAlias = Generator[Wait | None, None, _Result]
