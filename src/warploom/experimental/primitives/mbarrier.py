"""Barriers in shared memory that count arrivals and bytes.

Each function acts once for every thread that calls it. Arrivals and expectations may go to another
CTA's barrier, at an address from `mapa`. An arrival on this CTA's returns an opaque state,
which names its phase. Unless they are relaxed, an arrival releases this thread's writes to `scope`,
by default CTA, and a wait that succeeds acquires them. A wait returns whether its phase has ended,
so loop on it.
"""

from __future__ import annotations

from typing import Any

from ...cute import AddressSpace, arch
from ...cute.arch.mbarrier import count_operand
from ...frontend.numeric import Boolean, Int32, Int64, Scalar, Uint32, Uint64, dtype_of, to_ir
from ...frontend.user_op import public_op
from ...ir import SM_90, Value, current
from ...isa.mbarrier import MbarrierArrive, MbarrierComplete, MbarrierExpect, MbarrierTest
from .addresses import Address, in_cluster, in_own_cta, in_own_shared, pointer_to
from .modifiers import MemOrder, MemScope, Modifier, optional, word


class MBarrierScope(Modifier):
    """The threads for which a wait orders memory."""

    CTA = "cta"
    CLUSTER = "cluster"


class MBarrierWait(Modifier):
    """Whether a test of an mbarrier returns at once (TEST), or may first wait for a while."""

    TEST = "test"
    TRY = "try"


@public_op
def mbarrier_init(addr: Address, count: Scalar) -> None:
    """Make a barrier each of whose phases ends after `count` arrivals."""
    arch.mbarrier_init(in_own_cta(addr, "an mbarrier that is initialised"), count)


@public_op
def mbarrier_inval(addr: Address) -> None:
    """End a barrier's life, so that its memory can hold something else."""
    arch.mbarrier_inval(in_own_cta(addr, "an mbarrier that is invalidated"))


@public_op
def mbarrier_arrive(
    addr: Address,
    count: Scalar | None = None,
    *,
    scope: MemScope | str | None = None,
    relaxed: bool | None = None,
) -> Int64 | None:
    """Arrive once, or `count` times."""
    return _arrive(addr, _arrivals(count), scope, relaxed)


@public_op
def mbarrier_arrive_drop(
    addr: Address,
    count: Scalar | None = None,
    *,
    scope: MemScope | str | None = None,
    relaxed: bool | None = None,
) -> Int64 | None:
    """As `mbarrier_arrive`, and make every later phase expect that many arrivals fewer."""
    return _arrive(addr, _arrivals(count), scope, relaxed, drops=True)


@public_op
def mbarrier_arrive_nocomplete(addr: Address, count: Scalar) -> Int64 | None:
    """As `mbarrier_arrive`, with the promise that the phase doesn't end by it."""
    return _arrive(addr, _arrivals(count), no_complete=True)


@public_op
def mbarrier_arrive_drop_nocomplete(addr: Address, count: Scalar) -> Int64 | None:
    """As `mbarrier_arrive_drop`, with the promise that the phase doesn't end by it."""
    return _arrive(addr, _arrivals(count), drops=True, no_complete=True)


@public_op
def mbarrier_arrive_expect_tx(
    addr: Address,
    txcount: Scalar,
    *,
    scope: MemScope | str | None = None,
    relaxed: bool | None = None,
) -> Int64 | None:
    """Do `mbarrier_expect_tx` and then `mbarrier_arrive`, in one instruction."""
    return _arrive(addr, [_bytes(txcount)], scope, relaxed, expects_bytes=True)


@public_op
def mbarrier_arrive_drop_expect_tx(
    addr: Address,
    txcount: Scalar,
    *,
    scope: MemScope | str | None = None,
    relaxed: bool | None = None,
) -> Int64 | None:
    """Do `mbarrier_expect_tx` and then `mbarrier_arrive_drop`, in one instruction."""
    return _arrive(addr, [_bytes(txcount)], scope, relaxed, expects_bytes=True, drops=True)


@public_op
def mbarrier_expect_tx(
    addr: Address, txcount: Scalar, *, scope: MemScope | str | None = None
) -> None:
    """Make the present phase wait for `txcount` more bytes of asynchronous copies."""
    expect = MbarrierExpect(_is_remote(addr), _scope(scope))
    expect(in_cluster(addr, "an mbarrier"), _bytes(txcount))


@public_op
def mbarrier_complete_tx(
    addr: Address, txcount: Scalar, *, scope: MemScope | str | None = None
) -> None:
    """Count `txcount` bytes as received, as a copy would."""
    complete = MbarrierComplete(_is_remote(addr), _scope(scope))
    complete(in_cluster(addr, "an mbarrier"), _bytes(txcount))


