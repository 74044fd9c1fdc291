"""Each query's log-sum-exp in global memory, and what rounding it to FP32 leaves out.

A score function may put a whole row at a huge number such as -1e30. `maximum + log(sum)` then
rounds to the maximum, and the weights that the backward pass recovers from it would each be 1. So
a tensor with a first mode more, of extent 2, holds the rounded value and then its residual.
"""

from __future__ import annotations

from typing import NamedTuple

from warploom import Float32, cute

from ..common.tensors import Index


class LogSumExp(NamedTuple):
    """Tensors of the shape (batch, heads, length), or if packed (heads, length)."""

    rounded: cute.Tensor
    residual: cute.Tensor | None

    @staticmethod
    def of(lse: cute.Tensor, q: cute.Tensor) -> LogSumExp:
        """Return the parts of the tensor that a call on `q` was given."""
        if cute.rank(lse) < cute.rank(q):
            return LogSumExp(lse, None)
        whole = (None,) * (cute.rank(lse) - 1)
        return LogSumExp(lse[(0, *whole)], lse[(1, *whole)])

    def store(self, coord: tuple[Index, ...], maximum: Float32, total: Float32) -> None:
        """Store a row's, given its maximum and its sum. `coord` ends with (batch, head, query)."""
        coord, log = coord[-cute.rank(self.rounded) :], cute.math.log(total, fastmath=True)
        self.rounded[coord] = rounded = maximum + log
        if self.residual is not None:
            self.residual[coord] = cute.where(total == 0, total, (maximum - rounded) + log)
