"""The choices that make one sm_80 GEMM differ from another."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...common.tensors import SWIZZLE_BYTES
from ...fusion import Program

_SHARED_BYTES = 99 * 1024  # What a CTA can have on every GPU from sm_80 on.
_SM_REGISTERS, _FMA_REGISTERS = 65536, 64  # The second are a thread's, beside its accumulators.
_LIGHT_FUNCTIONS = frozenset(["input", "constant", "add", "sub", "mul", "maximum"])
_MAX_WARP_TILE = 64 * 32


@dataclass(frozen=True)
class Sm80Config:
    """A CTA's tile, the warps that share it, and the depth of its pipeline.

    Tiles are rasterised in strips of `swizzle_size` rows of tiles. With `split_k`, that many CTAs
    each take a part of K, and a second kernel adds the parts in order.
    """

    tile_m: int = 128
    tile_n: int = 128
    warps_m: int = 2
    warps_n: int = 4
    stages: int = 3
    swizzle_size: int = 8
    split_k: int = 1

    def __post_init__(self) -> None:
        sizes = self.tile_m, self.tile_n, self.warps_m, self.warps_n
        if any(size < 1 or size.bit_count() != 1 for size in sizes) or self.swizzle_size < 1:
            raise ValueError(f"{self} needs tiles and warps in powers of two, and a swizzle_size")
        if self.split_k < 1:
            raise ValueError(f"{self} needs a positive split_k")
        rows, columns = self.warp_tile
        if min(rows, columns) < 16 or rows * columns > _MAX_WARP_TILE:
            raise ValueError(
                f"a warp's tile is at least 16 each way and has at most {_MAX_WARP_TILE} elements, "
                f"unlike {rows} by {columns}"
            )
        threads = self.threads  # Each loads the same share of a tile, and they cover whole lines.
        if threads not in (128, 256) or not all(side <= threads <= 8 * side for side in sizes[:2]):
            raise ValueError(f"{self} needs 4 or 8 warps, and 1 to 8 threads for a row or column")
        if self.stages < 2 or self.shared_bytes > _SHARED_BYTES:
            raise ValueError(f"{self} needs two stages or more, within {_SHARED_BYTES} bytes")

    @property
    def warp_tile(self) -> tuple[int, int]:
        """The rows and columns of a tile that one warp computes."""
        return self.tile_m // self.warps_m, self.tile_n // self.warps_n

    @property
    def cluster_size(self) -> int:
        return 1

    @property
    def threads(self) -> int:
        return 32 * self.warps_m * self.warps_n

    @property
    def fma_ctas_per_sm(self) -> int:
        """How many CTAs of FP32 the registers of an SM hold, with a light epilogue."""
        rows, columns = self.warp_tile
        return _SM_REGISTERS // (self.threads * (_FMA_REGISTERS + rows * columns // 32))

    @property
    def shared_bytes(self) -> int:
        return self.stages * (self.tile_m + self.tile_n) * SWIZZLE_BYTES


def is_light_epilogue(program: Program | None) -> bool:
    """Whether an epilogue, such as a bias or a residual, fits the registers that FMAs leave."""
    if program is None:
        return True
    functions = [node.function for node in program.nodes]
    is_simple = functions.count("input") <= 2 and _LIGHT_FUNCTIONS.issuperset(functions)
    return is_simple and len(program.outputs) == 1 and program.is_elementwise


CONFIGS = (
    Sm80Config(128, 128, 2, 4, 3),
    Sm80Config(64, 64, 2, 2, 4),
    Sm80Config(32, 64, 1, 4, 4),
    Sm80Config(16, 64, 1, 4, 6),
    Sm80Config(64, 16, 4, 1, 6),
)
#: For inputs that go by way of the registers. Two stages let more CTAs hide each other's waits.
FETCHING_CONFIGS = tuple(replace(config, stages=2) for config in CONFIGS)
#: For an epilogue that makes block-scaled FP8. A tile is one block wide, with or without a gate.
BLOCK_CONFIGS = (
    Sm80Config(128, 128, 2, 4, 2),
    Sm80Config(32, 128, 1, 4, 2),
    Sm80Config(64, 256, 1, 8, 2),
    Sm80Config(32, 256, 1, 8, 2),
)
#: For FP32, whose stages take far longer to multiply than to load.
FMA_CONFIGS = (
    Sm80Config(128, 128, 2, 4, 2),
    Sm80Config(128, 64, 2, 2, 2),
    Sm80Config(64, 128, 1, 4, 2),
    Sm80Config(128, 32, 4, 1, 2),
    Sm80Config(32, 128, 1, 4, 2),
    Sm80Config(64, 64, 2, 2, 2),
    Sm80Config(32, 64, 1, 4, 3),
    Sm80Config(16, 64, 1, 4, 3),
    Sm80Config(64, 16, 4, 1, 3),
)
