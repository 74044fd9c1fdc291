"""The architectures that operators are compiled for, and which of them include which."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .metadata import DesignMetadata, OperandsMetadata

__all__ = ["ArchPortability", "TargetSm"]


class ArchPortability(Enum):
    """How far code for a target carries. The values are PTX's suffixes."""

    Portable = ""  # To every later architecture.
    FamilyPortable = "f"  # To the later members of its family.
    ArchConditional = "a"  # To no other.


@dataclass(frozen=True, init=False)
class TargetSm:
    """A compute capability and a portability: `TargetSm("90a")`, `"sm_100f"` or `80`.

    As in PTX, "90" lacks the instructions that only "90a" has, such as WGMMA. "0" is a target
    for which there is no operator.
    """

    cc: int
    portability: ArchPortability

    def __init__(self, cc: int | str, portability: ArchPortability | None = None) -> None:
        match = re.fullmatch(r"(?:sm_?)?(0|[1-9][0-9]{1,2})([af]?)", str(cc))
        if not match:
            raise ValueError(f"{cc!r} is not a target such as '80', '90a' or 'sm_100f'")
        number, suffix = int(match[1]), match[2]
        portability = portability or ArchPortability(suffix)
        if suffix not in ("", portability.value):
            raise ValueError(f"{cc!r} is not {portability.name}")
        first = {"": 0, "a": 90, "f": 100}[portability.value]
        if number < first:
            raise ValueError(f"there is no {portability.name} target before sm_{first}: {cc!r}")
        object.__setattr__(self, "cc", number)
        object.__setattr__(self, "portability", portability)

    def __str__(self) -> str:
        return f"{self.cc}{self.portability.value}"

    def __repr__(self) -> str:
        return f"TargetSm('{self}')"

    @property
    def major(self) -> int:
        """The number that a family shares."""
        return self.cc // 10

    @property
    def minor(self) -> int:
        return self.cc % 10

    @classmethod
    def ensure(cls, target: TargetSm | str | int) -> TargetSm:
        """Return a target, given one or its name."""
        return target if isinstance(target, TargetSm) else cls(target)

    def is_portable_to(self, other: TargetSm | str) -> bool:
        """Whether code that needs this target can be compiled for `other`."""
        other = TargetSm.ensure(other)
        if self.portability is ArchPortability.ArchConditional:
            return self == other
        if self.portability is ArchPortability.FamilyPortable and (
            other.portability is ArchPortability.Portable or other.major != self.major
        ):
            return False
        return other.cc >= self.cc

    def supports_operators_from(self, targets: TargetSm | str | Iterable[TargetSm | str]) -> bool:
        """Whether an operator whose `supported_targets` are these can be compiled for this one."""
        listed = [targets] if isinstance(targets, TargetSm | str) else targets
        return _is_any_portable(tuple(listed), self)

    @staticmethod
    def get_supported_targets(
        design: DesignMetadata | None = None, operands: OperandsMetadata | None = None
    ) -> list[TargetSm]:
        """Return the earliest targets that have both a design's MMA and its tile scheduler."""
        targets = [TargetSm(80)]
        for name in ("mma_instruction_type", "tile_scheduler"):
            if (part := getattr(design, name, None)) is not None:
                targets = _common(targets, part.supported_targets(design, operands))
        if any(extent > 1 for extent in getattr(design, "cluster_shape", ())):
            targets = _common(targets, [TargetSm(90)])
        return targets


@cache
def _is_any_portable(targets: tuple[TargetSm | str, ...], to: TargetSm) -> bool:
    """A search with no arguments asks this of hundreds of thousands of operators."""
    return any(TargetSm.ensure(target).is_portable_to(to) for target in targets)


def _common(these: list[TargetSm], those: list[TargetSm]) -> list[TargetSm]:
    """The earliest targets that both lists imply."""
    shared = [
        target
        for target in dict.fromkeys([*these, *those])
        if target.supports_operators_from(these) and target.supports_operators_from(those)
    ]
    return [t for t in shared if not t.supports_operators_from(set(shared) - {t})]
