"""Where a thread's sums lie in a tile.

A warp holds 16 rows. Lane l holds rows l // 4 and l // 4 + 8, and of each eight columns the two
from 2 * (l % 4) on. So a thread's values have the shape (2, 2, columns // 8).
"""

from __future__ import annotations

from typing import Any

from warploom import Int32, cute

WARP_ROWS = 16


def own_rows(first: Int32) -> list[Any]:
    """Return this thread's two rows, given its warp's first."""
    return [first + cute.arch.lane_idx() // 4 + down for down in (0, 8)]


def own_columns(first: Int32, columns: int) -> list[Any]:
    """Return the first of each of this thread's pairs of columns."""
    return [first + cute.arch.lane_idx() % 4 * 2 + across for across in range(0, columns, 8)]


def spread(rows: list[Any], columns: list[Any]) -> cute.TensorSSA:
    """Return the products of a value for each own row and one for each own column, as sums lie."""
    pairs = zip(columns[::2], columns[1::2])
    products = [row * column for pair in pairs for row in rows for column in pair]
    return cute.TensorSSA(products, (2, 2, len(columns) // 2), type(products[0]))


def pairs_are_aligned(matrix: cute.Tensor) -> bool:
    """Whether both values of a pair are known to exist if one does, and to make one access."""
    return has_aligned_runs(matrix, 1, 2 * matrix.element_type.bytes)


def has_aligned_runs(matrix: cute.Tensor, mode: int, size: int) -> bool:
    """Whether the types promise that a matrix is whole aligned runs of `size` bytes along `mode`."""
    step, count = matrix.stride[mode], size // matrix.element_type.bytes
    others = [s for s, n in zip(matrix.stride, matrix.shape) if s is not step and not _is(n, 1)]
    multiples = [x if cute.is_static(x) else x.divisibility for x in (matrix.shape[mode], *others)]
    return (
        _is(step, 1) and matrix.iterator.alignment >= size and not any(x % count for x in multiples)
    )


def _is(leaf: Any, number: int) -> bool:
    return bool(cute.is_static(leaf) and leaf == number)
