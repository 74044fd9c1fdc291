"""Tiles through tensor maps: boxes, edges, multicast, reductions and who issues the copy."""

import numpy as np
import pytest
from one_block import REFUSED, cluster_sync, expecting, launch, numbers, shared_tensor

import warploom as wl
from warploom import cute
from warploom.cute import nvgpu
from warploom.cute.nvgpu import OperandMajorMode, OpError, cpasync, warpgroup
from warploom.utils import LayoutEnum, hopper_helpers

LOAD, STORE = cpasync.CopyBulkTensorTileG2SOp(), cpasync.CopyBulkTensorTileS2GOp()
MULTICAST = cpasync.CopyBulkTensorTileG2SMulticastOp()
ALONE = (0, cute.make_layout(1))
EVICT_LAST_POLICY = 0x14F0000000000000


def rows(*shape):
    return cute.make_ordered_layout(shape, tuple(range(len(shape)))[::-1])


def swizzled(kind, shape, dtype=wl.Float16, order=(0, 1)):
    atom = warpgroup.make_smem_layout_atom(warpgroup.SmemLayoutAtomKind[kind], dtype)
    return cute.tile_to_shape(atom, shape, order)


def partition(info, shared, tiler, place=ALONE):
    """Return the shared tile, and all the tiles (Box, Tiles) of the tensor."""
    tiles = cute.zipped_divide(info.tma_tensor, tiler)
    return cpasync.tma_partition(info.atom, *place, cute.group_modes(shared, 0), tiles)


def bytes_of(tensor):
    return cute.size(tensor) * tensor.element_type.bytes


@cute.jit
def write_out(shared, seen):
    for index in range(cute.arch.thread_idx()[0], cute.size(shared), cute.arch.block_dim()[0]):
        seen[index] = shared[index]


def copy_tiles(
    device,
    source,
    layout,
    tiler,
    view=lambda x: x,
    store=STORE,
    target=None,
    dynamic=True,
    **options,
):
    """Send every tile through shared memory; return the copy, the last tile and the CUDA."""

    def prepare(source, target, seen):
        infos = [
            cpasync.make_tiled_tma_atom(op, view(tensor), layout, tiler, **options)
            for op, tensor in ((LOAD, source), (store, target))
        ]
        return *infos, seen

    @cute.jit
    def body(load, store, seen):
        shared = shared_tensor(load.atom.value_type, layout)
        barrier = expecting(bytes_of(shared))
        (into, reads), (out_of, writes) = (partition(info, shared, tiler) for info in (load, store))
        cpasync.prefetch_descriptor(load.atom)
        for tile in range(cute.size(reads, 1)):
            if tile > 0:
                with cute.arch.elect_one():
                    cute.arch.mbarrier_arrive_and_expect_tx(barrier, bytes_of(shared))
            cute.prefetch(load.atom, reads[None, tile])
            cute.copy(load.atom, reads[None, tile], into, tma_bar_ptr=barrier)
            cute.arch.mbarrier_wait(barrier, tile % 2)
            cute.copy(store.atom, out_of, writes[None, tile], cache_policy=EVICT_LAST_POLICY)
            cute.arch.cp_async_bulk_commit_group()
            cute.arch.cp_async_bulk_wait_group(0)
        write_out(shared, seen)

    target = np.zeros_like(source) if target is None else target
    seen = np.zeros(cute.size(layout), source.dtype)
    kernel = launch(
        device, body, source, target, seen, threads=32, dynamic=dynamic, prepare=prepare
    )
    return target, seen.reshape(cute.product_each(layout), order="F"), kernel.cuda


def last_tile(array, shape):
    """The last tile, with zeros where it hangs over the edges."""
    padded = np.pad(array, [(0, -extent % side) for extent, side in zip(array.shape, shape)])
    return padded[tuple(slice(-side, None) for side in shape)]


@pytest.mark.parametrize(
    ("shape", "dtype", "layout", "instructions"),
    [
        ((37, 72), np.float16, swizzled("K_SW128", (16, 64)), 1),
        ((37, 136), np.float16, swizzled("K_SW64", (16, 128)), 4),
        ((9, 144), np.int8, swizzled("K_SW32", (8, 64), wl.Int8), 2),
        ((600, 12), np.float32, rows(512, 8), 2),
        ((3, 800), np.uint8, rows(2, 768), 6),
        ((5, 20), np.float64, cute.make_layout((4, 16), stride=(32, 1)), 4),
        (
            (9, 128),
            np.float16,
            cute.make_composed_layout(cute.make_swizzle(3, 4, 3), 0, rows(8, 128)),
            16,
        ),
        ((1000,), np.int32, rows(384), 2),
        ((3, 5, 7, 24), np.float16, rows(2, 2, 4, 16), 1),
        ((1, 24), np.float32, rows(8, 16), 1),
    ],
    ids=str,
)
def test_ragged_tiles_of_any_size(device, shape, dtype, layout, instructions):
    source, tile = numbers(*shape, dtype=dtype) + 5, cute.product_each(layout)
    target, seen, cuda = copy_tiles(device, source, layout, tile, dynamic=shape[0] > 1)
    np.testing.assert_array_equal(target, source)
    np.testing.assert_array_equal(seen, last_tile(source, tile))
    assert cuda.count("mbarrier::complete_tx") == cuda.count("prefetch.tensor.") == instructions
    assert cuda.count("bulk_group.L2::cache_hint") == instructions


