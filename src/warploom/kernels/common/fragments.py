"""The accumulator fragment layout, which `mma.sync` and WGMMA share.

A warp holds 16 rows. Lane l holds rows l // 4 and l // 4 + 8, and of each eight columns the two
from 2 * (l % 4) on. So a thread's values have the shape (2, 2, columns // 8).
"""

from __future__ import annotations

from warploom import Float32, Int32, cute

from .tensors import Index

WARP_ROWS, GROUP_COLUMNS = 16, 8
WARPGROUP_ROWS, WARPGROUP_THREADS = 4 * WARP_ROWS, 128
#: The values of a group of 16 by 8, and those of them that one lane has.
GROUP_VALUES, LANE_VALUES = WARP_ROWS * GROUP_COLUMNS, 4


def own_rows(first: Index) -> list[Int32]:
    """Return this thread's two rows, given its warp's first."""
    return [first + cute.arch.lane_idx() // 4 + lower for lower in (0, 8)]


def own_columns(first: Index, columns: int) -> list[Int32]:
    """Return the first of each of this thread's pairs of columns."""
    own = first + cute.arch.lane_idx() % 4 * 2
    return [own + group for group in range(0, columns, GROUP_COLUMNS)]


def lane_layout(groups: int) -> cute.Layout:
    """Return where a lane's values are in memory, if each group lies there as a warp holds it.

    A warp then moves a group by one access of whole lines.
    """
    return cute.make_layout((LANE_VALUES, groups), stride=(1, GROUP_VALUES))


def outer_product(rows: list[Float32], columns: list[Float32]) -> cute.TensorSSA:
    """Return a fragment of products, given a value for each of this thread's rows and columns."""
    pairs = zip(columns[::2], columns[1::2])
    products = [row * column for pair in pairs for row in rows for column in pair]
    return cute.TensorSSA(products, (2, 2, len(columns) // 2), type(products[0]))
