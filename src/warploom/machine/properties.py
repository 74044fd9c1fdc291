"""The size of the simulated device: a few multiprocessors, each like a real one."""

from __future__ import annotations

from dataclasses import dataclass

from ..hw.limits import MAX_THREADS
from ..hw.spaces import SHARED_START
from ..hw.warp import WARP_SIZE
from ..ir import Target

MAX_WARPS = 64
_MAX_BLOCKS = 32


@dataclass(frozen=True)
class Properties:
    """What a program can ask about the device."""

    target: Target
    multiprocessors: int

    def blocks_per_multiprocessor(self, threads: int, shared_bytes: int) -> int:
        """Return how many CTAs fit on one SM. Registers are not counted."""
        by_memory = (self.target.shared_memory_bytes + SHARED_START) // (
            shared_bytes + SHARED_START
        )
        return min(_MAX_BLOCKS, MAX_WARPS // -(-threads // WARP_SIZE), by_memory)

    def resident_clusters(
        self,
        cluster_blocks: int = 1,
        threads: int = MAX_THREADS,
        shared_bytes: int | None = None,
    ) -> int:
        """Return how many clusters run at once: at least one, and by default a CTA an SM."""
        if shared_bytes is None:
            shared_bytes = self.target.shared_memory_bytes
        blocks = self.multiprocessors * self.blocks_per_multiprocessor(threads, shared_bytes)
        return max(blocks // cluster_blocks, 1)
