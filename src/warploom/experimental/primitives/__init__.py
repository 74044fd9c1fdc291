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
from .fences import fence_sync_restrict
from .mbarrier import (
    mbarrier_arrive,
    mbarrier_arrive_expect_tx,
    mbarrier_expect_tx,
    mbarrier_init,
    mbarrier_try_wait_parity,
    mbarrier_wait_parity,
)
from .memory import atomicrmw
from .modifiers import (
    AtomicOp,
    CpReduceOp,
    CpReduceType,
    CTAGroup,
    GridDepAction,
    MBarrierScope,
    MBarrierWait,
    MemOrder,
    MemScope,
    MMABlockScaleKind,
    MMALayout,
    PermuteMode,
    Proxy,
    ReductionKind,
    S2TCopyMode,
    SetMaxRegisterAction,
    Shfl,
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
    VoteSync,
)
from .numerics import convert_and_pack_integer, mov_b32, prmt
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
    griddepcontrol,
    mapa,
    setmaxregister,
)
from .tma import (
    cp_async_bulk_global_shared_cta,
    cp_async_bulk_shared_cluster_shared_cta,
    cp_async_bulk_tensor_global_shared_cta,
    cp_async_bulk_tensor_shared_cluster_global,
    cp_async_bulk_tensor_shared_cta_global,
    cp_reduce_async_bulk_global_shared_cta,
    prefetch_tensormap,
)
from .warp import redux_sync, shfl_sync, vote_sync

__all__ = [
    "AtomicOp", "CTAGroup", "CpReduceOp", "CpReduceType", "GridDepAction", "MBarrierScope",
    "MBarrierWait", "MMABlockScaleKind", "MMALayout", "MemOrder", "MemScope", "PermuteMode",
    "Proxy", "ReductionKind", "S2TCopyMode", "SetMaxRegisterAction", "SharedSpace", "Shfl",
    "StoreShape", "Tcgen05CpMulticast", "Tcgen05CpShape", "Tcgen05CpSrcFormat", "Tcgen05Fence",
    "Tcgen05InstrDesc", "Tcgen05LdStShape", "Tcgen05MMABlockScale", "Tcgen05MMACollectorOp",
    "Tcgen05MMAKind", "Tcgen05MxInstrDesc", "Tcgen05MxOmmaInstrDesc", "Tcgen05SmemDesc",
    "Tcgen05SmemSwizzle", "Tcgen05Wait", "TmemAddr", "VoteSync", "atomicrmw", "bar_warp_sync",
    "barrier", "barrier_cluster_arrive", "barrier_cluster_arrive_relaxed", "barrier_cluster_wait",
    "barrier_cta_arrive", "barrier_cta_sync", "cluster_ctarank", "convert_and_pack_integer",
    "cp_async_bulk_commit_group", "cp_async_bulk_global_shared_cta",
    "cp_async_bulk_shared_cluster_shared_cta", "cp_async_bulk_tensor_global_shared_cta",
    "cp_async_bulk_tensor_shared_cluster_global", "cp_async_bulk_tensor_shared_cta_global",
    "cp_async_bulk_wait_group", "cp_async_commit_group", "cp_async_mbarrier_arrive",
    "cp_async_shared_global", "cp_async_wait_group", "cp_reduce_async_bulk_global_shared_cta",
    "elect_sync", "exit", "fence_mbarrier_init", "fence_proxy", "fence_sync_restrict",
    "griddepcontrol", "make_tmem_ptr", "make_tmem_ptr_from_warp_row_col", "mapa", "mbarrier_arrive",
    "mbarrier_arrive_expect_tx", "mbarrier_expect_tx", "mbarrier_init", "mbarrier_try_wait_parity",
    "mbarrier_wait_parity", "mov_b32", "prefetch_tensormap", "print_runtime", "prmt", "redux_sync",
    "setmaxregister", "shfl_sync", "stmatrix", "tcgen05_alloc", "tcgen05_commit", "tcgen05_cp",
    "tcgen05_dealloc", "tcgen05_fence", "tcgen05_ld", "tcgen05_mma", "tcgen05_mma_block_scale",
    "tcgen05_relinquish_alloc_permit", "tcgen05_st", "tcgen05_wait", "vote_sync",
]  # fmt: skip
