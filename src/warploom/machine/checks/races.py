"""Decides whether two conflicting accesses are ordered, and reports them if they are not."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from ..memory.shared_memory import SharedMemory
from .clocks import Order, Row
from .footprint import Footprint, contacts, lanes_keep_apart
from .history import BLOCK, CLUSTER, DEVICE, WEAK, Access, AsyncAccess

if TYPE_CHECKING:
    from ..memory.global_memory import Region
    from ..mma.tensor_memory import TensorMemory
    from ..warp import Warp

# The instructions that whole warps issue.
_BY_WARPS = ("wgmma", "tcgen05.ld", "tcgen05.st", "tcgen05.dealloc")
_COMMIT = "commit it (tcgen05.commit) and wait for the phase of that mbarrier"
# How to wait for each asynchronous instruction but a copy, by the start of its name.
_WAITS = {
    "wgmma.mma_async": "commit the WGMMA and wait for its group (warpgroup.wait_group)",
    "tcgen05.mma": _COMMIT,
    "tcgen05.shift": _COMMIT,
    "tcgen05.cp": _COMMIT,
    "tcgen05.ld": "wait for the load (tcgen05.wait::ld, which is fence_view_async_tmem_load)",
    "tcgen05.st": "wait for the store (tcgen05.wait::st, which is fence_view_async_tmem_store)",
    "clusterlaunchcontrol.try_cancel": "wait for the phase of the mbarrier that it signals",
}


class Clash(NamedTuple):
    """A lane of the earlier access and one of the later, which touch `address` in no order."""

    earlier: int
    later: int
    address: int


def check(
    warp: Warp,
    store: Region | SharedMemory,
    access: Access,
    harmless: Callable[[], int] | None = None,
) -> dict[Access, None]:
    """Add an access to the history of its memory, `judge` its conflicts, and return them."""
    if isinstance(store, SharedMemory):
        widest = CLUSTER if len(store.block.cluster.blocks) > 1 else BLOCK
        conflicts = store.history.visit(access, widest)
    else:
        if warp.device.overlapped is not None:
            for prior in warp.device.overlapped.visit(access, DEVICE, remember=False):
                _report_overlap(warp, store, prior, access)
        conflicts = warp.device.history.visit(access, DEVICE)
    if conflicts:
        judge(warp, store, access, conflicts, harmless)
    return conflicts


def judge(
    warp: Warp,
    store: Region | SharedMemory,
    access: Access,
    conflicts: dict[Access, None],
    harmless: Callable[[], int] | None = None,
) -> None:
    """Report the earlier accesses that are not ordered before this one.

    `harmless()` gives the lanes of a store that write what memory already holds.
    """
    proxy = Row.SHARED_PROXY if isinstance(store, SharedMemory) else Row.GLOBAL_PROXY
    order, lanes = warp.order, access.footprint.mask
    for prior in conflicts:
        if min(prior.scope, access.scope) >= _distance(prior, access):
            continue
        if access.contents is not None and access.contents == prior.contents:
            continue
        is_ordinary_write = prior.writes and not prior.is_async
        if clash := find_clash(order, prior, access, lanes):
            if harmless and is_ordinary_write:
                clash = find_clash(order, prior, access, lanes & ~harmless())
            if clash:
                report_race(warp, store, prior, access, clash)
        elif (
            access.is_proxied
            and is_ordinary_write
            and (clash := find_clash(order, prior, access, lanes, proxy))
        ):
            _report_proxy(warp, store, prior, access, clash)


def async_access(
    warp: Warp, base: int, footprint: Footprint, writes: bool, is_proxied: bool, scope: int = WEAK
) -> AsyncAccess:
    """Return an asynchronous access by the active lanes. The caller says how it ends."""
    access = AsyncAccess(warp.agent, warp.order.time, warp.site, base, footprint, writes, scope)
    access.is_proxied, access.signals, access.waits = is_proxied, [], []
    access.contents = None
    if warp.device.timeline:
        warp.device.timeline.note_access(warp, access)
    return access


def start_async(
    warp: Warp,
    store: Region | SharedMemory,
    base: int,
    footprint: Footprint,
    writes: bool,
    is_proxied: bool = True,
    scope: int = WEAK,
    contents: int | None = None,
) -> AsyncAccess:
    """As `async_access`, and check it: what it may race with is settled when it is issued."""
    access = async_access(warp, base, footprint, writes, is_proxied, scope)
    access.contents = contents
    if warp.device.check:
        check(warp, store, access)
    return access


def _distance(a: Access, b: Access) -> int:
    """The narrowest scope that holds both."""
    if a.agent.origin is not b.agent.origin:
        return DEVICE
    return BLOCK if a.agent.block == b.agent.block else CLUSTER


def find_clash(
    order: Order, prior: Access, access: Access, mask: int, row: Row = Row.ORDER
) -> Clash | None:
    """Return a place where one of the lanes in `mask` does not know `prior` to have ended."""
    is_own = prior.agent is order.agent and row is Row.ORDER
    for group, clock in order.views:
        if not (lanes := group & mask):
            continue
        unknown, ended = prior.footprint.mask, 0
        for part, time in prior.ends:
            unknown &= ~(part & order.known_lanes(clock, prior.agent, time, row))
            ended |= part
        seen = [(part, ~completion.ignorant(order, lanes)) for part, completion in prior.signals]
        for part, knowing in seen:
            if knowing == -1:
                unknown &= ~part
        if not unknown:
            continue
        shapes = (prior.footprint, access.footprint, access.base - prior.base)
        own = ended if is_own else 0
        if not unknown & ~own and lanes_keep_apart(*shapes):
            continue
        for (earlier, later), offset in contacts(*shapes).items():
            if (
                unknown >> earlier & lanes >> later & 1
                and not (earlier == later and own >> later & 1)
                and not any(part >> earlier & knowing >> later & 1 for part, knowing in seen)
            ):
                return Clash(earlier, later, prior.base + offset)
    return None


def _show(access: Access, lane: int) -> str:
    verb = "writes" if access.writes else "reads"
    issuer = "issued by" if access.is_async else "in"
    who = (
        f"{access.agent}"
        if access.site.name.startswith(_BY_WARPS)
        else f"{access.agent}, lane {lane}"
    )
    return access.site.show(f"{verb} it, {issuer} {who}")


def report_race(
    warp: Warp,
    store: Region | SharedMemory | TensorMemory,
    prior: Access,
    access: Access,
    clash: Clash,
    hint: str = "",
) -> None:
    """Report two accesses that nothing orders, with the usual remedy unless there is a `hint`."""
    target = store.describe(clash.address)
    if prior.is_async:
        verb = "written" if access.writes else "read"
        doing = "writing" if prior.writes else "reading"
        summary = f"{target} is {verb} while {prior.site.name} may still be {doing} it"
    else:
        kinds = ["write" if each.writes else "read" for each in (prior, access)]
        summary = f"nothing orders a {kinds[0]} of {target} before a later {kinds[1]}"
    rule = "async-race" if prior.is_async else "data-race"
    parts = [_show(prior, clash.earlier), _show(access, clash.later)]
    warp.device.reporter.report(rule, access.site, summary, parts, hint or _remedy(prior, access))


def _remedy(prior: Access, access: Access) -> str:
    if isinstance(prior, AsyncAccess):
        if stem := next(filter(prior.site.name.startswith, _WAITS), None):
            wait = _WAITS[stem]
        elif prior.signals:
            wait = "wait for the phase of the mbarrier that the copy signals"
        elif prior.is_proxied:
            read = "without" if prior.writes else "with"
            wait = f"commit the copy and wait for it (cp_async_bulk_wait_group, {read} read=True)"
        else:
            wait = "commit the copy and wait for its group (cp_async_wait_group)"
        if prior.waits or any(completion.witnesses for _, completion in prior.signals):
            known = "some thread has waited for it, but no barrier passes that on"
            return f"{known}; first {wait}, then release or synchronise"
        return f"{wait} before the memory is released or used"
    if prior.site.name == access.site.name == "tcgen05.alloc":
        return "allocate in one warp only, and let the others read the address after a barrier"
    if prior.scope and access.scope:
        return "widen the scope of both accesses until it includes both threads"
    if prior.agent is access.agent:
        return "lanes don't run in step; put sync_warp() between the two accesses"
    if _distance(prior, access) == BLOCK:
        return (
            "put a barrier between them, such as sync_threads(); if one lane arrives on an "
            "mbarrier for its warp, call sync_warp() first"
        )
    if _distance(prior, access) == CLUSTER:
        return "put a cluster barrier that is not relaxed, or an mbarrier, between them"
    return (
        "CTAs run in any order; use atomics, or signal with a release and an acquire "
        "(or with relaxed accesses between fences) at gpu scope"
    )


def _report_overlap(warp: Warp, store: Region, prior: Access, access: Access) -> None:
    touching = contacts(prior.footprint, access.footprint, access.base - prior.base)
    (earlier, later), offset = next(iter(touching.items()))
    verb = "written" if access.writes else "read"
    summary = f"{store.describe(prior.base + offset)} is {verb} while the launch ahead may use it"
    hint = "a kernel launched with use_pdl must call griddepcontrol_wait() before that access"
    parts = [_show(prior, earlier), _show(access, later)]
    warp.device.reporter.report("grid-dependency", access.site, summary, parts, hint)


def _report_proxy(
    warp: Warp, store: Region | SharedMemory, prior: Access, access: Access, clash: Clash
) -> None:
    target = store.describe(clash.address)
    summary = f"{access.site.name} may not see a write to {target}: it has no proxy fence"
    space = "async.shared" if isinstance(store, SharedMemory) else "async.global"
    hint = f'call fence_proxy("{space}") after the write, and before the barrier that follows it'
    parts = [_show(prior, clash.earlier), _show(access, clash.later)]
    warp.device.reporter.report("proxy-fence", access.site, summary, parts, hint)
