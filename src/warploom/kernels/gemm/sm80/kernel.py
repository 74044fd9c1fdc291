"""A multistage GEMM for sm_80 and later, in which every warp loads, multiplies and stores."""

from __future__ import annotations

import warploom
from warploom import Int32, cute, utils

from ...common.convolution import Convolution
from ...common.epilogue.op import gate_offsets_of
from ...common.groups import Groups, groups_of
from ...common.offsets import finish_groups, row_count
from ...common.scales import Scales
from ...common.tensors import divisor_of
from ...common.tile_scheduler import SingleTileScheduler, WorkTile
from ...fusion import Fusion
from ..operands import check_operands
from .accumulator import WarpAccumulator
from .config import Sm80Config
from .groups import matrix_sources
from .loader import CpAsyncLoader
from .sources import ALONG_K, Filters, Source, Windows


class Sm80Gemm:
    """A `Gemm` for operands of any strides. Each tile has its own CTA, and there is no workspace.

    `mma.DTYPES` lists the types. Loads are as wide as the tensors' types promise that their
    addresses, strides and contiguous extents allow.
    """

    def __init__(self, config: Sm80Config | None = None) -> None:
        self.config = config or Sm80Config()

    @cute.jit
    def __call__(
        self,
        a: cute.Tensor,
        b: cute.Tensor,
        c: cute.Tensor,
        max_clusters: Int32,
        stream: object = None,
        *,
        scales: Scales | None = None,
        offsets: cute.Tensor | None = None,
        groups: Groups | None = None,
        fusion: Fusion | None = None,
        workspace: cute.Tensor | None = None,
        convolution: Convolution | None = None,
    ) -> None:
        """Launch a CTA for each tile."""
        config = self.config
        groups = groups_of(offsets, groups)
        check_operands(a, b, c, scales, groups, fusion, convolution)
        halves = 2 if fusion is not None and fusion.is_gated else 1
        of_a, of_b = _sources(a, b, groups, convolution)
        n, shared = b.shape[0] // halves, (config.stages, config.threads)
        has_ragged_rows = groups.offsets is not None or groups.row_counts is not None
        a_divisor = 1 if has_ragged_rows else divisor_of(a.shape[0])
        load_a = CpAsyncLoader(of_a, config.tile_m, *shared, a_divisor)
        load_b = CpAsyncLoader(
            of_b, config.tile_n, *shared, divisor_of(n), n if halves > 1 else None
        )
        acc = WarpAccumulator(load_a, load_b, config.warp_tile, gate_offsets_of(fusion, n), scales)
        scheduler = SingleTileScheduler(
            c.shape, config.tile_m, config.tile_n // halves, config.swizzle_size, groups.offsets
        )
        # Two CTAs on an SM hide each other's waits, but only the plainest fit its registers.
        is_plain = groups.is_dense and not (fusion or scales or convolution)
        is_light = is_plain and of_a.dtype.width == 16 and of_a.mode == of_b.mode == ALONG_K
        is_light &= c.element_type.width < 32 or of_a.run == of_b.run == 1  # Or sm_100 spills.
        has_room = 2 * config.shared_bytes <= utils.get_smem_capacity_in_bytes()
        if scheduler.ctas > 0:
            parts = (of_a, of_b), load_a, load_b, acc, scheduler
            self.gemm(*parts, groups.row_counts, c, fusion, halves).launch(
                grid=scheduler.ctas,
                block=config.threads,
                stream=stream,
                min_blocks_per_mp=2 if is_light and has_room else 1,
            )
        finish_groups(groups, a, b, c, stream)
        if fusion is not None:
            fusion.finish(stream)

    @cute.kernel
    def gemm(
        self,
        sources: tuple[Source, Source],
        load_a: CpAsyncLoader,
        load_b: CpAsyncLoader,
        acc: WarpAccumulator,
        scheduler: SingleTileScheduler,
        row_counts: cute.Tensor | None,
        c: cute.Tensor,
        fusion: Fusion | None,
        halves: int,
    ) -> None:
        config, tile = self.config, scheduler.own_tile()
        if row_counts is not None:
            tile = tile._replace(row_limit=row_count(row_counts, tile.batch, tile.row_limit))
        if tile.row >= tile.row_limit:
            return
        for source in sources:
            source.start(tile.batch)
        k_tiles = cute.ceil_div(sources[0].k, load_a.tile_k)
        _start_tile(config, load_a, load_b, acc, tile, halves)
        ahead = config.stages - 1
        for k in warploom.range(ahead, unroll=1):
            _load(load_a, load_b, k, k_tiles, k)
        reading, writing = Int32(0), Int32(ahead)
        for k in warploom.range(k_tiles, unroll=1):
            cute.arch.cp_async_wait_group(ahead - 1)
            cute.arch.sync_threads()  # This stage is full, and all have left the one before.
            _load(load_a, load_b, k + ahead, k_tiles, writing)
            acc.add_stage(reading, k)
            reading, writing = Int32(0) if reading == ahead else reading + 1, reading
        acc.store(c, fusion)


def _start_tile(
    config: Sm80Config,
    load_a: CpAsyncLoader,
    load_b: CpAsyncLoader,
    acc: WarpAccumulator,
    tile: WorkTile,
    halves: int,
) -> None:
    """Allocate the stages, and give each warp its part of a tile, the same in each gate half."""
    allocator = utils.SmemAllocator()
    smem_a = load_a.start(allocator, tile.row, tile.row_limit, tile.batch)
    smem_b = load_b.start(allocator, tile.column, tile.column_limit, tile.batch)
    warp_n, warp_m = divmod(cute.arch.warp_idx(), config.warps_m)
    rows, width = config.warp_tile[0], config.warp_tile[1] // halves
    columns = cute.make_layout((width, halves), stride=(1, config.tile_n // halves))
    acc.start(
        cute.logical_divide(smem_a, (rows, None, None))[(None, warp_m), None, None],
        cute.logical_divide(smem_b, (columns, None, None))[(None, warp_n), None, None],
        tile._replace(row=tile.row + warp_m * rows, column=tile.column + warp_n * width),
    )


@cute.jit
def _load(
    load_a: CpAsyncLoader, load_b: CpAsyncLoader, k: Int32, k_tiles: Int32, stage: Int32
) -> None:
    if k < k_tiles:
        load_a.load(k, stage)
        load_b.load(k, stage)
    cute.arch.cp_async_commit_group()  # Even an empty group, so that waits count stages.


def _sources(
    a: cute.Tensor, b: cute.Tensor, groups: Groups, convolution: Convolution | None
) -> tuple[Source, Source]:
    if convolution is None:
        return matrix_sources(a, b, groups)
    filters = Filters(b)
    return Windows(a, filters, convolution), filters
