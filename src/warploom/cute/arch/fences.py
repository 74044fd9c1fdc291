"""Fences between threads, and between ordinary and asynchronous accesses to memory."""

from __future__ import annotations

from enum import Enum

from ...frontend.user_op import public_op
from ...hw.spaces import Space
from ...isa.fence import Fence, ProxyFence
from .operands import choice


class ProxyKind(Enum):
    """The memory proxy whose accesses a `fence_proxy` orders with ordinary loads and stores."""

    alias = "alias"
    async_ = "async"
    async_global = "async.global"
    async_shared = "async.shared"


class SharedSpace(Enum):
    """Whose shared memory a `fence_proxy` covers."""

    shared_cta = "cta"
    shared_cluster = "cluster"


@public_op
def fence_proxy(
    kind: ProxyKind | str,
    *,
    space: SharedSpace | str | None = None,
    use_intrinsic: bool | None = None,
) -> None:
    """Order this thread's ordinary accesses with those of another proxy, such as TMA or WGMMA.

    `kind` is "alias", "async", "async.global" or "async.shared". For the last, `space` is "cta"
    (the default) or "cluster". `use_intrinsic` is ignored.
    """
    proxy = choice("kind", kind, ProxyKind)
    if proxy is ProxyKind.async_shared:
        whole_cluster = choice("space", space or "cta", SharedSpace) is SharedSpace.shared_cluster
        ProxyFence("async", Space.SHARED_CLUSTER if whole_cluster else Space.SHARED)()
    elif space is not None:
        raise ValueError(f"only an 'async.shared' fence has a space, not {proxy.value!r}")
    elif proxy is ProxyKind.async_global:
        ProxyFence("async", Space.GLOBAL)()
    else:
        ProxyFence(proxy.value)()


@public_op
def fence_view_async_shared() -> None:
    """Make this thread's writes to its CTA's shared memory visible to TMA and WGMMA."""
    ProxyFence("async", Space.SHARED)()


@public_op
def fence_acq_rel_cta() -> None:
    """Issue an acquire-release memory fence with the scope of the CTA."""
    Fence("acq_rel", "cta")()


@public_op
def fence_acq_rel_cluster() -> None:
    """Issue an acquire-release memory fence with the scope of the cluster."""
    Fence("acq_rel", "cluster")()


@public_op
def fence_acq_rel_gpu() -> None:
    """Issue an acquire-release memory fence with the scope of the GPU."""
    Fence("acq_rel", "gpu")()


@public_op
def fence_acq_rel_sys() -> None:
    """Issue an acquire-release memory fence whose scope includes the host and other GPUs."""
    Fence("acq_rel", "sys")()
