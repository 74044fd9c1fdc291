"""Puts a broken rule into words, and raises it or warns of it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...errors import SimulationError
from ...locations import Location, warn_at
from .rules import RULES, SimulationWarning

if TYPE_CHECKING:
    from ..options import Options


@dataclass(frozen=True, eq=False, slots=True)
class Site:
    """An instruction at a place in the user's source."""

    name: str
    location: Location | None

    def show(self, who: str) -> str:
        """Return a heading, and the source line with carets."""
        excerpt = self.location.excerpt().splitlines() if self.location else []
        return "\n  ".join([f"  {self.name} {who}", *excerpt])

    def __str__(self) -> str:
        return f"{self.name} at {self.location}" if self.location else self.name


class Reporter:
    """Makes the reports of one launch."""

    def __init__(self, kernel: str, options: Options) -> None:
        self._kernel = kernel
        self._options = options
        self._warned: set[object] = set()
        # A read of what has yet to be written may turn out to be a race, which says more.
        self.held: SimulationError | None = None

    def error(self, rule: str, summary: str, parts: Iterable[str], hint: str) -> SimulationError:
        """Return the exception for a broken rule."""
        run = f"seed {self._options.seed}, {self._options.schedule} schedule"
        footer = f"  kernel {self._kernel}, rule {rule}, {run}"
        lines = [summary, *parts, *([f"  hint: {hint}"] if hint else []), footer]
        return RULES[rule].error("\n".join(lines), rule)

    def is_silent(self, rule: str, site: Site) -> bool:
        """Whether breaking a rule here needs no report: it is off, or has had one."""
        return not RULES[rule].fatal and (not self._options.check or (rule, site) in self._warned)

    def report(self, rule: str, site: Site, summary: str, parts: Iterable[str], hint: str) -> None:
        """Raise or hold the error; or, if the rule is allowed, warn once for each line."""
        if self.is_silent(rule, site):
            return
        error = self.error(rule, summary, parts, hint)
        self._warned.add((rule, site))
        if rule not in self._options.allow:
            if rule != "uninitialised":
                raise error
            self.held = self.held or error
        elif (rule, str(site.location)) not in self._warned:
            self._warned.add((rule, str(site.location)))
            warn_at(site.location, str(error), SimulationWarning)
