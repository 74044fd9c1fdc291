"""Checks that a CTA outlives all that other CTAs, and copies, do to its shared memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from .clocks import Agent, Completion
from .reports import Site

if TYPE_CHECKING:
    from ..block import Block
    from ..warp import Warp

_HINT = "end with a cluster barrier, or wait on the mbarriers that are signalled (producer_tail)"


class _Access(NamedTuple):
    """An access that is over once its `signal` is seen, or if it is not a copy, once its time is.

    It is also over when the CTA has waited for `round` of the cluster's barrier.
    """

    site: Site
    agent: Agent
    lanes: int
    time: int | None
    round: int
    signal: Completion | None


class RemoteAccesses:
    """The accesses to a CTA's memory that it is not yet known to outlive."""

    def __init__(self, block: Block) -> None:
        self._block = block
        self._accesses: dict[object, _Access] = {}

    def record(
        self, warp: Warp, signal: Completion | None = None, place: int = 0, is_copy: bool = False
    ) -> None:
        """Note an access by a warp's active lanes. It replaces its last one at the same `place`."""
        if not warp.device.check:
            return
        if self._block.live_warps == 0:
            warp.report(
                "early-exit", f"reaches into block {self._block.index}, which has exited", _HINT
            )
        if signal is None and warp.block.cluster.barrier.round.number == 0:
            fault = f"reaches into block {self._block.index}, which may not have started"
            warp.report("early-access", fault, "pass the cluster's barrier first")
        time = None if is_copy else warp.order.time
        next_round = warp.block.cluster.barrier.next_round(warp)
        access = _Access(warp.site, warp.agent, warp.mask, time, next_round, signal)
        self._accesses[warp.agent, warp.mask, place, is_copy] = access

    def outlive(self, round: int) -> None:
        """Note that a thread of the CTA has waited for a round of the cluster's barrier."""
        self._accesses = {
            key: access
            for key, access in self._accesses.items()
            if access.time is None or access.round > round
        }

    def check_exit(self, warp: Warp, mask: int) -> None:
        """Forget the accesses that exiting lanes know of; after the last lanes, report the rest."""
        order = warp.order
        for key, access in list(self._accesses.items()):
            if (access.signal and access.signal.is_seen) or (
                access.time is not None
                and order.ignorant(mask, access.agent, access.lanes, access.time) != mask
            ):
                del self._accesses[key]
            elif self._block.live_warps == 0:
                summary = (
                    f"block {self._block.index} exits while {access.site.name} "
                    "may still be using its shared memory"
                )
                parts = [access.site.show(f"in {access.agent}")]
                warp.device.reporter.report("early-exit", access.site, summary, parts, _HINT)
