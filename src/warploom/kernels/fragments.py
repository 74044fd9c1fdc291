"""Where a thread's sums lie in a tile.

A warp holds 16 rows. Lane l holds rows l // 4 and l // 4 + 8, and of each eight columns the two
from 2 * (l % 4) on. So a thread's values have the shape (2, 2, columns // 8).
"""

from __future__ import annotations

from typing import Any

from warploom import Int32, cute

ROWS, GROUP_COLUMNS = 16, 8


def own_rows(first: Int32) -> list[Any]:
    """Return this thread's two rows, given its warp's first."""
    return [first + cute.arch.lane_idx() // 4 + down for down in (0, 8)]


def own_columns(first: Int32, columns: int) -> list[Any]:
    """Return the first of each of this thread's pairs of columns."""
    own = first + cute.arch.lane_idx() % 4 * 2
    return [own + across for across in range(0, columns, GROUP_COLUMNS)]


def spread(rows: list[Any], columns: list[Any]) -> cute.TensorSSA:
    """Return the products of a value for each own row and one for each own column, as sums lie."""
    pairs = zip(columns[::2], columns[1::2])
    products = [row * column for pair in pairs for row in rows for column in pair]
    return cute.TensorSSA(products, (2, 2, len(columns) // 2), type(products[0]))
