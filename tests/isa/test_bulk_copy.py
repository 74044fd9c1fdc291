import itertools

import ml_dtypes
import numpy as np
import pytest
from machine.support import (
    Mapped,
    aligned,
    block,
    cluster_sync,
    counting,
    launch,
    mbarrier,
    op,
    shared,
    thread,
    zeros,
)

from warploom import Constexpr, cute, ir
from warploom.cute import arch
from warploom.hw.spaces import Space
from warploom.hw.tensor_map import DataType, OobFill, SwizzleMode
from warploom.isa.bulk_copy import (
    BulkCommit,
    BulkCopy,
    BulkPrefetch,
    BulkWait,
    TensorLoad,
    TensorPrefetch,
    TensorStore,
)
from warploom.isa.fence import TensorMapAcquire, TensorMapRelease
from warploom.isa.memory import CreatePolicy, Load
from warploom.isa.tensor_map import PrefetchTensorMap, PublishTensorMap, ReplaceInTensorMap


@cute.jit
def expecting(size):
    """Return a barrier, visible to the cluster, whose first phase ends with `size` bytes."""
    barrier = mbarrier()
    if thread() == 0:
        arch.mbarrier_init(barrier, 1)
        arch.mbarrier_arrive_and_expect_tx(barrier, size)
    cluster_sync()
    return barrier


@cute.jit
def copy(source, target):
    for index in range(thread(), cute.size(target), 32):
        target[index] = source[index]


def stage_for(tensor):
    return shared(tensor.element_type, cute.size(tensor), "stage", 1024)


def drain():
    op(BulkCommit())
    op(BulkWait(0))


