"""The barriers of warps, blocks and clusters, and the waits for asynchronous copies."""

from __future__ import annotations

from operator import index

from ...frontend.numeric import Int32, Scalar, Uint32, to_ir
from ...frontend.user_op import public_op
from ...hw.warp import FULL_MASK, WARP_SIZE
from ...ir import Value
from ...isa.async_copy import CopyAsyncCommit, CopyAsyncWait
from ...isa.barrier import BarrierArrive, BarrierSync, ClusterArrive, ClusterWait, WarpSync
from ...isa.bulk_copy import BulkCommit, BulkWait

_BARRIERS = 16


def barrier_operand(barrier_id: Scalar | None) -> Value:
    """Return the number of one of the block's barriers, by default the first."""
    number = to_ir(0 if barrier_id is None else barrier_id, Int32)
    if number.high < 0 or number.low >= _BARRIERS:
        raise ValueError(f"a block has the barriers 0 to {_BARRIERS - 1}, not {number.low}")
    return number


def threads_operand(number_of_threads: Scalar) -> Value:
    """Return how many threads take part in a barrier."""
    count = to_ir(number_of_threads, Int32)
    if count.low == count.high and (count.low <= 0 or count.low % WARP_SIZE):
        raise ValueError(f"a barrier is for a positive multiple of 32 threads, not {count.low}")
    return count


@public_op
def sync_warp(mask: Scalar = FULL_MASK) -> None:
    """Wait for the lanes in `mask`, and order their memory accesses."""
    WarpSync()(to_ir(mask, Uint32))


@public_op
def sync_threads() -> None:
    """Wait for every thread of the block, and order their memory accesses."""
    BarrierSync()(0)


@public_op
def barrier(*, barrier_id: Scalar | None = None, number_of_threads: Scalar | None = None) -> None:
    """Wait at one of the block's 16 barriers, by default the first, for some threads or all."""
    if number_of_threads is None:
        BarrierSync()(barrier_operand(barrier_id))
    else:
        BarrierSync(has_count=True)(barrier_operand(barrier_id), threads_operand(number_of_threads))


@public_op
def barrier_arrive(
    *,
    barrier_id: Scalar | None = None,
    number_of_threads: Scalar | None = None,
    aligned: bool = True,
) -> None:
    """Arrive at a barrier without waiting. `number_of_threads` counts the waiting ones too.

    If it is `aligned`, the whole warp must make the same call.
    """
    if number_of_threads is None:
        raise ValueError("barrier_arrive needs number_of_threads")
    BarrierArrive(bool(aligned))(barrier_operand(barrier_id), threads_operand(number_of_threads))


@public_op
def cluster_arrive(*, aligned: bool | None = None) -> None:
    """Arrive at the cluster's barrier, and release this thread's writes to the cluster.

    `aligned` promises that the whole warp runs this same call.
    """
    ClusterArrive(aligned=bool(aligned))()


@public_op
def cluster_arrive_relaxed(*, aligned: bool | None = None) -> None:
    """As `cluster_arrive`, but publish only what a fence, such as `mbarrier_init_fence`, has."""
    ClusterArrive(relaxed=True, aligned=bool(aligned))()


@public_op
def cluster_wait(*, aligned: bool | None = None) -> None:
    """Wait until every thread of the cluster has arrived."""
    ClusterWait(aligned=bool(aligned))()


@public_op
def cp_async_commit_group() -> None:
    """Close a group of the `cp.async` copies that this thread has started."""
    CopyAsyncCommit()()


@public_op
def cp_async_wait_group(n: int) -> None:
    """Wait until at most the newest `n` of this thread's `cp.async` groups are pending."""
    CopyAsyncWait(index(n))()


@public_op
def cp_async_wait_all() -> None:
    """Wait for all of this thread's `cp.async` copies, committed or not."""
    CopyAsyncWait(None)()


@public_op
def cp_async_bulk_commit_group() -> None:
    """Close a group of the TMA stores that this thread has started."""
    BulkCommit()()


@public_op
def cp_async_bulk_wait_group(group: int, *, read: bool | None = None) -> None:
    """Wait until at most the newest `group` groups of this thread's TMA stores are pending.

    With `read`, wait only until the others have read their shared memory.
    """
    BulkWait(index(group), bool(read))()
