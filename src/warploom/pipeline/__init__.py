"""Barrier pipelines: circular buffers of stages between producers and consumers.

A pipeline's name gives its producer and then its consumer: `Async` stands for ordinary threads,
`Tma` for TMA copies, and `Umma` for Blackwell's tcgen05 MMAs. Make one in a kernel, with its
`create`. `PipelineAsync` describes the protocol that they share.
"""

from .agents import Agent, CooperativeGroup, PipelineOp
from .barriers import (
    MbarrierArray,
    MbarrierLayout,
    NamedBarrier,
    SyncObject,
    TmaStoreFence,
    arrive,
    arrive_and_wait,
    arrive_unaligned,
    sync,
    wait,
    wait_unaligned,
)
from .base import PipelineAsync, PipelineCpAsync, alloc_reserved_mbarrier
from .clc import PipelineClcFetchAsync
from .initialization import agent_sync, pipeline_init_arrive, pipeline_init_wait
from .order import PipelineOrder
from .participants import PipelineConsumer, PipelineProducer
from .state import PipelineState, PipelineUserType, make_pipeline_state
from .tma import PipelineTmaAsync, PipelineTmaStore
from .umma import (
    PipelineAsyncUmma,
    PipelineTmaMultiConsumersAsync,
    PipelineTmaUmma,
    PipelineUmmaAsync,
    PipelineUmmaUmma,
)

__all__ = [
    "Agent", "CooperativeGroup", "MbarrierArray", "MbarrierLayout", "NamedBarrier", "PipelineAsync",
    "PipelineAsyncUmma", "PipelineClcFetchAsync", "PipelineConsumer", "PipelineCpAsync",
    "PipelineOp", "PipelineOrder", "PipelineProducer", "PipelineState", "PipelineTmaAsync",
    "PipelineTmaMultiConsumersAsync", "PipelineTmaStore", "PipelineTmaUmma", "PipelineUmmaAsync",
    "PipelineUmmaUmma", "PipelineUserType", "SyncObject", "TmaStoreFence", "agent_sync",
    "alloc_reserved_mbarrier", "arrive", "arrive_and_wait", "arrive_unaligned",
    "make_pipeline_state", "pipeline_init_arrive", "pipeline_init_wait", "sync", "wait",
    "wait_unaligned",
]  # fmt: skip
