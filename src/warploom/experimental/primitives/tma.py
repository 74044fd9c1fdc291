"""The TMA unit's copies, named destination first.

Each thread that calls one starts a copy of its own, so put it under `elect_sync`. A descriptor is
what `TensorMap.get_ptr` gives, and coordinates go from the innermost dimension out.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...cute import AddressSpace, arch
from ...cute.arch.operands import choice
from ...cute.raw import Pointer
from ...frontend.control.parts import is_integer
from ...frontend.numeric import Int32, Scalar, Uint16, Uint32, to_ir
from ...frontend.user_op import public_op
from ...hw.spaces import RANK_SHIFT
from ...ir import Value
from ...isa.bulk_copy import BulkCopy, TensorLoad, TensorStore
from ...isa.memory import Space
from .addresses import Address, in_block, in_cluster, in_global, in_own_shared, pointer_to
from .modifiers import CpReduceOp, CpReduceType, CTAGroup, blocks_in, type_named


@public_op
def prefetch_tensormap(tma_descriptor: Address) -> None:
    """Hint that a tensor map will soon be used."""
    arch.prefetch(pointer_to(tma_descriptor), tensormap=True)


@public_op
def cp_async_bulk_tensor_shared_cta_global(
    dst_mem: Address, tma_descriptor: Address, coordinates: Sequence[Scalar], mbar: Address
) -> None:
    """Load a box into this block's shared memory, and count its bytes on `mbar`."""
    cp_async_bulk_tensor_shared_cluster_global(
        in_block(dst_mem, "the destination"),
        tma_descriptor,
        coordinates,
        in_block(mbar, "the mbarrier"),
    )


@public_op
def cp_async_bulk_tensor_shared_cluster_global(
    dst_mem: Address,
    tma_descriptor: Address,
    coordinates: Sequence[Scalar],
    mbar: Address,
    im2col_offsets: Sequence[Scalar] = (),
    *,
    multicast_mask: Scalar | None = None,
    group: CTAGroup | str | None = None,
) -> None:
    """Load a box into any block of the cluster, and count its bytes on `mbar` in that block.

    With `multicast_mask`, each block whose rank is a set bit gets the box and the count, at the
    same places in its own memory. `im2col_offsets` are for an im2col tensor map.
    With a `group` of two, the bytes are counted in the even block of each pair.
    """
    rank, masks = len(coordinates), [] if multicast_mask is None else [multicast_mask]
    if im2col_offsets and len(im2col_offsets) != rank - 2:
        raise ValueError(f"{len(im2col_offsets)} im2col offsets don't go with {rank} coordinates")
    blocks, barrier = blocks_in(group), Uint32.wrap(in_cluster(mbar, "the mbarrier"))
    TensorLoad(rank, im2col=bool(im2col_offsets), multicast=bool(masks), cta_group=blocks)(
        in_cluster(dst_mem, "the destination"),
        *_box(tma_descriptor, coordinates),
        (barrier & ~(blocks - 1 << RANK_SHIFT)).ir,
        *[to_ir(number, Uint16) for number in (*im2col_offsets, *masks)],
    )


@public_op
def cp_async_bulk_tensor_global_shared_cta(
    tma_descriptor: Address, src_mem: Address, coordinates: Sequence[Scalar]
) -> None:
    """Store a box from shared memory. The copy joins the thread's open bulk group."""
    TensorStore(len(coordinates))(
        *_box(tma_descriptor, coordinates), in_own_shared(src_mem, "the source")
    )


@public_op
def cp_async_bulk_shared_cluster_shared_cta(
    dst_mem: Address, src_mem: Address, mbar: Address, size: Scalar
) -> None:
    """Copy `size` bytes to another block, and count them on `mbar` in that block.

    The size and both addresses are multiples of 16.
    """
    BulkCopy(Space.SHARED_CLUSTER, Space.SHARED)(
        in_cluster(dst_mem, "the destination"),
        in_own_shared(src_mem, "the source"),
        to_ir(size, Int32),
        in_cluster(mbar, "the mbarrier"),
    )


@public_op
def cp_async_bulk_global_shared_cta(dst_mem: Address, src_mem: Address, size: Scalar) -> None:
    """Store `size` bytes from shared memory. The copy joins the thread's open bulk group."""
    BulkCopy(Space.GLOBAL, Space.SHARED)(
        in_global(dst_mem, "the destination"),
        in_own_shared(src_mem, "the source"),
        to_ir(size, Int32),
    )


@public_op
def cp_reduce_async_bulk_global_shared_cta(
    dst_mem: Address,
    src_mem: Address,
    size: Scalar,
    *,
    op: CpReduceOp | str,
    type: CpReduceType | str,
    noftz: bool | None = None,
) -> None:
    """As `cp_async_bulk_global_shared_cta`, but combine each element with what is there.

    `noftz` may be set for the addition of F16 or BF16, which always keeps subnormals.
    """
    operation, name = choice("op", op, CpReduceOp).value, choice("type", type, CpReduceType).value
    if noftz and (operation != "add" or name not in ("f16", "bf16")):
        raise ValueError(f"`noftz` goes with the addition of f16 or bf16, not {operation}.{name}")
    BulkCopy(Space.GLOBAL, Space.SHARED, reduction=operation, type=type_named(name))(
        in_global(dst_mem, "the destination"),
        in_own_shared(src_mem, "the source"),
        to_ir(size, Int32),
    )


def _box(tma_descriptor: Address, coordinates: Sequence[Scalar]) -> list[Value]:
    descriptor = Pointer(pointer_to(tma_descriptor))
    if descriptor.memspace not in (AddressSpace.generic, AddressSpace.gmem):
        raise ValueError(f"the TMA unit can't read a tensor map in {descriptor.memspace}")
    if not all(map(is_integer, coordinates)):
        raise TypeError(f"the coordinates of a box are integers, not {coordinates!r}")
    address = descriptor.tospace(AddressSpace.generic).address.ir
    return [address, *[to_ir(number, Int32) for number in coordinates]]
