"""What the mainloops that widen weights share: a warp's rows, and their scales and zero points."""

from __future__ import annotations

from typing import NamedTuple

from warploom import Float32, Int32, Numeric, Uint32, cute

from ....common.fragments import GROUP_COLUMNS
from ....common.scales import Scale
from ....common.tensors import Index
from ....common.tile_scheduler import WorkTile
from ....common.widening import Widening, to_float
from ...interfaces import Loader
from .config import MixedConfig
from .loader import WeightLoader


class RowOrder(NamedTuple):
    """Which of a tile's rows of weights a warp multiplies, in blocks of 16. It may read any.

    A block has eight neighbouring rows, and the eight at a `distance` after them. That brings
    together the columns that an epilogue combines. `stride` warps take neighbouring blocks in turn.
    """

    distance: int = GROUP_COLUMNS
    stride: int = 1

    @classmethod
    def of(cls, config: MixedConfig, is_gated: bool, partner_distance: int) -> RowOrder:
        """Return the order that gives a warp both halves of a gate, or RoPE's partners."""
        return cls(config.tile_m // 2 if is_gated else partner_distance or GROUP_COLUMNS)

    def suits(self, config: MixedConfig) -> bool:
        """Whether a tile has whole pairs of runs, in which each warp's blocks are evenly spaced."""
        runs, rest = divmod(self.distance, GROUP_COLUMNS)
        is_even = runs == 1 or runs % config.blocks == 0
        return is_even and not rest and config.tile_m % (2 * self.distance) == 0

    def first_block(self, config: MixedConfig, warp: Int32) -> Int32:
        """Return that of one of the warps along the rows."""
        return warp // self.stride * self.stride * config.blocks + warp % self.stride

    def first_row(self, block: Index) -> Index:
        """Return where a block begins."""
        runs, within = divmod(block * GROUP_COLUMNS, self.distance)
        return runs * 2 * self.distance + within


#: The order of a WGMMA's own rows.
WGMMA_ORDER = RowOrder(stride=4)


class WideningMainloop:
    """The base of those that accumulate the transpose of a tile.

    `second_half` is the first row of a gate's other weights.
    """

    acc: cute.Tensor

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
        self._row_scale = None if weights.group else scale
        self._widening = Widening(weights.dtype, activations.dtype)
        #: How far each of a thread's rows is from its first.
        self._below = [
            order.first_row(block * order.stride) + lower
            for block in range(config.blocks)
            for lower in (0, order.distance)
        ]

    def start(self, row_block: Index) -> None:
        """Take this warp's place in consumer warpgroup `row_block`, and allocate `acc`."""
        config = self._config
        part, own = divmod(Uint32(4 * row_block + cute.arch.warp_idx() % 4), config.warps_m)
        if config.uses_wgmma:  # The compiler must see that a warpgroup agrees on it.
            part = Uint32(row_block) // (config.warps_m // 4)
        self._part = Int32(part % config.warps_k)
        self._first_row = self._order.first_row(self._order.first_block(config, Int32(own)))
        self._row = self._first_row + cute.arch.lane_idx() // 4
        shape = (2, 2, config.tile_n // GROUP_COLUMNS), config.blocks, 1
        self.acc = cute.make_rmem_tensor(shape, Float32)
        self._k_tile, self._zero = Int32(0), self._widening.opaque_zero()
        self._of_rows: list[list[Numeric]] = [[] for _ in self._below]

    def begin(self, tile: WorkTile | None = None) -> None:
        """Start to read the scales and zero points that are constant along K."""
        assert tile is not None
        self._k_tile = tile.k_first
        if (scale := self._row_scale) is None:
            return
        rows = [tile.column + self._row + below for below in self._below]
        if self._second_half is not None:
            rows[1::2] = [row + self._second_half for row in rows[::2]]
        tensors = [x for x in (scale.tensor, scale.zero_points) if x is not None]
        pointers = [scale._replace(tensor=x).pointers(rows, 0, tile.batch) for x in tensors]
        self._of_rows = [[pointer.load() for pointer in of_row] for of_row in zip(*pointers)]

    def finish(self) -> None:
        """Apply the scales that are constant along K, and the `unit` of unscaled pairs."""
        unit = 1.0 if self._weights.group and self._config.uses_wgmma else self._widening.unit
        for row, values in enumerate(self._of_rows):
            if values or unit != 1:
                acc = self._of_row(self.acc, row)
                acc.store(acc.load() * (to_float(values[0]) * unit if values else unit))

    @staticmethod
    def _of_row(acc: cute.Tensor, row: int) -> cute.Tensor:
        """Return the accumulators of one of this thread's rows."""
        return acc[(None, row % 2, None), row // 2, 0]

    def _read_groups(self, stage: Int32) -> list[list[tuple[Numeric | None, Numeric]]]:
        """Return the scale and zero point of each row, for each group in this warp's next K."""
        weights, own_k = self._weights, self._config.own_k
        k_tile, self._k_tile = self._k_tile, self._k_tile + 1
        if not weights.group:
            return [[(None, self._zero_point(values)) for values in self._of_rows]]
        groups = [
            [
                weights.of_group(self._row, below, self._part * own_k + k, k_tile, stage)
                for below in self._below
            ]
            for k in range(0, own_k, weights.group)
        ]
        return [[(values[0], self._zero_point(values)) for values in rows] for rows in groups]

    def _zero_point(self, values: list[Numeric]) -> Numeric:
        return values[1] if len(values) > 1 else self._zero


def set_fragment(fragment: cute.Tensor, pairs: list[Uint32]) -> None:
    """Fill an MMA's fragment of 16-bit values."""
    values = cute.TensorSSA(pairs, len(pairs)).bitcast(fragment.element_type)
    fragment.store(values.reshape(fragment.shape))
