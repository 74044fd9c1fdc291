"""The work of Blackwell's tensor cores: MMAs, copies to tensor memory, and their commits.

Each thread that calls one issues it, so put it under `elect_sync`. For a `group` of two, one
thread of the pair does, and both blocks' memories are used at the same addresses.
"""

from __future__ import annotations

from operator import index
from typing import Any

from ...cute import TensorSSA
from ...cute.arch.operands import choice
from ...frontend.control.parts import is_number
from ...frontend.numeric import Boolean, Scalar, Uint16, Uint32, Uint64, dtype_of, to_ir
from ...frontend.user_op import public_op
from ...ir import Value
from ...isa.tcgen05 import CopyToTmem, ThreadSyncFence, Umma, UmmaCommit
from .addresses import Address, in_cluster, in_tmem
from .modifiers import (
    CTAGroup,
    MMABlockScaleKind,
    Tcgen05CpMulticast,
    Tcgen05CpShape,
    Tcgen05CpSrcFormat,
    Tcgen05Fence,
    Tcgen05MMABlockScale,
    Tcgen05MMACollectorOp,
    Tcgen05MMAKind,
    blocks_in,
)


@public_op
def tcgen05_mma(
    kind: Tcgen05MMAKind | str,
    group: CTAGroup | str,
    d: Address,
    a: Address | Scalar,
    b: Scalar,
    idesc: Scalar,
    enable_input_d: Scalar,
    *,
    scale_input_d: int | None = None,
    write_disable_mask: TensorSSA | None = None,
    collector_op: Tcgen05MMACollectorOp | str | None = None,
    a_shift: bool | None = None,
) -> None:
    """Start D = A * B, plus D / 2^`scale_input_d` if `enable_input_d`.

    `a` is a descriptor, as `b` is, or an address in tensor memory, as `d` is. There, `a_shift`
    then moves each row of A to the lane before it, among 32. `write_disable_mask` has four words
    for each block, with a bit for each lane of D to leave as it is.
    """
    blocks, masks = blocks_in(group), () if write_disable_mask is None else write_disable_mask
    words = [to_ir(word, Uint32) for word in masks]
    if write_disable_mask is not None and len(words) != 4 * blocks:
        raise ValueError(f"`write_disable_mask` must have {4 * blocks} words, not {len(words)}")
    Umma(
        choice("kind", kind, Tcgen05MMAKind).value,
        blocks,
        a_in_tmem=not is_number(a),
        masks_lanes=bool(words),
        d_shift=index(scale_input_d or 0),
        collector=_option("collector_op", collector_op, Tcgen05MMACollectorOp),
        shifts_a=bool(a_shift),
    )(*_matrices(d, a, b, idesc), to_ir(enable_input_d, Boolean), *words)


@public_op
def tcgen05_mma_block_scale(
    kind: MMABlockScaleKind | str,
    group: CTAGroup | str,
    d: Address,
    a: Address | Scalar,
    b: Scalar,
    idesc: Scalar,
    enable_input_d: Scalar,
    scale_a: Address,
    scale_b: Address,
    *,
    scale_vec_size: Tcgen05MMABlockScale | str | None = None,
    collector_op: Tcgen05MMACollectorOp | str | None = None,
) -> None:
    """As `tcgen05_mma`, with each block of A and B along K times its scale in tensor memory."""
    family = choice("kind", kind, MMABlockScaleKind)
    size = choice("scale_vec_size", scale_vec_size or "default", Tcgen05MMABlockScale)
    if size is Tcgen05MMABlockScale.DEFAULT and family is MMABlockScaleKind.MXF4NVF4:
        raise ValueError("the kind MXF4NVF4 needs a `scale_vec_size`, BLOCK16 or BLOCK32")
    Umma(
        family.value,
        blocks_in(group),
        a_in_tmem=not is_number(a),
        scale_block=16 if size is Tcgen05MMABlockScale.BLOCK16 else 32,
        collector=_option("collector_op", collector_op, Tcgen05MMACollectorOp),
    )(
        *_matrices(d, a, b, idesc),
        in_tmem(scale_a, "`scale_a`"),
        in_tmem(scale_b, "`scale_b`"),
        to_ir(enable_input_d, Boolean),
    )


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
    CopyToTmem(
        choice("shape", shape, Tcgen05CpShape).value,
        blocks_in(group),
        _option("multicast", multicast, Tcgen05CpMulticast),
        _option("src_format", src_format, Tcgen05CpSrcFormat),
    )(in_tmem(taddr, "the destination"), _descriptor("the source", smem_desc))


@public_op
def tcgen05_commit(
    addr: Address, *, multicast_mask: Scalar | None = None, group: CTAGroup | str | None = None
) -> None:
    """Arrive on an mbarrier once this thread's MMAs and copies so far are done.

    With `multicast_mask`, arrive at that place in each block whose rank is a set bit.
    """
    masks = [] if multicast_mask is None else [to_ir(multicast_mask, Uint16)]
    UmmaCommit(blocks_in(group), bool(masks))(in_cluster(addr, "an mbarrier"), *masks)


@public_op
def tcgen05_fence(kind: Tcgen05Fence | str) -> None:
    """Keep this thread's tcgen05 instructions on their side of a barrier."""
    ThreadSyncFence(choice("kind", kind, Tcgen05Fence).value)()


def _option(name: str, option: object, kind: Any) -> Any:
    return None if option is None else choice(name, option, kind).value


def _descriptor(of: str, descriptor: Any) -> Value:
    if not (is_number(descriptor) and dtype_of(descriptor).width == 64):
        raise TypeError(f"{of} is given by the 64 bits of a Tcgen05SmemDesc, not by {descriptor!r}")
    return to_ir(descriptor, Uint64)


def _matrices(d: Address, a: Any, b: Scalar, idesc: Scalar) -> list[Value]:
    first = _descriptor("A", a) if is_number(a) else in_tmem(a, "A, unless it is a descriptor,")
    return [in_tmem(d, "D"), first, _descriptor("B", b), to_ir(idesc, Uint32)]
