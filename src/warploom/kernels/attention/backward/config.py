"""The choices that a backward kernel is built from, and how its two warpgroups share the work."""

from __future__ import annotations

from typing import NamedTuple

from ...common.fragments import WARPGROUP_ROWS, WARPGROUP_THREADS
from ..problem import AttentionProblem, Functions

WARPGROUPS, FIRST_CONSUMER_WARP = 2, 4
CONSUMER_THREADS = WARPGROUPS * WARPGROUP_THREADS


class BackwardConfig(NamedTuple):
    """A CTA has `tile_n` keys, and takes `tile_m` queries at a step.

    With 128 keys, each warpgroup has half of them. With 64, one accumulates dV and the other dK,
    since its registers would not hold both. `splits` CTAs share the steps of a tile of keys.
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
    def registers(self) -> tuple[int, int]:
        """The registers of a loader's thread and of a consumer's."""
        return (40, 232) if self.head_size + self.tile_m <= 160 else (24, 240)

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


_MAX_SPLITS, _LONG_FUNCTION = 64, 16
# Costs, in the time that an SM takes for one query against a tile of keys.
_STEP_COST, _CTA_COST, _PARTIAL_COST, _COMBINATION_COST = 16, 128, 2, 64


class _Work(NamedTuple):
    """The tiles of keys, and the most and the mean queries of a head that see one."""

    tiles: int
    most: int
    mean: float

    @staticmethod
    def of(problem: AttentionProblem, tile_n: int) -> _Work:
        """Packed sequences are taken to be equal."""
        sequences = max(problem.batch, 1) if problem.kind.is_packed else 1
        queries, keys = -(-problem.queries // sequences), -(-problem.keys // sequences)
        tiles = problem.batch * problem.kv_heads * -(-keys // tile_n)
        left, right = problem.kind.window
        if left is not None and right is not None:
            queries = min(queries, left + right + tile_n)
        elif (left, right) != (None, None) and keys:
            return _Work(tiles, queries, queries * (1 - min(queries, keys) / (2 * keys)))
        return _Work(tiles, queries, queries)


def backward_configs(problem: AttentionProblem, sm_count: int) -> list[BackwardConfig]:
    """Return the configs for a problem, best first."""
    kind = problem.kind
    if (tiles := _TILES.get(kind.head_size)) is None:
        return []
    if kind.functions.score or kind.functions.mask:
        tiles = (_tile_for(kind.functions, kind.head_size, *tiles[-1]),)
    work = _Work.of(problem, tiles[0][1])

    def cost(config: BackwardConfig) -> float:
        padding = config.tile_m / 2 if kind.is_packed else -problem.queries % config.tile_m
        if kind.window != (None, None) and config.tile_n % config.tile_m:
            padding += config.tile_m  # Its steps don't start where the diagonal does.
        return (work.mean + padding) * (1 + _STEP_COST / config.tile_m)

    configs = sorted([BackwardConfig(kind.head_size, *tile) for tile in tiles], key=cost)
    # Without splits, the additions to an element of an operand's gradient can all be one thread's.
    may_split = not _operand_gradients(kind.functions)
    splits = _best_splits(problem, work, configs[0], sm_count) if may_split else 1
    return [configs[0]._replace(splits=splits), *configs] if splits > 1 else configs


def _operand_gradients(functions: Functions) -> int:
    return max(len(functions.score.outputs) - 2, 0) if functions.score else 0


def _tile_for(functions: Functions, head_size: int, tile_m: int, tile_n: int) -> tuple[int, int]:
    """Return a smaller tile for functions that need many registers, where dK and dV leave few."""
    if head_size == 256 and functions.needs_residual:
        return 32, tile_n  # The usual tile leaves no shared memory for it.
    nodes = functions.score.nodes if functions.score else ()
    has_pairs = any({"query", "key"} <= set(x.modes) for x in functions.operands)
    has_queries = any("query" in x.modes and "key" not in x.modes for x in functions.operands)
    pressure = (
        (1 if nodes and functions.mask else 0)
        + (1 if has_pairs else 0)
        + (2 if has_pairs and has_queries else 0)
        + (1 if any(node.function == "keeps" for node in nodes) else 0)
        + (1 if len(nodes) > _LONG_FUNCTION else 0)
        + _operand_gradients(functions)
    )
    if head_size in (128, 256) and pressure > 0:
        return 32 if pressure > 2 else 48, tile_n
    return tile_m, WARPGROUP_ROWS if head_size == 96 and pressure > 2 else tile_n


def _best_splits(problem: AttentionProblem, work: _Work, config: BackwardConfig, sms: int) -> int:
    if not (work.most and problem.heads and 0 < work.tiles <= 4 * sms):
        return 1
    steps = -(-work.most // config.tile_m) * (problem.heads // problem.kv_heads)
    share = work.mean / work.most

    def cost(splits: int) -> float:
        ctas, longest = work.tiles * splits, -(-steps // splits) * config.tile_m
        waves = -(-ctas // sms) if share > 0.9 else ctas / sms + 0.25  # Short CTAs fill the gaps.
        time = max(waves * (share * longest + _CTA_COST), longest + _CTA_COST)
        return time + (ctas * _PARTIAL_COST + _COMBINATION_COST if splits > 1 else 0)

    return min(range(1, min(steps, _MAX_SPLITS) + 1), key=cost)
