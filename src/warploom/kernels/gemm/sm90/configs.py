"""The configs that are shipped. `benchmarks/fit.py` picks them, and prints this list."""

from __future__ import annotations

from typing import Any

from .config import Sm90Config


def _family(
    tile_m: int, widths: list[int], cluster: tuple[int, int], **choices: Any
) -> list[Sm90Config]:
    return [Sm90Config(tile_m, n, *cluster, **choices) for n in widths]


CONFIGS = (
    *_family(256, [128], (1, 1)),
    *_family(256, [112, 128, 144, 160, 176, 192, 208], (1, 2)),
    *_family(256, [128, 160], (1, 4)),
    *_family(256, [208], (2, 2)),
    *_family(192, [96, 112, 128, 144, 160, 176, 192], (1, 2)),
    *_family(192, [112, 160], (2, 1)),
    *_family(192, [144, 160, 192], (2, 2)),
    *_family(128, [48, 176, 192, 224, 256], (1, 1)),
    *_family(128, [32, 80, 96, 112, 160, 224], (1, 2)),
    *_family(128, [64, 80, 96, 128, 176], (1, 4)),
    *_family(128, [80, 96, 112, 128, 184, 208, 224, 240, 256], (2, 1)),
    *_family(128, [104, 128, 136, 160, 176], (2, 2)),
    *_family(128, [80, 96, 256], (2, 4)),
    *_family(128, [112, 192, 200, 224], (4, 1)),
    *_family(128, [64, 128], (2, 1), split_k=2),
    *_family(128, [64, 128], (1, 2), split_k=3),
    *_family(128, [128], (2, 1), split_k=3),
    *_family(128, [128, 256], (1, 2), split_k=4),
    *_family(128, [128], (2, 1), split_k=4),
    *_family(128, [128], (2, 2), split_k=5),
    *_family(128, [64, 128], (1, 2), split_k=6),
    *_family(128, [128], (2, 2), split_k=7),
    *_family(128, [64, 128], (1, 2), split_k=8),
    *_family(128, [128, 144, 160, 176, 192, 208], (1, 1), ping_pong=True),
    *_family(128, [144, 160, 176, 192, 208], (2, 1), ping_pong=True),
    *_family(64, [192], (1, 1), ping_pong=True),
    *_family(64, [32, 48, 64, 80, 96, 112, 128, 144, 160], (1, 2), ping_pong=True),
    *_family(64, [16, 32, 40, 48, 64], (1, 4), ping_pong=True),
    *_family(64, [64, 80, 112, 128, 160, 192], (2, 1), ping_pong=True),
    *_family(64, [64, 80, 96, 128, 144, 160], (2, 2), ping_pong=True),
    *_family(64, [80, 96, 112, 128], (4, 1), ping_pong=True),
    *_family(32, [32, 48, 80, 96, 112], (1, 1), ping_pong=True),
    *_family(16, [16, 32, 48, 56, 64, 80, 96, 112], (1, 1), ping_pong=True),
    *_family(64, [128], (1, 1), split_k=3, ping_pong=True),
    *_family(64, [64], (2, 1), split_k=3, ping_pong=True),
    *_family(64, [128], (1, 1), split_k=4, ping_pong=True),
    *_family(64, [64, 128], (2, 1), split_k=4, ping_pong=True),
    *_family(32, [64], (1, 1), split_k=4, ping_pong=True),
    *_family(16, [64, 128], (1, 1), split_k=4, ping_pong=True),
    *_family(64, [64, 128], (1, 1), split_k=6, ping_pong=True),
    *_family(64, [64], (2, 1), split_k=6, ping_pong=True),
    *_family(64, [64], (1, 1), split_k=8, ping_pong=True),
    *_family(64, [64, 128], (2, 1), split_k=8, ping_pong=True),
    *_family(32, [64], (1, 1), split_k=8, ping_pong=True),
    *_family(16, [64], (1, 1), split_k=8, ping_pong=True),
    *_family(64, [64], (1, 1), split_k=16, ping_pong=True),
    *_family(64, [64], (2, 1), split_k=16, ping_pong=True),
    *_family(256, [144, 208], (1, 2), swap_ab=True),
    *_family(256, [144], (2, 1), swap_ab=True),
    *_family(192, [112, 144], (2, 1), swap_ab=True),
    *_family(128, [16, 96, 144, 224], (1, 1), swap_ab=True),
    *_family(128, [104, 136, 184, 200, 208], (2, 1), swap_ab=True),
    *_family(128, [48, 96, 176], (2, 2), swap_ab=True),
    *_family(128, [112, 152, 168, 232], (4, 1), swap_ab=True),
    *_family(128, [80, 176], (2, 1), split_k=3, swap_ab=True),
    *_family(128, [16], (1, 1), split_k=4, swap_ab=True),
    *_family(128, [176, 208], (2, 1), split_k=4, swap_ab=True),
    *_family(64, [144], (2, 1), ping_pong=True, swap_ab=True),
    *_family(64, [80, 112], (4, 1), ping_pong=True, swap_ab=True),
    *_family(64, [8, 24, 48], (1, 1), split_k=2, ping_pong=True, swap_ab=True),
    *_family(64, [48], (1, 1), split_k=4, ping_pong=True, swap_ab=True),
)
