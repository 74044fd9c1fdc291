"""Allocators, tile schedulers, and helpers for each architecture."""

from . import hardware_info
from .hardware_info import HardwareInfo
from .smem_allocator import SmemAllocator, get_smem_capacity_in_bytes
from .static_persistent_tile_scheduler import (
    PersistentTileSchedulerParams,
    StaticPersistentTileScheduler,
    WorkTileInfo,
)

__all__ = [
    "HardwareInfo",
    "PersistentTileSchedulerParams",
    "SmemAllocator",
    "StaticPersistentTileScheduler",
    "WorkTileInfo",
    "get_smem_capacity_in_bytes",
    "hardware_info",
]
