"""Reads the factors of scaled operands. Indices are clamped, so nothing past them is read."""

from __future__ import annotations

from typing import Any

from warploom import Int32

from ..scales import A_BLOCKS, B_BLOCKS, PER_ROW, PER_TENSOR, Scale
from .fragments import own_columns, own_rows
from .tiles import batch_of


def varies_along_k(scales: tuple[Scale, Scale] | None) -> bool:
    """Whether the main loop has to apply the scales. Refuse the kinds that nothing applies."""
    if scales is None:
        return False
    blocks = tuple(scale.block for scale in scales)
    if blocks != (A_BLOCKS, B_BLOCKS) and not set(blocks) <= {PER_ROW, PER_TENSOR}:
        raise ValueError(
            f"scales are per tensor, per row, or in blocks of {A_BLOCKS} and {B_BLOCKS}, "
            f"not in blocks of {blocks}"
        )
    return blocks == (A_BLOCKS, B_BLOCKS)


def factors(scale: Scale, rows: list[Any], k: Any, batch: Int32) -> list[Any]:
    """Return the factors of some rows of an operand, in block number `k` along K."""
    tensor, (height, _) = scale
    matrix = tensor[None, None, batch_of(tensor, batch)]
    if height is None:
        return [matrix[0, k]] * len(rows)
    last = Int32(tensor.shape[0] - 1)
    return [matrix[last.minimum(row // height), k] for row in rows]


def row_factors(scale: Scale, first: Int32, k: Any, batch: Int32) -> list[Any]:
    """Return the factors of this thread's two rows, given its warp's first."""
    return factors(scale, own_rows(first), k, batch)


def column_factors(scale: Scale, first: Int32, columns: int, batch: Int32) -> list[Any]:
    """Return the factor of each of this thread's columns, for a scale that is constant along K."""
    every = [pair + side for pair in own_columns(first, columns) for side in (0, 1)]
    return factors(scale, every, 0, batch)
