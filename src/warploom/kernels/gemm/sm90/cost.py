"""Predicts the time of a GEMM from its sizes, its config and the number of SMs.

A stage takes as long as the slowest of the tensor cores, the TMA unit and the paths from L2, and
the whole no less than memory needs. Moving data also costs power, and so clock speed. The rates
come from `benchmarks/fit.py`. They were fitted together, so none is a measurement on its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...common.fragments import WARP_ROWS, WARPGROUP_ROWS
from ...common.scales import BLOCK_ROWS
from ...common.tensors import SWIZZLE_BYTES
from .config import FEW_ACC_REGS, MAX_STAGES, Sm90Config

_RING_ROWS = 1680  # About what shared memory has room for, in all stages.
_SECTOR_BYTES = 32
# These are estimates, since the timings are of plain products.
_SEVERAL_SCALES = 1.12  # The factor on promotion when a tile's columns have more than one scale.
_FUSED_VALUE = 0.03  # The nanoseconds that an activation takes for a value,
_FUSED_IN_TURN = 0.15  # and the share of that which ping-pong can't hide.


class Rates(NamedTuple):
    """Times in nanoseconds, and factors."""

    launch: float = 1540
    first_row: float = 2.24  # Of the first stage, which nothing hides.

    mma_column: float = 1.11  # Of 64 rows, for one stage.
    shared_row: float = 0.498  # Reading a row of either operand for those 64.
    in_turn: float = 0.982  # The factor for ping-pong,
    three: float = 1.01  # for three warpgroups,
    promoting: float = 1.04  # and for promotion.
    promoted_alone: float = 1.31  # The factor on a product while its warpgroup waits for it,
    promotion: float = 79.2  # and the rest of that wait.
    idle_boost: float = 0.382  # Idle SMs leave power for the clocks of the others.

    stage: float = 99.3
    latency: float = 241  # Shared among the stages in flight.
    row_received: float = 0.671
    row_requested: float = 0.0168
    row_past_edge: float = 6.52
    row_from_l2: float = 0.00254  # For each SM at work.
    row_for_neighbours: float = 0.0853  # Neighbours that read the same row get it together.
    neighbours: float = 24.2  # In SMs.
    off_line: float = 3.02  # The factor on requests for rows that may straddle lines of L2,
    off_half_line: float = 1.15  # the further one if they also split half a line,
    off_sector: float = 1.72  # and again if they split a sector.
    straddle_received: float = 0.0385  # The power of those factors that the receiver feels.
    received_power: float = 0.184
    requested_power: float = 0.0262

    dram_byte: float = 0.0002
    dram_write: float = 1.06  # The share of the result that is written back during the kernel.
    dram_write_along_m: float = 1.11
    dram_split_sector: float = 2.06  # The factor when two tiles write parts of one sector.
    uneven_blocks: float = 0.438  # Memory is drawn on best by all SMs, or by one of each pair.
    uneven_clusters: float = 0.442

    store_piece: float = 51.8
    store_value: float = 0.00562
    store_to_l2: float = 8.4e-05  # For each byte of all the tiles of a wave.
    store_by_columns: float = 1.65  # The factor when TMA writes runs of just 16 values,
    store_off_sector: float = 1.82  # and when the result's rows split sectors.
    store_in_turn: float = 0.306  # The share of a store that ping-pong can't hide,
    store_held: float = 0.5  # and that holding its pieces can't.
    store_rate: float = 1.23  # The share that limits how often tiles can end.

    part_value: float = 0.0163  # Storing a sum of a split.
    second_kernel: float = 447
    each_split: float = 10.3
    part_read: float = 0.00149
    added_by_columns: float = 0.00103
    crowded_part: float = 9.31  # The second kernel starts early, crowded on any idle SMs,
    crowd: float = 9.77  # with up to so many blocks on each.

    sharpness: float = 6.15  # Of a maximum: limits that are close slow each other.
    memory_sharpness: float = 2.69


RATES = Rates()


class Work(NamedTuple):
    """A product, as the model sees it. `row_bytes` is K in bytes, and `pitch` that of a row."""

    m: Any
    n: Any
    row_bytes: Any
    pitch: Any
    result_bytes: Any
    batches: Any = 1
    groups: Any = 0
    has_epilogue: Any = False
    promotes: Any = False
    has_block_scales: Any = False
    a_by_rows: Any = True
    b_by_rows: Any = True
    result_by_rows: Any = True


class CostModel:
    """Predicts for many configs at once. Each field has an array, with an entry for each."""

    def __init__(self, configs: Sequence[Sm90Config]) -> None:
        def column(name: str) -> Any:
            return np.array([getattr(config, name) for config in configs])

        self.tile = column("tile_m"), column("tile_n")
        self.cluster = column("cluster_m"), column("cluster_n")
        self.cluster_size, self.split_k = column("cluster_size"), column("split_k")
        self.ping_pong, self.swap_ab = column("ping_pong"), column("swap_ab")
        self.swizzle_size, self.along_m = column("swizzle_size"), column("raster_along_m")
        self.rows, self.warpgroups = column("rows"), column("warpgroups")
        self.acc_regs, self.spare_registers = column("acc_regs"), column("spare_registers")

    def predict(self, work: Work, sm_count: int, resident: Any, rates: Rates = RATES) -> Any:
        """Return each config's nanoseconds, given how many of its clusters run at once.

        The fields of `work` may be arrays too.
        """
        return _Launch(self, work, sm_count, resident, rates).time()


class _Launch:
    """One product, as each config would run it."""

    def __init__(
        self, configs: CostModel, work: Work, sm_count: int, resident: Any, rates: Rates
    ) -> None:
        self._configs, self._work, self._sm_count, self._rates = configs, work, sm_count, rates
        self._extents = m, n = _exchanged(configs.swap_ab, work.m, work.n)
        self._k_major = _exchanged(configs.swap_ab, work.a_by_rows, work.b_by_rows)
        self._stores_rows = configs.swap_ab != work.result_by_rows
        self._spans = [tile * blocks for tile, blocks in zip(configs.tile, configs.cluster)]
        # On average, a group's last tile is half full.
        down = np.ceil(m / self._spans[0]) + work.groups / 2
        counts = np.maximum(down, np.minimum(work.groups, m)), np.ceil(n / self._spans[1])
        self._counts = np.maximum(counts, 1)
        clusters = np.maximum(np.prod(self._counts, axis=0) * work.batches, 1) * configs.split_k
        self._waves = np.ceil(clusters / resident)
        self._in_wave = clusters / self._waves
        self._busy = self._in_wave * configs.cluster_size

    def time(self) -> Any:
        configs, rates = self._configs, self._rates
        steps = np.ceil(np.ceil(self._work.row_bytes / SWIZZLE_BYTES) / configs.split_k)
        product, (store, exposed) = steps * self._stage(), self._store()
        later = self._slowest(product, store * rates.store_rate) + exposed
        computing = product + store + (self._waves - 1) * later
        running = self._slowest(computing, self._memory(), sharpness=rates.memory_sharpness)
        adding = np.where(configs.split_k > 1, self._second_kernel(), 0)
        return rates.launch + sum(configs.tile) * rates.first_row + running + adding

    def _stage(self) -> Any:
        configs, rates, pitch = self._configs, self._rates, self._work.pitch
        straddle = np.where(pitch % 128, rates.off_line, 1)
        straddle = straddle * np.where(pitch % 64, rates.off_half_line, 1)
        straddle = straddle * np.where(pitch % _SECTOR_BYTES, rates.off_sector, 1)
        requested = blank = received = 0
        sides = zip(self._extents, self._k_major, configs.tile, configs.cluster[::-1])
        for extent, is_k_major, tile, sharers in sides:
            # Only a matrix that is smaller than a tile leaves rows for TMA to fill with zeros.
            rows = np.minimum(extent, tile)
            requests = np.where(is_k_major, straddle, 64 / np.gcd(tile, 64))
            requested = requested + rows / sharers * requests
            blank = blank + np.minimum(tile - rows, tile / sharers)
            received = received + tile * requests**rates.straddle_received
        stages = _RING_ROWS // (np.maximum(configs.tile[0], WARPGROUP_ROWS) + configs.tile[1])
        slowest = self._slowest(
            self._multiplying() * (self._busy / self._sm_count) ** rates.idle_boost,
            rates.stage,
            rates.latency / (np.minimum(stages, MAX_STAGES) - 1),
            received * rates.row_received,
            requested * rates.row_requested + blank * rates.row_past_edge,
            requested * self._busy * rates.row_from_l2,
            self._rows_of_neighbours() * rates.row_for_neighbours,
        )
        return slowest + received * rates.received_power + requested * rates.requested_power

    def _multiplying(self) -> Any:
        configs, rates = self._configs, self._rates
        height, width = configs.tile
        one = self._slowest(width * rates.mma_column, (width + WARPGROUP_ROWS) * rates.shared_row)
        every = np.ceil(height / WARPGROUP_ROWS) * one
        form = np.where(configs.ping_pong, rates.in_turn, 1)
        form = np.where(configs.warpgroups == 3, rates.three, form)
        # A warpgroup that promotes waits for each product, and only another can fill the gap.
        waiting = configs.rows / WARPGROUP_ROWS * (one * rates.promoted_alone + rates.promotion)
        promoted = self._slowest(every * rates.promoting, waiting)
        has_several = self._work.has_block_scales & (BLOCK_ROWS % width > 0)
        promoted = promoted * np.where(has_several, _SEVERAL_SCALES, 1)
        return np.where(self._work.promotes, promoted, every * form)

    def _rows_of_neighbours(self) -> Any:
        """The distinct rows that neighbouring SMs read, if they are a random part of the wave."""
        configs, wave = self._configs, self._in_wave
        breadth, length = _exchanged(configs.along_m, *self._counts)
        long = np.clip(wave / np.minimum(breadth, configs.swizzle_size), 1, length)
        wide = np.clip(wave / long, 1, breadth)
        layers = np.maximum(wave / (long * wide), 1)
        near = np.maximum(self._rates.neighbours * wave / self._sm_count, 1)
        sides = zip(_exchanged(configs.along_m, wide, long), self._spans, self._extents)
        return sum(
            tiles * layers * (1 - (1 - 1 / (tiles * layers)) ** near) * np.minimum(span, extent)
            for tiles, span, extent in sides
        )

    def _store(self) -> tuple[Any, Any]:
        """The time to store a tile, and how much of it the next product can't hide."""
        configs, work, rates = self._configs, self._work, self._rates
        (m, n), (height, width) = self._extents, configs.tile
        values = np.minimum(m, height) * width
        pieces = (width // 64 + np.bitwise_count(width % 64)) * configs.rows // WARPGROUP_ROWS
        run = np.where(self._stores_rows, n, m) * work.result_bytes
        each = rates.store_value + self._busy * work.result_bytes * rates.store_to_l2
        each = each * np.where(self._stores_rows, 1, rates.store_by_columns)
        each = each * np.where(run % _SECTOR_BYTES, rates.store_off_sector, 1)
        is_whole = configs.split_k == 1
        store = np.where(
            is_whole, pieces * rates.store_piece + values * each, values * rates.part_value
        )
        fused = values * _FUSED_VALUE * (work.has_epilogue & is_whole)
        held = np.minimum(4 * configs.spare_registers / (configs.acc_regs * work.result_bytes), 1)
        held = held * (is_whole & (configs.acc_regs > FEW_ACC_REGS) & np.logical_not(work.promotes))
        in_turn = store * rates.store_in_turn + fused * _FUSED_IN_TURN
        together = store * (1 - held * (1 - rates.store_held)) + fused
        return store + fused, np.where(configs.ping_pong, in_turn, together)

    def _memory(self) -> Any:
        configs, work, rates = self._configs, self._work, self._rates
        read = (work.m + work.n * np.maximum(work.groups, 1)) * work.row_bytes
        written = work.m * work.n * work.result_bytes * rates.dram_write
        written = written * np.where(configs.along_m, rates.dram_write_along_m, 1)
        splits_sectors = self._stores_rows & (
            configs.tile[1] * work.result_bytes % _SECTOR_BYTES > 0
        )
        written = written * np.where(splits_sectors, rates.dram_split_sector, 1)
        slack = self._sm_count / self._busy
        uneven = np.where(
            configs.cluster_size > 1,
            slack**rates.uneven_clusters,
            np.where(slack < 2, slack, slack / 2) ** rates.uneven_blocks,
        )
        return (read + written) * work.batches * rates.dram_byte * uneven

    def _second_kernel(self) -> Any:
        rates, (m, n), batches = self._rates, self._extents, self._work.batches
        blocks, idle = (
            np.ceil(m / WARP_ROWS) * np.ceil(n / 64) * batches,
            self._sm_count - self._busy,
        )
        crowd = np.minimum(np.ceil(blocks / np.maximum(idle, 1)), rates.crowd) * (idle > 0)
        each = rates.each_split + m * n * batches * rates.part_read + crowd * rates.crowded_part
        scattering = np.where(self._stores_rows, 0, m * n * batches * rates.added_by_columns)
        return rates.second_kernel + self._configs.split_k * each + scattering

    def _slowest(self, *times: Any, sharpness: float | None = None) -> Any:
        power = sharpness or self._rates.sharpness
        return sum(time**power for time in times) ** (1 / power)


def _exchanged(where: Any, first: Any, second: Any) -> Any:
    return np.where(where, second, first), np.where(where, first, second)
