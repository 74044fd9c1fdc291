"""WGMMAs whose A is widened in registers, while those before them run."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from warploom import Boolean, Float32, Int32, Numeric, Uint32, cute
from warploom.cute.nvgpu import warpgroup
from warploom.utils import hopper_helpers

from ....common.fragments import GROUP_COLUMNS, WARPGROUP_ROWS
from ....common.scales import Scale
from ....common.tensors import Index
from ....common.tile_scheduler import WorkTile
from ....common.widening import RUN, Factors, Widening, to_float
from ...interfaces import Loader
from ..grouped_mainloop import K_STEP
from ..mainloop import WgmmaMainloop
from .config import MixedConfig
from .loader import WeightLoader

_HALF_BLOCK = WARPGROUP_ROWS // 2
_AHEAD = 1
_BATCH_REGS = 16  # Of the fragments of one group of WGMMAs.


class RowOrder(NamedTuple):
    """Which of a tile's rows of weights a warp multiplies, since it may read any.

    Of each block of 64, a warp has eight neighbouring rows, and the eight at a `distance` after
    them. A distance of 8 is WGMMA's own order; others bring together what an epilogue combines.
    """

    distance: int = GROUP_COLUMNS

    def suits(self, tile_rows: int, rows: int) -> bool:
        """Whether a warpgroup of `rows` rows has evenly spaced blocks, in such a tile."""
        distance = self.distance
        is_even = rows == WARPGROUP_ROWS or distance <= _HALF_BLOCK or distance % (rows // 2) == 0
        return is_even and distance % GROUP_COLUMNS == 0 and tile_rows % (2 * distance) == 0

    def first(self, first_row: Index, warp: Int32) -> Int32:
        """Return the first row of warp 0 to 3, of the warpgroup that has `first_row` before it."""
        runs, within = divmod(first_row // 2 + warp * GROUP_COLUMNS, self.distance)
        return Int32(runs * 2 * self.distance + within)

    def blocks(self, rows: int) -> list[int]:
        """Return how far each of its blocks is from that."""
        step = WARPGROUP_ROWS if self.distance <= _HALF_BLOCK else _HALF_BLOCK
        return [block * step for block in range(rows // WARPGROUP_ROWS)]


class WideningMainloop(WgmmaMainloop):
    """Accumulates the transpose of a tile. `second_half` is the first row of a gate's weights.

    Four lanes read the same words of a row, and each picks its own pair from them. That costs
    about what the shifts of a shuffled layout would, so the weights need none.
    """

    def __init__(
        self,
        config: MixedConfig,
        activations: Loader,
        weights: WeightLoader,
        scale: Scale | None,
        order: RowOrder,
        second_half: Index | None,
    ) -> None:
        self._config, self._activations, self._weights = config, activations, weights
        self._order, self._second_half = order, second_half
        self._rows, self._columns = config.rows, config.tile_n
        self._row_scale = None if weights.group else scale
        self._widening = Widening(weights.dtype, activations.dtype)
        self._below = [x + y for x in order.blocks(config.rows) for y in (0, order.distance)]
        # A stage has an even number of batches, which take two sets of registers in turn.
        self._batch_k = max(
            min(_BATCH_REGS * 4 * WARPGROUP_ROWS // config.rows, config.own_k // 2), 32
        )
        self._mma = hopper_helpers.make_trivial_tiled_mma(
            activations.dtype,
            activations.dtype,
            weights.order.mma_major_mode(),
            activations.order.mma_major_mode(),
            Float32,
            (1, 1, 1),
            (WARPGROUP_ROWS, config.tile_n),
            warpgroup.OperandSource.RMEM,
        )

    def start(self, row_block: Index) -> None:
        """Take the rows and the part of K of consumer warpgroup `row_block`, and allocate `acc`."""
        config, lane = self._config, cute.arch.lane_idx()
        part, block = divmod(Uint32(row_block), config.warpgroups_m)
        self._part = Int32(part) % config.warpgroups_k
        first = self._order.first(Int32(block) * self._rows, cute.arch.warp_idx() % 4)
        self._row, self._place = first + lane // 4, lane % 4
        shape = self._mma.partition_shape_A((self._rows, self._batch_k))
        self._fragments = [self._mma.make_fragment_A(shape) for _ in range(2)]
        tiler = self._columns, config.own_k
        own = cute.local_tile(self._activations.smem, tiler, (0, self._part, None))
        self._b = self._mma.make_fragment_B(self._mma.get_slice(0).partition_B(own))
        self.acc = self._make_acc(self._rows)
        self._k_tile, self._zero = Int32(0), self._widening.opaque_zero()
        self._of_rows: list[list[Numeric]] = [[] for _ in self._below]

    def begin(self, tile: WorkTile | None = None) -> None:
        """Start to read the scales and zero points that are constant along K."""
        assert tile is not None
        self._k_tile = tile.k_first
        if self._row_scale is None:
            return
        scale, first = self._row_scale, tile.column + self._row
        rows = [first + below for below in self._below]
        if self._second_half is not None:
            rows[1::2] = [row + self._second_half for row in rows[::2]]
        tensors = [x for x in (scale.tensor, scale.zero_points) if x is not None]
        pointers = [scale._replace(tensor=x).pointers(rows, 0, tile.batch) for x in tensors]
        self._of_rows = [[pointer.load() for pointer in of_row] for of_row in zip(*pointers)]

    def multiply(self, stage: Int32, is_first: Boolean) -> None:
        """Start the WGMMAs of a stage, and wait for all but its last batch."""
        size, start = self._batch_k, self._part * self._config.own_k
        batches = [range(k, k + size) for k in range(0, self._config.own_k, size)]
        read = partial(self._weights.words, self._row, self._below, start, stage=stage)
        coming = [read(batch) for batch in batches[:_AHEAD]]
        factors = self._factors(start, stage)
        self._k_tile += 1
        for index, batch in enumerate(batches):
            coming += [read(later) for later in batches[index + _AHEAD : index + _AHEAD + 1]]
            words, fragment = coming[index], self._fragments[index % 2]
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

    def _factors(self, start: Index, stage: Int32) -> list[list[Factors]]:
        """Return those of each of this thread's rows, for each group in its part of a stage."""
        weights, by_row = self._weights, [[(None, *values[1:]) for values in self._of_rows]]
        if weights.group:
            by_row = [
                [
                    weights.of_group(self._row, below, start + k, self._k_tile, stage)
                    for below in self._below
                ]
                for k in range(0, self._config.own_k, weights.group)
            ]
        return [[self._widening.factors(*(*x, self._zero)[:2]) for x in rows] for rows in by_row]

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
                self._place,
                factors[batch[run * RUN] // group][row],
            )
            for step in range(0, len(batch) // RUN, 2)
            for block in range(0, len(words), 2)
            for run in (step, step + 1)
            for row in (block, block + 1)
        ]
        values = cute.TensorSSA(pairs, len(pairs)).bitcast(fragment.element_type)
        fragment.store(values.reshape(fragment.shape))

    def finish(self) -> None:
        """Wait for the tile's last batch, and apply the scales that are constant along K."""
        warpgroup.wait_group(0)
        if self._row_scale is not None:
            for row, (scale, *_) in enumerate(self._of_rows):
                acc = self.acc[(None, row % 2, None), row // 2, 0]
                acc.store(acc.load() * to_float(scale))
