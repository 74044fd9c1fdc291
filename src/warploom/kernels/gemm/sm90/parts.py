"""Chooses the loaders, the mainloop, the tile scheduler and the epilogue of one Hopper GEMM."""

from __future__ import annotations

from typing import Any

from warploom import Boolean, Int32, Numeric, cute, utils

from ...common.convolution import Convolution
from ...common.epilogue.cluster_split_k import ClusterSplitKEpilogue
from ...common.epilogue.epilogue import SubtileEpilogue
from ...common.epilogue.op import EpilogueOp, gate_offsets_of
from ...common.epilogue.split_k import SplitKEpilogue
from ...common.epilogue.stream_k_fixup import StreamKFixup
from ...common.fragments import GROUP_COLUMNS
from ...common.gather_load import GATHER_WARPS
from ...common.groups import Groups
from ...common.scales import Scales, varies_along_k
from ...common.stream_k import StreamKScheduler
from ...common.tensors import CHUNK_BYTES, SWIZZLE_BYTES, Index, acc_dtype_of, is_fp8, tile_k_of
from ...common.tile_scheduler import (
    MAX_CLUSTER_SIZE,
    Axis,
    ClusterSplitKScheduler,
    DenseTileScheduler,
)
from ...common.tma_load import FilterLoader, Im2colLoader, Staging, TmaLoader
from ...fusion import Fusion
from ..interfaces import Epilogue, Loader, Mainloop, TileScheduler
from .block_scales import BlockScaleLoader
from .config import FEW_ACC_REGS, MAX_STAGES, Sm90Config
from .grouped_parts import grouped_loaders, grouped_mainloop, grouped_scheduler
from .mainloop import PromotingMainloop, WgmmaMainloop
from .transposing_mainloop import TransposingMainloop, transposes

BARRIER_BYTES = 512
_ENOUGH_STAGES = 4
_REGS_FOR_A_FUSION = _REGS_FOR_A_GATHER = 16
_REGS_FOR_GROUPS = 8
_FEW_COPIES = 8  # Of scales. A grouped producer holds their addresses without further registers.
_FEW_GATHERED_ROWS = 128  # The producer holds their indices without further registers.


class Parts:
    """What the kernel is made of. A subclass chooses that for given operands, in host code."""

    a: Loader
    b: Loader
    block_scales: BlockScaleLoader | None = None
    mainloop: Mainloop
    scheduler: TileScheduler
    fixup: StreamKFixup | None = None
    epilogue: Epilogue
    epilogue_op: EpilogueOp
    cluster: tuple[int, int, Index]
    multicast_layout: tuple[int, int, int, int]  # The pipelines' `cta_layout_vmnk`.
    stages: int
    stage_bytes: int  # What a stage's barrier counts.
    buffers: int  # The epilogue's, for each warp.
    k_tiles: Int32
    is_long: Boolean | bool = False  # If so, the next kernel may not start early.
    prefetched_stages = 8  # Into L2, while the kernel before still runs.

    def __init__(self, config: Sm90Config, result: cute.Tensor, groups: Groups) -> None:
        self.config, self.result = config, result
        self.groups, self.is_grouped = groups, not groups.is_dense
        self.loader_warps = GATHER_WARPS if groups.is_gathered else 1

    @property
    def starting_cluster(self) -> tuple[Index, ...]:
        """The CTAs that wait for each other's barriers to be set up, before any load."""
        return self.cluster

    @property
    def registers(self) -> tuple[int, int] | tuple[None, None]:
        """The registers of a producer thread and of a consumer thread, unless any will do."""
        config = self.config
        if config.warpgroups == 3:
            return 32, 160
        if self.groups.is_gathered and not (
            self.a.is_k_major and self.a.rows <= _FEW_GATHERED_ROWS
        ):
            return (56, 224) if _gathers(self.groups) == 1 else (72, 216)
        holds_scales = self.block_scales and self.block_scales.columns_per_scale == 1
        if config.split_k > 1 and config.acc_regs <= FEW_ACC_REGS and not holds_scales:
            return None, None  # Those left over let the second kernel wait on the same SM.
        if self.block_scales and self.groups.offsets is None and not self.block_scales.copies:
            return 24, 240
        if self.block_scales and self.is_grouped and self.block_scales.copies > _FEW_COPIES:
            return 56, 224
        return (40, 232) if self.block_scales or self.is_grouped else (24, 240)


