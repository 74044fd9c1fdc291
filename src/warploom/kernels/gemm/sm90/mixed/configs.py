"""The configs that are shipped for weights of four bits."""

from __future__ import annotations

from typing import Any

from .config import MixedConfig


def _family(
    rows: int, columns: list[int], k: int, warps: tuple[int, int] = (8, 1), split_k: int = 1
) -> list[MixedConfig]:
    choices: dict[str, Any] = {
        "tile_k": k,
        "warps_m": warps[0],
        "warps_k": warps[1],
        "split_k": split_k,
    }
    return [MixedConfig(rows, n, cluster_split_k=split_k > 1, **choices) for n in columns]


GENERAL = MixedConfig(128, 64, tile_k=128)
CONFIGS = (
    *_family(256, [8, 16, 32], 256),
    *_family(192, [8, 16, 32], 256, (12, 1)),
    *_family(128, [8, 16, 32], 256),
    *_family(128, [8, 16, 32], 256, (4, 2), 2),
    *_family(96, [8, 16], 512, (2, 4), 2),
    *_family(64, [8, 16], 512, (2, 4), 2),
    *_family(64, [8, 16], 512, (2, 4), 4),
    *_family(64, [32], 512, (4, 2), 2),
    *_family(64, [64], 256, (4, 2), 2),
    *_family(64, [32, 64], 256, (4, 2), 4),
    *_family(128, [64, 128], 128, split_k=2),
    *_family(256, [48, 64, 96, 128], 128),
    *_family(192, [64, 128], 128, (12, 1)),
    *_family(128, [64, 96, 128], 128),
    *_family(128, [192, 256], 64),
    MixedConfig(128, 256, 2, 1),
)
