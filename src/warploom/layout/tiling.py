"""Divides, which cut a layout into tiles, and products, which repeat one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..errors import LayoutError
from .basis import ScaledBasis, scale
from .compose import as_tile, compose
from .construct import make_ordered_layout
from .core import Layout, Viewed, raw_layout, relayout
from .inverse import complement, gaps, repeats
from .leaf import Leaf, Tree, as_leaf, ceil_quotient, equals
from .modes import append_ones, concat, split
from .shapes import divide_shape, product_each, rank, shape_of
from .simplify import by_mode, coalesce, from_modes
from .tuples import normalize, wrap
from .value import pretty_str

_Operation = Callable[[Layout, Any], Layout]


def ceil_div(input: Tree, tiler: Any) -> Tree:
    """Divide and round up: the number of tiles along each mode of a shape."""
    return divide_shape(shape_of(input), normalize(tiler), _count_tiles)


def _count_tiles(extent: Tree, tile: Any) -> Tree:
    if type(tile) is Layout:
        return complement(tile, extent).shape
    return ceil_quotient(as_leaf(extent), as_leaf(tile))


def _divide(layout: Layout, tiler: Any) -> Layout:
    if tiler is None:
        return layout
    if isinstance(tiler, (tuple, list)):
        return by_mode(layout, tiler, _divide)
    tile = as_tile(tiler)
    if type(layout.shape) is not tuple and equals(tile.stride, 1):
        return _divide_leaf(layout.shape, layout.stride, tile.shape)
    try:
        extents, strides, span = gaps(tile, exact=True)
        more_extents, more_strides = repeats(coalesce(layout).shape, span)
        extents, strides = extents + more_extents, strides + more_strides
        rest = from_modes(extents, strides) if extents else raw_layout(1, span)
        return compose(layout, concat(tile, rest))
    except LayoutError as cause:
        raise LayoutError(f"cannot divide {layout} by {pretty_str(tiler)}: {cause}") from None


def _divide_leaf(extent: Leaf, stride: Any, tile: Leaf) -> Layout:
    """The commonest divide, done directly."""
    count = ceil_quotient(extent, tile)
    steps_past_end = type(stride) is ScaledBasis
    inside = stride if steps_past_end or not equals(tile, 1) else 0
    between = scale(tile, stride) if steps_past_end or not equals(count, 1) else 0
    return raw_layout((tile, count), (inside, between))


def _multiply(block: Layout, tiler: Any) -> Layout:
    if tiler is None:
        return block
    if isinstance(tiler, (tuple, list)):
        return by_mode(block, tiler, _multiply)
    return concat(block, _copies(block, as_tile(tiler)))


def _copies(block: Layout, tiler: Layout) -> Layout:
    """Return the offsets at which `tiler` puts its copies of `block`."""
    extents, strides, span = gaps(block)
    # Composition never reads the last extent, so the number of copies need not be computed.
    return compose(from_modes([*extents, 2], [*strides, span]), tiler)


def _unzip(x: Tree, tiler: Any) -> tuple[Tree, Tree]:
    """Turn `((A, a), (B, b), c)` into `((A, B), (a, b, c))`, following the nesting of `tiler`."""
    if not isinstance(tiler, (tuple, list)):
        if type(x) is not tuple or len(x) != 2:
            raise LayoutError(
                f"a tiler's None leaves the mode {pretty_str(x)} without a tile and a rest; "
                "give 1 or the mode's size instead"
            )
        return x
    pairs = list(map(_unzip, x, tiler))
    return tuple([pair[0] for pair in pairs]), (*[pair[1] for pair in pairs], *x[len(tiler) :])


def _unpacked(x: Tree) -> tuple[Any, ...]:
    # As in CuTe, a tuple of one mode keeps its parentheses.
    return x if type(x) is tuple and len(x) != 1 else (x,)


def _tiled(x: Tree, tiler: Any) -> Tree:
    tile, rest = _unzip(x, tiler)
    return (tile, *_unpacked(rest))


def _flat(x: Tree, tiler: Any) -> Tree:
    tile, rest = _unzip(x, tiler)
    return (*_unpacked(tile), *_unpacked(rest))


def _arranged(
    layout: Layout, tiler: Any, operation: _Operation, arrange: Callable[[Tree, Any], Tree]
) -> Layout:
    result = operation(layout, tiler)
    return raw_layout(arrange(result.shape, tiler), arrange(result.stride, tiler))


def logical_divide(target: Viewed, tiler: Any) -> Viewed:
    """Cut into tiles: `((TileM, RestM), (TileN, RestN), L)`. The number of tiles rounds up.

    A tiler is a layout, an integer n for `n:1`, `None` to leave a mode whole, or a tuple of tilers
    that apply to the leading modes.
    """
    return relayout(target, _divide, tiler)


def zipped_divide(target: Viewed, tiler: Any) -> Viewed:
    """As `logical_divide`, arranged as `((TileM, TileN), (RestM, RestN, L))`."""
    return relayout(target, _arranged, tiler, _divide, _unzip)


def tiled_divide(target: Viewed, tiler: Any) -> Viewed:
    """As `logical_divide`, arranged as `((TileM, TileN), RestM, RestN, L)`."""
    return relayout(target, _arranged, tiler, _divide, _tiled)


def flat_divide(target: Viewed, tiler: Any) -> Viewed:
    """As `logical_divide`, arranged as `(TileM, TileN, RestM, RestN, L)`."""
    return relayout(target, _arranged, tiler, _divide, _flat)


def logical_product(block: Viewed, tiler: Any) -> Viewed:
    """Repeat `block` as `tiler` says: `(Block, Copies)`, or that for each mode of a tuple."""
    return relayout(block, _multiply, tiler)


def zipped_product(block: Viewed, tiler: Any) -> Viewed:
    """As `logical_product`, arranged as `((M, N), (CopiesM, CopiesN, L))`."""
    return relayout(block, _arranged, tiler, _multiply, _unzip)


def tiled_product(block: Viewed, tiler: Any) -> Viewed:
    """As `logical_product`, arranged as `((M, N), CopiesM, CopiesN, L)`."""
    return relayout(block, _arranged, tiler, _multiply, _tiled)


def flat_product(block: Viewed, tiler: Any) -> Viewed:
    """As `logical_product`, arranged as `(M, N, CopiesM, CopiesN, L)`."""
    return relayout(block, _arranged, tiler, _multiply, _flat)


def blocked_product(block: Viewed, tiler: Any) -> Viewed:
    """Lay copies of `block` side by side: `((M, CopiesM), (N, CopiesN))`."""
    return relayout(block, _interleave, tiler, False)


def raked_product(block: Viewed, tiler: Any) -> Viewed:
    """Interleave copies of `block`: `((CopiesM, M), (CopiesN, N))`."""
    return relayout(block, _interleave, tiler, True)


def _interleave(block: Layout, tiler: Any, copies_first: bool) -> Layout:
    tile = Layout(tiler) if isinstance(tiler, (tuple, list)) else as_tile(tiler)
    modes = max(rank(block), rank(tile))
    blocks = split(append_ones(block, modes))
    copies = split(_copies(block, concat(*split(append_ones(tile, modes)))))
    return concat(*(map(concat, copies, blocks) if copies_first else map(concat, blocks, copies)))


def tile_to_shape(atom: Viewed, trg_shape: Tree, order: Tree = None) -> Viewed:
    """Repeat `atom` until it fills `trg_shape`, along the modes in `order` (column-major if none).

    The atom must divide each static extent. Run-time extents round up.
    """
    return relayout(atom, _tile_to_shape, trg_shape, order)


def _tile_to_shape(atom: Layout, target: Tree, order: Tree) -> Layout:
    extents = product_each(target)
    if rank(atom) > len(extents):
        raise LayoutError(f"the atom {atom} has more modes than the shape {pretty_str(target)}")
    blocks = product_each(append_ones(wrap(atom.shape), len(extents)))
    counts = tuple(map(ceil_quotient, extents, blocks))
    for extent, block in zip(extents, blocks):
        if type(extent) is int and type(block) is int and extent % block:
            raise LayoutError(
                f"the atom {atom} can't fill the shape {pretty_str(target)}: "
                f"{block} doesn't divide {extent}"
            )
    return _interleave(atom, make_ordered_layout(counts, 0 if order is None else order), False)
