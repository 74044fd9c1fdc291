"""Counts bank conflicts and uncoalesced accesses for each line of source."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...locations import Location

if TYPE_CHECKING:
    from ..checks.footprint import Footprint

BANKS = 32
BANK_BYTES = 4
_SECTOR_BYTES = 32
# A GPU's allocations start on a sector. Whether a NumPy array does is chance, which must not count.
_HOST_ALIGNMENT = 16


@dataclass
class LineTraffic:
    """What the accesses of one line to one memory, "shared" or "global", have cost.

    A transaction is a pass over the banks of shared memory, or a 32-byte sector of global memory.
    `ideal` is how many the same requests would take with the best addresses.
    """

    location: Location | None
    memory: str
    requests: int = 0
    transactions: int = 0
    ideal: int = 0

    @property
    def excess(self) -> int:
        """The bank conflicts, or the sectors that coalescing would save."""
        return self.transactions - self.ideal

    def __str__(self) -> str:
        fault = "bank conflicts" if self.memory == "shared" else "uncoalesced sectors"
        cost = f"{self.transactions / self.ideal:.1f}x the ideal"
        heading = f"{self.location}: {self.excess} {fault} in {self.requests} requests, {cost}"
        return f"{heading}\n    {self.location.text}" if self.location else heading


class Traffic:
    """Collects the counts of every launch whose options hold it."""

    def __init__(self) -> None:
        self._lines: dict[tuple[str, str], LineTraffic] = {}

    @property
    def lines(self) -> list[LineTraffic]:
        """Every line that accessed memory, the most wasteful first."""
        return sorted(self._lines.values(), key=lambda line: -line.excess)

    def __str__(self) -> str:
        wasteful = [str(line) for line in self.lines if line.excess]
        return "\n".join(wasteful) or "No bank conflicts or uncoalesced accesses."

    def count(
        self, location: Location | None, is_shared: bool, base: int, footprint: Footprint
    ) -> None:
        """Add one warp's access."""
        memory = "shared" if is_shared else "global"
        line = self._lines.setdefault((str(location), memory), LineTraffic(location, memory))
        if not is_shared:
            base %= _HOST_ALIGNMENT
        starts = {lane: base + start for lane, start in zip(footprint.lanes, footprint.starts)}
        transactions, ideal = (_passes if is_shared else _sectors)(starts, footprint.size)
        line.requests += 1
        line.transactions += transactions
        line.ideal += ideal


def bank_depths(starts: dict[int, int], size: int) -> list[int]:
    """Return the passes that each group of lanes takes to access `size` bytes at their `starts`."""
    # Wide accesses are served a half or a quarter of the warp at a time.
    together = BANKS * BANK_BYTES // max(size, BANK_BYTES)
    phases: dict[int, set[int]] = {}
    for lane, start in starts.items():
        phases.setdefault(lane // together, set()).add(start // BANK_BYTES)
    return [max(Counter(word % BANKS for word in words).values()) for words in phases.values()]


def _passes(starts: dict[int, int], size: int) -> tuple[int, int]:
    depths = bank_depths(starts, size)
    return sum(depths), len(depths)


def _sectors(starts: dict[int, int], size: int) -> tuple[int, int]:
    distinct = set(starts.values())
    sectors = {start // _SECTOR_BYTES for start in distinct}
    return len(sectors), -(-len(distinct) * size // _SECTOR_BYTES)
