"""Which trace is in progress in this thread."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

from .. import ir

if TYPE_CHECKING:
    from .trace import Trace

TRACE: ContextVar[Trace | None] = ContextVar("trace", default=None)


def active_trace() -> Trace | None:
    """Return the trace in progress, if there is one."""
    return TRACE.get() if ir.active() else None


def current_trace() -> Trace:
    """Return the trace in progress; it is an error if there is none."""
    ir.current("run-time control flow")
    trace = TRACE.get()
    assert trace is not None
    return trace
