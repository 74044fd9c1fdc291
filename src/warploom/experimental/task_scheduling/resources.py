"""Everything that the definition of a resource needs."""

from .enums import WorkAttr
from .pipeline_config import PipelineConfig
from .pipeline_group import PipelineGroup
from .resource import MemoryResource, PdlLaunchBarrier, PdlWaitBarrier
from .work import StageInfo, TaskLocalVariable, consumer_work, producer_work
from .work_queue import TileSchedulerConfig, WorkQueue

__all__ = [
    "MemoryResource", "PdlLaunchBarrier", "PdlWaitBarrier", "PipelineConfig", "PipelineGroup",
    "StageInfo", "TaskLocalVariable", "TileSchedulerConfig", "WorkAttr", "WorkQueue",
    "consumer_work", "producer_work",
]  # fmt: skip
