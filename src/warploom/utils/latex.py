"""Draws layouts as LaTeX documents, while compiling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

from ..frontend.user_op import public_op
from ..layout.grids import offset_grid, owner_grid

__all__ = ["print_latex", "print_latex_tv"]

_HUES = ("blue", "green", "yellow", "red", "violet", "cyan", "orange", "gray")


def _shade(index: int) -> str:
    return f"black!{index % 8 * 8}"


def _hue(thread: int, value: int) -> str:
    return f"{_HUES[thread % len(_HUES)]}!30"


def _print_grid(title: str, cells: Sequence[Sequence[tuple[str, str] | None]]) -> None:
    """`cells` has the colour and the text of each row and column that is drawn."""
    rows, columns = len(cells), len(cells[0])
    lines = [
        f"% {title}",
        r"\documentclass[border=2mm]{standalone}",
        r"\usepackage{tikz}",
        r"\begin{document}",
        r"\begin{tikzpicture}[x=1cm, y=-1cm, cell/.style={draw, minimum size=1cm, align=center}]",
        *[
            rf"\node[cell, fill={cell[0]}] at ({column},{row}) {{{cell[1]}}};"
            for row, column in product(range(rows), range(columns))
            if (cell := cells[row][column])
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
    cells = [[(color(offset), str(offset)) for offset in row] for row in offset_grid(x)]
    _print_grid(f"Layout {x}", cells)


@public_op
def print_latex_tv(
    layout_tv: Any, tile_mn: Any, *, color: Callable[[int, int], str] = _hue
) -> None:
    """Print which thread holds each element of a tile, and as which of its values.

    `tile_mn` is the tile's shape, or its layout. `color` gives the TikZ colour of a thread and a
    value. An element that several threads hold shows the first.
    """

    def cell(thread: int, value: int) -> tuple[str, str]:
        return color(thread, value), rf"T{thread} \\ V{value}"

    rows = owner_grid(layout_tv, tile_mn)
    cells = [[cell(*owners[0]) if owners else None for owners in row] for row in rows]
    _print_grid(f"Thread-value layout {layout_tv}", cells)
