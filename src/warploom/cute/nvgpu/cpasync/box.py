"""Chooses the box of a tensor map: the most of a tile that one TMA instruction can move."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import gcd, lcm, prod
from typing import Any, NamedTuple

from ....frontend.control.branches import only_if
from ....frontend.immutable import Immutable
from ....frontend.numeric import Int64, select
from ....hw.tensor_map import MAX_RANK, PADDED_ROW, SwizzleMode
from ....isa.debug import Expect
from ....layout import (
    E,
    Layout,
    ScaledBasis,
    coalesce,
    composition,
    flatten_to_tuple,
    is_static,
    pretty_str,
    rank,
    right_inverse,
    size,
    unflatten,
)
from ....layout.leaf import divisibility, equals, floor_div

MAX_BOX_SIDE = 256
SHARED_ALIGNMENT = 128  # Of the address that each instruction is given, in bytes.
_GRAIN_BITS = 128  # Global strides and the box's rows are multiples of this.


class Side(NamedTuple):
    """A dimension of a tensor map: the leaves of the tensor's layout in it, and the box's side."""

    leaves: tuple[int, ...]
    box: int


def leaf_coordinates(shape: Any) -> Layout:
    """Return the layout that gives a coordinate with one entry for each leaf of `shape`."""
    return Layout(shape, unflatten([E(i) for i in range(len(flatten_to_tuple(shape)))], shape))


def may_be_contiguous(strides: Sequence[Any], leaf: int) -> bool:
    """Whether a leaf's stride is 1, or is a run-time value while no other is known to be 1."""
    if type(strides[leaf]) is int:
        return equals(strides[leaf], 1)
    return not any(equals(stride, 1) for stride in strides)


def one_stage(shared: Layout, tile: Layout) -> Layout:
    """Return the layout of one tile in shared memory, given that or a layout of several stages."""
    if not is_static((shared, tile)):
        raise ValueError(
            f"a TMA tile must be static, but it is {pretty_str(tile.shape)} in global memory and "
            f"{shared} in shared; nest the tiler like the tensor's modes of run-time extent"
        )
    if size(shared) != size(tile) and rank(shared) == rank(tile) + 1:
        shared = shared[:-1]
    if size(shared) != size(tile):
        raise ValueError(
            f"the tile {pretty_str(tile.shape)} and the shared layout {shared} differ in size"
        )
    return shared


def contiguous_walk(tile: Layout, shared: Layout) -> list[Side]:
    """Return the leaves that shared memory runs through from its start, each from its own start."""
    walk = coalesce(composition(tile, right_inverse(shared)))
    sides = []
    for extent, step in zip(flatten_to_tuple(walk.shape), flatten_to_tuple(walk.stride)):
        if not isinstance(step, ScaledBasis) or step.value != 1:
            break
        sides.append(Side(step.path, extent))
    return sides


