"""Loads, stores and atomics: finding their memory, checking them, and doing them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from ...hw.spaces import RANK_SHIFT, SHARED_WINDOW, Space
from ...hw.warp import FULL_MASK, WARP_SIZE
from ..checks import overruns, races
from ..checks.clocks import NOTHING, Clock, Release, Row, merge_exports
from ..checks.footprint import Footprint, footprint_of
from ..checks.history import DEVICE, SCOPE_LEVELS, WEAK, Access
from ..checks.undefined import Source
from ..lanes import Bytes, Lanes, first_lane, flags_of, in_lane, lanes_in, mask_of
from .global_memory import Region
from .shared_memory import UNDEFINED, SharedMemory

if TYPE_CHECKING:
    from ..warp import Warp

Store: TypeAlias = Region | SharedMemory
# The part of an access that lies in one store: the store, its lowest address, and its shape.
Place: TypeAlias = tuple[Store, int, Footprint]


def find_store(
    warp: Warp, space: Space, start: int, size: int, writing: bool
) -> tuple[Store | None, int]:
    """Return the store that holds a range of `space`, if any, and the range's address in it."""
    if space is Space.GLOBAL or (space is Space.GENERIC and not _is_shared(start)):
        return warp.device.memory.find(start, start + size, writing), start
    if space is Space.SHARED:
        shared = warp.block.shared
    else:
        start -= SHARED_WINDOW if space is Space.GENERIC else 0
        blocks = warp.block.cluster.blocks
        if not 0 <= start >> RANK_SHIFT < len(blocks):
            return None, start
        shared = blocks[start >> RANK_SHIFT].shared
    return (shared if shared.address <= start <= shared.end - size else None), start


def _is_shared(generic: int) -> bool:
    return generic >> 32 == SHARED_WINDOW >> 32


def refuse(warp: Warp, space: Space, start: int, size: int, writing: bool, lanes: int) -> NoReturn:
    """Report a range that lies in no store."""
    verb = "writes" if writing else "reads"
    if space is Space.GLOBAL or (space is Space.GENERIC and not _is_shared(start)):
        rule, target = warp.device.memory.explain_fault(start, size)
        hint = (
            "pass an array that can be written"
            if rule == "read-only"
            else "guard it with an `if` or a predicate; a tile that doesn't divide the tensor "
            "hangs over its edge, and a negative index doesn't count from the end"
        )
        warp.fail(rule, f"{verb} {target}", hint, lanes)
    start &= (1 << 32) - 1
    blocks, rank = warp.block.cluster.blocks, start >> RANK_SHIFT
    if rank < len(blocks) and (space is not Space.SHARED or blocks[rank] is warp.block):
        shared = blocks[rank].shared
        offset = start - shared.address
        fault = f"{verb} {size} bytes at byte {offset} of a shared memory of {len(shared.data)}"
        warp.fail("out-of-bounds", fault, "check the index, and the launch's smem size", lanes)
    owner = "this CTA" if space is Space.SHARED else f"any of the cluster's {len(blocks)} CTAs"
    fault = f"{verb} address {start:#x}, which is not in the shared memory of {owner}"
    warp.fail(
        "out-of-bounds",
        fault,
        ("a peer's memory needs a shared::cluster access" if rank < len(blocks) else ""),
        lanes,
    )


def require_alignment(warp: Warp, store: Store, address: int, alignment: int, lanes: int) -> None:
    """Report an address that is not a multiple of `alignment`."""
    if address % alignment:
        fault = (
            f"needs an address that is a multiple of {alignment}, but {store.describe(address)} "
            f"lies {address % alignment} bytes past one"
        )
        warp.fail("misaligned", fault, "use a narrower access, or align the data", lanes)


def require_store(
    warp: Warp, space: Space, address: int, size: int, writing: bool, alignment: int
) -> Store:
    """Return the store that holds an aligned range, or report that none does."""
    store, _ = find_store(warp, space, address, size, writing)
    if store is None:
        refuse(warp, space, address, size, writing, warp.mask)
    require_alignment(warp, store, address, alignment, warp.mask)
    return store


