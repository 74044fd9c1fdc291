"""What the tasks of the backward kernel share: the host's parts, the tile and shared memory."""

from __future__ import annotations

from typing import NamedTuple

from warploom import Float32, cute, utils
from warploom.experimental import task_scheduling as ts
from warploom.utils import hopper_helpers

from ...common.fragments import WARP_ROWS
from ..tiles import TileLoader, TileStore
from .functions import KeyRules
from .gemms import Buffers
from .scheduler import KeyScheduler, KeyTile, Step
from .splits import Partials
from .workspace import Record, Records


class Parts:
    """What the host prepares for the kernel. `inputs` are Q, K, V and dO."""

    def __init__(
        self,
        scheduler: KeyScheduler,
        rules: KeyRules,
        records: Records,
        scale: Float32,
        is_deterministic: bool,
        inputs: tuple[cute.Tensor, ...],
        outputs: tuple[cute.Tensor, cute.Tensor] | Partials,
    ) -> None:
        config, (q, k, v, d_out) = scheduler.config, inputs
        self.config, self.scheduler, self.rules, self.records = config, scheduler, rules, records
        self.scale, self.is_deterministic, self.dtype = scale, is_deterministic, q.element_type
        self.q, self.d_out = (TileLoader(x, config.tile_m, config.stages) for x in (q, d_out))
        self.k = TileLoader(k, config.tile_n, 1, config.dq_tile[1])
        self.v = TileLoader(v, config.tile_n, 1)
        self.partials = outputs if isinstance(outputs, Partials) else None
        whole = () if isinstance(outputs, Partials) else outputs
        self.stores = [TileStore(x, config.tile_n // WARP_ROWS, config.head_size) for x in whole]

    def allocate(self) -> Buffers:
        """Allocate the CTA's shared memory."""
        config, allocator = self.config, utils.SmemAllocator()
        for loader in (self.q, self.k, self.v, self.d_out):
            loader.start(allocator)
        tile, stages = (config.tile_n, None, config.tile_m), 2 if config.splits_keys else 1
        layout = hopper_helpers.make_smem_layout_a(
            utils.LayoutEnum.ROW_MAJOR, tile, self.dtype, stages
        )
        ds = allocator.allocate_tensor(self.dtype, layout.outer, 1024, layout.inner)

        def floats(*shape: int) -> cute.Tensor:
            return allocator.allocate_tensor(Float32, cute.make_layout(shape), 128)

        inputs = self.q.smem, self.k.smem, self.v.smem, self.d_out.smem
        dq = floats(config.tile_m * config.head_size)
        statistics = floats(self.records.statistics_words, config.stages)
        scores = None if config.splits_keys else floats(config.tile_m * config.tile_n)
        return Buffers(*inputs, ds, dq, statistics, scores)


class Cta(NamedTuple):
    """What all tasks of a CTA know."""

    parts: Parts
    tile: KeyTile
    smem: Buffers

    def step(self, info: ts.StageInfo) -> Step:
        """Return the step that a task is at."""
        return self.parts.scheduler.step_at(self.tile, info.loop_offset)

    def record(self, step: Step) -> Record:
        """Return the workspace of a step's queries."""
        return self.parts.records.at(step.head, self.tile.first_slot + step.block)
