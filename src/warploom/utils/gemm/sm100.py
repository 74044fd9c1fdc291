"""The epilogues of a persistent Blackwell GEMM: from TMEM to C, by TMA or directly.

`gemm_kernel` is any object with the attributes `cta_tile_shape_mnk`, `use_2cta_instrs`,
`acc_dtype`, `c_dtype` and `c_layout`; and for TMA, `epilogue_warp_id` (the four warps),
`epilog_sync_bar_id` and `num_c_stage`. The accumulator is (V, M, N, stage), and C is
`partition_C` of all its tiles, (V, M, N, tiles in M, tiles in N, L).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ... import pipeline
from ...cute import arch
from ...cute.algorithm import autovec_copy, copy
from ...cute.atom import CopyAtom
from ...cute.nvgpu import cpasync, tcgen05
from ...cute.tensor import Tensor, make_rmem_tensor
from ...cute.tiled_copy import TiledCopy, make_tiled_copy_D
from ...frontend.control.branches import only_if
from ...frontend.user_op import public_op
from ...isa.tcgen05 import ThreadSyncFence
from ...layout import Layout, concat, flat_divide, group_modes, rank, size
from ..blackwell_helpers import get_smem_store_op, get_tmem_load_op

__all__ = [
    "epilogue",
    "epilogue_smem_copy_and_partition",
    "epilogue_tma_store",
    "epilogue_tmem_copy_and_partition",
    "transform_partitioned_tensor_layout",
]


@public_op
def transform_partitioned_tensor_layout(tensor: Tensor) -> Tensor:
    """View ((one MMA's M, N), MMAs in M, MMAs in N, ...) as a matrix (M, N, ...)."""
    layout = tensor.layout
    matrix = [concat(layout[0][mode], layout[1 + mode]) for mode in (0, 1)]
    rest = [layout[mode] for mode in range(3, rank(layout))]
    viewed: Tensor = tensor.with_layout(concat(*matrix, *rest))
    return viewed


@public_op
def epilogue_tmem_copy_and_partition(
    gemm_kernel: Any, tidx: Any, tAcc: Tensor, tCgC: Tensor, epi_tile: Any, use_2cta_instrs: bool
) -> tuple[TiledCopy, Tensor, Tensor]:
    """Return the tiled TMEM load of an accumulator, the thread's source, and its registers.

    `tAcc` is (M, N, stage). The source is (V, M, N, subtiles in M, subtiles in N, stage), and the
    registers hold one subtile.
    """
    kernel = gemm_kernel
    types = kernel.c_layout, kernel.c_dtype, kernel.acc_dtype
    atom = get_tmem_load_op(kernel.cta_tile_shape_mnk, *types, epi_tile, use_2cta_instrs)
    subtiles = flat_divide(tAcc, epi_tile)
    load = tcgen05.make_tmem_copy(atom, subtiles[None, None, 0, 0, 0])
    mine = load.get_slice(tidx)
    shape = mine.partition_D(flat_divide(tCgC, epi_tile)).shape[:3]
    return load, mine.partition_S(subtiles), make_rmem_tensor(shape, kernel.acc_dtype)


@public_op
def epilogue_smem_copy_and_partition(
    gemm_kernel: Any, tiled_copy_t2r: TiledCopy, tTR_rC: Tensor, tidx: Any, sC: Tensor
) -> tuple[TiledCopy, Tensor, Tensor]:
    """Return the tiled store to `sC` that suits a TMEM load, and the thread's source and target."""
    kernel = gemm_kernel
    atom = get_smem_store_op(kernel.c_layout, kernel.c_dtype, kernel.acc_dtype, tiled_copy_t2r)
    store = make_tiled_copy_D(atom, tiled_copy_t2r)
    return store, store.retile(tTR_rC), store.get_slice(tidx).partition_D(sC)


class _Accumulator:
    """One thread's share of a finished accumulator stage, and its tile of C."""

    def __init__(
        self, kernel: Any, thread: Any, staged: Tensor, c: Tensor, epi_tile: Any, tile: Any
    ) -> None:
        staged, c = map(transform_partitioned_tensor_layout, (staged, c))
        self.load, self._shares, self.registers = epilogue_tmem_copy_and_partition(
            kernel, thread, staged, c, epi_tile, kernel.use_2cta_instrs
        )
        self.targets = flat_divide(c[(None, None, *tile)], epi_tile)

    def wait(self, acc_pipeline: Any, state: pipeline.PipelineState) -> Tensor:
        """Return the share (V, M, N, subtile), once the MMAs are done."""
        acc_pipeline.consumer_wait(state)
        ThreadSyncFence("after")()
        share: Tensor = group_modes(self._shares[None, None, None, None, None, state.index], 3)
        return share


def _release(acc_pipeline: Any, state: pipeline.PipelineState) -> None:
    """Give the stage back to the MMA, with one arrival for the warp."""
    ThreadSyncFence("before")()
    arch.sync_warp()
    with only_if(arch.elect_sync()):
        acc_pipeline.consumer_release(state)
    state.advance()


@public_op
def epilogue(
    gemm_kernel: Any,
    epi_tidx: Any,
    tCtAcc_base: Tensor,
    tCgC_base: Tensor,
    epi_tile: Any,
    epilogue_op: Callable[[Any], Any],
    mma_tile_coord_mnl: Any,
    acc_consumer_state: pipeline.PipelineState,
    acc_pipeline: Any,
) -> pipeline.PipelineState:
    """Wait for an accumulator, convert it, apply `epilogue_op`, and store it from registers.

    The whole tile must lie inside C. Each warp arrives once to release the stage, and the state
    is returned advanced.
    """
    acc = _Accumulator(gemm_kernel, epi_tidx, tCtAcc_base, tCgC_base, epi_tile, mma_tile_coord_mnl)
    # One instruction at a time, since a subtile may be more than the registers hold.
    targets = group_modes(acc.load.get_slice(epi_tidx).partition_D(acc.targets), 1)
    sources = group_modes(acc.wait(acc_pipeline, acc_consumer_state), 1)
    loaded = acc.registers[None, 0, 0]
    results = make_rmem_tensor(loaded.shape, gemm_kernel.c_dtype)
    for part in range(size(sources, 1)):
        copy(acc.load, sources[None, part], loaded)
        if part == size(sources, 1) - 1:
            _release(acc_pipeline, acc_consumer_state)
        results.store(epilogue_op(loaded.load().to(gemm_kernel.c_dtype)))
        autovec_copy(results, targets[None, part])
    return acc_consumer_state


@public_op
def epilogue_tma_store(
    gemm_kernel: Any,
    epi_tidx: Any,
    warp_idx: Any,
    tma_atom_c: CopyAtom,
    tCtAcc_base: Tensor,
    sC: Tensor,
    tCgC_base: Tensor,
    epi_tile: Any,
    num_tiles_executed: Any,
    epilogue_op: Callable[[Any], Any],
    mma_tile_coord_mnl: Any,
    acc_consumer_state: pipeline.PipelineState,
    acc_pipeline: Any,
    c_pipeline: pipeline.PipelineTmaStore,
) -> pipeline.PipelineState:
    """Run `epilogue` through the shared stages `sC` and TMA stores, which drop what is outside C.

    `num_tiles_executed` must grow by one with each call, so that the stages are used in turn.
    """
    kernel = gemm_kernel
    acc = _Accumulator(kernel, epi_tidx, tCtAcc_base, tCgC_base, epi_tile, mma_tile_coord_mnl)
    results = make_rmem_tensor(acc.registers.shape, kernel.c_dtype)
    store, held, staged = epilogue_smem_copy_and_partition(kernel, acc.load, results, epi_tidx, sC)
    subtiles = group_modes(group_modes(acc.targets, 2), 0, 2)
    boxes, targets = cpasync.tma_partition(
        tma_atom_c, 0, Layout(1), group_modes(sC, 0, 2), subtiles
    )
    warps = kernel.epilogue_warp_id
    barrier = pipeline.NamedBarrier(kernel.epilog_sync_bar_id, arch.WARP_SIZE * len(warps))
    sources = acc.wait(acc_pipeline, acc_consumer_state)
    count = size(sources, 3)
    for subtile in range(count):
        copy(acc.load, sources[None, None, None, subtile], acc.registers)
        if subtile == count - 1:
            _release(acc_pipeline, acc_consumer_state)
        results.store(epilogue_op(acc.registers.load().to(kernel.c_dtype)))
        stage = (num_tiles_executed * count + subtile) % kernel.num_c_stage
        copy(store, held, staged[None, None, None, stage])
        arch.fence_view_async_shared()
        barrier.arrive_and_wait()
        with only_if(warp_idx == warps[0]):
            copy(tma_atom_c, boxes[None, stage], targets[None, subtile])
            c_pipeline.producer_commit()
            c_pipeline.producer_acquire()
        barrier.arrive_and_wait()
    return acc_consumer_state
