"""Blackwell's tensor cores as a queue: single threads issue work, and commits signal its end."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...hw.spaces import Space, in_block
from ...hw.warp import FULL_MASK
from ..checks import races
from ..checks.clocks import Agent, Completion
from ..checks.reports import Site
from ..sync.mbarrier import Mbarrier
from .descriptors import MatrixOperand, Placement, locate_operand
from .formats import widened
from .tensor_memory import ALL_BANDS, LANES, QUARTER, Patch, split_address

if TYPE_CHECKING:
    from ..block import Block
    from ..warp import Warp

_LANE = np.arange(LANES)
# For each multicast of a copy, the row that each lane receives.
_SOURCE_ROWS = {
    None: _LANE,
    "warpx2::02_13": _LANE % 64,
    "warpx2::01_23": _LANE // 64 * QUARTER + _LANE % QUARTER,
    "warpx4": _LANE % QUARTER,
}


class TensorCore:
    """The work of a CTA or a pair. It is done in order, when a commit after it comes due."""

    def __init__(self) -> None:
        self._queue: deque[Callable[[], None]] = deque()
        self._finished = 0
        self._uncommitted: dict[tuple[Agent, int], Completion] = {}
        self._collected: tuple[int, Site] | None = None

    def completion(self, warp: Warp) -> Completion:
        """Return the end of what the active lane has issued since its last commit."""
        return self._uncommitted.setdefault((warp.agent, warp.mask), Completion())

    def collect(self, warp: Warp, usage: str | None, a: int) -> None:
        """Follow the A that the collector holds. A GPU may use that one, or read the one named."""
        held = self._collected
        if usage in ("use", "lastuse") and (held is None or held[0] != a):
            warp.report(
                "mma-collector",
                f"may reuse its A, but the collector holds {'another' if held else 'none'}",
                "give one MMA `fill`, and `use` only to those straight after it with the same A",
                also=held[1].show("filled it") if held else "",
            )
        if usage != "use":
            self._collected = (a, warp.site) if usage == "fill" else None

    def add(self, warp: Warp, work: Callable[[], None]) -> None:
        self._queue.append(work)
        warp.device.changed()
        if warp.device.options.schedule == "early-copies":
            self._finish(self._finished + len(self._queue))

    def commit(self, warp: Warp, barriers: list[Mbarrier]) -> None:
        """Arrive on barriers once the active lane's work is done. Any later commit implies that."""
        done = self.completion(warp)
        done.later = self._uncommitted[warp.agent, warp.mask] = Completion()
        self._queue.extend([barrier.promise_arrival(warp, done) for barrier in barriers])
        count = self._finished + len(self._queue)
        warp.device.scheduler.later(lambda: self._finish(count))

    def _finish(self, count: int) -> None:
        while self._finished < count:
            self._finished += 1
            self._queue.popleft()()


class Issue:
    """An instruction that the active lane issues to the `blocks` of its group."""

    def __init__(self, warp: Warp, cta_group: int) -> None:
        self.warp = warp
        self.blocks = warp.block.group(warp, cta_group)
        self.core = self.blocks[0].tensor_core
        self._done = self.core.completion(warp)
        for block in self.blocks:
            if block is not warp.block:
                block.remote_accesses.record(warp, self._done, is_copy=True)

    def read_shared(self, operand: MatrixOperand, rows: int) -> Placement:
        """Check the reading of a matrix in each CTA's shared memory, and return where it lies."""
        warp = self.warp
        placement = locate_operand(warp, operand, 0, rows, warp.first_lane)
        for block in self.blocks if warp.device.check else ():
            base = placement.address_in(block.shared)
            access = races.start_async(warp, block.shared, base, placement.footprint, False)
            access.signals.append((FULL_MASK, self._done))
        return placement

    def use_tmem(self, patch: Patch, writes: bool = False) -> None:
        """Check an access to each CTA's tensor memory."""
        for block in self.blocks:
            block.tensor_memory.start(self.warp, patch, writes, self._done)

    def column_of(self, what: str, address: int, lane: int = 0) -> int:
        """Return the column of an address, which must be in `lane`."""
        found, column = split_address(address)
        if found != lane:
            self.warp.fail("misaligned", f"needs {what} to start at lane {lane}, not {found}")
        return column

    def submit(self, work: Callable[[], None]) -> None:
        self.core.add(self.warp, work)


def operand_bytes(shared: Any, placement: Placement, packed_bits: int = 8) -> Any:
    """Return the bytes of each row of a matrix, in shared memory's data or shadow bits."""
    chunks = widened(placement.chunks_in(shared), packed_bits)
    return np.ascontiguousarray(placement.rows_of(chunks)).view(np.uint8)


def commit(warp: Warp, cta_group: int, address: int, mask: int | None) -> None:
    """Do `tcgen05.commit` for the active lanes; in each CTA of `mask`, if it is a multicast."""
    core = warp.block.group(warp, cta_group)[0].tensor_core
    addresses = [address]
    if mask is not None:
        addresses = [in_block(address, rank) for rank in warp.block.cluster.ranks_in(warp, mask)]
    barriers = [Mbarrier.at(warp, Space.SHARED_CLUSTER, each) for each in addresses]
    for barrier in barriers:
        barrier.check_arrivals(warp, warp.mask.bit_count())
    for _ in warp.each_lane():
        core.commit(warp, barriers)


def copy_to_tmem(
    issue: Issue, address: int, source: MatrixOperand, rows: int, multicast: str | None, bits: int
) -> None:
    """Start a copy of `rows` rows whose elements are packed in `bits` each, if that is below 8."""
    if rows == LANES // QUARTER:  # One row for each quarter, in the lane that the address names.
        lane, column = split_address(address)
        if lane >= QUARTER:
            issue.warp.fail("misaligned", f"needs a lane below {QUARTER}, not {lane}")
        lanes, order, bands = _LANE[lane::QUARTER], _LANE[:rows], ALL_BANDS[lane // 16 :: 2]
    else:
        column = issue.column_of("the destination", address)
        lanes, order, bands = _LANE, _SOURCE_ROWS[multicast], ALL_BANDS
    placement = issue.read_shared(source, rows)
    patch = Patch(bands, column, source.row_bytes // 4)
    issue.use_tmem(patch, writes=True)
    moves = [move for block in issue.blocks for move in _contents(block)]

    def copy() -> None:
        for shared, tmem in moves:
            tmem[lanes, patch.columns] = operand_bytes(shared, placement, bits).view("u4")[order]

    issue.submit(copy)


def shift(issue: Issue, address: int) -> None:
    """Start `tcgen05.shift`."""
    lane, column = split_address(address)
    if lane % QUARTER:
        issue.warp.fail("misaligned", f"needs a lane that is a multiple of {QUARTER}, not {lane}")
    if lane:
        issue.warp.fail("unsupported", f"is simulated only from lane 0, not from {lane}")
    patch = Patch(ALL_BANDS, column, 8)
    issue.use_tmem(patch, writes=True)
    memories = [tmem for block in issue.blocks for _, tmem in _contents(block)]
    issue.submit(lambda: shift_rows(memories, patch))


def shift_rows(memories: Sequence[Any], patch: Patch) -> None:
    """Move each row of a patch to the lane before it in its quarter, in some tensor memories."""
    for words in memories:
        quarters = words.reshape(-1, QUARTER, words.shape[1])[:, :, patch.columns]
        quarters[:, :-1] = quarters[:, 1:].copy()


def _contents(block: Block) -> list[tuple[Any, Any]]:
    shared, tmem = block.shared, block.tensor_memory
    return [(shared.data, tmem.data), (shared.shadow, tmem.shadow)]
