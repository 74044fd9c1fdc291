"""The rank, size and cosize of shapes and layouts, and arithmetic on shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..errors import LayoutError
from .basis import ScaledBasis, add_offsets, scale
from .coordinates import compact_stride, evaluate, natural_coord
from .core import ComposedLayout, Layout, as_shape, domain_of, has_layout, layout_of
from .leaf import Leaf, Tree, add, as_leaf, ceil_quotient, equals, is_integer, maximum, mul
from .tuples import (
    leaf_product,
    leaves,
    matching_modes,
    normalize,
    transform_leaf,
    wrap,
)
from .value import pretty_str

Mode = int | Sequence[int] | None


def mode_path(mode: Mode) -> Sequence[int]:
    """Return a `mode` argument as a sequence of static indices."""
    if mode is None:
        return ()
    path = wrap(normalize(tuple(mode) if isinstance(mode, range) else mode))
    for index in path:
        if type(index) is not int:
            raise LayoutError(f"a mode is given by static integers, got {pretty_str(mode)}")
    return path


def mode_at(x: Tree, path: Sequence[int]) -> Tree:
    """Follow a path of indices into a normalised tree."""
    for index in path:
        modes = wrap(x)
        if not -len(modes) <= index < len(modes):
            raise LayoutError(f"{pretty_str(x)} has no mode {index}")
        x = modes[index]
    return x


def shape_of(x: Any) -> Tree:
    """Normalise a tree, and put its shape in the place of everything that has one."""
    if type(x) is Layout:
        return x.shape
    if type(x) is int or x is None:
        return x
    if isinstance(x, (tuple, list)):
        return tuple([item if type(item) is int else shape_of(item) for item in x])
    if has_layout(x):
        return layout_of(x).shape
    if is_integer(x):
        return as_leaf(x)
    return shape_of(x.shape) if hasattr(x, "shape") else x


def shape(input: Any, *, mode: Mode = None) -> Tree:
    """Return the shape of a tuple, tiler, layout or tensor, or of the mode at the path `mode`."""
    found = shape_of(input)
    return found if mode is None else mode_at(found, mode_path(mode))


def rank(a: Any, mode: Mode = None) -> int:
    """Return the number of modes. A leaf has one."""
    found = shape(a, mode=mode)
    return len(found) if type(found) is tuple else 1


def depth(a: Any, mode: Mode = None) -> int:
    """Return how deeply the shape is nested. A leaf has depth 0."""
    return _depth(shape(a, mode=mode))


def _depth(x: Tree) -> int:
    return 1 + max(map(_depth, x), default=0) if type(x) is tuple else 0


def size(a: Any, mode: Mode = None) -> Leaf:
    """Return the number of coordinates. An object without a shape may have an int `size`."""
    found = shape(a, mode=mode)
    if found is a and not mode_path(mode) and type(getattr(a, "size", None)) is int:
        return a.size
    return _product(found)


def _product(x: Tree) -> Leaf:
    if type(x) is int:
        return x
    if type(x) is not tuple:
        return as_leaf(x)
    return leaf_product(tuple([leaf if type(leaf) is int else as_leaf(leaf) for leaf in leaves(x)]))


def cosize(a: Any, mode: Mode = None) -> Leaf:
    """Return the span of a layout's offsets, which is the number of elements that it needs.

    For a composed layout it is that of `outer`.
    """
    layout, path = domain_of(a), mode_path(mode)
    extents = leaves(mode_at(layout.shape, path))
    if any(equals(extent, 0) for extent in extents):
        return 0
    reach: Tree = 0
    for extent, stride in zip(extents, leaves(mode_at(layout.stride, path))):
        if not equals(stride, 0):
            reach = add_offsets(reach, scale(add(extent, -1), _magnitude(stride)))
    return leaf_product(tuple([add(last, 1) for last in leaves(reach)]))


def _magnitude(stride: Any) -> Any:
    if type(stride) is ScaledBasis:
        return ScaledBasis(_magnitude(stride.value), stride.path)
    return maximum(stride, mul(stride, -1))


def product(a: Tree) -> Leaf:
    """Return the product of all leaves."""
    return _product(shape_of(a))


def product_each(a: Tree) -> tuple[Any, ...]:
    """Return the product of each mode."""
    return tuple(map(_product, wrap(shape_of(a))))


def product_like(a: Tree, target_profile: Tree) -> Tree:
    """Return the product of what `a` has at each leaf of `target_profile`."""
    return transform_leaf(lambda _, mode: _product(mode), target_profile, shape_of(a))


def repeat_like(x: Any, target: Any) -> Tree:
    """Return a tuple that is nested like `target` and has `x` at each leaf."""
    leaf = normalize(x)
    return transform_leaf(lambda _: leaf, shape_of(target))


def is_congruent(a: Any, b: Any) -> bool:
    """Whether `a` and `b` are nested alike."""
    a, b = shape_of(a), shape_of(b)
    return _is_coarser(a, b) and _is_coarser(b, a)


def is_weakly_congruent(a: Any, b: Any) -> bool:
    """Whether `b` is nested like `a`, or further at the leaves of `a`."""
    return _is_coarser(shape_of(a), shape_of(b))


def _is_coarser(a: Tree, b: Tree) -> bool:
    if type(a) is not tuple:
        return True
    return type(b) is tuple and len(a) == len(b) and all(map(_is_coarser, a, b))


def is_major(mode: Mode, stride: Tree) -> bool:
    """Whether the first stride of a mode is known to be 1."""
    return equals(leaves(mode_at(normalize(stride), mode_path(mode)))[0], 1)


def divide_shape(a: Tree, b: Tree, divide: Callable[[Tree, Tree], Tree]) -> Tree:
    """Divide mode by mode. One integer is used up over the modes of a tuple from the left."""
    if b is None:
        return a
    if type(b) is tuple:
        if type(a) is not tuple:
            return divide(a, product(b))
        return tuple([divide_shape(x, y, divide) for x, y in zip(a, _padded(b, a))])
    if type(a) is not tuple or type(b) is Layout:
        return divide(a, b)
    quotients = []
    for index, mode in enumerate(a, 1):
        quotients.append(divide_shape(mode, b, divide))
        if index < len(a) and not equals(b, 1) and not equals(used := _product(mode), 0):
            b = divide(b, used)
    return tuple(quotients)


def _padded(b: tuple[Any, ...], a: tuple[Any, ...]) -> tuple[Any, ...]:
    if len(b) > len(a):
        raise LayoutError(f"{pretty_str(b)} has more modes than {pretty_str(a)}")
    return b + (1,) * (len(a) - len(b))


def shape_div(lhs: Tree, rhs: Tree) -> Tree:
    """Divide shapes, where of each pair of extents one divides the other."""
    return divide_shape(shape_of(lhs), shape_of(rhs), _exact_quotient)


def _exact_quotient(a: Leaf, b: Leaf) -> Leaf:
    a, b = as_leaf(a), as_leaf(b)
    if type(a) is int and type(b) is int and b and a % b and b % a:
        raise LayoutError(f"shape_div needs one of {a} and {b} to divide the other")
    return ceil_quotient(a, b)


def round_up(a: Tree, b: Tree) -> Tree:
    """Round each leaf of `a` up to a multiple of the one in `b`. Missing modes of `b` are 1.

    If `b` is one integer, a tuple `a` stands for its product.
    """
    a, b = normalize(a), normalize(b)
    if type(a) is tuple and type(b) is tuple:
        return tuple(map(round_up, a, _padded(b, a)))
    a, b = _product(a), as_leaf(b)
    if type(b) is int and b and type(a) is not int and a.divisibility % b == 0:
        return a
    return mul(ceil_quotient(a, b), b)


def elem_less(lhs: Tree, rhs: Tree) -> Any:
    """Whether each leaf of `lhs` is less than the one in `rhs`, as when it is inside a shape.

    The answer is a `bool` if the static leaves decide it, and otherwise a run-time boolean.
    """
    pairs = _paired(normalize(lhs), normalize(rhs))
    if any(type(a) is int and type(b) is int and a >= b for a, b in pairs):
        return False
    result = True
    for a, b in pairs:
        if type(a) is not int or type(b) is not int:
            result = a < b if result is True else result & (a < b)
    return result


def _paired(a: Tree, b: Tree) -> list[tuple[Leaf, Leaf]]:
    if type(a) is not tuple:
        return [(as_leaf(a), _product(b))]
    # A coordinate may leave out trailing zeros, so it may be the shorter of the two.
    bounds = b if type(b) is tuple and len(a) <= len(b) else matching_modes(a, b, "coordinate")
    return [pair for x, y in zip(a, bounds) for pair in _paired(x, y)]


def crd2idx(coord: Tree, layout: Any) -> Tree:
    """Return the offset of a coordinate in a layout, or its column-major index in a shape.

    `None` counts as 0.
    """
    if not has_layout(layout):
        extents = as_shape(layout)
        return evaluate(coord, extents, compact_stride(extents))
    layout = layout_of(layout)
    if type(layout) is ComposedLayout:
        return layout.inner(add_offsets(layout.offset, crd2idx(coord, layout.outer)))
    return evaluate(coord, layout.shape, layout.stride)


def idx2crd(idx: Tree, shape: Any) -> Tree:
    """Return the coordinate, nested like `shape`, of a column-major index."""
    return natural_coord(idx, as_shape(shape_of(shape)))
