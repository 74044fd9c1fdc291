"""The WGMMAs of a warpgroup: matching them across its four warps, and finishing them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...hw.warp import FULL_MASK, WARPGROUP_WARPS
from ...ir import Registers
from ..checks import races
from ..checks.clocks import Completion
from ..checks.history import Access
from ..checks.reports import Site
from ..lanes import spell_numbers
from ..memory.shared_memory import UNDEFINED
from ..registers import Use, word_bytes
from ..waiting import Wait, Waiting
from .descriptors import MatrixOperand, Placement, locate_operand

if TYPE_CHECKING:
    from ..warp import Warp

_ROWS = 16  # Of A and D, for each warp.
_TOGETHER = "all four warps of a warpgroup must run the same WGMMAs"


class Arithmetic(NamedTuple):
    """The arithmetic of a WGMMA of width `n`, for one warp's rows.

    The places say where in the flattened rows each lane's elements of A and of D lie.
    `multiply(a, b, d)` takes the raw rows of A and columns of B, and D or None.
    """

    n: int
    d_dtype: np.dtype[Any]
    a_places: Any
    d_places: Any
    multiply: Callable[[Any, Any, Any], Any]


class _Share:
    """One warp's part of a multiplication."""

    def __init__(
        self,
        warp: Warp,
        arithmetic: Arithmetic,
        a: Registers | Placement,
        b: Placement,
        d: Registers,
        accumulates: bool,
    ) -> None:
        self.shared = warp.block.shared
        self.check = warp.device.check
        self.arithmetic = arithmetic
        self.a, self.b, self.d = a, b, d
        self.accumulates = accumulates
        self.accumulator = warp.registers[d.array]
        self.fragment = warp.registers[a.array] if isinstance(a, Registers) else None
        self.uses = [(self.accumulator, Use(word_bytes(d.offsets), True, arithmetic.n, warp.site))]
        if self.fragment and isinstance(a, Registers):
            self.uses.append((self.fragment, Use(word_bytes(a.offsets), False, 0, warp.site)))

    def _inputs(self, shadow: bool) -> tuple[Any, Any]:
        """The rows of A and the columns of B, or their shadow bits."""
        memory = self.shared.shadow if shadow else self.shared.data
        b = self.b.gather(memory)
        if isinstance(self.a, Placement):
            return self.a.gather(memory), b
        assert self.fragment is not None
        places = self.arithmetic.a_places
        words = (
            self.fragment.shadow_of(self.a.offsets)
            if shadow
            else self.fragment.words(self.a.offsets)
        )
        return _rows(words.view(f"u{16 // places.shape[1]}"), places), b

    def finish(self) -> None:
        arithmetic, accumulator, offsets = self.arithmetic, self.accumulator, self.d.offsets
        old = None
        if self.accumulates:
            old = _rows(accumulator.words(offsets).view(arithmetic.d_dtype), arithmetic.d_places)
        new = arithmetic.multiply(*self._inputs(False), old).take(arithmetic.d_places)
        accumulator.set_words(offsets, new, self._shadow() if self.check else None)

    def _shadow(self) -> Any:
        """An element of D is undefined if its row of A or its column of B has anything that is."""
        a, b = self._inputs(True)
        kept = self.accumulates and self.accumulator.doubtful & self.uses[0][1].bytes
        if not (kept or np.count_nonzero(a) or np.count_nonzero(b)):
            return None
        flags = (a.any(axis=1)[:, None] | b.any(axis=1)).take(self.arithmetic.d_places)
        shadow = np.repeat(flags * np.uint8(UNDEFINED), self.arithmetic.d_dtype.itemsize, axis=1)
        return shadow.view(np.uint32) | (self.accumulator.shadow_of(self.d.offsets) if kept else 0)


def _rows(fragments: Any, places: Any) -> Any:
    rows = np.empty(places.size, fragments.dtype)
    rows[places] = fragments
    return rows.reshape(_ROWS, -1)


@dataclass(eq=False)
class _Multiplication:
    """One WGMMA. It is done, for all four warps, when the first of them has waited for it."""

    site: Site
    operands: tuple[object, ...]
    shares: dict[Warp, _Share] = field(default_factory=dict)
    completion: Completion = field(default_factory=Completion)
    conflicts: dict[object, dict[Access, None]] = field(default_factory=dict)
    is_done: bool = False

    def finish(self) -> None:
        if not self.is_done:
            self.is_done = True
            for share in self.shares.values():
                share.finish()


@dataclass(eq=False)
class _Progress:
    """How far one warp has come."""

    issued: int = 0
    has_fenced: bool = False
    open: list[_Multiplication] = field(default_factory=list)
    groups: deque[list[_Multiplication]] = field(default_factory=deque)


