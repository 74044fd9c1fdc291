"""The GPU architectures that code can be compiled for."""

from __future__ import annotations

import re
from dataclasses import dataclass

# The shared memory that one CTA may ask for, in KiB, by compute capability.
_SHARED_KIB = {
    80: 163, 86: 99, 87: 163, 88: 99, 89: 99, 90: 227,
    100: 227, 103: 227, 110: 227, 120: 99, 121: 99,
}  # fmt: skip


@dataclass(frozen=True)
class Target:
    """An architecture such as `sm_90a`: a compute capability, and PTX's suffix if any."""

    capability: int
    suffix: str = ""

    @staticmethod
    def parse(name: str) -> Target:
        """Return the target that a name such as "sm_90a" stands for. sm_101 is now sm_110."""
        match = re.fullmatch(r"sm_?(\d+)([af]?)", name.replace("101", "110"))
        if not match or int(match[1]) not in _SHARED_KIB or (match[2] and int(match[1]) < 90):
            known = ", ".join(map(str, KNOWN_TARGETS))
            raise ValueError(f"unknown architecture {name!r}; the architectures are {known}")
        return Target(int(match[1]), match[2])

    @staticmethod
    def best_for(capability: int) -> Target:
        """Return the target with every instruction that a device of this capability has."""
        return Target(capability, "a" if capability >= 90 else "")

    def __str__(self) -> str:
        return f"sm_{self.capability}{self.suffix}"

    @property
    def shared_memory_bytes(self) -> int:
        """The most shared memory that one CTA can have."""
        return _SHARED_KIB[self.capability] * 1024

    def includes(self, other: Target | AnyOf) -> bool:
        """Whether an instruction that needs `other` exists on this target."""
        if isinstance(other, AnyOf):
            return any(map(self.includes, other.targets))
        if other.suffix == "a":
            return self == other
        if other.suffix == "f" and not (
            self.suffix and self.capability // 10 == other.capability // 10
        ):
            return False
        return self.capability >= other.capability


class AnyOf:
    """What an instruction needs if several families have it, but not all that are newer."""

    def __init__(self, *names: str) -> None:
        self.targets = tuple(map(Target.parse, names))

    def __str__(self) -> str:
        having = [str(t) for t in KNOWN_TARGETS if t.includes(self)]
        return " or ".join(filter(None, [", ".join(having[:-1]), having[-1]]))


KNOWN_TARGETS = tuple(map(Target.best_for, _SHARED_KIB))
SM_80 = Target(80)
SM_89 = Target(89)
SM_90 = Target(90)
SM_90A = Target(90, "a")
SM_100 = Target(100)
SM_100A = Target(100, "a")
# Tensor memory and its instructions, which the sm_120 family lacks.
TCGEN05 = AnyOf("sm_100f", "sm_110f")
BLACKWELL_FAMILIES = AnyOf("sm_100f", "sm_110f", "sm_120f")
SM_90A_OR_BLACKWELL = AnyOf("sm_90a", "sm_100f", "sm_110f", "sm_120f")
