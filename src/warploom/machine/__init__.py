"""The simulated GPU: memories, barriers, asynchronous units, ordering and reports."""

from .checks.rules import RULES, SimulationWarning
from .memory.global_memory import GlobalMemory
from .options import SCHEDULES, Options
from .profiling.timeline import Timeline
from .profiling.traffic import Traffic
from .properties import Properties
from .waiting import Waiting
from .warp import Warp

__all__ = [
    "RULES", "SCHEDULES", "GlobalMemory", "Options", "Properties", "SimulationWarning", "Timeline",
    "Traffic", "Waiting", "Warp",
]  # fmt: skip
