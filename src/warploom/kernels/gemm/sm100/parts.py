"""Chooses the loaders, the mainloop, the tile scheduler and the epilogue of one Blackwell GEMM."""

from __future__ import annotations

from warploom import Int32, cute, utils

from ...common.epilogue.epilogue import SubtileEpilogue
from ...common.epilogue.op import EpilogueOp, gate_offsets_of
from ...common.groups import Groups
from ...common.scales import Scales
from ...common.tensors import SWIZZLE_BYTES, tile_k_of
from ...common.tile_scheduler import Axis, BatchedTiles
from ...fusion import Fusion
from ..interfaces import Epilogue, TileScheduler
from .config import TILE_M, Sm100Config
from .groups import GatheredOperandLoader, grouped_scheduler, operand_loaders
from .loader import ALONG_M, ALONG_N, Loader, ScaleLoader, Staging
from .mainloop import BlockScaledMainloop, UmmaMainloop, max_scaled_stages

EPILOGUE_BUFFERS = 2
_SPARE_BYTES = 2048  # For barriers, and the gaps that alignment leaves.
_MAX_STAGES = 8

_Loader = Loader | GatheredOperandLoader


class GemmParts:
    """What the kernel is made of, for given operands. It is made in host code.

    `scales` are constant along K, and `block_scales` are for the tensor cores.
    """

    loaders: list[tuple[_Loader, _Loader]]  # For A and B, and then for any block scales.
    mainloop: UmmaMainloop
    scheduler: BatchedTiles | TileScheduler
    epilogue: Epilogue

    def __init__(
        self,
        config: Sm100Config,
        a: cute.Tensor,
        b: cute.Tensor,
        c: cute.Tensor,
        scales: Scales | None,
        block_scales: Scales | None,
        groups: Groups,
        fusion: Fusion | None,
    ) -> None:
        self.config, self.groups = config, groups
        (m, n, batches), tile_k = c.shape, tile_k_of(a.element_type)
        gate_offsets = gate_offsets_of(fusion, n)
        columns = Axis(n, config.tile_n // len(gate_offsets), shifts=False)
        op = EpilogueOp(gate_offsets, scales, fusion)
        is_ragged = groups.of_rows is not None
        self.outputs = op.outputs(c)
        self.epilogue = SubtileEpilogue(c, columns, op, is_ragged, use_tma=config.tma_store)

        factors = tile_k // (block_scales[0].block[1] or tile_k) if block_scales else 0
        stage_bytes = config.loaded_rows * SWIZZLE_BYTES + (TILE_M + config.tile_n) * factors
        room = utils.get_smem_capacity_in_bytes("sm_100") - _SPARE_BYTES
        room -= EPILOGUE_BUFFERS * self.epilogue.bytes_per_buffer
        most = min(room // stage_bytes, _MAX_STAGES)
        if factors:
            most = min(most, max_scaled_stages(config.tile_n, factors))
        self.stages = stages = config.stages or most

        shared = tile_k, stages, config.clusters, config.cta_group
        of_a = Staging(TILE_M, *shared, ALONG_N)
        of_b = Staging(config.tile_n, *shared, ALONG_M, gate_offsets)
        self.a, self.b = operand_loaders(groups, a, b, of_a, of_b)
        gathered_rows = sum(x.rows for x, by in ((of_a, self.a), (of_b, self.b)) if not by.uses_tma)
        self.tma_bytes = stage_bytes - gathered_rows * SWIZZLE_BYTES  # Of a stage, in each CTA.
        self.loaders = [(self.a, self.b)]
        if block_scales is None:
            self.mainloop = UmmaMainloop(self.a, self.b, config)
        else:
            scale_loaders = ScaleLoader(block_scales[0], of_a), ScaleLoader(block_scales[1], of_b)
            self.mainloop = BlockScaledMainloop(self.a, self.b, config, scale_loaders, stages)
            self.loaders.append(scale_loaders)

        self.k_tiles = Int32(cute.ceil_div(groups.k_of(a), tile_k))
        cluster, size, use_clc = config.cluster, config.swizzle_size, config.use_clc
        if groups.is_dense:
            self.scheduler = BatchedTiles(
                m, TILE_M, columns, batches, cluster=cluster, swizzle_size=size, use_clc=use_clc
            )
        else:
            self.scheduler = grouped_scheduler(config, groups, a, m, columns)
