"""What pipelines synchronise through: arrays of mbarriers, named barriers and TMA store groups."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum
from typing import Any, Self

from ..cute import arch
from ..cute.arch.barriers import barrier_operand, threads_operand
from ..cute.arch.mbarrier import (
    MAX_COUNT,
    arm_in_scope,
    arrive_in_scope,
    try_wait_in_scope,
    wait_in_scope,
)
from ..cute.nvgpu.tcgen05 import CtaGroup, commit
from ..cute.pointer import Pointer, recast_ptr
from ..cute.storage import AddressSpace
from ..frontend.control.branches import only_if
from ..frontend.immutable import Immutable
from ..frontend.numeric import Boolean, Int32, Int64, Scalar, is_dynamic
from ..frontend.user_op import public_op
from ..isa.barrier import BarrierSync
from ..isa.mbarrier import MbarrierArrive
from .agents import CooperativeGroup, PipelineOp, check_group

_ARMING_OPS = (PipelineOp.TmaLoad, PipelineOp.ClcLoad)
_ELECTED_OPS = (*_ARMING_OPS, PipelineOp.TCGen05Mma)


class SyncObject(ABC):
    """The base of the objects that threads arrive at and wait on."""

    @abstractmethod
    def arrive(self, *args: Any, **kwargs: Any) -> None:
        """Signal, without waiting."""

    @abstractmethod
    def wait(self, *args: Any, **kwargs: Any) -> None:
        """Wait for the signals of others."""


def barrier_pointer(storage: Pointer) -> Pointer:
    """Return storage for mbarriers as a pointer that steps from one to the next."""
    if not isinstance(storage, Pointer) or storage.memspace is not AddressSpace.smem:
        raise TypeError(f"barrier_storage must be a pointer to shared memory, not {storage!r}")
    return recast_ptr(storage, dtype=Int64)


class MbarrierLayout(Enum):
    """The format of an mbarrier in memory. There is only one."""

    V0 = 1


class MbarrierArray(SyncObject, Immutable):
    """An array of mbarriers in shared memory, one for each stage of a pipeline.

    Making it has the CTA's first thread initialise `num_stages` barriers at `barrier_storage`.
    `agent` is a pair: the `PipelineOp` that says how arrivals are made, and the `CooperativeGroup`
    that makes them. `mbarrier_layout` and `name` are ignored.

    A `TmaLoad` or `ClcLoad` arrival is made by one lane of each warp, and adds `tx_count` to the
    bytes that the phase waits for. A `TCGen05Mma` arrival is made by one lane too, when its tcgen05
    work is done.
    """

    _scope = "cta"  # Of arrivals and waits.

    @public_op
    def __init__(
        self,
        barrier_storage: Pointer,
        num_stages: int,
        agent: tuple[PipelineOp, CooperativeGroup],
        tx_count: Scalar = 0,
        mbarrier_layout: MbarrierLayout = MbarrierLayout.V0,
        name: str = "",
    ) -> None:
        if num_stages < 1:
            raise ValueError(f"a pipeline has at least one stage, not {num_stages}")
        self.mbarrier_base = self.barrier_storage = barrier_pointer(barrier_storage)
        self.num_stages = int(num_stages)
        self.op_type, self.cg = agent
        check_group(self.cg)
        self.tx_count = tx_count
        self.arrive_count = self.cg.arrivals(one_per_warp=self.op_type in _ELECTED_OPS)
        self.mbarrier_init()

    @public_op
    def mbarrier_init(self) -> None:
        """Initialise the barriers. A fence and a CTA or cluster barrier must follow."""
        x, y, z = arch.thread_idx()
        with only_if(x + y + z == 0):
            for index in range(self.num_stages):
                arch.mbarrier_init(self.get_barrier(index), self.arrive_count)

    def recast_to_new_op_type(self, new_op_type: PipelineOp) -> Self:
        """Return the same barriers, for an agent that arrives in another way."""
        recast = object.__new__(type(self))
        vars(recast).update(vars(self), op_type=new_op_type)
        return recast

    @public_op
    def get_barrier(self, index: Scalar) -> Pointer:
        """Return a stage's barrier."""
        return self.mbarrier_base + Int32(index)

    @public_op
    def arrive(self, index: Scalar, dst: Scalar = None, cta_group: CtaGroup = CtaGroup.ONE) -> None:
        """Arrive on the barrier of stage `index`, in the way of this array's `PipelineOp`.

        `dst` is the `dst_rank` of `arrive_mbarrier`, or the `mask` of `arrive_tcgen05mma`.
        """
        if self.op_type is PipelineOp.AsyncThread:
            self.arrive_mbarrier(index, dst)
        elif self.op_type is PipelineOp.TCGen05Mma:
            self.arrive_tcgen05mma(index, dst, cta_group)
        elif self.op_type in _ARMING_OPS:
            self.arrive_and_expect_tx(index, self.tx_count)
        elif self.op_type is PipelineOp.AsyncLoad:
            self.arrive_cp_async_mbarrier(index)
        else:
            raise ValueError(f"{self.op_type} has no way to arrive at an mbarrier")

    @public_op
    def arrive_mbarrier(self, index: Scalar, dst_rank: Scalar = None) -> None:
        """Arrive once for each calling thread, here or in the CTA of rank `dst_rank`."""
        arrive_in_scope(self._scope, self.get_barrier(index), dst_rank)

    @public_op
    def arrive_tcgen05mma(
        self, index: Scalar, mask: Scalar = None, cta_group: CtaGroup = CtaGroup.ONE
    ) -> None:
        """Arrive once for each calling warp, here or in the CTAs of `mask`, when its MMAs end."""
        barrier = self.get_barrier(index)
        with only_if(arch.elect_sync()):
            commit(barrier, mask, cta_group)

    @public_op
    def arrive_cp_async_mbarrier(self, index: Scalar) -> None:
        """Arrive once for each calling thread, when its `cp.async` copies have landed."""
        arch.cp_async_mbarrier_arrive_noinc(self.get_barrier(index))

    @public_op
    def arrive_and_expect_tx(self, index: Scalar, tx_count: Scalar) -> None:
        """Arrive once for each calling warp, and make the phase wait for `tx_count` more bytes."""
        barrier = self.get_barrier(index)
        with only_if(arch.elect_sync()):
            arm_in_scope(self._scope, barrier, tx_count)

    @public_op
    def arrive_and_expect_tx_with_dst(
        self, index: Scalar, tx_count: Scalar, dst: Scalar = None
    ) -> None:
        """As `arrive_and_expect_tx`, but once for each thread, here or in the CTA `dst`."""
        arm_in_scope(self._scope, self.get_barrier(index), tx_count, dst)

    @public_op
    def arrive_and_drop(self, index: Scalar) -> None:
        """Arrive once for each calling thread, which later phases then no longer wait for."""
        MbarrierArrive(drops=True)(self.get_barrier(index).address_of())

    @public_op
    def test_wait(self, index: Scalar, phase: Scalar) -> Boolean:
        """Return, without waiting, whether a stage's phase of parity `phase` has completed."""
        return try_wait_in_scope(self._scope, self.get_barrier(index), phase, may_wait=False)

    @public_op
    def try_wait(self, index: Scalar, phase: Scalar) -> Boolean:
        """Return whether a stage's phase of parity `phase` has completed, after a short wait."""
        return try_wait_in_scope(self._scope, self.get_barrier(index), phase)

    @public_op
    def wait(self, index: Scalar, phase: Scalar) -> None:
        """Wait until a stage's phase of parity `phase` has completed."""
        wait_in_scope(self._scope, self.get_barrier(index), phase)

    @public_op
    def arrive_and_wait(
        self, index: Scalar, phase: Scalar, dst: Scalar = None, cta_group: CtaGroup = CtaGroup.ONE
    ) -> None:
        """Arrive, and then wait."""
        self.arrive(index, dst, cta_group)
        self.wait(index, phase)

    def max(self) -> int:
        """Return the most arrivals that a phase can count."""
        return MAX_COUNT


