"""Asynchronous copies of a run of bytes, named destination first.

Each thread that calls one starts a copy of its own. The size and both addresses of a bulk copy are
multiples of 16. One to global memory joins the thread's open bulk group; one to shared memory
counts its bytes on `mbar`, in the destination's CTA. `l2_cache_hint` is a 64-bit cache policy.
"""

from __future__ import annotations

from operator import index

from ...cute import arch
from ...frontend.numeric import Int32, Scalar, Uint16, Uint64, to_ir
from ...frontend.user_op import public_op
from ...hw.spaces import Space
from ...ir import Value
from ...isa.async_copy import CopyAsync
from ...isa.bulk_copy import BulkCopy, BulkPrefetch
from .addresses import Address, in_cluster, in_global, in_own_cta, in_own_shared
from .modifiers import LoadCacheModifier, Modifier, optional, type_named, word


class CpReduceOp(Modifier):
    """How a bulk copy combines its elements with those at the destination."""

    ADD = "add"
    MIN = "min"
    MAX = "max"
    INC = "inc"
    DEC = "dec"
    AND = "and"
    OR = "or"
    XOR = "xor"


class CpReduceType(Modifier):
    """The elements that a bulk copy combines."""

    B32 = "b32"
    B64 = "b64"
    U32 = "u32"
    U64 = "u64"
    S32 = "s32"
    S64 = "s64"
    F16 = "f16"
    BF16 = "bf16"
    F32 = "f32"
    F64 = "f64"


@public_op
def cp_async_shared_global(
    dst: Address,
    src: Address,
    size: int,
    modifier: LoadCacheModifier | str,
    *,
    cp_size: Scalar | None = None,
) -> None:
    """Start a copy of 4, 8 or 16 bytes. `modifier` is CA, or for 16 bytes CG to bypass L1.

    With `cp_size`, only so many bytes are read, and the rest are zeros.
    """
    read = optional(cp_size, Int32)
    if read and (read[0].high < 0 or read[0].low > size):
        raise ValueError(f"`cp_size` must be from 0 to the size, {size}, not {cp_size}")
    copy = CopyAsync(index(size), word("modifier", modifier, LoadCacheModifier), bool(read))
    copy(in_own_shared(dst, "the destination"), in_global(src, "the source"), *read)


@public_op
def cp_async_mbarrier_arrive(addr: Address, *, noinc: bool | None = None) -> None:
    """Make a phase wait for this thread's copies so far; with `noinc`, as a counted arrival."""
    arrive = arch.cp_async_mbarrier_arrive_noinc if noinc else arch.cp_async_mbarrier_arrive
    arrive(in_own_cta(addr, "the mbarrier"))


@public_op
def cp_async_bulk_prefetch(
    src_mem: Address, size: Scalar, *, l2_cache_hint: Scalar | None = None
) -> None:
    """Hint that `size` bytes of global memory will soon be read."""
    policy = optional(l2_cache_hint, Uint64)
    BulkPrefetch(bool(policy))(in_global(src_mem, "the source"), _size(size), *policy)


@public_op
def cp_async_bulk_shared_cluster_global(
    dst_mem: Address,
    src_mem: Address,
    mbar: Address,
    size: Scalar,
    *,
    multicast_mask: Scalar | None = None,
    l2_cache_hint: Scalar | None = None,
) -> None:
    """Load `size` bytes into any CTA, or into each whose rank is a bit of `multicast_mask`."""
    mask, policy = optional(multicast_mask, Uint16), optional(l2_cache_hint, Uint64)
    BulkCopy(Space.SHARED_CLUSTER, Space.GLOBAL, bool(mask), bool(policy))(
        in_cluster(dst_mem, "the destination"),
        in_global(src_mem, "the source"),
        _size(size),
        in_cluster(mbar, "the mbarrier"),
        *mask,
        *policy,
    )


@public_op
def cp_async_bulk_shared_cluster_shared_cta(
    dst_mem: Address, src_mem: Address, mbar: Address, size: Scalar
) -> None:
    """Copy `size` bytes to another CTA."""
    BulkCopy(Space.SHARED_CLUSTER, Space.SHARED)(
        in_cluster(dst_mem, "the destination"),
        in_own_shared(src_mem, "the source"),
        _size(size),
        in_cluster(mbar, "the mbarrier"),
    )


@public_op
def cp_async_bulk_global_shared_cta(
    dst_mem: Address,
    src_mem: Address,
    size: Scalar,
    *,
    l2_cache_hint: Scalar | None = None,
    byte_mask: Scalar | None = None,
) -> None:
    """Store `size` bytes. From sm_100 on, `byte_mask` may pick which of each 16 are written."""
    policy, mask = optional(l2_cache_hint, Uint64), optional(byte_mask, Uint16)
    store = BulkCopy(Space.GLOBAL, Space.SHARED, has_policy=bool(policy), has_byte_mask=bool(mask))
    store(*_stored(dst_mem, src_mem, size), *policy, *mask)


@public_op
def cp_reduce_async_bulk_global_shared_cta(
    dst: Address,
    src: Address,
    size: Scalar,
    *,
    op: CpReduceOp | str = CpReduceOp.ADD,
    type: CpReduceType | str = CpReduceType.BF16,
    noftz: bool = False,
    l2_cache_hint: Scalar | None = None,
) -> None:
    """As `cp_async_bulk_global_shared_cta`, but combine each element with what is there.

    `noftz` may be set for the addition of F16 or BF16, which always keeps subnormals.
    """
    operation, name = word("op", op, CpReduceOp), word("type", type, CpReduceType)
    if noftz and (operation != "add" or name not in ("f16", "bf16")):
        raise ValueError(f"`noftz` goes with the addition of f16 or bf16, not {operation}.{name}")
    policy = optional(l2_cache_hint, Uint64)
    reduce = BulkCopy(Space.GLOBAL, Space.SHARED, False, bool(policy), operation, type_named(name))
    reduce(*_stored(dst, src, size), *policy)


def _stored(dst: Address, src: Address, size: Scalar) -> list[Value]:
    return [in_global(dst, "the destination"), in_own_shared(src, "the source"), _size(size)]


def _size(size: Scalar) -> Value:
    count = to_ir(size, Int32)
    if count.low == count.high and (count.low <= 0 or count.low % 16):
        raise ValueError(f"a bulk copy moves a positive multiple of 16 bytes, not {count.low}")
    return count
