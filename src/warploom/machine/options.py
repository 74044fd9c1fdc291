"""What can be chosen about a simulation."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from numbers import Integral, Real
from types import UnionType

from .checks.rules import RULES
from .profiling.timeline import Timeline
from .profiling.traffic import Traffic

SCHEDULES = ("random", "starve-producer", "starve-consumer", "late-copies", "early-copies")
# For each option that takes one kind of value: its types, and how to say them.
_TYPES: dict[str, tuple[type | UnionType, str]] = {
    "seed": (Integral, "an integer"),
    "multiprocessors": (Integral, "an integer"),
    "max_work": (Real | None, "a number or None"),
    "traffic": (Traffic | None, "a warploom.simulator.Traffic() or None"),
    "timeline": (Timeline | None, "a warploom.simulator.Timeline() or None"),
}


@dataclass(frozen=True)
class Options:
    """The settings of the simulator. The same settings give the same run.

    `check` turns on the rules that are not fatal, and `allow` names those of them that only warn.
    `schedule` is one of `SCHEDULES`, and `seed` picks the order within it. `max_work` bounds the
    instructions that the warps of one launch run, and None lifts the bound. `multiprocessors` is
    the number of SMs. If `traffic` is given, bank conflicts and uncoalesced accesses are counted in
    it, and a `timeline` records the order of events. `progress` shows a bar on a terminal during a
    long launch.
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
        for option, (types, wanted) in _TYPES.items():
            if not isinstance(value := getattr(self, option), types):
                raise TypeError(f"{option} must be {wanted}, not {value!r}")
        object.__setattr__(self, "seed", int(self.seed))  # `random` takes none of NumPy's integers.
        allow = frozenset([self.allow] if isinstance(self.allow, str) else self.allow or ())
        object.__setattr__(self, "allow", allow)
        allowable = [name for name, rule in RULES.items() if not rule.fatal]
        if refused := allow.difference(allowable):
            name = min(refused, key=str)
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
