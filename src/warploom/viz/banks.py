"""The picture of the banks of shared memory that a tile lies in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..cute import Numeric
from ..cute.nvgpu.swizzles import acts_on_bytes
from ..errors import LayoutError
from ..layout import ComposedLayout, Layout, Swizzle, recast_layout
from ..layout.grids import offset_grid
from ..machine.profiling.traffic import BANK_BYTES, BANKS, bank_depths
from .canvas import colour, hue_of
from .grid import Cell, Grid, picture_of
from .layouts import as_layout, one_period
from .picture import Picture

_WIDTHS = (4, 8, 16, 32, 64, 128)

_Bits = Sequence[Sequence[int]]  # Where each element of a tile starts, in bits.


def draw_banks(
    layout: Layout | ComposedLayout | Swizzle | str,
    dtype: type[Numeric] | int,
    access_bits: int | None = None,
) -> Picture:
    """Draw the banks under a tile in shared memory, with and without its swizzle.

    `dtype` is the type of an element, or its bits. A cell is what one thread accesses at once:
    `access_bits`, or else as much as the layout allows. A swizzle with a base of 4, or S<2,5,2>,
    is taken to act on bytes, as in the layout atoms, and any other on elements.
    """
    bits = getattr(dtype, "width", dtype)
    if bits not in _WIDTHS:
        raise ValueError(f"an element has 4, 8, 16, 32, 64 or 128 bits, not {bits!r}")
    given = as_layout(layout)
    inner = given.inner if isinstance(given, ComposedLayout) else given
    on_bytes = acts_on_bytes(inner)
    swizzle = recast_layout(bits, 8, inner) if on_bytes else inner
    if isinstance(given, Swizzle):
        given = ComposedLayout(inner, 0, one_period(swizzle).outer)
    tiles = {"": _bits(given, bits)}
    if isinstance(given, ComposedLayout):
        swizzled = ComposedLayout(swizzle, given.offset, given.outer)
        tiles = {
            "Without the swizzle": _bits(given.outer, bits),
            f"With {inner} on {'bytes' if on_bytes else 'elements'}": _bits(swizzled, bits),
        }
    steps = _vector(list(tiles.values()), bits, access_bits)
    access = bits * max(steps)
    grids = [_grid(heading, tile, steps, access) for heading, tile in tiles.items()]
    note = f"A cell is one access of {access} bits, and shows its banks."
    return picture_of(f"{given}, of {bits}-bit elements", [grids], [note])


def _bits(layout: Any, bits: int) -> _Bits:
    rows = offset_grid(layout)
    if any(type(offset) is not int for row in rows for offset in row):
        raise LayoutError(f"{layout} gives coordinates, and only offsets lie in banks")
    return [[offset * bits for offset in row] for row in rows]


def _vector(tiles: Sequence[_Bits], bits: int, access_bits: int | None) -> tuple[int, int]:
    """Return the rows and columns that one access covers."""
    allowed = {}
    for access in [width for width in _WIDTHS if width >= bits]:
        count = access // bits
        if all(_are_vectors(list(zip(*tile)), bits, count) for tile in tiles):
            allowed[access] = (count, 1)
        if all(_are_vectors(tile, bits, count) for tile in tiles):
            allowed[access] = (1, count)
    if access_bits is not None and access_bits not in allowed:
        widths = ", ".join(map(str, allowed))
        raise ValueError(f"this layout allows accesses of {widths} bits, not of {access_bits}")
    return allowed[access_bits or max(allowed)]


def _are_vectors(lines: _Bits, bits: int, count: int) -> bool:
    """Whether every `count` elements of each line are adjacent and aligned."""
    return all(
        line[at] % (count * bits) == 0
        and list(line[at : at + count]) == list(range(line[at], line[at] + count * bits, bits))
        for line in lines
        for at in range(0, len(line), count)
    )


def _grid(heading: str, tile: _Bits, steps: tuple[int, int], access: int) -> Grid:
    size = max(access // 8, 1)
    starts = [[bit // 8 for bit in row[:: steps[1]]] for row in tile[:: steps[0]]]
    notes = [
        f"Threads down a column: {_conflict(list(zip(*starts)), size)}",
        f"Threads along a row: {_conflict(starts, size)}",
    ]
    indices = range(0, len(tile), steps[0]), range(0, len(tile[0]), steps[1])
    return Grid([[_cell(start, size) for start in row] for row in starts], heading, notes, indices)


def _cell(start: int, size: int) -> Cell:
    count = max(size // BANK_BYTES, 1)
    bank = start // BANK_BYTES % BANKS
    text = f"{bank}-{bank + count - 1}" if count > 1 else str(bank)
    # Four banks share a hue, and differ in lightness.
    return Cell((text,), colour(hue_of(bank // 4), 0.84 - 0.05 * (bank % 4)), f"byte {start}")


def _conflict(lines: Sequence[Sequence[int]], size: int) -> str:
    ways = max(depth for line in lines for depth in bank_depths(dict(enumerate(line)), size))
    return f"{ways}-way conflict" if ways > 1 else "no conflict"
