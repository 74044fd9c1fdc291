"""The choices of a Hopper GEMM with mixed inputs."""

from __future__ import annotations

from dataclasses import dataclass

from ....common.fragments import WARPGROUP_ROWS
from ....common.tile_scheduler import MAX_CLUSTER_SIZE, check_cluster
from ..config import Sm90Config

_MAX_ACC_REGS = {2: 160, 3: 96, 4: 32}  # For each number of consumer warpgroups.


@dataclass(frozen=True)
class MixedConfig(Sm90Config):
    """A tile has `tile_m` rows of the weights and `tile_n` of the activations, as if swapped.

    A stage has `tile_k` elements along K. The consumer warpgroups stand `warpgroups_m` along the
    weights' rows by `warpgroups_k` along a stage's K. Any `split_k` is that of a cluster, and there
    the parts of all warpgroups along K are added in order.
    """

    tile_n: int = 128
    cluster_m: int = 1
    swap_ab: bool = True
    tile_k: int = 64
    warpgroups_m: int = 2
    warpgroups_k: int = 1

    def __post_init__(self) -> None:
        check_cluster((self.cluster_m, self.cluster_n))
        if self.ping_pong or self.stream_k or self.has_second_kernel or not self.swap_ab:
            raise ValueError(f"mixed inputs are swapped, and split K only in a cluster: {self}")
        if self.warpgroups not in _MAX_ACC_REGS or self.tile_m not in (
            blocks * WARPGROUP_ROWS * self.warpgroups_m for blocks in (1, 2)
        ):
            raise ValueError(f"{self} needs two to four warpgroups, of 64 or 128 rows each")
        if self.tile_n not in range(8, 257, 8) or self.acc_regs > _MAX_ACC_REGS[self.warpgroups]:
            raise ValueError(f"{self} needs a multiple of 8 columns, which fit the registers")
        if self.tile_m > 256 or self.own_k not in (64, 128, 256) or self.warpgroups_k == 3:
            raise ValueError(f"{self} needs up to 256 rows, and a K of 64, 128 or 256 for each")
        if self.cluster_split_k != (self.split_k > 1) or self.cluster_size > MAX_CLUSTER_SIZE:
            raise ValueError(f"{self} needs a split_k of 2 or more, and a cluster of 8 at most")
        if self.cluster_split_k and self.cluster_m * self.cluster_n > 1:
            raise ValueError(f"{self} can't have a cluster that both multicasts and splits K")
        if self.warpgroups_k > 1 and not self.cluster_split_k:
            raise ValueError(f"{self} has warpgroups along K, and so needs cluster_split_k")

    @property
    def warpgroups(self) -> int:
        return self.warpgroups_m * self.warpgroups_k

    @property
    def rows(self) -> int:
        return self.tile_m // self.warpgroups_m

    @property
    def own_k(self) -> int:
        """The elements along a stage's K that one warpgroup multiplies."""
        return self.tile_k // self.warpgroups_k
