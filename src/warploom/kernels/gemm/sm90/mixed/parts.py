"""Chooses the parts of a Hopper GEMM with mixed inputs."""

from __future__ import annotations

from typing import Any

from warploom import Boolean, Int32, cute, utils

from ....common.epilogue.op import EpilogueOp, gate_offsets_of
from ....common.gather_load import GatherLoader
from ....common.grouped_scheduler import GroupedTileScheduler
from ....common.groups import Groups
from ....common.scales import Scales
from ....common.tensors import Index, is_constant, transposed
from ....common.tile_scheduler import Axis, ClusterSplitKScheduler, DenseTileScheduler
from ....common.tma_load import Staging, TmaLoader
from ....fusion import Fusion
from ...dtypes import MIXED_DTYPES
from ...interfaces import TileScheduler
from ..config import MAX_STAGES
from ..parts import BARRIER_BYTES, Parts
from .config import MixedConfig
from .epilogue import ClusterReduction, SwappedEpilogue, TransposingEpilogue, check_row_reduction
from .loader import Grouping, WeightLoader, check_second_half
from .mainloop import WGMMA_ORDER, RowOrder
from .warp_mainloop import WideningWarpMainloop
from .wgmma_mainloop import WideningWgmmaMainloop

_ALIGNING_BYTES = 3 * 1024  # Lost before the scales, the zero points and the epilogue's buffers.
_BUFFERS = 2
# Memory serves requests in any order, so with more in flight the first stage would be full later.
_DECODING_COLUMNS, _DECODING_STAGES = 64, 4
_LARGE_STAGE_BYTES = 32 << 10  # Of weights. One stage fewer is then in flight, and is prefetched.
_ENOUGH_STAGES = 4


