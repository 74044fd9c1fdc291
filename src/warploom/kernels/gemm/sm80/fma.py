"""FP32 by FMAs. A thread accumulates the products of some rows of A with some rows of B.

Which rows follows from each stage's major mode, so that every load from shared memory is a wide
one. At the end, a warp rearranges its accumulators into the fragment layout of `mma.sync`.
"""

from __future__ import annotations

from warploom import Float32, Int32, Numeric, cute

from ...common.fragments import WARP_ROWS, own_columns, own_rows
from ...common.runs import store_if
from ...common.tensors import SWIZZLE_BYTES
from .loader import StageLoader

_RUN = 4  # The values of the widest load, and the K of a step.
_PADDING = 8


class _Rows:
    """One thread's rows of an operand's stages, (rows, K, stage), which `lanes` threads divide."""

    def __init__(self, smem: cute.Tensor, is_transposed: bool, lane: Int32, lanes: int) -> None:
        self._smem, self._is_transposed = smem, is_transposed
        self.count = cute.size(smem, [0]) // lanes
        self.run = run = min(self.count, _RUN) if is_transposed else 1
        self.span = lanes * run  # The rows that all lanes' runs cover.
        self._first = lane * run
        self._offsets = [at // run * self.span + at % run for at in range(self.count)]
        self.rows = [self._first + offset for offset in self._offsets]

    def load(self, stage: Int32, step: Int32) -> list[list[Float32]]:
        """Return the values of the rows at each K of a step."""
        layout, count = self._smem.layout, self.run if self._is_transposed else _RUN
        start = self._smem.iterator + cute.assume(layout((self._first, step * _RUN, stage)), count)

        def run_at(row: int, k: int) -> cute.TensorSSA:
            return cute.make_tensor(start + layout((row, k, 0)), count).load()

        if not self._is_transposed:
            return [*map(list, zip(*[run_at(row, 0) for row in self._offsets]))]
        return [[x for row in self._offsets[::count] for x in run_at(row, k)] for k in range(_RUN)]


class FmaMma:
    """Multiplies in true FP32."""

    acc_dtype: type[Numeric] = Float32
    steps = unroll = SWIZZLE_BYTES // (Float32.bytes * _RUN)

    def __init__(self, a: StageLoader, b: StageLoader) -> None:
        self._loaders = a, b

    def start(self, a: cute.Tensor, b: cute.Tensor) -> None:
        # A wide load takes half the time if lanes 1 apart, or lanes 2 apart, share an address.
        b_low, a_low, b_high, a_high = cute.idx2crd(cute.arch.lane_idx(), (2, 2, 2, 4))
        self._a = _Rows(a, self._loaders[0].is_transposed, a_low + 2 * a_high, 8)
        self._b = _Rows(b, self._loaders[1].is_transposed, b_low + 2 * b_high, 4)

    def multiply(self, stage: Int32, step: Int32, acc: cute.Tensor) -> None:
        accs, width = list(acc.load()), self._b.count
        for of_a, of_b in zip(self._a.load(stage, step), self._b.load(stage, step)):
            for i, value in enumerate(of_a):
                # Going to and fro, each FMA reuses an operand of the one before.
                for j in reversed(range(width)) if i % 2 else range(width):
                    accs[i * width + j] = cute.math.fma(value, of_b[j], accs[i * width + j])
        acc.store(cute.TensorSSA(accs, acc.shape))

    def finish(self, acc: cute.Tensor) -> None:
        """Rearrange the accumulators by way of the stages. The whole CTA calls this."""
        a, b = self._a, self._b
        width, accs = 4 * b.count, acc.load().reshape((b.run, b.count // b.run, a.count))
        stages = max((loader.smem for loader in self._loaders), key=cute.size)
        own = cute.recast_ptr(stages.iterator) + cute.arch.warp_idx() * _offset(WARP_ROWS, width)
        # A wide store pins its registers. With its pairs swapped, an accumulator and the value of B
        # that it takes are in different banks.
        swap = 1 if b.run > 1 else 0
        cute.arch.sync_threads()
        for block in range(acc.shape[1]):
            top = block * WARP_ROWS
            cute.arch.sync_warp()
            for at, row in enumerate(a.rows):
                first = at // a.run * a.span
                if first < top + WARP_ROWS and top < first + a.span:
                    for run, column in enumerate(b.rows[:: b.run]):
                        place = cute.assume(_offset(row % WARP_ROWS, width) + column, b.run)
                        values = [accs[x ^ swap, run, at] for x in range(b.run)]
                        store_if(
                            row // WARP_ROWS == block, own + place, cute.TensorSSA(values, b.run)
                        )
            cute.arch.sync_warp()
            pairs = [
                cute.make_tensor(own + cute.assume(_offset(row, width) + column, 2), 2).load()
                for column in own_columns(0, width)
                for row in own_rows(0)
            ]
            fragments = acc[None, block, None]
            fragments.store(
                cute.TensorSSA([pair[x ^ swap] for pair in pairs for x in (0, 1)], fragments.shape)
            )


def _offset(row: int | Int32, width: int) -> Int32:
    """Return where a row starts. The padding spreads rows 1 or 4 apart over the banks."""
    return Int32(row * (width + _PADDING) + row // _RUN * _PADDING)
