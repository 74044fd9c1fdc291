"""A multistage GEMM for sm_80 and later, in which every warp loads, multiplies and stores."""

from __future__ import annotations

from warploom import Float32, Int32, Numeric, cute, utils

from ...common.convolution import Convolution
from ...common.dependent_launch import follow_previous_kernel, has_pdl
from ...common.epilogue.op import EpilogueOp, gate_offsets_of
from ...common.epilogue.split_k import SplitKEpilogue, reduce_split_k
from ...common.groups import Groups, groups_of
from ...common.offsets import finish_groups, row_count
from ...common.scales import Scale, Scales, varies_along_k
from ...common.tensors import divisor_of
from ...common.tile_scheduler import SingleTileScheduler, WorkTile
from ...fusion import Fusion
from ...fusion.program import BLOCK_COLUMNS
from ..dtypes import MIXED_DTYPES, mma_dtype
from ..interfaces import SplitKGemm
from ..operands import check_operands
from .accumulator import WarpAccumulator
from .config import Sm80Config, is_light_epilogue
from .groups import matrix_sources
from .halves import Halves, halves_of
from .loader import CpAsyncLoader, StageLoader
from .mainloop import Mainloop
from .sources import ALONG_K, Filters, Matrices, Source, Windows
from .widening_loader import WideningLoader