class Warpgroup:
    """Matches the WGMMAs of its warps by their order."""

    def __init__(self, warps: list[Warp]) -> None:
        self.warps = warps
        self._progress = {warp: _Progress() for warp in warps}
        self._gathering: dict[int, _Multiplication] = {}  # Those that some warp has yet to issue.
        self._queue: list[Any] = []

    def fence(self, warp: Warp) -> None:
        self._progress[warp].has_fenced = True
        for array in warp.registers.values():
            array.unfenced = 0

    def multiply(
        self,
        warp: Warp,
        arithmetic: Arithmetic,
        a: Registers | MatrixOperand,
        b: MatrixOperand,
        d: Registers,
        accumulates: bool,
    ) -> None:
        """Issue this warp's share of a WGMMA."""
        if len(self.warps) < WARPGROUP_WARPS:
            fault = f"needs 128 threads, but the CTA's last warpgroup has {len(self.warps)} warps"
            warp.fail("partial-warpgroup", fault)
        progress = self._progress[warp]
        operands = (arithmetic.n, a if isinstance(a, MatrixOperand) else None, b)
        whole = self._gathering.setdefault(progress.issued, _Multiplication(warp.site, operands))
        if whole.operands != operands:
            other = whole.site.show(f"in {next(iter(whole.shares)).agent}")
            fault = "has other descriptors or another shape than in the rest of its warpgroup"
            warp.report("matrix-descriptor", fault, _TOGETHER, also=other)
        first_row = _ROWS * (warp.agent.index % WARPGROUP_WARPS)
        a_source = a if isinstance(a, Registers) else _read(warp, whole, a, first_row, _ROWS)
        b_source = _read(warp, whole, b, 0, arithmetic.n)
        share = whole.shares[warp] = _Share(warp, arithmetic, a_source, b_source, d, accumulates)
        if warp.device.check:
            _claim_registers(warp, share, progress.has_fenced)
        progress.open.append(whole)
        if len(whole.shares) == WARPGROUP_WARPS:
            del self._gathering[progress.issued]
            warp.device.scheduler.wake(self._queue)
            if warp.device.options.schedule == "early-copies":
                whole.finish()
        progress.issued += 1
        warp.device.changed()
        self.check_attendance()

    def commit(self, warp: Warp) -> None:
        progress = self._progress[warp]
        progress.groups.append(progress.open)
        progress.open = []

    def wait(self, warp: Warp, pending: int) -> Waiting[None]:
        """Finish all but this warp's newest `pending` groups."""
        groups = self._progress[warp].groups
        while len(groups) > pending:
            for whole in groups.popleft():
                while len(whole.shares) < WARPGROUP_WARPS:
                    yield Wait(self._queue, self._explain, _TOGETHER, "partial-warpgroup")
                whole.finish()
                if warp.device.check:
                    whole.completion.witness(warp.order, FULL_MASK)
                    for array, use in whole.shares[warp].uses:
                        array.uses.remove(use)

    def _explain(self) -> str:
        whole = next(iter(self._gathering.values()))
        absent = [warp.agent.index for warp in self.warps if warp not in whole.shares]
        return f"waits for the {whole.site}, which {spell_numbers('warp', absent)} did not issue"

    def check_attendance(self) -> None:
        """Refuse a WGMMA that a warp can no longer join, because it has exited."""
        gone = [warp for warp in self.warps if not warp.alive]
        for whole in self._gathering.values() if gone else ():
            if absent := [warp.agent.index for warp in gone if warp not in whole.shares]:
                who = spell_numbers("warp", absent)
                summary = f"{whole.site.name} needs its whole warpgroup, but {who} exited first"
                parts = [whole.site.show(f"in {next(iter(whole.shares)).agent}")]
                raise gone[0].device.reporter.error("partial-warpgroup", summary, parts, _TOGETHER)


def _read(
    warp: Warp, whole: _Multiplication, operand: MatrixOperand, first: int, count: int
) -> Placement:
    """Check the reading of an operand in shared memory, and return where it lies."""
    placement, shared = locate_operand(warp, operand, first, count), warp.block.shared
    base = placement.address_in(shared)
    if warp.device.check:
        access = races.async_access(warp, base, placement.footprint, False, is_proxied=True)
        access.signals.append((FULL_MASK, whole.completion))
        # All four warps read B. History holds it once, but each must know of what wrote it.
        key = (base, placement.footprint)
        if key in whole.conflicts:
            races.judge(warp, shared, access, whole.conflicts[key])
        else:
            whole.conflicts[key] = races.check(warp, shared, access)
    return placement


def _claim_registers(warp: Warp, share: _Share, has_fenced: bool) -> None:
    hint = "call warpgroup.fence() after the registers are written, and before the WGMMA"
    if not has_fenced:
        warp.report("wgmma-fence", "is the warp's first, and no wgmma.fence comes before it", hint)
    for array, use in share.uses:
        if array.unfenced & use.bytes and array.last_write:
            fault = f"uses {array}, which has been written since the last wgmma.fence"
            warp.report("wgmma-fence", fault, hint, also=array.last_write.show("wrote it last"))
        for other in array.uses:
            # Only accumulation with the same shape may follow on without a wait.
            if (overlap := other.bytes & use.bytes) and other.n != use.n:
                array.report_use(warp, (overlap & -overlap).bit_length() - 1, other)
    for array, use in share.uses:
        array.uses.append(use)
