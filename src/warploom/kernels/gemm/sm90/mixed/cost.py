"""About how long a GEMM with mixed inputs takes on a GH100."""

from __future__ import annotations

from math import ceil

from ....common.fragments import WARPGROUP_ROWS
from ...cost import soft_max
from ...problem import GemmKind, GemmProblem, ScaleKind, TensorKind
from ..config import K_STEP
from .config import MixedConfig

# Fitted on an H200, in nanoseconds. A step is 64 rows of weights by 16 along K. The times of
# its widening and of its MMAs add up, until the tensor cores are the limit.
_WARP_STEP, _WARP_COLUMN = 8.8, 0.37
_WGMMA_STEP, _WGMMA_COLUMN, _TENSOR_CORE_COLUMN = 15.7, 0.165, 0.28
_LONE_BLOCK, _FLOAT_STEP = 1.3, 8  # What a warp of one block adds, and weights that are floats.
_LOADED_BYTE, _MEMORY_BYTE = 0.0125, 0.00023  # For an SM's TMA, and for all of memory.
_TILE, _STORED, _CLUSTER_WAVE = 200, 0.06, 3200


def weights_of(kind: GemmKind) -> tuple[TensorKind, ScaleKind | None]:
    """Return the narrow input, and its scale."""
    return (kind.a, kind.a_scale) if kind.narrow == "a" else (kind.b, kind.b_scale)


def predicted_time(problem: GemmProblem, config: MixedConfig, clusters: int) -> float:
    """Return the nanoseconds, but for the launch, if the GPU holds so many `clusters`."""
    (m, k, count), n = problem.typical, problem.n
    if problem.kind.narrow == "a":
        m, n = n, m
    if problem.kind.is_grouped:  # Groups differ, as if their rows were dealt at random.
        count = min(count, problem.m)
        mean = problem.m / max(count, 1)
        m = ceil(mean + mean**0.5)
    down = ceil(m / (config.tile_n * config.cluster_n))
    tiles = count * down * ceil(n / (config.tile_m * config.cluster_m))
    waves, stages = ceil(tiles / clusters), ceil(ceil(k / config.tile_k) / config.split_k)
    tile = stages * _stage_time(problem.kind, config) + _TILE
    computing = waves * (tile + config.tile_m * config.tile_n * _STORED)
    if config.cluster_split_k:  # Each wave starts afresh, and ends with a reduction.
        computing += waves * _TILE + max(waves - 1, 0) * _CLUSTER_WAVE
    return soft_max(computing, problem.least_bytes * _MEMORY_BYTE, sharpness=3)


def _stage_time(kind: GemmKind, config: MixedConfig) -> float:
    dtype, columns = weights_of(kind)[0].element_type, config.tile_n
    step = _WARP_STEP + _WARP_COLUMN * columns
    if config.uses_wgmma:
        step = _WGMMA_STEP + _WGMMA_COLUMN * columns
    step += (_LONE_BLOCK if config.blocks == 1 else 0) + (_FLOAT_STEP if dtype.is_float else 0)
    steps = config.tile_k // K_STEP * config.tile_m / WARPGROUP_ROWS
    bits = config.tile_m * dtype.width / config.cluster_n + columns * 16 / config.cluster_m
    loading = config.tile_k * bits / 8 * _LOADED_BYTE
    # A multicast spares L2 some work, which decides between tiles that take as long.
    return float(max(steps * max(step, _TENSOR_CORE_COLUMN * columns), loading) + loading / 50)
