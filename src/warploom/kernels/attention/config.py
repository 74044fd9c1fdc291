"""The choices that a forward kernel is built from, and those that suit each kind of problem."""

from __future__ import annotations

from typing import NamedTuple

from ..common.fragments import WARPGROUP_ROWS
from .problem import AttentionKind, Functions


class ForwardConfig(NamedTuple):
    """Each of the `warpgroups` has 64 queries, and takes `tile_n` keys at a step.

    The result leaves through shared memory, `store_columns` columns at a time.
    """

    warpgroups: int
    tile_n: int
    store_columns: int
    q_stages: int = 1
    kv_stages: int = 2
    corrects_late: bool = False

    @property
    def tile_m(self) -> int:
        """The queries of a tile."""
        return self.warpgroups * WARPGROUP_ROWS

    @property
    def registers(self) -> tuple[int, int]:
        """The registers of each of the loader's threads, and of each consumer's."""
        return (32, 160) if self.warpgroups == 3 else (24, 240)


# All fit in 227 KiB of shared memory, and in their registers.
_CONFIGS = {
    64: (ForwardConfig(3, 128, 64, 2), ForwardConfig(2, 128, 64, 2)),
    96: (ForwardConfig(2, 128, 96, 2),),
    128: (ForwardConfig(2, 128, 128, 2),),
    192: (ForwardConfig(2, 96, 96),),
    256: (ForwardConfig(2, 64, 128),),
}


def forward_configs(kind: AttentionKind) -> tuple[ForwardConfig, ...]:
    """Return the configs for a kind of problem, best first."""
    configs = _CONFIGS.get(kind.head_size, ())
    if kind.functions != Functions():  # Three warpgroups leave a function no registers.
        return tuple(x for x in configs if x.warpgroups == 2)
    return configs
