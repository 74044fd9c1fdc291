"""The loaders and tile schedulers of a Blackwell GEMM that has groups, of any form, and gathers."""

from __future__ import annotations

from warploom import Int32, cute, utils

from ...common import tma_load
from ...common.gather_load import GatherLoader
from ...common.grouped_scheduler import GroupedTileScheduler, KGroupedTileScheduler, NumberedTiles
from ...common.groups import Groups
from ...common.tensors import tile_k_of
from ...common.tile_scheduler import Axis, Cluster, WorkTile
from .config import TILE_M, Sm100Config
from .loader import OperandLoader, Staging


class KGroupedOperandLoader(OperandLoader):
    """Loads one group along K, through the tensor map that `KGroupedLoader` describes."""

    def __init__(self, operand: cute.Tensor, staging: Staging) -> None:
        layout = cute.select(operand.layout, [0, 1, 1])
        super().__init__(cute.make_tensor(operand.iterator, layout), staging)

    def begin(self, tile: WorkTile) -> None:
        """Turn to a tile's group."""
        self._start, self._padding = tile.k_start, tile.k_padding

    def _matrix(self, source: cute.Tensor, batch: Int32) -> cute.Tensor:
        return cute.domain_offset((0, -self._padding), source[None, None, self._start])


class GatheredOperandLoader:
    """A `GatherLoader` in the place of an `OperandLoader`. Each CTA gathers its whole tile."""

    uses_tma = False

    def __init__(self, operand: cute.Tensor, indices: cute.Tensor, staging: Staging) -> None:
        tiles = staging.rows, staging.tile_k, staging.stages
        is_gated = len(staging.gate_offsets) > 1
        self._gather = GatherLoader(operand, indices, tma_load.Staging(*tiles, is_gated=is_gated))
        self.dtype, self.major = self._gather.dtype, self._gather.order.mma_major_mode()
        self.is_k_major, self.tile_k = self._gather.is_k_major, staging.tile_k
        if not self.is_k_major and self.dtype.width != 16:
            raise TypeError(f"an operand that is gathered along K has 16 bits, not {self.dtype}")

    def prefetch_descriptor(self, cluster: Cluster) -> None:
        """Do nothing: there is no tensor map."""

    def start(self, allocator: utils.SmemAllocator) -> None:
        """Allocate the stages."""
        self._gather.start(allocator)

    def smem(self) -> cute.Tensor:
        """Return the stages as (rows, K, stage)."""
        return self._gather.smem

    def begin(self, tile: WorkTile) -> None:
        """Start to read the indices of a tile's first stage."""
        self._gather.begin(tile)

    def load(
        self,
        cluster: Cluster,
        row: Int32,
        k: Int32,
        batch: Int32,
        stage: Int32,
        barrier: cute.Pointer,
    ) -> None:
        """Start the copies of the tile at `row`. A whole warpgroup calls this."""
        self._gather.load(row, k, batch, stage, barrier)


AnyOperandLoader = OperandLoader | GatheredOperandLoader


def operand_loaders(
    groups: Groups, a: cute.Tensor, b: cute.Tensor, of_a: Staging, of_b: Staging
) -> tuple[AnyOperandLoader, AnyOperandLoader]:
    """Return the loaders of A and of B."""
    by_tma = OperandLoader if groups.k_offsets is None else KGroupedOperandLoader
    load_a, load_b = (
        by_tma(operand, staging) if at is None else GatheredOperandLoader(operand, at, staging)
        for operand, at, staging in ((a, groups.a_indices, of_a), (b, groups.b_indices, of_b))
    )
    groups.check_major_modes(load_a.is_k_major, load_b.is_k_major)
    return load_a, load_b


def grouped_scheduler(
    config: Sm100Config, groups: Groups, a: cute.Tensor, m: Int32, columns: Axis
) -> NumberedTiles:
    """Return the tile scheduler of a result of `m` rows."""
    k, tile_k = Int32(groups.k_of(a)), tile_k_of(a.element_type)
    cluster, size = config.cluster, config.swizzle_size
    if (ends := groups.k_offsets) is not None:
        rows = Axis(m, TILE_M, shifts=False)
        return KGroupedTileScheduler(
            rows, columns, ends, k, tile_k, cluster=cluster, swizzle_size=size
        )
    assert groups.of_rows is not None
    sizes = m, TILE_M, columns, groups.of_rows, Int32(cute.ceil_div(k, tile_k))
    return GroupedTileScheduler(
        *sizes, cluster=cluster, swizzle_size=size, is_masked=groups.offsets is None
    )
