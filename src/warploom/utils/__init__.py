"""Allocators, tile schedulers, and helpers for each architecture."""

from . import hardware_info, hopper_helpers
from . import hopper_helpers as sm90
from .dynamic_persistent_tile_scheduler import (
    ClcDynamicPersistentTileScheduler,
    ClcDynamicPersistentTileSchedulerParams,
)
from .grouped_gemm_tile_scheduler import (
    GroupedGemmGroupSearchState,
    GroupedGemmTileSchedulerHelper,
    GroupedWorkTileInfo,
    GroupSearchResult,
    StaticPersistentGroupTileScheduler,
    create_initial_search_state,
)
from .hardware_info import HardwareInfo
from .latex import print_latex, print_latex_tv
from .layout import LayoutEnum
from .smem_allocator import SmemAllocator, get_kernel_smem_size, get_smem_capacity_in_bytes
from .static_persistent_tile_scheduler import (
    PersistentTileSchedulerParams,
    StaticPersistentTileScheduler,
    WorkTileInfo,
)
from .tensormap_manager import TensorMapManager, TensorMapUpdateMode

__all__ = [
    "ClcDynamicPersistentTileScheduler",
    "ClcDynamicPersistentTileSchedulerParams",
    "GroupSearchResult",
    "GroupedGemmGroupSearchState",
    "GroupedGemmTileSchedulerHelper",
    "GroupedWorkTileInfo",
    "HardwareInfo",
    "LayoutEnum",
    "PersistentTileSchedulerParams",
    "SmemAllocator",
    "StaticPersistentGroupTileScheduler",
    "StaticPersistentTileScheduler",
    "TensorMapManager",
    "TensorMapUpdateMode",
    "WorkTileInfo",
    "create_initial_search_state",
    "get_kernel_smem_size",
    "get_smem_capacity_in_bytes",
    "hardware_info",
    "hopper_helpers",
    "print_latex",
    "print_latex_tv",
    "sm90",
]
