"""Predicts the time of a GEMM with groups, of any form, whose sizes only the device knows.

It is a coarser model than that of `cost.py`, for the few configs that are made for groups. A row is
128 bytes of an operand.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

from ...common.fragments import WARPGROUP_ROWS
from ...common.scales import BLOCK_ROWS
from ...common.tensors import tile_k_of
from ..problem import GemmKind, GemmProblem
from .config import Sm90Config
from .cost import promotes_fp8
from .epilogue_cost import bytes_moved, tile_cost
from .grouped_mainloop import MOST_SKIPPED_STAGES
from .grouped_parts import as_given, row_step

_SPREAD = (0.4, 0.7, 0.94, 1.06, 1.3, 1.6)  # The sizes that groups are taken to have, by the mean.
_MASKED_SPREAD = (0.1, 0.3, 0.5, 0.7, 0.9, 1)  # By the most that they can have.
_SHARPNESS = 6
_SMEM_ROW_NS, _MIN_STAGE_NS = 0.5, 200
_PROMOTION_FACTOR, _PING_PONG_PROMOTION_FACTOR = 1.1, 1.5
_SEVERAL_SCALES_FACTOR = 1.12  # On promotion, when a tile's columns have more than one scale.


class GroupedRates(NamedTuple):
    """Times in nanoseconds, fitted together to timings on an H200."""

    mma_column_ns: float = 1.11  # For each column of a 64-row WGMMA over one stage.
    row_received_ns: float = 1.07
    received_power_ns: float = 0.077  # The clock speed that each row received costs.
    requested_power_ns: float = 0.064  # The same for each row that the CTA itself requests.
    gathered_power_ns: float = 0.42  # And more for each that it gathers.
    tile_ns: float = 100  # The gap between tiles.
    value_ns: float = 0.019  # The part of a value's store in which the tensor cores wait.
    ping_pong_value_ns: float = 0.014
    swapped_value_ns: float = 0.034
    last_wave: float = 0.6  # The tiles that the last CTA is behind the mean.
    dram_byte_ns: float = 0.000235
    memory_sharpness: float = 2.65


RATES = GroupedRates()


def grouped_time(
    problem: GemmProblem,
    config: Sm90Config,
    sms: int,
    sizes: Sequence[float] | None = None,
    rates: GroupedRates = RATES,
) -> float:
    """Return the likely nanoseconds. `sizes` is a sample of the groups', if they are known."""
    kind, (m, k, count) = problem.kind, problem.typical
    is_along_k, tile_k = kind.k_offsets is not None, tile_k_of(kind.a.element_type)
    if kind.is_grouped and m == 0:  # Most groups are empty.
        m, count = 1, problem.m
    sizes = sizes or _likely_sizes(problem, k if is_along_k else m)
    (tile_m, tile_n), (cluster_m, cluster_n) = as_given(config)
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
    slack = max(waves + rates.last_wave, 1) / waves
    memory = moved * count / len(sizes) * rates.dram_byte_ns * slack**0.5
    return _soft_max(busy / sms * slack, memory, sharpness=rates.memory_sharpness)


def _likely_sizes(problem: GemmProblem, mean: int) -> list[int]:
    if problem.kind.k_offsets is not None:
        return [max(mean, 1)]
    is_unknown = problem.kind.row_counts is not None and problem.expected_m is None
    return [min(ceil(mean * x), problem.m) for x in (_MASKED_SPREAD if is_unknown else _SPREAD)]


def _tile_time(
    kind: GemmKind, config: Sm90Config, height: float, stages: int, rates: GroupedRates
) -> float:
    """Return the time of a tile of which `height` rows are computed."""
    (tile_m, tile_n), (cluster_m, cluster_n) = as_given(config)
    wgmmas, width = max(height / WARPGROUP_ROWS, 1), float(tile_n)
    if config.swap_ab:
        wgmmas, width = tile_n / WARPGROUP_ROWS, height
    mma = wgmmas * _soft_max(width * rates.mma_column_ns, (width + WARPGROUP_ROWS) * _SMEM_ROW_NS)
    if promotes_fp8(kind, config.fast_accumulation):
        mma *= _PING_PONG_PROMOTION_FACTOR if config.ping_pong else _PROMOTION_FACTOR
    if kind.has_block_scales and BLOCK_ROWS % tile_n:
        mma *= _SEVERAL_SCALES_FACTOR
    received = tile_m + tile_n
    stage = _soft_max(mma, received * rates.row_received_ns, _MIN_STAGE_NS)
    stage += received * rates.received_power_ns
    for rows, sharers, indices in (
        (tile_m, cluster_n, kind.a_indices),
        (tile_n, cluster_m, kind.b_indices),
    ):
        stage += rows * rates.requested_power_ns / (1 if indices else sharers)
        stage += rows * rates.gathered_power_ns if indices else 0

    values, epilogue = height * tile_n, tile_cost(kind, config)
    stored = rates.ping_pong_value_ns if config.ping_pong else rates.value_ns
    exposed = (rates.swapped_value_ns if config.swap_ab else stored) + epilogue.exposed_value_ns
    return max(stages * stage, values * epilogue.value_ns) + values * exposed + rates.tile_ns


def _soft_max(*times: float, sharpness: float = _SHARPNESS) -> float:
    """Limits that are close slow each other."""
    return float(sum(time**sharpness for time in times) ** (1 / sharpness))
