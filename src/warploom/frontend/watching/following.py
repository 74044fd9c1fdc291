"""Has Python report each line of the user's code that this thread is about to run."""

from __future__ import annotations

import gc
import io
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import BuiltinFunctionType, CodeType, FrameType
from typing import Any, Protocol

from ..control.slots import package_of
from .libraries import is_followed

_TraceFunction = Callable[[FrameType, Any, Any], Any]
_UNRESERVED_TOOLS = (3, 4)  # The other ids of `sys.monitoring` are for debuggers and profilers.
# What these call, such as a log's handlers or a module's body, gives nothing back to the trace.
_MUTING = frozenset({"logging", "warnings", "importlib", "_frozen_importlib", "weakref", "rich"})
_ignored: set[str | None] = set()  # The modules that have been found not to be followed.
_collecting_later: list[bool] = []


class Follower(Protocol):
    """What is told of the code that runs."""

    def enter(self, frame: FrameType) -> None:
        """A function starts."""

    def line(self, frame: FrameType, line: int) -> None:
        """A line is about to run."""

    def lose(self) -> None:
        """Some code may have run without being reported."""


class _Frames:
    """Picks the frames to follow."""

    def __init__(self) -> None:
        self.muted: set[FrameType] = set()

    def admits(self, frame: FrameType) -> bool:
        module = frame.f_globals.get("__name__")
        if not is_followed(module):
            _ignored.add(module)
            return False
        if self._is_muted(frame):
            self.muted.add(frame)
            return False
        return True

    def _is_muted(self, frame: FrameType) -> bool:
        code = frame.f_code
        if code.co_name == "__del__":
            return True
        is_torch = package_of(frame.f_globals.get("__name__")) == "torch"
        if is_torch and code.co_name in ("__getattr__", "__setattr__"):
            return True  # The attribute itself is watched. Their lines would read every parameter.
        if code.co_name in ("write", "flush") and code.co_argcount:
            stream = frame.f_locals.get(code.co_varnames[0])
            if stream is sys.stdout or stream is sys.stderr or isinstance(stream, io.TextIOBase):
                return True
        caller = frame.f_back
        while caller is not None:
            module = caller.f_globals.get("__name__")
            if is_followed(module):
                return caller in self.muted
            if package_of(module) in _MUTING:
                return True
            caller = caller.f_back
        return False


@contextmanager
def following(follower: Follower) -> Iterator[None]:
    """Report to `follower` for the duration. Debuggers and coverage tools go on working."""
    monitoring = getattr(sys, "monitoring", None)
    tools = [tool for tool in _UNRESERVED_TOOLS if monitoring and not monitoring.get_tool(tool)]
    with _monitoring(monitoring, tools[0], follower) if tools else _tracing(follower):
        yield


@contextmanager
def collecting_later() -> Iterator[None]:
    """Pause the collector. It would run unrelated finalisers in a trace, and search its IR."""
    _collecting_later.append(gc.isenabled())
    gc.disable()
    try:
        yield
    finally:
        if _collecting_later and _collecting_later.pop():
            gc.enable()


def _collect_in_child() -> None:
    if any(_collecting_later):
        gc.enable()
    _collecting_later.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_collect_in_child)


@contextmanager
def _monitoring(monitoring: Any, tool: int, follower: Follower) -> Iterator[None]:
    """From Python 3.12 on, code that is not followed runs at full speed."""
    frames, thread, events = _Frames(), threading.get_ident(), monitoring.events
    instrumented: dict[int, CodeType] = {}

    def start(code: CodeType, _: int) -> object:
        frame = sys._getframe(1)
        if frame.f_globals.get("__name__") in _ignored:
            return monitoring.DISABLE
        if threading.get_ident() == thread and frames.admits(frame):
            if id(code) not in instrumented:
                instrumented[id(code)] = code
                monitoring.set_local_events(tool, code, events.LINE)
            follower.enter(frame)
        return None

    def line(_: CodeType, number: int) -> None:
        if threading.get_ident() == thread and (frame := sys._getframe(1)) not in frames.muted:
            follower.line(frame, number)

    monitoring.use_tool_id(tool, "warploom")
    monitoring.register_callback(tool, events.PY_START, start)
    monitoring.register_callback(tool, events.LINE, line)
    monitoring.set_events(tool, events.PY_START)
    try:
        yield
    finally:
        monitoring.set_events(tool, 0)
        for code in instrumented.values():
            monitoring.set_local_events(tool, code, 0)
        for event in (events.PY_START, events.LINE):
            monitoring.register_callback(tool, event, None)
        monitoring.free_tool_id(tool)


@contextmanager
def _tracing(follower: Follower) -> Iterator[None]:
    """A thread has one trace function, so ours passes each event on to the one it replaces."""
    if not isinstance(sys.settrace, BuiltinFunctionType):  # An IDE's debugger has claimed it.
        follower.lose()
        yield
        return
    frames, replaced = _Frames(), sys.gettrace()

    def line(frame: FrameType, event: str, _: Any) -> _TraceFunction:
        if event == "line":
            follower.line(frame, frame.f_lineno)
        return line

    def start(frame: FrameType, event: str, _: Any) -> _TraceFunction | None:
        if frame.f_globals.get("__name__") in _ignored or not frames.admits(frame):
            return None
        follower.enter(frame)
        return line

    def start_both(frame: FrameType, event: Any, argument: Any) -> _TraceFunction | None:
        assert replaced is not None
        theirs = replaced(frame, event, argument)
        if sys.gettrace() is replaced:  # coverage.py installs itself again at each call.
            sys.settrace(start_both)
        ours = start(frame, event, argument)
        return _both(ours, theirs) if ours and theirs else ours or theirs

    installed = start_both if replaced else start
    sys.settrace(installed)
    try:
        yield
    finally:
        if sys.gettrace() is installed:
            sys.settrace(replaced)
        else:  # A breakpoint was reached, or a debugger was told to continue.
            follower.lose()


def _both(ours: _TraceFunction, theirs: _TraceFunction) -> _TraceFunction:
    def trace(frame: FrameType, event: str, argument: Any) -> _TraceFunction:
        nonlocal theirs
        ours(frame, event, argument)
        theirs = theirs(frame, event, argument) or theirs
        return trace

    return trace
