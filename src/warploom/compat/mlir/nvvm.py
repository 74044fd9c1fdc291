"""The few operations of the `nvvm` dialect that programs call by themselves."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import Any

from ...cute import Boolean, Int32, Pointer, Uint16, Uint64, arch
from ...cute.arch.operands import shared_address
from ...frontend.control.branches import only_if
from ...frontend.numeric import to_ir
from ...frontend.user_op import public_op
from ...isa.bulk_copy import TensorLoad

__all__ = [
    "CpAsyncBulkTensorGlobalToSharedClusterOp", "CpAsyncBulkTensorLoadMode", "TMALoadMode",
    "elect_sync", "mbarrier_try_wait_parity_timelimit",
]  # fmt: skip


class TMALoadMode(Enum):
    """How a tensor map is walked."""

    TILE = "tile"
    IM2COL = "im2col"


CpAsyncBulkTensorLoadMode = TMALoadMode
elect_sync = arch.elect_sync


@public_op
def mbarrier_try_wait_parity_timelimit(addr: Pointer, phase: Any, ticks: Any) -> Boolean:
    """Return whether a barrier's phase has ended, after a short wait. `ticks` is only a hint."""
    return arch.mbarrier_try_wait(addr, phase)


@public_op
def CpAsyncBulkTensorGlobalToSharedClusterOp(
    dstMem: Pointer,
    tmaDescriptor: Pointer,
    coordinates: Sequence[Any],
    mbar: Pointer,
    im2colOffsets: Sequence[Any],
    *,
    multicastMask: Any = None,
    l2CacheHint: Any = None,
    predicate: Any = None,
    mode: TMALoadMode | None = None,
    loadMode: TMALoadMode | None = None,
) -> None:
    """Start a TMA load in each lane where `predicate` holds. `loadMode` is another `mode`."""
    im2col = bool(im2colOffsets) or TMALoadMode.IM2COL in (mode, loadMode)
    load = TensorLoad(len(coordinates), im2col, l2CacheHint is not None, multicastMask is not None)
    extras = [*((x, Uint16) for x in (*im2colOffsets, multicastMask)), (l2CacheHint, Uint64)]
    # The tensor map has the swizzle, and the instruction takes the address before it.
    destination = Pointer(dstMem.dtype, dstMem.memspace, dstMem.address)
    with only_if(True if predicate is None else predicate):
        load(
            shared_address(destination, "the destination"),
            tmaDescriptor.address.ir,
            *[to_ir(coordinate, Int32) for coordinate in coordinates],
            shared_address(mbar, "an mbarrier"),
            *[to_ir(extra, dtype) for extra, dtype in extras if extra is not None],
        )
