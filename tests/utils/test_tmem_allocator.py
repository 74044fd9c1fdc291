import numpy as np
import pytest
from one_block import REFUSED, cluster_sync, launch
from one_tile import ONE, K

import warploom as wl
from warploom import cute, pipeline, utils


def allocator(blocks=1, warp=0):
    return utils.TmemAllocator(
        cute.arch.alloc_smem(wl.Int32, 1),
        pipeline.NamedBarrier(1, 64),
        allocator_warp_id=warp,
        is_two_cta=blocks == 2,
        two_cta_tmem_dealloc_mbar_ptr=cute.arch.alloc_smem(wl.Int64, 1),
    )


@pytest.mark.parametrize("blocks", [1, 2])
def test_all_the_columns_can_be_taken_again_once_they_are_freed(blackwell, blocks):
    @cute.jit
    def body(out):
        tmem, block, thread = (
            allocator(blocks, warp=1),
            cute.arch.block_idx()[0],
            cute.arch.thread_idx()[0],
        )
        cluster_sync()
        for round in range(out.shape[0]):
            tmem.allocate(512)
            tmem.wait_for_alloc()
            pointer = tmem.retrieve_ptr()
            out[round, block, thread] = pointer.toint()
            cluster_sync()
            tmem.free(pointer)
        tmem.relinquish_alloc_permit()

    out = np.ones((3, blocks, 64), np.int32)
    launch(blackwell, body, out, threads=64, blocks=blocks)
    assert not out.any()


def sums(n, stages):
    mma = utils.sm100.make_trivial_tiled_mma(wl.Float16, K, K, wl.Float16, ONE, (128, n))
    return mma.make_fragment_C((*mma.partition_shape_C((128, n)), stages))


def test_columns_are_counted_and_rounded_up():
    assert utils.get_num_tmem_alloc_cols(sums(8, 1)) == 32
    assert utils.get_num_tmem_alloc_cols(sums(128, 2)) == 256
    assert utils.get_num_tmem_alloc_cols([sums(96, 2), sums(72, 1)]) == 512
    assert utils.get_num_tmem_alloc_cols([sums(96, 2), sums(72, 1)], rounding=False) == 264
    with pytest.raises(ValueError, match="768 columns"):
        utils.get_num_tmem_alloc_cols(sums(256, 3))
    with pytest.raises(ValueError, match="have TMEM, not 'sm_90'"):
        utils.get_num_tmem_alloc_cols(sums(8, 1), arch="sm_90")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda: allocator().allocate(96), "power of two of columns"),
        (lambda: allocator().free(allocator().retrieve_ptr()), "nothing has been allocated"),
        (lambda: allocator().free(cute.arch.alloc_smem(wl.Int32, 1), 32), "retrieve_tmem_ptr"),
        (
            lambda: utils.TmemAllocator(
                cute.arch.alloc_smem(wl.Int32, 1), pipeline.NamedBarrier(1, 32), is_two_cta=True
            ),
            "needs two_cta_tmem_dealloc",
        ),
    ],
)
def test_misuse_is_refused(blackwell_simulator, body, message):
    with pytest.raises(REFUSED, match=message):
        launch(blackwell_simulator, body, threads=64)


@pytest.mark.parametrize("blocks", [1, 2])
def test_a_pool_hands_out_columns_of_an_allocator_that_has_its_own_cells(blackwell, blocks):
    @cute.kernel
    def kernel(out):
        barrier = pipeline.NamedBarrier(1, 32)
        tmem = utils.TmemAllocator(barrier_for_retrieve=barrier, is_two_cta=blocks == 2)
        cluster_sync()
        pool = tmem.reserve(64)
        first = pool.allocate_tensor(cute.make_layout((128, 32), stride=(1 << 17, 1)), wl.Float16)
        second = pool.allocate(8, wl.Float32)
        assert pool.remaining_cols == 40
        out[cute.arch.block_idx()[0], cute.arch.lane_idx()] = (
            second.toint() - first.iterator.toint()
        )
        tmem.relinquish_alloc_permit()
        tmem.free(pool.base_ptr)

    out = np.zeros((blocks, 32), np.int32)
    blackwell.run(cute.jit(lambda out: kernel(out).launch(blocks, 32, blocks)), out)
    assert (out == 16).all()
