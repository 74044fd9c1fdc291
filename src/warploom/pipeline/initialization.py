"""The CTA or cluster barrier that makes newly initialised mbarriers ready for use."""

from __future__ import annotations

from typing import Any

from .. import ir
from ..cute import arch
from ..frontend.numeric import is_dynamic
from ..frontend.user_op import public_op
from ..isa.barrier import ClusterArrive, ClusterWait
from ..layout import size
from .agents import Agent


@public_op
def agent_sync(group: Agent, is_relaxed: bool = False) -> None:
    """Wait for every thread of the warp, CTA or cluster.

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
        raise ValueError(f"agent_sync takes a warp, a CTA or a cluster, not {group}")


@public_op
def pipeline_init_arrive(cluster_shape_mn: object = None, is_relaxed: bool = False) -> None:
    """Start to publish the barriers of pipelines that were made with `defer_sync`.

    Every thread calls it, and later `pipeline_init_wait`. It fences the barriers' initialisation
    and, if `cluster_shape_mn` has several CTAs, arrives at the cluster's barrier. With
    `is_relaxed`, that arrival releases no other write.
    """
    arch.mbarrier_init_fence()
    if _is_cluster(cluster_shape_mn):
        _arrive_at_cluster(is_relaxed)


@public_op
def pipeline_init_wait(cluster_shape_mn: object = None) -> None:
    """Wait until the whole cluster, or else the CTA, has called `pipeline_init_arrive`.

    The pipelines can then be used. In a cluster, if no arrival precedes this call on any path, it
    arrives first.
    """
    if _is_cluster(cluster_shape_mn):
        if _lacks_arrival():
            pipeline_init_arrive(cluster_shape_mn)
        arch.cluster_wait()
    else:
        arch.sync_threads()


def publish_barriers(cluster: Any = None) -> None:
    """Make new barriers ready for use by the CTA, or by a cluster of this shape or layout."""
    # A thread may not arrive twice, so step out of a `pipeline_init_arrive` and back into it.
    arrival = _open_arrival() if _is_cluster(cluster) else None
    if arrival:
        arch.cluster_wait()
    arch.mbarrier_init_fence()
    agent_sync(Agent.ThreadBlockCluster if _is_cluster(cluster) else Agent.ThreadBlock, True)
    if arrival:
        arrival()


def _is_cluster(shape: object) -> bool:
    """Whether a shape or layout of CTAs may hold more than one."""
    blocks = 1 if shape is None else size(shape)
    return is_dynamic(blocks) or blocks > 1


def _open_arrival() -> ClusterArrive | None:
    """Return the current IR block's last arrival at the cluster barrier, if no wait follows."""
    for op in reversed(ir.current().block.ops):
        if isinstance(op.operation, ClusterArrive):
            return op.operation
        if _contains(op, ClusterWait):
            break
    return None


def _lacks_arrival() -> bool:
    """Whether a wait at the cluster's barrier here would follow no arrival, on any path."""
    builder = ir.current()
    for op in reversed(builder.block.ops):
        if isinstance(op.operation, ClusterWait):
            return True
        if _contains(op, ClusterArrive):
            return False
    return not any(isinstance(op.operation, ClusterArrive) for op in builder.function.body.walk())


def _contains(op: ir.Op, kind: type[ir.Operation]) -> bool:
    """Whether an op, or any op nested in it, is of this kind."""
    within = [op, *[inner for block in op.blocks for inner in block.walk()]]
    return any(isinstance(each.operation, kind) for each in within)


def _arrive_at_cluster(is_relaxed: bool) -> None:
    if is_relaxed:
        arch.cluster_arrive_relaxed()
    else:
        arch.cluster_arrive()
