"""The ways from a warp's values to the result in global memory."""

from __future__ import annotations

from typing import Any

import warploom
from warploom import Float16, Float32, Int32, cute, pipeline, utils
from warploom.cute.nvgpu import OperandMajorMode, cpasync
from warploom.utils import hopper_helpers

from .config import MMA_ROWS, WARPGROUP_THREADS
from .fragments import has_aligned_runs, own_columns, own_rows, pairs_are_aligned

_BUFFERS = 2
_WARPGROUPS = 2
_TMA_CHUNK_BYTES = 16


@cute.jit
def store_directly(
    matrix: cute.Tensor, values: cute.TensorSSA, row: Int32, column: Int32, row_limit: Int32
) -> None:
    """Store a warp's 16 rows from its registers, but for what lies past the edges."""
    step = 2 if pairs_are_aligned(matrix) else 1
    columns = own_columns(cute.assume(column, 8), 8 * values.shape[2])
    for down, own_row in enumerate(own_rows(row)):
        if own_row < row_limit:
            for across, pair in enumerate(columns):
                for side in warploom.range_constexpr(0, 2, step):
                    target = cute.make_tensor(
                        matrix.iterator + matrix.layout((own_row, pair + side)), step
                    )
                    run = values[None, down, across].elements[side : side + step]
                    if pair + side < matrix.shape[1]:
                        target.store(cute.TensorSSA(run, step, values.dtype))


class TmaStore:
    """Stores pieces of 64 rows by TMA, which drops what lies past the edges. Make it on the host.

    Each warpgroup fills one buffer while the other drains.
    """

    def __init__(self, result: cute.Tensor, columns: int) -> None:
        self._dtype = dtype = result.element_type
        self._piece = piece = (MMA_ROWS, columns)
        order = utils.LayoutEnum.from_tensor(result)
        count = _BUFFERS * _WARPGROUPS
        self.shared_bytes = count * MMA_ROWS * columns * dtype.bytes
        self._buffers = hopper_helpers.make_smem_layout_epi(dtype, order, piece, count)
        self._atom, self._result = cpasync.make_tiled_tma_atom(
            cpasync.CopyBulkTensorTileS2GOp(),
            result,
            cute.slice_(self._buffers, (None, None, 0)),
            piece,
        )
        # Every WGMMA spreads its sums over the threads alike, so any one of this shape will do.
        k_major = OperandMajorMode.K
        mma = hopper_helpers.make_trivial_tiled_mma(
            Float16, Float16, k_major, k_major, Float32, (1, 1, 1), piece
        )
        self._spread = cute.make_tiled_copy_C(
            hopper_helpers.get_smem_store_op(order, dtype, Float32), mma
        )

    @staticmethod
    def can_store(result: cute.Tensor, at_any_row: bool) -> bool:
        """Whether TMA can write a result. It writes whole chunks, which must be aligned."""
        modes = (1,) if at_any_row else (1, 0)
        return any(has_aligned_runs(result, mode, _TMA_CHUNK_BYTES) for mode in modes)

    def prefetch(self) -> None:
        """Fetch the tensor map ahead of the first store."""
        cpasync.prefetch_descriptor(self._atom)

    def start(self, allocator: utils.SmemAllocator, group: Int32) -> None:
        """Allocate the buffers. This thread is in multiplying warpgroup number `group`."""
        staging = allocator.allocate_tensor(
            self._dtype, self._buffers.outer, 1024, self._buffers.inner
        )
        thread = cute.arch.thread_idx()[0] % WARPGROUP_THREADS
        self._staging, self._own_values = (
            staging,
            self._spread.get_slice(thread).partition_D(staging),
        )
        self._first_buffer, self._turn = group * _BUFFERS, 0
        self._is_storer = cute.arch.make_warp_uniform(cute.arch.warp_idx()) % 4 == 0
        self._barrier = pipeline.NamedBarrier(barrier_id=group + 1, num_threads=WARPGROUP_THREADS)

    @cute.jit
    def store(self, values: cute.TensorSSA, row: Int32, column: Int32, layer: Any) -> None:
        """Store the piece that begins at `row` and `column`. A whole warpgroup calls this."""
        buffer = self._first_buffer + self._turn
        self._turn = (self._turn + 1) % _BUFFERS
        target = self._own_values[None, None, None, buffer]
        rounded = cute.make_rmem_tensor(target.shape, self._dtype)
        rounded.store(values)
        cute.copy(self._spread, rounded, target)
        cute.arch.fence_view_async_shared()
        if self._is_storer:  # Past the barrier, the other buffer is known to be free too.
            cute.arch.cp_async_bulk_wait_group(_BUFFERS - 2, read=True)
        self._barrier.arrive_and_wait()
        if self._is_storer:
            rest = cute.domain_offset((row, column), self._result[None, None, layer])
            sources, targets = cpasync.tma_partition(
                self._atom,
                0,
                cute.make_layout(1),
                cute.group_modes(self._staging, 0, 2),
                cute.zipped_divide(rest, self._piece),
            )
            cute.copy(self._atom, sources[None, buffer], targets[None, (0, 0)])
            cute.arch.cp_async_bulk_commit_group()

    @cute.jit
    def finish(self) -> None:
        """Wait until the buffers have been read, since they go away with the block."""
        if self._is_storer:
            cute.arch.cp_async_bulk_wait_group(0, read=True)
