"""The clusters that have yet to start, and the cancelling of them by those that run."""

from __future__ import annotations

import struct
from collections import deque
from collections.abc import Iterator
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from ...hw.spaces import Space, in_block
from ...hw.warp import FULL_MASK
from ..tma.operands import Tile, shared_run
from .mbarrier import Mbarrier

if TYPE_CHECKING:
    from ..warp import Warp

Index = tuple[int, ...]

_RESPONSE = struct.Struct("<IHHQ")
# The upper half of a response. A real one is opaque too.
_CANCELLED, _REFUSED = (int.from_bytes(word, "little") for word in (b"canceled", b"too late"))
# What a failed response holds in place of an index: outside any grid that the simulator could run.
_NOWHERE = (0x7FFF0000, 0xFFFF, 0xFFFF)


class Backlog:
    """The part of a grid that has not started, in clusters of the preferred shape.

    One of those is broken up whenever a smaller cluster is wanted and none is left over.
    """

    def __init__(self, grid: Index, preferred: Index) -> None:
        self.blocks = prod(grid)
        self._preferred = preferred
        self._whole = _corners((0, 0, 0), grid, preferred)
        self._split_off: deque[Index] = deque()

    def take(self, shape: Index) -> Index | None:
        """Return the first CTA of a cluster of a shape, if there is one."""
        if shape == self._preferred:
            first = next(self._whole, None)
        else:
            if not self._split_off and (corner := next(self._whole, None)):
                self._split_off.extend(_corners(corner, self._preferred, shape))
            first = self._split_off.popleft() if self._split_off else None
        self.blocks -= prod(shape) if first else 0
        return first


def _corners(start: Index, extents: Index, shape: Index) -> Iterator[Index]:
    """Yield the first CTA of each cluster in a box, with x fastest."""
    xs, ys, zs = (range(at, at + extent, side) for at, extent, side in zip(start, extents, shape))
    return ((x, y, z) for z in zs for y in ys for x in xs)


def try_cancel(warp: Warp, address: int, barrier_address: int, multicast: bool) -> None:
    """Start the active lane's request. It is decided when its response arrives."""
    block, device = warp.block, warp.device
    if block.failed_cancel:
        fault = "comes after this CTA has seen a request fail"
        hint = "stop asking once a response says that nothing was cancelled"
        warp.report("launch-control", fault, hint, also=block.failed_cancel)
    shared_run(warp, address, _RESPONSE.size)
    Mbarrier.at(warp, Space.SHARED, barrier_address)
    receivers = []
    for rank in range(len(block.cluster.blocks)) if multicast else [block.rank]:
        tile = Tile(block.cluster.blocks[rank].shared, in_block(address, rank), _RESPONSE.size)
        barrier = Mbarrier.at(warp, Space.SHARED_CLUSTER, in_block(barrier_address, rank))
        signal = barrier.announce(warp, tile.size)
        for access in tile.start(warp, True):
            access.signals.append((FULL_MASK, signal))
        receivers.append((tile, barrier))
    shape = block.cluster.shape.cluster

    def respond() -> None:
        first = device.backlog.take(shape)
        device.blocks_ended += prod(shape) if first else 0
        response = _RESPONSE.pack(*first or _NOWHERE, _CANCELLED if first else _REFUSED)
        for tile, barrier in receivers:
            tile.write(tile.shared.data, np.frombuffer(response, np.uint8))
            tile.write(tile.shared.shadow, np.zeros(tile.size, np.uint8))
            barrier.receive(tile.size)

    device.scheduler.later(respond)


def read_response(warp: Warp, low: int, high: int) -> tuple[bool, Index]:
    """Return whether a response says that a cluster was cancelled, and its first CTA."""
    *first, verdict = _RESPONSE.unpack(struct.pack("<QQ", low, high))
    if verdict not in (_CANCELLED, _REFUSED):
        hint = "load all 16 bytes from where try_cancel wrote them"
        warp.report("launch-control", "is given what is no response of try_cancel", hint)
    return verdict == _CANCELLED, tuple(first)
