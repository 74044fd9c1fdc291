"""Copies that finish after they are issued, the groups that wait for them, and `cp.async`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ...hw.spaces import Space
from ...hw.warp import FULL_MASK, WARP_SIZE
from ..checks import races
from ..checks.history import DEVICE, WEAK, AsyncAccess
from ..lanes import Bytes, Lanes, flags_of
from ..memory import accesses
from ..memory.accesses import Place, gather, scatter
from ..memory.shared_memory import SharedMemory
from ..sync.mbarrier import Mbarrier

if TYPE_CHECKING:
    from ..warp import Warp


@dataclass(eq=False, slots=True)
class Copy:
    """A copy in a group. `lanes` have not yet waited for all of it, nor `unread` for its reads."""

    action: Callable[[], None] | None
    reads: list[AsyncAccess]
    writes: list[AsyncAccess]
    lanes: int
    unread: int = field(init=False)

    def __post_init__(self) -> None:
        self.unread = self.lanes

    def finish(self) -> None:
        """Move the data, unless that has been done."""
        action, self.action = self.action, None
        if action is not None:
            action()


@dataclass(eq=False, slots=True)
class _Group:
    lanes: int
    unread: int
    copies: list[Copy]


class Groups:
    """Each lane's groups of copies, oldest first. A copy is done as late as it may be."""

    def __init__(self) -> None:
        self._open: dict[Copy, int] = {}
        self._groups: list[_Group] = []
        self._committers = 0

    def add(self, warp: Warp, copy: Copy) -> None:
        self._open[copy] = copy.lanes
        warp.device.changed()
        if warp.device.options.schedule == "early-copies":
            copy.finish()

    def commit(self, mask: int) -> None:
        """Close a group for each lane in `mask`, even an empty one."""
        copies = [copy for copy, lanes in self._open.items() if lanes & mask]
        self._open = {copy: lanes & ~mask for copy, lanes in self._open.items() if lanes & ~mask}
        self._groups.append(_Group(mask, mask, copies))
        self._committers |= mask

    def wait(self, warp: Warp, pending: int, reads_only: bool = False) -> None:
        """Finish all but the newest `pending` groups of each active lane."""
        mask = warp.mask & self._committers
        beyond = [mask] + [0] * pending  # The lanes that have at least 0, 1, ... newer groups.
        due: list[tuple[_Group, int]] = []
        for group in reversed(self._groups):
            lanes = group.lanes & beyond[-1]
            if reads_only and lanes == mask and not lanes & group.unread:
                break
            due.append((group, lanes))
            for count in range(pending, 0, -1):
                beyond[count] |= beyond[count - 1] & group.lanes
        for group, lanes in reversed(due):
            group.unread &= ~lanes
            group.lanes &= FULL_MASK if reads_only else ~lanes
            for copy in group.copies:
                _await(warp, copy, lanes, reads_only)
        if not reads_only:
            self._groups = [group for group in self._groups if group.lanes]

    def unfinished(self) -> list[Copy]:
        """Return the copies that some lane has not waited for, oldest first."""
        return [*[copy for group in self._groups for copy in group.copies], *self._open]

    def forget_signalled(self) -> None:
        """Drop the copies that are never committed, once an mbarrier has shown them to be done."""
        for copy in list(self._open):
            unseen = copy.lanes
            for lanes, signal in copy.writes[0].signals:
                if signal.witnesses:
                    unseen &= ~lanes
            if not unseen:
                del self._open[copy]

    def abandon(self, warp: Warp) -> None:
        """Finish the bulk copies of a warp that has exited; it should have waited for the reads."""
        for copy in self.unfinished():
            copy.finish()
            if copy.unread:
                site = copy.reads[0].site
                warp.device.reporter.report(
                    "store-in-flight",
                    site,
                    f"a warp exits while its {site.name} may still be reading shared memory",
                    [site.show(f"in {warp.who(copy.unread)}")],
                    "commit it, and end with cp_async_bulk_wait_group(0, read=True)",
                )


