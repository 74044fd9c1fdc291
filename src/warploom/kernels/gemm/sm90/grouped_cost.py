"""Predicts the time of a GEMM with groups, of any form, whose sizes only the device knows.

It is a coarser model than that of `cost.py`, for the few configs that are made for groups. A row is
128 bytes of an operand.
"""

from __future__ import annotations

from functools import partial
from math import ceil
from typing import NamedTuple

from ...common.fragments import WARPGROUP_ROWS
from ...common.scales import BLOCK_ROWS
from ...common.tensors import tile_k_of
from ..cost import soft_max
from ..problem import GemmKind, GemmProblem
from .config import Sm90Config
from .cost import COLUMN_SCALES_FACTOR, SEVERAL_SCALES_FACTOR, promotes_fp8
from .epilogue_cost import bytes_moved, tile_cost
from .grouped_mainloop import MOST_SKIPPED_STAGES
from .grouped_parts import row_step

_SPREAD = (0.4, 0.7, 0.94, 1.06, 1.3, 1.6)  # The sizes that groups are taken to have, by the mean.
_MASKED_SPREAD = (0.1, 0.3, 0.5, 0.7, 0.9, 1)  # By the most that they can have.
_soft_max = partial(soft_max, sharpness=6)
_SMEM_ROW_NS, _MIN_STAGE_NS = 0.5, 170
_PROMOTION_FACTOR, _PING_PONG_PROMOTION_FACTOR = 1.1, 1.5


class GroupedRates(NamedTuple):
    """Times in nanoseconds, set together to rank the configs as they were timed on an H200."""

    mma_column_ns: float = 1.3  # For each column of a 64-row WGMMA over one stage.
    row_received_ns: float = 0.85
    row_requested_ns: float = 1.1  # By the CTA itself, and not by a peer that multicasts it.
    row_gathered_ns: float = 0.4  # What it takes from the tensor cores.
    tile_ns: float = 60  # The gap between tiles.
    value_ns: float = 0.018  # The part of a value's store in which the tensor cores wait.
    ping_pong_value_ns: float = 0.011
    swapped_value_ns: float = 0.028
    last_wave: float = 0.45  # The tiles that the last CTA is behind the mean, if groups are uneven.
    dram_byte_ns: float = 0.00026
    memory_sharpness: float = 3.4


RATES = GroupedRates()


def grouped_time(
    problem: GemmProblem,
    config: Sm90Config,
    sms: int,
    rates: GroupedRates = RATES,
) -> float:
    """Return the likely nanoseconds."""
    kind, (m, k, count) = problem.kind, problem.typical
    is_along_k, tile_k = kind.k_offsets is not None, tile_k_of(kind.a.element_type)
    if kind.is_grouped and m == 0:  # Most groups are empty.
        m, count = 1, problem.m
    sizes = _likely_sizes(problem, k if is_along_k else m)
    (tile_m, tile_n), (cluster_m, cluster_n) = config.unswapped_tile, config.unswapped_cluster
    across = ceil(problem.n / (tile_n * cluster_n)) * config.cluster_size * count / len(sizes)
    tiles = busy = moved = 0.0
    for size in filter(None, sizes):
        rows, depth = (m, size) if is_along_k else (size, k)
        down, stages = ceil(rows / (tile_m * cluster_m)), ceil(depth / tile_k)
        height: float = tile_m
        if not is_along_k and (config.swap_ab or stages <= MOST_SKIPPED_STAGES):
            height = row_step(config) * ceil(rows / (row_step(config) * cluster_m)) / down
        tiles += down * across
        busy += down * across * _tile_time(kind, config, height, stages, rates)
        moved += (rows + problem.n) * depth * kind.a.element_type.bytes
        moved += rows * problem.n * sum(bytes_moved(kind))
    if not tiles:
        return 0
    waves = tiles / sms
    slack = (ceil(waves) + max(waves + rates.last_wave, 1)) / 2 / waves
    memory = moved * count / len(sizes) * rates.dram_byte_ns * slack**0.5
    return soft_max(busy / sms * slack, memory, sharpness=rates.memory_sharpness)


def _likely_sizes(problem: GemmProblem, mean: int) -> list[int]:
    if problem.kind.k_offsets is not None:
        return [max(mean, 1)]
    is_unknown = problem.kind.row_counts is not None and problem.expected_m is None
    return [min(ceil(mean * x), problem.m) for x in (_MASKED_SPREAD if is_unknown else _SPREAD)]


def _tile_time(
    kind: GemmKind, config: Sm90Config, height: float, stages: int, rates: GroupedRates
) -> float:
    """Return the time of a tile of which `height` rows are computed."""
    (tile_m, tile_n), (cluster_m, cluster_n) = config.unswapped_tile, config.unswapped_cluster
    wgmmas, width = max(height / WARPGROUP_ROWS, 1), float(tile_n)
    if config.swap_ab:
        wgmmas, width = tile_n / WARPGROUP_ROWS, height
    mma = wgmmas * _soft_max(width * rates.mma_column_ns, (width + WARPGROUP_ROWS) * _SMEM_ROW_NS)
    if promotes_fp8(kind, config.fast_accumulation):
        mma *= _PING_PONG_PROMOTION_FACTOR if config.ping_pong else _PROMOTION_FACTOR
    if kind.has_column_scales:
        mma *= COLUMN_SCALES_FACTOR
    elif kind.has_block_scales and BLOCK_ROWS % tile_n:
        mma *= SEVERAL_SCALES_FACTOR
    gathered = (tile_m if kind.a_indices else 0) + (tile_n if kind.b_indices else 0)
    requested = tile_m / (1 if kind.a_indices else cluster_n)
    requested += tile_n / (1 if kind.b_indices else cluster_m)
    loads = (tile_m + tile_n) * rates.row_received_ns, requested * rates.row_requested_ns
    stage = _soft_max(mma, *loads, _MIN_STAGE_NS) + gathered * rates.row_gathered_ns

    values, epilogue = height * tile_n, tile_cost(kind, config)
    stored = rates.ping_pong_value_ns if config.ping_pong else rates.value_ns
    exposed = (rates.swapped_value_ns if config.swap_ab else stored) + epilogue.exposed_value_ns
    return max(stages * stage, values * epilogue.value_ns) + values * exposed + rates.tile_ns
