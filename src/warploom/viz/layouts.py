"""The picture of a layout's offsets."""

from __future__ import annotations

from typing import Any

from ..layout import (
    ComposedLayout,
    Layout,
    Swizzle,
    idx2crd,
    offsets,
    pretty_str,
    product_each,
    size,
)
from ..layout.grids import check_drawable
from ..layout.notation import parse_layout
from ..layout.tuples import leaves, wrap
from .canvas import colour
from .grid import Cell, Grid, picture_of
from .picture import Picture

_COLDEST, _WARMEST = 225, 20


def draw_layout(layout: Layout | ComposedLayout | Swizzle | str) -> Picture:
    """Draw the offset of each coordinate: mode 0 goes down, and mode 1 across.

    Colours run from blue at the least offset to orange at the greatest. Further modes give further
    grids. A swizzle is drawn over one period, and text is read as layouts are printed.
    """
    given = as_layout(layout)
    drawn = one_period(given) if isinstance(given, Swizzle) else given
    check_drawable("the layout", drawn)
    flat, modes = offsets(drawn), wrap(drawn.shape)
    down, across = modes[:2] if len(modes) > 1 else (1, *modes)
    rows, columns = size(down), size(across)
    # Coordinates, which the strides of a basis give, are ordered as their last mode is.
    order = sorted(set(flat), key=lambda offset: leaves(offset)[::-1])
    span = (_WARMEST - _COLDEST) / max(len(order) - 1, 1)
    fills = {offset: colour(_COLDEST + span * place) for place, offset in enumerate(order)}

    def cell(index: int) -> Cell:
        text = pretty_str(flat[index])
        return Cell(
            (text,), fills[flat[index]], f"{pretty_str(idx2crd(index, drawn.shape))}: {text}"
        )

    def grid(first: int) -> Grid:
        rest = idx2crd(first, product_each(modes))[2:]
        return Grid(
            [[cell(first + row + rows * at) for at in range(columns)] for row in range(rows)],
            heading=pretty_str((None, None, *rest)) if rest else "",
            blocks=(size(wrap(down)[0]), size(wrap(across)[0])),
        )

    return picture_of(str(drawn), [[grid(first)] for first in range(0, len(flat), rows * columns)])


def as_layout(given: object) -> Any:
    """Return a layout or a swizzle as it is, and read one from text."""
    if isinstance(given, str):
        return parse_layout(given)
    if not isinstance(given, Layout | ComposedLayout | Swizzle):
        raise TypeError(f"expected a layout, a swizzle or the text of one, not {given!r}")
    return given


def one_period(swizzle: Swizzle) -> ComposedLayout:
    """Return a swizzle on a row-major tile in which its pattern goes round once."""
    width = 1 << swizzle.num_base + abs(swizzle.num_shift)
    return ComposedLayout(swizzle, 0, Layout((1 << swizzle.num_bits, width), (width, 1)))
