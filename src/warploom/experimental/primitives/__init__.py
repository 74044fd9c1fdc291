"""PTX instructions, a function for each. An address is an `Array` or any pointer."""

from ...cute.arch import barrier, cp_async_bulk_commit_group, cp_async_bulk_wait_group, fence_proxy
from ...cute.arch import block_idx_in_cluster as cluster_ctarank
from ...cute.arch import cluster_arrive as barrier_cluster_arrive
from ...cute.arch import cluster_arrive_relaxed as barrier_cluster_arrive_relaxed
from ...cute.arch import cluster_wait as barrier_cluster_wait
from ...cute.arch import mbarrier_init_fence as fence_mbarrier_init
from ...cute.arch import sync_warp as bar_warp_sync
from ...cute.arch.fences import SharedSpace
from ...cute.printing import printf as print_runtime
from .mbarrier import (
    mbarrier_arrive,
    mbarrier_arrive_expect_tx,
    mbarrier_expect_tx,
    mbarrier_init,
    mbarrier_try_wait_parity,
)
from .modifiers import CTAGroup, MemScope, Proxy
from .threads import (
    barrier_cta_arrive,
    barrier_cta_sync,
    elect_sync,
    mapa,
)
from .tma import (
    cp_async_bulk_shared_cluster_shared_cta,
    cp_async_bulk_tensor_global_shared_cta,
    cp_async_bulk_tensor_shared_cluster_global,
    cp_async_bulk_tensor_shared_cta_global,
    prefetch_tensormap,
)

__all__ = [
    "CTAGroup", "MemScope", "Proxy", "SharedSpace", "bar_warp_sync", "barrier",
    "barrier_cluster_arrive", "barrier_cluster_arrive_relaxed", "barrier_cluster_wait",
    "barrier_cta_arrive", "barrier_cta_sync", "cluster_ctarank", "cp_async_bulk_commit_group",
    "cp_async_bulk_shared_cluster_shared_cta", "cp_async_bulk_tensor_global_shared_cta",
    "cp_async_bulk_tensor_shared_cluster_global", "cp_async_bulk_tensor_shared_cta_global",
    "cp_async_bulk_wait_group", "elect_sync", "fence_mbarrier_init", "fence_proxy", "mapa",
    "mbarrier_arrive", "mbarrier_arrive_expect_tx", "mbarrier_expect_tx", "mbarrier_init",
    "mbarrier_try_wait_parity", "prefetch_tensormap", "print_runtime",
]  # fmt: skip