class MixedParts(Parts):
    """What such a kernel is made of. If A has the weights, it computes the transpose."""

    config: MixedConfig

    def __init__(
        self,
        config: MixedConfig,
        a: cute.Tensor,
        b: cute.Tensor,
        c: cute.Tensor,
        scales: Scales | None,
        groups: Groups,
        fusion: Fusion | None,
    ) -> None:
        _check(config, a, b, groups)
        if a.element_type.width < b.element_type.width:
            a, b, c, fusion = b, a, transposed(c), fusion and fusion.transposed()
        super().__init__(config, c, groups)
        (m, n, _), scale = c.shape, (scales[0] or scales[1]) if scales else None
        self.epilogue_op = EpilogueOp(gate_offsets_of(fusion, n), None, fusion)
        is_gated = len(self.epilogue_op.gate_offsets) > 1
        # A fusion sees each element once.
        rows = Axis(m, config.tile_n, shifts=fusion is None)
        columns = Axis(n, config.tile_m // 2 if is_gated else config.tile_m, shifts=fusion is None)
        order = self._choose_epilogue(rows, fusion, is_gated)

        groupings = Grouping.all_of(scale)
        if is_gated:
            check_second_half(groupings, n)
        if fusion is not None and fusion.program.reduces_rows:
            check_row_reduction(config, m)
        sizes = config, b.element_type.width, groupings, is_gated
        self.buffers = min(_BUFFERS, max(self.epilogue.subtiles, 1))
        if stage_count(*sizes, self.buffers * self.epilogue.bytes_per_buffer) < _ENOUGH_STAGES:
            self.buffers = 1
        self.stages = stage_count(*sizes, self.buffers * self.epilogue.bytes_per_buffer)
        # TMA takes as long over a prefetch as over a load, which has to wait for it.
        self.prefetched_stages = 1 if _has_large_stages(config, b.element_type.width) else 2

        cluster = config.unswapped_cluster
        self.cluster, self.multicast_layout = (*cluster, config.split_k), (1, *cluster, 1)
        of_a = Staging(config.tile_n, config.tile_k, self.stages, cluster, multicast_mode=1)
        of_b = of_a._replace(rows=config.tile_m, multicast_mode=0, is_gated=is_gated)
        indices = groups.a_indices
        self.a = TmaLoader(a, of_a) if indices is None else GatherLoader(a, indices, of_a)
        self.b = weights = WeightLoader(b, scale, of_b)
        matrices = 1 if groups.offsets is None else cute.size(groups.offsets)
        is_shared = c.shape[2] > cute.size(b, [2])
        weights.evict_first_if((m <= config.tile_n * cluster[0] * matrices) & ~Boolean(is_shared))
        self.stage_bytes = self.a.stage_bytes + weights.stage_bytes
        self.k_tiles = Int32(weights.k_tiles)
        mainloop = WideningWgmmaMainloop if config.uses_wgmma else WideningWarpMainloop
        self.mainloop = mainloop(config, self.a, weights, scale, order, n if is_gated else None)
        self.scheduler = self._scheduler(rows, columns)

    @property
    def starting_cluster(self) -> tuple[Index, ...]:
        """A `ClusterReduction` has a barrier of its own."""
        return self.cluster[:2]

    @property
    def registers(self) -> tuple[int, int]:
        """The registers of a producer thread and of a consumer thread."""
        if self.config.warpgroups == 3:
            return 56, 152
        return (56, 224) if self.groups.is_gathered else (40, 232)

    def _choose_epilogue(self, rows: Axis, fusion: Fusion | None, is_gated: bool) -> RowOrder:
        """Set `epilogue`, and return the order in which it takes the rows of the weights."""
        config, op = self.config, self.epilogue_op
        is_plain = not (self.is_grouped or config.cluster_split_k)
        if is_plain and config.uses_wgmma and (fusion is None or fusion.program.is_elementwise):
            swapped = EpilogueOp((0,), None, fusion and fusion.transposed())
            sizes: dict[str, Any] = {"warps": config.tile_warps, "rows": config.rows}
            self.epilogue = SwappedEpilogue(transposed(self.result), rows, swapped, False, **sizes)
            return WGMMA_ORDER
        order = RowOrder.of(config, is_gated, op.partner.distance if op.partner else 0)
        if not order.suits(config):
            raise ValueError(f"{config} doesn't hold whole heads of {2 * order.distance} columns")
        self.epilogue = TransposingEpilogue(config, self.result, op, order)
        return order

    def _scheduler(self, rows: Axis, columns: Axis) -> TileScheduler:
        config, groups, cluster = self.config, self.groups, self.cluster[:2]
        raster: dict[str, Any] = {"cluster": cluster, "swizzle_size": config.swizzle_size}
        if groups.of_rows is not None:
            sizes = rows.extent, rows.tile, columns, groups.of_rows, self.k_tiles
            return GroupedTileScheduler(*sizes, is_masked=groups.offsets is None, **raster)
        kind = ClusterSplitKScheduler if config.cluster_split_k else DenseTileScheduler
        raster |= {"raster_along_m": cluster[0] > cluster[1], "split_k": config.split_k}
        return kind(rows, columns, self.result.shape[2], self.k_tiles, **raster)


def stage_count(
    config: MixedConfig,
    width: int,
    groupings: list[Grouping],
    is_gated: bool,
    buffer_bytes: int = 0,
) -> int:
    """Return the stages for weights of a `width`, beside the epilogue's buffers."""
    boxes = 2 if is_gated else 1
    stage = config.tile_k * (config.tile_m * width + config.tile_n * 16) // 8
    stage += boxes * sum(x.box_bytes(config.tile_m // boxes, config.tile_k) for x in groupings)
    room = utils.get_smem_capacity_in_bytes("sm_90") - BARRIER_BYTES - _ALIGNING_BYTES
    room -= ClusterReduction(config).bytes if config.cluster_split_k else buffer_bytes
    most = MAX_STAGES
    if config.tile_n <= _DECODING_COLUMNS:
        most = _DECODING_STAGES - 1 if _has_large_stages(config, width) else _DECODING_STAGES
        most += 1 if config.uses_wgmma else 0  # Its WGMMAs hold on to one.
    return config.stages or int(min(room // stage, most))


def _has_large_stages(config: MixedConfig, width: int) -> bool:
    return config.tile_m * config.tile_k * width // 8 >= _LARGE_STAGE_BYTES


def _check(config: MixedConfig, a: cute.Tensor, b: cute.Tensor, groups: Groups) -> None:
    if (a.element_type, b.element_type) not in MIXED_DTYPES:
        raise TypeError(f"{config} is for mixed inputs, not {a.element_type} by {b.element_type}")
    if not (is_constant(a.stride[1], 1) and is_constant(b.stride[1], 1)):
        raise ValueError("mixed inputs must both be K-major")
    if groups.k_offsets is not None or (config.cluster_split_k and not groups.is_dense):
        raise ValueError("mixed inputs take no groups along K, and groups no split K")
    if a.element_type.width < b.element_type.width and not groups.is_dense:
        raise ValueError("with groups, the narrow input must be B")
