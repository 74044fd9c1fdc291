"""The choices that make one GEMM differ from another."""

from __future__ import annotations

from dataclasses import dataclass

WARPGROUP_THREADS = 128
MMA_ROWS, WARP_ROWS = 64, 16
TILE_K_BYTES = 128  # One row of the widest swizzle.
_SHORT_TILES = (16, 32)  # TMA is slow to fill rows with zeros, so these load fewer.
_MAX_PROMOTED = 192
MAX_SUMS = 208  # The accumulators that leave a thread enough registers for all else.


@dataclass(frozen=True)
class GemmConfig:
    """A block's tile, how its warpgroups share the work, and the order of the tiles.

    Two warpgroups multiply. They each take half of a tile's rows or, with `ping_pong`, alternate
    tiles, so that one stores while the other multiplies. The blocks of a cluster share loads.
    `band` is how many rows of clusters are crossed together, to share operands in L2. With
    `splits`, that many blocks each sum a part of K, and a second kernel adds the parts in order.
    `stages` is the depth of the ring of operands; by default, all that shared memory holds.
    `fast_accumulation` leaves FP8 sums in the tensor cores, which keep about 14 bits of them.
    """

    tile_m: int = 128
    tile_n: int = 256
    cluster_m: int = 2
    cluster_n: int = 1
    ping_pong: bool = False
    splits: int = 1
    band: int = 8
    stages: int | None = None
    fast_accumulation: bool = False

    def __post_init__(self) -> None:
        heights = (*_SHORT_TILES, MMA_ROWS, 2 * MMA_ROWS) if self.ping_pong else (128, 256)
        if self.tile_m not in heights or self.tile_n not in range(16, 257, 16):
            raise ValueError(
                f"a tile has {heights} rows and a multiple of 16 columns up to 256, "
                f"not {self.tile_m} by {self.tile_n}"
            )
        if self.sums > MAX_SUMS:
            raise ValueError(f"{self.rows} by {self.tile_n} sums don't fit a warpgroup's registers")
        if not {self.cluster_m, self.cluster_n} <= {1, 2, 4} or self.cluster_size > 8:
            raise ValueError(f"a cluster is 1, 2 or 4 blocks each way, not {self.cluster}")
        if self.tile_m % (8 * self.cluster_n) or self.tile_n % (8 * self.cluster_m):
            raise ValueError(f"the blocks of {self} can't each load a multiple of eight rows")
        if min(self.splits, self.band) < 1 or (self.stages is not None and self.stages < 2):
            raise ValueError(f"{self} needs a split, a band and two stages at least")

    @property
    def rows(self) -> int:
        """The rows of a tile that one warpgroup computes."""
        return max(self.tile_m, MMA_ROWS) if self.ping_pong else self.tile_m // 2

    @property
    def sums(self) -> int:
        """The accumulators of one thread."""
        return self.rows * self.tile_n // WARPGROUP_THREADS

    @property
    def can_promote(self) -> bool:
        """Whether the registers hold the sums, and beside them the product of one WGMMA."""
        return self.sums + MMA_ROWS * self.tile_n // WARPGROUP_THREADS <= _MAX_PROMOTED

    @property
    def cluster(self) -> tuple[int, int, int]:
        return self.cluster_m, self.cluster_n, 1

    @property
    def cluster_size(self) -> int:
        return self.cluster_m * self.cluster_n
