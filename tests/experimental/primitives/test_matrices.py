import numpy as np
import pytest
from experimental.primitives.support import run_on, shared, wait
from machine.support import aligned

import warploom as wl
from warploom import Array, Float16, Float32, Int64, Vector, cute
from warploom.experimental import cuda
from warploom.experimental import primitives as prims
from warploom.hw.packing import pack_bits


def integers(*shape):
    return aligned(np.random.default_rng(shape).integers(-3, 4, shape).astype("f2"))


def test_a_warp_multiplies_what_it_loaded(device):
    def body(a: Array, b: Array, out: Array):
        lane, tile = cute.arch.lane_idx(), shared(Float16, (24, 16))
        if lane < 16:
            tile[lane, 0:16] = a[lane, 0:16]
        if lane < 8:
            tile[16 + lane, 0:16] = b[lane, 0:16]
        prims.bar_warp_sync()
        rows = prims.ldmatrix(tile.data_ptr((lane % 16, lane // 16 * 8)), 4, prims.MMALayout.ROW)
        columns = prims.ldmatrix(tile.data_ptr((16 + lane % 8, lane // 8 % 2 * 8)), 2, "row")
        pairs = [columns[at : at + 1].bitcast(Float16) for at in range(2)]
        sums = prims.mma_sync(
            None, (16, 8, 16), "row", "col", rows, pairs, [1.0] * 4, multiplicand_a_ptx_type="f16"
        )
        for half in wl.range_constexpr(2):
            out[lane // 4 + 8 * half, lane % 4 * 2 : 2] = Vector(sums[2 * half : 2 * half + 2])

    a, b, out = integers(16, 16), integers(8, 16), np.zeros((16, 8), "f4")
    run_on(device, body, a, b, out)
    assert (out == a @ b.T + 1).all()


@pytest.mark.parametrize(
    ("name", "dtype", "k", "selector"),
    [
        ("f16", "f2", 16, 3),
        ("f16", "f2", 32, 1),
        ("tf32", "f4", 8, 2),
        ("tf32", "f4", 16, 0),
        ("s8", "i1", 32, 1),
        ("s8", "i1", 64, 0),
    ],
)
@pytest.mark.runs("SparseMma")
def test_a_sparse_product_takes_its_metadata_from_the_selected_lanes(
    device, name, dtype, k, selector
):
    def body(a: Array, b: Array, metadata: Array, out: Array):
        lane = cute.arch.lane_idx()
        row, column = lane // 4, lane % 4
        rows = [a[row + 8 * (at % 2), column + 4 * (at // 2)] for at in range(a.shape[1] // 2)]
        columns = [b[row, column + 4 * at] for at in range(b.shape[1] // 4)]
        types = {"multiplicand_a_ptx_type": name, "multiplicand_b_ptx_type": name}
        zeros = [0 if name == "s8" else 0.0] * 4
        sums = prims.mma_sp_sync(
            None, (16, 8, k), rows, columns, zeros, metadata[lane], selector, **types
        )
        for at in wl.range_constexpr(4):
            out[row + 8 * (at // 2), 2 * column + at % 2] = sums[at]

    rng, size = np.random.default_rng(k), 2 if name == "tf32" else 4
    stored, b = (rng.integers(-3, 4, shape).astype(dtype) for shape in ((16, k // 2), (8, k)))
    places = np.sort(rng.random((16, k // size, size)).argsort()[..., : size // 2])
    dense = np.zeros((16, k // size, size))
    np.put_along_axis(dense, places, stored.reshape(places.shape), axis=-1)
    nibbles = 4 + 10 * places[..., 0] if name == "tf32" else places @ [1, 4]
    packed = (nibbles[:, ::2] | nibbles[:, 1::2] << 4).astype(np.uint8)
    parts = packed.view("u4" if name == "s8" else "u2")
    words = np.stack([parts[:8], parts[8:]], axis=-1).reshape(8, -1).view(np.int32)
    metadata = np.zeros((8, 4 // words.shape[1], words.shape[1]), np.int32)
    metadata[:, selector] = words
    out = np.zeros((16, 8), "f4")
    run_on(device, body, stored.view("i4"), b.view("i4"), metadata.ravel(), out)
    assert (out == dense.reshape(16, k) @ b.T).all()


@pytest.mark.parametrize("in_place", [True, False])
def test_a_warpgroup_multiplies_swizzled_tiles(device, in_place):
    swizzle = cuda.TensorMapSwizzle.s128b

    @cute.kernel
    def kernel(a_map, b_map, out: Array):
        thread, barrier = cute.arch.thread_idx()[0], shared(Int64, 1)
        a, b = (shared(Float16, each.box_volume, alignment=1024) for each in (a_map, b_map))
        if thread == 0:
            prims.mbarrier_init(barrier, 1)
            prims.fence_proxy("async")
            prims.mbarrier_arrive_expect_tx(barrier, 72 * 128)
            prims.cp_async_bulk_tensor_shared_cta_global(a, a_map.get_ptr(), (0, 0), barrier)
            prims.cp_async_bulk_tensor_shared_cta_global(b, b_map.get_ptr(), (0, 0), barrier)
        prims.barrier_cta_sync_aligned()
        wait(barrier)
        layout = swizzle.to(prims.WgmmaSwizzle)
        rows, columns = (prims.WgmmaSmemDesc.build(x, 16, 1024, layout=layout) for x in (a, b))
        acc = Array(Float32, 4) if in_place else (0.0,) * 4
        prims.wgmma_fence_aligned()
        for k in wl.range_constexpr(4):
            tiles, types = (rows + 2 * k, columns + 2 * k), ("f16", "f16", "f32")
            scales = "one" if k else "zero", "neg", "one"
            acc = prims.wgmma_mma_async(
                None, acc, *tiles, (64, 8, 16), *types, *scales, "row", "col"
            )
        prims.wgmma_commit_group_sync_aligned()
        prims.wgmma_wait_group_sync_aligned(0)
        for at in wl.range_constexpr(4):
            out[thread // 32 * 16 + thread % 32 // 4 + at // 2 * 8, thread % 4 * 2 + at % 2] = acc[
                at
            ]

    @cute.jit
    def launch(a, b, out):
        maps = [cuda.create_tensor_map_tiled_from_view(x, x.shape, swizzle=swizzle) for x in (a, b)]
        kernel(*maps, out).launch(block=128)

    a, b, out = integers(64, 64), integers(8, 64), np.zeros((64, 8), "f4")
    device.run(launch, a, b, out)
    assert (out == -a @ b.T).all()


@pytest.mark.parametrize(("bits", "source"), [(4, "b4x16_p64"), (6, "b6x16_p32")])
@pytest.mark.runs("LoadPackedMatrix")
def test_packed_elements_get_a_byte_each(blackwell, bits, source):
    def body(packed: Array, out: Array):
        lane, tile = cute.arch.lane_idx(), shared(wl.Uint8, (32, 16))
        tile[lane, 0:16] = packed[lane, 0:16]
        prims.bar_warp_sync()
        row = tile.data_ptr((lane, 0))
        out[0, lane, 0] = prims.ldmatrix(row, 1, "row", shape="m8n16", src_format=source)
        out[1, lane, 0:2] = prims.ldmatrix(row, 2, "col", shape="m16n16", src_format=source)

    codes = np.random.default_rng(0).integers(0, 1 << bits, (32, 16), np.uint8)
    packed = np.pad(pack_bits(codes, bits), ((0, 0), (0, 16 - 2 * bits)), constant_values=255)
    out = np.zeros((2, 32, 2), np.int32)
    run_on(blackwell, body, packed, out)
    assert (out[0, :, 0].copy().view(np.uint8) == codes[:8].ravel()).all()
    assert (out[1].T.copy().view(np.uint8).reshape(16, 16) == codes[:16].T).all()
