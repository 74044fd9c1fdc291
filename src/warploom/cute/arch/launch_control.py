"""Cluster launch control: a running cluster takes the work of one that has not yet started."""

from __future__ import annotations

from typing import Any

from ...frontend.control.branches import choose
from ...frontend.numeric import Boolean, Int32, Uint32, Uint64
from ...frontend.user_op import public_op
from ...isa.launch_control import CancelledBlock, IsCancelled, TryCancel
from ..access import load_vector
from ..pointer import Pointer, make_ptr
from ..storage import AddressSpace
from .operands import shared_address

_RESPONSE_BYTES = 16


def response_at(pointer: Pointer, stage: Any = 0) -> Pointer:
    """Return a pointer to the two Uint64s of response `stage`, in an array at `pointer`."""
    address = Uint32.wrap(shared_address(pointer, "cluster launch control's response"))
    first = make_ptr(Uint64, address, AddressSpace.smem, assumed_align=_RESPONSE_BYTES)
    return first + 2 * Int32(stage)  # type: ignore[no-any-return]


@public_op
def issue_clc_query(mbar_ptr: Pointer, clc_response_ptr: Pointer, multicast: bool = True) -> None:
    """Ask cluster launch control to cancel a cluster that has not started, to take its work.

    Call it in one thread of the cluster. The response is written to the 16 bytes of shared memory
    at `clc_response_ptr`, and counted on the mbarrier `mbar_ptr`; with `multicast`, in every CTA of
    the cluster. No further query may follow one that failed.
    """
    response = response_at(clc_response_ptr).address_of()
    TryCancel(bool(multicast))(response, shared_address(mbar_ptr, "an mbarrier"))


@public_op
def clc_response(result_addr: Pointer) -> tuple[Int32, Int32, Int32, Int32]:
    """Decode the response to `issue_clc_query`, as (x, y, z, is_valid).

    The index is that of the cancelled cluster's first CTA. All four are 0 if the query failed. A
    `fence_view_async_shared` must come between this and a query that reuses the memory.
    """
    halves = [half.ir for half in load_vector(response_at(result_addr), 0, 2)]
    is_valid = Boolean.wrap(IsCancelled()(*halves))
    x, y, z = choose(
        is_valid,
        lambda: tuple(Int32.wrap(CancelledBlock(axis)(*halves)) for axis in "xyz"),
        lambda: (Int32(0),) * 3,
    )
    return x, y, z, Int32(is_valid)
