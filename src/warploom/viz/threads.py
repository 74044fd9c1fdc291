"""The picture of which thread holds each element of a tile."""

from __future__ import annotations

from dataclasses import replace
from itertools import count
from typing import Any

from ..cute import TiledCopy, TiledMma
from ..errors import LayoutError
from ..layout import (
    ComposedLayout,
    Layout,
    Swizzle,
    filter,
    offsets,
    pretty_str,
    product_each,
    size,
)
from ..layout.grids import owner_grid
from ..machine.lanes import spell_numbers
from .canvas import TINT, colour, hue_of
from .grid import Cell, Grid, picture_of
from .layouts import as_layout
from .picture import Picture

_LEGEND = "T is the thread, and V which of its values."
_SHARED = "An element with + is held by further threads."


def draw_threads(tiled: TiledCopy | TiledMma | Layout | str, tile: Any = None) -> Picture:
    """Draw which thread holds each element, and as which of its values.

    It takes a tiled copy, a tiled MMA, or a thread-value layout and the shape of its `tile`.
    """
    if isinstance(tiled, TiledCopy | TiledMma) != (tile is None):
        raise TypeError(
            "draw_threads takes a tiled copy, a tiled MMA, or a thread-value layout and a tile"
        )
    if isinstance(tiled, TiledMma):
        return _mma(tiled)
    if isinstance(tiled, TiledCopy):
        return _copy(tiled)
    layout, tile = as_layout(tiled), as_layout(tile) if isinstance(tile, str) else tile
    if isinstance(layout, Swizzle) or isinstance(tile, Swizzle | ComposedLayout):
        raise LayoutError("the first must be a layout from (thread, value), and the tile a shape")
    return _picture(f"{layout} on a tile {pretty_str(tile)}", [[_grid("", layout, tile)]])


def _copy(copy: TiledCopy) -> Picture:
    source = _side("Source", copy.layout_src_tv_tiled, copy.tiler_mn)
    destination = _side("Destination", copy.layout_dst_tv_tiled, copy.tiler_mn)
    grids = [source, destination]
    if source.cells == destination.cells:
        grids = [replace(source, heading="Source and destination")]
    return _picture(_title(copy, product_each(copy.tiler_mn)), [grids])


def _side(heading: str, layout_tv: Layout, tiler: tuple[Layout, ...]) -> Grid:
    """A tiler may reorder or skip coordinates, so the cells are put in the tensor's order."""
    down, *others = tiler
    across = others[0] if others and size(others[1:]) == 1 else Layout(size(others))
    cells = _grid(heading, layout_tv, (size(down), size(across))).cells
    rows, columns = (dict(sorted(zip(offsets(mode), count()))) for mode in (down, across))
    ordered = [[cells[row][column] for column in columns.values()] for row in rows.values()]
    return Grid(ordered, heading, indices=(list(rows), list(columns)))


def _mma(mma: TiledMma) -> Picture:
    """B lies above C and A beside it, so that a row and a column meet at their sum."""
    m, n, k = map(mma.get_tile_size, range(3))
    operands = {
        "A": ("M x K", mma.tv_layout_A, mma.tv_layout_A_tiled, (m, k)),
        "B": ("K x N", mma.tv_layout_B, mma.tv_layout_B_tiled, Layout((k, n), (n, 1))),
        "C": ("M x N", mma.tv_layout_C, mma.tv_layout_C_tiled, (m, n)),
    }
    grids, notes = {}, []
    for name, (axes, of_atom, layout, tile) in operands.items():
        if size(filter(of_atom[0])) > 1 or size(of_atom) == 1:
            grids[name] = _grid(f"{name}: {axes}", layout, tile)
        else:
            notes.append(f"{name} is not shared out: the instruction takes it whole, from memory.")
    rows = [[None, grids.get("B")], [grids.get("A"), grids.get("C")]]
    return _picture(_title(mma, (m, n, k)), rows, *notes)


def _title(tiled: TiledCopy | TiledMma, tile: tuple[int, ...]) -> str:
    threads = f"{tiled.size} thread{'s' if tiled.size > 1 else ''}"
    return f"{type(tiled.op).__name__}: {threads} on {' x '.join(map(str, tile))}"


def _picture(title: str, rows: list[list[Any]], *notes: str) -> Picture:
    cells = [cell for row in rows for grid in row if grid for line in grid.cells for cell in line]
    is_shared = any(cell.lines[0].endswith("+") for cell in cells)
    return picture_of(
        title, rows, [*([_LEGEND] if cells else []), *([_SHARED] if is_shared else []), *notes]
    )


def _grid(heading: str, layout_tv: Layout, tile: Any) -> Grid:
    return Grid([list(map(_cell, row)) for row in owner_grid(layout_tv, tile)], heading)


def _cell(owners: list[tuple[int, int]]) -> Cell:
    if not owners:
        return Cell(("-",), TINT, "no thread")
    (thread, value), threads = owners[0], sorted({thread for thread, _ in owners})
    # Lightness tells apart the threads that are 8 apart, which often are neighbours.
    fill = colour(hue_of(thread), 0.87 - 0.09 * (thread // 8 % 2))
    lines = f"T{thread}{'+' if len(threads) > 1 else ''}", f"V{value}"
    return Cell(lines, fill, spell_numbers("thread", threads))
