"""The barrier in shared memory whose phases end on a count of arrivals and of bytes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...hw.spaces import Space
from ..checks.clocks import NOTHING, Clock, Completion, Release, Row
from ..checks.reports import Site
from ..memory.accesses import require_store
from ..memory.shared_memory import SharedMemory
from ..waiting import Wait, Waiting

if TYPE_CHECKING:
    from ..checks.clocks import Agent
    from ..warp import Warp

_MOST = (1 << 20) - 1
# The state is kept apart; these bytes stand in memory, to show if something overwrites them.
_PLACEHOLDER = b"mbarrier"
_STUCK_HINT = (
    "compare the arrivals and bytes that are expected with those sent, and check the parity"
)


class Phase:
    """What one phase has been promised and given. `sent` counts bytes from their copy's issue."""

    def __init__(self, number: int, arrivals: int, before: Clock) -> None:
        self.number = number
        self.arrivals = self.pending = arrivals
        self.expected = self.sent = self.received = 0
        self.release = Release(before)
        self.completion = Completion()
        self.committed: list[Completion] = []  # The work that has arrived through commits.
        self.arrivers: dict[Agent, tuple[int, int]] = {}  # The lanes and time of each last one.
        self.last_arrival: tuple[Site, Agent] | None = None
        self.last_copy: tuple[Site, Agent] | None = None

    @property
    def counts(self) -> str:
        """What it has had so far, in words."""
        counts = f"{self.arrivals - self.pending} of {self.arrivals} arrivals"
        if self.expected or self.received:
            counts += f" and {self.received} of {self.expected} bytes"
        return counts


def _show(event: tuple[Site, Agent] | None) -> str:
    return event[0].show(f"in {event[1]}") if event else ""


def _follows(warp: Warp, arrivers: dict[Agent, tuple[int, int]]) -> bool:
    unordered = (warp.order.ignorant(warp.mask, agent, *when) for agent, when in arrivers.items())
    return bool(arrivers) and not any(unordered)


