"""The barriers of warps, CTAs and clusters, and the waits for asynchronous copies."""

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
    """Return the number of one of the CTA's barriers, by default the first."""
    number = to_ir(0 if barrier_id is None else barrier_id, Int32)
    if number.high < 0 or number.low >= _BARRIERS:
        raise ValueError(f"a CTA has the barriers 0 to {_BARRIERS - 1}, not {number.low}")
    return number


def threads_operand(number_of_threads: Scalar) -> Value:
    """Return how many threads take part in a barrier."""
    count = to_ir(number_of_threads, Int32)
    if count.low == count.high and (count.low <= 0 or count.low % WARP_SIZE):
        raise ValueError(f"a barrier is for a positive multiple of 32 threads, not {count.low}")
    return count


@public_op
def sync_warp(mask: Scalar = FULL_MASK) -> None:
    """Wait for the lanes in `mask`, and order their memory accesses, as `__syncwarp` does."""
    WarpSync()(to_ir(mask, Uint32))


@public_op
def sync_threads() -> None:
    """Wait for all the CTA's threads, and order their memory accesses, as `__syncthreads` does."""
    BarrierSync()(0)


@public_op
def barrier(*, barrier_id: Scalar | None = None, number_of_threads: Scalar | None = None) -> None:
    """Arrive at one of the CTA's 16 named barriers, and wait for the other threads (`bar.sync`).

    `barrier_id` is 0 by default, the barrier that `sync_threads` uses. `number_of_threads` is a
    multiple of 32, by default the whole CTA.
    """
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
    """Arrive at one of the CTA's 16 named barriers without waiting (`bar.arrive`).

    `number_of_threads` is required, and counts the threads that wait too. If `aligned`, the whole
    warp must make the same call.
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
    """Arrive at the cluster's barrier without releasing this thread's writes.

    Only what a fence such as `mbarrier_init_fence` has released is visible after the wait.
    """
    ClusterArrive(relaxed=True, aligned=bool(aligned))()


@public_op
def cluster_wait(*, aligned: bool | None = None) -> None:
    """Wait until every thread of the cluster has arrived at the cluster's barrier."""
    ClusterWait(aligned=bool(aligned))()


@public_op
def cp_async_commit_group() -> None:
    """Commit this thread's uncommitted `cp.async` copies as one group."""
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
    """Commit this thread's uncommitted TMA stores as one bulk group."""
    BulkCommit()()


@public_op
def cp_async_bulk_wait_group(group: int, *, read: bool | None = None) -> None:
    """Wait until at most the newest `group` of this thread's bulk groups are pending.

    With `read`, wait only until the older groups have read their shared memory, so that it can be
    reused.
    """
    BulkWait(index(group), bool(read))()
