"""Making layouts from shapes and orders."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .basis import E
from .coordinates import ordered_strides
from .core import AnyLayout, ComposedLayout, Layout, as_shape, domain_of, raw_layout
from .leaf import Leaf, Tree, as_leaf, equals
from .tuples import leaves, matching_modes, nest_like, normalize


def make_layout(shape: Tree, *, stride: Tree = None) -> Layout:
    """Return `shape:stride`. The default stride is compact and column-major."""
    return Layout(shape, stride)


def make_composed_layout(
    inner: Callable[[Any], Any], offset: Tree, outer: AnyLayout
) -> ComposedLayout:
    """Return the function `inner(offset + outer(coordinate))`."""
    return ComposedLayout(inner, offset, outer)


def make_identity_layout(shape: Tree) -> Layout:
    """Return the layout that maps each coordinate of `shape` to itself."""
    shape = as_shape(shape)
    return raw_layout(shape, _basis_like(shape, ()))


def _basis_like(shape: Tree, path: tuple[int, ...]) -> Tree:
    if type(shape) is not tuple:
        return E(path)
    return tuple([_basis_like(mode, (*path, index)) for index, mode in enumerate(shape)])


def make_ordered_layout(shape: Tree, order: Tree) -> Layout:
    """Return a compact layout whose strides grow with `order`: `(1, 0)` is row-major.

    One entry may stand for a whole nested mode. Ties, and then run-time entries, go left to right.
    """
    shape = as_shape(shape)
    return _ordered(shape, leaves(shape), _rank_of_each_leaf(normalize(order), shape))


def _rank_of_each_leaf(order: Tree, shape: Tree) -> list[Leaf]:
    if type(order) is not tuple:
        return [as_leaf(order)] * len(leaves(shape))
    modes = matching_modes(order, shape, "order")
    return [rank for pair in zip(order, modes) for rank in _rank_of_each_leaf(*pair)]


def make_layout_like(input: Any) -> Layout:
    """Return a compact layout with the shape, the order of strides and the 0 strides of `input`."""
    layout = domain_of(input)
    strides = leaves(layout.stride)
    extents = [1 if equals(d, 0) else s for s, d in zip(leaves(layout.shape), strides)]
    return _ordered(layout.shape, extents, strides)


def _ordered(shape: Tree, extents: list[Leaf], ranks: list[Any]) -> Layout:
    keys = [(0, rank) if type(rank) is int else (1, 0) for rank in ranks]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return raw_layout(shape, nest_like(iter(ordered_strides(extents, order)), shape))
