"""Allocators, tile schedulers, and helpers for each architecture."""

from . import (
    blackwell_helpers,
    blockscaled_layout,
    distributed,
    gemm,
    hardware_info,
    hopper_helpers,
)
from . import blackwell_helpers as sm100
from . import hopper_helpers as sm90
from .block_copies import block_copy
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
from .smem_allocator import (
    SmemAllocator,
    SmemPartition,
    get_kernel_smem_size,
    get_smem_capacity_in_bytes,
)
from .static_persistent_tile_scheduler import (
    PersistentTileSchedulerParams,
    StaticPersistentTileScheduler,
    WorkTileInfo,
)
from .tensor_helpers import create_cute_tensor_for_fp8, is_fp8_dtype
from .tensormap_manager import TensorMapManager, TensorMapUpdateMode
from .tmem_allocator import (
    TmemAllocator,
    TmemBufferPool,
    compute_tmem_cols_from_layout,
    get_num_tmem_alloc_cols,
)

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
    "SmemPartition",
    "StaticPersistentGroupTileScheduler",
    "StaticPersistentTileScheduler",
    "TensorMapManager",
    "TensorMapUpdateMode",
    "TmemAllocator",
    "TmemBufferPool",
    "WorkTileInfo",
    "blackwell_helpers",
    "block_copy",
    "blockscaled_layout",
    "compute_tmem_cols_from_layout",
    "create_cute_tensor_for_fp8",
    "create_initial_search_state",
    "distributed",
    "gemm",
    "get_kernel_smem_size",
    "get_num_tmem_alloc_cols",
    "get_smem_capacity_in_bytes",
    "hardware_info",
    "hopper_helpers",
    "is_fp8_dtype",
    "print_latex",
    "print_latex_tv",
    "sm90",
    "sm100",
]
