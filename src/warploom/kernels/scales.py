"""The scale factors of a quantised operand."""

from __future__ import annotations

from typing import Any, NamedTuple

from warploom import Int32, cute

from .operands import batch_of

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

    def places(self, rows: list[Any], k: Any, batch: Int32) -> list[cute.Pointer]:
        """Return where the factors of some rows are, in block number `k` along K.

        A tile may reach past the operand, so rows are clamped.
        """
        tensor, (height, _) = self
        factors = tensor[None, k, batch_of(tensor, batch)]
        last = Int32(tensor.shape[0] - 1)
        blocks = [last.minimum(row // height) if height else 0 for row in rows]
        return [factors.iterator + factors.layout(block) for block in blocks]
