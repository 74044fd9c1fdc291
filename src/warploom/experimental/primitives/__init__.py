"""PTX instructions, a function for each. An address is an `Array` or any pointer."""

from ...cute.arch import (
    barrier,
    cp_async_bulk_commit_group,
    cp_async_bulk_wait_group,
    cp_async_commit_group,
    cp_async_wait_group,
    fence_proxy,
)
from ...cute.arch import block_idx_in_cluster as cluster_ctarank
from ...cute.arch import cluster_arrive as barrier_cluster_arrive
from ...cute.arch import cluster_arrive_relaxed as barrier_cluster_arrive_relaxed
from ...cute.arch import cluster_wait as barrier_cluster_wait
from ...cute.arch import mbarrier_init_fence as fence_mbarrier_init
from ...cute.arch import sync_warp as bar_warp_sync
from ...cute.arch.fences import SharedSpace
from ...cute.printing import printf as print_runtime
from .copies import cp_async_mbarrier_arrive, cp_async_shared_global, stmatrix
from .descriptors import (
    Tcgen05InstrDesc,
    Tcgen05MxInstrDesc,
    Tcgen05MxOmmaInstrDesc,
    Tcgen05SmemDesc,
    Tcgen05SmemSwizzle,
)
from .mbarrier import (
    mbarrier_arrive,
    mbarrier_arrive_expect_tx,
    mbarrier_expect_tx,
    mbarrier_init,
    mbarrier_try_wait_parity,
    mbarrier_wait_parity,
)
from .modifiers import (
    CTAGroup,
    MBarrierWait,
    MemScope,
    MMABlockScaleKind,
    MMALayout,
    Proxy,
    S2TCopyMode,
    SetMaxRegisterAction,
    StoreShape,
    Tcgen05CpMulticast,
    Tcgen05CpShape,
    Tcgen05CpSrcFormat,
    Tcgen05Fence,
    Tcgen05LdStShape,
    Tcgen05MMABlockScale,
    Tcgen05MMACollectorOp,
    Tcgen05MMAKind,
    Tcgen05Wait,
)
from .tensor_core import (
    tcgen05_commit,
    tcgen05_cp,
    tcgen05_fence,
    tcgen05_mma,
    tcgen05_mma_block_scale,
)
from .tensor_memory import (
    TmemAddr,
    make_tmem_ptr,
    make_tmem_ptr_from_warp_row_col,
    tcgen05_alloc,
    tcgen05_dealloc,
    tcgen05_ld,
    tcgen05_relinquish_alloc_permit,
    tcgen05_st,
    tcgen05_wait,
)
from .threads import (
    barrier_cta_arrive,
    barrier_cta_sync,
    elect_sync,
    exit,
    mapa,
    setmaxregister,
)
from .tma import (
    cp_async_bulk_shared_cluster_shared_cta,
    cp_async_bulk_tensor_global_shared_cta,
    cp_async_bulk_tensor_shared_cluster_global,
    cp_async_bulk_tensor_shared_cta_global,
    prefetch_tensormap,
)

__all__ = [
    "CTAGroup", "MBarrierWait", "MMABlockScaleKind", "MMALayout", "MemScope", "Proxy",
    "S2TCopyMode", "SetMaxRegisterAction", "SharedSpace", "StoreShape", "Tcgen05CpMulticast",
    "Tcgen05CpShape", "Tcgen05CpSrcFormat", "Tcgen05Fence", "Tcgen05InstrDesc", "Tcgen05LdStShape",
    "Tcgen05MMABlockScale", "Tcgen05MMACollectorOp", "Tcgen05MMAKind", "Tcgen05MxInstrDesc",
    "Tcgen05MxOmmaInstrDesc", "Tcgen05SmemDesc", "Tcgen05SmemSwizzle", "Tcgen05Wait", "TmemAddr",
    "bar_warp_sync", "barrier", "barrier_cluster_arrive", "barrier_cluster_arrive_relaxed",
    "barrier_cluster_wait", "barrier_cta_arrive", "barrier_cta_sync", "cluster_ctarank",
    "cp_async_bulk_commit_group", "cp_async_bulk_shared_cluster_shared_cta",
    "cp_async_bulk_tensor_global_shared_cta", "cp_async_bulk_tensor_shared_cluster_global",
    "cp_async_bulk_tensor_shared_cta_global", "cp_async_bulk_wait_group", "cp_async_commit_group",
    "cp_async_mbarrier_arrive", "cp_async_shared_global", "cp_async_wait_group", "elect_sync",
    "exit", "fence_mbarrier_init", "fence_proxy", "make_tmem_ptr",
    "make_tmem_ptr_from_warp_row_col", "mapa", "mbarrier_arrive", "mbarrier_arrive_expect_tx",
    "mbarrier_expect_tx", "mbarrier_init", "mbarrier_try_wait_parity", "mbarrier_wait_parity",
    "prefetch_tensormap", "print_runtime", "setmaxregister", "stmatrix", "tcgen05_alloc",
    "tcgen05_commit", "tcgen05_cp", "tcgen05_dealloc", "tcgen05_fence", "tcgen05_ld", "tcgen05_mma",
    "tcgen05_mma_block_scale", "tcgen05_relinquish_alloc_permit", "tcgen05_st", "tcgen05_wait",
]  # fmt: skip
