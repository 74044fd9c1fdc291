"""Deals tiles out on demand, where their lengths are known only on the device.

The loader of K takes the number of its CTA's next tile from a counter in global memory, and hands
the place to the other warps through a pipeline. Which CTA has a tile changes none of its bits.
"""

from __future__ import annotations

from dataclasses import dataclass

from warploom import Boolean, Int32, cute, utils
from warploom.experimental import task_scheduling as ts
from warploom.pipeline import Agent, CooperativeGroup

from ..common.dependent_launch import follow_previous_kernel
from .scheduler import Place, QueryScheduler, Walk

_STAGES = 2


@cute.kernel
def reset_counter(counter: cute.Tensor) -> None:
    follow_previous_kernel()
    counter[0] = 0


@dataclass(kw_only=True)
class TileQueue(ts.WorkQueue):
    """`places` has each stage's place, and then the CTA's first. The `counter` starts at zero."""

    order: QueryScheduler
    counter: cute.Tensor
    places: cute.Tensor

    @staticmethod
    def of(
        order: QueryScheduler, counter: cute.Tensor, allocator: utils.SmemAllocator, warps: int
    ) -> TileQueue:
        """Return the queue of a CTA that has so many warps."""
        groups = CooperativeGroup(Agent.Warp, 1), CooperativeGroup(Agent.Warp, warps)
        config = ts.TileSchedulerConfig.create_static_persistent_tile_scheduler_params(order)
        return TileQueue(
            name="tiles",
            tile_scheduler_config=config,
            pipeline_config=ts.PipelineConfig.create_async_async_pipeline_cfg(_STAGES, *groups),
            order=order,
            counter=counter,
            places=allocator.allocate_tensor(Int32, cute.make_layout((4, _STAGES + 1)), 16),
        )

    @cute.jit
    def fetch_first_tile(self) -> None:
        """Find the CTA's first tile. All its threads call this, and then synchronise."""
        if cute.arch.warp_idx() == 0:
            self._fetch(cute.arch.block_idx()[0], _STAGES)

    def create_scheduler(self) -> Walk:
        return Walk(self.order, *self._read(_STAGES))

    @ts.producer_work
    def fetch_work_tile(self, info: ts.StageInfo) -> None:
        self._fetch(self._next_index(), info.stage_idx)

    @ts.consumer_work
    def get_and_advance_work_tile(self, info: ts.StageInfo) -> None:
        self.scheduler.place, self.scheduler.is_valid = self._read(info.stage_idx)

    @cute.jit
    def _next_index(self) -> Int32:
        taken = Int32(0)
        if cute.arch.lane_idx() == 0:
            taken = cute.arch.atomic_add(self.counter.iterator, Int32(1))
        return self.order.ctas + cute.arch.make_warp_uniform(cute.arch.shuffle_sync(taken, 0))

    @cute.jit
    def _fetch(self, index: Int32, slot: Int32 | int) -> None:
        place, is_valid = self.order.place_at(index)
        while is_valid & ~place.has_tile:
            place, is_valid = self.order.place_at(self._next_index())
        if cute.arch.lane_idx() == 0:
            self.places[None, slot].store(cute.TensorSSA([*place[:3], Int32(is_valid)], 4, Int32))

    def _read(self, slot: Int32 | int) -> tuple[Place, Boolean]:
        words = self.places[None, slot].load().elements
        sequence, head, block, is_valid = map(cute.arch.make_warp_uniform, words)
        return Place(sequence, head, block, Boolean(True)), is_valid != 0
