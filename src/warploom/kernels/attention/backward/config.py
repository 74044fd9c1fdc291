"""The choices that a backward kernel is built from, and how its two warpgroups share the work."""

from __future__ import annotations

from typing import NamedTuple

from ...common.fragments import WARPGROUP_ROWS
from ..problem import AttentionProblem

WARPGROUPS, WARPGROUP_THREADS = 2, 128
CONSUMER_THREADS = WARPGROUPS * WARPGROUP_THREADS


class BackwardConfig(NamedTuple):
    """A CTA has `tile_n` keys, and takes `tile_m` queries at a step.

    With 128 keys, each warpgroup has half of them. With 64, one sums dV and the other dK, since
    its registers would not hold both. The steps of a tile of keys are shared among `splits` CTAs.
    """

    head_size: int
    tile_m: int
    tile_n: int
    stages: int = 2
    splits: int = 1

    @property
    def splits_keys(self) -> bool:
        """Whether each warpgroup has keys of its own."""
        return self.tile_n > WARPGROUP_ROWS

    @property
    def dq_tile(self) -> tuple[int, int]:
        """A warpgroup's half of a step's dQ, as (queries, columns)."""
        if self.tile_m == WARPGROUPS * WARPGROUP_ROWS:
            return WARPGROUP_ROWS, self.head_size
        return self.tile_m, self.head_size // WARPGROUPS

    @property
    def transposes_dq(self) -> bool:
        """Whether dQ is computed transposed, because its queries are not a WGMMA's 64 rows."""
        return self.dq_tile[0] != WARPGROUP_ROWS


# All fit in 227 KiB of shared memory, and in their registers.
_TILES: dict[int, tuple[tuple[int, int], ...]] = {
    64: ((128, 128), (64, 128)),
    96: ((64, 128),),
    128: ((80, 128), (64, 128)),
    192: ((64, 64),),
    256: ((48, 64),),
}


_MAX_SPLITS = 64
# Costs, in the time that an SM takes for one query against a tile of keys.
_CTA_COST, _PARTIAL_COST, _COMBINATION_COST = 128, 2, 64


def backward_configs(problem: AttentionProblem, sm_count: int) -> list[BackwardConfig]:
    """Return the configs for a problem, best first."""
    kind = problem.kind
    tiles = _TILES.get(kind.head_size, ())
    score, mask, operands = kind.functions
    if score or mask:  # These need registers of their own, and some need many.
        needs_many = (score and mask) or any({"query", "key"} <= set(x.modes) for x in operands)
        needs_many = needs_many or (score and len(score.outputs) > 2)
        tiles = ((48, 128),) if needs_many and kind.head_size == 128 else tiles[-1:]
    configs = [BackwardConfig(kind.head_size, *tile) for tile in tiles]
    if kind.window != (None, None):  # Steps that divide the keys waste less at a diagonal.
        configs.sort(key=lambda config: config.tile_n % config.tile_m != 0)
    # One thread makes all additions to an element of an operand's gradient, unless CTAs share it.
    may_split = configs and not (score and len(score.outputs) > 2)
    if may_split and (splits := _best_splits(problem, configs[0], sm_count)) > 1:
        configs.insert(0, configs[0]._replace(splits=splits))
    return configs


def _best_splits(problem: AttentionProblem, config: BackwardConfig, sms: int) -> int:
    """Packed sequences are taken to be equal."""
    sequences = max(problem.batch, 1) if problem.kind.is_packed else 1
    queries, keys = -(-problem.queries // sequences), -(-problem.keys // sequences)
    tiles = problem.batch * problem.kv_heads * -(-keys // config.tile_n)
    if not (tiles and queries and problem.heads) or tiles > 4 * sms:
        return 1
    (left, right), share = problem.kind.window, 1.0  # The mean tile's work over the longest one's.
    if left is not None and right is not None:
        queries = min(queries, left + right + config.tile_n)
    elif (left, right) != (None, None):
        share = 1 - min(queries, keys) / (2 * keys)
    steps = -(-queries // config.tile_m) * (problem.heads // problem.kv_heads)

    def cost(splits: int) -> float:
        ctas, longest = tiles * splits, -(-steps // splits) * config.tile_m
        waves = -(-ctas // sms) if share > 0.9 else ctas / sms + 0.25
        time = max(waves * (share * longest + _CTA_COST), longest + _CTA_COST)
        return time + (ctas * _PARTIAL_COST + _COMBINATION_COST if splits > 1 else 0)

    return min(range(1, min(steps, _MAX_SPLITS) + 1), key=cost)


def heads_together(problem: AttentionProblem, config: BackwardConfig) -> tuple[int, int]:
    """Return how many heads have their CTAs interleaved, and how many do at the end."""
    return 8, 8
