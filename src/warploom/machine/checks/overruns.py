"""Accesses that stay inside the memory of a launch, but leave the tensor that they go through."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...hw.spaces import OFFSET_MASK, SHARED_START
from ...ir import Bounds, Kernel
from ..lanes import Lanes, in_lane
from ..memory.global_memory import GlobalMemory, Region
from ..memory.shared_memory import SharedMemory
from .footprint import Footprint

if TYPE_CHECKING:
    from ..warp import Warp

_EVERYWHERE = (0, 1 << 64)
_GUARD = "guard it with an `if` or a predicate"


class Reach(NamedTuple):
    """The bounds of the tensor that an instruction goes through, and each lane's `start` of it."""

    bounds: Bounds
    start: Lanes


class SharedLimits:
    """The offsets in shared memory that the tensors of one kernel may touch."""

    def __init__(self, kernel: Kernel) -> None:
        self._buffers = [(each.offset, each.offset + each.size) for each in kernel.shared_buffers]
        self._buffers.append((kernel.shared_bytes, OFFSET_MASK))  # What the launch adds.
        self._known: dict[tuple[int, int, int, bool], tuple[int, int]] = {}

    def of(self, reach: Reach, lane: int) -> tuple[int, int]:
        """Return the lowest offset that a lane may touch, and the one after the highest."""
        bounds, start = reach.bounds, (in_lane(reach.start, lane) & OFFSET_MASK) - SHARED_START
        key = (start, bounds.low, bounds.high, bounds.is_field)
        if key not in self._known:
            ranges = [(start + bounds.low, start + bounds.high)]
            if not bounds.is_field:
                ranges += [x for x in self._buffers if x[0] <= start < x[1]] or [_EVERYWHERE]
            self._known[key] = min(low for low, _ in ranges), max(high for _, high in ranges)
        return self._known[key]

    def are_allocated(self, offsets: Any) -> Any:
        """Return which offsets lie in a buffer. The padding between buffers is harmless."""
        return np.any([(low <= offsets) & (offsets < high) for low, high in self._buffers], axis=0)


class Overrun(NamedTuple):
    """The `bytes` of each run that are outside a tensor; the first such run's lane and place."""

    bytes: Any
    lane: int
    place: str


def _addresses(base: int, footprint: Footprint) -> Any:
    """Return the address of each byte, in a row for each run."""
    return np.array(footprint.starts, np.int64)[:, None] + np.arange(base, base + footprint.size)


def in_shared(
    warp: Warp, reach: Reach, shared: SharedMemory, base: int, footprint: Footprint
) -> Overrun | None:
    """Return the part of an access that lies in other buffers than its tensor's."""
    limits, offset = warp.device.shared_limits, base - shared.address
    low, high = limits.of(reach, footprint.lanes[0])
    is_uniform = not reach.start.ndim
    if is_uniform and low <= offset <= high - footprint.span:
        return None
    ends = [(low, high)] if is_uniform else [limits.of(reach, lane) for lane in footprint.lanes]
    ranges, offsets = np.array(ends, np.float64), _addresses(offset, footprint)
    outside = (offsets < ranges[:, :1]) | (offsets >= ranges[:, 1:])
    if not (outside.any() and (outside := outside & limits.are_allocated(offsets)).any()):
        return None
    run, byte = np.argwhere(outside)[0].tolist()
    lane, address = footprint.lanes[run], shared.address + int(offsets[run, byte])
    low, high = limits.of(reach, lane)
    own = f"the {high - low} bytes from {shared.describe(shared.address + low)}"
    return Overrun(outside, lane, f"{shared.describe(address)}, but its tensor has {own}")


def check(
    warp: Warp, store: Region | SharedMemory, base: int, shape: Footprint, writing: bool
) -> None:
    """Report an access that leaves its tensor, or that touches the gaps of a view."""
    reach, verb = (warp.writes, "writes") if writing else (warp.reads, "reads")
    if isinstance(store, SharedMemory):
        if reach and (overrun := in_shared(warp, reach, store, base, shape)):
            hint = f"{_GUARD}; to span several buffers, make a tensor with a layout that does"
            warp.report("buffer-overrun", f"{verb} {overrun.place}", hint, 1 << overrun.lane)
    elif stray := in_global(warp.device.memory, reach, store, base, shape):
        rule, lane, place = stray
        hint = f"{_GUARD}, or pass the whole array"
        warp.report(rule, f"{verb} {place}", hint, 1 << lane)


def in_global(
    memory: GlobalMemory, reach: Reach | None, found: Region, base: int, footprint: Footprint
) -> tuple[str, int, str] | None:
    """Return the rule that an access within `found` breaks, the lane, and the place in words."""
    if not found.has_gaps and (reach is None or _is_own(reach, found, base, footprint)):
        return None
    if reach and reach.bounds.argument and (owners := memory.named(reach.bounds.argument)):
        own, end = owners[0], base + footprint.span
        if not own.has_gaps and own.address <= base and end <= own.end:
            return None
        addresses = _addresses(base, footprint)
        inside = _in_any(owners, addresses)
    else:
        addresses = _addresses(base, footprint)
        own, inside = found, _in_any(memory.overlapping(base, base + footprint.span), addresses)
        if reach and inside.all():
            own, inside = _near_start(memory, reach, footprint, addresses) or (own, inside)
    if inside.all():
        return None
    run, byte = np.argwhere(~inside)[0].tolist()
    address = int(addresses[run, byte])
    is_gap = own.address <= address < own.end
    place = f"{own.describe(address)}, but {own.name} has {own.extent}"
    if is_gap:
        place += f" and strides {own.strides}"
    if other := memory.holder_of(address):
        place += f"; that is {other.describe(address)}"
    return "view-gap" if is_gap else "tensor-overrun", footprint.lanes[run], place


def _is_own(reach: Reach, region: Region, base: int, footprint: Footprint) -> bool:
    """Whether an access that lies in a region is plainly within its tensor's bounds."""
    bounds, start = reach
    if bounds.argument:
        return bounds.argument == region.name
    lowest, highest = (int(start.min()), int(start.max())) if start.ndim else (int(start),) * 2
    if region.address <= lowest and highest < region.end:
        return True
    return highest + bounds.low <= base and base + footprint.span <= lowest + bounds.high


def _in_any(regions: list[Region], addresses: Any) -> Any:
    inside = np.zeros(addresses.shape, np.bool_)
    for region in regions:
        inside |= region.holds(addresses)
    return inside


def _near_start(
    memory: GlobalMemory, reach: Reach, footprint: Footprint, addresses: Any
) -> tuple[Region, Any] | None:
    """Find a lane that leaves both its layout and the regions that its tensor starts in.

    Returns one of those regions, and which bytes are inside.
    """
    bounds = reach.bounds
    starts = np.array([[in_lane(reach.start, lane)] for lane in footprint.lanes], np.uint64)
    starts = starts.view(np.int64)
    inside = (starts + bounds.low <= addresses) & (addresses < starts + bounds.high)
    if inside.all():
        return None
    for region in memory.overlapping(int(starts.min()), int(starts.max()) + 1):
        inside |= region.holds(starts) & region.holds(addresses)
    for run in np.flatnonzero(~inside.all(axis=1)).tolist():
        if own := memory.holder_of(int(starts[run, 0])):
            inside[:run] = True
            return own, inside
    return None
