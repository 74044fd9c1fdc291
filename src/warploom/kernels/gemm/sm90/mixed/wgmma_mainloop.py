"""WGMMAs whose A is widened in registers, while those before them run."""

from __future__ import annotations

from warploom import Boolean, Float32, Int32, Uint32, cute
from warploom.cute.nvgpu import warpgroup
from warploom.utils import hopper_helpers

from ....common.fragments import WARPGROUP_ROWS
from ....common.tensors import CHUNK_BYTES, Index
from ....common.widening import RUN, Factors
from ..config import K_STEP
from .mainloop import WideningMainloop, set_fragment

_BATCH_K = 64  # Of a group of WGMMAs, if a warp has one block.


class WideningWgmmaMainloop(WideningMainloop):
    """Four lanes read the same words of a row, and each picks its own pair from them.

    That costs little more than the shifts of a shuffled layout would, so the weights need none.
    """

    mmas_in_flight = 1

    def start(self, row_block: Index) -> None:
        super().start(row_block)
        config, activations = self._config, self._activations
        self._mma = mma = hopper_helpers.make_trivial_tiled_mma(
            activations.dtype,
            activations.dtype,
            self._weights.order.mma_major_mode(),
            activations.order.mma_major_mode(),
            Float32,
            (1, 1, 1),
            (WARPGROUP_ROWS, config.tile_n),
            warpgroup.OperandSource.RMEM,
        )
        # A stage has an even number of batches, which take two sets of registers in turn.
        self._batch_k = min(_BATCH_K // min(config.blocks, 2), config.own_k // 2)
        shape = mma.partition_shape_A((config.rows, self._batch_k))
        self._fragments = [mma.make_fragment_A(shape) for _ in range(2)]
        own = cute.local_tile(
            activations.smem, (config.tile_n, config.own_k), (0, self._part, None)
        )
        self._b = mma.make_fragment_B(mma.get_slice(0).partition_B(own))
        self._offset = self._weights.stages.offset(self._row, self._part * config.own_k)

    def multiply(self, stage: Int32, is_first: Boolean) -> None:
        """Start the WGMMAs of a stage, and wait for all but its last batch."""
        size = self._batch_k
        batches = [range(k, k + size) for k in range(0, self._config.own_k, size)]
        coming, factors = self._words(batches[0], stage), self._factors(stage)
        for index, batch in enumerate(batches):
            words, fragment = coming, self._fragments[index % 2]
            if batch is not batches[-1]:
                coming = self._words(batches[index + 1], stage)
            self._widen(fragment, words, batch, factors)
            mma = self._mma.with_()
            mma.set(warpgroup.Field.ACCUMULATE, ~is_first | (index > 0))
            warpgroup.fence()
            for step in range(size // K_STEP):
                b = self._b[None, None, batch.start // K_STEP + step, stage]
                cute.gemm(mma, self.acc, fragment[None, None, step], b, self.acc)
                mma.set(warpgroup.Field.ACCUMULATE, True)
            warpgroup.commit_group()
            warpgroup.wait_group(1)

    def finish(self) -> None:
        """Wait for the tile's last batch first."""
        warpgroup.wait_group(0)
        super().finish()

    def _factors(self, stage: Int32) -> list[list[Factors]]:
        widening = self._widening
        return [
            [
                widening.unscaled(zero) if scale is None else widening.factors(scale, zero)
                for scale, zero in rows
            ]
            for rows in self._read_groups(stage)
        ]

    def _words(self, batch: range, stage: Int32) -> list[list[Uint32]]:
        """Return those of each of this thread's rows."""
        stages, count = self._weights.stages, CHUNK_BYTES // Uint32.bytes
        return [
            [
                word
                for k in batch[:: count * 32 // self._weights.dtype.width]
                for word in stages.words(self._offset, below, k, stage, count).load()
            ]
            for below in self._below
        ]

    def _widen(
        self,
        fragment: cute.Tensor,
        words: list[list[Uint32]],
        batch: range,
        factors: list[list[Factors]],
    ) -> None:
        count, group = self._widening.words, self._weights.group or batch.stop
        pairs = [
            self._widening.pair(
                words[row][run * count : (run + 1) * count],
                cute.arch.lane_idx() % 4,
                factors[batch[run * RUN] // group][row],
            )
            for step in range(0, len(batch) // RUN, 2)
            for block in range(0, len(words), 2)
            for run in (step, step + 1)
            for row in (block, block + 1)
        ]
        set_fragment(fragment, pairs)
