"""The online softmax of a thread's two rows of scores."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from operator import add

from warploom import Float32, cute

from .masking import row_places

LOG2_E = math.log2(math.e)
# A maximum starts at a finite number, so that a row of masked scores needs no case of its own.
LOWEST = -(2 - 2.0**-23) * 2.0**127
_LOWEST_TO_SCALE = -(2.0**100)

Combine = Callable[[Float32, Float32], Float32]


def _combined(combine: Combine, values: list[Float32]) -> Float32:
    """Reduce in two chains, so that an instruction need not wait for the one before it."""
    return combine(reduce(combine, values[::2]), reduce(combine, values[1::2]))


def _across_row(combine: Combine, value: Float32) -> Float32:
    return Float32(cute.arch.warp_reduction(value, combine, threads_in_group=4))


class OnlineSoftmax:
    """The running maximum and sum of `exp(scale * score)`. The scale is positive.

    One FMA scales a score and subtracts the maximum, but leaves the rounding error of the scaled
    maximum. So scores that may be huge, such as the -1e9 that stands for -inf, have no `scale`.
    """

    def __init__(self, scale: Float32 | None) -> None:
        self._is_fused, scale = scale is not None, Float32(1) if scale is None else scale
        self._scale, self._scale_log2 = scale, scale * LOG2_E
        self._maxima, self._sums, self._corrections = (
            cute.make_rmem_tensor(2, Float32) for _ in range(3)
        )

    def weigh(self, scores: cute.Tensor, is_first: bool) -> None:
        """Replace a block's scores by their weights, relative to the maximum so far."""
        for row in (0, 1):
            places = [at for at, _ in row_places(scores, row)]
            lowest = Float32(_LOWEST_TO_SCALE if self._is_fused else LOWEST)
            before = lowest if is_first else self._maxima[row]
            own = _combined(cute.arch.fmax, [before, *[scores[at] for at in places]])
            self._maxima[row] = maximum = _across_row(cute.arch.fmax, own)
            shift = maximum * -self._scale_log2
            for at in places:
                if self._is_fused:
                    exponent = cute.math.fma(scores[at], self._scale_log2, shift)
                else:
                    exponent = (scores[at] - maximum) * self._scale_log2
                scores[at] = cute.math.exp2(exponent, fastmath=True)
            total = _combined(add, [scores[at] for at in places])
            if is_first:
                self._corrections[row] = 1.0
            else:
                correction = cute.math.exp2((before - maximum) * self._scale_log2, fastmath=True)
                self._corrections[row] = correction
                total = cute.math.fma(self._sums[row], correction, total)
            self._sums[row] = total  # Of this thread's columns only, until `finish`.

    def correct(self, acc: cute.Tensor) -> None:
        """Make the accumulators of the earlier blocks relative to the newest maximum."""
        for row in (0, 1):
            for at, _ in row_places(acc, row):
                acc[at] *= self._corrections[row]

    def finish(self) -> list[tuple[Float32, Float32]]:
        """Complete the sums. Return each row's scaled maximum, and its sum relative to that."""
        totals = [_across_row(add, self._sums[row]) for row in (0, 1)]
        for row, total in enumerate(totals):
            self._corrections[row] = cute.where(total == 0, total, cute.arch.rcp_approx(total))
        return [(self._maxima[row] * self._scale, total) for row, total in enumerate(totals)]

    def normalised(self, acc: cute.Tensor) -> list[Float32]:
        """Return the accumulators of all blocks, divided by the finished sum of weights."""
        return [acc[at] * self._corrections[at // 2 % 2] for at in range(cute.size(acc))]