@dataclass(frozen=True)
class NamedBarrier(SyncObject):
    """One of a CTA's 16 hardware barriers, at which `num_threads` threads meet.

    `barrier_id` is from 0 to 15, and `sync_threads` uses 0. `num_threads` is a multiple of 32, and
    counts both the threads that only arrive and those that wait. The whole warp must make the same
    call, unless it is one of the unaligned ones.
    """

    barrier_id: Scalar
    num_threads: Scalar

    def __post_init__(self) -> None:
        if not is_dynamic(self.barrier_id):
            barrier_operand(self.barrier_id)
        # A barrier for a role that has no warps can be made, and is refused where it is used.
        if not is_dynamic(self.num_threads) and self.num_threads != 0:
            threads_operand(self.num_threads)

    @public_op
    def arrive(self) -> None:
        """Arrive at the barrier without waiting."""
        arch.barrier_arrive(barrier_id=self.barrier_id, number_of_threads=self.num_threads)

    @public_op
    def arrive_and_wait(self) -> None:
        """Arrive, and wait for the other threads. The hardware has no wait without an arrival."""
        arch.barrier(barrier_id=self.barrier_id, number_of_threads=self.num_threads)

    wait = sync = arrive_and_wait

    @public_op
    def arrive_unaligned(self) -> None:
        """Arrive without waiting, in a warp whose lanes may have diverged."""
        arch.barrier_arrive(
            barrier_id=self.barrier_id, number_of_threads=self.num_threads, aligned=False
        )

    @public_op
    def wait_unaligned(self) -> None:
        """Arrive and wait, in a warp whose lanes may have diverged."""
        wait = BarrierSync(has_count=True, aligned=False)
        wait(barrier_operand(self.barrier_id), threads_operand(self.num_threads))

    @public_op
    def get_barrier(self) -> Scalar:
        """Return the barrier's ID."""
        return self.barrier_id


