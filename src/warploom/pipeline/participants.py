"""The two ends of a pipeline as objects that keep their own state."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from ..cute.pointer import Pointer
from ..frontend.numeric import Boolean, Int32, Scalar
from ..frontend.user_op import public_op
from .agents import CooperativeGroup
from .state import PipelineState

if TYPE_CHECKING:
    from .base import PipelineAsync


@dataclass(frozen=True, eq=False)
class StageHandle:
    """One stage that was acquired or waited for. It stays put when its participant advances."""

    pipeline: PipelineAsync
    state: PipelineState

    @property
    def index(self) -> Int32:
        """The stage's index."""
        return self.state.index

    @property
    def count(self) -> Int32:
        """How many stages came before this one, since the last `reset`."""
        return self.state.count


class ProducerHandle(StageHandle):
    """A stage that is free to be filled."""

    @property
    def barrier(self) -> Pointer:
        """The barrier on which copies into the stage complete."""
        return self.pipeline.producer_get_barrier(self.state)

    @public_op
    def commit(self) -> None:
        """Mark the stage as full, for the consumers."""
        self.pipeline.producer_commit(self.state)


class ConsumerHandle(StageHandle):
    """A stage that is ready to be read."""

    @property
    def barrier(self) -> Pointer:
        """The barrier at which the stage is released."""
        return self.pipeline.consumer_get_barrier(self.state)

    @public_op
    def release(self) -> None:
        """Mark the stage as empty, for the producers."""
        self.pipeline.consumer_release(self.state)


class Participant:
    """What producers and consumers share: a pipeline, and its pipeline state."""

    def __init__(
        self, pipeline: PipelineAsync, state: PipelineState, group: CooperativeGroup
    ) -> None:
        self.pipeline = pipeline
        self.state = state
        self.group = group

    @public_op
    def advance(self) -> None:
        """Move to the next stage."""
        self.state.advance()

    @public_op
    def reset(self) -> None:
        """Start the handles' `count` from zero again."""
        self.state.reset_count()

    def clone(self) -> Self:
        """Return an independent participant at the same place."""
        twin = copy.copy(self)
        twin.state = self.state.clone()
        return twin

    def _state_of(self, handle: StageHandle | None) -> PipelineState:
        if handle is not None and handle.pipeline is not self.pipeline:
            raise ValueError("the handle belongs to another pipeline")
        return self.state if handle is None else handle.state


class PipelineProducer(Participant):
    """A pipeline's producer together with its `PipelineState`, from `make_producer`.

    `acquire_and_advance` returns a handle to a stage. The handle has the stage's `index`, its full
    `barrier`, a `count` of the stages before it, and `commit()`.
    """

    ImmutableResourceHandle = ProducerHandle

    def current_handle(self) -> ProducerHandle:
        """Return a handle to the current stage, without waiting for it."""
        return ProducerHandle(self.pipeline, self.state.clone())

    @public_op
    def try_acquire(self) -> Boolean:
        """Return whether the current stage is empty, as a token for `acquire`."""
        return self.pipeline.producer_try_acquire(self.state)

    @public_op
    def acquire(self, try_acquire_token: Scalar = None, **options: Scalar) -> ProducerHandle:
        """Wait until the current stage is empty, and return a handle to it.

        `options` are the keywords of the pipeline's `producer_acquire`.
        """
        self.pipeline.producer_acquire(self.state, try_acquire_token, **options)
        return self.current_handle()

    @public_op
    def acquire_and_advance(
        self, try_acquire_token: Scalar = None, **options: Scalar
    ) -> ProducerHandle:
        """Acquire the current stage, advance to the next, and return the acquired one's handle."""
        handle = self.acquire(try_acquire_token, **options)
        self.advance()
        return handle

    @public_op
    def commit(self, handle: ProducerHandle | None = None) -> None:
        """Commit the handle's stage, or else the current one."""
        self.pipeline.producer_commit(self._state_of(handle))

    @public_op
    def tail(self) -> None:
        """Wait until the consumers have released every stage."""
        self.pipeline.producer_tail(self.state)


class PipelineConsumer(Participant):
    """A pipeline's consumer together with its `PipelineState`, from `make_consumer`.

    `wait_and_advance` returns a handle to a stage. The handle has the stage's `index`, its empty
    `barrier`, a `count` of the stages before it, and `release()`.
    """

    ImmutableResourceHandle = ConsumerHandle

    def current_handle(self) -> ConsumerHandle:
        """Return a handle to the current stage, without waiting for it."""
        return ConsumerHandle(self.pipeline, self.state.clone())

    @public_op
    def try_wait(self) -> Boolean:
        """Return whether the current stage is full, as a token for `wait`."""
        return self.pipeline.consumer_try_wait(self.state)

    @public_op
    def wait(self, try_wait_token: Scalar = None) -> ConsumerHandle:
        """Wait until the current stage is full, and return a handle to it."""
        self.pipeline.consumer_wait(self.state, try_wait_token)
        return self.current_handle()

    @public_op
    def wait_and_advance(self, try_wait_token: Scalar = None) -> ConsumerHandle:
        """Wait for the current stage, advance to the next, and return the full one's handle."""
        handle = self.wait(try_wait_token)
        self.advance()
        return handle

    @public_op
    def release(self, handle: ConsumerHandle | None = None) -> None:
        """Release the handle's stage, or else the current one."""
        self.pipeline.consumer_release(self._state_of(handle))
