"""Predicts the time of a GEMM from its sizes, its config and the number of SMs.

A stage takes as long as the slowest of the tensor cores, the SM's share of L2 and the TMA unit,
and the whole no less than memory needs. The rates were fitted to timings of random shapes on an
H200; only their ratios decide which config wins.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .config import MMA_ROWS, TILE_K_BYTES, GemmConfig


class Rates(NamedTuple):
    """Times in nanoseconds, and factors."""

    launch: float = 2000
    cluster_launch: float = 200  # For each doubling of the cluster.
    mma_column: float = 1.15  # Of 64 rows, for one stage.
    mma_start: float = 10  # Reading those 64 rows of A.
    alone: float = 1.03  # The factor when one warpgroup must keep the tensor cores busy.
    stage: float = 100
    stage_in_cluster: float = 20
    row_received: float = 0.8
    row_requested: float = 1.0
    row_from_l2: float = 0.02  # For each SM at work.
    row_past_edge: float = 1.0
    unaligned: float = 1.3  # The factor on a row that straddles two lines of L2.
    unaligned_sectors: float = 1.2  # And the further one if it also splits a sector.
    row_power: float = 0.1  # Moving a row costs clock speed even when its time is hidden.
    latency: float = 600  # Shared among the stages in flight.
    dram_byte: float = 0.00024
    dram_write: float = 0.5  # The share of the result that is written back during the kernel.
    tile: float = 200
    store_value: float = 0.06  # For each value of a warpgroup's tile.
    store_piece: float = 40
    hidden_store: float = 0.2  # The share of a ping-pong epilogue that still costs time.
    second_kernel: float = 1500
    part_byte: float = 0.0003
    each_split: float = 30
    sharpness: float = 4  # Of the maximum: limits that are close slow each other.


class Work(NamedTuple):
    """A product, as the model sees it. `row_bytes` is K in bytes, and `pitch` that of a row."""

    m: int
    n: int
    row_bytes: int
    pitch: int
    result_bytes: float
    batches: int = 1
    groups: int = 0
    epilogue: float = 1  # The cost of a value, relative to just storing it.
    promotes: bool = False


class CostModel:
    """Predicts for many configs at once."""

    def __init__(self, configs: Sequence[GemmConfig], rates: Rates = Rates()) -> None:  # noqa: B008
        self.rates = rates
        names = ("tile_m", "tile_n", "cluster_m", "cluster_n", "splits", "rows", "ping_pong")
        self._columns = [np.array([getattr(c, name) for c in configs], float) for name in names]
        self.cluster_sizes = [config.cluster_size for config in configs]
        self._pieces = np.array([c.tile_n // 64 + (c.tile_n % 64).bit_count() for c in configs])

    def predict(self, work: Work, resident: Any) -> Any:
        """Return each config's nanoseconds, given how many of its clusters run at once."""
        rates, (tile_m, tile_n, cluster_m, cluster_n, splits, rows, ping_pong) = (
            self.rates,
            self._columns,
        )
        size = cluster_m * cluster_n
        down = np.ceil(work.m / (tile_m * cluster_m))
        if work.groups:  # On average, a group's last tile is half full.
            down = np.maximum(down + work.groups / 2, min(work.groups, work.m))
        across = np.ceil(work.n / (tile_n * cluster_n))
        clusters = np.maximum(down * across * work.batches * splits, 1)
        waves = np.ceil(clusters / resident)
        busy = clusters * size / waves
        steps = np.ceil(np.ceil(work.row_bytes / TILE_K_BYTES) / splits)

        # Only a matrix that is smaller than a tile leaves rows for TMA to fill with zeros.
        filled_m, filled_n = np.minimum(work.m / tile_m, 1), np.minimum(work.n / tile_n, 1)
        stage = self._stage(work, busy, filled_m, filled_n)
        blocks = rows / MMA_ROWS
        store = rates.tile + blocks * self._pieces * rates.store_piece
        store += rows * tile_n * rates.store_value * np.where(splits > 1, 2, work.epilogue)
        product = steps * stage
        overlapped = self._slowest(product, store * 0.5) + store * rates.hidden_store
        computing = product + store + (waves - 1) * np.where(ping_pong, overlapped, product + store)

        values = work.m * work.n * work.batches
        operands = (work.m + work.n * max(work.groups, 1)) * work.batches * work.row_bytes
        memory = (operands + values * work.result_bytes * rates.dram_write) * rates.dram_byte
        adding = rates.second_kernel + splits * (rates.each_split + 4 * values * rates.part_byte)
        launch = rates.launch + np.log2(size) * rates.cluster_launch
        return launch + self._slowest(computing, memory) + np.where(splits > 1, adding, 0)

    def _stage(self, work: Work, busy: Any, filled_m: Any, filled_n: Any) -> Any:
        rates, (tile_m, tile_n, cluster_m, cluster_n, _, _, ping_pong) = self.rates, self._columns
        mma = np.ceil(tile_m / MMA_ROWS) * (tile_n * rates.mma_column + rates.mma_start)
        mma *= np.where(ping_pong, 2 if work.promotes else rates.alone, 1)
        of_a, of_b = tile_m / cluster_n, tile_n / cluster_m
        straddle = rates.unaligned if work.pitch % 128 else 1
        straddle *= rates.unaligned_sectors if work.pitch % 32 else 1
        fetched = (of_a * filled_m + of_b * filled_n) * straddle
        blank = of_a * (1 - filled_m) + of_b * (1 - filled_n)
        stages = np.minimum(1700 // (np.maximum(tile_m, MMA_ROWS) + tile_n), 16)
        slowest = self._slowest(
            mma,
            rates.stage + (cluster_m * cluster_n > 1) * rates.stage_in_cluster,
            (tile_m + tile_n) * rates.row_received * straddle,
            fetched * rates.row_requested + blank * rates.row_past_edge,
            fetched * busy * rates.row_from_l2,
            rates.latency / (stages - 1),
        )
        return slowest + fetched * rates.row_power

    def _slowest(self, *times: Any) -> Any:
        sharpness = self.rates.sharpness
        return sum(time**sharpness for time in times) ** (1 / sharpness)