class Sm80Gemm(SplitKGemm):
    """A `Gemm` for operands of any strides. Each tile, or part of its K, has its own CTA.

    `mma.DTYPES` and `MIXED_DTYPES` list the types. Loads are as wide as the tensors' types promise
    that their addresses, strides and contiguous extents allow.
    """

    def __init__(self, config: Sm80Config | None = None) -> None:
        self.config = config or Sm80Config()
        self._split_k = self.config.split_k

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
        (m, columns, batches), partials = c.shape, None
        of_narrow: tuple[Scale | None, Scale | None] = None, None  # Its loader applies the scale.
        if scales is not None and (a.element_type, b.element_type) in MIXED_DTYPES:
            of_narrow, scales = scales, None
        dtypes = (
            mma_dtype(a.element_type, b.element_type),
            mma_dtype(b.element_type, a.element_type),
        )
        inner = scales, fusion  # What the first kernel applies.
        if config.split_k > 1:
            if not groups.is_dense or varies_along_k(scales):
                raise ValueError("a GEMM with groups or block scales can't be split along K")
            acc_dtype = Float32 if dtypes[0].is_float else Int32
            partials = SplitKEpilogue(workspace, acc_dtype, (m, b.shape[0], batches), self._split_k)
            inner = None, None
        if fusion is not None and fusion.quantized:
            wanted = BLOCK_COLUMNS * (2 if fusion.program.is_gated else 1)
            if config.tile_n != wanted:
                raise ValueError(f"this epilogue needs tiles of {wanted} columns")
        of_product = halves_of(inner[1], b.shape[0])
        halves = 2 if of_product else 1
        of_a, of_b = _sources(a, b, groups, convolution, varies_along_k(scales))
        n = b.shape[0] // halves
        has_ragged_rows = groups.offsets is not None or groups.row_counts is not None
        a_divisor = 1 if has_ragged_rows else divisor_of(a.shape[0])
        load_a = self._loader(of_a, of_narrow[0], dtypes[0], config.tile_m, a_divisor, None)
        b_divisor = divisor_of(of_product.offset if of_product else n)
        load_b = self._loader(of_b, of_narrow[1], dtypes[1], config.tile_n, b_divisor, of_product)
        acc = WarpAccumulator(load_a, load_b, config.warp_tile, of_product, inner[0])
        mainloop = Mainloop(load_a, load_b, acc)
        tiling = config.tile_m, config.tile_n // halves, config.swizzle_size
        scheduler = SingleTileScheduler((m, n, batches * self._split_k), *tiling, groups.offsets)
        # Two CTAs on an SM hide each other's waits, but only the plainest fit its registers.
        is_plain = groups.is_dense and not (any(inner) or convolution)
        is_light = is_plain and dtypes[0].width == 16 and of_a.mode == of_b.mode == ALONG_K
        is_light &= c.element_type.width < 32 and load_a.is_light and load_b.is_light
        has_room = 2 * config.shared_bytes <= utils.get_smem_capacity_in_bytes()
        ctas_per_sm = 2 if is_light and has_room else 1
        are_matrices = all(type(x) is Matrices and x.has_unit_stride for x in (of_a, of_b))
        program = None if inner[1] is None else inner[1].program
        if of_a.dtype is Float32 and are_matrices and is_light_epilogue(program):
            ctas_per_sm = config.fma_ctas_per_sm
        if scheduler.ctas > 0:
            parts = (of_a, of_b), mainloop, scheduler, groups.row_counts
            self.gemm(*parts, c, inner[1], partials, halves).launch(
                grid=scheduler.ctas,
                block=config.threads,
                stream=stream,
                min_blocks_per_mp=ctas_per_sm,
                preferred_smem_carveout=-1,  # The driver's choice, which lets more CTAs fit.
                use_pdl=has_pdl(),
            )
            if partials is not None:
                op = EpilogueOp(gate_offsets_of(fusion, columns), scales, fusion)
                reduce_split_k(partials, c, op, stream)
        finish_groups(groups, a, b, c, stream, scales)
        if fusion is not None:
            fusion.finish(stream)

    def _loader(
        self,
        source: Source,
        scale: Scale | None,
        dtype: type[Numeric],
        rows: int,
        row_divisor: int,
        halves: Halves | None,
    ) -> StageLoader:
        tiling = rows, self.config.stages, self.config.threads, row_divisor, halves
        if source.dtype is dtype:
            return CpAsyncLoader(source, *tiling)
        return WideningLoader(source, scale, dtype, *tiling)

    @cute.kernel
    def gemm(
        self,
        sources: tuple[Source, Source],
        mainloop: Mainloop,
        scheduler: SingleTileScheduler,
        row_counts: cute.Tensor | None,
        c: cute.Tensor,
        fusion: Fusion | None,
        partials: SplitKEpilogue | None,
        halves: int,
    ) -> None:
        tile = scheduler.own_tile()
        follow_previous_kernel()
        if row_counts is not None:
            tile = tile._replace(row_limit=row_count(row_counts, tile.batch, tile.row_limit))
        if tile.row >= tile.row_limit:
            return
        for source in sources:
            source.start(tile.batch)
        tile_k = mainloop.loaders[0].tile_k
        first = Int32(sources[0].first_k // tile_k)
        count = cute.ceil_div(sources[0].k, tile_k) - first
        if partials is not None:
            batch, split = divmod(tile.batch, partials.split_k)
            first, end = (index * count // partials.split_k for index in (split, split + 1))
            tile, count = tile._replace(batch=batch, split=split), end - first
        _start_tile(self.config, mainloop, tile, halves)
        mainloop.run(first, count, sources[0].k)
        if partials is None:
            mainloop.acc.store(c, fusion, (self.config.warps_m, self.config.warps_n))
        else:
            mainloop.acc.store_partials(partials)


def _start_tile(
    config: Sm80Config,
    mainloop: Mainloop,
    tile: WorkTile,
    halves: int,
) -> None:
    """Allocate the stages, and give each warp its part of a tile, the same in each gate half."""
    (load_a, load_b), acc = mainloop.loaders, mainloop.acc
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


def _sources(
    a: cute.Tensor,
    b: cute.Tensor,
    groups: Groups,
    convolution: Convolution | None,
    has_blocks: bool,
) -> tuple[Source, Source]:
    if convolution is None:
        return matrix_sources(a, b, groups, has_blocks)
    filters = Filters(b)
    return Windows(a, filters, convolution), filters