class GemmParts(Parts):
    """The parts for A and B of one width, unless they are groups that are swapped."""

    def __init__(
        self,
        config: Sm90Config,
        a: cute.Tensor,
        b: cute.Tensor,
        c: cute.Tensor,
        scales: Scales | None,
        groups: Groups,
        fusion: Fusion | None,
        workspace: cute.Tensor | None,
        convolution: Convolution | None,
        split_k: Index,
        max_clusters: Int32,
    ) -> None:
        super().__init__(config, c, groups)
        m, n, batches = c.shape
        gate_offsets, has_block_scales = gate_offsets_of(fusion, n), varies_along_k(scales)
        self.epilogue_op = EpilogueOp(gate_offsets, None if has_block_scales else scales, fusion)
        if config.divides_k and self.is_grouped:
            raise ValueError("a grouped GEMM can't be split along K")
        if config.has_second_kernel:
            # The first kernel is a plain GEMM into the workspace; the second does the rest.
            n, gate_offsets, fusion = b.shape[0], (0,), None

        # A fusion sees each column once, and a block of scales begins at a tile's own edge.
        shifts = not has_block_scales and fusion is None
        step = max(GROUP_COLUMNS, CHUNK_BYTES // c.element_type.bytes)  # TMA stores whole chunks.
        columns = Axis(n, config.tile_n // len(gate_offsets), shifts, step)
        if scales and has_block_scales:
            sizes = config.smem_rows, config.tile_n
            self.block_scales = BlockScaleLoader(
                scales, *sizes, gate_offsets, groups.offsets is not None
            )
        promotes = has_block_scales or (is_fp8(a.element_type) and not config.fast_accumulation)

        acc_dtype = acc_dtype_of(a.element_type)
        if config.has_second_kernel:
            self.epilogue = SplitKEpilogue(workspace, acc_dtype, (m, n, batches), split_k)
        elif config.cluster_split_k:
            self.epilogue = self._cluster_epilogue(columns, acc_dtype, split_k)
        else:
            can_defer = not (promotes or transposes(a))  # Those mainloops need the registers.
            spare = _registers_to_defer_in(config, fusion, groups) if can_defer else 0
            self.epilogue = self._subtile_epilogue(columns, spare)

        self.stages, self.buffers = _divide_smem(config, self.epilogue, self.block_scales)
        is_gated = len(gate_offsets) > 1
        self.cluster = config.cluster_m, config.cluster_n, split_k if config.cluster_split_k else 1
        self.multicast_layout = _multicast_layout(*self.cluster)
        self.a, self.b = _loaders(
            config, a, b, self.stages, is_gated, self.multicast_layout[3], groups, convolution
        )
        self.stage_bytes = self.a.stage_bytes + self.b.stage_bytes
        if self.block_scales:
            self.block_scales.set_stages(self.stages)
            self.stage_bytes += self.block_scales.tma_bytes
        if not (self.is_grouped or convolution):
            # An operand is read once if one cluster spans the other.
            spans = n <= columns.tile * config.cluster_n, m <= config.tile_m * config.cluster_m
            for loader, is_spanned in zip((self.a, self.b), spans):
                loader.evict_first_if(is_spanned & (batches == 1))

        self.mainloop = self._mainloop(promotes, transposes(a))
        self.k_tiles = Int32(self.a.k_tiles)
        if self.is_grouped:
            self.scheduler = grouped_scheduler(config, groups, a, m, columns)
        else:
            self.scheduler = _scheduler(config, c, columns, self.k_tiles, split_k, max_clusters)
        if isinstance(self.scheduler, StreamKScheduler):
            holders = config.cluster_size, config.tile_warps, config.acc_regs
            self.fixup = StreamKFixup(workspace, self.scheduler, *holders)

    def _cluster_epilogue(
        self, columns: Axis, acc_dtype: type[Numeric], split_k: Index
    ) -> ClusterSplitKEpilogue:
        config = self.config
        return ClusterSplitKEpilogue(
            self.result,
            (config.tile_m, columns.tile),
            self.epilogue_op,
            acc_dtype,
            split_k,
            config.tile_warps,
            in_stages=config.receives_in_stages,
        )

    def _subtile_epilogue(self, columns: Axis, spare_registers: int) -> SubtileEpilogue:
        return SubtileEpilogue(
            self.result,
            columns,
            self.epilogue_op,
            is_grouped=self.groups.of_rows is not None,
            warps=4 * self.config.warpgroups,
            rows=self.config.rows,
            is_hidden=self.config.ping_pong,
            spare_registers=spare_registers,
        )

    def _mainloop(self, promotes: bool, transposes_a: bool) -> Mainloop:
        config, a, b, scales = self.config, self.a, self.b, self.block_scales
        if promotes and not config.can_promote:
            raise ValueError(f"{config} leaves no registers to promote FP8 accumulators in")
        if self.is_grouped:
            return grouped_mainloop(config, self.groups, a, b, promotes, scales)
        if promotes:
            return PromotingMainloop(a, b, config.rows, scales, config.defers_promotion)
        if transposes_a:
            return TransposingMainloop(a, b, config.rows)
        return WgmmaMainloop(a, b, config.rows)


def _multicast_layout(cluster_m: int, cluster_n: int, depth: Index) -> tuple[int, int, int, int]:
    """Return the pipelines' `cta_layout_vmnk`. A depth that varies is given as its greatest."""
    if cluster_m * cluster_n == 1:
        return 1, 1, 1, 1
    most = depth if isinstance(depth, int) else MAX_CLUSTER_SIZE // (cluster_m * cluster_n)
    return 1, cluster_m, cluster_n, most


def _registers_to_defer_in(config: Sm90Config, fusion: Fusion | None, groups: Groups) -> int:
    if config.stream_k:
        return 0  # The fixup's loads need them.
    if config.ping_pong or config.acc_regs <= FEW_ACC_REGS:
        return 0  # Their stores are hidden, or fit the buffers.
    taken = _REGS_FOR_A_GATHER * _gathers(groups)
    if fusion is not None:
        taken += _REGS_FOR_A_FUSION + fusion.extra_registers
    return max(config.spare_registers - max(taken, 0 if groups.is_dense else _REGS_FOR_GROUPS), 0)


def _gathers(groups: Groups) -> int:
    return sum(indices is not None for indices in (groups.a_indices, groups.b_indices))


def _divide_smem(
    config: Sm90Config, epilogue: Epilogue, block_scales: BlockScaleLoader | None
) -> tuple[int, int]:
    """Return the stages of operands, and the epilogue's buffers for each warp."""
    room = utils.get_smem_capacity_in_bytes("sm_90") - BARRIER_BYTES
    if isinstance(epilogue, ClusterSplitKEpilogue):
        room -= epilogue.own_bytes
    stage = (config.smem_rows + config.tile_n) * SWIZZLE_BYTES
    stage += block_scales.stage_bytes if block_scales else 0
    buffer, subtiles = epilogue.bytes_per_buffer, epilogue.subtiles
    fewest = min(subtiles, 2) if (room - 2 * buffer) // stage >= _ENOUGH_STAGES else 1
    stages = config.stages or min((room - fewest * buffer) // stage, MAX_STAGES)
    return stages, max(min((room - stages * stage) // max(buffer, 1), subtiles), 1)


def _loaders(
    config: Sm90Config,
    a: cute.Tensor,
    b: cute.Tensor,
    stages: int,
    is_gated: bool,
    cluster_depth: int,
    groups: Groups,
    convolution: Convolution | None,
) -> tuple[Loader, Loader]:
    tile_k, cluster = tile_k_of(a.element_type), config.cluster[:2]
    shared = Staging(0, tile_k, stages, cluster, cluster_depth=cluster_depth)
    of_a = shared._replace(rows=config.tile_m, multicast_mode=1, min_rows=config.smem_rows)
    of_b = shared._replace(rows=config.tile_n, multicast_mode=0, is_gated=is_gated)
    if not groups.is_dense:
        return grouped_loaders(groups, a, b, of_a, of_b)
    if convolution is None:
        return TmaLoader(a, of_a), TmaLoader(b, of_b)
    return Im2colLoader(a, of_a, convolution, b.shape[1:-1]), FilterLoader(b, of_b)


def _scheduler(
    config: Sm90Config,
    c: cute.Tensor,
    columns: Axis,
    k_tiles: Int32,
    split_k: Index,
    max_clusters: Int32,
) -> TileScheduler:
    m, _, batches = c.shape
    sizes = Axis(m, config.tile_m, shifts=True), columns, batches, k_tiles
    order: dict[str, Any] = {
        "cluster": config.cluster[:2],
        "swizzle_size": config.swizzle_size,
        "raster_along_m": config.raster_along_m,
    }
    if config.stream_k:
        return StreamKScheduler(*sizes, clusters=max_clusters, **order)
    if config.cluster_split_k:
        return ClusterSplitKScheduler(*sizes, split_k=split_k, **order)
    return DenseTileScheduler(*sizes, split_k=split_k, **order)
