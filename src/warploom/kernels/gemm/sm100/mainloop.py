"""The tcgen05 MMAs, a stage at a time, and the loads of their accumulators from TMEM."""

from __future__ import annotations

from warploom import Boolean, Int32, cute
from warploom.cute.nvgpu import tcgen05
from warploom.experimental.primitives import Tcgen05Fence, tcgen05_fence
from warploom.utils import blackwell_helpers
from warploom.utils import blockscaled_layout as layouts

from ...common.fragments import GROUP_COLUMNS, WARP_ROWS
from ...common.tensors import acc_dtype_of
from .block_scales import CHUNK_BLOCKS, CHUNK_ROWS
from .config import TILE_M, Sm100Config
from .groups import AnyOperandLoader
from .loader import ScaleLoader

_TMEM_COLUMNS = cute.arch.get_max_tmem_alloc_cols("sm_100")
_LOADED_GROUPS = 8
_CHUNK_COLUMNS = 4

_Operand = cute.Tensor | list[cute.Tensor]  # With scales, they follow the values.


class UmmaMainloop:
    """Accumulates tiles in TMEM.

    There are two `acc_stages` if they fit, so that one is filled while the other is drained.
    """

    def __init__(
        self, a: AnyOperandLoader, b: AnyOperandLoader, config: Sm100Config, scale_columns: int = 0
    ) -> None:
        self._loaders, self._config = (a, b), config
        self._tile = TILE_M * config.mma_ctas, config.tile_n, a.tile_k
        self.acc_dtype = acc_dtype_of(a.dtype)
        self._mma = self._make_mma(a, b)
        self.acc_stages = min((_TMEM_COLUMNS - scale_columns) // config.tile_n, 2)
        if self.acc_stages < 1:
            raise ValueError(f"TMEM has no room for the scales of each stage of {config}")
        self.tmem_columns = 1 << (self.acc_stages * config.tile_n + scale_columns - 1).bit_length()

    def _make_mma(self, a: AnyOperandLoader, b: AnyOperandLoader) -> cute.TiledMma:
        group, tile = self._config.cta_group, self._tile[:2]
        return blackwell_helpers.make_trivial_tiled_mma(
            a.dtype, b.dtype, a.major, b.major, self.acc_dtype, group, tile
        )

    def start(self, tmem: cute.Pointer) -> None:
        """Take the loaders' stages, and `tmem_columns` of TMEM."""
        mma, k = self._mma, self._mma.shape_mnk[2]
        a, b = (loader.smem() for loader in self._loaders)
        self._a = mma.make_fragment_A(cute.tiled_divide(a, (cute.size(a, mode=[0]), k)))
        self._b = mma.make_fragment_B(cute.tiled_divide(b, (cute.size(b, mode=[0]), k)))
        shape = cute.append(mma.partition_shape_C(self._tile[:2]), self.acc_stages)
        self._acc = cute.make_tensor(tmem, mma.make_fragment_C(shape).layout)

    def multiply(self, stage: Int32, acc_stage: Int32, is_first: Boolean) -> None:
        """Add the product of a stage to an accumulator. A warp of the leader CTA calls this."""
        mma, acc = self._mma.with_(), self._acc[None, None, None, acc_stage]
        mma.set(tcgen05.Field.ACCUMULATE, ~is_first)
        tcgen05_fence(Tcgen05Fence.AFTER_THREAD_SYNC)
        cute.gemm(mma, acc, *self._operands(stage), acc)

    def _operands(self, stage: Int32) -> tuple[_Operand, _Operand]:
        return self._a[None, None, None, stage], self._b[None, None, None, stage]

    def drain(self, acc_stage: Int32, row_block: Int32) -> cute.Tensor:
        """Return block number `row_block` of 16 rows in registers, in the layout of `fragments`.

        Warp w reaches only the blocks 2 (w % 4) and the one after it.
        """
        tile = self._acc[(None, None), 0, 0, acc_stage]
        halves = cute.composition(tile, (cute.make_layout((WARP_ROWS, 2, 4)), None))
        rows = cute.group_modes(halves[(None, row_block % 2, None), None], 0, 2)
        load = tcgen05.Ld16x256bOp(tcgen05.Repetition(_LOADED_GROUPS))
        copy = tcgen05.make_tmem_copy(cute.make_copy_atom(load, self.acc_dtype), rows)
        own = copy.get_slice(row_block // 2 * 32 + cute.arch.lane_idx())
        groups = self._config.tile_n // GROUP_COLUMNS
        acc = cute.make_rmem_tensor(((2, 2, groups), 1), self.acc_dtype)
        shape = own.partition_D(cute.make_identity_tensor(rows.shape)).shape
        tcgen05_fence(Tcgen05Fence.AFTER_THREAD_SYNC)
        cute.copy(copy, own.partition_S(rows), cute.make_tensor(acc.iterator, shape))
        tcgen05_fence(Tcgen05Fence.BEFORE_THREAD_SYNC)
        return acc


def _scale_columns(rows: int, factors: int) -> int:
    """Return the columns of TMEM for `factors` scales of each of some rows."""
    return rows // CHUNK_ROWS * (factors // CHUNK_BLOCKS) * _CHUNK_COLUMNS


def max_scaled_stages(tile_n: int, factors: int) -> int:
    """Return how many stages of `factors` scales to a row fit in TMEM beside the accumulators."""
    acc_stages = 2 if 2 * tile_n < _TMEM_COLUMNS else 1
    return (_TMEM_COLUMNS - acc_stages * tile_n) // _scale_columns(TILE_M + tile_n, factors)


class BlockScaledMainloop(UmmaMainloop):
    """Has the tensor cores apply block scales, which are copied to TMEM ahead of each stage.

    Each stage has its own columns for them. PTX orders a copy before a later MMA, but not an MMA
    before a later copy; a stage is full again only once its last MMAs have completed.
    """

    def __init__(
        self,
        a: AnyOperandLoader,
        b: AnyOperandLoader,
        config: Sm100Config,
        scales: tuple[ScaleLoader, ScaleLoader],
        stages: int,
    ) -> None:
        self._scales, self._block_k, self._stages = scales, scales[0].block_k, stages
        factors = a.tile_k // self._block_k
        self._a_columns = _scale_columns(TILE_M, factors)
        self._stage_columns = _scale_columns(TILE_M + config.tile_n, factors)
        super().__init__(a, b, config, stages * self._stage_columns)

    def _make_mma(self, a: AnyOperandLoader, b: AnyOperandLoader) -> cute.TiledMma:
        operands, group = (a.dtype, b.dtype, a.major, b.major), self._config.cta_group
        return blackwell_helpers.make_blockscaled_trivial_tiled_mma(
            *operands, self._scales[0].dtype, self._block_k, group, self._tile[:2]
        )

    def start(self, tmem: cute.Pointer) -> None:
        super().start(tmem)
        form, first = (self._mma, self._tile, self._block_k), self.acc_stages * self._tile[1]
        sides = (
            (layouts.make_smem_layout_sfa, layouts.make_tmem_layout_sfa, first),
            (layouts.make_smem_layout_sfb, layouts.make_tmem_layout_sfb, first + self._a_columns),
        )
        self._factors, self._tmem = [], tmem
        for loader, (make_smem_layout, make_tmem_layout, column) in zip(self._scales, sides):
            in_smem = make_smem_layout(*form, self._stages)
            in_tmem = make_tmem_layout(*form, cute.slice_(in_smem, (None, None, None, 0)))
            start = cute.recast_ptr(loader.slots.iterator, dtype=loader.dtype)
            self._factors.append((cute.make_tensor(start, in_smem), column, in_tmem))

    def _operands(self, stage: Int32) -> tuple[_Operand, _Operand]:
        first, in_tmem = self._tmem + stage * self._stage_columns, []
        for smem, column, layout in self._factors:
            start = cute.recast_ptr(first + column, dtype=smem.element_type)
            in_tmem.append(cute.make_tensor(start, layout))
            self._copy(cute.filter_zeros(smem), cute.filter_zeros(in_tmem[-1]), stage)
        a, b = self._a[None, None, None, stage], self._b[None, None, None, stage]
        return [a, in_tmem[0]], [b, in_tmem[1]]

    def _copy(self, smem: cute.Tensor, tmem: cute.Tensor, stage: Int32) -> None:
        op = tcgen05.Cp4x32x128bOp(self._config.cta_group)
        copy = tcgen05.make_s2t_copy(cute.make_copy_atom(op, tmem.element_type), tmem)
        own = copy.get_slice(0)
        sources = tcgen05.get_s2t_smem_desc_tensor(copy, own.partition_S(smem))
        cute.copy(copy, sources[None, None, None, None, stage], own.partition_D(tmem))