@cute.kernel
def load_box(tensor_map, out, start: Constexpr, offsets: Constexpr):
    stage, rank = stage_for(out), len(start)
    barrier = expecting(cute.size(out) * out.element_type.width // 8)
    if thread() == 0:
        op(PrefetchTensorMap(), tensor_map)
        op(TensorPrefetch(rank, bool(offsets)), tensor_map, *start, *offsets)
        op(TensorLoad(rank, bool(offsets)), stage, tensor_map, *start, barrier, *offsets)
    arch.mbarrier_wait(barrier, 0)
    copy(stage, out)


@cute.kernel
def store_box(source, tensor_map, start: Constexpr, store: Constexpr):
    stage = stage_for(source)
    copy(source, stage)
    arch.fence_proxy("async.shared")
    arch.sync_threads()
    if thread() == 0:
        op(store, tensor_map, *start, stage)
        drain()


def box_of(array, start, box, steps=None, fill=0):
    """Return the elements of a box one by one, the innermost dimension fastest."""
    sides = [range(at, at + side, step) for at, side, step in zip(start, box, steps or [1] * 5)]
    return np.array(
        [element(array, index, fill) for index in itertools.product(*sides[::-1])], array.dtype
    )


def element(array, index, fill=0):
    return array[index] if all(0 <= at < extent for at, extent in zip(index, array.shape)) else fill


def swizzle(tile, mode):
    """Apply the table of the PTX ISA: in line r of 128 bytes, place c holds chunk c XOR r."""
    chunks = tile.view(np.uint8).reshape(-1, 8, 16)
    lines, unit = (4, 2) if mode is SwizzleMode.BYTES_128_ATOM_32 else (2**mode, 1)
    moved = [line[np.arange(8) ^ number % lines * unit] for number, line in enumerate(chunks)]
    return np.ravel(moved).view(tile.dtype)


def test_the_swizzle_in_atoms_of_32_bytes(blackwell):
    test_each_swizzle_of_a_load_and_a_store(blackwell, SwizzleMode.BYTES_128_ATOM_32)


@pytest.mark.parametrize("mode", list(SwizzleMode)[:4])
def test_each_swizzle_of_a_load_and_a_store(device, mode):
    matrix, box = counting((40, 136), np.int16), (mode.span // 2, 16)
    out = zeros(box[0] * 16, np.int16)
    launch(device, load_box, Mapped(matrix, box, {"swizzle": mode}), out, (8, 3), ())
    assert (out == swizzle(box_of(matrix, (8, 3), box), mode)).all()

    target = zeros((40, 136), np.int16)
    launch(device, store_box, out, Mapped(target, box, {"swizzle": mode}), (8, 3), TensorStore(2))
    inside = np.zeros(matrix.shape, bool)
    inside[3:19, 8 : 8 + box[0]] = True
    assert (target == matrix * inside).all()


@pytest.mark.parametrize(
    ("shape", "box", "start", "steps"),
    [
        ((50,), (16,), (40,), None),
        ((9, 12), (8, 6), (-4, -2), None),
        ((9, 12), (8, 6), (8, 7), None),
        ((9, 12), (8, 6), (16, 0), None),
        ((5, 9, 8), (4, 7, 4), (4, 1, 2), (1, 2, 3)),
        ((2, 3, 2, 3, 8), (4, 2, 2, 2, 2), (0, 2, 0, -1, 1), None),
    ],
)
def test_boxes_of_each_rank_are_filled_with_zeros_outside(device, shape, box, start, steps):
    tensor = counting(shape)
    expected = box_of(tensor, start, box, steps)
    out = counting(expected.shape)
    launch(device, load_box, Mapped(tensor, box, {"element_strides": steps}), out, start, ())
    assert (out == expected).all()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_the_outside_can_be_filled_with_nans(device, dtype):
    matrix, out = counting((3, 8), dtype), zeros(64, dtype)
    launch(device, load_box, Mapped(matrix, (16, 4), {"oob_fill": OobFill.NAN}), out, (0, 0), ())
    expected = box_of(matrix, (0, 0), (16, 4), fill=np.nan)
    np.testing.assert_array_equal(out.astype(np.float32), expected.astype(np.float32))


def test_a_tf32_map_rounds_what_it_loads(device):
    values = aligned(np.array([1 + 2**-12, 1 + 2**-11 + 2**-13, -3 - 2**-9, 0], np.float32))
    out = zeros(4, np.float32)
    launch(device, load_box, Mapped(values, (4,), {"data_type": DataType.TFLOAT32}), out, (0,), ())
    assert out.tolist() == [1, 1 + 2**-10, -3 - 2**-9, 0]


@pytest.mark.parametrize("width", [12, 9])
def test_a_store_is_clipped_to_whole_chunks(device, width):
    whole, tile = zeros((8, 16)), counting(32)
    launch(device, store_box, tile, Mapped(whole, (8, 4), dims=(width, 5)), (8, 3), TensorStore(2))
    expected = np.zeros((8, 16), np.int32)
    expected[3:5, 8:12] = tile.reshape(4, 8)[:2, :4]
    assert (whole == expected).all()


@pytest.mark.parametrize(
    ("name", "dtype", "combine"),
    [
        ("add", np.float32, np.add),
        ("add", ml_dtypes.bfloat16, np.add),
        ("min", np.int32, np.minimum),
        ("max", np.float16, np.maximum),
        ("xor", np.uint32, np.bitwise_xor),
    ],
)
def test_a_store_can_reduce(device, name, dtype, combine):
    target, tile = counting((4, 8), dtype), aligned(counting(32, dtype)[::-1])
    expected = combine(target, tile.reshape(4, 8))
    launch(device, store_box, tile, Mapped(target, (8, 4)), (0, 0), TensorStore(2, reduction=name))
    assert (target == expected).all()


@pytest.mark.parametrize("data_type", [DataType.FLOAT32, DataType.FLOAT32_FTZ])
def test_only_a_map_of_an_ftz_type_flushes_what_it_adds(device, data_type):
    target, tile = zeros((4, 8), np.float32), zeros(32, np.float32)
    target[...], tile[...] = 2.0**-130, 2.0**-131
    mapped = Mapped(target, (8, 4), {"data_type": data_type})
    launch(device, store_box, tile, mapped, (0, 0), TensorStore(2, reduction="add"))
    assert (target == (3 * 2.0**-131 if data_type is DataType.FLOAT32 else 0)).all()


@pytest.mark.parametrize(
    ("sides", "padding", "stride", "dilation", "first"),
    [
        ((6, 7), (1, 1), (1, 1), (1, 1), 0),
        ((6, 7), (1, 2), (2, 1), (1, 2), 5),
        ((9, 8), (0, 2), (3, 2), (2, 1), 14),
        ((11,), (2,), (2,), (2,), 3),
        ((3, 4, 5), (1, 0, 1), (1, 1, 2), (1, 1, 1), 7),
    ],
)
def test_im2col_gives_the_inputs_of_one_tap_of_a_convolution(
    device, sides, padding, stride, dilation, first
):
    images, tap = counting((2, *sides, 16), np.int16), (2, 1, 0)[: len(sides)]
    reach = [2 * each for each in dilation]  # The filter's side is 3.
    outputs = [
        (side + 2 * p - r - 1) // s + 1 for side, p, r, s in zip(sides, padding, reach, stride)
    ]
    pixels = list(np.ndindex(99, *outputs))[first : first + 32]
    bases = [(n, *[at * s - p for at, s, p in zip(place, stride, padding)]) for n, *place in pixels]
    offsets = [at * each for at, each in zip(tap, dilation)]
    expected = [
        element(images, (n, *np.add(base, offsets), channel))
        for n, *base in bases
        for channel in range(8, 16)
    ]
    lower, upper = [-p for p in padding], [p - r for p, r in zip(padding, reach)]
    mapped = Mapped(images, (8, 32), im2col=(*lower[::-1], *upper[::-1], *stride[::-1]))
    out = zeros(256, np.int16)
    launch(device, load_box, mapped, out, (8, *bases[0][::-1]), tuple(offsets[::-1]))
    assert out.tolist() == expected


def test_im2col_stores_a_run_of_pixels(device):
    images, tile = zeros((2, 3, 5, 4)), counting(64)
    mapped = Mapped(images, (4, 16), im2col=(0, 0, 0, 0, 1, 1))
    launch(device, store_box, tile, mapped, (0, 2, 1, 0), TensorStore(4, im2col=True))
    assert images.ravel().tolist() == [0] * 28 + tile.tolist() + [0] * 28


@pytest.mark.parametrize("tensor", [True, False])
def test_multicast_reaches_the_blocks_in_its_mask(device, tensor):
    @cute.kernel
    def kernel(source, out):
        stage, barrier = shared(cute.Int32, 64, "stage", 128), expecting(256)
        half, mask = block() // 2, 0b0101 << block() % 2
        policy = op(CreatePolicy("evict_first"))
        if thread() == 0:
            target = stage.iterator + half * 32
            if tensor:
                load = TensorLoad(2, multicast=True, has_policy=True)
                op(load, target, source, 0, block(), barrier, mask, policy)
            else:
                load = BulkCopy(Space.SHARED_CLUSTER, Space.GLOBAL, multicast=True, has_policy=True)
                op(load, target, source.iterator + block() * 32, 128, barrier, mask, policy)
        arch.mbarrier_wait(barrier, 0)
        copy(stage, out[block(), None])
        cluster_sync()

    rows, out = counting((4, 32)), zeros((4, 64))
    launch(device, kernel, Mapped(rows, (32, 1)) if tensor else rows, out, grid=4, cluster=4)
    assert (out.reshape(8, 32) == rows[[0, 2, 1, 3] * 2]).all()


@pytest.mark.parametrize("multicast", [False, True])
def test_a_pairs_loads_signal_one_of_its_blocks(blackwell, multicast):
    @cute.kernel
    def kernel(source, out):
        stage, barrier = shared(cute.Int32, 32, "stage", 128), expecting(256)
        leader = barrier.address & 0xFEFFFFFF
        if thread() == 0 and (block() < 2 or not multicast):
            load = TensorLoad(2, multicast=multicast, cta_group=2)
            op(load, stage, source, 0, block(), leader, *[0b0101 << block()] * multicast)
        if block() % 2 == 0:
            arch.mbarrier_wait(barrier, 0)
        cluster_sync()
        copy(stage, out[block(), None])

    rows, out = counting((4, 32)), zeros((4, 32))
    launch(blackwell, kernel, Mapped(rows, (32, 1)), out, grid=4, cluster=4)
    assert (out == rows[[0, 1, 0, 1] if multicast else [0, 1, 2, 3]]).all()


@pytest.mark.parametrize("reduction", [None, "add"])
def test_runs_of_bytes_go_in_across_and_out(device, reduction):
    reduces = {"reduction": reduction, "type": ir.S32} if reduction else {}

    @cute.kernel
    def kernel(source, out):
        first, second = shared(cute.Int32, 32), shared(cute.Int32, 32)
        second[thread()] = 1000
        arch.fence_proxy("async")
        loaded, crossed = expecting(128), expecting(128)
        if thread() == 0:
            row = source.iterator + block() * 32
            op(BulkPrefetch(), row, 128)
            op(BulkCopy(Space.SHARED_CLUSTER, Space.GLOBAL), first, row, 128, loaded)
            arch.mbarrier_wait(loaded, 0)
            target, signal = (arch.mapa(each, 1 - block()) for each in (second.iterator, crossed))
            op(BulkCopy(Space.SHARED_CLUSTER, Space.SHARED, **reduces), target, first, 128, signal)
            arch.mbarrier_wait(crossed, 0)
            op(
                BulkCopy(Space.GLOBAL, Space.SHARED, **reduces),
                out.iterator + block() * 32,
                second,
                128,
            )
            op(BulkCommit())
            op(BulkWait(0, read=True))
        cluster_sync()

    source, out = counting((2, 32)), counting((2, 32))
    launch(device, kernel, source, out, grid=2, cluster=2)
    assert (out == source[::-1] + (1000 + source if reduction else 0)).all()


@pytest.mark.parametrize("place", [Space.SHARED, Space.GLOBAL])
def test_a_kernel_edits_every_field_of_a_tensor_map(device, place):
    @cute.kernel
    def kernel(original, other, workspace, out):
        draft = shared(cute.Int32, 32, "draft", 128) if place is Space.SHARED else workspace
        address = original.address
        draft[thread()] = op(Load(Space.GENERIC, ir.S32), address + thread() * 4)
        arch.sync_warp()
        if thread() == 0:
            for field, immediate, *value in [
                ("global_address", None, other),
                ("rank", None, 1),
                ("elemtype", 10),
                *[("global_dim", axis, extent) for axis, extent in enumerate((24, 10))],
                ("global_stride", 0, 64),
                *[("box_dim", axis, side) for axis, side in enumerate((16, 16))],
                ("element_stride", 1, 2),
                ("interleave_layout", 0),
                ("swizzle_mode", 1),
                ("fill_mode", 1),
            ]:
                op(ReplaceInTensorMap(place, field, immediate), draft, *value)
        arch.sync_warp()
        if place is Space.SHARED:
            op(PublishTensorMap(), workspace, draft)
        else:
            op(TensorMapRelease())
        stage, barrier = stage_for(out), expecting(256)
        if thread() == 0:
            op(TensorMapAcquire(), workspace)
            op(TensorLoad(2), stage, workspace, 16, 1, barrier)
        arch.mbarrier_wait(barrier, 0)
        copy(stage, out)

    other = aligned((counting((10, 32)) % 251).astype(ml_dtypes.bfloat16))
    out = zeros(128, other.dtype)
    launch(device, kernel, Mapped(counting((4, 4, 4)), (4, 2, 2)), other, zeros(32), out)
    expected = swizzle(box_of(other[:, :24], (16, 1), (16, 16), (1, 2), np.nan), 1)
    np.testing.assert_array_equal(out.astype(np.float32), expected.astype(np.float32))


def test_forbidden_modifiers_are_refused():
    with pytest.raises(ValueError, match="from GLOBAL to SHARED_CLUSTER"):
        BulkCopy(Space.GLOBAL, Space.GLOBAL)
    with pytest.raises(ValueError, match="multicast"):
        BulkCopy(Space.GLOBAL, Space.SHARED, multicast=True)
    with pytest.raises(ValueError, match="from 3 to 5"):
        TensorLoad(2, im2col=True)
    with pytest.raises(ValueError, match="immediate of global_stride"):
        ReplaceInTensorMap(Space.SHARED, "global_stride", 4)
