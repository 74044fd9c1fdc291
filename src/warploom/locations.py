"""Finds the user's line among warploom's frames, for messages, warnings and tracebacks."""

from __future__ import annotations

import linecache
import os
import sys
import warnings
from collections.abc import Callable
from functools import cache, wraps
from inspect import CO_GENERATOR
from itertools import islice
from types import CodeType, FrameType, TracebackType
from typing import Any, NamedTuple, TypeVar, cast

from . import environment

F = TypeVar("F", bound=Callable[..., Any])
_PACKAGE = os.path.dirname(__file__) + os.sep
_SHIPPED_KERNELS = _PACKAGE + "kernels" + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_SHOWN_CALLERS = 3
# By file, name and line, since what runs may be a rewritten copy of the function.
_wrapper_lines: dict[str, set[tuple[str, int | None]]] = {}


@cache
def is_library_file(filename: str) -> bool:
    """Whether a file is warploom's or Python's own. The shipped kernels count as users' code."""
    if filename.startswith(_PACKAGE):
        return not filename.startswith(_SHIPPED_KERNELS)
    if filename.startswith(_STANDARD_LIBRARY):
        return "site-packages" not in filename
    return filename.startswith(("<frozen ", "<warploom "))


def _is_library_code(code: CodeType) -> bool:
    if code.co_filename == "<string>":  # `dataclass` and `namedtuple` write methods with no file.
        return code.co_qualname.startswith("__create_fn__") or "_cls" in code.co_varnames
    return is_library_file(code.co_filename)


def mark_as_wrapper(code: CodeType) -> None:
    """Have what a function emits count as its caller's line, as warploom's own functions do."""
    lines = _wrapper_lines.setdefault(code.co_filename, set())
    lines.update((code.co_name, line) for _, _, line in code.co_lines())
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            mark_as_wrapper(constant)


def _is_in_wrapper(code: CodeType, line: int) -> bool:
    lines = _wrapper_lines.get(code.co_filename)
    return lines is not None and (code.co_name, line) in lines


def _users_frame(frame: FrameType | None) -> FrameType | None:
    """Return the first frame, from `frame` outwards, of neither library code nor a wrapper."""
    while frame is not None:
        code = frame.f_code
        if not (_is_library_code(code) or _is_in_wrapper(code, frame.f_lineno)):
            break
        frame = frame.f_back
    return frame


def wants_full_traceback() -> bool:
    """Whether the user has asked to see warploom's own frames."""
    return (
        os.environ.get("WARPLOOM_FULL_TRACEBACK", "") not in ("", "0") or environment.is_debugging()
    )


def hide_library_frames(error: BaseException) -> None:
    """Leave only the user's frames in the tracebacks of an error and of those that led to it.

    Call it in an `except` clause. The bare `raise` that follows adds no frame.
    """
    if wants_full_traceback():
        return
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        link.__traceback__ = _users_part(link.__traceback__)
        link = link.__cause__ or link.__context__


def hiding_library_frames(function: F) -> F:
    """Decorate an entry point so that the tracebacks of its errors leave out warploom's frames."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            hide_library_frames(error)
            raise

    return cast(F, call)


def _users_part(traceback: TracebackType | None) -> TracebackType | None:
    entries = []
    while traceback is not None:
        if not _is_library_code(traceback.tb_frame.f_code):
            entries.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(entries):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


class Location(NamedTuple):
    """A place in the user's source: one bytecode instruction of one function.

    An op's location has a `caller`, if that function was called by other traced code.
    """

    code: CodeType
    line: int
    instruction: int
    caller: Location | None = None

    @staticmethod
    def of_caller() -> Location | None:
        """Return the innermost place on the call stack that is not library code."""
        frame = _users_frame(sys._getframe(1))
        return None if frame is None else Location(frame.f_code, frame.f_lineno, frame.f_lasti)

    @staticmethod
    def of_traceback(traceback: TracebackType | None) -> Location | None:
        """Return the innermost place in a traceback that is not library code."""
        found = None
        while traceback is not None:
            code, line = traceback.tb_frame.f_code, traceback.tb_lineno
            if not (_is_library_code(code) or (found and _is_in_wrapper(code, line))):
                found = Location(code, line, traceback.tb_lasti)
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
        """Return the source line with carets, its nearest callers, and the kernel's own line."""
        calls, caller = [], self.caller
        while caller is not None:
            calls.append(f"    called from {caller}, in {caller.code.co_name}")
            caller = caller.caller
        if len(calls) > _SHOWN_CALLERS:
            skipped = len(calls) - _SHOWN_CALLERS
            calls[_SHOWN_CALLERS - 1 :] = [f"{calls[-1]}, through {skipped} more"]
        return "\n".join([self._marked_source(), *calls])

    def _marked_source(self) -> str:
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


class CallStack:
    """Finds locations with their callers, as far out as the frame in which it was made."""

    def __init__(self) -> None:
        # A frame's callers stay where they are while it runs, so each frame is looked into once.
        self._callers: dict[FrameType, Location | None] = {}
        self._outside = _users_frame(sys._getframe(1))

    def location(self) -> Location | None:
        """Return the innermost place on the call stack that is not library code."""
        frame = _users_frame(sys._getframe(1))
        return None if frame is None else self._of(frame)

    def _of(self, frame: FrameType) -> Location:
        if frame not in self._callers or frame.f_code.co_flags & CO_GENERATOR:
            outer = None if frame is self._outside else _users_frame(frame.f_back)
            is_traced = outer is not None and outer is not self._outside
            self._callers[frame] = self._of(outer) if outer and is_traced else None
        return Location(frame.f_code, frame.f_lineno, frame.f_lasti, self._callers[frame])

    def clear(self) -> None:
        """Let go of the frames, and so of their variables."""
        self._callers, self._outside = {}, None


def located(cause: str, location: Location | None) -> str:
    """Return a message followed by the user's line."""
    return f"{cause}\n{location.excerpt()}" if location else cause


def warn_at(
    location: Location | None,
    text: str,
    category: type[Warning] = UserWarning,
    registry: dict[Any, Any] | None = None,
) -> None:
    """Warn about a line of the user's source. With a `registry`, each line is told only once."""
    file, line = (location.filename, location.line) if location else ("warploom", 0)
    warnings.warn_explicit(text, category, file, line, registry=registry)