@public_op
def mbarrier_test_wait(
    addr: Address,
    state_or_phase: Scalar,
    *,
    scope: MemScope | str | None = None,
    relaxed: bool | None = None,
) -> Boolean:
    """Return at once whether the phase of a 64-bit state, or of a parity, has ended."""
    return _test(addr, _phase(state_or_phase), "test", scope, "relaxed" if relaxed else None)


@public_op
def mbarrier_try_wait(
    addr: Address,
    state_or_phase: Scalar,
    *,
    ticks: Scalar | None = None,
    scope: MemScope | str | None = None,
    relaxed: bool | None = None,
) -> Boolean:
    """As `mbarrier_test_wait`, but the thread may first sleep, for about `ticks` nanoseconds."""
    return _test(addr, _phase(state_or_phase), "try", scope, "relaxed" if relaxed else None, ticks)


@public_op
def mbarrier_wait(
    addr: Address,
    state: Scalar,
    kind: MBarrierWait | str,
    *,
    scope: MBarrierScope | str | None = None,
    order: MemOrder | str | None = None,
) -> Boolean:
    """Return whether a state's phase has ended. Only `cute.arch.mbarrier_wait` blocks."""
    return _test(addr, to_ir(state, Uint64), kind, scope, order)


@public_op
def mbarrier_wait_parity(
    addr: Address,
    phase: Scalar,
    kind: MBarrierWait | str,
    *,
    scope: MBarrierScope | str | None = None,
    order: MemOrder | str | None = None,
) -> Boolean:
    """Return whether the phase of parity `phase` has ended. On a new barrier, that of 1 has."""
    return _test(addr, to_ir(phase, Int32), kind, scope, order)


@public_op
def mbarrier_try_wait_parity(
    addr: Address,
    phase: Scalar,
    *,
    time_limit: Scalar | None = 10_000_000,
    scope: MBarrierScope | str | None = None,
    order: MemOrder | str | None = None,
) -> Boolean:
    """As `mbarrier_wait_parity` with TRY, which sleeps for up to `time_limit` nanoseconds."""
    return _test(addr, to_ir(phase, Int32), "try", scope, order, time_limit)


@public_op
def mbarrier_try_wait_timelimit(
    addr: Address,
    state: Scalar,
    time_limit: Scalar,
    *,
    scope: MBarrierScope | str | None = None,
    order: MemOrder | str | None = None,
) -> Boolean:
    """As `mbarrier_wait` with TRY, which sleeps for up to `time_limit` nanoseconds."""
    return _test(addr, to_ir(state, Uint64), "try", scope, order, time_limit)


def _is_remote(addr: Address) -> bool:
    return pointer_to(addr).memspace is AddressSpace.dsmem


def _scope(scope: object) -> Any:
    return word("scope", scope, MBarrierScope, "cta")


def _arrivals(count: Scalar | None) -> list[Value]:
    return [] if count is None else [count_operand("the number of arrivals", count, 1)]


def _bytes(txcount: Scalar) -> Value:
    return count_operand("the number of bytes", txcount, 0)


def _phase(state_or_parity: Scalar) -> Value:
    return to_ir(state_or_parity, Uint64 if dtype_of(state_or_parity).width == 64 else Int32)


def _arrive(
    addr: Address,
    amount: list[Value],
    scope: MemScope | str | None = None,
    relaxed: bool | None = None,
    expects_bytes: bool = False,
    **modifiers: bool,
) -> Int64 | None:
    remote, has_count = _is_remote(addr), bool(amount) and not expects_bytes
    order = "relaxed" if relaxed else "release"
    arrive = MbarrierArrive(remote, has_count, expects_bytes, order, _scope(scope), **modifiers)
    state = arrive(in_cluster(addr, "an mbarrier"), *amount)
    return None if remote else Int64(state)


def _test(
    addr: Address,
    phase: Value,
    kind: MBarrierWait | str,
    scope: object,
    order: MemOrder | str | None,
    time_limit: Scalar | None = None,
) -> Boolean:
    address = in_own_shared(addr, "an mbarrier that is waited on")
    can_sleep = current("an mbarrier").function.target.includes(SM_90)
    sleeps = word("kind", kind, MBarrierWait) == "try" and can_sleep
    limit = optional(time_limit if sleeps else None, Uint32)
    ordering = word("order", order, MemOrder, "acquire"), _scope(scope)
    test = MbarrierTest(phase.type.bits == 32, *ordering, sleeps, bool(limit))
    return Boolean.wrap(test(address, phase, *limit))