class Mbarrier:
    """An initialised mbarrier."""

    def __init__(self, warp: Warp, shared: SharedMemory, address: int, count: int) -> None:
        self.shared = shared
        self.address = address
        self.phase = Phase(0, count, NOTHING)
        self._count = count
        self._creation = (warp.site, warp.agent, warp.mask, warp.order.time)
        self._trusted: dict[Agent, int] = {}  # The lanes that are known to see its creation.
        self._ended: Phase | None = None
        self._clock = NOTHING
        self._unseen = 0  # How many phases have ended since a wait last saw one.
        self._queue: list[Any] = []

    def __str__(self) -> str:
        return f"the mbarrier at {self.shared.describe(self.address)}"

    @staticmethod
    def initialise(warp: Warp, address: int, count: int) -> None:
        """Make a barrier whose phases each expect `count` arrivals."""
        shared = _memory_at(warp, Space.SHARED, address)
        _check_count(warp, count)
        old = shared.barriers.get(address)
        if old is not None and old._queue:
            warp.fail("barrier-uninitialised", f"resets {old} while a warp waits on it")
        shared.barriers[address] = Mbarrier(warp, shared, address, count)
        offset = address - shared.address
        shared.data[offset : offset + 8] = list(_PLACEHOLDER)
        warp.device.changed()

    @staticmethod
    def at(warp: Warp, space: Space, address: int) -> Mbarrier:
        """Return the barrier at an address, having checked that the active lanes may use it."""
        shared = _memory_at(warp, space, address)
        barrier = shared.barriers.get(address)
        if barrier is None:
            fault = f"uses {shared.describe(address)}, where no mbarrier has been initialised"
            warp.fail("barrier-uninitialised", fault, _publishing_hint(warp, shared))
        if warp.device.check:
            if warp.device.timeline:
                warp.device.timeline.note_barrier(warp, barrier)
            barrier._check_use(warp)
        return barrier

    def _check_use(self, warp: Warp) -> None:
        site, agent, lanes, time = self._creation
        trusted = self._trusted.get(warp.agent, 0)
        if strangers := warp.mask & ~trusted:
            for row in (Row.ORDER, Row.BARRIER_INIT):
                strangers = warp.order.ignorant(strangers, agent, lanes, time, row)
            if strangers:
                fault = f"uses {self}, but nothing orders its initialisation before that"
                hint = _publishing_hint(warp, self.shared)
                warp.report("barrier-unpublished", fault, hint, strangers, _show((site, agent)))
            self._trusted[warp.agent] = trusted | warp.mask
        offset = self.address - self.shared.address
        if self.shared.data[offset : offset + 8].tobytes() != _PLACEHOLDER:
            hint = "check that no buffer overlaps it, and that no copy overruns its buffer"
            warp.report("barrier-overwritten", f"uses {self}, which has been overwritten", hint)

    def invalidate(self) -> None:
        self.shared.barriers.pop(self.address)

    def arrive(self, warp: Warp, count: int, relaxed: bool, drops: bool) -> None:
        """Have each active lane arrive `count` times."""
        _check_count(warp, count)
        arrivals = count * warp.mask.bit_count()
        self.check_arrivals(warp, arrivals)
        self._check_in_time(warp)
        self._visit(warp)
        if drops:
            self._count -= arrivals
        self.phase.release.add(warp.order, warp.mask, relaxed)
        self.phase.last_arrival = (warp.site, warp.agent)
        if arrivals >= self.phase.pending:
            self._check_bytes(warp, self.phase.last_copy)
        self.count_arrivals(arrivals)

    def promise_arrival(self, warp: Warp, work: Completion) -> Callable[[], None]:
        """Return what arrives once for `work`, and passes on what the active lane knows now."""
        if self.shared.block is not warp.block:
            self.shared.block.remote_accesses.record(warp, work, self.address, is_copy=True)
        clock, event = Release().add(warp.order, warp.mask).clock(), (warp.site, warp.agent)

        def arrive() -> None:
            self.phase.release.include(clock)
            self.phase.committed.append(work)
            self.phase.last_arrival = event
            self.count_arrivals(1)

        return arrive

    def check_arrivals(self, warp: Warp, arrivals: int) -> None:
        """Report more arrivals than the phase has room for."""
        phase = self.phase
        if arrivals > phase.pending:
            warp.report(
                "too-many-arrivals",
                f"makes {arrivals} arrival{'s' if arrivals > 1 else ''} on {self}, but phase "
                f"{phase.number} expects only {phase.pending} more of its {phase.arrivals}",
                "every lane that runs it arrives: elect one, or initialise with their number"
                if phase.pending
                else "the phase still waits for bytes; wait until the stage is free to use again",
                also=_show(self._creation[:2]),
            )

    def _check_in_time(self, warp: Warp) -> None:
        """Report a warp that comes too late for its phase, and so is counted in the next.

        One that is ordered after all of that phase's arrivals can't have been meant for it.
        """
        ended = self._ended
        if (
            ended
            and self._unseen
            and warp.agent not in ended.arrivers
            and not _follows(warp, ended.arrivers)
        ):
            warp.report(
                "too-many-arrivals",
                f"is too late for phase {ended.number} of {self}, which has had its "
                f"{ended.arrivals} from others; no wait has seen it end",
                "initialise it with the number of all who arrive in a phase",
                also=_show(self._creation[:2]),
            )
        self.phase.arrivers[warp.agent] = (warp.mask, warp.order.time)

    def count_arrivals(self, arrivals: int) -> None:
        """Take arrivals off the phase, and any that are left over off the next."""
        while arrivals and self.phase.pending > 0:
            taken = min(arrivals, self.phase.pending)
            self.phase.pending -= taken
            arrivals -= taken
            self._settle()

    def expect(self, warp: Warp, count: int) -> None:
        """Make the phase wait for `count` more bytes for each active lane."""
        self.phase.expected += count * warp.mask.bit_count()
        outstanding = self.phase.expected - self.phase.received
        if count < 0 or outstanding > _MOST:
            fault = f"makes {self} wait for {outstanding} bytes, but it counts from 0 to 2^20 - 1"
            warp.fail("invalid-operand", fault, "every lane that runs it adds its bytes: elect one")
        self._visit(warp)
        self._settle()

    def complete(self, warp: Warp, count: int) -> None:
        """Count `count` bytes as received for each active lane."""
        total = count * warp.mask.bit_count()
        self._visit(warp)
        self._send(warp, total)
        self.receive(total)

    def announce(self, warp: Warp, count: int) -> Completion:
        """Note that a copy will bring `count` bytes, and return what shows that it has."""
        self._send(warp, count)
        self.shared.block.remote_accesses.record(
            warp, self.phase.completion, self.address, is_copy=True
        )
        return self.phase.completion

    def _send(self, warp: Warp, count: int) -> None:
        self.phase.sent += count
        self.phase.last_copy = (warp.site, warp.agent)
        if not self.phase.pending:
            self._check_bytes(warp, self.phase.last_arrival)

    def receive(self, count: int) -> None:
        self.phase.received += count
        self._settle()

    def receive_later(self, count: int) -> None:
        self.shared.block.device.scheduler.later(lambda: self.receive(count))

    def _check_bytes(self, warp: Warp, other: tuple[Site, Agent] | None) -> None:
        phase = self.phase
        if phase.sent > phase.expected:
            warp.report(
                "too-many-bytes",
                f"leaves {phase.sent} bytes sent to phase {phase.number} of {self}, "
                f"which expects {phase.expected}",
                "expect the bytes of every copy that signals it, multicast ones included; "
                "every lane that runs a copy starts one of its own",
                also=_show(other),
            )

    def _visit(self, warp: Warp) -> None:
        if self.shared.block is not warp.block:
            self.shared.block.remote_accesses.record(warp, self.phase.completion, self.address)

    def _settle(self) -> None:
        phase, device = self.phase, self.shared.block.device
        device.changed()
        if phase.pending or phase.expected != phase.received:
            return
        self._ended, self._clock = phase, phase.release.clock()
        self.phase = Phase(phase.number + 1, self._count, self._clock)
        phase.completion.later = self.phase.completion
        self._unseen += 1
        device.scheduler.wake(self._queue)

    def test(self, warp: Warp, parity: int, relaxed: bool) -> bool:
        """Return whether the phase of a parity has ended, and if so acquire it."""
        # A first phase that was signalled in advance needs no wait, if the second gets one.
        skips_first = (self.phase.number, parity) == (2, 1)
        if self._unseen > 1 and not skips_first:
            self._report_lapping(warp, self.phase.number - self._unseen)
        if self.phase.number & 1 == parity:
            warp.polled = Wait(self._queue, self._explain, _STUCK_HINT)
            return False
        self._observe(warp, relaxed)
        return True

    def wait(self, warp: Warp, parity: int, relaxed: bool) -> Waiting[None]:
        """Wait until the phase of a parity has ended, and acquire it."""
        if self.test(warp, parity, relaxed):
            return
        phase, warp.polled = self.phase, None
        while self.phase is phase:
            yield Wait(self._queue, self._explain, _STUCK_HINT)
        if self.phase.number > phase.number + 1:
            self._report_lapping(warp, phase.number)
        self._observe(warp, relaxed)

    def _observe(self, warp: Warp, relaxed: bool) -> None:
        self._unseen = 0
        if self._ended is None or not warp.device.check:
            return
        for completion in (self._ended.completion, *self._ended.committed):
            completion.witness(warp.order, warp.mask)
        if relaxed:
            warp.block.observed = warp.block.observed.join(self._clock)
        else:
            warp.order.acquire(warp.mask, self._clock)

    def _report_lapping(self, warp: Warp, missed: int) -> None:
        warp.report(
            "barrier-lapped",
            f"has missed phase {missed} of {self}: phase {missed + 1} has ended too, "
            "and a parity can't tell how many have",
            f"check its count of {self._count}, and that those who arrive wait for those who wait",
            also=_show(self._ended.last_arrival if self._ended else None),
        )

    def _explain(self) -> str:
        phase = self.phase
        awaited = f"phase {phase.number} (parity {phase.number & 1})"
        return f"waits for {awaited} of {self}, which has {phase.counts}"


def _memory_at(warp: Warp, space: Space, address: int) -> SharedMemory:
    shared = require_store(warp, space, address, 8, True, 8)
    assert isinstance(shared, SharedMemory)
    return shared


def _check_count(warp: Warp, count: int) -> None:
    if not 1 <= count <= _MOST:
        warp.fail("invalid-operand", f"needs a count from 1 to 2^20 - 1, not {count}")


def _publishing_hint(warp: Warp, shared: SharedMemory) -> str:
    if len(warp.block.cluster.blocks) == 1:
        return "call sync_threads() between mbarrier_init and the first use"
    return "after mbarrier_init, call mbarrier_init_fence() and pass the cluster's barrier"