@dataclass(frozen=True)
class TmaStoreFence(SyncObject):
    """Tracks a thread's TMA stores from `num_stages` buffers, with one bulk group for each."""

    num_stages: int

    def __post_init__(self) -> None:
        if self.num_stages < 1:
            raise ValueError(f"a pipeline has at least one stage, not {self.num_stages}")

    @public_op
    def arrive(self) -> None:
        """Commit the thread's uncommitted TMA stores as one group."""
        arch.cp_async_bulk_commit_group()

    @public_op
    def wait(self) -> None:
        """Wait until the oldest buffer has been read."""
        arch.cp_async_bulk_wait_group(self.num_stages - 1, read=True)

    @public_op
    def arrive_and_wait(self) -> None:
        """Commit a group of stores, and wait until the oldest buffer has been read."""
        self.arrive()
        self.wait()

    @public_op
    def tail(self) -> None:
        """Wait until every buffer has been read."""
        arch.cp_async_bulk_wait_group(0, read=True)


@public_op
def sync(barrier_id: Scalar = 0) -> None:
    """Wait for the whole CTA at a named barrier."""
    arch.barrier(barrier_id=barrier_id)


@public_op
def arrive(barrier_id: Scalar, num_threads: Scalar) -> None:
    """Arrive at a named barrier of `num_threads` threads without waiting; see `NamedBarrier`."""
    NamedBarrier(barrier_id, num_threads).arrive()


@public_op
def arrive_and_wait(barrier_id: Scalar, num_threads: Scalar) -> None:
    """Arrive at a named barrier of `num_threads` threads, and wait; see `NamedBarrier`."""
    NamedBarrier(barrier_id, num_threads).arrive_and_wait()


wait = arrive_and_wait


@public_op
def arrive_unaligned(barrier_id: Scalar, num_threads: Scalar) -> None:
    """Do `arrive` in a warp whose lanes may have diverged."""
    NamedBarrier(barrier_id, num_threads).arrive_unaligned()


@public_op
def wait_unaligned(barrier_id: Scalar, num_threads: Scalar) -> None:
    """Do `arrive_and_wait` in a warp whose lanes may have diverged."""
    NamedBarrier(barrier_id, num_threads).wait_unaligned()
