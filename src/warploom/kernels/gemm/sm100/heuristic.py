"""Which configs compute a problem, and in what order to try them.

Nothing here has been timed. The order is a rule of thumb: see `rank`.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

from .block_scales import CHUNK_ROWS, has_whole_chunks
from .config import TILE_M, Sm100Config

_MAX_GRID = 65535  # Along y and z.

_STATIC = (
    *[Sm100Config(tile_n, (2, 1)) for tile_n in (256, 192, 128, 64)],
    *[Sm100Config(tile_n, (1, 1), use_2cta=False) for tile_n in (256, 128, 64)],
)
_DYNAMIC = (
    *[replace(config, use_clc=True) for config in _STATIC],
    Sm100Config(256, (2, 2), use_clc=True, fallback=(2, 1)),
    Sm100Config(128, (4, 1), use_clc=True, fallback=(2, 1)),
)


class Kind(NamedTuple):
    """What decides whether a config can compute a product, whatever its sizes."""

    has_block_scales: bool = False
    is_grouped: bool = False
    is_gated: bool = False
    can_store_by_tma: bool = True


def configs_for(kind: Kind) -> list[Sm100Config]:
    """Return the configs that compute a kind of product. See `refusal` for the sizes."""
    return [
        replace(config, tma_store=tma_store)
        for tma_store in (True, False)[not kind.can_store_by_tma :]
        for config in _STATIC + _DYNAMIC * (not kind.is_grouped)
        if not kind.has_block_scales or has_whole_chunks(config.tile_n, kind.is_gated)
    ]


def refusal(kind: Kind, config: Sm100Config, n: int, k: int, batch: int) -> str | None:
    """Return why a config can't compute a product's sizes, if it can't."""
    if k == 0:
        return "K must be at least 1"
    if kind.is_gated and kind.has_block_scales and n // 2 % CHUNK_ROWS:
        return f"with block scales, the second half of B must start on a multiple of {CHUNK_ROWS}"
    if config.use_clc and max(n // config.tile_n + config.cluster[1], batch) > _MAX_GRID:
        return f"a grid has at most {_MAX_GRID} tiles along N, and as many batches"
    return None


def rank(
    configs: Iterable[Sm100Config], m: int, n: int, count: int, device: Any
) -> list[Sm100Config]:
    """Return the configs that a device can run, for `count` products of `m` by `n`.

    First comes the one whose busiest multiprocessor holds the fewest rows of A and B, over all of
    its tiles. Among equals, a TMA store is preferred, and cluster launch control if the tiles
    don't all run at once.
    """

    def resident(config: Sm100Config) -> int:
        return int(device.max_active_clusters(prod(config.cluster)))

    def cost(config: Sm100Config) -> tuple[int, bool, bool]:
        down, across = config.cluster
        clusters = count * -(-m // (down * TILE_M)) * -(-n // (across * config.tile_n))
        waves = -(-clusters // resident(config))
        return waves * config.loaded_rows, not config.tma_store, config.use_clc != (waves > 1)

    return sorted(filter(resident, configs), key=cost)
