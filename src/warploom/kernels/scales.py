"""The scale factors of a quantised operand."""

from __future__ import annotations

from typing import NamedTuple

from warploom import cute

Block = tuple[int | None, int | None]

PER_TENSOR: Block = (None, None)
PER_ROW: Block = (1, None)
BLOCK_ROWS, BLOCK_K = 128, 128
A_BLOCKS: Block = (1, BLOCK_K)
B_BLOCKS: Block = (BLOCK_ROWS, BLOCK_K)


class Scale(NamedTuple):
    """Element (r, k, l) of an operand stands for itself times a factor from `tensor`.

    The factor is `tensor[r // block[0], k // block[1], l]`, where None stands for the whole
    extent. The factors are Float32, with any strides. A static batch of 1 is broadcast.
    """

    tensor: cute.Tensor
    block: Block
