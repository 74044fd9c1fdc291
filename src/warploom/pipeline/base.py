"""The full and empty mbarriers that producers and consumers share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Self

from .. import ir
from ..cute import arch
from ..cute.pointer import Pointer
from ..cute.shared import allocate_shared
from ..errors import CompileError
from ..frontend.control.branches import only_if
from ..frontend.numeric import Boolean, Int64, Scalar, is_dynamic
from ..frontend.user_op import public_op
from ..locations import Location
from .agents import CooperativeGroup, PipelineOp
from .barriers import MbarrierArray, barrier_pointer
from .initialization import publish_barriers
from .participants import PipelineConsumer, PipelineProducer
from .state import PipelineState, PipelineUserType, make_pipeline_state


def require_target(needs: ir.AnyOf, what: str, location: Location | None = None) -> None:
    """Refuse a pipeline whose hardware the kernel's target lacks."""
    target = ir.current(what).function.target
    if not target.includes(needs):
        raise CompileError(
            f"{what} needs {needs}, but the target is {target}",
            "on Hopper, use PipelineTmaAsync and a static tile scheduler; to compile for "
            'Blackwell without one, use simulate(arch="sm_100a") or --arch sm_100a',
            location,
        )


@public_op
def alloc_reserved_mbarrier(num_stages: int) -> Pointer:
    """Allocate shared memory for a full and an empty mbarrier for each stage.

    The memory is in `SmemPartition.RESERVED`, and serves as a pipeline's `barrier_storage`.
    """
    return allocate_shared(Int64, 2 * num_stages * Int64.bytes, in_padding=True)


def make_barriers(
    storage: Pointer | None,
    stages: int,
    producer: tuple[PipelineOp, CooperativeGroup],
    consumer: tuple[PipelineOp, CooperativeGroup],
    tx_count: Scalar = 0,
) -> tuple[MbarrierArray, MbarrierArray]:
    """Initialise the full barriers, and after them the empty ones."""
    if storage is None:
        storage = alloc_reserved_mbarrier(stages)
    full = MbarrierArray(storage, stages, producer, tx_count)
    return full, MbarrierArray(barrier_pointer(storage) + stages, stages, consumer)


