"""FP32 on the tensor cores: each value is split exactly into three BF16 terms.

The two lower terms are scaled up, so that they hold the last bit even of a subnormal. Of the nine
products only the smallest is left out, which is under 2^-32 of the whole. The tensor cores truncate
as they add, so the products of each size are summed apart, from zero in each stage, and are then
added in true FP32.

An infinity, a NaN or an overflow leaves a sum that is not finite, and FMAs compute that again.
"""

from __future__ import annotations

from warploom import BFloat16, Float32, Int32, TFloat32, Uint32, cute, ir
from warploom.cute.nvgpu import warp

from .loader import CpAsyncLoader
from .mma import TensorCoreMma

#: The GPUs whose tensor cores do eight products in less than the time of one FMA.
_CAPABILITIES = (90, 100, 103)
_SCALE = 2.0**16
_Terms, _Pairs = list[list[cute.Tensor]], list[tuple[int, int]]
# The terms of A and of B that are multiplied.
_SCALED_TWICE: _Pairs = [(1, 2), (2, 1), (1, 1)]
_SCALED_ONCE: _Pairs = [(0, 2), (2, 0), (0, 1), (1, 0)]
_UNSCALED: _Pairs = [(0, 0)]
_UPPER, _UPPER_HALVES = 0xFFFF0000, 0x7632  # A mask, and a selector for `prmt`.


def splits_fp32(target: ir.Target) -> bool:
    """Whether FP32 is multiplied on a target's tensor cores."""
    return target.capability in _CAPABILITIES


class SplitFp32Mma(TensorCoreMma):
    """Multiplies a whole stage. Its values are loaded as two fragments of TF32 for each of BF16."""

    def __init__(self, a: CpAsyncLoader, b: CpAsyncLoader) -> None:
        super().__init__(a, b, TFloat32)
        self._bf16_mma = cute.make_tiled_mma(warp.MmaF16BF16Op(BFloat16, Float32, (16, 8, 16)))

    def start(self, a: cute.Tensor, b: cute.Tensor) -> None:
        super().start(*[cute.recast_tensor(smem, TFloat32) for smem in (a, b)])

    def add_stage(self, stage: Int32, acc: cute.Tensor) -> None:
        """Add the product of a stage to `acc`."""
        _, row_blocks, groups = acc.shape
        values_a, values_b = (self._load_stage(operand, stage) for operand in (0, 1))
        of_b = _terms(values_b, (4, groups, 1))
        for block in range(row_blocks):
            of_a = _terms([step[4 * block : 4 * block + 4] for step in values_a], (8, 1, 1))
            small, large = (cute.make_rmem_tensor((4, 1, groups), Float32) for _ in range(2))
            for partial in (small, large):
                partial.fill(0)
            self._multiply(small, of_a, of_b, _SCALED_TWICE)
            self._multiply(large, of_a, of_b, _UNSCALED)
            small.store(small.load() * (1 / _SCALE))
            self._multiply(small, of_a, of_b, _SCALED_ONCE)
            product = cute.math.fma(small.load(), 1 / _SCALE, large.load())
            total = acc[None, block, None]
            total.store(total.load() + product[None, 0, None])

    def _multiply(self, acc: cute.Tensor, of_a: _Terms, of_b: _Terms, pairs: _Pairs) -> None:
        for i, j in pairs:
            for a, b in zip(of_a, of_b):
                cute.gemm(self._bf16_mma, acc, a[i], b[j], acc)

    def _load_stage(self, operand: int, stage: Int32) -> list[list[Float32]]:
        steps = [self._load(operand, stage, step).load() for step in range(self.steps)]
        return [list(step.bitcast(Float32)) for step in steps]


def _terms(steps: list[list[Float32]], shape: tuple[int, ...]) -> list[list[cute.Tensor]]:
    """Return the three fragments of each two steps."""
    found = []
    for firsts, seconds in zip(steps[::2], steps[1::2]):
        fragments = [cute.make_rmem_tensor(shape, BFloat16) for _ in range(3)]
        for fragment, words in zip(fragments, zip(*map(_split, firsts, seconds))):
            cute.recast_tensor(fragment, Uint32).store(cute.TensorSSA(words, len(words)))
        found.append(fragments)
    return found


def _split(first: Float32, second: Float32) -> tuple[Uint32, Uint32, Uint32]:
    """Return the three terms of two values, as pairs of BF16."""
    high, rests = _rounded(first, second)
    middle, lows = _rounded(*[rest * _SCALE for rest in rests])
    return high, middle, Uint32(cute.arch.prmt(*[x.bitcast(Uint32) for x in lows], _UPPER_HALVES))


def _rounded(first: Float32, second: Float32) -> tuple[Uint32, tuple[Float32, Float32]]:
    """Return two values as a pair of BF16, and what that leaves of each."""
    pair = cute.TensorSSA([first, second], 2).to(BFloat16).bitcast(Uint32)[0]
    return pair, (first - (pair << 16).bitcast(Float32), second - (pair & _UPPER).bitcast(Float32))