def _await(warp: Warp, copy: Copy, lanes: int, reads_only: bool) -> None:
    if not lanes & copy.lanes:
        return
    copy.finish()
    if lanes & copy.unread:
        for access in copy.reads:
            access.waits.append((lanes & copy.unread, warp.order.time))
        copy.unread &= ~lanes
    if not reads_only:
        for access in copy.writes:
            access.waits.append((lanes & copy.lanes, warp.order.time))
        copy.lanes &= ~lanes


def copy_async(warp: Warp, destination: Lanes, source: Lanes, size: int, read: Lanes) -> None:
    """Start `cp.async`: each lane reads `read` bytes, and writes them with zeros up to `size`."""
    sources: list[Place] = []
    for (count,) in warp.each_group(read):
        if not 0 <= count <= size:
            warp.fail("invalid-operand", f"can't read {count} bytes for a copy of {size}")
        if count:
            alignment = size if count < size else 0
            sources += accesses.locate(warp, Space.GLOBAL, source, count, False, alignment)
    ((shared, base, footprint),) = accesses.locate(warp, Space.SHARED, destination, size, True)
    assert isinstance(shared, SharedMemory)

    def move() -> None:
        rows = np.zeros((WARP_SIZE, size), np.uint8)
        for store, start, shape in sources:
            lanes = flags_of(shape.mask)
            rows[lanes, : shape.size] = gather(store.data, start - store.address, shape)[lanes]
        scatter(shared.data, base - shared.address, footprint, rows)
        scatter(shared.shadow, base - shared.address, footprint, 0)

    reads = [races.start_async(warp, *place, False, is_proxied=False) for place in sources]
    write = races.start_async(warp, shared, base, footprint, True, is_proxied=False)
    warp.is_producer = True
    warp.copy_groups.add(warp, Copy(move, reads, [write], warp.mask))


def arrive_after_copies(warp: Warp, barrier: Mbarrier, increments: bool) -> None:
    """Have each active lane arrive on a barrier once its `cp.async`s so far have finished."""
    arrivals, phase = warp.mask.bit_count(), barrier.phase
    if increments:
        phase.pending += arrivals
        phase.arrivals += arrivals
    barrier.check_arrivals(warp, arrivals)
    warp.copy_groups.forget_signalled()
    copies = [copy for copy in warp.copy_groups.unfinished() if copy.lanes & warp.mask]
    for copy in copies:
        for access in (*copy.reads, *copy.writes):
            access.signals.append((warp.mask, phase.completion))

    def arrive() -> None:
        for copy in copies:
            copy.finish()
        barrier.count_arrivals(arrivals)

    warp.device.scheduler.later(arrive)


def store_async(
    warp: Warp,
    address: Lanes,
    rows: Bytes,
    barriers: Lanes,
    reduce: Callable[[Bytes, Bytes], Any] | None = None,
) -> None:
    """Do `st.async`, or `red.async` given what to `reduce` the old and the new bytes to.

    The bytes land at once, and are counted on the barrier later.
    """
    size = rows.shape[1]
    for (at,) in warp.each_group(barriers):
        places = accesses.locate(warp, Space.SHARED_CLUSTER, address, size, True, is_signalled=True)
        if warp.moves_shadow:
            accesses.write_shadow(warp, places[0], rows)
            continue
        barrier = Mbarrier.at(warp, Space.SHARED_CLUSTER, at)
        (_, base, footprint), shared = places[0], barrier.shared
        if any(store is not shared for store, _, _ in places):
            warp.fail("invalid-operand", f"signals {barrier}, but writes to another CTA")
        total = size * warp.mask.bit_count()
        signal = barrier.announce(warp, total)
        scope = DEVICE if reduce else WEAK
        access = races.start_async(warp, shared, base, footprint, True, False, scope)
        access.signals.append((FULL_MASK, signal))
        if reduce:
            for lane in np.flatnonzero(warp.active):
                index = footprint.index[lane] + (base - shared.address)
                shared.data[index] = reduce(shared.data[index], rows[lane]).view(np.uint8)
        else:
            scatter(shared.data, base - shared.address, footprint, rows)
            scatter(shared.shadow, base - shared.address, footprint, 0)
        barrier.receive_later(total)
