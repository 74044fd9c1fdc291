"""Makes groups of threads take turns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

from ..cute.pointer import Pointer
from ..cute.shared import allocate_shared
from ..frontend.numeric import Int32, Int64, Scalar
from ..frontend.user_op import public_op
from .agents import CooperativeGroup, PipelineOp
from .barriers import MbarrierArray
from .initialization import publish_barriers
from .state import PipelineState


@dataclass(frozen=True, eq=False)
class PipelineOrder:
    """Lets `length` groups through each of `depth` sections one at a time, from group 0 on.

    A group enters a section with `wait` and leaves it with `arrive`.
    """

    sync_object_full: MbarrierArray
    depth: int
    length: int
    group_id: Scalar
    state: PipelineState

    @classmethod
    @public_op
    def create(
        cls,
        *,
        depth: int,
        length: int,
        group_id: Scalar,
        producer_group: CooperativeGroup,
        barrier_storage: Pointer | None = None,
        defer_sync: bool = False,
        name: str = "",
    ) -> Self:
        """Initialise `depth * length` barriers. `producer_group` is the size of one group."""
        count = depth * length
        if barrier_storage is None:
            barrier_storage = allocate_shared(Int64, count * Int64.bytes, in_padding=True)
        barriers = MbarrierArray(barrier_storage, count, (PipelineOp.AsyncThread, producer_group))
        if not defer_sync:
            publish_barriers()
        state = PipelineState(depth, 0, 0, Int32(group_id == 0))
        return cls(barriers, depth, length, group_id, state)

    def get_barrier_for_current_stage_idx(
        self, group_id: Scalar, state: PipelineState | None = None
    ) -> Scalar:
        """Return the number of the barrier at which a group waits for the present section."""
        return (state or self.state).index * self.length + group_id

    @public_op
    def wait(self, state: PipelineState | None = None) -> None:
        """Wait for this group's turn. A `state` stands in for the pipeline's own."""
        state = state or self.state
        barrier = self.get_barrier_for_current_stage_idx(self.group_id, state)
        self.sync_object_full.wait(barrier, state.phase)

    @public_op
    def arrive(self, state: PipelineState | None = None) -> PipelineState:
        """Give the turn to the next group, and advance to the next section."""
        state = state or self.state
        following = (self.group_id + 1) % self.length
        self.sync_object_full.arrive(self.get_barrier_for_current_stage_idx(following, state))
        state.advance()
        return state
