"""Tells the user, once, of a call that gets a slow kernel."""

from __future__ import annotations

import sys
from collections.abc import Hashable
from types import FrameType

from ...errors import PerformanceWarning
from ...locations import Location, is_library_file, warn_at
from ...runtime import DeviceProperties
from ..arguments.base import Problem
from .family import KernelOperator

#: The kinds of problems that have been warned of.
told: set[Hashable] = set()


def warn_if_slow(
    family: type[KernelOperator], problem: Problem, config: Hashable, device: DeviceProperties
) -> None:
    """Give a `PerformanceWarning`, if the family has one for a problem of a new kind."""
    if (text := family._slowness(problem, config, device)) and problem.kind not in told:
        told.add(problem.kind)
        warn_at(_users_line(), text, PerformanceWarning)


def _users_line() -> Location | None:
    """A call may come by way of torch's dispatcher and modules, or of JAX's lowering."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if not (package in ("torch", "jax") or is_library_file(frame.f_code.co_filename)):
            return Location(frame.f_code, frame.f_lineno, frame.f_lasti)
        frame = frame.f_back
    return None
