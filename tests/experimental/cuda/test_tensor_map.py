import numpy as np
import pytest

from warploom import (
    AddressSpace,
    Array,
    Float4E2M1FN,
    Float4E2M1FNx2,
    Float32,
    GridConstant,
    Int32,
    Int64,
    Swizzle,
    Uint16,
    cute,
)
from warploom.experimental import cuda
from warploom.experimental import primitives as prims


@cute.kernel
def load_box(tensor_map: GridConstant[cuda.TensorMap], start, out: Array):
    """Write to `out` the bytes of shared memory that the box at `start` arrives as."""
    tile = Array(tensor_map.dtype, tensor_map.box_volume, space=AddressSpace.smem, alignment=1024)
    full = Array(Int64, 1, space=AddressSpace.smem)
    prims.mbarrier_init(full, 1)
    prims.fence_mbarrier_init()
    prims.fence_proxy(prims.Proxy.ASYNC)
    prims.mbarrier_arrive_expect_tx(full, tensor_map.global_tx_bytes())
    prims.cp_async_bulk_tensor_shared_cta_global(tile, tensor_map.get_ptr(), start, full)
    while not prims.mbarrier_try_wait_parity(full, 0):
        pass
    for index in range(0, tensor_map.box_volume, 4):
        out[index:4] = tile[index:4]


def box_of(device, source, make_map, start, shape, dynamic=False, dtype=None):
    @cute.jit
    def launch(source, out):
        tensor_map = make_map(source)
        assert tensor_map.box_dims == shape[::-1]
        assert tensor_map.shared_storage_bytes == np.prod(shape) * out.dtype.bytes
        load_box(tensor_map, start, out).launch()

    out = np.zeros(np.prod(shape), dtype or source.dtype)
    device.run(launch, source, out, dynamic=dynamic)
    return out.reshape(shape)


def viewer(*args, **options):
    return lambda tensor: cuda.create_tensor_map_tiled_from_view(tensor, *args, **options)


def counting(*shape, dtype=np.int32):
    return np.arange(1, np.prod(shape) + 1).astype(dtype).reshape(shape)


def test_strides_count_sixteen_bytes_and_the_outside_is_zero(device):
    def make_map(tensor):
        return cuda.create_tensor_map_tiled(tensor.iterator.toint(), Int32, [10, 3], [3], [8, 2])

    source = counting(4, 12)
    box = box_of(device, source, make_map, (4, 2), (2, 8))
    assert box.tolist() == [[*source[2, 4:10], 0, 0], [0] * 8]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
def test_the_order_of_a_matrix_is_deduced(device, dynamic, transposed):
    rows = counting(6, 16)
    source, sides = (rows.T, (8, 2)) if transposed else (rows, (2, 8))
    box = box_of(device, source, viewer(sides), (4, 3), (2, 8), dynamic)
    np.testing.assert_array_equal(box, rows[3:5, 4:12])


@pytest.mark.parametrize("order", [None, (1, 2, 0)])
def test_stride_order_lists_the_modes_from_the_innermost(device, order):
    memory = counting(3, 5, 8)
    make_map = viewer((2, 4, 3), stride_order=order)
    box = box_of(device, memory.transpose(0, 2, 1), make_map, (4, 1, 1), (2, 3, 4))
    np.testing.assert_array_equal(box, memory[1:3, 1:4, 4:8])


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_stride_of_a_mode_of_one_element_is_ignored(device, dynamic):
    source = np.lib.stride_tricks.as_strided(counting(16), (1, 16), (4, 4))
    box = box_of(device, source, viewer((1, 8)), (8, 0), (1, 8), dynamic)
    np.testing.assert_array_equal(box, source[:, 8:])


@pytest.mark.parametrize("swizzle", list(cuda.TensorMapSwizzle)[1:4], ids=lambda mode: mode.name)
def test_swizzles_exchange_chunks(device, swizzle):
    chunks = 1 << swizzle
    source = counting(8, 4 * chunks)
    make_map = viewer(source.shape, swizzle=swizzle, l2_promotion=cuda.TensorMapL2Promotion.none)
    box = box_of(device, source, make_map, (0, 0), source.shape).reshape(-1, 4)
    place = np.arange(8 * chunks)
    np.testing.assert_array_equal(box[place ^ (place // 8 % chunks)], source.reshape(-1, 4))


def test_dtype_keeps_the_bits(device):
    source = counting(2, 8, dtype=np.float16)
    box = box_of(device, source, viewer((2, 8), dtype=Uint16), (0, 0), (2, 8), dtype=np.uint16)
    np.testing.assert_array_equal(box, source.view(np.uint16))


def test_fp4_named_as_pairs_still_counts_single_values(blackwell_simulator):
    @cute.jit
    def launch(source):
        values = cute.recast_tensor(source, Float4E2M1FN)
        packed = {"dtype": Float4E2M1FNx2, "tma_format": cuda.TensorMapDataFormat.B4X16}
        assert viewer((2, 64), **packed)(values).global_tx_bytes() == 64

    blackwell_simulator.run(launch, counting(4, 64, dtype=np.uint8))


@pytest.mark.parametrize(
    ("make_map", "message"),
    [
        (viewer((1, 8)), "doesn't fit a tensor"),
        (viewer((1, 1, 8)), "give stride_order"),
        (viewer((1, 1, 8), stride_order=(2, 1, 1)), "each of 3 modes once"),
        (viewer((8, 1, 1), stride_order=(0, 1, 2)), "static stride 1"),
        (viewer((1, 1, 4), stride_order=(2, 1, 0)), "multiple of 16 bytes"),
        (viewer((1, 1, 8), dtype=Float32), "widths differ"),
        (
            viewer((1, 1, 8), stride_order=(2, 1, 0), tma_format=cuda.TensorMapDataFormat.B4X16),
            "B4X16 can't hold",
        ),
        (lambda _: cuda.create_tensor_map_tiled(0, Int32, [4, 4], [1, 4], [4, 4]), "1 strides"),
    ],
)
def test_mistakes_are_named(simulator, make_map, message):
    with pytest.raises(ValueError, match=message):
        box_of(simulator, counting(2, 2, 8, dtype=np.float16), make_map, (0, 0, 0), (1, 1, 8), True)


def test_the_drivers_types_and_other_swizzles_convert():
    kind = cuda.get_dsl_type_to_tensormap_type(Float4E2M1FN)
    assert (kind, kind.bit_width) == (cuda.TensorMapDataType.f416u4_align16b, 4)
    assert cuda.get_tensormap_type_to_dsl_type(cuda.TensorMapDataType.float32_ftz) is Float32
    assert cuda.TensorMapSwizzle.s64b.to(Swizzle) == Swizzle(2, 4, 3)
    with pytest.raises(ValueError, match="can't read the swizzle s128b_atom_32b"):
        cuda.TensorMapSwizzle.s128b_atom_32b.to(prims.WgmmaSwizzle)