def locate(
    warp: Warp,
    space: Space,
    address: Lanes,
    size: int,
    writing: bool,
    alignment: int = 0,
    is_signalled: bool = False,
) -> list[Place]:
    """Return where the active lanes' accesses lie, having checked bounds and alignment.

    One that `is_signalled` on an mbarrier is over when that phase is, not when the warp goes on.
    """
    lowest, footprint = footprint_of(address, warp.mask, size)
    store, base = find_store(warp, space, lowest, footprint.span, writing)
    if store is not None and not alignment and footprint.is_aligned and not base % size:
        places = [(store, base, footprint)]
    else:
        places = _locate_lanes(warp, space, address, size, writing, alignment or size)
    if (
        space is not Space.GLOBAL
        and space is not Space.SHARED
        and not (is_signalled or warp.moves_shadow)
    ):
        for store, _, _ in places:
            if isinstance(store, SharedMemory) and store.block is not warp.block:
                store.block.remote_accesses.record(warp)
    if warp.device.check and not warp.moves_shadow:
        for store, base, footprint in places:
            if writing or isinstance(store, Region):  # `read` follows what a shared load takes.
                overruns.check(warp, store, base, footprint, writing)
    if (traffic := warp.device.traffic) and not warp.moves_shadow:
        for store, base, footprint in places:
            traffic.count(warp.site.location, isinstance(store, SharedMemory), base, footprint)
    return places


def _locate_lanes(
    warp: Warp, space: Space, address: Lanes, size: int, writing: bool, alignment: int
) -> list[Place]:
    masks: dict[tuple[Store, int], int] = {}
    for lane in lanes_in(warp.mask):
        start = in_lane(address, lane)
        store, base = find_store(warp, space, start, size, writing)
        if store is None:
            refuse(warp, space, start, size, writing, 1 << lane)
        require_alignment(warp, store, base, alignment, 1 << lane)
        masks[store, base - start] = masks.get((store, base - start), 0) | 1 << lane
    places = []
    for (store, shift), mask in masks.items():
        lowest, footprint = footprint_of(address, mask, size)
        places.append((store, lowest + shift, footprint))
    return places


def gather(contents: Bytes, offset: int, footprint: Footprint) -> Bytes:
    """Return a row of bytes for each lane."""
    rows: Bytes = contents[offset:].take(footprint.index)
    return rows


def scatter(contents: Bytes, offset: int, footprint: Footprint, rows: Bytes | int) -> None:
    """Write the rows of the footprint's lanes, or one byte over all of them."""
    if footprint.mask == FULL_MASK:
        contents[offset:][footprint.index] = rows
    else:
        active = flags_of(footprint.mask)
        contents[offset:][footprint.index[active]] = rows if isinstance(rows, int) else rows[active]


def _merge(rows: Bytes | None, part: Bytes, footprint: Footprint) -> Bytes:
    return part if rows is None else np.where(flags_of(footprint.mask)[:, None], part, rows)


def _read_shadow(places: list[Place], size: int) -> Bytes:
    rows = np.zeros((WARP_SIZE, size), np.uint8)
    for store, base, footprint in places:
        if isinstance(store, SharedMemory):
            rows = _merge(rows, gather(store.shadow, base - store.address, footprint), footprint)
    return rows


def _note_undefined(warp: Warp, store: SharedMemory, base: int, footprint: Footprint) -> bool:
    shadow = gather(store.shadow, base - store.address, footprint)
    if not np.count_nonzero(shadow):
        return False
    address = base + int(footprint.index[shadow != 0][0])
    known = store.origins.at(address - store.address)
    warp.undefined_source = known or Source(warp.site, store.describe(address))
    return True


