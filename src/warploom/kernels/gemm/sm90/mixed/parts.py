"""Chooses the parts of a Hopper GEMM with mixed inputs."""

from __future__ import annotations

from typing import Any

from warploom import Int32, cute, utils

from ....common.epilogue.op import EpilogueOp, gate_offsets_of
from ....common.fragments import GROUP_COLUMNS
from ....common.gather_load import GATHER_WARPS, GatherLoader
from ....common.grouped_scheduler import GroupedTileScheduler
from ....common.groups import Groups
from ....common.scales import Scales
from ....common.tensors import transposed
from ....common.tile_scheduler import Axis, ClusterSplitKScheduler, DenseTileScheduler
from ....common.tma_load import Staging, TmaLoader
from ....fusion import Fusion
from ...dtypes import MIXED_DTYPES
from ..config import MAX_STAGES
from ..grouped_parts import as_given
from ..parts import BARRIER_BYTES, GemmParts
from .config import MixedConfig
from .epilogue import ClusterSum, SwappedEpilogue, TransposingEpilogue
from .loader import Grouping, WeightLoader
from .mainloop import RowOrder, WideningMainloop

_ALIGNING_BYTES = 3 * 1024  # Lost before the scales, the zero points and the epilogue's buffers.
_BUFFERS = 2
_FEWEST_STAGED_ROWS = 64
_SPARE = 0


class MixedParts(GemmParts):
    """What such a kernel is made of. If A has the weights, it computes the transpose."""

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
        if (a.element_type, b.element_type) not in MIXED_DTYPES:
            raise TypeError(
                f"{config} is for mixed inputs, not {a.element_type} by {b.element_type}"
            )
        scale = scales and (scales[0] or scales[1])
        if groups.k_offsets is not None or (config.divides_k and not groups.is_dense):
            raise ValueError("mixed inputs take no groups along K, and groups no split K")
        if a.element_type.width < b.element_type.width:
            if not groups.is_dense:
                raise ValueError("with groups, the narrow operand must be B")
            a, b, c, fusion = b, a, transposed(c), fusion and fusion.transposed()
        self.config, self.result, self.groups, self.offsets = config, c, groups, groups.offsets
        self.is_grouped, self.block_scales = not groups.is_dense, None
        self.loader_warps = GATHER_WARPS if groups.is_gathered else 1
        m, n, batches = c.shape
        self.epilogue_op = op = EpilogueOp(gate_offsets_of(fusion, n), None, fusion)
        is_gated = len(op.gate_offsets) > 1
        order = row_order(config, is_gated, op.partner.distance if op.partner else 0)
        if not order.suits(config.tile_m, config.rows):
            raise ValueError(f"{config} doesn't hold whole heads of {2 * order.distance} columns")
        # A fusion sees each element once.
        rows = Axis(m, config.tile_n, shifts=fusion is None)
        columns = Axis(n, config.tile_m // len(op.gate_offsets), shifts=fusion is None)

        if self._stores_by_tma(fusion):
            swapped = EpilogueOp((0,), None, fusion and fusion.transposed())
            sizes: dict[str, Any] = {"warps": 4 * config.warpgroups, "rows": config.rows}
            self.epilogue = SwappedEpilogue(
                transposed(c), rows, swapped, False, spare_registers=_SPARE, **sizes
            )
        else:
            self.epilogue = TransposingEpilogue(config, c, op, order)
        self.buffers = min(_BUFFERS, max(self.epilogue.subtiles, 1))
        groupings = []
        if scale and (group := scale.block[1]):
            groupings = [
                Grouping.of(x, group) for x in (scale.tensor, scale.zero_points) if x is not None
            ]
        buffer_bytes = self.buffers * self.epilogue.bytes_per_buffer
        width = b.element_type.width
        self.stages = config.stages or fitting_stages(
            config, width, groupings, is_gated, buffer_bytes
        )

        _, cluster = as_given(config)
        self.cluster, self.multicast_layout = (*cluster, config.split_k), (1, *cluster, 1)
        of_a = Staging(config.tile_n, config.tile_k, self.stages, cluster, multicast_mode=1)
        of_b = of_a._replace(rows=config.tile_m, multicast_mode=0, is_gated=is_gated)
        indices = groups.a_indices
        self.a = TmaLoader(a, of_a) if indices is None else GatherLoader(a, indices, of_a)
        self.b = weights = WeightLoader(b, scale, of_b)
        self.stage_bytes = self.a.stage_bytes + weights.stage_bytes
        self.k_tiles = Int32(weights.k_tiles)
        second_half = n if is_gated else None
        self.mainloop = WideningMainloop(config, self.a, weights, scale, order, second_half)

        vector = groups.row_counts if groups.offsets is None else groups.offsets
        raster: dict[str, Any] = {"cluster": cluster, "swizzle_size": config.swizzle_size}
        if vector is not None:
            weights.evict_first_if(
                m <= config.tile_n * (1 if groups.offsets is None else b.shape[2])
            )
            raster["is_masked"] = groups.offsets is None
            self.scheduler = GroupedTileScheduler(
                m, config.tile_n, columns, vector, self.k_tiles, **raster
            )
            return
        weights.evict_first_if((m <= config.tile_n * cluster[0]) & (batches == 1))
        kind = ClusterSplitKScheduler if config.cluster_split_k else DenseTileScheduler
        raster |= {"raster_along_m": cluster[0] > cluster[1], "split_k": config.split_k}
        self.scheduler = kind(rows, columns, batches, self.k_tiles, **raster)

    def _stores_by_tma(self, fusion: Fusion | None) -> bool:
        """That is worth its shared memory for large tiles, if nothing needs them transposed."""
        config = self.config
        if self.is_grouped or config.cluster_split_k or config.tile_n < _FEWEST_STAGED_ROWS:
            return False
        return fusion is None or fusion.program.is_elementwise

    @property
    def registers(self) -> tuple[int, int] | tuple[None, None]:
        """The registers of a producer thread and of a consumer thread, unless any will do."""
        if self.config.warpgroups == 4:
            return 32, 112
        if self.config.warpgroups == 3:
            return 32, 160
        return (56, 224) if self.groups.is_gathered else (40, 232)


def row_order(config: MixedConfig, is_gated: bool, partner_distance: int) -> RowOrder:
    """Return the order that gives a warp both halves of a gate, or RoPE's partners."""
    return RowOrder(config.tile_m // 2 if is_gated else partner_distance or GROUP_COLUMNS)


def fitting_stages(
    config: MixedConfig,
    width: int,
    groupings: list[Grouping],
    is_gated: bool,
    buffer_bytes: int = 0,
) -> int:
    """Return how many stages of weights of a `width` fit beside the epilogue's buffers."""
    boxes = 2 if is_gated else 1
    stage = config.tile_k * (config.tile_m * width + config.tile_n * 16) // 8
    stage += boxes * sum(x.box_bytes(config.tile_m // boxes, config.tile_k) for x in groupings)
    room = utils.get_smem_capacity_in_bytes("sm_90") - BARRIER_BYTES - _ALIGNING_BYTES
    room -= ClusterSum(config).bytes if config.cluster_split_k else buffer_bytes
    return int(min(room // stage, MAX_STAGES))
