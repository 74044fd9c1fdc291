"""Grids of coloured cells, as SVG and as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from .canvas import FAINT_INK, INK, LINE_HEIGHT, Canvas, width_of
from .picture import Picture

_CELL_FONT = 11
_CELL_LINE = 12
_LABEL_FONT = 10
_GAP = 22


class Cell(NamedTuple):
    lines: tuple[str, ...]
    fill: str
    tip: str


@dataclass(frozen=True)
class Grid:
    """Rows of cells. `indices` number its rows and columns, and lines part it into `blocks`."""

    cells: Sequence[Sequence[Cell]]
    heading: str = ""
    notes: Sequence[str] = ()
    indices: tuple[Sequence[int], Sequence[int]] = ((), ())
    blocks: tuple[int, int] = (1, 1)

    @cached_property
    def rows(self) -> list[str]:
        return list(map(str, self.indices[0] or range(len(self.cells))))

    @cached_property
    def columns(self) -> list[str]:
        return list(map(str, self.indices[1] or range(len(self.cells[0]))))


def picture_of(
    title: str, arrangement: Sequence[Sequence[Grid | None]], notes: Sequence[str] = ()
) -> Picture:
    """Draw rows of grids, all with cells of one size. The text has them one below another."""
    grids = [grid for row in arrangement for grid in row if grid]
    canvas = Canvas(title)
    if grids:
        _Painter(canvas, grids).arrange(arrangement)
    canvas.notes(*notes)
    paragraphs = [[title], *map(_table, grids), *([notes] if notes else [])]
    return Picture(canvas.finish(), "\n\n".join(map("\n".join, paragraphs)))


def _table(grid: Grid) -> Iterator[str]:
    texts = [[" ".join(cell.lines) for cell in row] for row in grid.cells]
    width = max(len(text) for row in (grid.columns, *texts) for text in row)
    margin = len(grid.rows[-1])

    def line(label: str, rule: str, row: list[str]) -> str:
        return f"{label:>{margin}} {rule} {'  '.join(text.rjust(width) for text in row)}"

    if grid.heading:
        yield grid.heading
    yield line("", " ", grid.columns)
    yield f"{'':{margin}} +{'-' * (len(grid.columns) * (width + 2) - 1)}"
    yield from (line(label, "|", row) for label, row in zip(grid.rows, texts))
    yield from grid.notes


class _Painter:
    def __init__(self, canvas: Canvas, grids: Sequence[Grid]) -> None:
        self._canvas = canvas
        contents = {cell.lines for grid in grids for row in grid.cells for cell in row}
        texts = {line for lines in contents for line in lines} | {g.columns[-1] for g in grids}
        self._cell_height = _CELL_LINE * max(map(len, contents)) + 10
        self._cell_width = max(width_of(max(texts, key=len), _CELL_FONT) + 10, 26)
        self._margin = max(width_of(grid.rows[-1], _LABEL_FONT) for grid in grids) + 6

    def arrange(self, arrangement: Sequence[Sequence[Grid | None]]) -> None:
        widths = [max(map(self._width, column)) for column in zip(*arrangement)]
        for row in arrangement:
            top = self._canvas.height + _GAP - 8
            for position, grid in enumerate(row):
                if grid:
                    self._grid(grid, sum(widths[:position]), top)

    def _width(self, grid: Grid | None) -> int:
        if grid is None:
            return 0
        words = max(map(width_of, (grid.heading, *grid.notes)))
        return self._margin + max(len(grid.columns) * self._cell_width, words) + _GAP

    def _grid(self, grid: Grid, left: float, top: float) -> None:
        canvas, width, height = self._canvas, self._cell_width, self._cell_height
        left += self._margin
        if grid.heading:
            canvas.text(left, top + 6, grid.heading, is_bold=True)
        top += 14 + (LINE_HEIGHT if grid.heading else 0)
        xs = [left + column * width for column in range(len(grid.columns) + 1)]
        ys = [top + row * height for row in range(len(grid.rows) + 1)]
        for x, label in zip(xs, grid.columns):
            canvas.text(x + width / 2, top - 9, label, "middle", _LABEL_FONT, FAINT_INK)
        for y, label, cells in zip(ys, grid.rows, grid.cells):
            canvas.text(left - 6, y + height / 2, label, "end", _LABEL_FONT, FAINT_INK)
            for x, cell in zip(xs, cells):
                self._cell(cell, x, y)
        if (step := grid.blocks[0]) > 1:
            for y in ys[step:-1:step]:
                canvas.path((left, y), (xs[-1], y), stroke=INK, width=1.5)
        if (step := grid.blocks[1]) > 1:
            for x in xs[step:-1:step]:
                canvas.path((x, top), (x, ys[-1]), stroke=INK, width=1.5)
        for number, note in enumerate(grid.notes, 1):
            canvas.text(left, ys[-1] + number * LINE_HEIGHT - 2, note)

    def _cell(self, cell: Cell, x: float, y: float) -> None:
        width, height = self._cell_width, self._cell_height
        self._canvas.box(x + 0.5, y + 0.5, width - 1, height - 1, cell.fill, tip=cell.tip)
        first = y + (height - _CELL_LINE * (len(cell.lines) - 1)) / 2
        for number, line in enumerate(cell.lines):
            self._canvas.text(
                x + width / 2, first + number * _CELL_LINE, line, "middle", _CELL_FONT
            )
