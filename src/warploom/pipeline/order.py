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
    """An order barrier: `length` groups of threads take turns in each of `depth` sections.

    A group enters a section with `wait` and leaves it with `arrive`, and group 0 goes first. A
    ping-pong GEMM uses it to alternate its warpgroups' mainloops and epilogues.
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
        """Initialise the barriers, and return the pipeline. Every thread of the CTA calls this.

        `group_id` is the calling thread's group, and `producer_group` the threads of one group.
        `barrier_storage` holds `depth * length` Int64s. The rest is as for `PipelineAsync.create`.
        """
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
        """Return the number of the barrier at which a group waits for the current section."""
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
