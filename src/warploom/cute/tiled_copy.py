"""A copy atom repeated over threads and values, and each thread's share of a tile."""

from __future__ import annotations

from typing import Any

from ..frontend.user_op import public_op
from ..layout import (
    ComposedLayout,
    Layout,
    coalesce,
    composition,
    concat,
    cosize,
    filter,
    is_static,
    left_inverse,
    logical_product,
    make_layout_tv,
    offsets,
    pretty_str,
    product_each,
    rank,
    recast_layout,
    right_inverse,
    size,
    slice_,
    zipped_divide,
)
from ..layout.compose import as_tile
from .atom import CopyAtom, CopyOp, CopyTrait, check_atom
from .tensor import Tensor
from .tiled_mma import TiledMma


class TiledCopy(CopyAtom):
    """A copy atom repeated over threads and values to cover a tile, from `make_tiled_copy_tv`.

    `get_slice` gives the view with which a thread partitions tensors, and `cute.copy` runs it.
    `layout_tv_tiled` maps (thread, value) to the column-major index in a tile, and `tiler_mn` cuts
    such tiles from a tensor.
    """

    def __init__(
        self, op: CopyOp, trait: CopyTrait, layout_tv: Layout, tiler_mn: tuple[Layout, ...]
    ) -> None:
        super().__init__(op, trait)
        self.layout_tv_tiled = layout_tv
        self.tiler_mn = tiler_mn

    def __str__(self) -> str:
        return (
            f"Tiled Copy\n  Tiler MN:        {pretty_str(self.tiler_mn)}\n"
            f"  TV Layout tiled: {self.layout_tv_tiled}\n{super().__str__()}"
        )

    @property
    def size(self) -> int:
        """The number of threads."""
        return int(size(self.layout_tv_tiled, 0))

    @property
    def layout_src_tv_tiled(self) -> Layout:
        """The layout from (thread, value) to the index in the tile of each element read."""
        return self._tv_layout(self.layout_src_tv)

    @property
    def layout_dst_tv_tiled(self) -> Layout:
        """The layout from (thread, value) to the index in the tile of each element written."""
        return self._tv_layout(self.layout_dst_tv)

    @public_op
    def get_slice(self, thr_idx: Any) -> ThrCopy:
        """Return the `ThrCopy` of thread `thr_idx`. It shares this object's fields."""
        return ThrCopy(self, thr_idx)

    get_thread_slice = get_slice

    @public_op
    def retile(self, src: Tensor) -> Tensor:
        """Return a view of a thread's fragment (V, M, N, ...) in the shape that this copy takes.

        The fragment comes from another partition. Its first mode must hold the first values of this
        copy, as an MMA's fragment does for the copies of `make_tiled_copy_A`, `_B` and `_C`.
        """
        values = size(src, 0)
        tile = Layout(product_each(self.tiler_mn))
        owners = composition(right_inverse(self.layout_tv_tiled), tile)
        # Which of the fragment's vectors each part of the tile falls in, for one thread.
        vectors = recast_layout(self.size * values, 1, owners)
        in_order = logical_product(Layout(values), right_inverse(vectors))
        by_atom = zipped_divide(in_order, self._trait.values)
        tiles = zipped_divide(src, (values, *product_each(vectors)))
        rest = (0, *[None] * (rank(src) - 1))
        retiled: Tensor = slice_(composition(tiles, (by_atom, None)), (None, rest))
        return retiled

    def _tv_layout(self, side: Layout) -> Layout:
        """Return (thread, (atom's value, rest)) to index in the tile, for a side of the atom."""
        reference = self._trait.layout_ref
        atoms = zipped_divide(self.layout_tv_tiled, product_each(reference))
        atom, rest = composition(atoms[0], composition(right_inverse(reference), side)), atoms[1]
        values = concat(coalesce(atom[1]), coalesce(rest[1]))
        return concat(coalesce(concat(atom[0], rest[0])), values)


