"""`Arch`, by which programs ask what they are being compiled for."""

from __future__ import annotations

from enum import Enum
from functools import total_ordering

from .. import ir, runtime

__all__ = ["Arch"]


@total_ordering
class Arch(Enum):
    """An architecture, as its major and minor version and its suffix. Newer ones are greater."""

    sm_80 = (8, 0, "")
    sm_86 = (8, 6, "")
    sm_87 = (8, 7, "")
    sm_88 = (8, 8, "")
    sm_89 = (8, 9, "")
    sm_90 = (9, 0, "")
    sm_90a = (9, 0, "a")
    sm_100 = (10, 0, "")
    sm_100a = (10, 0, "a")
    sm_100f = (10, 0, "f")
    sm_101 = (10, 1, "")
    sm_101a = (10, 1, "a")
    sm_101f = (10, 1, "f")
    sm_103 = (10, 3, "")
    sm_103a = (10, 3, "a")
    sm_103f = (10, 3, "f")
    sm_110 = (11, 0, "")
    sm_110a = (11, 0, "a")
    sm_110f = (11, 0, "f")
    sm_120 = (12, 0, "")
    sm_120a = (12, 0, "a")
    sm_120f = (12, 0, "f")
    sm_121 = (12, 1, "")
    sm_121a = (12, 1, "a")
    sm_121f = (12, 1, "f")

    def __init__(self, major: int, minor: int, suffix: str) -> None:
        self.major, self.minor, self.suffix = major, minor, suffix

    def __lt__(self, other: Arch) -> bool:
        return self.value < other.value

    def is_family_of(self, other: Arch) -> bool:
        """Whether this has the features of `other`'s family: those of "f", or on Hopper of "a"."""
        mine, theirs = self._renumbered(), other._renumbered()
        return bool(self.suffix) and mine[0] == theirs[0] and mine >= theirs

    def _renumbered(self) -> tuple[int, int]:
        """CUDA 13 calls sm_101 sm_110."""
        return (11, 0) if (self.major, self.minor) == (10, 1) else (self.major, self.minor)

    @classmethod
    def from_string(cls, name: str) -> Arch:
        """Return the architecture of a name such as "sm_90a"."""
        if name not in cls.__members__:
            raise ValueError(f"{name!r} is not one of {', '.join(cls.__members__)}")
        return cls[name]


class BaseDSL:
    """The compiler as an object, of which programs only ask the architecture."""

    @classmethod
    def _get_dsl(cls) -> BaseDSL:
        return cls()

    def get_arch_enum(self) -> Arch:
        """Return what is being traced for, or else what the current device is."""
        builder = ir.active()
        target = builder.function.target if builder else runtime.choose_device(()).target
        return Arch.from_string(str(target))
