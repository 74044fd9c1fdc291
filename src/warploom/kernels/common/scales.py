"""The scale factors of a quantised operand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from warploom import Float32, Int32, cute

from .fragments import own_columns, own_rows
from .tensors import Index, batch_of

#: The rows and the K that share a factor. None stands for the whole extent.
Block: TypeAlias = tuple[int | None, int | None]

PER_TENSOR: Block = (None, None)
PER_ROW: Block = (1, None)
BLOCK_ROWS, BLOCK_K = 128, 128
A_BLOCKS: Block = (1, BLOCK_K)
B_BLOCKS: Block = (BLOCK_ROWS, BLOCK_K)
#: Those that the narrow input of a mixed-input GEMM may have.
MIXED_BLOCKS: tuple[Block, ...] = (PER_TENSOR, PER_ROW, (1, 32), (1, 64), (1, 128))


class Scale(NamedTuple):
    """Element (r, k, l) of an operand stands for itself times a factor from `tensor`.

    The factor is `tensor[r // block[0], k // block[1], l]`, where None stands for the whole
    extent. The factors are Float32, with any strides. A static batch of 1 is broadcast. If the
    operand's rows are gathered by `indices`, r is the row that one comes from.

    The narrow input of a mixed-input GEMM may have factors of other types, and `zero_points`,
    which are indexed alike and subtracted first.
    """

    tensor: cute.Tensor
    block: Block
    indices: cute.Tensor | None = None
    zero_points: cute.Tensor | None = None

    def pointers(self, rows: Sequence[Int32], k: Index, batch: Int32) -> list[cute.Pointer]:
        """Return where the factors of some rows are, in block number `k` along K.

        A tile may reach past the operand, so rows are clamped.
        """
        tensor, (height, _), indices, _ = self
        if indices is not None and height:
            end = Int32(cute.size(indices) - 1)
            rows = [indices[end.minimum(row)].maximum(0) for row in rows]
        factors = tensor[None, k, batch_of(tensor, batch)]
        last = Int32(tensor.shape[0] - 1)
        blocks = [last.minimum(row // height) if height else 0 for row in rows]
        return [factors.iterator + factors.layout(block) for block in blocks]

    def load_for_rows(self, first: Int32, batch: Int32) -> list[Float32]:
        """Return A's factors for this thread's two rows of a fragment, given its warp's first."""
        return [pointer.load() for pointer in self.pointers(own_rows(first), 0, batch)]

    def load_for_columns(self, first: Int32, columns: int, batch: Int32) -> list[Float32]:
        """Return B's factor for each of this thread's columns of a fragment."""
        every = [pair + side for pair in own_columns(first, columns) for side in (0, 1)]
        return [pointer.load() for pointer in self.pointers(every, 0, batch)]


#: Those of A and of B. With mixed inputs, the wide one has None.
Scales: TypeAlias = tuple[Scale, Scale]


def varies_along_k(scales: Scales | None) -> bool:
    """Whether the mainloop has to apply the scales, since the epilogue can't."""
    return not {scale.block for scale in scales or () if scale} <= {PER_ROW, PER_TENSOR}
