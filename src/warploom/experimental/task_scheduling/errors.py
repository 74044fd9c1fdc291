"""The error and the warning that a schedule can give."""

from __future__ import annotations

from ...errors import CompileError
from ...locations import Location, warn_at


class ScheduleError(CompileError, ValueError):
    """A schedule breaks a rule. `check` names the rule."""

    def __init__(
        self, check: str, cause: str, hint: str = "", location: Location | None = None
    ) -> None:
        super().__init__(cause, hint, location)
        self.check = check


class ScheduleWarning(UserWarning):
    """A schedule is suspect, or could not be proved safe."""


def warn(cause: str, location: Location | None, hint: str = "") -> None:
    """Give a `ScheduleWarning` about a line of a schedule."""
    warn_at(location, cause + (f"\n  hint: {hint}" if hint else ""), ScheduleWarning)