def fit_box(
    walk: Sequence[Side], limits: Sequence[int], width: int, swizzle: SwizzleMode
) -> list[Side]:
    """Cut a walk where it outgrows the limits; further instructions then move the rest."""
    if swizzle:
        limits = [8 * swizzle.span // width, *limits[1:]]
    box: list[Side] = []
    for side, limit in zip(walk, limits):
        if side.box > limit:
            bits = width * prod(inner.box for inner in box)
            divisors = [n for n in range(1, limit + 1) if side.box % n == 0]
            best = max(divisors, key=lambda n: (n * bits % (8 * SHARED_ALIGNMENT) == 0, n))
            return [*box, side._replace(box=best)]
        box.append(side)
    return box


def share_box(box: Sequence[Side], ctas: int, width: int, swizzle: SwizzleMode) -> list[Side]:
    """Return the part of a box that each of the CTAs of a multicast loads."""
    shared, left = list(box), ctas
    for index in reversed(range(len(box))):
        cut = min(left, box[index].box)
        if max(left, box[index].box) % cut:
            break
        shared[index], left = box[index]._replace(box=box[index].box // cut), left // cut
    sides = pretty_str([side.box for side in box])
    if left > 1:
        raise ValueError(f"the box {sides} can't be split evenly among {ctas} CTAs")
    if ctas > 1 and prod(side.box for side in shared) * width % (8 * SHARED_ALIGNMENT):
        raise ValueError(
            f"each of {ctas} CTAs must load a multiple of 128 bytes of the box {sides}"
        )
    row = shared[0].box * width
    if row % _GRAIN_BITS or (swizzle and row != 8 * swizzle.span):
        rule = f"the swizzle's {swizzle.span}" if swizzle else "a multiple of 16"
        raise ValueError(
            f"TMA moves rows of {rule} bytes, but only {row // 8} of this tile are contiguous in "
            "both memories; widen the tile, or choose a narrower swizzle"
        )
    return shared


@dataclass(frozen=True)
class Geometry(Immutable):
    """How a tensor map sees a tensor whose elements have `width` bits.

    The map's own elements have `internal_width` bits. `sides` go from the innermost out, and
    have the box of one CTA; `vector` has the coordinates of the box that all CTAs load.
    Elements that are padded to `width` in shared memory have a `packed_width` in global memory.
    `unclipped` has each tiled leaf that shares a dimension with others, with its tile's extent.
    """

    sides: tuple[Side, ...]
    vector: Layout
    width: int
    internal_width: int
    swizzle: SwizzleMode
    packed_width: int | None = field(default=None, kw_only=True)
    unclipped: tuple[tuple[int, int], ...] = field(default=(), kw_only=True)

    divides = False  # Whether `operands` takes divisions.

    @property
    def global_width(self) -> int:
        return self.packed_width or self.width

    @property
    def rank(self) -> int:
        return len(self.sides)

    @property
    def box(self) -> tuple[int, ...]:
        """The box, in the map's own elements."""
        return self.internal(self.sides[0].box), *[side.box for side in self.sides[1:]]

    def internal(self, elements: Any) -> Any:
        """Return a distance along the innermost dimension in the map's own elements."""
        common = gcd(self.width, self.internal_width)
        if self.width != common:
            elements = elements * (self.width // common)
        return floor_div(elements, self.internal_width // common)

    def operands(self, coordinate: tuple[Any, ...]) -> tuple[list[Any], list[Any]]:
        """Return the corner of the box at an element of the TMA tensor, and its im2col offsets."""
        first, *outer = (*coordinate, *[0] * self.rank)[: self.rank]
        return [self.internal(first), *outer], []

    def is_strided(self, layout: Layout) -> Any:
        """Whether the mode that must be contiguous is not, which may be known only at run time."""
        extents, strides = flatten_to_tuple(layout.shape), flatten_to_tuple(layout.stride)
        inner = self.sides[0].leaves[0]
        return (strides[inner] != 1) & (extents[inner] > 1)

    def measure(self, layout: Layout) -> tuple[list[Any], list[Any]]:
        """Return the map's dimensions, and its outer strides in bytes, for a tensor's layout."""
        extents, strides = flatten_to_tuple(layout.shape), flatten_to_tuple(layout.stride)
        with only_if(self.is_strided(layout)):
            Expect("the tensor map's contiguous mode must have a stride of 1")()
        for leaf, tile in self.unclipped:
            with only_if(extents[leaf] % tile != 0):
                Expect(
                    f"a tensor map has {MAX_RANK} dimensions, so TMA can't clip a tile in mode "
                    f"{leaf} of the flattened tensor; its extent must be a multiple of {tile}"
                )()
        dimensions: list[Any] = []
        steps: list[Any] = []
        grain = PADDED_ROW if self.packed_width else _GRAIN_BITS // self.width
        for side in self.sides:
            extent, step = extents[side.leaves[0]], strides[side.leaves[0]]
            if len(side.leaves) > 1:
                unit = self._unit(side, strides)
                reach = [(Int64(extents[i]) - 1) * (strides[i] // unit) for i in side.leaves]
                # A stride that the unit doesn't divide spoils the step, so the map is refused.
                spoilt = sum((strides[i] % unit != 0) & (extents[i] != 1) for i in side.leaves)
                extent, step = sum(reach) + 1, select(spoilt != 0, -1, unit)
            elif divisibility(step) % grain and steps:
                # Frameworks give any stride to a mode of extent 1.
                step = select(extent == 1, grain, step)
            if self.global_width < 8 and steps:  # A row that starts inside a byte is refused too.
                step = select(step * self.global_width % 8 != 0, -1, step)
            dimensions.append(Int64(extent))
            steps.append(Int64(step) * self.global_width // 8)
        if self.width != self.internal_width:
            if dimensions[0].static_value and int(dimensions[0]) * self.width % self.internal_width:
                raise ValueError(f"the rows of {layout} don't hold whole internal elements")
            if self.width < 8:
                with only_if(dimensions[0] * self.width % self.internal_width != 0):
                    Expect("the rows of a packed tensor must be whole bytes")()
            dimensions[0] = Int64(self.internal(dimensions[0]))
        return dimensions, steps[1:]

    def coordinates(self, layout: Layout) -> Layout:
        """Return the layout from a tensor's coordinates to the map's."""
        strides = flatten_to_tuple(layout.stride)
        steps: list[Any] = [0] * len(strides)
        for axis, side in enumerate(self.sides):
            for leaf in side.leaves:
                alone = len(side.leaves) == 1
                scale = 1 if alone else floor_div(strides[leaf], self._unit(side, strides))
                steps[leaf] = ScaledBasis(scale, axis)
        return Layout(layout.shape, unflatten(steps, layout.shape))

    def _unit(self, side: Side, strides: Sequence[Any]) -> int:
        """Return the stride of a dimension that stands for several leaves."""
        if side is self.sides[0]:
            return 1
        common = gcd(*[divisibility(strides[leaf]) for leaf in side.leaves])
        return lcm(common or 1, _GRAIN_BITS // self.width)


def box_layout(box: Sequence[Side]) -> Layout:
    """Return the layout from an index in a box to the map's coordinates."""
    return coalesce(Layout([side.box for side in box], [E(axis) for axis in range(len(box))]))


def tiled_geometry(
    layout: Layout,
    tile: Layout,
    shared: Layout,
    swizzle: SwizzleMode,
    widths: tuple[int, int],
    ctas: int,
) -> Geometry:
    """Plan a tiled map. `tile` goes from an index in a tile to the leaves' coordinates."""
    width, internal_width = widths
    extents, strides = flatten_to_tuple(layout.shape), flatten_to_tuple(layout.stride)
    walk = contiguous_walk(tile, shared)
    if not walk or not may_be_contiguous(strides, walk[0].leaves[0]):
        raise ValueError(
            f"TMA can't transpose: the mode that is contiguous in the shared layout {shared} must "
            f"have the stride 1 in the global layout {layout}"
        )
    # A row that is too short takes in the leaves that continue it in global memory too. Having
    # begun, it takes all that fit, since the unit moves long rows faster.
    limits = [MAX_BOX_SIDE * internal_width // width, *[MAX_BOX_SIDE] * (MAX_RANK - 1)]
    while len(walk) > 1:
        row, (following,) = walk[0], walk[1].leaves
        may_grow = len(row.leaves) > 1 and not swizzle and row.box * walk[1].box <= limits[0]
        if not may_grow and row.box * width % (8 * swizzle.span) == 0:
            break
        whole = equals(prod(extents[leaf] for leaf in row.leaves), row.box)
        if not (whole and equals(strides[following], row.box)):
            break
        walk[:2] = [Side((*row.leaves, following), row.box * walk[1].box)]
    tiled: dict[int, int] = {}  # The tile's extent in each leaf that it runs along.
    for extent, step in zip(flatten_to_tuple(tile.shape), flatten_to_tuple(tile.stride)):
        if isinstance(step, ScaledBasis) and extent > 1:
            tiled[step.path[0]] = max(tiled.get(step.path[0], 1), extent * step.value)
    needed = [
        leaf
        for leaf, (extent, stride) in enumerate(zip(extents, strides))
        if not equals(stride, 0) and (leaf in tiled or not equals(extent, 1))
    ]
    box = fit_box(walk, limits, width, swizzle)
    if len(box) == MAX_RANK and set(needed) - {leaf for side in box for leaf in side.leaves}:
        box.pop()
    others = [leaf for leaf in needed if all(leaf not in side.leaves for side in box)]
    # What doesn't get a dimension of its own shares the last one, where TMA can't clip a tile.
    room, unclipped = MAX_RANK - len(box) - 1, []
    if len(others) > room + 1:
        others.sort(key=lambda leaf: leaf not in tiled)
        unclipped = [(leaf, tiled[leaf]) for leaf in others[room:] if leaf in tiled]
    groups = [*[(leaf,) for leaf in others[:room]], *filter(None, [tuple(others[room:])])]
    sides = (*share_box(box, ctas, width, swizzle), *[Side(group, 1) for group in groups])
    return Geometry(
        sides, box_layout(box), width, internal_width, swizzle, unclipped=tuple(unclipped)
    )
