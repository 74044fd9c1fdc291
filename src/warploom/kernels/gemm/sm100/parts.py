"""Chooses the loaders, the mainloop, the tile scheduler and the epilogue of one Blackwell GEMM."""

from __future__ import annotations

from warploom import Int32, cute, utils

from ...common.epilogue.epilogue import SubtileEpilogue
from ...common.epilogue.op import EpilogueOp, gate_offsets_of
from ...common.grouped_scheduler import GroupedTileScheduler
from ...common.scales import Scales
from ...common.tensors import SWIZZLE_BYTES, tile_k_of
from ...common.tile_scheduler import Axis, BatchedTiles
from ...fusion import Fusion
from ..interfaces import Epilogue, TileScheduler
from .config import TILE_M, Sm100Config
from .loader import ALONG_M, ALONG_N, Loader, OperandLoader, ScaleLoader, Staging
from .mainloop import BlockScaledMainloop, UmmaMainloop, max_scaled_stages

EPILOGUE_BUFFERS = 2
_SPARE_BYTES = 2048  # For barriers, and the gaps that alignment leaves.
_MAX_STAGES = 8


class GemmParts:
    """What the kernel is made of, for given operands. It is made in host code.

    `scales` are constant along K, and `block_scales` are for the tensor cores.
    """

    loaders: list[tuple[Loader, Loader]]  # For A and B, and then for any block scales.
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
        offsets: cute.Tensor | None,
        fusion: Fusion | None,
    ) -> None:
        self.config, self.offsets = config, offsets
        (m, n, batches), tile_k = c.shape, tile_k_of(a.element_type)
        gate_offsets = gate_offsets_of(fusion, n)
        columns = Axis(n, config.tile_n // len(gate_offsets), shifts=False)
        op, is_grouped = EpilogueOp(gate_offsets, scales, fusion), offsets is not None
        self.outputs = op.outputs(c)
        self.epilogue = SubtileEpilogue(c, columns, op, is_grouped, use_tma=config.tma_store)

        factors = tile_k // (block_scales[0].block[1] or tile_k) if block_scales else 0
        self.stage_bytes = config.loaded_rows * SWIZZLE_BYTES + (TILE_M + config.tile_n) * factors
        room = utils.get_smem_capacity_in_bytes("sm_100") - _SPARE_BYTES
        room -= EPILOGUE_BUFFERS * self.epilogue.bytes_per_buffer
        most = min(room // self.stage_bytes, _MAX_STAGES)
        if factors:
            most = min(most, max_scaled_stages(config.tile_n, factors))
        self.stages = stages = config.stages or most

        shared = tile_k, stages, config.clusters, config.cta_group
        of_a = Staging(TILE_M, *shared, ALONG_N)
        of_b = Staging(config.tile_n, *shared, ALONG_M, gate_offsets)
        self.a, self.b = OperandLoader(a, of_a), OperandLoader(b, of_b)
        if is_grouped and not self.a.is_k_major:
            raise ValueError("a group may start at any row, so a grouped A must be K-major")
        self.loaders = [(self.a, self.b)]
        if block_scales is None:
            self.mainloop = UmmaMainloop(self.a, self.b, config)
        else:
            scale_loaders = ScaleLoader(block_scales[0], of_a), ScaleLoader(block_scales[1], of_b)
            self.mainloop = BlockScaledMainloop(self.a, self.b, config, scale_loaders, stages)
            self.loaders.append(scale_loaders)

        self.k_tiles = k_tiles = Int32(cute.ceil_div(a.shape[1], tile_k))
        cluster, size, use_clc = config.cluster, config.swizzle_size, config.use_clc
        if offsets is None:
            self.scheduler = BatchedTiles(
                m, TILE_M, columns, batches, cluster=cluster, swizzle_size=size, use_clc=use_clc
            )
        else:
            self.scheduler = GroupedTileScheduler(
                m, TILE_M, columns, offsets, k_tiles, cluster=cluster, swizzle_size=size
            )
