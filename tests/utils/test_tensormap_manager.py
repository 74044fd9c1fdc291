"""One tensor map, pointed in the kernel at one tensor after another."""

import numpy as np
import pytest
from one_block import REFUSED, expecting, launch, numbers, shared_tensor

import warploom as wl
from warploom import cute
from warploom.cute.nvgpu import cpasync
from warploom.utils import TensorMapManager, TensorMapUpdateMode

TILE = cute.make_layout((8, 16), stride=(16, 1))


def run(device, mode, sources, view=lambda tensor: tensor):
    """Load the first tile of each source, through a map that was made for another tensor."""

    def prepare(first, maps, seen, *others):
        return (
            cpasync.make_tiled_tma_atom(cpasync.CopyBulkTensorTileG2SOp(), first, TILE, TILE.shape),
            maps,
            seen,
            others,
        )

    @cute.jit
    def body(load, maps, seen, tensors):
        manager = TensorMapManager(mode, 128)
        published = manager.get_tensormap_ptr(maps.iterator.align(128))
        staged = cute.arch.alloc_smem(wl.Int64, 16, 128)
        manager.init_tensormap_from_atom(
            load.atom, staged if mode is TensorMapUpdateMode.SMEM else published, 1
        )
        manager.fence_tensormap_initialization()
        for index in wl.range_constexpr(len(tensors)):
            shared, barrier = shared_tensor(wl.Float32, TILE), expecting(512)
            tiles = cute.zipped_divide(load.tma_tensor, TILE.shape)
            into, reads = cpasync.tma_partition(
                load.atom, 0, cute.make_layout(1), cute.group_modes(shared, 0), tiles
            )
            manager.update_tensormap([view(tensors[index])], [load.atom], [published], 1, [staged])
            if cute.arch.warp_idx() == 1:
                manager.fence_tensormap_update(published)
                current = manager.get_tensormap_ptr(published, cute.AddressSpace.generic)
                cute.copy(
                    load.atom, reads[None, 0], into, tma_bar_ptr=barrier, tma_desc_ptr=current
                )
            cute.arch.mbarrier_wait(barrier, 0)
            for at in range(cute.arch.thread_idx()[0], 128, 64):
                seen[index, None, None][at] = shared[at]

    seen = np.ones((len(sources), 8, 16), np.float32)
    arrays = (numbers(2, 4), np.zeros(32, np.int64), seen, *sources)
    launch(device, body, *arrays, threads=64, dynamic=True, prepare=prepare)
    return seen


@pytest.mark.parametrize("mode", TensorMapUpdateMode)
def test_each_update_takes_effect(device, mode):
    sources = [numbers(5, 24) + 5, numbers(12, 8) + 5]
    for source, tile in zip(sources, run(device, mode, sources)):
        np.testing.assert_array_equal(tile, np.pad(source, (0, 16))[:8, :16])


def test_a_tensor_of_another_form_is_refused(simulator):
    with pytest.raises(REFUSED, match="the contiguous mode"):
        run(
            simulator,
            TensorMapUpdateMode.GMEM,
            [numbers(8, 8)],
            lambda x: cute.make_tensor(x.iterator, (8, 8)),
        )


def test_a_mode_that_is_no_member_is_refused():
    with pytest.raises(TypeError, match="expected a TensorMapUpdateMode, not 'SMEM'"):
        TensorMapManager("SMEM", 128)
