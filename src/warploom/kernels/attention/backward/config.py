"""The choices that a backward kernel is built from, and how its two warpgroups share the work."""

from __future__ import annotations

from typing import NamedTuple

from ...common.fragments import WARPGROUP_ROWS
from ..problem import AttentionKind

WARPGROUPS, WARPGROUP_THREADS = 2, 128
CONSUMER_THREADS = WARPGROUPS * WARPGROUP_THREADS


class BackwardConfig(NamedTuple):
    """A CTA has `tile_n` keys, and takes `tile_m` queries at a step.

    With 128 keys, each warpgroup has half of them. With 64, both compute all the scores, and each
    has half the columns of dK and dV, since its registers would not hold them all.
    """

    head_size: int
    tile_m: int
    tile_n: int
    stages: int = 2

    @property
    def splits_keys(self) -> bool:
        """Whether each warpgroup has keys of its own."""
        return self.tile_n > WARPGROUP_ROWS

    @property
    def dkv_columns(self) -> int:
        """How many columns of dK and dV a warpgroup has."""
        return self.head_size if self.splits_keys else self.head_size // WARPGROUPS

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


def backward_configs(kind: AttentionKind) -> list[BackwardConfig]:
    """Return the configs for a kind of problem, best first."""
    tiles = _TILES.get(kind.head_size, ())
    score, mask, operands = kind.functions
    if score or mask:  # These need registers of their own, and some need many.
        needs_many = (score and mask) or any({"query", "key"} <= set(x.modes) for x in operands)
        tiles = ((48, 128),) if needs_many and kind.head_size == 128 else tiles[-1:]
    configs = [BackwardConfig(kind.head_size, *tile) for tile in tiles]
    if kind.window != (None, None):  # Steps that divide the keys waste less at a diagonal.
        configs.sort(key=lambda config: config.tile_n % config.tile_m != 0)
    return configs
