"""Named barriers by which the warpgroups of one task take turns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...cute import arch
from ...frontend.control.branches import choose
from ...hw.warp import WARP_SIZE, WARPGROUP_WARPS
from .resource import MemoryResource
from .work import StageInfo, producer_work

_PAIR_THREADS = 2 * WARPGROUP_WARPS * WARP_SIZE


@dataclass(kw_only=True)
class OrderBarrier(MemoryResource):
    """Makes a task's warpgroups take turns in order, from the first. A single one never waits.

    Each warpgroup waits at a named barrier of its own, from `barrier_id` on, where the one before
    it arrives.
    """

    barrier_id: int = 1

    @producer_work
    def take_turn(self, stage_info: StageInfo) -> None:
        """Wait until the warpgroup before this one has passed the turn on."""
        if self._count > 1:
            arch.barrier(barrier_id=self.barrier_id + self._own, number_of_threads=_PAIR_THREADS)

    @producer_work
    def pass_turn(self, stage_info: StageInfo) -> None:
        """Let the next warpgroup have its turn."""
        if self._count > 1:
            following = self.barrier_id + (self._own + 1) % self._count
            arch.barrier_arrive(barrier_id=following, number_of_threads=_PAIR_THREADS)

    def _begin(self, warpgroup: Any, count: int) -> None:
        """The last warpgroup gives the first its first turn."""
        self._own, self._count = warpgroup, count
        choose(warpgroup == count - 1, lambda: self.pass_turn(StageInfo()))

    def _end(self) -> None:
        """The first warpgroup takes one turn more, so that no arrival is left pending."""
        choose(self._own == 0, lambda: self.take_turn(StageInfo()))
