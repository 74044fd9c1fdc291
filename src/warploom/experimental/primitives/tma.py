"""The TMA unit's copies of a box of a tensor, named destination first.

Each thread that calls one starts a copy of its own, so put it under `elect_sync`. A descriptor is
what `TensorMap.get_ptr` gives, and coordinates go from the innermost dimension out.
`l2_cache_hint` is a 64-bit cache policy.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...frontend.control.parts import is_integer
from ...frontend.numeric import Int32, Scalar, Uint16, Uint32, Uint64, to_ir
from ...frontend.user_op import public_op
from ...hw.spaces import RANK_SHIFT
from ...ir import Value
from ...isa.bulk_copy import TensorLoad, TensorPrefetch, TensorStore
from .addresses import Address, in_cluster, in_own_cta, in_own_shared, tensor_map_at
from .modifiers import CTAGroup, Modifier, cta_count, optional, word


class TMALoadMode(Modifier):
    """How a load walks a tensor map. The two wide im2col modes are refused."""

    TILE = "tile"
    IM2COL = "im2col"
    IM2COL_W = "im2col_w"
    IM2COL_W_128 = "im2col_w_128"
    TILE_GATHER4 = "tile_gather4"


class TMAStoreMode(Modifier):
    """How a store walks a tensor map."""

    TILE = "tile"
    IM2COL = "im2col"
    TILE_SCATTER4 = "tile_scatter4"


class TMARedux(Modifier):
    """How a store combines its elements with those of the tensor."""

    ADD = "add"
    MIN = "min"
    MAX = "max"
    INC = "inc"
    DEC = "dec"
    AND = "and"
    OR = "or"
    XOR = "xor"


@public_op
def cp_async_bulk_tensor_shared_cta_global(
    dst_mem: Address,
    tma_descriptor: Address,
    coordinates: Sequence[Scalar],
    mbar: Address,
    im2col_offsets: Sequence[Scalar] | None = None,
    *,
    l2_cache_hint: Scalar | None = None,
    mode: TMALoadMode | str | None = None,
) -> None:
    """Load a box into this CTA's shared memory, and count its bytes on `mbar`.

    An im2col load has an offset for each coordinate but the first and the last. TILE_GATHER4 takes
    a column and then four rows, of a matrix whose box is one row.
    """
    cp_async_bulk_tensor_shared_cluster_global(
        in_own_cta(dst_mem, "the destination"),
        tma_descriptor,
        coordinates,
        in_own_cta(mbar, "the mbarrier"),
        im2col_offsets or (),
        l2_cache_hint=l2_cache_hint,
        mode=mode,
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
    l2_cache_hint: Scalar | None = None,
    mode: TMALoadMode | str | None = None,
    group: CTAGroup | str | None = None,
) -> None:
    """Load a box into any CTA of the cluster, and count its bytes on `mbar` in that CTA.

    With `multicast_mask`, each CTA whose rank is a set bit gets the box and the count, at the
    same places in its own memory. With a `group` of two, the bytes are counted in the even CTA
    of each pair.
    """
    mask, policy = optional(multicast_mask, Uint16), optional(l2_cache_hint, Uint64)
    ctas, barrier = cta_count(group), Uint32.wrap(in_cluster(mbar, "the mbarrier"))
    walk = _load_walk(mode, coordinates, im2col_offsets)
    TensorLoad(**walk, has_policy=bool(policy), multicast=bool(mask), cta_group=ctas)(
        in_cluster(dst_mem, "the destination"),
        *_box(tma_descriptor, coordinates),
        (barrier & ~(ctas - 1 << RANK_SHIFT)).ir,
        *[to_ir(offset, Uint16) for offset in im2col_offsets],
        *mask,
        *policy,
    )


@public_op
def cp_async_bulk_tensor_prefetch(
    tma_descriptor: Address,
    coordinates: Sequence[Scalar],
    im2col_offsets: Sequence[Scalar] = (),
    *,
    mode: TMALoadMode | str | None = None,
    l2_cache_hint: Scalar | None = None,
) -> None:
    """Hint that a box will soon be loaded."""
    policy = optional(l2_cache_hint, Uint64)
    TensorPrefetch(**_load_walk(mode, coordinates, im2col_offsets), has_policy=bool(policy))(
        *_box(tma_descriptor, coordinates),
        *[to_ir(offset, Uint16) for offset in im2col_offsets],
        *policy,
    )


@public_op
def cp_async_bulk_tensor_global_shared_cta(
    tma_descriptor: Address,
    src_mem: Address,
    coordinates: Sequence[Scalar],
    *,
    l2_cache_hint: Scalar | None = None,
    mode: TMAStoreMode | str | None = None,
) -> None:
    """Store a box from shared memory. The copy joins the thread's open bulk group."""
    _store(_box(tma_descriptor, coordinates), src_mem, None, mode, l2_cache_hint)


@public_op
def cp_async_bulk_tensor_reduce(
    tma_descriptor: Address,
    src_mem: Address,
    red_kind: TMARedux | str,
    coordinates: Sequence[Scalar],
    *,
    mode: TMAStoreMode | str | None = None,
    l2_cache_hint: Scalar | None = None,
) -> None:
    """As `cp_async_bulk_tensor_global_shared_cta`, but combine each element with the tensor's."""
    reduction = word("red_kind", red_kind, TMARedux)
    _store(_box(tma_descriptor, coordinates), src_mem, reduction, mode, l2_cache_hint)


def _store(
    box: list[Value], src_mem: Address, reduction: str | None, mode: object, hint: Scalar | None
) -> None:
    walk = _walk(word("mode", mode, TMAStoreMode, "tile"), len(box) - 1)
    policy = optional(hint, Uint64)
    store = TensorStore(**walk, has_policy=bool(policy), reduction=reduction)
    store(*box, in_own_shared(src_mem, "the source"), *policy)


def _load_walk(mode: object, coordinates: Sequence[Any], offsets: Sequence[Any]) -> dict[str, Any]:
    name = word("mode", mode, TMALoadMode, "im2col" if offsets else "tile")
    walk = _walk(name, len(coordinates))
    if len(offsets) != (len(coordinates) - 2 if name == "im2col" else 0):
        raise ValueError(
            f"{len(offsets)} im2col offsets don't go with {len(coordinates)} coordinates "
            f"in the mode {name}"
        )
    return walk


def _walk(mode: str, coordinates: int) -> dict[str, Any]:
    """Return the fields of a `TensorCopy` that a mode decides."""
    if mode in ("tile_gather4", "tile_scatter4"):
        if coordinates != 5:
            raise ValueError(f"{mode} takes a column and four rows, not {coordinates} coordinates")
        return {"rank": 2, "four_rows": True}
    if mode not in ("tile", "im2col"):
        raise ValueError(f"warploom's TMA instructions have no mode {mode}")
    return {"rank": coordinates, "im2col": mode == "im2col"}


def _box(tma_descriptor: Address, coordinates: Sequence[Scalar]) -> list[Value]:
    address = tensor_map_at(tma_descriptor)
    if not all(map(is_integer, coordinates)):
        raise TypeError(f"the coordinates of a box are integers, not {coordinates!r}")
    return [address, *[to_ir(number, Int32) for number in coordinates]]
