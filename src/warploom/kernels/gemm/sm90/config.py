"""The choices that make one Hopper GEMM differ from another."""

from __future__ import annotations

from dataclasses import dataclass

from ...common.fragments import WARPGROUP_ROWS, WARPGROUP_THREADS
from ...common.tile_scheduler import MAX_CLUSTER_SIZE, Cluster, check_cluster

K_STEP = 16  # The K of one WGMMA of 16-bit operands.
MAX_STAGES = 16
MAX_ACC_REGS = 208  # They leave a thread enough registers for all else.
FEW_ACC_REGS = 64
_MAX_ACC_REGS_OF_THREE = 100  # One WGMMA must fit the registers that a thread starts with.
_REGS_FOR_A_THIRD = 80  # What each thread gives up, so that a third warpgroup fits.
_REGS_FOR_SCALES = 16
_MAX_RECEIVED_APART = 128 * 64  # Accumulators.
_SHORT_TILES = (16, 32)  # TMA is slow to fill rows with zeros, so these load fewer.


def promoted_columns(tile_n: int) -> int:
    """Return the columns of a WGMMA whose result is promoted. The widest tile takes two."""
    return tile_n // 2 if tile_n == 256 else tile_n


@dataclass(frozen=True)
class Sm90Config:
    """A CTA's tile, how its consumer warpgroups share the work, and the order of the tiles.

    Two warpgroups share a tile's rows, or three if it has 192. With `ping_pong`, two alternate
    tiles, so that one runs its epilogue during the other's mainloop. The CTAs of a cluster
    multicast their loads. Tiles are rasterised in strips that are `swizzle_size` clusters wide.
    `stages` is the depth of the pipeline; by default, all that shared memory holds.
    `fast_accumulation` leaves FP8 accumulators in the tensor cores, which keep about 14 bits.
    With `swap_ab`, the kernel computes the transpose, B Aᵀ, which all the sizes here then describe:
    a tile's columns come in steps of 8, so they fit a small M better than its rows do.

    With `split_k`, that many CTAs each take a part of K, and the parts are added in order: by a
    second kernel, or with `cluster_split_k` by those CTAs, which then make one cluster. There, and
    with `dynamic_split_k`, one kernel serves any number of splits. With `stream_k`, the clusters
    that the last wave leaves idle take over some of its K.
    """

    tile_m: int = 128
    tile_n: int = 256
    cluster_m: int = 2
    cluster_n: int = 1
    ping_pong: bool = False
    split_k: int = 1
    swizzle_size: int = 8
    stages: int | None = None
    fast_accumulation: bool = False
    swap_ab: bool = False
    dynamic_split_k: bool = False
    cluster_split_k: bool = False
    stream_k: bool = False

    def __post_init__(self) -> None:
        heights = (*_SHORT_TILES, 64, 128) if self.ping_pong else (128, 192, 256, 384)
        if self.tile_m not in heights or self.tile_n not in range(8, 257, 8):
            raise ValueError(
                f"a tile has {heights} rows and a multiple of 8 columns up to 256, "
                f"not {self.tile_m} by {self.tile_n}"
            )
        if self.acc_regs > (MAX_ACC_REGS if self.warpgroups == 2 else _MAX_ACC_REGS_OF_THREE):
            raise ValueError(
                f"{self.rows} by {self.tile_n} accumulators don't fit a warpgroup's registers"
            )
        check_cluster((self.cluster_m, self.cluster_n))
        if min(self.split_k, self.swizzle_size) < 1 or (
            self.stages is not None and self.stages < 2
        ):
            raise ValueError(f"{self} needs a positive split_k and swizzle_size, and two stages")
        if self.cluster_split_k and (self.split_k < 2 or self.cluster_size > MAX_CLUSTER_SIZE):
            raise ValueError(f"{self} needs a split_k of 2 or more, and a cluster of 8 at most")
        if self.stream_k and self.split_k > 1:
            raise ValueError(f"{self} can't have both stream_k and a split_k")

    @property
    def has_second_kernel(self) -> bool:
        """Whether a second kernel adds the parts of K, and has the epilogue."""
        return self.split_k > 1 and not self.cluster_split_k

    @property
    def divides_k(self) -> bool:
        """Whether several CTAs may share the K of a tile."""
        return self.split_k > 1 or self.stream_k

    @property
    def receives_in_stages(self) -> bool:
        """Whether a cluster's parts of a tile are too large for shared memory of their own."""
        return self.cluster_split_k and self.tile_m * self.tile_n > _MAX_RECEIVED_APART

    @property
    def tile_warps(self) -> int:
        """The consumer warps that hold one tile."""
        return 4 if self.ping_pong else 4 * self.warpgroups

    @property
    def splits(self) -> int:
        """`split_k`. Kernels built on `HopperGemm` may use this name."""
        return self.split_k

    @property
    def warpgroups(self) -> int:
        """The number of consumer warpgroups."""
        return 3 if self.tile_m == 3 * WARPGROUP_ROWS else 2

    @property
    def rows(self) -> int:
        """The rows of a tile that one warpgroup computes."""
        return self.smem_rows if self.ping_pong else self.tile_m // self.warpgroups

    @property
    def smem_rows(self) -> int:
        """The rows of A in a stage. A WGMMA reads 64 even if the tile is shorter."""
        return max(self.tile_m, WARPGROUP_ROWS)

    @property
    def acc_regs(self) -> int:
        """The accumulator registers of one thread."""
        return self.rows * self.tile_n // WARPGROUP_THREADS

    @property
    def spare_registers(self) -> int:
        """The registers of a thread that neither the accumulators nor the mainloop need."""
        return MAX_ACC_REGS - _REGS_FOR_A_THIRD * (self.warpgroups - 2) - self.acc_regs

    @property
    def can_promote(self) -> bool:
        """Whether the registers hold the accumulators, and beside them one WGMMA's result."""
        one_wgmma = WARPGROUP_ROWS * promoted_columns(self.tile_n) // WARPGROUP_THREADS
        return one_wgmma + _REGS_FOR_SCALES <= self.spare_registers

    @property
    def defers_promotion(self) -> bool:
        """Whether a stage's last promotion waits for the next stage. That pays if it has others."""
        promotions = self.rows // WARPGROUP_ROWS * self.tile_n // promoted_columns(self.tile_n)
        return promotions > 1 and not self.ping_pong

    @property
    def cluster(self) -> tuple[int, int, int]:
        return self.cluster_m, self.cluster_n, 1

    @property
    def unswapped_tile(self) -> tuple[int, int]:
        """The tile along the problem's own M and N."""
        return (self.tile_n, self.tile_m) if self.swap_ab else (self.tile_m, self.tile_n)

    @property
    def unswapped_cluster(self) -> Cluster:
        """The cluster along the problem's own M and N."""
        cluster = self.cluster_m, self.cluster_n
        return cluster[::-1] if self.swap_ab else cluster

    @property
    def raster_along_m(self) -> bool:
        """Whether strips of tiles run down the result. They go the way that a cluster does."""
        return self.cluster_m > self.cluster_n

    @property
    def cluster_size(self) -> int:
        return self.cluster_m * self.cluster_n * (self.split_k if self.cluster_split_k else 1)
