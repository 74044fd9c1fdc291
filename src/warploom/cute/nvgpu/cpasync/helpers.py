"""Making TMA atoms on the host, and partitioning tiles for them in a kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from ....frontend.numeric import Int16, Numeric, TFloat32, Uint8
from ....frontend.user_op import public_op
from ....hw.tensor_map import DataType
from ....isa.tensor_map import EncodeTensorMap
from ....layout import (
    Layout,
    coalesce,
    complement,
    composition,
    concat,
    cosize,
    domain_offset,
    group_modes,
    logical_divide,
    make_layout_image_mask,
    pretty_str,
    rank,
    right_inverse,
    size,
)
from ...algebra import filter_zeros
from ...atom import CopyAtom
from ...pointer import Pointer
from ...storage import storage_bits
from ...tensor import Tensor
from ...transfer import GLOBAL, SHARED, pointer_in
from ..swizzles import split_layout, swizzle_mode, with_swizzled_pointer
from .box import leaf_coordinates, one_stage, tiled_geometry
from .tensor_copy import TmaCopyOp, TmaTrait


class TmaInfo:
    """A TMA `atom`, its coordinate tensor `tma_tensor`, and the `smem_layout` it was made for.

    It unpacks as `atom, tma_tensor`.
    """

    def __init__(self, copy_atom: CopyAtom, tma_tensor: Tensor, smem_layout: Any = None) -> None:
        self.atom = copy_atom
        self.tma_tensor = tma_tensor
        self.smem_layout = smem_layout

    def __iter__(self) -> Iterator[Any]:
        return iter((self.atom, self.tma_tensor))

    def __getitem__(self, index: Any) -> Any:
        return (self.atom, self.tma_tensor)[index]

    def __len__(self) -> int:
        return 2


def tma_trait(atom: CopyAtom) -> TmaTrait:
    """Return the trait of an atom that must be a TMA atom."""
    trait = getattr(atom, "_trait", None)
    if not isinstance(trait, TmaTrait):
        what = type(atom.op if isinstance(atom, CopyAtom) else atom).__name__
        raise TypeError(f"expected the atom that make_tiled_tma_atom gives, not a {what}")
    return trait


def check_global(tensor: Tensor) -> None:
    """Refuse a tensor that a tensor map can't describe."""
    pointer = getattr(tensor, "iterator", None)
    in_memory = isinstance(pointer, Pointer) and pointer.memspace in GLOBAL and not pointer.swizzle
    if not in_memory or not isinstance(tensor.layout, Layout):
        raise TypeError(f"TMA needs a tensor in global memory with a plain layout, not {tensor}")


def map_type(
    op: TmaCopyOp, tensor: Tensor, internal_type: type[Numeric] | None, ctas: Any, im2col: bool
) -> tuple[DataType, tuple[int, int]]:
    """Check what all maps need; return the map's type, and the bits of the tensor's and its own."""
    if not isinstance(op, TmaCopyOp) or op._is_im2col != im2col:
        raise TypeError(f"expected a CopyBulkTensor{'Im2Col' if im2col else 'Tile'} op, not {op!r}")
    check_global(tensor)
    op._require(
        type(ctas) is int and (ctas == 1 or (op._is_multicast and 1 <= ctas <= 16)),
        f"num_multicast must be 1, or for a multicast operation a constant up to 16, not {ctas}",
    )
    dtype = tensor.element_type
    op._require(not (op._reduction and storage_bits(dtype) < 8), f"{dtype} can't be reduced into")
    if storage_bits(dtype) < 8 and internal_type is not None and internal_type.width == 8:
        op._require(not im2col, f"im2col doesn't pad {dtype} to bytes")
        return DataType.U4_ALIGN16B if dtype.width == 4 else DataType.U6_ALIGN16B, (8, 8)
    op._require(
        dtype.width != 6,
        f"TMA moves {dtype} only to and from a layout of a byte for each element",
        "give internal_type=Uint8, and a shared layout of Uint8",
    )
    internal = internal_type or (Uint8 if dtype.width <= 8 else dtype)
    data_type = DataType.TFLOAT32 if internal is TFloat32 else DataType.of(internal.ir_type)
    op._check_type(data_type.type)
    return data_type, (storage_bits(dtype), storage_bits(internal))


def make_atom_for_tile(
    op: TmaCopyOp,
    tensor: Tensor,
    smem_layout: Any,
    tile_of: Callable[[Layout], Layout],
    ctas: int,
    internal_type: type[Numeric] | None,
) -> TmaInfo:
    """Make a tiled TMA atom. `tile_of` cuts the first tile from a layout of the tensor's shape."""
    data_type, widths = map_type(op, tensor, internal_type, ctas, im2col=False)
    staged_type = Uint8 if data_type.is_padded else tensor.element_type
    shared, swizzle = split_layout(smem_layout, staged_type)
    tile = tile_of(leaf_coordinates(tensor.shape))
    geometry = tiled_geometry(tensor.layout, tile, one_stage(shared, tile), swizzle, widths, ctas)
    geometry = replace(geometry, packed_width=data_type.bits) if data_type.is_padded else geometry
    dimensions, strides = geometry.measure(tensor.layout)
    encode = EncodeTensorMap(data_type, geometry.rank, geometry.box, swizzle=swizzle)
    tensor_map = encode(tensor.iterator.address.ir, *[x.ir for x in (*dimensions, *strides)])
    atom = CopyAtom(op, op._trait(op, staged_type, tensor_map, geometry, ctas))
    coordinates = Tensor((0,) * geometry.rank, geometry.coordinates(tensor.layout))
    return TmaInfo(atom, coordinates, smem_layout)


