"""Step 4: a TMA pipeline, which sums the columns of a matrix.

Hopper's tensor memory accelerator (TMA) copies a whole tile to shared memory while the threads do
something else. One warp, the producer, keeps the stages full, and the others consume them.
A pipeline has two barriers for each stage: one says that it is full, and one that it is free.
"""

import numpy as np
from placement import on_device

import warploom
from warploom import Float32, cute, pipeline, utils
from warploom.cute.nvgpu import cpasync
from warploom.pipeline import Agent, CooperativeGroup, PipelineUserType

ROWS, COLUMNS, STAGES = 16, 128, 3
CONSUMER_WARPS = COLUMNS // 32  # One thread for each column.


@cute.kernel
def sum_kernel(tma: cute.CopyAtom, matrix: cute.Tensor, smem_layout, sums: cute.Tensor):
    thread, cta = cute.arch.thread_idx()[0], cute.arch.block_idx()[0]
    smem = utils.SmemAllocator().allocate_tensor(Float32, smem_layout, byte_alignment=128)
    stages = pipeline.PipelineTmaAsync.create(
        num_stages=STAGES,
        producer_group=CooperativeGroup(Agent.Thread),
        consumer_group=CooperativeGroup(Agent.Warp, CONSUMER_WARPS),
        tx_count=ROWS * COLUMNS * 4,  # A stage is full when this many bytes have landed.
    )
    tiles = cute.local_tile(matrix, (ROWS, COLUMNS), (None, cta))  # (ROWS, COLUMNS, tile)
    count = cute.size(tiles, mode=[2])

    if cute.arch.warp_idx() == CONSUMER_WARPS:
        # TMA wants both tensors as (tile, which). No other CTA shares these copies.
        targets, sources = cpasync.tma_partition(
            tma, 0, cute.make_layout(1), cute.group_modes(smem, 0, 2), cute.group_modes(tiles, 0, 2)
        )
        state = pipeline.make_pipeline_state(PipelineUserType.Producer, STAGES)
        for tile in range(count):  # `range` is a run-time loop.
            stages.producer_acquire(state)  # Wait until the stage is free.
            full = stages.producer_get_barrier(state)
            cute.copy(tma, sources[None, tile], targets[None, state.index], tma_bar_ptr=full)
            state.advance()
    else:
        total = Float32(0)
        state = pipeline.make_pipeline_state(PipelineUserType.Consumer, STAGES)
        for _ in range(count):
            stages.consumer_wait(state)  # Wait until the stage is full.
            for row in warploom.range_constexpr(ROWS):
                total += smem[row, thread, state.index]
            stages.consumer_release(state)
            state.advance()
        # TMA reads zeros beyond the matrix, so only this store has to mind the edge.
        if (column := cta * COLUMNS + thread) < cute.size(sums):
            sums[column] = total


@cute.jit
def sum_columns(matrix: cute.Tensor, sums: cute.Tensor):
    smem_layout = cute.make_ordered_layout((ROWS, COLUMNS, STAGES), order=(1, 0, 2))
    # The host describes the matrix to TMA. In return the kernel gets a tensor of coordinates,
    # which it cuts into tiles as if it were the matrix.
    tma, coordinates = cpasync.make_tiled_tma_atom(
        cpasync.CopyBulkTensorTileG2SOp(), matrix, smem_layout, (ROWS, COLUMNS)
    )
    sum_kernel(tma, coordinates, smem_layout, sums).launch(
        grid=cute.ceil_div(cute.size(sums), COLUMNS), block=32 * (CONSUMER_WARPS + 1)
    )


def main():
    matrix = np.random.default_rng(0).integers(-9, 10, (150, 300)).astype(np.float32)
    sums = np.zeros(300, np.float32)
    with on_device(matrix, sums, needs_hopper=True) as tensors:
        sum_columns(*tensors)
    np.testing.assert_array_equal(sums, matrix.sum(axis=0))
    print("The columns' sums are right.")


if __name__ == "__main__":
    main()
