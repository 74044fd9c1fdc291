"""The choices that make one GEMM differ from another."""

from __future__ import annotations

from dataclasses import dataclass

WARPGROUP_THREADS = 128
CONSUMERS = 2  # The warpgroups that multiply; one more loads.
MMA_ROWS = 64
TILE_K_BYTES = 128  # One row of the widest swizzle.
_MAX_ACCUMULATORS = 128 * 192 // WARPGROUP_THREADS


@dataclass(frozen=True)
class GemmConfig:
    """A block's tile, the cluster of blocks that share loads, and the order of the tiles.

    `band` is how many rows of clusters are crossed together, so that they share operands in L2.
    `stages` is the depth of the ring of operands; by default, all that shared memory holds.
    """

    tile_m: int = 128
    tile_n: int = 256
    cluster_m: int = 2
    cluster_n: int = 1
    band: int = 8
    stages: int | None = None

    def __post_init__(self) -> None:
        if self.rows < MMA_ROWS or self.rows % MMA_ROWS or self.tile_n not in (64, 128, 192, 256):
            raise ValueError(
                f"a warpgroup's tile is a multiple of {MMA_ROWS} rows by 64, 128, 192 or 256 "
                f"columns, not {self.rows} by {self.tile_n}"
            )
        if self.rows * self.tile_n > _MAX_ACCUMULATORS * WARPGROUP_THREADS:
            raise ValueError(f"{self.rows} by {self.tile_n} sums don't fit a warpgroup's registers")
        if not {self.cluster_m, self.cluster_n} <= {1, 2}:
            raise ValueError(f"a cluster is 1 or 2 blocks each way, not {self.cluster}")
        if self.stages is not None and self.stages < 2:
            raise ValueError(f"the ring needs two stages or more, not {self.stages}")

    @property
    def rows(self) -> int:
        """The rows of a tile that one warpgroup computes."""
        return self.tile_m // CONSUMERS

    @property
    def cluster(self) -> tuple[int, int, int]:
        return self.cluster_m, self.cluster_n, 1