@public_op
def make_tiled_tma_atom(
    op: TmaCopyOp,
    gmem_tensor: Tensor,
    smem_layout: Any = None,
    cta_tiler: Any = None,
    num_multicast: int = 1,
    *,
    internal_type: type[Numeric] | None = None,
    smem_layout_: Any = None,
) -> TmaInfo:
    """Return the TMA atom that copies tiles of `gmem_tensor`, and its coordinate tensor.

    Call it in host code, and pass both to the kernel. The kernel tiles the coordinate tensor in
    place of `gmem_tensor`, and gives the tiles to `tma_partition`.

    - `op` is a `CopyBulkTensorTile*Op` or a `CopyReduceBulkTensorTileS2GOp`.
    - `smem_layout` is the layout of one tile in shared memory, and may have a last mode of stages.
      `smem_layout_` is another name for it.
    - `cta_tiler` is the tile. One that a single TMA box can't hold takes several instructions.
    - `num_multicast` is the number of CTAs that share a multicast. Each loads a slice for all.
    - `internal_type` is the element type of the tensor map, if it is not the tensor's. TFloat32
      rounds the values. With an 8-bit type, each 16 elements of 4 or 6 bits are padded to 16 bytes
      of shared memory (sm_100).
    """
    if cta_tiler is None or (smem_layout is None) == (smem_layout_ is None):
        raise TypeError("make_tiled_tma_atom takes one `smem_layout` and a `cta_tiler`")
    return make_atom_for_tile(
        op,
        gmem_tensor,
        smem_layout_ if smem_layout is None else smem_layout,
        lambda layout: composition(layout, cta_tiler),
        num_multicast,
        internal_type,
    )


@public_op
def tma_partition(
    atom: CopyAtom, cta_coord: Any, cta_layout: Layout, smem_tensor: Tensor, gmem_tensor: Tensor
) -> tuple[Tensor, Tensor]:
    """Partition a shared tensor and a coordinate tensor for a TMA atom, and return both.

    Each comes as (Tile, Rest...), with the tile's modes grouped by `group_modes`, and is returned
    as ((Box, Boxes), Rest...). Slice the results in their later modes, and pass them to
    `cute.copy`.

    `cta_layout` numbers the CTAs that share a multicast, and `cta_coord` is this CTA's coordinate
    in it. Without a multicast, pass 0 and `make_layout(1)`.
    """
    trait = tma_trait(atom)
    pointer_in(trait, "shared tensor", smem_tensor, SHARED)
    smem_tensor = with_swizzled_pointer(smem_tensor)
    swizzle = swizzle_mode(smem_tensor.iterator.swizzle)
    if swizzle and swizzle is not trait.geometry.swizzle:
        raise ValueError(
            f"{smem_tensor} is not swizzled like the layout that the atom was made for"
        )
    elements = size(smem_tensor, 0)
    if size(gmem_tensor, 0) != elements or elements % trait.values:
        raise ValueError(
            f"the first modes of {pretty_str(smem_tensor.shape)} and "
            f"{pretty_str(gmem_tensor.shape)} must each be the atom's whole tile; use group_modes"
        )
    if cosize(cta_layout) != trait.ctas:
        raise ValueError(f"the atom is shared by {trait.ctas} CTAs, but cta_layout is {cta_layout}")
    contiguous = right_inverse(smem_tensor.layout[0])
    order = logical_divide(
        concat(concat(contiguous, complement(contiguous, elements))), trait.values
    )

    def regrouped(tensor: Tensor) -> Tensor:
        rest = rank(tensor) - 1
        boxes = coalesce(composition(tensor, (order, *[None] * rest)), target_profile=((1, 1),))
        return boxes

    shared, coordinates = regrouped(smem_tensor), regrouped(gmem_tensor)
    if (
        isinstance(coordinates.iterator, tuple)
        and coordinates.layout[0][0] != trait.geometry.vector
    ):
        raise ValueError(
            f"the atom moves the box {trait.geometry.vector}, but these tiles would need "
            f"{coordinates.layout[0][0]}; give it the layout and the tiler that it was made with"
        )
    start = (cta_layout(cta_coord) * (trait.values // trait.ctas), 0)
    return (
        domain_offset((start, *[0] * (rank(shared) - 1)), shared),
        domain_offset((start, *[0] * (rank(coordinates) - 1)), coordinates),
    )


def distinct_boxes(
    atom: CopyAtom, smem_tensor: Tensor, gmem_tensor: Tensor, place: Any = 0
) -> tuple[Tensor, Tensor]:
    """As `tma_partition`, without the repeats of a tile that has strides of 0, as scales do."""
    ctas = Layout(tma_trait(atom).ctas)
    shared, coordinates = tma_partition(atom, place, ctas, smem_tensor, gmem_tensor)
    if size(filter_zeros(shared)) == size(shared):
        return shared, coordinates
    return filter_zeros(shared), filter_zeros(coordinates)


@public_op
def create_tma_multicast_mask(cta_layout_vmnk: Layout, cta_coord_vmnk: Any, mcast_mode: int) -> Any:
    """Return the `mcast_mask` of the CTAs that lie along one mode of the cluster from this one.

    It is an Int16 with a bit for each CTA of `cta_layout_vmnk` whose coordinate differs from
    `cta_coord_vmnk` only in the mode `mcast_mode`. That mode is 2 (N) for A, and 1 (M) for B.
    """
    return Int16(make_layout_image_mask(cta_layout_vmnk, cta_coord_vmnk, mcast_mode))


@public_op
def group_bulk_copy_modes(src: Tensor, dst: Tensor) -> tuple[Tensor, Tensor]:
    """Return two tensors with all their modes grouped as the first, for one bulk copy."""
    return group_modes(src, 0, rank(src)), group_modes(dst, 0, rank(dst))
