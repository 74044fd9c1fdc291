"""The threads of a warp, a block and a cluster: electing, meeting and reaching one another."""

from __future__ import annotations

from typing import Any

from ...cute import arch
from ...cute.arch.barriers import barrier_operand, threads_operand
from ...cute.arch.operands import choice
from ...cute.raw import Array, Pointer
from ...cute.raw.array import rebased
from ...frontend.numeric import Boolean, Scalar, Uint32, to_ir
from ...frontend.user_op import public_op
from ...isa.barrier import BarrierArrive, BarrierSync
from ...isa.collective import Elect
from ...isa.execution import ExitThread, GridDependency
from .addresses import Address, pointer_to
from .modifiers import GridDepAction, SetMaxRegisterAction


@public_op
def elect_sync(membermask: Scalar | None = None) -> Any:
    """Return a Boolean that is true in exactly one lane of `membermask`.

    By default that is the lanes that get here. All of them must make the call.
    """
    if membermask is None:
        return arch.elect_sync()
    return Boolean.wrap(Elect()(to_ir(membermask, Uint32))[1])


@public_op
def barrier_cta_sync(barrier_id: Scalar = 0, thread_count: Scalar | None = None) -> None:
    """Wait at one of the block's 16 barriers for `thread_count` threads, by default all.

    Unlike with `barrier`, the lanes of a warp may come to it by different calls.
    """
    count = [] if thread_count is None else [threads_operand(thread_count)]
    BarrierSync(has_count=bool(count), aligned=False)(barrier_operand(barrier_id), *count)


@public_op
def barrier_cta_arrive(barrier_id: Scalar, thread_count: Scalar) -> None:
    """Arrive at a barrier without waiting. `thread_count` counts the waiting threads too."""
    BarrierArrive(aligned=False)(barrier_operand(barrier_id), threads_operand(thread_count))


@public_op
def mapa(addr: Address, rank: Scalar) -> Any:
    """Return the same array or pointer in the shared memory of the cluster's block `rank`."""
    mapped = Pointer(arch.mapa(pointer_to(addr), rank))
    return rebased(addr, mapped) if isinstance(addr, Array) else mapped


@public_op
def setmaxregister(reg_count: int, action: SetMaxRegisterAction | str) -> None:
    """Take registers from the block's pool, or give them back, until each thread has so many."""
    increases = choice("action", action, SetMaxRegisterAction) is SetMaxRegisterAction.INCREASE
    (arch.setmaxregister_increase if increases else arch.setmaxregister_decrease)(reg_count)


@public_op
def griddepcontrol(kind: GridDepAction | str) -> None:
    """Wait for the launches that this one depends on, or let those that depend on it start."""
    GridDependency(choice("kind", kind, GridDepAction).value)()


@public_op
def exit() -> None:
    """End this thread."""
    ExitThread()()
