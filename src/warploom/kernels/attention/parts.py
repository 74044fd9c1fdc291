"""Chooses the loaders and the output of the forward kernel."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Any

from warploom import Int32, Int64, cute

from ..common.tma_load import eviction_policy
from .cache import CachedSequences, CacheLoader
from .config import ForwardConfig
from .decoding import GroupLoader, Partials
from .functions import ScoreRules
from .log_sum_exp import LogSumExp
from .outputs import Output, TmaOutput
from .problem import AttentionKind
from .scheduler import QueryScheduler
from .tiles import TileLoader

Loader = TileLoader | GroupLoader | CacheLoader


@dataclass
class Parts:
    """What the host prepares for the kernel. `group_size` query heads share a head of keys."""

    config: ForwardConfig
    kind: AttentionKind
    scheduler: QueryScheduler
    counter: cute.Tensor | None
    rules: ScoreRules
    q: Loader
    k: Loader
    v: Loader
    out: Output
    group_size: cute.FastDivmodDivisor


def loaders_of(
    config: ForwardConfig, q: cute.Tensor, k: cute.Tensor, v: cute.Tensor, scheduler: QueryScheduler
) -> tuple[Loader, Loader, Loader]:
    """Return the loaders of Q, K and V."""
    q_bytes, k_bytes = (prod(map(Int64, x.shape)) * x.element_type.bytes for x in (q, k))
    is_read_once = scheduler.has_one_tile_each & (scheduler.groups.divisor == k.shape[-2])
    # Where as much is written as is read, evicting first is slower.
    policy = eviction_policy(2 * k_bytes, is_read_once & (k_bytes > 4 * q_bytes))

    def blocks_of(x: cute.Tensor) -> Loader:
        keys, stages = scheduler.keys, (config.tile_n, config.kv_stages)
        loader = (
            CacheLoader(x, keys, *stages)
            if isinstance(keys, CachedSequences)
            else TileLoader(x, *stages)
        )
        loader.policy = policy
        return loader

    stages = config.tile_m, config.q_stages
    queries = GroupLoader(q, *stages, config.group) if config.group > 1 else TileLoader(q, *stages)
    return queries, blocks_of(k), blocks_of(v)


def output_of(
    config: ForwardConfig,
    out: cute.Tensor,
    lse: LogSumExp | None,
    partials: Any,
    splits: Int32 | None,
) -> Output:
    """Return what writes the result; or with `splits`, theirs to the workspace `partials`."""
    if splits is not None:
        return Partials(partials, out, splits)
    warps, columns = 4 * config.warpgroups, config.store_columns
    return TmaOutput(out, lse, warps, columns) if columns else Output(out, lse)
