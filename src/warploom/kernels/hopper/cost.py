"""Predicts the time of a GEMM from its sizes, its config and the number of SMs.

A stage takes as long as the slowest of the tensor cores, the SM's share of L2 and the TMA unit,
and the whole no less than memory needs. The rates were fitted together, for the best choices
over timings of 167 shapes on an H100, so none of them is a measurement on its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .config import MMA_ROWS, TILE_K_BYTES, GemmConfig


class Rates(NamedTuple):
    """Times in nanoseconds, and factors."""

    launch: float = 891
    cluster_launch: float = 40  # For each doubling of the cluster.
    mma_column: float = 1.17  # Of 64 rows, for one stage.
    mma_start: float = 19.7  # Reading those 64 rows of A.
    alone: float = 1.04  # The factor when one warpgroup must keep the tensor cores busy.
    tall: float = 0.955  # The factor when a warpgroup has two blocks of rows.
    idle_boost: float = 0.221  # Idle SMs leave power for the clocks of the others.
    stage: float = 64.4
    stage_in_cluster: float = 41.9
    row_received: float = 0.164
    row_requested: float = 0.263
    row_from_l2: float = 0.00728  # For each SM at work.
    row_past_edge: float = 4.72
    unaligned: float = 1.99  # The factor on a row that straddles two lines of L2.
    unaligned_sectors: float = 1.23  # And the further one if it also splits a sector.
    row_power: float = 0.0305  # Moving a row costs clock speed even when its time is hidden.
    latency: float = 373  # Shared among the stages in flight.
    dram_byte: float = 0.000288
    dram_write: float = 0.649  # The share of the result that is written back during the kernel.
    tile: float = 9.89
    store_value: float = 0.0188  # For each value of a warpgroup's tile.
    store_piece: float = 377
    hidden_store: float = 0.0143  # The share of a ping-pong epilogue that still costs time.
    second_kernel: float = 216
    part_byte: float = 0.000576
    each_split: float = 102
    sharpness: float = 4.01  # Of the maximum: limits that are close slow each other.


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

    def predict(self, work: Work, sm_count: int, resident: Any) -> Any:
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
        stage = self._stage(work, busy, sm_count, filled_m, filled_n)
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

    def _stage(self, work: Work, busy: Any, sm_count: int, filled_m: Any, filled_n: Any) -> Any:
        rates, (tile_m, tile_n, cluster_m, cluster_n, _, rows, ping_pong) = (
            self.rates,
            self._columns,
        )
        mma = np.ceil(tile_m / MMA_ROWS) * (tile_n * rates.mma_column + rates.mma_start)
        mma *= np.where(ping_pong, 2 if work.promotes else rates.alone, 1)
        mma *= np.where(rows > MMA_ROWS, rates.tall, 1) * (busy / sm_count) ** rates.idle_boost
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
