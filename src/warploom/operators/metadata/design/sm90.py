"""The designs of Hopper."""

from __future__ import annotations

from dataclasses import dataclass

from ...arguments import RuntimeArguments
from ...status import Status
from .base import BLASDesignMetadata
from .tile_scheduler import TileSchedulerMetadata

__all__ = ["Sm90DesignMetadata"]


@dataclass(kw_only=True, unsafe_hash=True)
class Sm90DesignMetadata(BLASDesignMetadata):
    """A persistent kernel of warploom's. `config` holds all of its choices.

    With `fast_accumulation`, it supports only arguments whose controls allow that.
    """

    tile_scheduler: TileSchedulerMetadata
    config: object
    fast_accumulation: bool = False

    def supports(self, args: RuntimeArguments) -> Status:
        if self.fast_accumulation and not getattr(args.performance, "fast_accumulation", False):
            return Status.fail("this operator needs PerformanceControls(fast_accumulation=True)")
        return super().supports(args)

    def _keeps_to(self, max_sms: int) -> Status:
        return self._has_room_for_a_cluster(max_sms)
