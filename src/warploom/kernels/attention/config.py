"""The choices that a forward kernel is built from, and those that suit each kind of problem."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..common.fragments import WARPGROUP_ROWS
from .problem import AttentionProblem, Functions


class ForwardConfig(NamedTuple):
    """Each of the `warpgroups` has 64 rows of scores, and takes `tile_n` keys at a step.

    The result leaves through shared memory `store_columns` columns at a time; with 0, straight from
    registers. A tile has room for `group` heads of each query, and has one of `splits` of the keys.
    If it `is_dynamic`, CTAs take their tiles on demand.
    """

    warpgroups: int
    tile_n: int
    store_columns: int
    q_stages: int = 1
    kv_stages: int = 2
    group: int = 1
    splits: int = 1
    is_dynamic: bool = False

    @property
    def tile_m(self) -> int:
        """The rows of a tile."""
        return self.warpgroups * WARPGROUP_ROWS

    @property
    def corrects_late(self) -> bool:
        """Whether the accumulators are rescaled under the next Q K^T, and not before its turn."""
        return self.warpgroups < 3

    @property
    def registers(self) -> tuple[int | None, int | None]:
        """The registers of a loader's thread and of a consumer's, unless all can have the most."""
        return {2: (24, 240), 3: (32, 160)}.get(self.warpgroups, (None, None))


# By head size. All fit in 227 KiB of shared memory, and in their registers.
_CONFIGS = {
    64: (ForwardConfig(3, 128, 64, 2), ForwardConfig(2, 128, 64, 2)),
    96: (ForwardConfig(2, 128, 96, 2),),
    128: (ForwardConfig(2, 128, 128, 2),),
    192: (ForwardConfig(2, 112, 0), ForwardConfig(2, 96, 96)),
    256: (ForwardConfig(2, 80, 0), ForwardConfig(2, 64, 128)),
}
_DECODING = {
    64: ForwardConfig(1, 128, 0, 2, 4),
    96: ForwardConfig(1, 128, 0, 2, 4),
    128: ForwardConfig(1, 128, 0, 2, 3),
    192: ForwardConfig(1, 64, 0, 1, 4),
    256: ForwardConfig(1, 64, 0, 1, 3),
}
_FEW_QUERIES, _MANY_KEYS = 16, 2048
_SATURATING_SHARE = 0.8  # Of the SMs: so many take all of the memory's bandwidth.
_TILE_STEPS, _COMBINATION_STEPS = 1, 3  # What those cost, in steps.


def forward_configs(problem: AttentionProblem, sm_count: int) -> Iterator[ForwardConfig]:
    """Yield the configs for a problem, best first."""
    kind = problem.kind
    configs = _CONFIGS.get(kind.head_size, ())
    if kind.functions != Functions():  # Only the last leaves a function some registers.
        configs = configs[-1:]
    if kind.head_size == 256 and any("key" in x.modes for x in kind.functions.operands):
        configs = (configs[0]._replace(tile_n=48),)  # An operand's values need some too.
    if kind.functions.mask or kind.is_packed:
        configs = tuple(x._replace(is_dynamic=True) for x in configs)
    if configs:
        sequences = max(problem.batch, 1) if kind.is_packed else 1
        queries = -(-problem.queries // sequences)
        keys = problem.keys if kind.is_cached else problem.keys // sequences
        if None not in kind.window:
            keys = min(keys, queries + sum(side or 0 for side in kind.window))
        tiles = problem.batch * problem.heads * -(-queries // configs[0].tile_m)
        if queries <= _FEW_QUERIES or (keys >= _MANY_KEYS and 4 * tiles <= sm_count):
            yield _for_decoding(problem, queries, keys, sm_count)
    yield from configs


def _for_decoding(problem: AttentionProblem, queries: int, keys: int, sms: int) -> ForwardConfig:
    """Return the config for sequences that have about so many queries and keys."""
    config, shared = _DECODING[problem.kind.head_size], problem.heads // max(problem.kv_heads, 1)
    group = 1 << (shared - 1).bit_length() if 1 < shared <= config.tile_m else 1
    heads = problem.kv_heads if group > 1 else problem.heads
    tiles = problem.batch * heads * -(-queries * group // config.tile_m)
    blocks = max(-(-keys // config.tile_n), 1)

    def cost(splits: int) -> float:
        waves, rest = divmod(tiles * splits, sms)
        shares = waves + (max(rest / sms, _SATURATING_SHARE) if rest else 0)
        # A tile's start is hidden where memory is the limit.
        steps = shares / _SATURATING_SHARE * (blocks / splits) + (waves + 1) * _TILE_STEPS
        return steps + (_COMBINATION_STEPS + splits / 16 if splits > 1 else 0)

    return config._replace(group=group, splits=min(range(1, min(blocks, sms) + 1), key=cost))
