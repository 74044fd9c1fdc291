"""Multiplies widened weights by `mma.sync`, for tiles of few activations.

There the cycles of widening and of the MMAs add up, so each instruction that is spared counts.
"""

from __future__ import annotations

from warploom import Boolean, Float32, Int32, Uint32, cute
from warploom.cute.nvgpu import warp

from ....common.fragments import GROUP_COLUMNS, WARP_ROWS
from ....common.tensors import CHUNK_BYTES, Index
from ....common.tile_scheduler import WorkTile
from ....common.widening import Factors, to_float
from ..config import K_STEP
from .loader import SwizzledStages
from .mainloop import WideningMainloop, set_fragment


def activation_row(column: Int32) -> Int32:
    """Return the row of eight activations that is a column of the MMAs, or the reverse.

    The bits are reversed, so that the lanes which read together use different banks.
    """
    return column & 2 | column >> 2 | (column & 1) << 2


class WideningWarpMainloop(WideningMainloop):
    """Both operands are in registers, so an MMA may take any 16 elements along K.

    A lane takes a whole word of weights, and the activations at the same places. A group has fewer
    accumulators than weights, so its scale multiplies those, in FP32.
    """

    mmas_in_flight = 0

    def start(self, row_block: Index) -> None:
        super().start(row_block)
        config, dtype, lane = self._config, self._activations.dtype, cute.arch.lane_idx()
        self._mma = cute.make_tiled_mma(warp.MmaF16BF16Op(dtype, Float32, (16, 8, K_STEP)))
        self._per_word, start = 32 // self._weights.dtype.width, self._part * config.own_k
        self._chunk_k = self._per_word * CHUNK_BYTES // Uint32.bytes
        # One `ldmatrix` reads two chunks of each of a block's rows.
        row = self._first_row + lane % 8
        self._offset = self._weights.stages.offset(row, start + lane // 16 * self._chunk_k)
        self._offset += lane // 8 % 2 * self._weights.stages.bytes_below(self._order.distance)
        sizes = config.tile_n, config.tile_n, config.tile_k
        self._b = SwizzledStages(self._activations.smem, dtype, *sizes)
        self._b_offset = self._b.offset(
            activation_row(lane // 4), start + lane % 4 * self._per_word
        )

    def begin(self, tile: WorkTile | None = None) -> None:
        super().begin(tile)
        self.acc.fill(0)

    def multiply(self, stage: Int32, is_first: Boolean) -> None:
        """Add the product of a stage to `acc`."""
        groups, words = self._read_groups(stage), {}
        size = self._config.own_k // len(groups)
        for index, rows in enumerate(groups):
            factors, group_acc = [self._widening.unscaled(zero) for _, zero in rows], self.acc
            if self._weights.group:
                group_acc = cute.make_rmem_tensor(self.acc.shape, Float32)
                group_acc.fill(0)
            for k in range(index * size, (index + 1) * size, self._chunk_k):
                if k not in words:
                    words[k], words[k + self._chunk_k] = self._two_chunks(k, stage)
                self._multiply_chunk(group_acc, words[k], factors, k, stage)
            for row, (scale, _) in enumerate(rows):
                if scale is not None:
                    acc, part = self._of_row(self.acc, row), self._of_row(group_acc, row).load()
                    acc.store(cute.math.fma(part, to_float(scale), acc.load()))

    def _two_chunks(self, k: int, stage: Int32) -> tuple[list[Uint32], list[Uint32]]:
        """Return this lane's word of each of its rows, in the chunk at `k` and in the next."""
        dtype = self._activations.dtype
        atom = cute.make_copy_atom(warp.LdMatrix8x8x16bOp(False, 4), dtype)
        first: list[Uint32] = []
        second: list[Uint32] = []
        for below in self._below[::2]:
            source = self._weights.stages.words(self._offset, below, k, stage, 4)
            target = cute.make_rmem_tensor(4, Uint32)
            cute.copy(atom, *(cute.recast_tensor(x, dtype) for x in (source, target)))
            first += target[0], target[1]
            second += target[2], target[3]
        return first, second

    def _multiply_chunk(
        self, acc: cute.Tensor, words: list[Uint32], factors: list[Factors], k: int, stage: Int32
    ) -> None:
        config, mma, widening, pairs = self._config, self._mma, self._widening, self._per_word // 2
        activations = [
            self._b.words(self._b_offset, below, k, stage, pairs).load()
            for below in range(0, config.tile_n, GROUP_COLUMNS)
        ]
        a = mma.make_fragment_A(mma.partition_shape_A((WARP_ROWS * config.blocks, K_STEP)))
        b = mma.make_fragment_B(mma.partition_shape_B((config.tile_n, K_STEP)))
        shape, strides = (4, config.blocks, len(activations)), (1, 4 * len(activations), 4)
        by_mma = cute.make_tensor(acc.iterator, cute.make_layout(shape, stride=strides))
        for first in range(0, pairs, 2):
            places = first, first + 1
            of_a = [
                widening.pair([words[row]] * widening.words, place, factors[row])
                for block in range(0, len(words), 2)
                for place in places
                for row in (block, block + 1)
            ]
            set_fragment(a, of_a)
            set_fragment(b, [of_row[place] for of_row in activations for place in places])
            cute.gemm(mma, by_mma, a, b, by_mma)
