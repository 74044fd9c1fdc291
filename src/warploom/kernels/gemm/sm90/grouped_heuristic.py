"""Which configs of the Hopper GEMM take groups, of any form, and which is likely fastest."""

from __future__ import annotations

from ...common.fragments import WARPGROUP_ROWS
from ..problem import GemmKind, GemmProblem
from .config import Sm90Config

#: The configs that are ranked first. Those of dense GEMMs follow.
GROUPED_CONFIGS = (
    Sm90Config(128, 256, 1, 2),
    Sm90Config(128, 256, 2, 1),
    Sm90Config(128, 192, 2, 1, ping_pong=True),
    Sm90Config(128, 128, 2, 1, ping_pong=True),
    Sm90Config(128, 128, 1, 2),
    Sm90Config(128, 128, 1, 1),
    Sm90Config(64, 128, 1, 1, ping_pong=True),
    Sm90Config(32, 128, 1, 1, ping_pong=True),
    Sm90Config(16, 64, 1, 1, ping_pong=True),
)


def has_groups(kind: GemmKind) -> bool:
    """Whether a kind has groups of rows, groups along K or masked groups."""
    return kind.form not in ("dense", "convolution")


def groups_refusal(kind: GemmKind, config: Sm90Config) -> str | None:
    """Return why a config takes no groups of a kind, if it doesn't."""
    if config.split_k > 1 or config.cluster_size > 2:
        return "a grouped GEMM takes neither split-K nor a cluster of more than two CTAs"
    if config.swap_ab:
        return "groups can't be swapped"
    if kind.k_offsets is None:
        return None
    for indices, side in (kind.a_indices, config.tile_m), (kind.b_indices, config.tile_n):
        if indices and side % WARPGROUP_ROWS:
            return "the tile of an operand that is gathered along K needs a multiple of 64 rows"
    return None


def grouped_time(problem: GemmProblem, config: Sm90Config, sms: int) -> float:
    """Return the likely nanoseconds of a problem with groups."""
    m, k, count = problem.typical
    span = config.tile_m * config.cluster_m
    rows = -(-m // span) * span if problem.kind.k_offsets else max(m + span / 2, span)
    width = config.tile_n * config.cluster_n
    tiles = count * rows / config.tile_m * -(-problem.n // width) * config.cluster_n
    stage = max(config.smem_rows * config.tile_n / 57, (config.tile_m + config.tile_n) * 1.6)
    return max(tiles / sms, 1) * stage * (k / 64 + 1)
