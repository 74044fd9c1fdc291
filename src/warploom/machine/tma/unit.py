"""The TMA unit: bulk copies between a box of global memory and a tile of shared memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ...hw.spaces import RANK_SHIFT, Space, in_block
from ...hw.warp import FULL_MASK
from ...ir import Type
from ..checks.history import DEVICE, WEAK
from ..lanes import Bytes
from ..sync.mbarrier import Mbarrier
from .copies import Copy
from .operands import Run, Tile

if TYPE_CHECKING:
    from ..warp import Warp

Reduction: TypeAlias = Callable[[Any, Any], Any]


def _reduced(old: Bytes, new: Bytes, reduce: Reduction, type: Type | None) -> Bytes:
    assert type is not None
    result: Bytes = reduce(old.view(type.dtype), new.view(type.dtype)).view(np.uint8)
    return result


def copy_to_shared(
    warp: Warp,
    source: Run | Tile,
    address: int,
    barrier_address: int,
    blocks: int | None,
    reduce: Reduction | None = None,
    type: Type | None = None,
    paired: bool = False,
) -> None:
    """Start a copy that signals an mbarrier; in each of `blocks`, a mask, if it is a multicast.

    If it is `paired`, each pair is signalled in its CTA whose rank has the parity of the barrier's.
    """
    places = [(address, barrier_address)]
    if blocks is not None:
        odd = barrier_address >> RANK_SHIFT & 1
        places = [
            (
                in_block(address, rank),
                in_block(barrier_address, rank & ~1 | odd if paired else rank),
            )
            for rank in warp.block.cluster.ranks_in(warp, blocks)
        ]
    reads = source.start(warp, False)
    copied = source if isinstance(source, Tile) and not reduce else None
    for address, barrier_address in places:
        tile = source.tile(warp, Space.SHARED_CLUSTER, address)
        barrier = Mbarrier.at(warp, Space.SHARED_CLUSTER, barrier_address)
        group = 2 if paired else 1
        if barrier.shared.block.rank // group != tile.shared.block.rank // group:
            other = "a CTA of another pair" if paired else "another CTA"
            warp.fail("invalid-operand", f"signals {barrier}, but writes to {other}")
        signal = barrier.announce(warp, source.size)
        if barrier.shared is not tile.shared:
            tile.shared.block.remote_accesses.record(warp, signal, barrier_address, is_copy=True)
        for access in (*reads, *tile.start(warp, True, DEVICE if reduce else WEAK, copied)):
            access.signals.append((FULL_MASK, signal))
        if isinstance(source, Tile):
            warp.block.remote_accesses.record(warp, signal, barrier_address, is_copy=True)
        warp.device.scheduler.later(_delivery(source, tile, barrier, reduce, type))
    warp.is_producer = True


def _delivery(
    source: Run | Tile, tile: Tile, barrier: Mbarrier, reduce: Reduction | None, type: Type | None
) -> Callable[[], None]:
    def deliver() -> None:
        shared = tile.shared
        if isinstance(source, Tile):
            data, shadow = source.read(source.shared.data), source.read(source.shared.shadow)
        else:
            data, shadow = source.read(), np.zeros(tile.size, np.uint8)
        if reduce:
            data = _reduced(tile.read(shared.data), data, reduce, type)
            shadow |= tile.read(shared.shadow)
        tile.write(shared.data, data)
        tile.write(shared.shadow, shadow)
        barrier.receive(source.size)

    return deliver


def copy_to_global(
    warp: Warp, tile: Tile, target: Run, reduce: Reduction | None = None, type: Type | None = None
) -> None:
    """Start a copy in the active lane's bulk group."""
    shared = tile.shared
    reads = tile.start(warp, False)
    writes = target.start(warp, True, DEVICE) if reduce else target.start(warp, True, source=tile)
    if (
        writes
        and target.region
        and np.count_nonzero(shadow := target.inside(tile.read(shared.shadow)))
    ):
        row, column = np.argwhere(shadow)[0].tolist()
        element = target.region.describe(int(target.starts[row]) + column)
        if source := shared.origins.at(tile.first_undefined()):
            source.report(warp, f"writes {{}} to {element}", warp.mask)
        else:
            origin = shared.describe(tile.address)
            fault = f"writes an uninitialised value to {element}, from the tile at {origin}"
            warp.report("uninitialised", fault, "fill all of the tile, from initialised values")

    def move() -> None:
        data = tile.read(shared.data)
        target.write(_reduced(Run.read(target), data, reduce, type) if reduce else data)
        warp.device.changed()

    warp.bulk_groups.add(warp, Copy(move, reads, writes, warp.mask))
