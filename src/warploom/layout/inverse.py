"""The complement of a layout, its left and right inverses, and what two layouts have in common."""

from __future__ import annotations

from itertools import groupby
from math import gcd
from typing import Any

from ..errors import LayoutError
from . import alignment
from .basis import ScaledBasis
from .coordinates import merge_modes
from .core import ComposedLayout, Layout, as_shape, domain_of, layout_of
from .leaf import (
    Leaf,
    Tree,
    ceil_quotient,
    divisibility,
    equals,
    floor_div,
    mul,
    same_leaf,
)
from .shapes import cosize, divide_shape, shape_of
from .simplify import from_modes
from .swizzle import Swizzle
from .tuples import leaf_product, leaves
from .value import is_static, pretty_str


def gaps(layout: Layout, exact: bool = False) -> tuple[list[Leaf], list[Leaf], Leaf]:
    """Return the extents and strides that fill the holes of a layout, and the span of both.

    A hole that isn't a whole number of the modes below it stays partly empty, or is an error if
    `exact`.
    """
    all_strides = leaves(layout.stride)
    used = [1 if equals(d, 0) else s for s, d in zip(leaves(layout.shape), all_strides)]
    modes = list(zip(*merge_modes(used, all_strides)))
    for extent, stride in modes:
        if type(stride) is ScaledBasis or (type(stride) is int and stride < 0) or equals(extent, 0):
            raise LayoutError(f"{layout} has no complement: it needs positive integer modes")
        if type(stride) is not int and len(modes) > 1:
            raise LayoutError(f"{layout} has no complement: run-time strides can't be sorted")
    extents, strides = [], []
    span: Leaf = 1
    for extent, stride in sorted(modes, key=lambda mode: mode[1]):
        if type(stride) is int and type(span) is int:
            if stride < span:
                raise LayoutError(f"{layout} has no complement: its modes overlap")
            if exact and stride % span:
                raise LayoutError(f"copies of {layout} leave holes: {span} doesn't divide {stride}")
        hole = floor_div(stride, span)
        if not equals(hole, 1):
            extents.append(hole)
            strides.append(span)
        span = mul(stride, extent)
    return extents, strides, span


def repeats(cotarget: Tree, span: Leaf) -> tuple[list[Leaf], list[Leaf]]:
    """Return the modes that repeat `span` offsets until they cover the shape `cotarget`."""
    counts = leaves(divide_shape(cotarget, span, ceil_quotient))
    extents: list[Leaf] = []
    strides: list[Leaf] = []
    # Static counts are kept apart from run-time ones, so that they stay static.
    for _, run in groupby(counts, key=lambda count: type(count) is int):
        extent = leaf_product(tuple(run))
        if not equals(extent, 1):
            strides.append(mul(strides[-1], extents[-1]) if extents else span)
            extents.append(extent)
    return extents, strides


def complement(input: Any, cotarget: Tree = None) -> Layout:
    """Return the increasing layout of the offsets at which copies of `input` fill `cotarget`.

    `cotarget` is a size or a shape, and by default the cosize of `input`.
    """
    layout = domain_of(input)
    extents, strides, span = gaps(layout)
    target = cosize(layout) if cotarget is None else as_shape(shape_of(cotarget))
    more_extents, more_strides = repeats(target, span)
    return from_modes(extents + more_extents, strides + more_strides)


def right_inverse(input: Any) -> Any:
    """Return the largest known R with `input(R(i)) == i` for each index `i` of R."""
    if type(input) is Swizzle:
        return input
    layout = layout_of(input)
    if type(layout) is Layout:
        return from_modes(*_right_inverse_modes(layout))
    inverse = right_inverse(layout.outer)
    swizzle, count = _invertible_swizzle(layout), leaf_product(inverse.shape)
    if not equals(layout.offset, 0) or not _permutes(swizzle, count):
        raise LayoutError(
            f"{layout} has no right inverse: it needs an offset of 0, and a swizzle that "
            f"permutes the first {pretty_str(count)} offsets among themselves"
        )
    return ComposedLayout(inverse, 0, ComposedLayout(swizzle, 0, Layout(inverse.shape)))


