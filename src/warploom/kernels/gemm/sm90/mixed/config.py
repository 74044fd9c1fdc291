"""The choices of a Hopper GEMM with mixed inputs."""

from __future__ import annotations

from dataclasses import dataclass

from ....common.fragments import WARP_ROWS
from ....common.tile_scheduler import MAX_CLUSTER_SIZE, check_cluster
from ..config import Sm90Config

_MAX_ACC_REGS = {8: 128, 12: 64}  # For each number of consumer warps.
_MMA_SYNC_COLUMNS = 16


@dataclass(frozen=True)
class MixedConfig(Sm90Config):
    """A tile has `tile_m` rows of the weights and `tile_n` of the activations, as if swapped.

    A stage has `tile_k` elements along K. The consumer warps stand `warps_m` along the weights'
    rows by `warps_k` along a stage's K. Any `split_k` is that of a cluster, which has one tile and
    adds the parts of all its warps in order.
    """

    tile_n: int = 128
    cluster_m: int = 1
    swap_ab: bool = True
    tile_k: int = 64
    warps_m: int = 8
    warps_k: int = 1

    def __post_init__(self) -> None:
        check_cluster((self.cluster_m, self.cluster_n))
        most = _MAX_ACC_REGS.get(self.warps_m * self.warps_k)
        if self.ping_pong or self.stream_k or self.has_second_kernel or not self.swap_ab:
            raise ValueError(f"mixed inputs are swapped, and split K only in a cluster: {self}")
        if most is None or (self.uses_wgmma and self.warps_m % 4):
            raise ValueError(f"{self} needs 8 or 12 warps, and for WGMMAs whole warpgroups")
        if self.tile_m not in range(0, 257, WARP_ROWS * self.warps_m)[1:]:
            raise ValueError(f"{self} needs up to 256 rows, and a multiple of 16 for each warp")
        if self.tile_n not in range(8, 257, 8) or self.acc_regs > most:
            raise ValueError(f"{self} needs a multiple of 8 columns, which fit the registers")
        if self.tile_k not in (own * self.warps_k for own in (64, 128, 256)):
            raise ValueError(f"{self} needs a K of 64, 128 or 256 for each warp")
        if self.cluster_split_k != (self.split_k > 1) or self.cluster_size > MAX_CLUSTER_SIZE:
            raise ValueError(f"{self} needs a split_k of 2 or more, and a cluster of 8 at most")
        if self.cluster_split_k and self.cluster_m * self.cluster_n > 1:
            raise ValueError(f"{self} can't have a cluster that both multicasts and splits K")
        if self.warps_k > 1 and not self.cluster_split_k:
            raise ValueError(f"{self} has warps along K, and so needs cluster_split_k")

    @property
    def uses_wgmma(self) -> bool:
        """Whether its columns are enough to pay for issuing WGMMAs. Else it uses `mma.sync`."""
        return self.tile_n > _MMA_SYNC_COLUMNS

    @property
    def splits_reduction_slots(self) -> bool:
        """Whether two tiles may share the 16 rows that make one partial result of a reduction."""
        return self.tile_n % WARP_ROWS != 0

    @property
    def warpgroups(self) -> int:
        return self.warps_m * self.warps_k // 4

    @property
    def rows(self) -> int:
        return 4 * self.tile_m // self.warps_m

    @property
    def blocks(self) -> int:
        """The blocks of 16 rows that a warp has."""
        return self.tile_m // (WARP_ROWS * self.warps_m)

    @property
    def own_k(self) -> int:
        """The elements along a stage's K that a warp multiplies."""
        return self.tile_k // self.warps_k
