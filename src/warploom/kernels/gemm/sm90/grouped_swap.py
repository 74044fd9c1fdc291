"""The parts of a Hopper GEMM with groups of rows and `swap_ab`.

A WGMMA has 64 rows, but its columns come in steps of 8. So here a group's rows are its columns, it
is only as wide as the tile needs, and a group is divided evenly over its tiles. Only the
accumulators are transposed: the loaders and the `WorkTile`s see the problem as it was given.
"""

from __future__ import annotations

from warploom import Boolean, Int32, cute, utils
from warploom.cute.nvgpu import warpgroup

from ...common.epilogue.op import EpilogueOp
from ...common.epilogue.transposed import TransposedEpilogue
from ...common.groups import Groups
from ...common.tensors import SWIZZLE_BYTES, Index, tile_k_of
from ...common.tile_scheduler import Axis, WorkTile
from ...common.tma_load import Staging
from ..interfaces import Loader
from .config import MAX_STAGES, Sm90Config
from .grouped_mainloop import issue_steps
from .grouped_parts import grouped_loaders, row_scheduler, swapped_heights
from .mainloop import WgmmaMainloop
from .parts import BARRIER_BYTES, Parts

_REGS_FOR_GROUPS = 16


class SwappedMainloop(WgmmaMainloop):
    """Accumulates the transpose of a tile, by WGMMAs of the least of `widths` that has its rows."""

    def __init__(self, a: Loader, b: Loader, columns: int, widths: list[int]) -> None:
        super().__init__(b, a, columns)
        self._mmas = {width: self._make_mma(width) for width in widths}

    def start(self, row_block: Index) -> None:
        super().start(row_block)
        self._width = Int32(self._columns)

    def begin(self, tile: WorkTile | None = None) -> None:
        if tile is not None:
            self._width = tile.row_limit - tile.row

    def multiply(self, stage: Int32, is_first: Boolean) -> None:
        """Start the WGMMAs of a stage, and wait for those of the stage before."""
        self._issue_one_of(list(self._mmas), stage, is_first)
        warpgroup.wait_group(self.mmas_in_flight)

    @cute.jit
    def _issue_one_of(self, widths: list[int], stage: Int32, is_first: Boolean) -> None:
        middle = len(widths) // 2
        if middle == 0:
            self._issue_narrow(widths[0], stage, is_first)
        elif self._width > widths[middle - 1]:
            self._issue_one_of(widths[middle:], stage, is_first)
        else:
            self._issue_one_of(widths[:middle], stage, is_first)

    def _issue_narrow(self, width: int, stage: Int32, is_first: Boolean) -> None:
        mma, rows = self._mmas[width], cute.composition(self._loaders[1].smem, (width, None, None))
        b = mma.make_fragment_B(mma.get_slice(0).partition_B(rows))[None, None, None, stage]
        acc = cute.composition(self.acc, (width // 2, None, None))
        a = self._a[None, None, None, stage]
        issue_steps(mma, acc, a, b, accumulates=~is_first)


class SwappedGroupedParts(Parts):
    """What such a kernel is made of. It has no scales and no fusion."""

    def __init__(
        self, config: Sm90Config, a: cute.Tensor, b: cute.Tensor, c: cute.Tensor, groups: Groups
    ) -> None:
        if groups.k_offsets is not None or config.divides_k:
            raise ValueError("groups can't be swapped if K is in groups, or is split")
        if config.warpgroups != 2 or config.ping_pong or config.tile_n % 16:
            raise ValueError(
                "swapped groups need two cooperating warpgroups and a multiple of 16 columns, "
                f"unlike {config}"
            )
        if a.element_type.width != 16:
            raise TypeError(f"swapped groups have 16-bit operands, not {a.element_type}")
        super().__init__(config, c, groups)
        self.epilogue_op = EpilogueOp((0,), None, None)
        rows, columns = config.tile_n, Axis(c.shape[1], config.tile_m, shifts=True)
        spare = config.spare_registers - _REGS_FOR_GROUPS
        self.epilogue = TransposedEpilogue(c, rows, config.rows, config.warpgroups, spare)

        self.buffers = 2
        room = utils.get_smem_capacity_in_bytes("sm_90") - BARRIER_BYTES
        room -= self.buffers * self.epilogue.bytes_per_buffer
        stage = (rows + columns.tile) * SWIZZLE_BYTES
        self.stages = config.stages or min(room // stage, MAX_STAGES)
        cluster = config.unswapped_cluster
        self.cluster, self.multicast_layout = (*cluster, 1), (1, *cluster, 1)
        of_b = Staging(columns.tile, tile_k_of(a.element_type), self.stages, cluster)
        of_a = of_b._replace(rows=rows, multicast_mode=1)
        self.a, self.b = grouped_loaders(groups, a, b, of_a, of_b)
        self.stage_bytes = self.a.stage_bytes + self.b.stage_bytes
        self.k_tiles = Int32(self.a.k_tiles)

        self.mainloop = SwappedMainloop(self.a, self.b, config.rows, swapped_heights(config))
        self.scheduler = row_scheduler(config, groups, c.shape[0], columns, self.k_tiles)
