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
    """Something that threads arrive at and wait on."""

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
    """The format of an mbarrier in memory, of which there is one."""

    V0 = 1


class MbarrierArray(SyncObject, Immutable):
    """One mbarrier for each stage. Making it has the block's first thread initialise them.

    `agent` is the group that arrives, after the op that says how. A `TmaLoad` or `ClcLoad`
    arrival is made by one lane of each warp, and adds `tx_count` to the bytes that the phase waits
    for. A `TCGen05Mma` arrival is made by one lane too, when its tcgen05 work is done.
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
        """Initialise the barriers. A fence and a block or cluster barrier must follow."""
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
        """Arrive as this array's op does. `dst` is a thread's `dst_rank`, or tcgen05's `mask`."""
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
        """Arrive once for each calling thread, here or in the block of rank `dst_rank`."""
        arrive_in_scope(self._scope, self.get_barrier(index), dst_rank)

    @public_op
    def arrive_tcgen05mma(
        self, index: Scalar, mask: Scalar = None, cta_group: CtaGroup = CtaGroup.ONE
    ) -> None:
        """Arrive once for each calling warp, here or in the blocks of `mask`, when its MMAs end."""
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
        """As `arrive_and_expect_tx`, but once for each thread, here or in the block `dst`."""
        arm_in_scope(self._scope, self.get_barrier(index), tx_count, dst)

    @public_op
    def arrive_and_drop(self, index: Scalar) -> None:
        """Arrive once for each calling thread, which later phases then no longer wait for."""
        MbarrierArrive(drops=True)(self.get_barrier(index).address_of())

    @public_op
    def test_wait(self, index: Scalar, phase: Scalar) -> Boolean:
        """As `try_wait`, but never wait."""
        return try_wait_in_scope(self._scope, self.get_barrier(index), phase, may_wait=False)

    @public_op
    def try_wait(self, index: Scalar, phase: Scalar) -> Boolean:
        """Return whether a stage's phase of this parity has ended."""
        return try_wait_in_scope(self._scope, self.get_barrier(index), phase)

    @public_op
    def wait(self, index: Scalar, phase: Scalar) -> None:
        """Wait until a stage's phase of this parity has ended."""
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
    """One of a block's 16 hardware barriers, for `num_threads` threads. `sync_threads` uses 0.

    The whole warp must make the same call, unless it is one of the unaligned ones.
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
        """Be counted, and go on."""
        arch.barrier_arrive(barrier_id=self.barrier_id, number_of_threads=self.num_threads)

    @public_op
    def arrive_and_wait(self) -> None:
        """Be counted, and wait for the others. The hardware has no wait without an arrival."""
        arch.barrier(barrier_id=self.barrier_id, number_of_threads=self.num_threads)

    wait = sync = arrive_and_wait

    @public_op
    def arrive_unaligned(self) -> None:
        """As `arrive`, for a warp whose lanes come from different places."""
        arch.barrier_arrive(
            barrier_id=self.barrier_id, number_of_threads=self.num_threads, aligned=False
        )

    @public_op
    def wait_unaligned(self) -> None:
        """As `arrive_and_wait`, for a warp whose lanes come from different places."""
        wait = BarrierSync(has_count=True, aligned=False)
        wait(barrier_operand(self.barrier_id), threads_operand(self.num_threads))

    @public_op
    def get_barrier(self) -> Scalar:
        """Return the barrier's number."""
        return self.barrier_id


@dataclass(frozen=True)
class TmaStoreFence(SyncObject):
    """The groups of TMA stores that a thread has committed, over `num_stages` buffers."""

    num_stages: int

    def __post_init__(self) -> None:
        if self.num_stages < 1:
            raise ValueError(f"a pipeline has at least one stage, not {self.num_stages}")

    @public_op
    def arrive(self) -> None:
        """Close a group of stores."""
        arch.cp_async_bulk_commit_group()

    @public_op
    def wait(self) -> None:
        """Wait until the oldest buffer has been read."""
        arch.cp_async_bulk_wait_group(self.num_stages - 1, read=True)

    @public_op
    def arrive_and_wait(self) -> None:
        """Close a group of stores, and wait until the oldest buffer has been read."""
        self.arrive()
        self.wait()

    @public_op
    def tail(self) -> None:
        """Wait until every buffer has been read."""
        arch.cp_async_bulk_wait_group(0, read=True)


@public_op
def sync(barrier_id: Scalar = 0) -> None:
    """Wait for the whole block at a named barrier."""
    arch.barrier(barrier_id=barrier_id)


@public_op
def arrive(barrier_id: Scalar, num_threads: Scalar) -> None:
    """Do `NamedBarrier.arrive`."""
    NamedBarrier(barrier_id, num_threads).arrive()


@public_op
def arrive_and_wait(barrier_id: Scalar, num_threads: Scalar) -> None:
    """Do `NamedBarrier.arrive_and_wait`."""
    NamedBarrier(barrier_id, num_threads).arrive_and_wait()


wait = arrive_and_wait


@public_op
def arrive_unaligned(barrier_id: Scalar, num_threads: Scalar) -> None:
    """Do `NamedBarrier.arrive_unaligned`."""
    NamedBarrier(barrier_id, num_threads).arrive_unaligned()


@public_op
def wait_unaligned(barrier_id: Scalar, num_threads: Scalar) -> None:
    """Do `NamedBarrier.wait_unaligned`."""
    NamedBarrier(barrier_id, num_threads).wait_unaligned()
