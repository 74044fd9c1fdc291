"""The shared memory of one CTA."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ...hw.spaces import RANK_SHIFT, SHARED_START
from ..checks.history import History
from ..checks.undefined import Origins
from ..lanes import Bytes

if TYPE_CHECKING:
    from ...ir import SharedBuffer
    from ..block import Block
    from ..sync.mbarrier import Mbarrier

# What memory holds at first, which is a NaN in every float type; also the shadow of such a byte.
UNDEFINED = 0xFF


class SharedMemory:
    """Its addresses are those of the cluster's window, with the CTA's rank in the top byte."""

    def __init__(self, block: Block, size: int) -> None:
        self.block = block
        self.address = SHARED_START + (block.rank << RANK_SHIFT)
        self.end = self.address + size
        self.data: Bytes = np.full(size, UNDEFINED, np.uint8)
        self.history = History()
        self.origins = Origins()
        self.barriers: dict[int, Mbarrier] = {}

    @cached_property
    def shadow(self) -> Bytes:
        """The bits of `data` that hold no defined value."""
        return np.full(len(self.data), UNDEFINED, np.uint8)

    def buffer_at(self, address: int) -> SharedBuffer | None:
        """Return the smallest named buffer that a byte is in."""
        inside = [
            buffer
            for buffer in self.block.device.kernel.shared_buffers
            if buffer.name and 0 <= address - self.address - buffer.offset < buffer.size
        ]
        return min(inside, key=lambda buffer: buffer.size, default=None)

    def describe(self, address: int) -> str:
        """Name a byte by the buffer that it is in."""
        offset, buffer = address - self.address, self.buffer_at(address)
        owner = f" of block {self.block.index}" if len(self.block.cluster.blocks) > 1 else ""
        if buffer is None:
            return f"byte {offset} of the shared memory{owner}"
        return f"byte {offset - buffer.offset} of shared buffer '{buffer.name}'{owner}"
