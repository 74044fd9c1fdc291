"""The running thread and its launch: registers, pace, debugging, and taking over other clusters."""

from __future__ import annotations

from operator import index
from typing import Any

from ...cute import TensorSSA, arch
from ...frontend.numeric import Scalar, Uint64, from_ir
from ...frontend.user_op import public_op
from ...isa.execution import (
    Breakpoint,
    ExitThread,
    GridDependency,
    PerformanceEvent,
    SetMaxRegisters,
)
from ...isa.launch_control import CancelledBlock, IsCancelled
from .addresses import Address, in_own_cta
from .modifiers import Modifier, word


class SetMaxRegisterAction(Modifier):
    """Whether a warpgroup takes registers or gives them back."""

    INCREASE = "increase"
    DECREASE = "decrease"


class GridDepAction(Modifier):
    """Whether a kernel waits for those that it depends on, or lets its dependents start."""

    WAIT = "wait"
    LAUNCH_DEPENDENTS = "launch_dependents"


class ClusterLaunchControlQueryType(Modifier):
    """What is read from the response to `clusterlaunchcontrol_try_cancel`."""

    IS_CANCELED = "is_canceled"
    GET_FIRST_CTA_ID_X = "get_first_cta_id_x"
    GET_FIRST_CTA_ID_Y = "get_first_cta_id_y"
    GET_FIRST_CTA_ID_Z = "get_first_cta_id_z"


@public_op
def setmaxregister(reg_count: int, action: SetMaxRegisterAction | str) -> None:
    """Take registers from the CTA's pool, or give them back, until each thread has so many."""
    increases = word("action", action, SetMaxRegisterAction) == "increase"
    SetMaxRegisters(index(reg_count), increases)()


@public_op
def griddepcontrol(kind: GridDepAction | str) -> None:
    """Wait for the launches that this one depends on, or let those that depend on it start."""
    GridDependency(word("kind", kind, GridDepAction))()


@public_op
def clusterlaunchcontrol_try_cancel(
    smem_address: Address, mbarrier: Address, *, multicast: bool | None = None
) -> None:
    """Try to cancel a cluster that has not started; see `cute.arch.issue_clc_query`."""
    response = in_own_cta(smem_address, "the response")
    arch.issue_clc_query(in_own_cta(mbarrier, "the mbarrier"), response, bool(multicast))


@public_op
def clusterlaunchcontrol_query_cancel(
    query_type: ClusterLaunchControlQueryType | str, try_cancel_response: TensorSSA
) -> Any:
    """Return whether a cluster was cancelled or, if one was, an index of its first CTA.

    The response is a vector of 16 bytes, which is what the load of an `Int128` gives.
    """
    response = try_cancel_response
    if not isinstance(response, TensorSSA) or len(response.elements) * response.dtype.width != 128:
        raise TypeError(f"a response is a vector of 16 bytes, not {response!r}")
    question = word("query_type", query_type, ClusterLaunchControlQueryType)
    query = IsCancelled() if question == "is_canceled" else CancelledBlock(question[-1])
    return from_ir(query(*[half.ir for half in response.bitcast(Uint64)]))


@public_op
def nanosleep(duration: Scalar) -> None:
    """Pause the thread for up to twice `duration` nanoseconds."""
    arch.nanosleep(duration)


@public_op
def pmevent(event_id: int | None = None, *, mask: int | None = None) -> None:
    """Signal to a profiler one of the events 0 to 15, or each whose bit is set in `mask`."""
    if event_id is not None and mask is None and 0 <= event_id < 16:
        mask = 1 << event_id
    elif event_id is not None or mask is None:
        raise ValueError("pmevent takes either an `event_id` from 0 to 15 or a `mask`")
    PerformanceEvent(index(mask))()


@public_op
def breakpoint() -> None:
    """Stop for a debugger. The simulator goes on."""
    Breakpoint()()


@public_op
def exit() -> None:
    """End this thread."""
    ExitThread()()