def _spoil_overrun(warp: Warp, place: Place, rows: Bytes) -> None:
    """Make undefined the bytes that a load took from outside its tensor's shared buffer.

    They become NaNs, like uninitialised ones, so that they can be followed through an MMA.
    """
    store, base, footprint = place
    if not warp.reads or not isinstance(store, SharedMemory):
        return
    overrun = overruns.in_shared(warp, warp.reads, store, base, footprint)
    if overrun is None:
        return
    if warp.moves_shadow or "buffer-overrun" not in warp.device.options.allow:
        lanes = list(footprint.lanes)
        rows[lanes] = np.where(overrun.bytes, UNDEFINED, rows[lanes])
    warp.has_read_undefined = True
    warp.undefined_source = Source(warp.site, overrun.place, "buffer-overrun")


def _record(warp: Warp, place: Place, writes: bool, scope: int, rows: Bytes | None = None) -> None:
    store, base, footprint = place
    access = Access(warp.agent, warp.order.time, warp.site, base, footprint, writes, scope)
    if rows is None:
        races.check(warp, store, access)
    else:
        races.check(warp, store, access, lambda: _unchanged(place, rows))


def _unchanged(place: Place, rows: Bytes) -> int:
    """The lanes whose rows are what memory holds."""
    store, base, footprint = place
    return mask_of((gather(store.data, base - store.address, footprint) == rows).all(axis=1))


def read(
    warp: Warp, space: Space, address: Lanes, size: int, order: str, scope: str | None
) -> Bytes:
    """See `Warp.read`."""
    places = locate(warp, space, address, size, False)
    if warp.moves_shadow:
        shadow = _read_shadow(places, size)
        for place in places:
            _spoil_overrun(warp, place, shadow)
        return shadow
    rows = None
    for place in places:
        store, base, footprint = place
        rows = _merge(rows, gather(store.data, base - store.address, footprint), footprint)
        if warp.device.check:
            if order == "weak":
                _record(warp, place, False, WEAK)
            else:
                _acquire(warp, place, order == "acquire")
                _record(warp, place, False, SCOPE_LEVELS[scope])
            if isinstance(store, SharedMemory) and _note_undefined(warp, store, base, footprint):
                warp.has_read_undefined = True
            _spoil_overrun(warp, place, rows)
    assert rows is not None
    return rows


def write(
    warp: Warp, space: Space, address: Lanes, rows: Bytes, order: str, scope: str | None
) -> None:
    """See `Warp.write`."""
    for place in locate(warp, space, address, rows.shape[1], True):
        store, base, footprint = place
        if warp.moves_shadow:
            write_shadow(warp, place, rows)
            continue
        if warp.device.check:
            _record(warp, place, True, WEAK if order == "weak" else SCOPE_LEVELS[scope], rows)
        scatter(store.data, base - store.address, footprint, rows)
        if warp.device.check:
            if isinstance(store, SharedMemory):
                scatter(store.shadow, base - store.address, footprint, 0)
            if order != "weak":
                _release(warp, place, order == "release", SCOPE_LEVELS[scope])
            elif footprint.repeats and (lost := footprint.mask & ~_unchanged(place, rows)):
                _report_collision(warp, place, first_lane(lost))
    warp.device.changed()


def write_shadow(warp: Warp, place: Place, shadow: Bytes) -> None:
    """Mark the bits of a store that are undefined. Global memory takes none."""
    store, base, footprint = place
    assert warp.undefined_source is not None
    if isinstance(store, SharedMemory):
        offset = base - store.address
        scatter(store.shadow, offset, footprint, shadow)
        undefined = footprint.index[(shadow != 0) & flags_of(footprint.mask)[:, None]]
        store.origins.note(warp.undefined_source, (undefined + offset).tolist())
    elif lanes := footprint.mask & mask_of(shadow.any(axis=1)):
        lane = first_lane(lanes)
        target = store.describe(base + int(footprint.index[lane][shadow[lane] != 0][0]))
        warp.undefined_source.report(warp, f"writes {{}} to {target}", 1 << lane)