def _right_inverse_modes(layout: Layout) -> tuple[list[Leaf], list[Leaf]]:
    extents, strides = merge_modes(leaves(layout.shape), leaves(layout.stride))
    chain = alignment.contiguous_modes(extents, strides)
    weights = [leaf_product(tuple(extents[:index])) for index in chain]
    return merge_modes([extents[index] for index in chain], weights)


def _invertible_swizzle(layout: ComposedLayout) -> Swizzle:
    if type(layout.inner) is not Swizzle:
        raise LayoutError(f"cannot invert {layout}: its inner function is not a swizzle")
    return layout.inner


def _permutes(swizzle: Swizzle, count: Leaf) -> bool:
    """Whether a swizzle is known to map the offsets below `count` onto themselves."""
    lowest_read = 1 << (swizzle.num_base + max(swizzle.num_shift, 0))
    if not swizzle.num_bits or (type(count) is int and count <= lowest_read):
        return True
    above_changed = 1 << (swizzle.num_base + swizzle.num_bits + max(-swizzle.num_shift, 0))
    return divisibility(count) % above_changed == 0


def left_inverse(input: Any) -> Any:
    """Return L with `L(input(i)) == i`. If offsets repeat, L gives one of their indices."""
    if type(input) is Swizzle:
        return input
    layout = layout_of(input)
    if type(layout) is ComposedLayout:
        swizzle, inverse = _invertible_swizzle(layout), left_inverse(layout.outer)
        unswizzled = ComposedLayout(swizzle, 0, Layout(leaf_product(inverse.shape)))
        return ComposedLayout(inverse, mul(layout.offset, -1), unswizzled)
    extents, strides = merge_modes(leaves(layout.shape), leaves(layout.stride))
    if any(type(stride) is not int or stride < 0 for stride in strides):
        raise LayoutError(f"{layout} has no left inverse: it needs static strides, none negative")
    order = sorted((stride, index) for index, stride in enumerate(strides) if stride)
    if not order:
        return from_modes(extents[-1:], [0])
    new_extents: list[Leaf] = []
    weights: list[Leaf] = [0]
    below = 1
    room: Leaf = 0  # The extent of the mode whose stride is `below`.
    for stride, index in order:
        if stride % below:
            raise LayoutError(f"{layout} has no left inverse: {below} doesn't divide {stride}")
        if type(room) is int and stride // below < room:
            raise LayoutError(f"{layout} has no left inverse: its modes overlap")
        new_extents.append(stride // below)
        weights.append(leaf_product(tuple(extents[:index])))
        below, room = stride, extents[index]
    return from_modes(*merge_modes([*new_extents, room], weights))


def max_common_layout(a: Any, b: Any) -> Layout:
    """Return the largest known static R with `a(R(i)) == b(R(i)) == i`.

    These are the indices of a run that is consecutive in both. Under a swizzle the run ends where
    the swizzle may break it, and is counted from the layout's first offset.
    """
    a, b = layout_of(a), layout_of(b)
    extents: list[Leaf] = []
    weights: list[Leaf] = []
    modes = zip(*_right_inverse_modes(domain_of(a)), *_right_inverse_modes(domain_of(b)))
    for extent_a, weight_a, extent_b, weight_b in modes:
        if not same_leaf(weight_a, weight_b):
            break
        static = is_static((extent_a, extent_b))
        bounds = divisibility(extent_a), divisibility(extent_b)
        extents.append(min(bounds) if static else gcd(*bounds))
        weights.append(weight_a)
        if not static or extent_a != extent_b:
            break
    limit = _surviving_run(a, _surviving_run(b, leaf_product(tuple(extents))))
    for index, extent in enumerate(extents):
        extents[index] = gcd(extent, limit)
        limit = limit // extent if extent and limit % extent == 0 else 1
    return from_modes(*merge_modes(extents, weights))


def _surviving_run(layout: Any, run: int) -> int:
    while type(layout) is ComposedLayout:
        run, layout = alignment.through(layout.inner, layout.offset, run), layout.outer
    return run


def max_common_vector(a: Any, b: Any) -> int:
    """Return the size of `max_common_layout(a, b)`."""
    return int(leaf_product(max_common_layout(a, b).shape))
