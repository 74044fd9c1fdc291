"""The epilogues, and with them the helpers' choices of piece, load and store."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from one_block import shared_tensor
from one_tile import ONE, TWO, K, run

import warploom as wl
from warploom import cute, pipeline, utils
from warploom.cute.nvgpu import cpasync
from warploom.utils import sm100

E4M3 = ml_dtypes.float8_e4m3fn


def group(threads):
    return pipeline.CooperativeGroup(pipeline.Agent.Thread, threads)


def product_by_epilogue(device, shape, blocks, acc_dtype, c, uses_tma):
    op = sm100.make_trivial_tiled_mma(wl.Float16, K, K, acc_dtype, blocks, shape).op
    kernel = SimpleNamespace(
        cta_tile_shape_mnk=(shape[0] // blocks.value, shape[1], 64),
        use_2cta_instrs=blocks is TWO,
        acc_dtype=acc_dtype,
        c_layout=utils.LayoutEnum.ROW_MAJOR if c.flags.c_contiguous else utils.LayoutEnum.COL_MAJOR,
        epilogue_warp_id=(0, 1, 2, 3),
        epilog_sync_bar_id=2,
        num_c_stage=2,
    )

    def prepare(c):
        kernel.c_dtype, c = c.element_type, cute.append_ones(c, 3)
        tile = kernel.cta_tile_shape_mnk
        piece = sm100.compute_epilogue_tile_shape(tile, blocks is TWO, kernel.c_layout, c.dtype)
        layout = sm100.make_smem_layout_epi(c.dtype, kernel.c_layout, piece, kernel.num_c_stage)
        store = cpasync.CopyBulkTensorTileS2GOp()
        atom, coordinates = cpasync.make_tiled_tma_atom(store, c, layout, piece)
        return atom, coordinates if uses_tma else c, piece, layout

    def finish(mma, sums, prepared):
        atom, c, piece, layout = prepared
        thread, warp = cute.arch.thread_idx()[0], cute.arch.warp_idx()
        tiles = cute.local_tile(c, shape, (None, None, None))
        tiles = mma.get_slice(cute.arch.block_idx()[0]).partition_C(tiles)
        ring = pipeline.PipelineAsync.create(
            num_stages=1,
            producer_group=group(128),
            consumer_group=group(4),
            barrier_storage=cute.arch.alloc_smem(wl.Int64, 2),
        )
        sides = pipeline.PipelineUserType.Producer, pipeline.PipelineUserType.Consumer
        filling, taking = (pipeline.make_pipeline_state(side, 1) for side in sides)
        ring.producer_commit(filling)
        filling.advance()
        sums, rest = cute.append_ones(sums, 4), (lambda x: -x, (0, 0, 0), taking, ring)
        if uses_tma:
            stores, staged = (
                pipeline.PipelineTmaStore.create(num_stages=2),
                shared_tensor(kernel.c_dtype, layout),
            )
            utils.gemm.sm100.epilogue_tma_store(
                kernel, thread, warp, atom, sums, staged, tiles, piece, 0, *rest, stores
            )
            stores.producer_tail()
        else:
            utils.gemm.sm100.epilogue(kernel, thread, sums, tiles, piece, *rest)
        ring.producer_acquire(filling)  # The sums must have been released.

    product, _, compiled = run(device, op, c=c, prepare=prepare, finish=finish)
    return -product, compiled.ptx


@pytest.mark.parametrize(
    ("shape", "blocks", "acc_dtype", "dtype", "order", "instructions"),
    [
        ((128, 96), ONE, wl.Float32, np.float16, "C", "32x32b.x32"),
        ((128, 64), ONE, wl.Float32, np.float16, "F", "16x256b.x4 m8n8.x4.trans"),
        ((128, 64), TWO, wl.Float32, np.float32, "C", "32x32b.x32"),
        ((128, 128), TWO, wl.Float16, np.float16, "F", "16x128b.x4.pack m8n8.x4.trans"),
        ((64, 32), ONE, wl.Float32, np.float32, "C", "16x128b.x8 m8n8.x4.shared"),
        ((64, 32), ONE, wl.Float32, E4M3, "C", "16x32bx2.x16"),
        ((64, 16), ONE, wl.Float32, E4M3, "F", "16x256b.x2 m16n8.x2.trans"),
    ],
)
def test_through_shared_memory(blackwell, shape, blocks, acc_dtype, dtype, order, instructions):
    c = np.zeros(shape, dtype, order)
    expected, ptx = product_by_epilogue(blackwell, shape, blocks, acc_dtype, c, uses_tma=True)
    np.testing.assert_array_equal(c, expected.astype(dtype))
    assert all(each in ptx for each in instructions.split())


@pytest.mark.parametrize(
    ("shape", "blocks", "order"), [((128, 64), ONE, "F"), ((128, 128), TWO, "C")]
)
def test_from_registers(blackwell, shape, blocks, order):
    c = np.zeros(shape, np.float16, order)
    expected, _ = product_by_epilogue(blackwell, shape, blocks, wl.Float32, c, uses_tma=False)
    np.testing.assert_array_equal(c, expected)