def test_a_column_major_tensor_with_a_batch_of_one(device):
    source = np.lib.stride_tricks.as_strided(numbers(40, 24), (24, 40, 1), (4, 96, 4))
    target = np.lib.stride_tricks.as_strided(
        np.zeros(960, np.float32), source.shape, source.strides
    )

    def view(tensor):
        batch = tensor.shape[0] // 24
        return cute.make_tensor(
            tensor.iterator, cute.make_layout((24, 40, batch), stride=(1, 24, batch))
        )

    layout = swizzled("MN_SW64", (16, 16), wl.Float32, (1, 0))
    copy_tiles(device, source[..., 0], layout, (16, 16), view, target=target[..., 0])
    np.testing.assert_array_equal(target, source)


@pytest.mark.parametrize("dynamic", [False, True])
def test_nested_modes_and_more_than_five_of_them(device, dynamic):
    source = numbers(2, 3, 2, 3, 4, 3, 16)[:, :2, :, :2]

    def view(tensor):
        return cute.group_modes(
            cute.group_modes(cute.select(tensor, (6, 5, 4, 3, 2, 1, 0)), 3), 1, 3
        )

    target = np.zeros((2, 3, 2, 3, 4, 3, 16), np.float32)
    layout = cute.make_layout((16, (2, 4)))
    copy_tiles(
        device, source, layout, (16, (2, 4)), view, target=target[:, :2, :, :2], dynamic=dynamic
    )
    np.testing.assert_array_equal(target[:, :2, :, :2], source)
    assert np.count_nonzero(target) == np.count_nonzero(source)


def test_a_tiled_mode_past_the_fifth_is_still_clipped(device):
    source, tiler = numbers(2, 3, 2, 2, 2, 32), (32, 1, 1, 1, 2, 1)
    layout = cute.make_layout(tiler, stride=(1, 0, 0, 0, 64, 0))  # The box is one row.

    def view(tensor):
        return cute.select(tensor, (5, 4, 3, 2, 1, 0))

    target = np.zeros((2, 4, 2, 2, 2, 32), np.float32)
    copy_tiles(device, source, layout, tiler, view, target=target[:, :3])
    np.testing.assert_array_equal(target[:, :3], source)
    assert not target[:, 3].any()


def test_a_tile_must_divide_a_mode_that_shares_a_dimension(device):
    def copy(extent):
        source, tiler = numbers(2, extent, 2, 2, 2, 8), (1, 2, 2, 2, 2, 8)
        np.testing.assert_array_equal(copy_tiles(device, source, rows(*tiler), tiler)[0], source)

    copy(4)
    with pytest.raises(AssertionError, match="can't clip a tile in mode 1"):
        copy(3)


