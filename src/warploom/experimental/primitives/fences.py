"""Fences between threads, and between the proxies through which memory is accessed."""

from __future__ import annotations

from ...cute import arch
from ...cute.arch.fences import SharedSpace
from ...frontend.numeric import Scalar
from ...frontend.user_op import public_op
from ...isa.fence import Fence, RestrictedProxyFence, TensorMapAcquire, TensorMapRelease
from .addresses import Address, tensor_map_at
from .modifiers import MemOrder, MemScope, Modifier, word
from .tensor_maps import check_size


class Proxy(Modifier):
    """A way of accessing memory. GENERIC is that of ordinary loads and stores."""

    ALIAS = "alias"
    ASYNC = "async"
    ASYNC_GLOBAL = "async.global"
    ASYNC_SHARED = "async.shared"
    TENSORMAP = "tensormap"
    GENERIC = "generic"


@public_op
def fence_acq_rel(scope: MemScope | str) -> None:
    """Order this thread's accesses before and after, as the threads of a scope see them."""
    Fence("acq_rel", word("scope", scope, MemScope))()


@public_op
def memory_barrier(scope: MemScope | str) -> None:
    """Emit `membar`, a sequentially consistent fence for the threads of a scope."""
    Fence("sc", word("scope", scope, MemScope))()


@public_op
def fence_sc_cluster() -> None:
    """Emit a sequentially consistent fence for the threads of the cluster."""
    memory_barrier(MemScope.CLUSTER)


@public_op
def fence_sync_restrict(order: MemOrder | str) -> None:
    """RELEASE this CTA's shared memory to the cluster, or ACQUIRE the cluster's."""
    Fence(word("order", order, MemOrder), "cluster", shared_only=True)()


@public_op
def fence_proxy(kind: Proxy | str, *, space: SharedSpace | str | None = None) -> None:
    """Order this thread's ordinary accesses with those of another proxy, such as TMA's or WGMMA's.

    A `space` limits an asynchronous proxy's fence to the CTA's or the cluster's shared memory.
    """
    proxy = word("kind", kind, Proxy)
    arch.fence_proxy("async.shared" if space and proxy == "async" else proxy, space=space)


@public_op
def fence_proxy_sync_restrict(
    order: MemOrder | str,
    *,
    from_proxy: Proxy | str | None = None,
    to_proxy: Proxy | str | None = None,
) -> None:
    """As `fence_sync_restrict`, from the GENERIC proxy to the ASYNC one."""
    _check_direction(from_proxy, to_proxy, Proxy.ASYNC)
    RestrictedProxyFence(word("order", order, MemOrder))()


@public_op
def fence_proxy_async_acquire_sync_restrict() -> None:
    """`fence_proxy_sync_restrict` with the order ACQUIRE."""
    fence_proxy_sync_restrict(MemOrder.ACQUIRE)


@public_op
def fence_proxy_async_release_sync_restrict() -> None:
    """`fence_proxy_sync_restrict` with the order RELEASE."""
    fence_proxy_sync_restrict(MemOrder.RELEASE)


@public_op
def fence_proxy_release(
    scope: MemScope | str,
    *,
    from_proxy: Proxy | str | None = None,
    to_proxy: Proxy | str | None = None,
) -> None:
    """Release the tensor maps that this thread has written in global memory."""
    _check_direction(from_proxy, to_proxy, Proxy.TENSORMAP)
    TensorMapRelease(word("scope", scope, MemScope))()


@public_op
def fence_proxy_acquire(
    scope: MemScope | str,
    addr: Address,
    size: Scalar,
    *,
    from_proxy: Proxy | str | None = None,
    to_proxy: Proxy | str | None = None,
) -> None:
    """Make the TMA unit see the released tensor map at an address. `size` is 128."""
    _check_direction(from_proxy, to_proxy, Proxy.TENSORMAP)
    check_size(size)
    TensorMapAcquire(word("scope", scope, MemScope))(tensor_map_at(addr))


def _check_direction(source: Proxy | str | None, target: Proxy | str | None, only: Proxy) -> None:
    found = word("from_proxy", source, Proxy, "generic"), word("to_proxy", target, Proxy, only)
    if found != ("generic", only):
        raise ValueError(f"this fence goes from generic to {only}, not from {' to '.join(found)}")
