"""A multistage GEMM for sm_80 and later, in which every warp loads, multiplies and stores."""

from __future__ import annotations

from warploom import Float32, Int32, cute, utils

from ...common.convolution import Convolution
from ...common.dependent_launch import follow_previous_kernel, has_pdl
from ...common.epilogue.op import EpilogueOp, gate_offsets_of
from ...common.epilogue.split_k import SplitKEpilogue, reduce_split_k
from ...common.groups import NO_GROUPS, Groups
from ...common.offsets import row_count
from ...common.scales import Scale, Scales, varies_along_k
from ...common.tensors import acc_dtype_of, divisor_of
from ...common.tile_scheduler import SingleTileScheduler, WorkTile
from ...common.unused_rows import finish_groups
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

#: The scales of A and of B that a loader applies, as it widens a narrow input.
_NarrowScales = tuple[Scale | None, Scale | None]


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
        groups: Groups = NO_GROUPS,
        fusion: Fusion | None = None,
        workspace: cute.Tensor | None = None,
        convolution: Convolution | None = None,
    ) -> None:
        """Launch a CTA for each tile."""
        check_operands(a, b, c, scales, groups, fusion, convolution)
        (m, columns, batches), config = c.shape, self.config
        if fusion is not None and fusion.quantized:
            wanted = BLOCK_COLUMNS * (2 if fusion.program.is_gated else 1)
            if config.tile_n != wanted:
                raise ValueError(f"this epilogue needs tiles of {wanted} columns")
        narrow_scales: _NarrowScales = None, None
        if scales is not None and (a.element_type, b.element_type) in MIXED_DTYPES:
            narrow_scales, scales = scales, None
        partials, own_scales, own_fusion = None, scales, fusion
        if config.split_k > 1:
            if not groups.is_dense or varies_along_k(scales):
                raise ValueError("a GEMM with groups or block scales can't be split along K")
            acc_dtype = acc_dtype_of(mma_dtype(a.element_type, b.element_type))
            partials = SplitKEpilogue(workspace, acc_dtype, (m, b.shape[0], batches), self._split_k)
            own_scales, own_fusion = None, None  # The second kernel applies them.
        halves = halves_of(own_fusion, b.shape[0])
        tile_parts = 2 if halves else 1
        sources = _sources(a, b, groups, convolution, varies_along_k(scales))
        n = b.shape[0] // tile_parts
        row_divisors = (
            divisor_of(a.shape[0]) if groups.of_rows is None else 1,
            divisor_of(halves.offset if halves else n),
        )
        loaders = _loaders(config, sources, narrow_scales, row_divisors, halves)
        acc = WarpAccumulator(*loaders, config.warp_tile, halves, own_scales)
        tiling = config.tile_m, config.tile_n // tile_parts, config.swizzle_size
        scheduler = SingleTileScheduler((m, n, batches * self._split_k), *tiling, groups.offsets)
        is_plain = groups.is_dense and not (own_scales or own_fusion or convolution)
        if scheduler.ctas > 0:
            parts = sources, Mainloop(*loaders, acc), scheduler, groups.row_counts
            self.gemm(*parts, c, own_fusion, partials, tile_parts).launch(
                grid=scheduler.ctas,
                block=config.threads,
                stream=stream,
                min_blocks_per_mp=_ctas_per_sm(config, sources, loaders, c, own_fusion, is_plain),
                preferred_smem_carveout=-1,  # The driver's choice, which lets more CTAs fit.
                use_pdl=has_pdl(),
            )
            if partials is not None:
                op = EpilogueOp(gate_offsets_of(fusion, columns), scales, fusion)
                reduce_split_k(partials, c, op, stream)
        finish_groups(groups, a, b, c, stream, scales)
        if fusion is not None:
            fusion.finish(stream)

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
        tile_parts: int,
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
        _start_tile(self.config, mainloop, tile, tile_parts)
        mainloop.run(first, count, sources[0].k)
        if partials is None:
            mainloop.acc.store(c, fusion, (self.config.warps_m, self.config.warps_n))
        else:
            mainloop.acc.store_partials(partials)


def _start_tile(config: Sm80Config, mainloop: Mainloop, tile: WorkTile, tile_parts: int) -> None:
    """Allocate the stages, and give each warp its part of a tile, the same in each gate half."""
    (load_a, load_b), acc = mainloop.loaders, mainloop.acc
    allocator = utils.SmemAllocator()
    smem_a = load_a.start(allocator, tile.row, tile.row_limit, tile.batch)
    smem_b = load_b.start(allocator, tile.column, tile.column_limit, tile.batch)
    warp_n, warp_m = divmod(cute.arch.warp_idx(), config.warps_m)
    rows, width = config.warp_tile[0], config.warp_tile[1] // tile_parts
    columns = cute.make_layout((width, tile_parts), stride=(1, config.tile_n // tile_parts))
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


def _loaders(
    config: Sm80Config,
    sources: tuple[Source, Source],
    scales: _NarrowScales,
    row_divisors: tuple[int, int],
    halves: Halves | None,
) -> tuple[StageLoader, StageLoader]:
    def loader(at: int, rows: int, halves: Halves | None) -> StageLoader:
        source = sources[at]
        dtype = mma_dtype(source.dtype, sources[1 - at].dtype)
        tiling = rows, config.stages, config.threads, row_divisors[at], halves
        if source.dtype is dtype:
            return CpAsyncLoader(source, *tiling)
        return WideningLoader(source, scales[at], dtype, *tiling)

    return loader(0, config.tile_m, None), loader(1, config.tile_n, halves)


def _ctas_per_sm(
    config: Sm80Config,
    sources: tuple[Source, Source],
    loaders: tuple[StageLoader, StageLoader],
    c: cute.Tensor,
    fusion: Fusion | None,
    is_plain: bool,
) -> int:
    """Several CTAs on an SM hide each other's waits, but only the plainest fit its registers."""
    are_matrices = all(type(x) is Matrices and x.has_unit_stride for x in sources)
    program = None if fusion is None else fusion.program
    if sources[0].dtype is Float32 and are_matrices and is_light_epilogue(program):
        return config.fma_ctas_per_sm
    is_light = is_plain and loaders[0].dtype.width == 16 and c.element_type.width < 32
    is_light &= all(x.mode == ALONG_K for x in sources) and all(x.is_light for x in loaders)
    has_room = 2 * config.shared_bytes <= utils.get_smem_capacity_in_bytes()
    return 2 if is_light and has_room else 1
