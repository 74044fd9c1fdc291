"""What can be chosen about a simulation."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .checks.rules import RULES
from .profiling.traffic import Traffic

if TYPE_CHECKING:
    from .profiling.timeline import Timeline

SCHEDULES = ("random", "starve-producer", "starve-consumer", "late-copies", "early-copies")


@dataclass(frozen=True)
class Options:
    """The settings of the simulator. The same settings give the same run.

    `check` turns on the rules that are not fatal, and `allow` names those of them that only warn.
    `schedule` is one of `SCHEDULES`. `max_work` bounds the instructions that the warps of one
    launch run, and None lifts the bound. If `traffic` is given, bank conflicts and uncoalesced
    accesses are counted in it, and a `timeline` records the order of events. `progress` shows how
    far a long launch is, on a terminal.
    """

    seed: int = 0
    check: bool = True
    allow: Collection[str] = frozenset()
    schedule: str = "random"
    max_work: int | None = 200_000_000
    multiprocessors: int = 4
    traffic: Traffic | None = None
    progress: bool = True
    timeline: Timeline | None = None

    def __post_init__(self) -> None:
        allow = frozenset([self.allow] if isinstance(self.allow, str) else self.allow)
        object.__setattr__(self, "allow", allow)
        allowable = [name for name, rule in RULES.items() if not rule.fatal]
        for name in sorted(allow.difference(allowable)):
            fault = "leaves no way to go on" if name in RULES else "is not a rule"
            raise ValueError(f"{name!r} {fault}; these can be allowed: {', '.join(allowable)}")
        if self.schedule not in SCHEDULES:
            raise ValueError(f"the schedules are {', '.join(SCHEDULES)}, not {self.schedule!r}")
        if self.timeline and not self.check:
            raise ValueError("a timeline needs the checks, which know when a copy is waited for")
        if self.multiprocessors < 1:
            raise ValueError(f"multiprocessors must be at least 1, not {self.multiprocessors}")
        if self.max_work is not None and self.max_work < 1:
            raise ValueError(f"max_work must be at least 1, or None, not {self.max_work}")
