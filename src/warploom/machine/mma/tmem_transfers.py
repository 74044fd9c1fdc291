"""Loads and stores between a warp's registers and its quarter of tensor memory."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...hw.warp import WARP_SIZE
from ..checks.undefined import Source
from ..lanes import LANE_IDS, Lanes
from .tensor_memory import BAND, COLUMNS, LANES, QUARTER, Patch, split_address

if TYPE_CHECKING:
    from ..warp import Warp


class Fragments(NamedTuple):
    """Where a warp's registers lie in tensor memory, counted from the instruction's address.

    `index` has a row for each register and a column for each thread. It counts words or, if the
    registers are `packed`, half words, two to a register. `runs` are the starts of `width` columns.
    """

    index: Any
    packed: bool
    lanes: int
    runs: tuple[int, ...]
    width: int

    def cells(self, words: Any, start: int) -> Any:
        """Return the data or shadow bits from the word `start` on, as `index` counts them."""
        flat = words.reshape(-1)[start:]
        return flat.view(np.uint16) if self.packed else flat


@cache
def fragments_of(shape: str, count: int, packed: bool, half_offset: int | None) -> Fragments:
    """Return the places of `count` registers in a shape such as "16x256b"."""
    thread, register = LANE_IDS, np.arange(count)[:, None]
    lane, column = {
        "32x32b": (thread, register),
        "16x32bx2": (thread % 16, register),
        "16x64b": (thread // 4 + thread % 2 * 8, thread // 2 % 2 + register * 2),
        "16x128b": (thread // 4 + register % 2 * 8, thread % 4 + register // 2 * 4),
        "16x256b": (
            thread // 4 + register // 2 % 2 * 8,
            thread % 4 * 2 + register % 2 + register // 4 * 8,
        ),
    }[shape]
    step = 2 if packed else 1  # The columns that a register takes.
    index = lane * COLUMNS + column * step + thread // 16 * (half_offset or 0)
    if packed:
        index = 2 * np.stack([index, index + 1], axis=-1).reshape(count, -1)
    runs = (0, half_offset) if half_offset else (0,)
    return Fragments(index, packed, int(lane.max()) + 1, runs, (int(column.max()) + 1) * step)


def load(warp: Warp, fragments: Fragments, address: int) -> Any:
    """Return a row of 32 words for each register."""
    memory, start = warp.block.tensor_memory, _locate(warp, fragments, address, False)
    contents = memory.shadow if warp.moves_shadow else memory.data
    if warp.device.check and not warp.moves_shadow:
        shadow = fragments.cells(memory.shadow, start).take(fragments.index)
        if np.count_nonzero(shadow):
            first = start + int(fragments.index[shadow != 0][0]) // (2 if fragments.packed else 1)
            place = memory.describe_undefined(*divmod(first, COLUMNS))
            warp.has_read_undefined, warp.undefined_source = True, Source(warp.site, place)
    return fragments.cells(contents, start).take(fragments.index).view(np.uint32)


def store(warp: Warp, fragments: Fragments, address: int, registers: Sequence[Lanes]) -> None:
    """Write a word of each thread for each register."""
    memory, start = warp.block.tensor_memory, _locate(warp, fragments, address, True)
    words = np.empty((len(registers), WARP_SIZE), registers[0].dtype)
    for row, register in zip(words, registers):
        row[:] = register
    cells = fragments.cells(memory.shadow if warp.moves_shadow else memory.data, start)
    cells[fragments.index] = words.view(cells.dtype)
    if not warp.moves_shadow:
        fragments.cells(memory.shadow, start)[fragments.index] = 0


def _locate(warp: Warp, fragments: Fragments, address: int, writes: bool) -> int:
    """Check an access, and return the number of its first word."""
    lane, column = split_address(address)
    if lane % fragments.lanes:
        warp.fail("misaligned", f"starts at lane {lane}, not at a multiple of {fragments.lanes}")
    own = warp.agent.index * QUARTER % LANES
    # The hardware takes the quarter from the warp, and NVIDIA's kernels often leave it at 0.
    if lane - lane % QUARTER not in (0, own):
        fault = f"names lane {lane}, but this warp can reach only lanes {own}-{own + QUARTER - 1}"
        warp.report("tmem-lanes", fault, "a warp's lanes start at 32 * (its index in the CTA % 4)")
    lane = own + lane % QUARTER
    bands = tuple(range(lane // BAND, (lane + fragments.lanes) // BAND))
    if not warp.moves_shadow:
        for run in fragments.runs:
            patch = Patch(bands, column + run, fragments.width)
            warp.block.tensor_memory.start_transfer(warp, patch, writes)
    return lane * COLUMNS + column
