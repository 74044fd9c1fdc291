"""Barriers in shared memory that count arrivals and bytes.

An address is a U32; counts and parities are S32s. A `remote` address is in shared::cluster.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..hw.spaces import Space
from ..hw.warp import WARP_SIZE
from ..ir import PRED, S32, SM_80, SM_90, U32, U64, Target, Type
from ..machine import Waiting, Warp
from ..machine.lanes import flags_of, in_lane
from ..machine.sync.mbarrier import Mbarrier
from .instruction import DeviceInstruction, Lanes, require
from .spelling import flag, one_of

_SCOPES = ("cta", "cluster")
_ONE = np.int32(1)


def _space(remote: bool) -> Space:
    return Space.SHARED_CLUSTER if remote else Space.SHARED


class MbarrierInstruction(DeviceInstruction):
    """An instruction on an mbarrier."""

    @property
    def work(self) -> int:
        return 10


@dataclass(frozen=True)
class MbarrierInit(MbarrierInstruction):
    """`mbarrier.init`. The operands are the address, and the arrivals that end each phase."""

    name = "mbarrier.init"
    operand_types = (U32, S32)

    def ptx(self, address: str, count: str) -> str:
        return f"mbarrier.init.shared::cta.b64 [{address}], {count};"

    def execute(self, warp: Warp, address: Lanes, count: Lanes) -> None:
        for at, arrivals in warp.each_group(address, count):
            Mbarrier.initialise(warp, at, arrivals)


@dataclass(frozen=True)
class MbarrierInvalidate(MbarrierInstruction):
    """`mbarrier.inval`: end the life of the barrier at an address."""

    name = "mbarrier.inval"
    operand_types = (U32,)

    def ptx(self, address: str) -> str:
        return f"mbarrier.inval.shared::cta.b64 [{address}];"

    def execute(self, warp: Warp, address: Lanes) -> None:
        for (at,) in warp.each_group(address):
            Mbarrier.at(warp, Space.SHARED, at).invalidate()


@dataclass(frozen=True)
class MbarrierArrive(MbarrierInstruction):
    """`mbarrier.arrive`. A local one gives the U64 state, which names the phase it arrived in.

    The address is followed by a number of arrivals if `has_count`, or if `expects_bytes` by the
    bytes to add to what the phase waits for. With `drops`, later phases expect fewer arrivals.
    `no_complete` promises that these arrivals don't end the phase.
    """

    remote: bool = False
    has_count: bool = False
    expects_bytes: bool = False
    order: str = "release"
    scope: str = "cta"
    drops: bool = False
    no_complete: bool = False

    def __post_init__(self) -> None:
        one_of("the memory order of an arrival", self.order, ("release", "relaxed"))
        one_of("the scope of an arrival", self.scope, _SCOPES)
        require(not (self.has_count and self.expects_bytes), "arrive.expect_tx takes no count")
        require(
            not self.no_complete
            or (self.has_count, self.remote, self.order, self.scope)
            == (True, False, "release", "cta"),
            "a noComplete arrival has a count, is local, and releases to the scope cta",
        )

    @property
    def name(self) -> str:
        stem = "mbarrier.arrive_drop" if self.drops else "mbarrier.arrive"
        return stem + flag(".expect_tx", self.expects_bytes) + flag(".noComplete", self.no_complete)

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (U32, S32) if self.has_count or self.expects_bytes else (U32,)

    @property
    def result_types(self) -> tuple[Type, ...]:
        return () if self.remote else (U64,)

    @property
    def needs(self) -> Target:
        return SM_80 if self.no_complete or self == MbarrierArrive(drops=self.drops) else SM_90

    def ptx(self, *names: str) -> str:
        state, address, *amount = ("_", *names) if self.remote else names
        order = f".{self.order}.{self.scope}".replace(".release.cta", "")
        operands = ", ".join([state, f"[{address}]", *amount])
        return f"{self.name}{order}{_space(self.remote).value}.b64 {operands};"

    def execute(self, warp: Warp, address: Lanes, amount: Lanes = _ONE) -> Lanes:
        states = np.zeros(WARP_SIZE, np.uint64)
        for at, each in warp.each_group(address, amount):
            barrier = Mbarrier.at(warp, _space(self.remote), at)
            states[flags_of(warp.mask)] = barrier.phase.number
            if self.expects_bytes:
                barrier.expect(warp, each)
            arrivals = 1 if self.expects_bytes else each
            phase = barrier.phase
            barrier.arrive(warp, arrivals, self.order == "relaxed", self.drops)
            if self.no_complete and barrier.phase is not phase:
                warp.fail("invalid-operand", f"ends phase {phase.number} of {barrier}")
        return None if self.remote else states


@dataclass(frozen=True)
class MbarrierBytes(MbarrierInstruction):
    """What `expect_tx` and `complete_tx` share. The operands are the address and the bytes."""

    remote: bool = False
    scope: str = "cta"

    operand_types = (U32, S32)
    needs = SM_90

    def __post_init__(self) -> None:
        one_of(f"the scope of {self.name}", self.scope, _SCOPES)

    def ptx(self, address: str, count: str) -> str:
        space = _space(self.remote).value
        return f"{self.name}.relaxed.{self.scope}{space}.b64 [{address}], {count};"


@dataclass(frozen=True)
class MbarrierExpect(MbarrierBytes):
    """`mbarrier.expect_tx`: make the present phase wait for more bytes."""

    name = "mbarrier.expect_tx"

    def execute(self, warp: Warp, address: Lanes, count: Lanes) -> None:
        for at, each in warp.each_group(address, count):
            Mbarrier.at(warp, _space(self.remote), at).expect(warp, each)


@dataclass(frozen=True)
class MbarrierComplete(MbarrierBytes):
    """`mbarrier.complete_tx`: count bytes as received."""

    name = "mbarrier.complete_tx"

    def execute(self, warp: Warp, address: Lanes, count: Lanes) -> None:
        for at, each in warp.each_group(address, count):
            Mbarrier.at(warp, _space(self.remote), at).complete(warp, each)


@dataclass(frozen=True)
class PhaseQuery(MbarrierInstruction):
    """What tests and waits share.

    The operands are the address and the parity of the phase in question or, without `by_parity`,
    the U64 state that an arrival gave.
    """

    by_parity: bool = True
    order: str = "acquire"
    scope: str = "cta"

    def __post_init__(self) -> None:
        one_of("the memory order of a wait", self.order, ("acquire", "relaxed"))
        one_of("the scope of a wait", self.scope, _SCOPES)

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (U32, S32 if self.by_parity else U64)

    @property
    def suspends(self) -> bool:
        """Whether this is `try_wait`, which may sleep for a while, rather than `test_wait`."""
        raise NotImplementedError

    @property
    def name(self) -> str:
        return (
            f"mbarrier.{'try' if self.suspends else 'test'}_wait{flag('.parity', self.by_parity)}"
        )

    @property
    def needs(self) -> Target:
        return SM_90 if self.suspends or (self.order, self.scope) != ("acquire", "cta") else SM_80

    def _query(self, d: str, address: str, phase: str) -> str:
        order = f".{self.order}.{self.scope}".replace(".acquire.cta", "")
        return f"{self.name}{order}.shared::cta.b64 {d}, [{address}], {phase};"


@dataclass(frozen=True)
class MbarrierTest(PhaseQuery):
    """`mbarrier.test_wait`, or `try_wait` if it `suspends`: give whether a phase has ended.

    With `has_time_limit`, a last operand hints at the U32 nanoseconds for which it may sleep.
    """

    suspends: bool = False
    has_time_limit: bool = False

    result_types = (PRED,)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.suspends or not self.has_time_limit, "only try_wait has a time limit")

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (*super().operand_types, *([U32] if self.has_time_limit else []))

    def ptx(self, d: str, address: str, *rest: str) -> str:
        return self._query(d, address, ", ".join(rest))

    def execute(self, warp: Warp, address: Lanes, phase: Lanes, *limit: Lanes) -> Lanes:
        ended = 0
        for at, which in warp.each_group(address, phase):
            if Mbarrier.at(warp, Space.SHARED, at).test(warp, which & 1, self.order == "relaxed"):
                ended |= warp.mask
        return np.bool_(ended) if ended in (0, warp.mask) else flags_of(ended)


@dataclass(frozen=True)
class MbarrierWait(PhaseQuery):
    """Wait until a phase has ended: a loop round `try_wait`, or `test_wait` before sm_90."""

    suspends: bool = True

    def ptx(self, address: str, phase: str) -> str:
        return f".reg .pred done; again: {self._query('done', address, phase)} @!done bra again;"

    def execute(self, warp: Warp, address: Lanes, phase: Lanes) -> Waiting[None]:
        barrier = Mbarrier.at(warp, Space.SHARED, in_lane(address, warp.first_lane))
        yield from barrier.wait(warp, in_lane(phase, warp.first_lane) & 1, self.order == "relaxed")
