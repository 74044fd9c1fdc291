"""The tensor cores' product, a stage at a time, and its way out of tensor memory."""

from __future__ import annotations

from typing import Any

from warploom import Float32, Int32, cute
from warploom.cute.nvgpu import tcgen05
from warploom.experimental.primitives import Tcgen05Fence, tcgen05_fence
from warploom.utils import blackwell_helpers, blockscaled_layout

from ..fragments import GROUP_COLUMNS, ROWS
from .config import TILE_M, BlackwellConfig
from .loader import OperandLoader, ScaleLoader, cta_group, depth_of
from .scaling import CHUNK_BLOCKS, CHUNK_ROWS

_COLUMNS = cute.arch.get_max_tmem_alloc_cols("sm_100")
_LOADED_GROUPS = 8
_CHUNK_COLUMNS = 4


def _scale_columns(rows: int, factors: int) -> int:
    return rows // CHUNK_ROWS * (factors // CHUNK_BLOCKS) * _CHUNK_COLUMNS


def max_scaled_stages(tile_n: int, factors: int) -> int:
    """Return how many stages of `factors` scales to a row fit in TMEM beside the accumulators."""
    accumulators = 2 if 2 * tile_n < _COLUMNS else 1
    return (_COLUMNS - accumulators * tile_n) // _scale_columns(TILE_M + tile_n, factors)


