"""The choices that make one Blackwell GEMM differ from another."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from ..hopper import GemmConfig

TILE_M = 128  # A row for each lane of tensor memory.
Cluster: TypeAlias = tuple[int, int]


@dataclass(frozen=True)
class BlackwellConfig:
    """A block's tile, which has 128 rows, how blocks work together, and the order of the tiles.

    The blocks of a `cluster` share loads. If `paired`, two neighbours along M also share each MMA,
    and hold half of B each. Where the GPU has no room for a cluster, it may launch several of the
    shape `fallback` instead. With `dynamic`, a cluster that is done takes over the tiles of one
    that has not started, by cluster launch control; otherwise tiles are dealt out in turn. Without
    `tma_store`, the result goes straight from the registers. `band` and `stages` are as on Hopper.
    """

    tile_n: int = 256
    cluster: Cluster = (2, 1)
    paired: bool = True
    dynamic: bool = False
    fallback: Cluster | None = None
    tma_store: bool = True
    band: int = 8
    stages: int | None = None

    def __post_init__(self) -> None:
        if self.tile_n not in range(64, 257, 64):
            raise ValueError(f"a tile has 64, 128, 192 or 256 columns, not {self.tile_n}")
        _ = self.tiling  # That checks the cluster, the band and the stages.
        if self.fallback is not None and (
            self.fallback == self.cluster
            or any(small < 1 or large % small for large, small in zip(self.cluster, self.fallback))
        ):
            raise ValueError(f"the fallback {self.fallback} must be a part of {self.cluster}")
        if any(rows % self.mma_blocks for rows, _ in self.clusters):
            raise ValueError(f"the clusters of {self} can't be cut into pairs along M")

    @property
    def mma_blocks(self) -> int:
        """How many blocks share an MMA."""
        return 2 if self.paired else 1

    @property
    def clusters(self) -> tuple[Cluster, ...]:
        """The shapes that a cluster may have, the preferred one first."""
        return (self.cluster,) if self.fallback is None else (self.cluster, self.fallback)

    @property
    def loaded_rows(self) -> int:
        """The rows of A and B that a block holds in each stage."""
        return TILE_M + self.tile_n // self.mma_blocks

    @property
    def tiling(self) -> GemmConfig:
        """The Hopper config with the same tiles, whose two warpgroups store them as ours do."""
        return GemmConfig(TILE_M, self.tile_n, *self.cluster, band=self.band, stages=self.stages)

    def vmnk(self, cluster: Cluster) -> tuple[int, int, int, int]:
        """Return a cluster's shape, with the blocks of an MMA as a mode of their own."""
        return self.mma_blocks, cluster[0] // self.mma_blocks, cluster[1], 1