class ThrCopy(TiledCopy):
    """One thread's view of a tiled copy, from `get_slice`.

    `partition_S` and `partition_D` give the thread's elements of the source and the destination.
    """

    def __init__(self, tiled: TiledCopy, thr_idx: Any) -> None:
        super().__init__(tiled.op, tiled._trait, tiled.layout_tv_tiled, tiled.tiler_mn)
        self.thr_idx = thr_idx

    @public_op
    def partition_S(self, src: Tensor) -> Tensor:
        """Return the thread's elements of a source (M, N, ...), as (V, tiles in M, in N, ...).

        V is (values of one instruction, instructions in a tile).
        """
        return self._share(self._trait.source_view(src), self.layout_src_tv_tiled)

    @public_op
    def partition_D(self, dst: Tensor) -> Tensor:
        """Return the thread's elements of a destination, arranged as `partition_S` does."""
        return self._share(dst, self.layout_dst_tv_tiled)

    def _share(self, tensor: Tensor, layout_tv: Layout) -> Tensor:
        if rank(tensor) < len(self.tiler_mn):
            raise ValueError(
                f"a tensor of shape {pretty_str(tensor.shape)} has fewer modes than the tiled "
                f"copy's tile {pretty_str(product_each(self.tiler_mn))}"
            )
        tiles = composition(zipped_divide(tensor, self.tiler_mn), (layout_tv, None))
        share: Tensor = slice_(tiles, ((self.thr_idx, None), (None,) * rank(tensor)))
        return share


@public_op
def make_tiled_copy(atom: CopyAtom, layout_tv: Layout, tiler_mn: Any) -> TiledCopy:
    """Return the tiled copy that repeats an atom by an explicit thread-value layout.

    `tiler_mn` is the tile's shape, and `layout_tv` maps (thread, value) to the column-major index
    in that tile. Its numbers of threads and values must be multiples of the atom's.
    """
    check_atom(atom, CopyAtom, "make_copy_atom")
    if not isinstance(layout_tv, Layout | ComposedLayout):
        raise TypeError(f"`layout_tv` must be a layout, as make_layout gives, not {layout_tv!r}")
    modes = tiler_mn if isinstance(tiler_mn, tuple | list) else (tiler_mn,)
    tiler = tuple(Layout(mode) if isinstance(mode, tuple) else as_tile(mode) for mode in modes)
    if rank(layout_tv) != 2 or not is_static((layout_tv, tiler)):
        raise ValueError(
            "a tiled copy needs a static (thread, value) layout and a static tiler, "
            f"not {layout_tv} and {pretty_str(tiler)}"
        )
    trait = atom._trait
    for what, needed, given in zip(
        ("threads", "values a thread"), product_each(trait.layout_ref), product_each(layout_tv)
    ):
        if given % needed:
            raise ValueError(
                f"the tiled copy has {given} {what}, but one {type(atom.op).__name__} of "
                f"{trait.value_type} takes {needed}; use a multiple of that, or a smaller atom"
            )
    return TiledCopy(atom.op, trait.unpack(), layout_tv, tiler)


@public_op
def make_tiled_copy_tv(atom: CopyAtom, thr_layout: Layout, val_layout: Layout) -> TiledCopy:
    """Return the tiled copy for an arrangement of threads, each of which copies a small block.

    - `atom` is the instruction, from `make_copy_atom`.
    - `thr_layout` maps a position (m, n) in the arrangement to a thread's index.
    - `val_layout` maps a position (m, n) in a thread's block to a value's index. One instruction
      takes consecutive values, so for a vector those must be contiguous in memory.

    The tile's shape is the product of the two shapes, mode by mode. With threads `(4,8):(8,1)` and
    values `(1,8):(8,1)`, 32 threads copy a 4 x 64 tile, each taking 8 adjacent elements of a row.
    """
    tiler, layout_tv = make_layout_tv(thr_layout, val_layout)
    return make_tiled_copy(atom, layout_tv, tiler)


@public_op
def make_tiled_copy_A(atom: CopyAtom, tiled_mma: TiledMma) -> TiledCopy:
    """Return the tiled copy that gives each thread the elements of A that it has in `tiled_mma`."""
    check_atom(tiled_mma, TiledMma, "make_tiled_mma")
    return make_tiled_copy(atom, tiled_mma.tv_layout_A_tiled, _tile(tiled_mma, 0, 2))


