"""The choices that make one Blackwell GEMM differ from another."""

from __future__ import annotations

from dataclasses import dataclass

from warploom.cute.nvgpu import tcgen05

from ...common.tile_scheduler import Cluster, check_cluster

TILE_M = 128  # A row for each lane of TMEM.


@dataclass(frozen=True)
class Sm100Config:
    """A CTA's tile, which has 128 rows, how CTAs work together, and the order of the tiles.

    The CTAs of a `cluster` multicast their loads. With `use_2cta`, two neighbours along M also
    share each MMA, and hold half of B each. Where the GPU has no room for a cluster, it may launch
    several of the shape `fallback` instead. With `use_clc`, a cluster that is done takes over the
    tiles of one that has not started, by cluster launch control; otherwise tiles are dealt out in
    turn. Without `tma_store`, the result goes straight from the registers. Tiles are rasterised in
    strips that are `swizzle_size` clusters wide. `stages` is by default as many as fit.
    """

    tile_n: int = 256
    cluster: Cluster = (2, 1)
    use_2cta: bool = True
    use_clc: bool = False
    fallback: Cluster | None = None
    tma_store: bool = True
    swizzle_size: int = 8
    stages: int | None = None

    def __post_init__(self) -> None:
        if self.tile_n not in range(64, 257, 64):
            raise ValueError(f"a tile has 64, 128, 192 or 256 columns, not {self.tile_n}")
        check_cluster(self.cluster)
        if self.swizzle_size < 1 or (self.stages is not None and self.stages < 2):
            raise ValueError(f"{self} needs a positive swizzle_size, and two stages")
        if self.fallback is not None and (
            self.fallback == self.cluster
            or any(small < 1 or large % small for large, small in zip(self.cluster, self.fallback))
        ):
            raise ValueError(f"the fallback {self.fallback} must be a part of {self.cluster}")
        if any(rows % self.mma_ctas for rows, _ in self.clusters):
            raise ValueError(f"the clusters of {self} can't be cut into pairs along M")

    @property
    def mma_ctas(self) -> int:
        """How many CTAs share an MMA."""
        return 2 if self.use_2cta else 1

    @property
    def cta_group(self) -> tcgen05.CtaGroup:
        """The instructions' name for `mma_ctas`."""
        return tcgen05.CtaGroup.TWO if self.use_2cta else tcgen05.CtaGroup.ONE

    @property
    def clusters(self) -> tuple[Cluster, ...]:
        """The shapes that a cluster may have, the preferred one first."""
        return (self.cluster,) if self.fallback is None else (self.cluster, self.fallback)

    @property
    def cluster_size(self) -> int:
        """The CTAs of the preferred cluster."""
        return self.cluster[0] * self.cluster[1]

    @property
    def loaded_rows(self) -> int:
        """The rows of A and B that a CTA holds in each stage."""
        return TILE_M + self.tile_n // self.mma_ctas
