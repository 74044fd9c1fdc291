"""The tensor memory of one CTA: who owns its columns, and which accesses to them are ordered."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...hw.warp import FULL_MASK
from ..checks import races
from ..checks.clocks import Completion
from ..checks.footprint import Footprint
from ..checks.history import BLOCK, AsyncAccess, History
from ..checks.reports import Site
from ..waiting import Wait, Waiting

if TYPE_CHECKING:
    from ..block import Block
    from ..warp import Warp

LANES, COLUMNS = 128, 512
QUARTER = 32  # The lanes that one warp can reach.
BAND = 16  # The fewest lanes that an instruction accesses, and so the grain of the history.
ALL_BANDS = tuple(range(LANES // BAND))
UNDEFINED_WORD = 0xFFFFFFFF
ALLOCATION_SIZES = (32, 64, 128, 256, 512)

_IN_PAIRS = "one warp in each CTA of the pair must allocate and free the same columns, in step"
_TOO_EARLY = (
    "the load comes too early: nothing had written what it loads; commit the work "
    "(tcgen05.commit), and wait for the phase of that mbarrier before the load"
)


class Patch(NamedTuple):
    """`width` columns from `column` on, in some bands of lanes."""

    bands: tuple[int, ...]
    column: int
    width: int

    @property
    def columns(self) -> slice:
        return slice(self.column, self.column + self.width)

    def __str__(self) -> str:
        return f"columns {self.column}-{self.column + self.width - 1}"


class _Step(NamedTuple):
    """An allocation, or the freeing of one."""

    site: Site
    who: str
    column: int
    width: int

    def show(self) -> str:
        return self.site.show(f"of {self.width} columns at column {self.column}, in {self.who}")


def split_address(address: int) -> tuple[int, int]:
    """Return the lane and the column."""
    return divmod(address, 1 << 16)


def _bits(column: int, width: int) -> int:
    return (1 << width) - 1 << column


@lru_cache(maxsize=1024)
def _footprint(bands: tuple[int, ...], width: int, lane: int) -> Footprint:
    return Footprint([lane] * len(bands), [(band - bands[0]) * COLUMNS for band in bands], width)


class TensorMemory:
    """Words by lane and column, with `shadow` set at their undefined bits.

    Each CTA has all 512 columns to itself. Where CTAs could share an SM, every other cluster
    allocates from the top, so that a kernel which takes its address to be 0 is found out.
    """

    def __init__(self, block: Block) -> None:
        self.block = block
        self.data: Any = np.full((LANES, COLUMNS), UNDEFINED_WORD, np.uint32)
        self.shadow: Any = self.data.copy()
        self._history = History()
        self._owned = 0  # A bit for each column.
        self._written = [0] * len(ALL_BANDS)  # The same, for each band, since their allocation.
        self._allocations: dict[int, _Step] = {}
        self._freed: list[_Step] = []
        self._steps: list[_Step] = []
        self._smallest = COLUMNS
        self._relinquished = ""
        self._queue: list[Any] = []
        self._unwaited: dict[tuple[Warp, bool], list[AsyncAccess]] = {}

    def describe(self, address: int) -> str:
        """Name a place by the address that the history has for it."""
        band, column = divmod(address, COLUMNS)
        owner = f" of block {self.block.index}" if len(self.block.cluster.blocks) > 1 else ""
        lanes = f"lanes {band * BAND}-{band * BAND + BAND - 1}"
        return f"column {column}, {lanes}, of the tensor memory{owner}"

    def describe_undefined(self, lane: int, column: int) -> str:
        """Name a word that has undefined bits, and say so if they were put there."""
        place = self.describe(lane // BAND * COLUMNS + column)
        if self._written[lane // BAND] >> column & 1:
            place += ", which was written in part, or from uninitialised operands or scales"
        return place

    def allocate(self, warp: Warp, width: int, cta_group: int) -> Waiting[int]:
        """Return the address of `width` columns, once they are free."""
        blocks = self.block.group(warp, cta_group)
        if width not in ALLOCATION_SIZES:
            warp.fail("invalid-operand", f"needs a power of two from 32 to 512, not {width}")
        if self._relinquished:
            fault = "comes after the CTA has given up its right to allocate"
            hint = "relinquish the permit after the last allocation"
            warp.report("tmem-allocation", fault, hint, also=self._relinquished)
        if width > self._smallest:
            fault = f"asks for {width} columns, which is more than the {self._smallest} before"
            warp.report("tmem-allocation", fault, "allocate the largest first")
        self._smallest = width
        is_second = warp.device.blocks_per_multiprocessor > 1 and self.block.cluster.number % 2
        starts = range(0, COLUMNS, width)[:: -1 if is_second else 1]
        while not (free := [at for at in starts if not self._owned & _bits(at, width)]):
            yield Wait(
                self._queue,
                lambda: f"waits for {width} columns, with {self._owned.bit_count()} of 512 taken",
                "allocate in one warp only, and free the memory before allocating again",
            )
        step = self._allocations[free[0]] = _Step(warp.site, str(warp.agent), free[0], width)
        self._owned |= _bits(step.column, width)
        self._written = [bits & ~_bits(step.column, width) for bits in self._written]
        for words in (self.data, self.shadow):
            words[:, step.column : step.column + width] = UNDEFINED_WORD
        yield from self._meet(warp, blocks, step)
        return step.column

    def free(self, warp: Warp, address: int, width: int, cta_group: int) -> Waiting[None]:
        """Give back an allocation, which nothing may still be using."""
        blocks = self.block.group(warp, cta_group)
        step = _Step(warp.site, str(warp.agent), address, width)
        held = self._allocations.get(address)
        if held is None or held.width != width:
            fault = f"frees {width} columns at {address:#x}, which is not an allocation"
            hint = "free each allocation once, from one warp, with its own address and size"
            others = [held] if held else [*self._allocations.values()] or self._freed[::-1]
            warp.report("tmem-allocation", fault, hint, also=others[0].show() if others else "")
        else:
            if access := self.start(warp, Patch(ALL_BANDS, address, width), True):
                access.waits.append((FULL_MASK, warp.order.time))
            del self._allocations[address]
            self._owned &= ~_bits(address, width)
            self._freed.append(step)
        yield from self._meet(warp, blocks, step)

    def _meet(self, warp: Warp, blocks: list[Block], step: _Step) -> Waiting[None]:
        """Wait for the peer to take the same step. The hardware may, and so this orders nothing."""
        self._steps.append(step)
        count = len(self._steps)
        for block in blocks:
            warp.device.scheduler.wake(block.tensor_memory._queue)
        for peer in [block for block in blocks if block is not self.block]:

            def explain(peer: Block = peer) -> str:
                state = "has not come" if peer.live_warps else "has exited"
                return f"waits for its peer, block {peer.index}, which {state}"

            while len(peer.tensor_memory._steps) < count:
                yield Wait(self._queue, explain, _IN_PAIRS)
            other = peer.tensor_memory._steps[count - 1]
            if (other.site.name, *other[2:]) != (step.site.name, *step[2:]):
                fault = f"of {step.width} columns at column {step.column} differs from its peer's"
                warp.report("tmem-allocation", fault, _IN_PAIRS, also=other.show())

    def relinquish(self, warp: Warp, cta_group: int) -> None:
        self.block.group(warp, cta_group)
        self._relinquished = warp.site.show(f"in {warp.agent}")

    def close(self) -> None:
        """Report what the CTA, which is exiting, has not freed."""
        for step in self._allocations.values():
            summary = f"block {self.block.index} exits with {step.width} columns of tensor memory"
            hint = "free them (tcgen05.dealloc) on every path, after the last warp has read them"
            reporter = self.block.device.reporter
            reporter.report("tmem-leak", step.site, f"{summary} allocated", [step.show()], hint)

    def require_written(self, warp: Warp, patch: Patch) -> None:
        """Report an MMA that adds to what nothing has written since it was allocated."""
        bits = _bits(patch.column, patch.width)
        for band in patch.bands:
            if fresh := bits & self._owned & ~self._written[band]:
                place = self.describe(band * COLUMNS + (fresh & -fresh).bit_length() - 1)
                hint = "a tile's first MMA must not accumulate"
                warp.report("uninitialised", f"adds to {place}, which is uninitialised", hint)

    def start(
        self, warp: Warp, patch: Patch, writes: bool, signal: Completion | None = None
    ) -> AsyncAccess | None:
        """Check and record an access. The tensor cores' own have a `signal`, which ends them."""
        self._check_columns(warp, patch, "writes" if writes else "reads")
        if not warp.device.check:
            return None
        footprint = _footprint(patch.bands, patch.width, warp.first_lane)
        base = patch.bands[0] * COLUMNS + patch.column
        access = races.async_access(warp, base, footprint, writes, is_proxied=False)
        if signal:
            access.signals.append((FULL_MASK, signal))
        for prior in self._history.visit(access, BLOCK):
            self._judge(warp, prior, access)
        for band in patch.bands if writes else ():
            self._written[band] |= _bits(patch.column, patch.width)
        return access

    def start_transfer(self, warp: Warp, patch: Patch, writes: bool) -> None:
        """As `start`, for a load or a store, which ends when its warp waits."""
        if access := self.start(warp, patch, writes):
            self._unwaited.setdefault((warp, writes), []).append(access)

    def wait(self, warp: Warp, writes: bool) -> None:
        """End the warp's loads, or its stores."""
        for access in self._unwaited.pop((warp, writes), ()):
            access.waits.append((FULL_MASK, warp.order.time))

    def _check_columns(self, warp: Warp, patch: Patch, verb: str) -> None:
        if not 0 <= patch.column <= COLUMNS - patch.width:
            fault = f"{verb} {patch} of a tensor memory of {COLUMNS}"
            warp.fail("out-of-bounds", fault, "an address is the lane times 2^16, plus the column")
        if strays := _bits(patch.column, patch.width) & ~self._owned:
            column = (strays & -strays).bit_length() - 1
            freed = [step for step in self._freed if 0 <= column - step.column < step.width]
            steps = freed or [*self._allocations.values()]
            place = self.describe(patch.bands[0] * COLUMNS + column)
            warp.report(
                "tmem-unallocated",
                f"{verb} {place}, which {'has been freed' if freed else 'is not allocated'}",
                "free it after every warp has finished with it"
                if freed
                else "start from the address that tcgen05.alloc wrote, and allocate enough columns",
                also=steps[-1].show() if steps else "",
            )

    def _judge(self, warp: Warp, prior: Any, access: AsyncAccess) -> None:
        order, lanes, hint = warp.order, access.footprint.mask, ""
        if prior.signals and access.signals:
            # The tensor cores work in order, so it is enough that the issues are ordered.
            if not order.ignorant(lanes, prior.agent, prior.footprint.mask, prior.time):
                return
            hint = "every thread that runs it issues one: elect one, or put a barrier between them"
            if prior.agent.block != warp.agent.block:
                hint = "one thread issues it for the whole pair: let only the even CTA do so"
        elif prior.agent is warp.agent and not prior.signals and warp.site.name == "tcgen05.st":
            return
        if clash := races.find_clash(order, prior, access, lanes):
            band, column = divmod(clash.address, COLUMNS)
            if prior.site.name.startswith("tcgen05.ld") and not self._written[band] >> column & 1:
                hint = _TOO_EARLY if access.signals else ""
            races.report_race(warp, self, prior, access, clash, hint)
