"""Chooses, from a seed, what runs next: a warp, or the end of a copy."""

from __future__ import annotations

from collections.abc import Callable
from random import Random
from typing import TYPE_CHECKING, Any, Protocol

from .options import Options

if TYPE_CHECKING:
    from .warp import Warp

# The chance that a starved task runs anyway, so that a loop which polls for it can end.
_STARVED_CHANCE = 1 / 512


class Task(Protocol):
    """Lanes of a warp that run together."""

    warp: Warp

    def advance(self) -> None:
        """Run until the task waits, ends or has had its turn."""


class Scheduler:
    """Picks a ready task at random. One that the schedule starves mostly waits for all others."""

    def __init__(self, options: Options) -> None:
        self.random = Random(options.seed).random
        self._schedule = options.schedule
        self._favoured: list[Any] = []
        self._starved: list[Any] = []
        self._urgent: list[Callable[[], None]] = []

    def add(self, task: Task) -> None:
        """Make a task ready to run."""
        role = "starve-producer" if task.warp.is_producer else "starve-consumer"
        (self._starved if role == self._schedule else self._favoured).append(task)

    def wake(self, queue: list[Task]) -> None:
        """Make ready all the tasks that sleep in a queue."""
        for task in queue:
            self.add(task)
        queue.clear()

    def later(self, action: Callable[[], None]) -> None:
        """Have an asynchronous unit do something at some later time."""
        if self._schedule == "early-copies":
            self._urgent.append(action)
        else:
            is_late = self._schedule == "late-copies"
            (self._starved if is_late else self._favoured).append(action)

    def run(self, steps: int) -> bool:
        """Take some steps. Returns False if it stops because nothing is ready."""
        favoured, starved, random = self._favoured, self._starved, self.random
        for _ in range(steps):
            ready = (
                starved if not favoured or (starved and random() < _STARVED_CHANCE) else favoured
            )
            if not ready:
                return False
            position = int(random() * len(ready))
            chosen, ready[position] = ready[position], ready[-1]
            ready.pop()
            if callable(chosen):
                chosen()
            else:
                chosen.advance()
                while self._urgent:
                    self._urgent.pop(0)()
        return True
