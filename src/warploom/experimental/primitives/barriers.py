"""The barriers of a CTA and of a cluster.

An `_aligned` form promises that the whole warp makes the same call. The others allow its lanes to
come by different calls.
"""

from __future__ import annotations

from typing import Any

from ...cute import arch
from ...cute.arch.barriers import barrier_operand, threads_operand
from ...frontend.numeric import Boolean, Scalar, from_ir, to_ir
from ...frontend.user_op import public_op
from ...ir import Value
from ...isa.barrier import BarrierArrive, BarrierReduce, BarrierSync
from .modifiers import Modifier, word


class BarrierRedux(Modifier):
    """Whether a predicate holds in all threads, in any, or in how many (POPC)."""

    AND = "and"
    OR = "or"
    POPC = "popc"


def _operands(barrier_id: Scalar, thread_count: Scalar | None) -> list[Value]:
    count = [] if thread_count is None else [threads_operand(thread_count)]
    return [barrier_operand(barrier_id), *count]


@public_op
def barrier_cta_sync(barrier_id: Scalar = 0, thread_count: Scalar | None = None) -> None:
    """Wait at one of the CTA's 16 barriers for `thread_count` threads, by default all."""
    BarrierSync(thread_count is not None, aligned=False)(*_operands(barrier_id, thread_count))


@public_op
def barrier_cta_sync_aligned(barrier_id: Scalar = 0, thread_count: Scalar | None = None) -> None:
    """As `barrier_cta_sync`, with the promise that the whole warp makes this call."""
    arch.barrier(barrier_id=barrier_id, number_of_threads=thread_count)


@public_op
def barrier_cta_arrive(barrier_id: Scalar, thread_count: Scalar) -> None:
    """Arrive at a barrier without waiting. `thread_count` counts the waiting threads too."""
    BarrierArrive(aligned=False)(barrier_operand(barrier_id), threads_operand(thread_count))


@public_op
def barrier_cta_arrive_aligned(barrier_id: Scalar, thread_count: Scalar) -> None:
    """As `barrier_cta_arrive`, with the promise that the whole warp makes this call."""
    arch.barrier_arrive(barrier_id=barrier_id, number_of_threads=thread_count)


@public_op
def barrier_cta_red(
    pred: Scalar,
    barrier_id: Scalar,
    kind: BarrierRedux | str,
    *,
    thread_count: Scalar | None = None,
) -> Any:
    """As `barrier_cta_sync`, and return the threads' `pred`s combined: a Boolean, or a count."""
    return _reduce(pred, _operands(barrier_id, thread_count), kind, aligned=False)


@public_op
def barrier_cta_red_aligned(
    pred: Scalar,
    barrier_id: Scalar,
    kind: BarrierRedux | str,
    *,
    thread_count: Scalar | None = None,
) -> Any:
    """As `barrier_cta_red`, with the promise that the whole warp makes this call."""
    return _reduce(pred, _operands(barrier_id, thread_count), kind, aligned=True)


def _reduce(pred: Scalar, operands: list[Value], kind: BarrierRedux | str, aligned: bool) -> Any:
    reduce = BarrierReduce(word("kind", kind, BarrierRedux), len(operands) == 2, aligned)
    return from_ir(reduce(*operands, to_ir(pred, Boolean)))


@public_op
def barrier_cluster_arrive_aligned() -> None:
    """As `barrier_cluster_arrive`, with the promise that the whole warp makes this call."""
    arch.cluster_arrive(aligned=True)


@public_op
def barrier_cluster_arrive_relaxed_aligned() -> None:
    """As `barrier_cluster_arrive_relaxed`, with the promise that the whole warp makes this call."""
    arch.cluster_arrive_relaxed(aligned=True)


@public_op
def barrier_cluster_wait_aligned() -> None:
    """As `barrier_cluster_wait`, with the promise that the whole warp makes this call."""
    arch.cluster_wait(aligned=True)
