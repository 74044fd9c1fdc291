"""About how long a GEMM with mixed inputs takes on a GH100."""

from __future__ import annotations

from math import ceil

from ....common.fragments import WARPGROUP_ROWS
from ...problem import GemmKind, GemmProblem, ScaleKind, TensorKind
from ..grouped_mainloop import K_STEP
from .config import MixedConfig

_CYCLE_NS, _BYTE_NS = 0.57, 0.00027
_WIDENING_CYCLES, _TILE_NS, _STORED_NS, _SPLIT_NS = 28, 300, 0.06, 600


def weights_of(kind: GemmKind) -> tuple[TensorKind, ScaleKind | None]:
    """Return the narrow input, and its scale."""
    return (kind.a, kind.a_scale) if kind.narrow == "a" else (kind.b, kind.b_scale)


def predicted_time(problem: GemmProblem, config: MixedConfig, clusters: int, sms: int) -> float:
    """Return the nanoseconds, but for the launch, if the GPU holds so many `clusters`."""
    (rows, k, count), columns = problem.typical, problem.n
    if problem.kind.narrow == "a":
        rows, columns = columns, rows
    if problem.kind.is_grouped:  # Groups differ, as if their rows were dealt at random.
        count = min(count, problem.m)
        rows = problem.m / max(count, 1)
        rows += rows**0.5
    down = ceil(rows / (config.tile_n * config.cluster_n))
    tiles = count * down * ceil(columns / (config.tile_m * config.cluster_m))
    stages = ceil(ceil(k / config.tile_k) / config.split_k)
    wgmmas = stages * config.tile_k // K_STEP * config.tile_m // WARPGROUP_ROWS
    cycles = (_WIDENING_CYCLES**2 + (config.tile_n / 2) ** 2) ** 0.5
    tile = wgmmas * cycles * _CYCLE_NS + _TILE_NS + config.tile_m * config.tile_n * _STORED_NS
    computing = ceil(tiles / clusters) * (tile + _SPLIT_NS * config.cluster_split_k)
    return float((computing**3 + (problem.least_bytes * _BYTE_NS) ** 3) ** (1 / 3))
