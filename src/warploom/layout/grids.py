"""Layouts set out in rows and columns, for whatever draws them."""

from __future__ import annotations

from itertools import product
from typing import Any

from ..errors import LayoutError
from .core import Layout, offsets
from .leaf import Tree
from .shapes import product_each, rank, size
from .value import is_static, pretty_str

MOST_CELLS = 32768  # The accumulator of two warpgroups, 128 by 256.
_MOST_OVERLAP = 16


def check_drawable(what: str, x: Any) -> None:
    """Refuse a layout or shape that is dynamic, empty or too large, before it is evaluated."""
    if not is_static(x):
        raise LayoutError(f"{what} must be static to be drawn, but is {pretty_str(x)}")
    if not 0 < size(x) <= MOST_CELLS:
        raise LayoutError(
            f"{what} {pretty_str(x)} has {size(x):,} elements, and a picture has from 1 to "
            f"{MOST_CELLS:,}{'; draw one tile of it' if size(x) else ''}"
        )


def offset_grid(layout: Any) -> list[list[Tree]]:
    """Return the offsets of a layout of rank 1 or 2, with a row for each index of mode 0."""
    rows, _ = _extents("the layout", layout, (1, 2))
    flat = offsets(layout)
    return [list(flat[row::rows]) for row in range(rows)]


def owner_grid(layout_tv: Any, tile_mn: Any) -> list[list[list[tuple[int, int]]]]:
    """Return the (thread, value) pairs that hold each element of a tile, in their order.

    `tile_mn` is the tile's shape, or its layout.
    """
    rows, columns = _extents("the tile", tile_mn, (1, 2))
    threads, values = _extents("the thread-value layout", layout_tv, (2,), is_drawn=False)
    tile = tile_mn if isinstance(tile_mn, Layout) else Layout((rows, columns))
    owners: dict[Tree, list[tuple[int, int]]] = {offset: [] for offset in offsets(tile)}
    held = offsets(layout_tv)
    for thread, value in product(range(threads), range(values)):
        if (offset := held[thread + threads * value]) not in owners:
            raise LayoutError(f"value {value} of thread {thread} lies outside the tile {tile}")
        owners[offset].append((thread, value))
    return [[owners[offset] for offset in row] for row in offset_grid(tile)]


def _extents(what: str, x: Any, ranks: tuple[int, ...], is_drawn: bool = True) -> tuple[int, int]:
    if not is_static(x) or rank(x) not in ranks:
        wanted = " or ".join(map(str, ranks))
        raise LayoutError(f"{what} must be static and of rank {wanted}, not {pretty_str(x)}")
    # Several threads may hold an element, so there may be more values than cells.
    if is_drawn or not 0 < size(x) <= MOST_CELLS * _MOST_OVERLAP:
        check_drawable(what, x)
    return (size(x), 1) if rank(x) == 1 else product_each(x)
