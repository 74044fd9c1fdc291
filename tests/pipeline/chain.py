"""The work of a small Blackwell GEMM that needs every kind of pipeline, without its barriers.

TMA loads B. Threads write A to shared memory, and tcgen05 copies it on to tensor memory. The MMA
reads both, and threads store its sums. Blocks along M share B by multicast.
"""

import numpy as np

from warploom import Float16, Float32, Int32, Uint16, Uint32, Uint64, cute, ir, utils
from warploom.experimental import cuda
from warploom.isa.bulk_copy import TensorLoad
from warploom.isa.tcgen05 import CopyToTmem, Umma
from warploom.isa.tensor_memory import AllocateTmem, FreeTmem, LoadTmem, RelinquishTmem, WaitTmem

ROWS, COLUMNS, DEPTH = 128, 32, 16  # Of a block's tile, in one step.
STAGES, STEPS, ACCUM = 2, 3, 2
LOADER, WRITER, COPIER, MULTIPLIER, ASKER = range(4, 9)  # The warps after those that store.
A_COLUMNS, TMEM_COLUMNS = DEPTH // 2, 128
ROW_BYTES = 2 * DEPTH
WHOLE_SM = 200_000  # Bytes of shared memory: few blocks are resident, and tiles are left to fetch.


class Chain:
    """`cluster` is (v, m, n). Tiles come from cluster launch control if it `fetches`."""

    def __init__(self, a, b, c, cluster, fetches):
        self.a, self.c, self.fetches = a, c, fetches
        self.pair, self.m, self.n = cluster
        self.vmnk, self.shape = (*cluster, 1), (self.pair * self.m, self.n, 1)
        self.b_rows = COLUMNS // self.pair
        self.stage_bytes = COLUMNS * ROW_BYTES
        self.b = cuda.create_tensor_map_tiled_from_view(
            b,
            (self.b_rows // self.m, DEPTH),
            stride_order=(1, 0),
            swizzle=cuda.TensorMapSwizzle.s32b,
        )
        tiles = c.shape[0] // ROWS, c.shape[1] // COLUMNS, 1
        if fetches:
            self.params = utils.ClcDynamicPersistentTileSchedulerParams(tiles, self.shape)
            self.grid = self.params.get_grid_shape()
        else:
            self.params = utils.PersistentTileSchedulerParams(tiles, self.shape)
            self.grid = self.params.get_grid_shape(1)

    @cute.jit
    def allocate(self):
        """Every thread calls this."""
        self.a_stages = cute.arch.alloc_smem(Float16, STAGES * ROWS * DEPTH, 256)
        self.b_stages = cute.arch.alloc_smem(Float16, STAGES * self.b_rows * DEPTH, 256)
        self.answers = cute.arch.alloc_smem(Int32, 4 * STAGES, 16)
        self.tmem_word = cute.arch.alloc_smem(Uint32, 1)
        self.meet()
        if cute.arch.warp_idx() == 0:
            AllocateTmem(self.pair)(self.tmem_word.address.ir, TMEM_COLUMNS)
            RelinquishTmem(self.pair)()
        cute.arch.sync_threads()

    def meet(self):
        """Only pairs meet in the cluster, so that the pipelines must keep other blocks alive."""
        if self.pair == 2:
            cute.arch.cluster_arrive()
            cute.arch.cluster_wait()
        else:
            cute.arch.sync_threads()

    @cute.jit
    def free(self):
        self.meet()
        if cute.arch.warp_idx() == 0:
            FreeTmem(self.pair)(self.tmem_word.load().ir, TMEM_COLUMNS)

    @property
    def leads(self):
        return cute.arch.block_idx_in_cluster() % self.pair == 0

    @cute.jit
    def load(self, tile, step, stage, barrier):
        rank, rows = cute.arch.block_idx_in_cluster(), self.b_rows // self.m
        half, part = rank % self.pair, rank // self.pair % self.m
        target = self.b_stages + (stage * self.b_rows + part * rows) * DEPTH
        row = tile[1] * COLUMNS + half * self.b_rows + part * rows
        sharers = sum(1 << self.pair * at for at in range(self.m)) << rank - part * self.pair
        leaders = barrier.address & Uint32(0xFEFFFFFF if self.pair == 2 else 0xFFFFFFFF)
        operands = (
            target.address,
            self.b.get_ptr().address,
            Int32(step * DEPTH),
            Int32(row),
            leaders,
        )
        with cute.arch.elect_one():
            TensorLoad(2, multicast=True, cta_group=self.pair)(
                *[operand.ir for operand in operands], Uint16(sharers).ir
            )

    @cute.jit
    def write(self, tile, step, stage):
        """Core matrices of 8 rows by 16 bytes lie along K, and then along M."""
        layout = cute.make_layout(((8, ROWS // 8), (8, 2)), stride=((8, 128), (1, 64)))
        target = cute.make_tensor(self.a_stages + stage * ROWS * DEPTH, layout)
        source = cute.local_tile(self.a, (ROWS, DEPTH), (tile[0], step))
        for row in range(cute.arch.lane_idx(), ROWS, 32):
            cute.autovec_copy(source[row, None], target[row, None])
        cute.arch.fence_view_async_shared()

    @cute.jit
    def copy(self, source, stage):
        matrix = self._a_in_smem(source)
        if self.leads:
            with cute.arch.elect_one():
                CopyToTmem("128x256b", self.pair)(self._a_at(stage), matrix)

    @cute.jit
    def multiply(self, step, a_stage, b_stage, stage, is_copied=True):
        a = self._a_at(a_stage) if is_copied else self._a_in_smem(a_stage)
        b = descriptor(self.b_stages + b_stage * self.b_rows * DEPTH, swizzle=6)
        shape = 1 << 4 | COLUMNS // 8 << 17 | self.pair * ROWS // 16 << 24
        sums = self.tmem_word.load() + Uint32(stage * COLUMNS)
        if self.leads:
            with cute.arch.elect_one():
                mma = Umma("f16", self.pair, a_in_tmem=is_copied)
                mma(sums.ir, a, b, shape, (Int32(step) > 0).ir)

    def store(self, tile, stage):
        thread = cute.arch.thread_idx()[0]
        address = self.tmem_word.load() + Uint32((thread // 32 * 32 << 16) + stage * COLUMNS)
        sums = LoadTmem("32x32b", COLUMNS, type=ir.F32)(address.ir)
        WaitTmem("ld")()
        for column, value in enumerate(sums):
            self.c[tile[0] * ROWS + thread, tile[1] * COLUMNS + column] = Float32.wrap(value)

    def _a_in_smem(self, stage):
        return descriptor(self.a_stages + stage * ROWS * DEPTH, swizzle=0)

    def _a_at(self, stage):
        return (self.tmem_word.load() + Uint32(ACCUM * COLUMNS + stage * A_COLUMNS)).ir


def descriptor(pointer, swizzle):
    fields = 128 // 16 << 16 | 256 // 16 << 32 | 1 << 46 | swizzle << 61
    return (Uint64(pointer.address % (1 << 18) // 16) | Uint64(fields)).ir


def check(device, kernel, cluster, fetches):
    """Run a kernel that takes a `Chain`, on more clusters of tiles than the simulator holds."""

    @cute.jit
    def launch(a, b, c):
        chain = Chain(a, b, c, cluster, fetches)
        kernel(chain).launch(
            grid=chain.grid, block=32 * (ASKER + fetches), cluster=chain.shape, smem=WHOLE_SM
        )

    random, (pair, m, n) = np.random.default_rng(0), cluster
    rows, columns = ROWS * pair * m, COLUMNS * n * (3 if pair * m * n > 1 else 6)
    a, b = (random.integers(-3, 4, (n, STEPS * DEPTH)).astype(np.float16) for n in (rows, columns))
    c = np.zeros((rows, columns), np.float32)
    compiled = device.run(launch, a, b, c)
    np.testing.assert_array_equal(c, a.astype(np.float64) @ b.T)
    return compiled.kernels[0].ptx