@public_op
def make_tiled_copy_B(atom: CopyAtom, tiled_mma: TiledMma) -> TiledCopy:
    """Return the tiled copy that gives each thread the elements of B that it has in `tiled_mma`."""
    check_atom(tiled_mma, TiledMma, "make_tiled_mma")
    return make_tiled_copy(atom, tiled_mma.tv_layout_B_tiled, _tile(tiled_mma, 1, 2))


@public_op
def make_tiled_copy_C(atom: CopyAtom, tiled_mma: TiledMma) -> TiledCopy:
    """Return the tiled copy that gives each thread the elements of C that it has in `tiled_mma`."""
    check_atom(tiled_mma, TiledMma, "make_tiled_mma")
    return make_tiled_copy(atom, tiled_mma.tv_layout_C_tiled, _tile(tiled_mma, 0, 1))


@public_op
def make_tiled_copy_C_atom(atom: CopyAtom, mma: TiledMma) -> TiledCopy:
    """Return the smallest tiled copy that can retile the accumulator of `mma`.

    Its tile is one instruction of `atom` for each thread, which suits an epilogue's subtiles.
    """
    check_atom(mma, TiledMma, "make_tiled_mma")
    whole, values = mma.tv_layout_C_tiled, size(atom.layout_src_tv, 1)
    if values > size(whole, 1):
        raise ValueError(
            f"the atom copies {values} values a thread, but the MMA's tile has {size(whole, 1)}"
        )
    first = concat(whole[0], composition(whole[1], values))
    return _tightly_tiled(atom, first, _tile(mma, 0, 1))


@public_op
def make_tiled_copy_S(atom: CopyAtom, tiled_copy: TiledCopy) -> TiledCopy:
    """Return a tiled copy of `atom` with the tile and the source layout of `tiled_copy`."""
    check_atom(tiled_copy, TiledCopy, "make_tiled_copy")
    return make_tiled_copy(atom, tiled_copy.layout_src_tv_tiled, tiled_copy.tiler_mn)


@public_op
def make_tiled_copy_D(atom: CopyAtom, tiled_copy: TiledCopy) -> TiledCopy:
    """Return a tiled copy of `atom` with the tile and the destination layout of `tiled_copy`."""
    check_atom(tiled_copy, TiledCopy, "make_tiled_copy")
    return make_tiled_copy(atom, tiled_copy.layout_dst_tv_tiled, tiled_copy.tiler_mn)


@public_op
def make_cotiled_copy(atom: CopyAtom, atom_layout_tv: Layout, data_layout: Any) -> TiledCopy:
    """Return the tiled copy whose threads and values are assigned by offsets in memory.

    `atom_layout_tv` maps (thread, value) to an offset, and `data_layout` maps the data's
    coordinates to the same offsets.
    """
    while not isinstance(data_layout, Layout):
        data_layout = data_layout.outer
    # Offsets past the end fall on the first elements again, so surplus threads repeat work.
    inverse = concat(left_inverse(data_layout), Layout(1, 0))
    to_index = composition(inverse, atom_layout_tv)
    reached = [data_layout(index) for index in offsets(to_index[1])]
    if reached != list(offsets(atom_layout_tv[1])) or cosize(to_index) > size(data_layout):
        raise ValueError(f"{atom_layout_tv} has offsets that the data's {data_layout} lacks")
    return _tightly_tiled(atom, to_index, product_each(data_layout))


def _tile(mma: TiledMma, *modes: int) -> tuple[int, ...]:
    return tuple(map(mma.get_tile_size, modes))


def _tightly_tiled(atom: CopyAtom, layout_tv: Layout, shape: tuple[int, ...]) -> TiledCopy:
    """Make a copy whose tile has only those coordinates of `shape` that `layout_tv` reaches."""
    axes = range(len(shape))
    tiler = [
        filter(composition(Layout(shape, [int(other == axis) for other in axes]), layout_tv))
        for axis in axes
    ]
    tile = composition(Layout(shape), tiler)
    return make_tiled_copy(atom, composition(left_inverse(tile), layout_tv), tiler)
