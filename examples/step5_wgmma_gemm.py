"""Step 5: a GEMM on Hopper's tensor cores, C = A @ B.T.

This is the last step's pipeline with another consumer. A warpgroup, which is four warps, issues
WGMMAs: they read both operands straight from shared memory, and add their product to an accumulator
in registers. Each CTA computes one tile of C, a stage of K at a time.
"""

import numpy as np
from placement import on_device

import warploom
from warploom import Float16, Float32, cute, pipeline, utils
from warploom.cute.nvgpu import OperandMajorMode, cpasync, warpgroup
from warploom.pipeline import Agent, CooperativeGroup, PipelineUserType
from warploom.utils import hopper_helpers

TILE_M, TILE_N, TILE_K, STAGES = 64, 128, 64, 3
STAGE_BYTES = (TILE_M + TILE_N) * TILE_K * 2
PRODUCER_WARP = 4  # Warps 0 to 3 are the warpgroup.


class Operand:
    """Loads A or B from global memory into the stages of the pipeline."""

    def __init__(self, matrix, rows):
        self.tile = (rows, TILE_K)
        # WGMMA takes only certain swizzled layouts, and TMA can write those.
        kind = warpgroup.SmemLayoutAtomKind.K_SW128
        pattern = warpgroup.make_smem_layout_atom(kind, Float16)
        self.layout = cute.tile_to_shape(pattern, (*self.tile, STAGES))
        self.tma, self.coordinates = cpasync.make_tiled_tma_atom(
            cpasync.CopyBulkTensorTileG2SOp(), matrix, self.layout, self.tile
        )

    def allocate(self):
        self.smem = utils.SmemAllocator().allocate_tensor(
            Float16, self.layout.outer, swizzle=self.layout.inner
        )

    def load(self, row, k, stage, barrier):
        tiles = cute.local_tile(self.coordinates, self.tile, (row, None))
        grouped = [cute.group_modes(tensor, 0, 2) for tensor in (self.smem, tiles)]
        targets, sources = cpasync.tma_partition(self.tma, 0, cute.make_layout(1), *grouped)
        cute.copy(self.tma, sources[None, k], targets[None, stage], tma_bar_ptr=barrier)


class Gemm:
    """The work, without the barriers. It is made on the host, and passed to the kernel.

    Objects and methods cost nothing: they are gone once the kernel has been traced.
    """

    def __init__(self, a, b, c):
        self.a, self.b, self.c = Operand(a, TILE_M), Operand(b, TILE_N), c
        self.k_tiles = cute.ceil_div(a.shape[1], TILE_K)
        k_major = OperandMajorMode.K
        self.mma = hopper_helpers.make_trivial_tiled_mma(
            Float16, Float16, k_major, k_major, Float32, (1, 1, 1), (TILE_M, TILE_N)
        )

    def allocate(self):
        self.a.allocate()
        self.b.allocate()

    def load(self, k, stage, barrier):
        cta_m, cta_n, _ = cute.arch.block_idx()
        self.a.load(cta_m, k, stage, barrier)
        self.b.load(cta_n, k, stage, barrier)

    def start(self):
        self.mine = self.mma.get_slice(cute.arch.thread_idx()[0])
        self.acc = self.mma.make_fragment_C(self.mine.partition_shape_C((TILE_M, TILE_N)))
        self.acc.fill(0)
        self.mma.set(warpgroup.Field.ACCUMULATE, True)

    def multiply(self, stage):
        # These fragments hold no data: they are descriptors, which point into the stage.
        a = self.mma.make_fragment_A(self.mine.partition_A(self.a.smem[None, None, stage]))
        b = self.mma.make_fragment_B(self.mine.partition_B(self.b.smem[None, None, stage]))
        warpgroup.fence()
        cute.gemm(self.mma, self.acc, a, b, self.acc)
        warpgroup.commit_group()
        warpgroup.wait_group(0)  # WGMMAs are asynchronous. Only now is the stage free again.

    @cute.jit  # A helper needs this if it has an `if` or a loop on run-time values.
    def store(self):
        everywhere = cute.make_identity_tensor(self.c.shape)
        tile = cute.local_tile(everywhere, (TILE_M, TILE_N), cute.arch.block_idx()[:2])
        where = self.mine.partition_C(tile)  # The coordinate in C of each element of `acc`.
        for i in warploom.range_constexpr(cute.size(self.acc)):
            if cute.elem_less(where[i], self.c.shape):
                self.c[where[i]] = self.acc[i]


@cute.kernel
def gemm_kernel(gemm: Gemm):
    gemm.allocate()
    stages = pipeline.PipelineTmaAsync.create(
        num_stages=STAGES,
        producer_group=CooperativeGroup(Agent.Thread),
        consumer_group=CooperativeGroup(Agent.Warp, 4),
        tx_count=STAGE_BYTES,
    )
    # make_warp_uniform tells the assembler that no warp is split by this branch.
    if cute.arch.make_warp_uniform(cute.arch.warp_idx()) == PRODUCER_WARP:
        state = pipeline.make_pipeline_state(PipelineUserType.Producer, STAGES)
        for k in range(gemm.k_tiles):
            stages.producer_acquire(state)
            gemm.load(k, state.index, stages.producer_get_barrier(state))
            state.advance()
    else:
        gemm.start()
        state = pipeline.make_pipeline_state(PipelineUserType.Consumer, STAGES)
        for _ in range(gemm.k_tiles):
            stages.consumer_wait(state)
            gemm.multiply(state.index)
            stages.consumer_release(state)
            state.advance()
        gemm.store()


@cute.jit
def launch(kernel: warploom.Constexpr, a: cute.Tensor, b: cute.Tensor, c: cute.Tensor):
    grid = cute.ceil_div(c.shape, (TILE_M, TILE_N))
    kernel(Gemm(a, b, c)).launch(grid=grid, block=32 * (PRODUCER_WARP + 1))


def check(kernel):
    m, n, k = 100, 200, 328  # No tile divides them. TMA needs rows of a multiple of 16 bytes.
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, (rows, k)).astype(np.float16) for rows in (m, n))
    c = np.zeros((m, n), np.float32)
    with on_device(a, b, c, needs_hopper=True) as tensors:
        launch(kernel, *tensors)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.T.astype(np.float32))
    print("The product is right.")


if __name__ == "__main__":
    check(gemm_kernel)
