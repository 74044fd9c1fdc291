"""The exceptions and warnings that warploom raises."""

from __future__ import annotations

from contextvars import ContextVar
from functools import cache

from .locations import Location, warn_at

__all__ = [
    "CompileError",
    "DeadlockError",
    "LayoutError",
    "MemoryAccessError",
    "PerformanceWarning",
    "ProtocolError",
    "RaceError",
    "SimulationError",
    "WarploomError",
]


@cache
def warn_ignored(option: str, instead: str) -> None:
    """Say, once in a process, that an option which would change a measurement has no effect."""
    warn_at(Location.of_caller(), f"{option} is ignored: {instead}", PerformanceWarning)


class WarploomError(Exception):
    """The base of warploom's own exceptions."""


class LayoutError(WarploomError, ValueError):
    """An operation of the layout algebra has no result for its inputs."""


# The CompileErrors made in the trace in progress, so that it can tell if one was swallowed.
refusals: ContextVar[list[CompileError] | None] = ContextVar("refusals", default=None)


class CompileError(WarploomError):
    """A program cannot be compiled. Shows the user's line, the cause and a hint."""

    def __init__(self, cause: str, hint: str = "", location: Location | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.hint = hint
        self.location = location or Location.of_caller()
        if (made := refusals.get()) is not None:
            made.append(self)

    def __str__(self) -> str:
        excerpt = self.location.excerpt() if self.location else ""
        return "\n".join(filter(None, (self.cause, excerpt, self.hint and f"  hint: {self.hint}")))

    def __reduce__(self) -> tuple[type[CompileError], tuple[str]]:
        # A code object can't be pickled, and worker processes send their errors to their parent.
        return CompileError, (str(self),)


class SimulationError(WarploomError):
    """The simulator saw a kernel do something that is wrong on a GPU.

    `rule` names the check that fired.
    """

    def __init__(self, report: str, rule: str = "") -> None:
        super().__init__(report)
        self.rule = rule


class RaceError(SimulationError):
    """Two accesses to the same memory, one of them a write, that nothing orders."""


class DeadlockError(SimulationError):
    """Every warp that is left waits for something that will never happen."""


class MemoryAccessError(SimulationError):
    """An access that is out of bounds or misaligned, or the use of an uninitialised value."""


class ProtocolError(SimulationError):
    """An instruction was used against the rules of the PTX ISA."""


class PerformanceWarning(UserWarning):
    """A kernel or a call is slower than it need be. The message gives the cause."""