@dataclass(frozen=True, eq=False)
class PipelineAsync:
    """A pipeline whose producers and consumers are ordinary threads. Make it with `create`.

    Each stage has a full and an empty mbarrier. A producer calls `producer_acquire`, fills the
    stage and calls `producer_commit`. A consumer calls `consumer_wait`, reads the stage and calls
    `consumer_release`. Every thread of each group arrives.

    Each side passes its own `PipelineState`, and advances it after each stage. `make_participants`
    gives objects that keep that state for you.
    """

    sync_object_full: MbarrierArray
    sync_object_empty: MbarrierArray
    num_stages: int
    producer_mask: Scalar
    consumer_mask: Scalar

    _producer_op: ClassVar[PipelineOp] = PipelineOp.AsyncThread

    @classmethod
    @public_op
    def create(
        cls,
        *,
        num_stages: int,
        producer_group: CooperativeGroup,
        consumer_group: CooperativeGroup,
        barrier_storage: Pointer | None = None,
        producer_mask: Scalar = None,
        consumer_mask: Scalar = None,
        defer_sync: bool = False,
        name: str = "",
    ) -> Self:
        """Initialise the barriers, and return the pipeline. Every thread of the CTA calls this.

        - `num_stages` is the number of stages, a constant.
        - `producer_group` is the threads that commit a stage, and `consumer_group` those that
          release it.
        - `barrier_storage` points to `2 * num_stages` Int64s of shared memory. By default they are
          allocated.
        - `producer_mask` and `consumer_mask` are the rank of the CTA on whose barriers that side
          arrives, by default its own.
        - `defer_sync` leaves out the CTA or cluster barrier that ends this call, so that several
          pipelines can share one. `pipeline_init_arrive` and `pipeline_init_wait` must follow.
        - `name` is ignored.
        """
        producer = cls._producer_op, producer_group
        consumer = PipelineOp.AsyncThread, consumer_group
        full, empty = make_barriers(barrier_storage, num_stages, producer, consumer)
        if not defer_sync:
            is_local = producer_mask is None and consumer_mask is None
            publish_barriers(None if is_local else arch.cluster_size())
        return cls(full, empty, num_stages, producer_mask, consumer_mask)

    @public_op
    def producer_try_acquire(self, state: PipelineState) -> Boolean:
        """Return whether the state's stage is empty, as a token for `producer_acquire`."""
        return self.sync_object_empty.try_wait(self._stage(state), state.phase)

    @public_op
    def producer_acquire(self, state: PipelineState, try_acquire_token: Scalar = None) -> None:
        """Wait until the state's stage is empty. A true token skips the wait."""
        self._wait(self.sync_object_empty, state, try_acquire_token)

    @public_op
    def producer_commit(self, state: PipelineState) -> None:
        """Mark the state's stage as full, for the consumers."""
        self._arrive(self.sync_object_full, state, self.producer_mask)

    @public_op
    def producer_get_barrier(self, state: PipelineState) -> Pointer:
        """Return the stage's full barrier, which a TMA load takes as `tma_bar_ptr`."""
        return self.sync_object_full.get_barrier(self._stage(state))

    @public_op
    def producer_tail(self, state: PipelineState) -> None:
        """Wait until the consumers have released every stage.

        In a cluster, a producer calls it before it exits, since other CTAs arrive on its barriers.
        """
        state = state.clone()
        for _ in range(self.num_stages):
            self._wait(self.sync_object_empty, state)
            state.advance()

    @public_op
    def consumer_try_wait(self, state: PipelineState) -> Boolean:
        """Return whether the state's stage is full, as a token for `consumer_wait`."""
        return self.sync_object_full.try_wait(self._stage(state), state.phase)

    @public_op
    def consumer_wait(self, state: PipelineState, try_wait_token: Scalar = None) -> None:
        """Wait until the state's stage is full. A true token skips the wait."""
        self._wait(self.sync_object_full, state, try_wait_token)

    @public_op
    def consumer_release(self, state: PipelineState) -> None:
        """Mark the state's stage as empty, for the producers."""
        self._arrive(self.sync_object_empty, state, self.consumer_mask)

    @public_op
    def consumer_get_barrier(self, state: PipelineState) -> Pointer:
        """Return the stage's empty barrier."""
        return self.sync_object_empty.get_barrier(self._stage(state))

    @public_op
    def make_producer(self) -> PipelineProducer:
        """Return a `PipelineProducer` at the first stage."""
        state = make_pipeline_state(PipelineUserType.Producer, self.num_stages)
        return PipelineProducer(self, state, self.sync_object_full.cg)

    @public_op
    def make_consumer(self) -> PipelineConsumer:
        """Return a `PipelineConsumer` at the first stage."""
        state = make_pipeline_state(PipelineUserType.Consumer, self.num_stages)
        return PipelineConsumer(self, state, self.sync_object_empty.cg)

    @public_op
    def make_participants(self) -> tuple[PipelineProducer, PipelineConsumer]:
        """Return a `PipelineProducer` and a `PipelineConsumer`, both at the first stage."""
        return self.make_producer(), self.make_consumer()

    def _stage(self, state: PipelineState) -> Scalar:
        stages = getattr(state, "stages", self.num_stages)
        if not is_dynamic(stages) and stages > self.num_stages:
            raise ValueError(
                f"the state goes round {stages} stages, but the pipeline has {self.num_stages}"
            )
        return state.index

    def _arrive(self, barriers: MbarrierArray, state: PipelineState, mask: Scalar) -> None:
        barriers.arrive(self._stage(state), mask)

    def _wait(self, barriers: MbarrierArray, state: PipelineState, token: Scalar = None) -> None:
        index, phase = self._stage(state), state.phase
        with only_if(token is None or ~Boolean(token)):
            barriers.wait(index, phase)


@dataclass(frozen=True, eq=False)
class PipelineCpAsync(PipelineAsync):
    """A pipeline filled by `cp.async`: a thread's commit takes effect when its copies land."""

    _producer_op = PipelineOp.AsyncLoad


@dataclass(frozen=True, eq=False)
class ArmedPipeline(PipelineAsync):
    """A pipeline whose stages are full when so many bytes have landed in them."""

    @public_op
    def producer_acquire(
        self, state: PipelineState, try_acquire_token: Scalar = None, *, expected_tx: Scalar = None
    ) -> None:
        """Wait until the state's stage is empty, and make its full barrier expect the bytes.

        Those are the pipeline's `tx_count`, or `expected_tx` if it is given.
        """
        super().producer_acquire(state, try_acquire_token)
        tx_count = self.sync_object_full.tx_count
        self._arm(state.index, tx_count if expected_tx is None else expected_tx)

    @public_op
    def producer_commit(self, state: PipelineState) -> None:
        """Do nothing, since the stage becomes full when its bytes have arrived."""

    def _arm(self, stage: Scalar, tx_count: Scalar) -> None:
        self.sync_object_full.arrive_and_expect_tx(stage, tx_count)
