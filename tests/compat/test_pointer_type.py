import numpy as np
import pytest

from warploom import Float16, cute, utils
from warploom.cute.nvgpu import warp, warpgroup


def test_a_pointer_without_a_swizzle_has_the_empty_one():
    kind = cute.runtime.nullptr(Float16, assumed_align=16).type
    assert (kind.value_type, kind.swizzle_type) == (Float16, cute.make_swizzle(0, 4, 3))


@pytest.mark.parametrize("atom", ["K_SW128", "K_SW32", "MN_SW64", "K_INTER"])
def test_a_pointer_of_one_partition_goes_with_the_layout_of_another(device, atom):
    """The thread's address is swizzled once, and the swizzle's rest is in the signs of strides."""

    @cute.kernel
    def kernel(src, dst):
        thread = cute.arch.thread_idx()[0]
        kind = getattr(warpgroup.SmemLayoutAtomKind, atom)
        layout = cute.tile_to_shape(warpgroup.make_smem_layout_atom(kind, Float16), (32, 64))
        tile = utils.SmemAllocator().allocate_tensor(Float16, layout.outer, 1024, layout.inner)
        swizzle = tile.iterator.type.swizzle_type
        of_elements = cute.composition(cute.recast_layout(16, 8, swizzle), tile.layout)
        in_layout = cute.make_tensor(cute.recast_ptr(tile.iterator), of_elements)

        mma = cute.make_tiled_mma(warp.MmaF16BF16Op(Float16, Float16, (16, 8, 16)), (2, 1, 1))
        store = cute.make_copy_atom(cute.nvgpu.CopyUniversalOp(), Float16)
        share = cute.make_tiled_copy_C(store, mma).get_slice(thread)
        start = share.partition_D(tile).iterator
        moved = cute.make_ptr(Float16, swizzle(start.toint()), start.memspace)
        mine = cute.make_tensor(moved, share.partition_D(in_layout).layout)
        cute.copy(store, share.partition_S(src), mine)
        cute.arch.barrier()
        cute.autovec_copy(tile[None, thread], dst[None, thread])

    @cute.jit
    def host(src, dst):
        kernel(src, dst).launch(grid=1, block=64)

    src = np.arange(2048, dtype=np.float16).reshape(32, 64)
    dst = np.zeros_like(src)
    device.run(host, src, dst)
    np.testing.assert_array_equal(dst, src)
