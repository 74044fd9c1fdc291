"""Barriers in shared memory that count arrivals and bytes.

Each function acts once for every thread that calls it; put it under `elect_one` to act once for a
warp. With `peer_cta_rank_in_cluster`, it acts on that CTA's barrier at the same address.
"""

from __future__ import annotations

from typing import Any

from ... import ir
from ...frontend.control.branches import choose
from ...frontend.numeric import Boolean, Int32, Scalar, to_ir
from ...frontend.user_op import public_op
from ...hw.spaces import Space
from ...isa import mbarrier
from ...isa.async_copy import CopyAsyncArrive
from ...isa.fence import MbarrierInitFence
from ...isa.memory import MapToBlock
from ..pointer import Pointer
from .operands import address_of, shared_address, word_of

MAX_COUNT = (1 << 20) - 1


def _local(mbar_ptr: Pointer) -> ir.Value:
    return shared_address(mbar_ptr, "an mbarrier")


def _anywhere(mbar_ptr: Pointer, peer: Scalar | None) -> tuple[ir.Value, bool]:
    """Return the barrier's address, and whether it may be in another CTA."""
    if peer is not None:
        return MapToBlock()(_local(mbar_ptr), to_ir(peer, Int32)), True
    return _local(mbar_ptr), address_of(mbar_ptr)[0] is Space.SHARED_CLUSTER


def count_operand(what: str, number: Scalar, least: int) -> ir.Value:
    """Return a number of arrivals or bytes, unless an mbarrier certainly can't hold it."""
    count = to_ir(number, Int32)
    if count.high < least or count.low > MAX_COUNT:
        raise ValueError(f"{what} must be from {least} to {MAX_COUNT}, not {count.low}")
    return count


def _can_suspend() -> bool:
    return ir.current("an mbarrier").function.target.includes(ir.SM_90)


@public_op
def mbarrier_init(mbar_ptr: Pointer, cnt: Scalar) -> None:
    """Initialise the mbarrier at `mbar_ptr`, an Int64 in shared memory, for `cnt` arrivals a phase.

    Call it in one thread. `mbarrier_init_fence` and a CTA or cluster barrier must follow before
    other threads use it.
    """
    mbarrier.MbarrierInit()(_local(mbar_ptr), count_operand("an mbarrier's arrival count", cnt, 1))


@public_op
def mbarrier_init_fence() -> None:
    """Release this thread's `mbarrier_init`s, so that a relaxed cluster barrier publishes them."""
    MbarrierInitFence()()


@public_op
def mbarrier_inval(mbar_ptr: Pointer) -> None:
    """Invalidate an mbarrier, so that its memory can hold something else."""
    mbarrier.MbarrierInvalidate()(_local(mbar_ptr))


@public_op
def mbarrier_arrive(
    mbar_ptr: Pointer, peer_cta_rank_in_cluster: Scalar | None = None, arrive_count: Scalar = 1
) -> None:
    """Arrive on an mbarrier, and release this thread's writes to the threads that wait on it.

    Every calling thread arrives `arrive_count` times; use `elect_one` to arrive once for a warp.
    With `peer_cta_rank_in_cluster`, it arrives on that CTA's barrier at the same address.
    """
    arrive_in_scope("cta", mbar_ptr, peer_cta_rank_in_cluster, arrive_count)


def arrive_in_scope(scope: str, mbar_ptr: Pointer, peer: Scalar | None, times: Scalar = 1) -> None:
    """Do `mbarrier_arrive` with the scope "cta" or "cluster"."""
    address, remote = _anywhere(mbar_ptr, peer)
    count = count_operand("the number of arrivals", times, 1)
    if count.high == 1:
        mbarrier.MbarrierArrive(remote, scope=scope)(address)
    else:
        mbarrier.MbarrierArrive(remote, has_count=True, scope=scope)(address, count)


@public_op
def mbarrier_expect_tx(
    mbar_ptr: Pointer, bytes: Scalar, peer_cta_rank_in_cluster: Scalar | None = None
) -> None:
    """Make an mbarrier's current phase also wait for `bytes` more bytes of asynchronous copies.

    Every calling thread adds its bytes. `peer_cta_rank_in_cluster` is as for `mbarrier_arrive`.
    """
    address, remote = _anywhere(mbar_ptr, peer_cta_rank_in_cluster)
    mbarrier.MbarrierExpect(remote)(address, count_operand("the number of bytes", bytes, 0))


