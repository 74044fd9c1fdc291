"""Takes a warpgroup's sums from its registers to global memory."""

from __future__ import annotations

import warploom
from warploom import Float32, Int32, cute, pipeline, utils
from warploom.cute.nvgpu import OperandMajorMode, cpasync
from warploom.utils import hopper_helpers

from .config import CONSUMERS, MMA_ROWS, WARPGROUP_THREADS

_PIECE = (MMA_ROWS, 64)
_BUFFERS = 2


class TmaEpilogue:
    """Rounds the sums and stores them by TMA, which drops what lies past the edges.

    Each warpgroup fills one buffer with a piece of its tile while the other buffer drains. Make
    the epilogue on the host, and call `start` in the kernel.
    """

    def __init__(self, result: cute.Tensor) -> None:
        self._dtype = dtype = result.element_type
        order = utils.LayoutEnum.from_tensor(result)
        self._buffers = hopper_helpers.make_smem_layout_epi(
            dtype, order, _PIECE, _BUFFERS * CONSUMERS
        )
        self._store, self._result = cpasync.make_tiled_tma_atom(
            cpasync.CopyBulkTensorTileS2GOp(),
            result,
            cute.slice_(self._buffers, (None, None, 0)),
            _PIECE,
        )
        # Every WGMMA spreads its sums over the threads alike, so any one of this shape will do.
        k_major = OperandMajorMode.K
        mma = hopper_helpers.make_trivial_tiled_mma(
            warploom.Float16, warploom.Float16, k_major, k_major, Float32, (1, 1, 1), _PIECE
        )
        self._spread = cute.make_tiled_copy_C(
            hopper_helpers.get_smem_store_op(order, dtype, Float32), mma
        )

    @staticmethod
    def shared_bytes(dtype: type[warploom.Numeric]) -> int:
        """The shared memory that an epilogue takes."""
        return int(cute.size(_PIECE)) * _BUFFERS * CONSUMERS * dtype.bytes

    def prefetch(self) -> None:
        """Fetch the tensor map ahead of the first store."""
        cpasync.prefetch_descriptor(self._store)

    def start(self, allocator: utils.SmemAllocator, group: Int32) -> None:
        """Allocate the buffers. This thread is in consumer warpgroup number `group`."""
        staging = allocator.allocate_tensor(
            self._dtype, self._buffers.outer, 1024, self._buffers.inner
        )
        thread = cute.arch.thread_idx()[0] % WARPGROUP_THREADS
        self._own_values = self._spread.get_slice(thread).partition_D(staging)
        self._staged, self._pieces = cpasync.tma_partition(
            self._store,
            0,
            cute.make_layout(1),
            cute.group_modes(staging, 0, 2),
            cute.zipped_divide(self._result, _PIECE),
        )
        self._first_buffer = group * _BUFFERS
        self._is_storer = cute.arch.make_warp_uniform(cute.arch.warp_idx()) % 4 == 0
        self._barrier = pipeline.NamedBarrier(barrier_id=group + 1, num_threads=WARPGROUP_THREADS)
        self._drain = pipeline.PipelineTmaStore.create(num_stages=_BUFFERS)
        self._turn = 0

    @cute.jit
    def store(self, sums: cute.Tensor, row: Int32, column: Int32) -> None:
        """Store the sums, which are tile (`row`, `column`) of the result in tiles of their size."""
        per_thread = cute.size(_PIECE) // WARPGROUP_THREADS
        across, down = cute.size(sums, mode=[0]) // per_thread, cute.size(sums, mode=[1])
        pieces = cute.make_tensor(sums.iterator, (per_thread, across, down))
        for m in warploom.range_constexpr(down):
            for n in warploom.range_constexpr(across):
                self._store_piece(pieces[None, n, m], (row * down + m, column * across + n))

    @cute.jit
    def _store_piece(self, sums: cute.Tensor, place: tuple[Int32, Int32]) -> None:
        buffer = self._first_buffer + self._turn
        self._turn = (self._turn + 1) % _BUFFERS
        target = self._own_values[None, None, None, buffer]
        rounded = cute.make_rmem_tensor(target.shape, self._dtype)
        rounded.store(sums.load())
        if self._is_storer:
            self._drain.producer_acquire()
        self._barrier.arrive_and_wait()
        cute.copy(self._spread, rounded, target)
        cute.arch.fence_view_async_shared()
        self._barrier.arrive_and_wait()
        if self._is_storer:
            cute.copy(self._store, self._staged[None, buffer], self._pieces[None, place])
            self._drain.producer_commit()

    @cute.jit
    def finish(self) -> None:
        """Wait until the buffers have been read, since they go away with the block."""
        if self._is_storer:
            self._drain.producer_tail()
