"""The architectures, in the order in which their GEMMs are preferred."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from warploom.ir import Target

from .architecture import Architecture, Device, KernelConfig
from .problem import GemmProblem
from .sm80 import SM80
from .sm90 import SM90
from .sm100 import SM100

ARCHITECTURES: tuple[Architecture[Any], ...] = (SM100, SM90, SM80)


def candidates(
    problem: GemmProblem, target: Target, device: Device
) -> Iterator[tuple[Architecture[Any], KernelConfig]]:
    """Yield every kernel that computes a problem on a device of a target, best first."""
    for architecture in ARCHITECTURES:
        if architecture.runs_on(problem.kind, target):
            for config in architecture.rank(problem, device):
                yield architecture, config
