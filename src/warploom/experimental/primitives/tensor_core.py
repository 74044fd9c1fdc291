"""What Blackwell's tensor cores do beside MMAs: copies, shifts, and the commit of all their work.

Each thread that calls one issues it, so put it under `elect_sync`. For a `group` of two, one
thread of the pair does, and both CTAs' memories are used at the same addresses.
"""

from __future__ import annotations

from ...frontend.numeric import Scalar, Uint16
from ...frontend.user_op import public_op
from ...isa.tcgen05 import CopyToTmem, ShiftTmem, ThreadSyncFence, UmmaCommit
from .addresses import Address, in_cluster, in_tmem
from .descriptors import matrix_descriptor
from .modifiers import CTAGroup, Modifier, cta_count, optional, word


class Tcgen05Fence(Modifier):
    """The side of a synchronisation of threads on which a fence stands."""

    BEFORE_THREAD_SYNC = "before"
    AFTER_THREAD_SYNC = "after"


class Tcgen05CpShape(Modifier):
    """The rows, and the bits in each, of a copy to tensor memory."""

    SHAPE_128x256b = "128x256b"
    SHAPE_4x256b = "4x256b"
    SHAPE_128x128b = "128x128b"
    SHAPE_64x128b = "64x128b"
    SHAPE_32x128b = "32x128b"


class Tcgen05CpMulticast(Modifier):
    """The quarters of the lanes that get the same rows of a copy."""

    NONE = "none"
    WARPX2_02_13 = "warpx2::02_13"
    WARPX2_01_23 = "warpx2::01_23"
    WARPX4 = "warpx4"


class Tcgen05CpSrcFormat(Modifier):
    """16 elements of 4 or 6 bits, padded to 16 bytes, that a copy widens to a byte each."""

    B4X16_P64 = "b4x16_p64"
    B6X16_P32 = "b6x16_p32"


class S2TCopyMode:
    """The pairs of a shape and a multicast that `tcgen05_cp` takes."""

    S2T_128x256b = (Tcgen05CpShape.SHAPE_128x256b, Tcgen05CpMulticast.NONE)
    S2T_128x128b = (Tcgen05CpShape.SHAPE_128x128b, Tcgen05CpMulticast.NONE)
    S2T_4x256b = (Tcgen05CpShape.SHAPE_4x256b, Tcgen05CpMulticast.NONE)
    S2T_64x128b_WARPX2_02_13 = (Tcgen05CpShape.SHAPE_64x128b, Tcgen05CpMulticast.WARPX2_02_13)
    S2T_64x128b_WARPX2_01_23 = (Tcgen05CpShape.SHAPE_64x128b, Tcgen05CpMulticast.WARPX2_01_23)
    S2T_32x128b_WARPX4 = (Tcgen05CpShape.SHAPE_32x128b, Tcgen05CpMulticast.WARPX4)


@public_op
def tcgen05_cp(
    shape: Tcgen05CpShape | str,
    taddr: Address,
    smem_desc: Scalar,
    *,
    group: CTAGroup | str | None = None,
    multicast: Tcgen05CpMulticast | str | None = None,
    src_format: Tcgen05CpSrcFormat | str | None = None,
) -> None:
    """Start a copy of a matrix from shared to tensor memory. A later MMA may use it at once."""
    quarters = word("multicast", multicast, Tcgen05CpMulticast)
    CopyToTmem(
        word("shape", shape, Tcgen05CpShape),
        cta_count(group),
        None if quarters == "none" else quarters,
        word("src_format", src_format, Tcgen05CpSrcFormat),
    )(in_tmem(taddr, "the destination"), matrix_descriptor("the source", smem_desc))


@public_op
def tcgen05_shift(taddr: Address, *, group: CTAGroup | str | None = None) -> None:
    """Start to move eight columns of each lane to the lane before it, among 32."""
    ShiftTmem(cta_count(group))(in_tmem(taddr, "what is shifted"))


@public_op
def tcgen05_commit(
    addr: Address,
    *,
    multicast_mask: Scalar | None = None,
    smem_a_read: bool | None = None,
    group: CTAGroup | str | None = None,
) -> None:
    """Arrive on an mbarrier once this thread's MMAs, copies and shifts so far are done.

    With `multicast_mask`, arrive at that place in each CTA whose rank is a set bit.
    `smem_a_read` allows an arrival as soon as A has been read; this one comes no earlier for it.
    """
    mask = optional(multicast_mask, Uint16)
    UmmaCommit(cta_count(group), bool(mask))(in_cluster(addr, "an mbarrier"), *mask)


@public_op
def tcgen05_fence(kind: Tcgen05Fence | str) -> None:
    """Keep this thread's tcgen05 instructions on their side of a barrier."""
    ThreadSyncFence(word("kind", kind, Tcgen05Fence))()
