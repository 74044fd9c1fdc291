"""What a GEMM kernel is, and what its parts must do to replace one another.

A part lives in two phases. It is made in host code, where it builds layouts and tensor maps. In
the kernel, `start` comes first, and gives it shared memory or registers; then the other methods
may be called.
"""

from __future__ import annotations

from copy import copy
from typing import Protocol, Self

from warploom import Boolean, Int32, Numeric, cute, utils

from ..common.convolution import Convolution
from ..common.groups import NO_GROUPS, Groups
from ..common.placement import Placement
from ..common.scales import Scales
from ..common.tensors import Index
from ..common.tile_scheduler import Grid, WorkTile
from ..fusion import Fusion


class Gemm(Protocol):
    """C = A Bᵀ, for A of shape (M, K, L), B (N, K, L) and C (M, N, L).

    An operand with a static L of 1 is broadcast.
    """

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
        """Launch it. A persistent kernel runs at most `max_clusters` clusters.

        `groups` divides the rows or K into groups, or masks rows, and may gather operands.
        `fusion` is an epilogue; a gated one gives C half of B's rows as columns. Split-K needs a
        `workspace`. With a `convolution`, A is (images, *spatial, C) and B is
        (filters, *window, C).
        """


class SplitKGemm:
    """The base of a `Gemm` whose number of splits is its config's, or a run-time value."""

    _split_k: Index

    def with_split_k(self, split_k: Int32) -> Self:
        """Return this GEMM with a run-time number of splits, if its config splits K at all."""
        twin = copy(self)
        twin._split_k = split_k
        return twin


class Loader(Protocol):
    """Fills the stages of one operand asynchronously, for a warp-specialised kernel."""

    dtype: type[Numeric]
    order: utils.LayoutEnum
    is_k_major: bool
    rows: int  # Of a stage.
    tile_k: int
    k_tiles: Index
    stage_bytes: int  # What one `load` of every CTA that shares a tile adds to a barrier.
    smem: cute.Tensor  # (rows, K, stage), once started.

    def evict_first_if(self, is_read_once: Boolean) -> None:
        """Say in host code whether the operand is read only once."""

    def prefetch_descriptor(self) -> None:
        """Fetch any tensor map ahead of the first load."""

    def start(self, allocator: utils.SmemAllocator) -> None:
        """Allocate `smem`."""

    def prefetch_to_l2(self, row: Int32, k: Int32, batch: Int32) -> None:
        """Start to bring into L2 what `load` will read. A whole warp calls this."""

    def begin(self, tile: WorkTile) -> None:
        """Get ready for a tile's first stage. Groups along K and gathers need this."""

    def load(self, row: Int32, k: Int32, batch: Int32, stage: Int32, barrier: cute.Pointer) -> None:
        """Start the copy of K tile `k` from `row` on, counted at `barrier`. A warp calls this."""


class Mainloop(Protocol):
    """Accumulates a warpgroup's rows of a tile in registers, a stage at a time."""

    acc: cute.Tensor  # Once started.
    mmas_in_flight: int  # A stage is free only after so many more calls of `multiply`.

    def start(self, row_block: Index) -> None:
        """Take the warpgroup's rows of each tile, and allocate `acc`."""

    def begin(self, tile: WorkTile | None = None) -> None:
        """Get ready for a tile's first stage. Given the tile, it may skip what no group has."""

    def multiply(self, stage: Int32, is_first: Boolean) -> None:
        """Add the product of a stage to `acc`."""

    def finish(self) -> None:
        """Wait until `acc` is complete."""


class TileScheduler(Protocol):
    """Gives each CTA of a persistent kernel its `WorkTile`s."""

    placement: Placement

    def grid(self, max_clusters: Int32) -> Grid:
        """Return the launch's grid, in host code."""

    def start(self) -> Self:
        """Go to this CTA's first tile. Each task calls this."""

    def get_current_work(self) -> utils.WorkTileInfo:
        """Return the present tile as `tile_idx`, and whether there is one."""

    def advance_to_next_work(self) -> None:
        """Go to this CTA's next tile."""


class Epilogue(Protocol):
    """Stores accumulators that are in registers, in the layout of `fragments`."""

    subtiles: int  # That a warp stores of each tile.
    bytes_per_buffer: int  # The shared memory for a subtile of the inputs and one of an output.

    def prefetch_descriptor(self) -> None:
        """Fetch any tensor maps ahead of the first store."""

    def start(self, allocator: utils.SmemAllocator, buffers: int, own_warp: Int32) -> None:
        """Allocate `buffers` for each epilogue warp, of which this is number `own_warp`."""

    def begin(self, tile: WorkTile, first_row: Index) -> None:
        """Start to load what `store` will read for a tile. This is optional, as is that `store`."""

    def store(self, acc: cute.Tensor, tile: WorkTile, first_row: Index) -> None:
        """Store a warpgroup's accumulators, which hold the tile's rows from `first_row` on."""

    def store_deferred(self) -> None:
        """Do a little of what `store` has left for later. The mainloop calls this."""

    def finish(self) -> None:
        """Complete every store, before the CTA exits."""
