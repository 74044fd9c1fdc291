"""The hardware barriers of a CTA and of a cluster."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...hw.warp import WARP_SIZE
from ..checks.clocks import NOTHING, Release
from ..lanes import spell_numbers
from ..waiting import Wait, Waiting

if TYPE_CHECKING:
    from ..block import Block, Cluster
    from ..warp import Warp


class Round:
    """One use of a barrier, from the first arrival to the last."""

    def __init__(self) -> None:
        self.release = Release()
        self.clock = NOTHING
        self.queue: list[Any] = []
        self.has_ended = False

    def end(self, warp: Warp) -> None:
        self.has_ended = True
        self.clock = self.release.clock()
        warp.device.scheduler.wake(self.queue)


class NamedRound(Round):
    """One use of a CTA's barrier. It counts whole warps; `threads` is None for all of them."""

    def __init__(self, opener: Warp, number: int, threads: int | None) -> None:
        super().__init__()
        self.block: Block = opener.block
        self.number = number
        self.threads = threads
        self.opening = (opener.site, opener.agent)
        self.arrived: list[int] = []
        self.votes = self.true_votes = 0  # The predicates of `bar.red`.

    @property
    def expected(self) -> int:
        """How many threads end it."""
        return self.threads or self.block.live_warps * WARP_SIZE

    @property
    def is_full(self) -> bool:
        return len(self.arrived) * WARP_SIZE >= self.expected

    def wait(self, warp: Warp) -> Waiting[None]:
        """Wait for the end, having arrived."""
        while not self.has_ended:
            hint = "every warp that the barrier counts must reach it, the same number of times"
            yield Wait(self.queue, self._explain, hint)
        if warp.mask == warp.alive:
            warp.order.adopt(self.clock)
        else:
            warp.order.acquire(warp.mask, self.clock)

    def _explain(self) -> str:
        return (
            f"waits at barrier {self.number}, which {len(self.arrived) * WARP_SIZE} of "
            f"{self.expected} threads have reached ({spell_numbers('warp', sorted(self.arrived))})"
        )


class ClusterRound(Round):
    """One use of the cluster's barrier, at which `arrived` threads are."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number
        self.arrived = 0


class ClusterBarrier:
    """Each thread arrives and then waits, by turns. Those that have exited are not counted."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.round = ClusterRound(0)
        # The lanes that have arrived and not yet waited, by the round that they arrived in.
        self._tickets: dict[Warp, dict[ClusterRound, int]] = {}

    def arrive(self, warp: Warp, relaxed: bool) -> None:
        present, tickets = self.round, self._tickets.setdefault(warp, {})
        if again := warp.mask & sum(tickets.values()):
            hint = "follow each cluster_arrive with a cluster_wait"
            warp.report("barrier-mismatch", "comes twice with no wait between", hint, again)
            self._take(warp, again & ~tickets.get(present, 0))
        present.arrived += (warp.mask & ~tickets.get(present, 0)).bit_count()
        tickets[present] = tickets.get(present, 0) | warp.mask
        present.release.add(warp.order, warp.mask, relaxed)
        self._settle(warp)

    def wait(self, warp: Warp) -> Waiting[None]:
        tickets = self._tickets.get(warp, {})
        if missing := warp.mask & ~sum(tickets.values()):
            hint = "call cluster_arrive first"
            warp.report("barrier-mismatch", "has no arrival before it", hint, missing)
        for awaited, lanes in list(tickets.items()):
            if lanes & warp.mask:
                while not awaited.has_ended:
                    hint = "every thread of the cluster must arrive, the same number of times"
                    yield Wait(awaited.queue, self._explain, hint, is_symptom=True)
                warp.order.acquire(lanes & warp.mask, awaited.clock)
                warp.block.remote_accesses.outlive(awaited.number)
        self._take(warp, warp.mask)

    def next_round(self, warp: Warp) -> int:
        """Return the number of the round that the active lanes will next arrive in."""
        has_arrived = self._tickets.get(warp, {}).get(self.round, 0) & warp.mask
        return self.round.number + 1 if has_arrived else self.round.number

    def leave(self, warp: Warp, mask: int) -> None:
        """Stop counting lanes that have exited."""
        self.round.arrived -= (self._tickets.get(warp, {}).get(self.round, 0) & mask).bit_count()
        self._take(warp, mask)
        self._settle(warp)

    def _take(self, warp: Warp, mask: int) -> None:
        tickets = self._tickets.get(warp, {})
        for awaited in list(tickets):
            tickets[awaited] &= ~mask
            if not tickets[awaited]:
                del tickets[awaited]

    def _settle(self, warp: Warp) -> None:
        warp.device.changed()
        if self.round.arrived == self._cluster.live_threads:
            self.round.end(warp)
            self.round = ClusterRound(self.round.number + 1)

    def _explain(self) -> str:
        arrived, threads = self.round.arrived, self._cluster.live_threads
        return f"waits at the cluster's barrier, which {arrived} of {threads} threads have reached"
