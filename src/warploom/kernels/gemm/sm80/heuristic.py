"""Which config of the sm_80 GEMM to use."""

from __future__ import annotations

from .config import CONFIGS, Sm80Config

_LARGE, _MEDIUM, _FLAT = CONFIGS


def choose_config(m: int, n: int, batches: int = 1, sm_count: int = 108) -> Sm80Config:
    """Return the largest of `CONFIGS` whose tiles are mostly full and keep most SMs busy.

    For a grouped GEMM, `m` is the mean size of a group and `batches` is their number.
    """
    for config in (_LARGE, _MEDIUM):
        tiles = -(-m // config.tile_m) * -(-n // config.tile_n) * batches
        is_full = 2 * m > config.tile_m and (2 * n > config.tile_n or config is _MEDIUM)
        threads_per_sm = 64 if config is _MEDIUM else 128
        if is_full and tiles * config.threads >= threads_per_sm * sm_count:
            return config
    return _FLAT
