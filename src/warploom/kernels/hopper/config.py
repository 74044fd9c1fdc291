"""The choices that make one GEMM differ from another."""

from __future__ import annotations

from dataclasses import dataclass

WARPGROUP_THREADS = 128
MMA_ROWS, WARP_ROWS = 64, 16
TILE_K_BYTES = 128  # One row of the widest swizzle.
_SHORT_TILES = (16, 32)  # TMA is slow to fill rows with zeros, so these load fewer.
_FOR_SCALES = 16  # Registers.
MAX_SUMS = 208  # The accumulators that leave a thread enough registers for all else.
FEW_SUMS = 64
MAX_STAGES = 16
_MAX_SUMS_OF_THREE = 100  # One WGMMA must fit the registers that a thread starts with.
_FEWER_OF_THREE = 80  # What each thread gives up, so that a third warpgroup fits.


@dataclass(frozen=True)
class GemmConfig:
    """A block's tile, how its warpgroups share the work, and the order of the tiles.

    Two warpgroups share a tile's rows, or three if it has 192. With `ping_pong`, two alternate
    tiles, so that one stores while the other multiplies. The blocks of a cluster share loads.
    Tiles are visited in bands that are `band` clusters wide, to share operands in L2. With
    `splits`, that many blocks each sum a part of K, and a second kernel adds the parts in order.
    `stages` is the depth of the ring of operands; by default, all that shared memory holds.
    `fast_accumulation` leaves FP8 sums in the tensor cores, which keep about 14 bits of them.
    If `swapped`, the kernel computes the transpose, B Aᵀ, which all the sizes here then describe:
    a tile's columns come in steps of 8, so they fit a small M better than its rows do.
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
    swapped: bool = False

    def __post_init__(self) -> None:
        heights = (*_SHORT_TILES, MMA_ROWS, 2 * MMA_ROWS) if self.ping_pong else (128, 192, 256)
        if self.tile_m not in heights or self.tile_n not in range(8, 257, 8):
            raise ValueError(
                f"a tile has {heights} rows and a multiple of 8 columns up to 256, "
                f"not {self.tile_m} by {self.tile_n}"
            )
        if self.sums > (MAX_SUMS if self.warpgroups == 2 else _MAX_SUMS_OF_THREE):
            raise ValueError(f"{self.rows} by {self.tile_n} sums don't fit a warpgroup's registers")
        if not {self.cluster_m, self.cluster_n} <= {1, 2, 4} or self.cluster_size > 8:
            raise ValueError(f"a cluster is 1, 2 or 4 blocks each way, not {self.cluster}")
        if min(self.splits, self.band) < 1 or (self.stages is not None and self.stages < 2):
            raise ValueError(f"{self} needs a split, a band and two stages at least")

    @property
    def warpgroups(self) -> int:
        """How many multiply."""
        return 3 if self.tile_m == 3 * MMA_ROWS else 2

    @property
    def rows(self) -> int:
        """The rows of a tile that one warpgroup computes."""
        return max(self.tile_m, MMA_ROWS) if self.ping_pong else self.tile_m // self.warpgroups

    @property
    def sums(self) -> int:
        """The accumulators of one thread."""
        return self.rows * self.tile_n // WARPGROUP_THREADS

    @property
    def spare_registers(self) -> int:
        """The registers of a thread that neither the sums nor the main loop need."""
        return MAX_SUMS - _FEWER_OF_THREE * (self.warpgroups - 2) - self.sums

    @property
    def can_promote(self) -> bool:
        """Whether the registers hold the sums, and beside them the product of one WGMMA."""
        return MMA_ROWS * self.tile_n // WARPGROUP_THREADS + _FOR_SCALES <= self.spare_registers

    @property
    def cluster(self) -> tuple[int, int, int]:
        return self.cluster_m, self.cluster_n, 1

    @property
    def runs_along_m(self) -> bool:
        """Whether bands of tiles run down the result. They go the way that a cluster does."""
        return self.cluster_m > self.cluster_n

    @property
    def cluster_size(self) -> int:
        return self.cluster_m * self.cluster_n
