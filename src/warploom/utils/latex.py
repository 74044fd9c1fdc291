"""Draws layouts as LaTeX documents, while compiling."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

from ..frontend.user_op import public_op
from ..layout import Layout, is_static, pretty_str, rank, size

__all__ = ["print_latex", "print_latex_tv"]

_HUES = ("blue", "green", "yellow", "red", "violet", "cyan", "orange", "gray")


def _shade(index: int) -> str:
    return f"black!{index % 8 * 8}"


def _hue(thread: int, value: int) -> str:
    return f"{_HUES[thread % len(_HUES)]}!30"


def _extents(what: str, layout: Any, ranks: tuple[int, ...]) -> tuple[int, int]:
    if not is_static(layout) or rank(layout) not in ranks:
        wanted = " or ".join(map(str, ranks))
        raise ValueError(f"{what} must be static and of rank {wanted}, not {pretty_str(layout)}")
    if rank(layout) == 1:
        return size(layout), 1
    return size(layout, mode=[0]), size(layout, mode=[1])


def _print_grid(
    title: str, rows: int, columns: int, cells: Mapping[tuple[int, int], tuple[str, str]]
) -> None:
    """`cells` has the colour and the text of each row and column that is drawn."""
    lines = [
        f"% {title}",
        r"\documentclass[border=2mm]{standalone}",
        r"\usepackage{tikz}",
        r"\begin{document}",
        r"\begin{tikzpicture}[x=1cm, y=-1cm, cell/.style={draw, minimum size=1cm, align=center}]",
        *[
            rf"\node[cell, fill={color}] at ({column},{row}) {{{text}}};"
            for (row, column), (color, text) in sorted(cells.items())
        ],
        *[rf"\node at (-1,{row}) {{\texttt{{{row}}}}};" for row in range(rows)],
        *[rf"\node at ({column},-1) {{\texttt{{{column}}}}};" for column in range(columns)],
        r"\end{tikzpicture}",
        r"\end{document}",
    ]
    print("\n".join(lines))


@public_op
def print_latex(x: Any, *, color: Callable[[int], str] = _shade) -> None:
    """Print the grid of a layout of rank 1 or 2. `color` gives the TikZ colour of an offset."""
    rows, columns = _extents("the layout", x, (1, 2))
    cells = {}
    for row, column in product(range(rows), range(columns)):
        offset = x(row + rows * column)
        cells[row, column] = color(offset), str(offset)
    _print_grid(f"Layout {x}", rows, columns, cells)


@public_op
def print_latex_tv(
    layout_tv: Any, tile_mn: Any, *, color: Callable[[int, int], str] = _hue
) -> None:
    """Print which thread holds each element of a tile, and as which of its values.

    `tile_mn` is the tile's shape, or its layout. `color` gives the TikZ colour of a thread and a
    value. An element that several threads hold shows the first.
    """
    threads, values = _extents("the thread-value layout", layout_tv, (2,))
    rows, columns = _extents("the tile", tile_mn, (2,))
    tile = tile_mn if isinstance(tile_mn, Layout) else Layout((rows, columns))
    places = {tile((i, j)): (i, j) for i, j in product(range(rows), range(columns))}
    cells: dict[tuple[int, int], tuple[str, str]] = {}
    for thread, value in product(range(threads), range(values)):
        offset = layout_tv((thread, value))
        if offset not in places:
            raise ValueError(f"value {value} of thread {thread} lies outside the tile {tile}")
        cells.setdefault(places[offset], (color(thread, value), rf"T{thread} \\ V{value}"))
    _print_grid(f"Thread-value layout {layout_tv}", rows, columns, cells)
