"""The registers that a CTA's warps trade with `setmaxnreg`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..hw.limits import registers_at_launch
from ..hw.warp import WARP_SIZE, WARPGROUP_WARPS
from .checks.reports import Site
from .waiting import Wait, Waiting

if TYPE_CHECKING:
    from .block import Block
    from .warp import Warp


class RegisterPool:
    """Each thread starts with the most registers that the kernel's launch bounds allow."""

    def __init__(self, block: Block) -> None:
        kernel = block.device.kernel
        warps = max(len(block.warps), -(-(kernel.max_threads or 0) // WARP_SIZE))
        self._start = registers_at_launch(warps, kernel.min_blocks or 1)
        self._block = block
        self._free = 0
        self._queue: list[Any] = []
        self._requests: dict[Warp, list[tuple[int, Site]]] = {warp: [] for warp in block.warps}

    def resize(self, warp: Warp, count: int, increase: bool) -> Waiting[None]:
        """Give each thread of a warp `count` registers."""
        requests = self._requests[warp]
        held = requests[-1][0] if requests else self._start
        # How far below the bound a kernel starts is the assembler's choice.
        if (count < held and increase and requests) or (count > held and not increase):
            fault = f"asks for {count} registers, but each thread has {held}"
            warp.report("register-budget", fault, "use the instruction for the other direction")
        requests.append((count, warp.site))
        self.check_agreement(warp)

        def explain() -> str:
            return (
                f"waits for {count - held} more registers a thread; each of {len(self._requests)} "
                f"warps started with {self._start}, and {self._free} are free for one warp"
            )

        while count - held > self._free:
            most = self._start * len(self._requests) // WARPGROUP_WARPS
            hint = f"the counts of the CTA's warpgroups may add up to {most} at most"
            yield Wait(self._queue, explain, hint, "register-budget")
        self._free -= count - held
        warp.device.changed()
        warp.device.scheduler.wake(self._queue)

    def check_agreement(self, warp: Warp) -> None:
        """Report it if the warps of this one's warpgroup don't all ask for the same counts."""
        for other in warp.warpgroup.warps:
            for asker, peer in ((warp, other), (other, warp)):
                theirs = self._requests[peer]
                for position, (count, site) in enumerate(self._requests[asker]):
                    if position < len(theirs) and theirs[position][0] != count:
                        fault = f"asks for {theirs[position][0]}"
                    elif position >= len(theirs) and not peer.alive:
                        fault = "has exited without it"
                    else:
                        continue
                    warp.device.reporter.report(
                        "register-budget",
                        site,
                        f"{site.name} asks for {count} registers, but warp {peer.agent.index} "
                        f"of the same warpgroup {fault}",
                        [site.show(f"in {asker.agent}")],
                        "all four warps of a warpgroup must set the same count",
                    )
