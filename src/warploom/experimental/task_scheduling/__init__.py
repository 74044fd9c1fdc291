"""Warp-specialised kernels as schedules, which are verified and then compiled at no cost."""

from .enums import (
    PipelineGroupMode,
    PipelineType,
    ScheduleStage,
    SignalingThreads,
    TileSchedulerType,
    WorkAttr,
)
from .errors import ScheduleError, ScheduleWarning
from .memory import (
    BarrierAllocator,
    ResourceContext,
    SmemAllocation,
    SmemAllocator,
    TmemAllocation,
    TmemAllocator,
)
from .order_barrier import OrderBarrier
from .resources import (
    MemoryResource,
    PdlLaunchBarrier,
    PdlWaitBarrier,
    PipelineConfig,
    PipelineGroup,
    StageInfo,
    TaskLocalVariable,
    TileSchedulerConfig,
    WorkQueue,
    consumer_work,
    producer_work,
)
from .schedule_builder import (
    Schedule,
    ScheduleResult,
    domain_loop,
    schedule,
    when_false,
    when_true,
    work_tile_loop,
)
from .task import Task
from .task_manager import TaskManager

__all__ = [
    "BarrierAllocator", "MemoryResource", "OrderBarrier", "PdlLaunchBarrier", "PdlWaitBarrier",
    "PipelineConfig", "PipelineGroup", "PipelineGroupMode", "PipelineType", "ResourceContext",
    "Schedule", "ScheduleError", "ScheduleResult", "ScheduleStage", "ScheduleWarning",
    "SignalingThreads", "SmemAllocation", "SmemAllocator", "StageInfo", "Task", "TaskLocalVariable",
    "TaskManager", "TileSchedulerConfig", "TileSchedulerType", "TmemAllocation", "TmemAllocator",
    "WorkAttr", "WorkQueue", "consumer_work", "domain_loop", "producer_work", "schedule",
    "when_false", "when_true", "work_tile_loop",
]  # fmt: skip