class UmmaMultiplier:
    """Sums the products of stages in tensor memory. Make it on the host.

    There are two `accumulators` if they fit, so that one is filled while the other is drained.
    """

    def __init__(self, a: OperandLoader, b: OperandLoader, config: BlackwellConfig) -> None:
        self._a_loader, self._b_loader, self._config = a, b, config
        self._tile = TILE_M * config.mma_blocks, config.tile_n, depth_of(a.dtype)
        self.dtype = Float32 if a.dtype.is_float else Int32
        self._mma = self._make_mma((a.dtype, b.dtype, a.major, b.major))
        spare = self._scale_columns()
        self.accumulators = min((_COLUMNS - spare) // config.tile_n, 2)
        if self.accumulators < 1:
            raise ValueError(f"tensor memory has no room for the scales of each stage of {config}")
        self.columns = 1 << (self.accumulators * config.tile_n + spare - 1).bit_length()

    def _make_mma(self, operands: tuple[Any, ...]) -> cute.TiledMma:
        group = cta_group(self._config)
        return blackwell_helpers.make_trivial_tiled_mma(
            *operands, self.dtype, group, self._tile[:2]
        )

    def _scale_columns(self) -> int:
        return 0

    def start(self, memory: cute.Pointer) -> None:
        """Take the rings, and `columns` of tensor memory."""
        mma, k = self._mma, self._mma.shape_mnk[2]
        a, b = (loader.stages() for loader in (self._a_loader, self._b_loader))
        self._a = mma.make_fragment_A(cute.tiled_divide(a, (cute.size(a, mode=[0]), k)))
        self._b = mma.make_fragment_B(cute.tiled_divide(b, (cute.size(b, mode=[0]), k)))
        shape = cute.append(mma.partition_shape_C(self._tile[:2]), self.accumulators)
        self._sums = cute.make_tensor(memory, mma.make_fragment_C(shape).layout)

    def multiply(self, stage: Int32, accumulator: Int32, is_first: Any) -> None:
        """Add the product of a stage to an accumulator. A warp of the leading block calls this."""
        mma, sums = self._mma.with_(), self._sums[None, None, None, accumulator]
        mma.set(tcgen05.Field.ACCUMULATE, ~is_first)
        tcgen05_fence(Tcgen05Fence.AFTER_THREAD_SYNC)
        cute.gemm(mma, sums, *self._operands(stage), sums)

    def _operands(self, stage: Int32) -> tuple[Any, Any]:
        return self._a[None, None, None, stage], self._b[None, None, None, stage]

    def drain(self, accumulator: Int32, band: Int32) -> cute.Tensor:
        """Return the tile's 16 rows of number `band` in registers, where a WGMMA would leave them.

        Warp w reaches only the bands 2 (w % 4) and the one after it.
        """
        tile = self._sums[(None, None), 0, 0, accumulator]
        halves = cute.composition(tile, (cute.make_layout((ROWS, 2, 4)), None))
        rows = cute.group_modes(halves[(None, band % 2, None), None], 0, 2)
        load = tcgen05.Ld16x256bOp(tcgen05.Repetition(_LOADED_GROUPS))
        copy = tcgen05.make_tmem_copy(cute.make_copy_atom(load, self.dtype), rows)
        share = copy.get_slice(band // 2 * 32 + cute.arch.lane_idx())
        sums = cute.make_rmem_tensor(((2, 2, self._config.tile_n // GROUP_COLUMNS), 1), self.dtype)
        shape = share.partition_D(cute.make_identity_tensor(rows.shape)).shape
        tcgen05_fence(Tcgen05Fence.AFTER_THREAD_SYNC)
        cute.copy(copy, share.partition_S(rows), cute.make_tensor(sums.iterator, shape))
        tcgen05_fence(Tcgen05Fence.BEFORE_THREAD_SYNC)
        return sums


class BlockScaledMultiplier(UmmaMultiplier):
    """Has the tensor cores apply block scales, which go to tensor memory ahead of each stage.

    Each stage has its own columns for them. PTX orders a copy before a later MMA, but not an MMA
    before a later copy; a stage is full again only once its last MMAs have completed.
    """

    def __init__(
        self,
        a: OperandLoader,
        b: OperandLoader,
        config: BlackwellConfig,
        scales: tuple[ScaleLoader, ...],
        stages: int,
    ) -> None:
        self._scales, self._length, self._stages = scales, scales[0].length, stages
        super().__init__(a, b, config)

    def _make_mma(self, operands: tuple[Any, ...]) -> cute.TiledMma:
        return blackwell_helpers.make_blockscaled_trivial_tiled_mma(
            *operands, self._scales[0].dtype, self._length, cta_group(self._config), self._tile[:2]
        )

    def _columns_of(self, rows: int) -> int:
        return _scale_columns(rows, self._tile[2] // self._length)

    def _scale_columns(self) -> int:
        return self._stages * self._columns_of(TILE_M + self._config.tile_n)

    def start(self, memory: cute.Pointer) -> None:
        super().start(memory)
        form, first = (self._mma, self._tile, self._length), self.accumulators * self._tile[1]
        layouts = blockscaled_layout
        sides = (
            (layouts.make_smem_layout_sfa, layouts.make_tmem_layout_sfa, first),
            (
                layouts.make_smem_layout_sfb,
                layouts.make_tmem_layout_sfb,
                first + self._columns_of(TILE_M),
            ),
        )
        self._factors, self._memory = [], memory
        for loader, (in_shared, in_tensor_memory, column) in zip(self._scales, sides):
            ring = in_shared(*form, cute.size(self._a, mode=[3]))
            held = in_tensor_memory(*form, cute.slice_(ring, (None, None, None, 0)))
            start = cute.recast_ptr(loader.slots.iterator, dtype=loader.dtype)
            self._factors.append((cute.make_tensor(start, ring), column, held))

    def _operands(self, stage: Int32) -> tuple[Any, Any]:
        first = self._memory + stage * self._columns_of(TILE_M + self._config.tile_n)
        in_tmem = []
        for ring, column, layout in self._factors:
            start = cute.recast_ptr(first + column, dtype=ring.element_type)
            in_tmem.append(cute.make_tensor(start, layout))
            self._copy(cute.filter_zeros(ring), cute.filter_zeros(in_tmem[-1]), stage)
        a, b = super()._operands(stage)
        return [a, in_tmem[0]], [b, in_tmem[1]]

    def _copy(self, ring: cute.Tensor, held: cute.Tensor, stage: Int32) -> None:
        op = tcgen05.Cp4x32x128bOp(cta_group(self._config))
        copy = tcgen05.make_s2t_copy(cute.make_copy_atom(op, held.element_type), held)
        share = copy.get_slice(0)
        sources = tcgen05.get_s2t_smem_desc_tensor(copy, share.partition_S(ring))
        cute.copy(copy, sources[None, None, None, None, stage], share.partition_D(held))
