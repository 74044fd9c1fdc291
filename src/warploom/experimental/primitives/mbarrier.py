"""Barriers in shared memory that count arrivals and bytes.

Each function acts once for every thread that calls it. Arrivals and expectations may go to another
block's barrier, at an address from `mapa`.
"""

from __future__ import annotations

from ...cute import AddressSpace, arch
from ...cute.arch.mbarrier import count_operand
from ...cute.arch.operands import choice, word_of
from ...frontend.numeric import Boolean, Int32, Int64, Scalar, to_ir
from ...frontend.user_op import public_op
from ...ir import SM_90, Value, current
from ...isa.mbarrier import MbarrierArrive, MbarrierTest
from .addresses import Address, in_block, in_cluster, in_own_shared, pointer_to
from .modifiers import MBarrierScope, MBarrierWait, MemOrder, MemScope


@public_op
def mbarrier_init(addr: Address, count: Scalar) -> None:
    """Make a barrier each of whose phases ends after `count` arrivals."""
    arch.mbarrier_init(in_block(addr, "an mbarrier that is initialised"), count)


@public_op
def mbarrier_arrive(
    addr: Address,
    count: Scalar | None = None,
    *,
    scope: MemScope | str | None = None,
    relaxed: bool | None = None,
) -> Int64 | None:
    """Arrive once, or `count` times. On this block's barrier, return the opaque state before.

    Unless it is `relaxed`, the arrival releases this thread's writes to `scope`, by default CTA.
    """
    counts = [] if count is None else [count_operand("the number of arrivals", count, 1)]
    return _arrive(addr, counts, scope, relaxed, has_count=bool(counts))


@public_op
def mbarrier_arrive_expect_tx(addr: Address, txcount: Scalar) -> Int64 | None:
    """Do `mbarrier_expect_tx` and then `mbarrier_arrive`, in one instruction."""
    return _arrive(addr, [count_operand("the number of bytes", txcount, 0)], expects_bytes=True)


@public_op
def mbarrier_expect_tx(addr: Address, txcount: Scalar) -> None:
    """Make the present phase wait for `txcount` more bytes of asynchronous copies."""
    arch.mbarrier_expect_tx(pointer_to(addr), txcount)


@public_op
def mbarrier_try_wait_parity(
    addr: Address, phase: Scalar, *, time_limit: Scalar | None = None
) -> Boolean:
    """Return whether the phase of parity `phase` has ended, perhaps after a wait; loop on it.

    `time_limit` is only a hint: the thread waits no longer than the hardware's own limit.
    """
    return arch.mbarrier_try_wait(in_block(addr, "an mbarrier that is waited on"), phase)


@public_op
def mbarrier_wait_parity(
    addr: Address,
    phase: Scalar,
    kind: MBarrierWait | str,
    *,
    scope: MBarrierScope | str | None = None,
    order: MemOrder | str | None = None,
) -> Boolean:
    """Return whether the phase of parity `phase` has ended: at once, or with TRY after a while."""
    suspends = choice(
        "kind", kind, MBarrierWait
    ) is MBarrierWait.TRY and current().function.target.includes(SM_90)
    test = MbarrierTest(True, word_of(order or "acquire"), word_of(scope or "cta"), suspends)
    return Boolean.wrap(
        test(in_own_shared(addr, "an mbarrier that is waited on"), to_ir(phase, Int32))
    )


def _arrive(
    addr: Address,
    amount: list[Value],
    scope: MemScope | str | None = None,
    relaxed: bool | None = None,
    has_count: bool = False,
    expects_bytes: bool = False,
) -> Int64 | None:
    remote = pointer_to(addr).memspace is AddressSpace.dsmem
    reach = choice("scope", scope or MemScope.CTA, MemScope).value
    order = "relaxed" if relaxed else "release"
    arrive = MbarrierArrive(remote, has_count, expects_bytes, order, reach)
    state = arrive(in_cluster(addr, "an mbarrier"), *amount)
    return None if remote else Int64(state)
