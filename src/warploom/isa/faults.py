"""Mistakes that are certain while tracing, on a path that may never be taken."""

from __future__ import annotations

from .. import ir
from .debug import Trap


def fault(error: Exception) -> None:
    """Raise `error` now if every run gets here; otherwise fail the runs that do."""
    builder = ir.active()
    if builder is None or builder.block is builder.function.body:
        raise error
    Trap(str(error))()
