"""The configs that are shipped for weights of four bits."""

from __future__ import annotations

from .config import MixedConfig


def _config(
    tile: tuple[int, int, int], warpgroups: tuple[int, int], split_k: int = 1
) -> MixedConfig:
    (m, n, k), (along_m, along_k) = tile, warpgroups
    choices = {"tile_k": k, "warpgroups_m": along_m, "warpgroups_k": along_k}
    return MixedConfig(m, n, split_k=split_k, cluster_split_k=split_k > 1, **choices)


GENERAL = _config((128, 64, 128), (2, 1))
CONFIGS = (
    *[_config((256, n, 256), (4, 1)) for n in (8, 16, 32)],
    *[_config((192, n, 256), (3, 1)) for n in (16, 32)],
    *[_config((128, n, 256), (2, 1)) for n in (16, 32)],
    *[_config((64, n, 512), (1, 4), 2) for n in (8, 16, 32)],
    _config((64, 64, 256), (1, 2), 2),
    *[_config((128, n, 256), (2, 2), 2) for n in (16, 32)],
    *[_config((128, n, 128), (2, 1), 3) for n in (16, 64)],
    GENERAL,
    _config((256, 64, 128), (2, 1)),
    _config((128, 128, 128), (2, 1)),
    _config((256, 128, 128), (2, 1)),
    MixedConfig(128, 256, 2, 1),
)
