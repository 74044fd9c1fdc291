"""Where the barriers of resources and groups lie in shared memory."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ... import ir
from ...cute import arch
from ...cute.shared import allocate_shared
from ...frontend.control.branches import only_if
from ...frontend.numeric import Int32, Int64, select
from ...hw.warp import WARP_SIZE
from .enums import PipelineGroupMode
from .errors import ScheduleError
from .model.steps import Side
from .pipeline_group import PipelineGroup
from .resource import MemoryResource, name_of

if TYPE_CHECKING:
    from .memory import SmemAllocator

BarrierOwner = MemoryResource | PipelineGroup
_ARRAY_NAMES = {Side.PRODUCER: "full", Side.CONSUMER: "empty"}


class BarrierAllocator:
    """Keeps the barriers of several pipelines in one array, which a warp initialises at once."""

    def __init__(self) -> None:
        self._owners: list[BarrierOwner] = []
        self._backing: SmemAllocator | None = None
        self._is_laid_out = False

    def add_resource(self, resource: MemoryResource) -> None:
        """Add a resource's barriers."""
        self._add(resource)

    def add_pipeline_group(self, name: str, group: PipelineGroup) -> None:
        """Add a group's barriers. `name` is what reports call the group, if it has none."""
        group.name = group.name or name
        self._add(group)

    def compute_layout(self) -> None:
        """Fix the order of the barriers. Nothing can be added afterwards."""
        self._require_open()
        self._is_laid_out = True

    def set_backing(self, smem_allocator: SmemAllocator) -> None:
        """Put the array after this allocator's data."""
        self._backing = smem_allocator

    def allocate(self) -> None:
        """Take the array from the kernel, and set each pipeline's `barrier_ptr`."""
        if not self._is_laid_out:
            raise ScheduleError("allocation", "call compute_layout() on the BarrierAllocator first")
        if self._backing is not None:
            self._backing.allocate()
        self._owners = [owner for owner in self._owners if place_barriers(owner)]

    def initialize(self, arrivals: Mapping[tuple[Any, Side], Any]) -> list[tuple[Any, Side]]:
        """Initialise a barrier in each lane of the first warp, and return their arrays."""
        arrays = [array for owner in self._owners for array in barrier_arrays(owner)]
        counts = [arrivals.get(array, 1) for array in arrays for _ in range(_stages(array[0]))]
        with only_if(arch.warp_idx() == 0):
            for first in range(0, len(counts), WARP_SIZE):
                part, lane = counts[first : first + WARP_SIZE], arch.lane_idx()
                count = Int32(part[0])
                for at in range(1, len(part)):
                    if part[at] is not part[at - 1]:
                        count = select(lane >= at, Int32(part[at]), count)
                with only_if(lane < len(part)):
                    arch.mbarrier_init(barrier_ptr_of(self._owners[0]) + first + lane, count)
        return arrays

    def _add(self, owner: BarrierOwner) -> None:
        self._require_open()
        if owner.pipeline_config is None or barrier_ptr_of(owner) is not None:
            cause = f"`{name_of(owner)}` has no pipeline, or has its own barrier_ptr"
            raise ScheduleError("allocation", cause)
        self._owners.append(owner)

    def _require_open(self) -> None:
        if self._is_laid_out:
            cause = "compute_layout() has already been called on the BarrierAllocator"
            raise ScheduleError("allocation", cause)


def barrier_arrays(owner: BarrierOwner) -> list[tuple[Any, Side]]:
    """Return the mbarrier arrays that are stored together, each named by who arrives there."""
    if isinstance(owner, MemoryResource):
        is_own = owner.pipeline_config is not None and owner.pipeline_group is None
        return [(owner, side) for side in Side] if is_own else []
    full = owner.members if owner.mode is PipelineGroupMode.Merge else (owner,)
    empty = owner.members if owner.mode is PipelineGroupMode.Fork else (owner,)
    return [(each, Side.PRODUCER) for each in full] + [(each, Side.CONSUMER) for each in empty]


def barrier_ptr_of(owner: Any) -> Any:
    """Return where an owner's barriers are, or None if they have no place yet."""
    return owner.pipeline_config.barrier_ptr


def barrier_bytes(owner: BarrierOwner) -> int:
    """Return how much memory an owner's barriers have yet to be given."""
    arrays = barrier_arrays(owner)
    is_placed = not arrays or barrier_ptr_of(owner) is not None
    return 0 if is_placed else len(arrays) * _stages(owner) * Int64.bytes


def place_barriers(owner: BarrierOwner) -> bool:
    """Allocate an owner's barriers, under names for the simulator's reports. False if done."""
    total = barrier_bytes(owner)
    if total and owner.pipeline_config is not None:
        size = _stages(owner) * Int64.bytes
        parts = [
            ir.SharedBuffer(f"{name_of(holder)}.{_ARRAY_NAMES[side]}", number * size, size)
            for number, (holder, side) in enumerate(barrier_arrays(owner))
        ]
        storage = allocate_shared(Int64, total, Int64.bytes, parts)
        owner.pipeline_config = dataclasses.replace(owner.pipeline_config, barrier_ptr=storage)
    return bool(total)


def _stages(owner: Any) -> int:
    stages: int = owner.pipeline_config.num_stages
    return stages
