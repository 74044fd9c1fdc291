"""The choices that make one Ampere GEMM differ from another."""

from __future__ import annotations

from dataclasses import dataclass

TILE_K_BYTES = 128  # One row of the widest swizzle.
_SHARED_BYTES = 99 * 1024  # What a block can have on every GPU from sm_80 on.
_MAX_WARP_SUMS = 64 * 32


@dataclass(frozen=True)
class AmpereConfig:
    """A block's tile, the warps that share it, and the depth of its ring of operands.

    `band` is how many rows of tiles are crossed together, so that they share operands in L2.
    """

    tile_m: int = 128
    tile_n: int = 128
    warps_m: int = 2
    warps_n: int = 4
    stages: int = 3
    band: int = 8

    def __post_init__(self) -> None:
        sizes = self.tile_m, self.tile_n, self.warps_m, self.warps_n
        if any(size < 1 or size.bit_count() != 1 for size in sizes) or self.band < 1:
            raise ValueError(f"{self} needs tiles and warps in powers of two, and a positive band")
        rows, columns = self.warp_tile
        if min(rows, columns) < 16 or rows * columns > _MAX_WARP_SUMS:
            raise ValueError(
                f"a warp's tile is at least 16 each way and has at most {_MAX_WARP_SUMS} sums, "
                f"unlike {rows} by {columns}"
            )
        threads = self.threads  # Each loads the same share of a tile, and they cover whole lines.
        if threads not in (128, 256) or not all(side <= threads <= 8 * side for side in sizes[:2]):
            raise ValueError(f"{self} needs 4 or 8 warps, and 1 to 8 threads for a row or column")
        if self.stages < 2 or self.shared_bytes > _SHARED_BYTES:
            raise ValueError(f"{self} needs two stages or more, within {_SHARED_BYTES} bytes")

    @property
    def warp_tile(self) -> tuple[int, int]:
        """The rows and columns of the product that one warp computes."""
        return self.tile_m // self.warps_m, self.tile_n // self.warps_n

    @property
    def threads(self) -> int:
        return 32 * self.warps_m * self.warps_n

    @property
    def shared_bytes(self) -> int:
        return self.stages * (self.tile_m + self.tile_n) * TILE_K_BYTES


_LARGE, _MEDIUM, _FLAT = CONFIGS = (
    AmpereConfig(128, 128, 2, 4, 3),
    AmpereConfig(64, 64, 2, 2, 4),
    AmpereConfig(16, 64, 1, 4, 6),
)


def choose_config(m: int, n: int, batches: int = 1, sm_count: int = 108) -> AmpereConfig:
    """Return the largest of `CONFIGS` whose tiles are mostly full and keep most SMs busy.

    For a grouped GEMM, `m` is the mean size of a group and `batches` is their number.
    """
    for config in (_LARGE, _MEDIUM):
        tiles = -(-m // config.tile_m) * -(-n // config.tile_n) * batches
        is_full = 2 * m > config.tile_m and (2 * n > config.tile_n or config is _MEDIUM)
        if is_full and tiles * config.threads >= 128 * sm_count // (1 + (config is _MEDIUM)):
            return config
    return _FLAT
