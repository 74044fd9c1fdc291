"""Runs the IR on the simulated GPU of `warploom.machine`."""

from ..machine import (
    RULES,
    SCHEDULES,
    GlobalMemory,
    Options,
    Properties,
    SimulationWarning,
    Timeline,
    Traffic,
)
from .host import host_semantics
from .launch import launch

__all__ = [
    "RULES", "SCHEDULES", "GlobalMemory", "Options", "Properties", "SimulationWarning", "Timeline",
    "Traffic", "host_semantics", "launch",
]  # fmt: skip