@public_op
def mbarrier_arrive_and_expect_tx(
    mbar_ptr: Pointer,
    bytes: Scalar,
    peer_cta_rank_in_cluster: Scalar | None = None,
    relaxed: bool = False,
    scope: object = "cta",
) -> None:
    """Do `mbarrier_expect_tx` and then `mbarrier_arrive`, in one instruction.

    Every calling thread does so, so it usually goes under `elect_one`. A `relaxed` arrival releases
    nothing. `scope` is "cta" or "cluster".
    """
    order = "relaxed" if relaxed else "release"
    arm_in_scope(word_of(scope), mbar_ptr, bytes, peer_cta_rank_in_cluster, order)


def arm_in_scope(
    scope: str, mbar_ptr: Pointer, bytes: Scalar, peer: Scalar | None = None, order: str = "release"
) -> None:
    """Do `mbarrier_arrive_and_expect_tx` with the scope "cta" or "cluster"."""
    address, remote = _anywhere(mbar_ptr, peer)
    count = count_operand("the number of bytes", bytes, 0)
    mbarrier.MbarrierArrive(remote, expects_bytes=True, order=order, scope=scope)(address, count)


@public_op
def mbarrier_wait(mbar_ptr: Pointer, phase: Scalar) -> None:
    """Wait until the mbarrier's phase of parity `phase`, 0 or 1, has completed.

    The first phase has parity 0, so on a new barrier a wait for parity 1 returns at once.
    """
    wait_in_scope("cta", mbar_ptr, phase)


def wait_in_scope(scope: str, mbar_ptr: Pointer, phase: Scalar) -> None:
    """Do `mbarrier_wait` with the scope "cta" or "cluster"."""
    wait = mbarrier.MbarrierWait(scope=scope, suspends=_can_suspend())
    wait(_local(mbar_ptr), to_ir(phase, Int32))


@public_op
def mbarrier_test_wait(mbar_ptr: Pointer, phase: Scalar) -> Boolean:
    """Return, without waiting, whether the mbarrier's phase of parity `phase` has completed."""
    return try_wait_in_scope("cta", mbar_ptr, phase, may_wait=False)


@public_op
def mbarrier_try_wait(mbar_ptr: Pointer, phase: Scalar) -> Boolean:
    """Return whether the phase of parity `phase` has completed, after waiting briefly for it."""
    return try_wait_in_scope("cta", mbar_ptr, phase)


def try_wait_in_scope(
    scope: str, mbar_ptr: Pointer, phase: Scalar, may_wait: bool = True
) -> Boolean:
    """Do `mbarrier_try_wait` with the scope "cta" or "cluster", or else `mbarrier_test_wait`."""
    test = mbarrier.MbarrierTest(scope=scope, suspends=may_wait and _can_suspend())
    return Boolean.wrap(test(_local(mbar_ptr), to_ir(phase, Int32)))


@public_op
def mbarrier_conditional_try_wait(cond: Scalar, mbar_ptr: Pointer, phase: Scalar) -> Any:
    """Return `mbarrier_try_wait(mbar_ptr, phase)` where `cond` holds, and true elsewhere."""
    return choose(cond, lambda: mbarrier_try_wait(mbar_ptr, phase), lambda: Boolean(True))


@public_op
def cp_async_mbarrier_arrive(mbar_ptr: Pointer) -> None:
    """Make the mbarrier's current phase also wait for this thread's `cp.async` copies so far.

    It is not one of the arrivals that the barrier was initialised for.
    """
    CopyAsyncArrive(increments=True)(_local(mbar_ptr))


@public_op
def cp_async_mbarrier_arrive_noinc(mbar_ptr: Pointer) -> None:
    """Arrive on an mbarrier once this thread's `cp.async` copies so far are complete.

    It is one of the arrivals that the barrier was initialised for.
    """
    CopyAsyncArrive(increments=False)(_local(mbar_ptr))
