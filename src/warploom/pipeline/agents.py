"""Who takes part in a pipeline, and how they signal."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from math import prod

from .. import ir
from ..cute import arch
from ..cute.arch import WARP_SIZE
from ..frontend.numeric import Scalar, is_dynamic
from ..frontend.user_op import public_op
from ..isa.barrier import ClusterArrive, ClusterWait
from ..layout import size


class Agent(Enum):
    """The unit in which a `CooperativeGroup` is counted."""

    Thread = auto()
    Warp = auto()
    ThreadBlock = auto()
    ThreadBlockCluster = auto()


class PipelineOp(Enum):
    """The hardware that works at one end of a pipeline, which decides how that end arrives."""

    AsyncThread = auto()
    TCGen05Mma = auto()
    TmaLoad = auto()
    ClcLoad = auto()
    TmaStore = auto()
    Composite = auto()
    AsyncLoad = auto()


@dataclass(frozen=True, eq=False)
class CooperativeGroup:
    """`size` agents that arrive at a barrier. `alignment` is only a hint.

    A group of `Agent.Thread` counts the arrivals themselves, however many threads stand behind
    each one.
    """

    agent: Agent
    size: Scalar = 1
    alignment: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.agent, Agent):
            raise TypeError(f"a cooperative group is made of an Agent, not {self.agent!r}")
        if not is_dynamic(self.size) and self.size < 1:
            raise ValueError(f"a cooperative group has at least one member, not {self.size}")

    @property
    def threads(self) -> Scalar:
        """The number of threads in the group."""
        if self.agent is Agent.Thread:
            return self.size
        if self.agent is Agent.Warp:
            return self.size * WARP_SIZE
        blocks = arch.cluster_size() if self.agent is Agent.ThreadBlockCluster else 1
        return self.size * blocks * prod(arch.block_dim())

    @property
    def warps(self) -> Scalar:
        """The number of warps in the group."""
        return (self.threads + WARP_SIZE - 1) // WARP_SIZE

    def arrivals(self, one_per_warp: bool) -> Scalar:
        """Return how often the group arrives in a phase, if each thread or each warp does."""
        return self.warps if one_per_warp and self.agent is not Agent.Thread else self.threads


@public_op
def agent_sync(group: Agent, is_relaxed: bool = False) -> None:
    """Wait for every thread of the warp, block or cluster.

    A cluster barrier that `is_relaxed` orders no memory access but fenced barrier initialisation.
    """
    if group is Agent.Warp:
        arch.sync_warp()
    elif group is Agent.ThreadBlock:
        arch.sync_threads()
    elif group is Agent.ThreadBlockCluster:
        _arrive_at_cluster(is_relaxed)
        arch.cluster_wait()
    else:
        raise ValueError(f"agent_sync takes a warp, a block or a cluster, not {group}")


@public_op
def pipeline_init_arrive(cluster_shape_mn: object = None, is_relaxed: bool = False) -> None:
    """Publish the barriers of pipelines made with `defer_sync`. Every thread must call it."""
    arch.mbarrier_init_fence()
    if is_cluster(cluster_shape_mn):
        _arrive_at_cluster(is_relaxed)


@public_op
def pipeline_init_wait(cluster_shape_mn: object = None) -> None:
    """Wait until the whole cluster, or else the block, has called `pipeline_init_arrive`.

    If the kernel has plainly not arrived, this does so first.
    """
    if is_cluster(cluster_shape_mn):
        if _lacks_arrival():
            pipeline_init_arrive(cluster_shape_mn)
        arch.cluster_wait()
    else:
        arch.sync_threads()


def is_cluster(shape: object) -> bool:
    """Whether a shape or layout of blocks may hold more than one."""
    blocks = 1 if shape is None else size(shape)
    return is_dynamic(blocks) or blocks > 1


def _lacks_arrival() -> bool:
    """Whether a wait at the cluster's barrier here would follow no arrival, on any path."""
    builder = ir.current()
    for op in reversed(builder.block.ops):
        if isinstance(op.operation, ClusterWait):
            return True
        within = [op, *[inner for block in op.blocks for inner in block.walk()]]
        if any(isinstance(each.operation, ClusterArrive) for each in within):
            return False
    return not any(isinstance(op.operation, ClusterArrive) for op in builder.function.body.walk())


def _arrive_at_cluster(is_relaxed: bool) -> None:
    if is_relaxed:
        arch.cluster_arrive_relaxed()
    else:
        arch.cluster_arrive()