def test_an_inner_stride_known_at_run_time_is_checked_then(device):
    def with_stride(step):
        def view(x):
            stride = (x.stride[0], step + x.shape[0] // 100)
            return cute.make_tensor(x.iterator, cute.make_layout(x.shape, stride=stride))

        return copy_tiles(device, source, rows(8, 16), (8, 16), view)[0]

    source = numbers(9, 24)
    np.testing.assert_array_equal(with_stride(1), source)
    with pytest.raises(AssertionError, match="stride of 1"):
        with_stride(2)


def test_a_swizzle_of_elements_may_stay_in_the_layout(device):
    layout = cute.make_composed_layout(cute.make_swizzle(3, 3, 3), 0, rows(16, 64))

    def prepare(source, seen):
        return cpasync.make_tiled_tma_atom(LOAD, source, layout, (16, 64)), seen

    def body(load, seen):
        shared = cute.make_tensor(cute.arch.alloc_smem(wl.Float16, 1024, 1024), layout)
        barrier, (into, reads) = expecting(2048), partition(load, shared, (16, 64))
        cute.copy(load.atom, reads[None, 0], into, tma_bar_ptr=barrier)
        cute.arch.mbarrier_wait(barrier, 0)
        write_out(shared, seen)

    source, seen = numbers(16, 64, dtype=np.float16), np.zeros((16, 64), np.float16)
    launch(device, body, source, seen, threads=32, prepare=prepare)
    np.testing.assert_array_equal(seen, source)


def test_short_rows_that_continue_in_memory_are_joined(device):
    source = numbers(100, 2)
    target, seen, _ = copy_tiles(device, source, rows(32, 2), (32, 2), dynamic=False)
    np.testing.assert_array_equal(target, source)
    np.testing.assert_array_equal(seen, last_tile(source, (32, 2)))


@pytest.mark.parametrize(("internal", "instructions"), [(wl.Int64, 1), (wl.Uint8, 4)])
def test_the_internal_type_sets_the_longest_row(device, internal, instructions):
    source = numbers(3, 1000, dtype=np.float16)
    target, _, cuda = copy_tiles(device, source, rows(1, 512), (1, 512), internal_type=internal)
    np.testing.assert_array_equal(target, source)
    assert cuda.count("mbarrier::complete_tx") == instructions


@pytest.mark.parametrize(
    ("kind", "dtype", "combine"),
    [
        (cute.ReductionOp.ADD, np.float32, np.add),
        (cute.ReductionOp.MAX, np.float16, np.maximum),
        (cpasync.ReductionKind.MIN, np.int32, np.minimum),
        (cpasync.ReductionKind.XOR, np.uint32, np.bitwise_xor),
    ],
)
def test_a_store_that_reduces(device, kind, dtype, combine):
    source, before = numbers(9, 24, dtype=dtype), numbers(24, 9, dtype=dtype).reshape(9, 24)
    store = cpasync.CopyReduceBulkTensorTileS2GOp(kind)
    target, _, _ = copy_tiles(
        device, source, rows(8, 16), (8, 16), store=store, target=before.copy()
    )
    np.testing.assert_array_equal(target, combine(source, before))


@cute.jit
def in_a_warp(issue):
    if cute.arch.warp_idx() == 1:
        issue()


@cute.jit
def in_one_thread(issue):
    if cute.arch.thread_idx()[0] == 37:
        issue()


@cute.jit
def in_some_lanes(issue):
    if 5 < cute.arch.thread_idx()[0] < 20:
        issue()


@cute.jit
def in_the_elected_lane(issue):
    if cute.arch.warp_idx() == 0:
        with cute.arch.elect_one():
            issue()


@pytest.mark.parametrize("caller", [in_a_warp, in_one_thread, in_some_lanes, in_the_elected_lane])
def test_the_lanes_that_call_issue_one_copy(device, caller):
    def prepare(source, target):
        add = cpasync.CopyReduceBulkTensorTileS2GOp()
        return [
            cpasync.make_tiled_tma_atom(*pair, rows(8, 8), (8, 8))
            for pair in ((LOAD, source), (add, target))
        ]

    def body(load, store):
        shared, barrier = shared_tensor(wl.Float32, rows(8, 8)), expecting(256)
        (into, reads), (_, writes) = (partition(info, shared, (8, 8)) for info in (load, store))

        def issue():
            cute.copy(load.atom.with_(tma_bar_ptr=barrier), reads[None, 0], into, mcast_mask=0)
            cute.arch.mbarrier_wait(barrier, 0)
            cute.copy(store.atom, into, writes[None, 0])
            cute.arch.cp_async_bulk_commit_group()
            cute.arch.cp_async_bulk_wait_group(0)

        caller(issue)

    source, target = numbers(8, 8), np.ones((8, 8), np.float32)
    launch(device, body, source, target, threads=64, prepare=prepare)
    np.testing.assert_array_equal(target, source + 1)


@pytest.mark.parametrize("partitioned", [False, True])
@pytest.mark.parametrize("operand", "AB")
@pytest.mark.parametrize("cluster", [(2, 2), (1, 4)], ids=str)
def test_a_cluster_shares_the_tiles_of_an_operand(device, cluster, operand, partitioned):
    tiler, mode = (64, 64, 128), "BA".index(operand) + 1
    vmnk = cute.make_layout((1, *cluster, 1))
    k = OperandMajorMode.K
    mma = hopper_helpers.make_trivial_tiled_mma(
        wl.Float16, wl.Float16, k, k, wl.Float32, (1, 1, 1), (64, 64)
    )
    staged = hopper_helpers.make_smem_layout_a(LayoutEnum.ROW_MAJOR, tiler, wl.Float16, 2)
    split = getattr(mma.get_slice(0), f"partition_{operand}")

    def prepare(source, seen):
        make = getattr(nvgpu, f"make_tiled_tma_atom_{operand}")
        return make(
            MULTICAST, source, split(staged) if partitioned else staged, tiler, mma, vmnk.shape
        ), seen

    def body(load, seen):
        rank = cute.arch.block_idx_in_cluster()
        place = vmnk.get_flat_coord(rank)
        shared = shared_tensor(wl.Float16, staged)[None, None, 1]
        barrier = expecting(bytes_of(shared))
        tiles = [shared, cute.local_tile(load.tma_tensor, (64, 128), (place[3 - mode], 0))]
        grouped = [cute.group_modes(split(tile) if partitioned else tile, 0) for tile in tiles]
        into, reads = cpasync.tma_partition(
            load.atom, place[mode], cute.make_layout(vmnk.shape[mode]), *grouped
        )
        mask = cpasync.create_tma_multicast_mask(vmnk, place, mode)
        cute.copy(load.atom, reads, into, tma_bar_ptr=barrier, mcast_mask=mask)
        cute.arch.mbarrier_wait(barrier, 0)
        write_out(shared, seen[rank, None, None])
        cluster_sync()

    source, seen = numbers(250, 120, dtype=np.float16), np.ones((4, 64, 128), np.float16)
    launch(device, body, source, seen, threads=32, blocks=4, dynamic=True, prepare=prepare)
    tiles = np.pad(source, ((0, 6), (0, 8))).reshape(4, 64, 128)
    np.testing.assert_array_equal(seen, tiles[[vmnk.get_flat_coord(r)[3 - mode] for r in range(4)]])


def make(op=LOAD, layout=None, tiler=(8, 16), *args, **options):
    return lambda x: [
        cpasync.make_tiled_tma_atom(op, x, layout or rows(8, 16), tiler, *args, **options)
    ]


def load_into(layout=None, tiler=(8, 16), place=ALONE, dtype=wl.Float32, **keywords):
    def body(info):
        into, reads = partition(info, shared_tensor(dtype, layout or rows(8, 16)), tiler, place)
        cute.copy(info.atom, reads[None, 0], into, **({"tma_bar_ptr": expecting(512)} | keywords))

    return body


PADDED = cute.make_layout((8, 16), stride=(20, 1))


@pytest.mark.parametrize(
    ("prepare", "body", "message"),
    [
        (make(layout=cute.make_layout((8, 16))), None, "can't transpose"),
        (make(layout=rows(8, 32)), None, "differ in size"),
        (make(layout=rows(8, 2), tiler=(8, 2)), None, "a multiple of 16 bytes, but only 8"),
        (
            make(layout=cute.make_composed_layout(cute.make_swizzle(3, 4, 3), 0, rows(8, 16))),
            None,
            "swizzle's 128",
        ),
        (
            make(layout=cute.make_composed_layout(cute.make_swizzle(2, 4, 2), 0, rows(8, 16))),
            None,
            "not by S<2,4,2>",
        ),
        (make(num_multicast=2), None, "num_multicast must be 1"),
        (make(MULTICAST, num_multicast=3), None, "evenly among 3"),
        (make(MULTICAST, num_multicast=8), None, "multiple of 128 bytes"),
        (make(cpasync.CopyG2SOp()), None, "CopyBulkTensorTile op"),
        (
            make(cpasync.CopyReduceBulkTensorTileS2GOp(cute.ReductionOp.MAX)),
            None,
            "type of this bulk max",
        ),
        (make(), load_into(tma_bar_ptr=None), "needs tma_bar_ptr"),
        (make(MULTICAST), load_into(), "needs mcast_mask"),
        (make(), load_into(place=(0, cute.make_layout(2))), "shared by 1 CTAs"),
        (make(), load_into(dtype=wl.Float16), "made for Float32"),
        (make(), load_into(rows(16, 8), (16, 8)), "the atom moves the box"),
        (make(), load_into(tiler=(8, 8)), "whole tile"),
        (make(), load_into(swizzled("K_SW64", (8, 16), wl.Float32)), "not swizzled like"),
        (make(layout=PADDED), load_into(PADDED), "start at a multiple of 128 bytes"),
    ],
)
def test_what_tma_cannot_do_is_explained(simulator, prepare, body, message):
    with pytest.raises(REFUSED, match=message):
        launch(simulator, body, numbers(16, 32), threads=32, prepare=prepare)


def test_an_operation_is_checked_when_it_is_made():
    with pytest.raises(OpError, match="reduction_kind"):
        cpasync.CopyReduceBulkTensorTileS2GOp(cute.ReductionOp.MUL)
    with pytest.raises(OpError, match="cta_group"):
        cpasync.CopyBulkTensorTileG2SOp(cta_group=2)
    with pytest.raises(OpError, match="make_tiled_tma_atom"):
        cute.make_copy_atom(LOAD, wl.Float16)
