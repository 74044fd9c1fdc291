"""Between coordinates, indices and offsets, on bare shapes and strides."""

from __future__ import annotations

from typing import Any

from ..errors import LayoutError
from .basis import ScaledBasis, add_offsets, place
from .leaf import Leaf, Tree, add, as_leaf, as_size, equals, floor_div, mod, mul
from .tuples import leaves, matching_modes, nest_like
from .value import pretty_str


def ordered_strides(extents: list[Leaf], order: list[int] | range) -> list[Leaf]:
    """Return compact strides that grow in the given order of modes. An extent of 1 gets 0."""
    strides: list[Leaf] = [0] * len(extents)
    stride = previous = 1
    for index in order:
        if not equals(extents[index], 1):
            strides[index] = stride = as_size(mul(stride, previous))
            previous = extents[index]
    return strides


def compact_stride(shape: Tree) -> Tree:
    """Return the column-major stride of `shape`."""
    extents = leaves(shape)
    return nest_like(iter(ordered_strides(extents, range(len(extents)))), shape)


def merge_modes(extents: list[Leaf], strides: list[Any]) -> tuple[list[Leaf], list[Any]]:
    """Drop the modes of extent 1, and join each mode that continues the one before it."""
    new_extents: list[Leaf] = []
    new_strides: list[Any] = []
    for extent, stride in zip(extents, strides):
        if type(extent) is int and extent == 1:
            continue
        if new_extents and _continues(new_extents[-1], new_strides[-1], stride):
            new_extents[-1] = mul(new_extents[-1], extent)
        else:
            new_extents.append(extent)
            new_strides.append(stride)
    return new_extents, new_strides


def _continues(extent: Leaf, stride: Any, following: Any) -> bool:
    if type(stride) is int and type(following) is int:
        return following == extent * stride if type(extent) is int else following == stride == 0
    if type(stride) is ScaledBasis and type(following) is ScaledBasis:
        return stride.path == following.path and _continues(extent, stride.value, following.value)
    return False


def merge_open_modes(extents: list[Leaf], strides: list[Any]) -> tuple[list[Leaf], list[Any]]:
    """Merge modes, keeping the function past the end too. The last extent is left meaningless."""
    return merge_modes([*extents[:-1], 2], strides or [0])


def evaluate(coord: Tree, shape: Tree, stride: Tree) -> Tree:
    """Return the sum of coordinate times stride over all modes. `None` counts as 0."""
    terms: list[tuple[Leaf, Any]] = []
    constant = _gather(coord, shape, stride, terms)
    total: Tree = 0
    products: list[tuple[Leaf, Leaf, Leaf]] = []
    for position, step in terms:
        if type(step) is ScaledBasis:
            total = add_offsets(total, place(mul(position, step.value), step.path))
        elif type(total) is tuple:
            total = add_offsets(total, mul(position, step))
        else:
            products.append((position, step, mul(position, step)))
            total = add(total, products[-1][2])
    # The constant goes last, where it can become the immediate offset of an address.
    total = add_offsets(total, constant) if constant else total
    if products and hasattr(total, "_note_offset"):
        total._note_offset(shape, stride, products)
    return total


def _gather(coord: Tree, shape: Tree, stride: Tree, terms: list[tuple[Leaf, Any]]) -> int:
    """Return the static part of an offset, and add the other (coordinate, stride) to `terms`."""
    if type(coord) is not int:
        if coord is None:
            return 0
        if isinstance(coord, (tuple, list)):
            extents = matching_modes(coord, shape, "coordinate")
            strides = stride if type(stride) is tuple else (stride,)
            constant = 0
            for position, extent, step in zip(coord, extents, strides):
                if type(position) is int and type(step) is int:
                    constant += position * step
                elif position is not None:
                    constant += _gather(position, extent, step, terms)
            return constant
        coord = as_leaf(coord)
    if type(shape) is not tuple:
        pairs = [(coord, stride)]
    else:
        flat_extents, steps = leaves(shape), leaves(stride)
        # Merging saves divisions, but would drop the zeros that pad a coordinate.
        if type(coord) is not int and ScaledBasis not in map(type, steps):
            flat_extents, steps = merge_open_modes(flat_extents, steps)
        pairs = list(zip(split_index(coord, flat_extents, steps), steps))
    constant = 0
    for position, step in pairs:
        if type(position) is int and type(step) is int:
            constant += position * step
        else:
            terms.append((position, step))
    return constant


def split_index(index: Leaf, extents: list[Leaf], strides: list[Any] | None = None) -> list[Leaf]:
    """Split an index over flat extents, the first fastest. The last takes all that is left.

    A run-time coordinate that would only meet a stride of 0 is not computed.
    """
    coords: list[Leaf] = []
    passed: list[Leaf] = []  # Extents that `index` has yet to be divided by.
    last = len(extents) - 1
    for at, extent in enumerate(extents):
        if at < last and type(index) is int and type(extent) is int and extent and not passed:
            index, position = divmod(index, extent)
            coords.append(position)
            continue
        if (strides and equals(strides[at], 0)) or (at < last and equals(extent, 1)):
            coords.append(0)
        else:
            divisor = 1
            for factor in passed:
                divisor = mul(divisor, factor)
            index, passed = floor_div(index, divisor) if not equals(index, 0) else 0, []
            coords.append(index if at == last or equals(index, 0) else mod(index, extent))
        passed.append(extent)
    return coords


def natural_coord(index: Tree, shape: Tree) -> Tree:
    """Return the coordinate, nested as `shape` is, of an index or a coarser coordinate."""
    if isinstance(index, (tuple, list)):
        return tuple(map(natural_coord, index, matching_modes(index, shape, "coordinate")))
    return nest_like(iter(split_index(as_leaf(index), leaves(shape))), shape)


def coord_of_offset(offset: Leaf, shape: Tree, stride: Tree) -> Tree:
    """Return the coordinate that a layout maps to `offset`. Every mode wraps around."""
    modes = list(zip(leaves(shape), leaves(stride)))
    _check_separable(modes, shape, stride)
    coords = [
        0 if equals(extent, 1) or equals(step, 0) else mod(floor_div(offset, step), extent)
        for extent, step in modes
    ]
    return nest_like(iter(coords), shape)


def _check_separable(modes: list[tuple[Leaf, Any]], shape: Tree, stride: Tree) -> None:
    static = sorted((d, s) for s, d in modes if type(s) is int and type(d) is int and s > 1 and d)
    span = 1
    separable = not any(type(step) is ScaledBasis for _, step in modes)
    for step, extent in static:
        separable = separable and step > 0 and step % span == 0
        span = step * extent
    if not separable:
        raise LayoutError(
            f"cannot find a coordinate of {pretty_str(shape)}:{pretty_str(stride)} from an offset: "
            "each stride must be a positive multiple of the span of the smaller ones"
        )
