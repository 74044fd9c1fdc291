"""The exceptions that warploom raises, and how a line of the user's source is shown."""

from __future__ import annotations

import linecache
import os
import sys
from functools import cache
from itertools import islice
from types import CodeType, FrameType, TracebackType
from typing import NamedTuple

__all__ = [
    "CompileError",
    "DeadlockError",
    "LayoutError",
    "Location",
    "MemoryAccessError",
    "PerformanceWarning",
    "ProtocolError",
    "RaceError",
    "SimulationError",
    "WarploomError",
]

_PACKAGE = os.path.dirname(__file__) + os.sep
_SHIPPED_KERNELS = _PACKAGE + "kernels" + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


@cache
def is_library_file(filename: str) -> bool:
    """Whether a file is warploom's or Python's own. The shipped kernels count as users' code."""
    if filename.startswith(_PACKAGE):
        return not filename.startswith(_SHIPPED_KERNELS)
    if filename.startswith(_STANDARD_LIBRARY):
        return "site-packages" not in filename
    return filename.startswith(("<frozen ", "<warploom "))


class Location(NamedTuple):
    """A place in the user's source: one bytecode instruction of one function."""

    code: CodeType
    line: int
    instruction: int

    @staticmethod
    def of_caller() -> Location | None:
        """Return the innermost place on the call stack that is not library code."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            if not is_library_file(frame.f_code.co_filename):
                return Location(frame.f_code, frame.f_lineno, frame.f_lasti)
            frame = frame.f_back
        return None

    @staticmethod
    def of_traceback(traceback: TracebackType | None) -> Location | None:
        """Return the innermost place in a traceback that is not library code."""
        found = None
        while traceback is not None:
            code = traceback.tb_frame.f_code
            if not is_library_file(code.co_filename):
                found = Location(code, traceback.tb_lineno, traceback.tb_lasti)
            traceback = traceback.tb_next
        return found

    @property
    def filename(self) -> str:
        return self.code.co_filename

    @property
    def text(self) -> str:
        """The source line without its indentation; empty if the source is not available."""
        return linecache.getline(self.filename, self.line).strip()

    def __str__(self) -> str:
        return f"{self.filename}:{self.line}"

    def excerpt(self) -> str:
        """Return the file and line, the source text, and carets under the expression."""
        heading = f"  {self}, in {self.code.co_name}"
        source = linecache.getline(self.filename, self.line).rstrip()
        if not source:
            return heading
        indent = len(source) - len(source.lstrip())
        positions = islice(self.code.co_positions(), max(self.instruction, 0) // 2, None)
        first_line, last_line, start, end = next(positions, (None, None, None, None))
        encoded = source.encode()  # Columns count UTF-8 bytes.
        if first_line != self.line or start is None:
            start = indent
        if last_line != self.line or end is None:
            end = len(encoded)
        start, end = (len(encoded[:column].decode(errors="ignore")) for column in (start, end))
        carets = " " * (start - indent) + "^" * max(end - start, 1)
        return f"{heading}\n    {source.lstrip()}\n    {carets}"


class WarploomError(Exception):
    """The base of warploom's own exceptions."""


class LayoutError(WarploomError, ValueError):
    """An operation of the layout algebra has no result for its inputs."""


class CompileError(WarploomError):
    """A program cannot be compiled. Shows the user's line, the cause and the way out."""

    def __init__(self, cause: str, hint: str = "", location: Location | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.hint = hint
        self.location = location or Location.of_caller()

    def __str__(self) -> str:
        excerpt = self.location.excerpt() if self.location else ""
        return "\n".join(filter(None, (self.cause, excerpt, self.hint and f"  hint: {self.hint}")))

    def __reduce__(self) -> tuple[type[CompileError], tuple[str]]:
        # A code object can't be pickled, and worker processes send their errors home.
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
    """The assembler reported that a kernel is slower than its source suggests."""