def _report_collision(warp: Warp, place: Place, lane: int) -> None:
    store, base, footprint = place
    start = int(footprint.index[lane, 0])
    lanes = sum(1 << each for each, at in zip(footprint.lanes, footprint.starts) if at == start)
    fault = f"writes different values to {store.describe(base + start)} from several lanes at once"
    warp.report("data-race", fault, "give each lane its own address, or use an atomic", lanes)


def update(
    warp: Warp,
    space: Space,
    address: Lanes,
    size: int,
    change: Callable[[Bytes, Any, bool], Any],
    order: str,
    scope: str,
    reads: bool,
) -> Bytes:
    """See `Warp.update`."""
    places = locate(warp, space, address, size, True)
    if warp.moves_shadow:
        return _read_shadow(places, size)
    found = np.zeros((WARP_SIZE, size), np.uint8)
    for place in places:
        store, base, footprint = place
        is_shared, undefined = isinstance(store, SharedMemory), None
        if warp.device.check:
            if reads:
                _acquire(warp, place, order in ("acquire", "acq_rel"))
            _record(warp, place, True, SCOPE_LEVELS[scope])
            _release(warp, place, order in ("release", "acq_rel"), SCOPE_LEVELS[scope])
            if reads and footprint.repeats and order == "acq_rel":
                _acquire(warp, place, True)
            if isinstance(store, SharedMemory) and _note_undefined(warp, store, base, footprint):
                warp.has_read_undefined, undefined = True, store.shadow
        for lanes in _turns(footprint):
            index = footprint.index[lanes] + (base - store.address)
            old = found[lanes] = store.data[index]
            new = np.ascontiguousarray(change(old, lanes, is_shared)).view(np.uint8)
            if new.tobytes() != old.tobytes():
                store.data[index] = new
                warp.device.changed()
            if undefined is not None and change(~old, lanes, True).tobytes() == new.tobytes():
                undefined[index] = 0  # An exchange does not depend on what it found.
    return found


def _turns(footprint: Footprint) -> list[list[int]]:
    """Divide the lanes so that those with the same address go one after another."""
    turns: list[list[int]] = []
    taken: dict[int, int] = {}
    for lane, start in zip(footprint.lanes, footprint.starts):
        turn = taken[start] = taken.get(start, -1) + 1
        if turn == len(turns):
            turns.append([])
        turns[turn].append(lane)
    return turns


def _by_address(place: Place) -> dict[int, int]:
    _, base, footprint = place
    masks: dict[int, int] = {}
    for lane, start in zip(footprint.lanes, footprint.starts):
        masks[base + start] = masks.get(base + start, 0) | 1 << lane
    return masks


def _release(warp: Warp, place: Place, is_release: bool, scope: int) -> None:
    """Leave at each address what a strong write passes on to those who read it."""
    if not is_release and all(clock.relaxed is NOTHING for _, clock in warp.order.views):
        return
    near, far = warp.block.cluster.released, warp.device.released
    for address, lanes in _by_address(place).items():
        clock = Release().add(warp.order, lanes, not is_release).clock()
        near[address] = near.get(address, NOTHING).join(clock)
        if scope == DEVICE and isinstance(place[0], Region):
            row = Row.ORDER if is_release else Row.DEVICE_FENCE
            exports = clock.exports(warp.agent.origin, row)
            far[address] = merge_exports(far.get(address, {}), exports)


def _acquire(warp: Warp, place: Place, is_acquire: bool) -> None:
    """Take what has been released at each address; after a relaxed read, at the next fence."""
    near, far = warp.block.cluster.released, warp.device.released
    if not (near or far):
        return
    for address, lanes in _by_address(place).items():
        clock = near.get(address, NOTHING)
        if exports := far.get(address):
            clock = clock.join(Clock(None, exports, {}))
        if is_acquire:
            warp.order.acquire(lanes, clock)
        else:
            warp.block.observed = warp.block.observed.join(clock)
