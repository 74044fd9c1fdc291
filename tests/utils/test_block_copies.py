"""Copies of whole tiles, and the multicasts that a kernel asks of a plain atom."""

import numpy as np
import pytest
from one_block import REFUSED, cluster_sync, expecting, launch, numbers, shared_tensor

import warploom as wl
from warploom import cute, utils
from warploom.cute.nvgpu import cpasync
from warploom.utils import LayoutEnum, hopper_helpers

LOAD, STORE = cpasync.CopyBulkTensorTileG2SOp(), cpasync.CopyBulkTensorTileS2GOp()


def tile_of(info, tiler, index):
    return cute.group_modes(cute.local_tile(info.tma_tensor, tiler, (index, 0)), 0, 2)


def spread(device, tiler, multicasts, groups):
    """Have each CTA load its group's tile, once for each of `multicasts`, and store it as its own.

    Return the kernel, having checked the tiles.
    """
    blocks, (rows, columns) = len(groups), tiler
    layout = hopper_helpers.make_smem_layout_epi(wl.Float16, LayoutEnum.ROW_MAJOR, tiler, 1)[:2]

    def prepare(source, target, groups):
        pairs = (LOAD, source), (STORE, target)
        return *[cpasync.make_tiled_tma_atom(*pair, layout, tiler) for pair in pairs], groups

    @cute.jit
    def body(load, store, groups):
        rank = cute.arch.block_idx_in_cluster()
        cpasync.prefetch_descriptor(load.atom)
        for turn, multicast in enumerate(multicasts):
            shared = cute.group_modes(shared_tensor(wl.Float16, layout), 0, 2)
            barrier, tile = expecting(2 * rows * columns), tile_of(load, tiler, groups[rank])
            utils.block_copy(load.atom, tile, shared, tma_bar_ptr=barrier, tma_multicast=multicast)
            cute.arch.mbarrier_wait(barrier, 0)
            utils.block_copy(store.atom, shared, tile_of(store, tiler, turn * blocks + rank))
            cute.arch.cp_async_bulk_commit_group()
            cute.arch.cp_async_bulk_wait_group(0)
        cluster_sync()

    source = numbers(4 * rows, columns, dtype=np.float16)
    target = np.zeros((len(multicasts) * blocks * rows, columns), np.float16)
    arrays = source, target, np.array(groups, np.int32)
    kernel = launch(device, body, *arrays, blocks=blocks, dynamic=True, prepare=prepare)
    expected = source.reshape(4, -1)[groups * len(multicasts)]
    np.testing.assert_array_equal(target.reshape(expected.shape), expected)
    return kernel


def sharing(shape, dim, **more):
    return {"cluster_shape": shape, "multicast_dim": dim, **more}


@pytest.mark.parametrize(
    ("multicast", "groups"),
    [
        (sharing((2, 2), "M"), [0, 1, 0, 1]),
        (sharing((2, 2), "N"), [0, 0, 1, 1]),
        (sharing((1, 2), "M"), [0, 0, 1, 1]),  # The cluster has a third mode.
        (sharing((4, 1), "N", use_2cta_mma_inst=True), [0, 1, 0, 1]),
    ],
)
def test_each_cta_loads_a_slice_for_its_group(device, multicast, groups):
    kernel = spread(device, (32, 128), [multicast], groups)
    assert "multicast::cluster" in kernel.cuda
    assert kernel.cuda.count("__grid_constant__") == 2  # The sliced map took the atom's place.


@pytest.mark.parametrize("multicast", [None, sharing((2, 1), "N")])
def test_a_tile_with_a_stride_of_zero_is_loaded_once(device, multicast):
    layout = cute.make_layout((128, 4), stride=(1, 0))

    def prepare(source, out):
        repeated = cute.make_tensor(source.iterator, layout)
        return cpasync.make_tiled_tma_atom(LOAD, repeated, layout, (128, 4)), out

    @cute.jit
    def body(load, out):
        shared, barrier = cute.group_modes(shared_tensor(wl.Int32, layout), 0, 2), expecting(512)
        tile = tile_of(load, (128, 4), 0)
        utils.block_copy(load.atom, tile, shared, tma_bar_ptr=barrier, tma_multicast=multicast)
        cute.arch.mbarrier_wait(barrier, 0)
        out[cute.arch.block_idx_in_cluster()] = shared[127]
        cluster_sync()

    source, out = np.arange(128, dtype=np.int32), np.zeros(2, np.int32)
    launch(device, body, source, out, blocks=2, prepare=prepare)
    assert out.tolist() == [127, 127]


def test_a_group_of_one_loads_plainly(device):
    kernel = spread(device, (16, 64), [None, sharing((2, 1), "M")], [1, 0])
    assert "multicast" not in kernel.cuda


def test_one_atom_serves_plain_loads_and_groups_of_several_sizes(device):
    multicasts = [sharing((4, 1), "N"), None, sharing((2, 2), "N")]
    kernel = spread(device, (32, 64), multicasts, [2] * 4)
    assert kernel.cuda.count("__grid_constant__") == 4


def test_a_box_that_has_no_slices_is_loaded_by_one_cta_for_all(device):
    assert "multicast::cluster" in spread(device, (16, 64), [sharing((3, 1), "N")], [1] * 3).cuda


@pytest.mark.parametrize(
    ("multicast", "message"),
    [
        ({"cluster_shape": (2, 1)}, "a dict with the keys"),
        (sharing((2, 1), "N", mask=3), "a dict with the keys"),
        (sharing((2, 1, 1), "N"), "two Python ints"),
        (sharing((8, 4), "N"), "1 to 16 CTAs"),
        (sharing((2, 1), "K"), 'must be "M" or "N"'),
        (sharing((1, 2), "M", use_2cta_mma_inst=True), "needs an even M"),
        (sharing((4, 1), "N"), "spans 4 CTAs, but .* clusters of 2"),
    ],
)
def test_a_bad_multicast_is_refused(simulator, multicast, message):
    with pytest.raises(REFUSED, match=message):
        spread(simulator, (16, 64), [multicast], [0, 0])


def test_other_atoms_are_refused(simulator):
    def body(x):
        atom = cute.make_copy_atom(cute.nvgpu.CopyUniversalOp(), x.element_type)
        with pytest.raises(ValueError, match="is for TMA loads"):
            utils.block_copy(atom, x, x, tma_multicast=sharing((2, 1), "N"))
        with pytest.raises(NotImplementedError, match="not a CopyUniversalOp"):
            utils.block_copy(atom, x, x)

    launch(simulator, body, numbers(4))
