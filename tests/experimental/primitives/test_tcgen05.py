"""Blackwell's primitives, put together as small GEMMs."""

import ml_dtypes
import numpy as np
import pytest
from machine.blackwell import descriptor_bits, instruction_descriptor
from machine.support import aligned, breaks

import warploom as wl
from warploom import AddressSpace, Array, Float16, Float32, Int32, Int64, cute
from warploom.experimental import cuda
from warploom.experimental import primitives as prims

N, K = 32, 64


def shared(dtype, count):
    return Array(dtype, count, space=AddressSpace.smem, alignment=1024)


def meet():
    prims.barrier_cluster_arrive()
    prims.barrier_cluster_wait()


@cute.jit
def wait(barrier):
    while not prims.mbarrier_wait_parity(barrier, 0, prims.MBarrierWait.TRY):
        pass


@cute.jit
def multiply(a_map, b_map, out, blocks: wl.Constexpr, issue: wl.Constexpr):
    """Load a tile of A and of B into each block, let `issue` multiply them, and store the sums."""
    group, rank, warp = f"cta_{blocks}", prims.cluster_ctarank(), cute.arch.warp_idx()
    a, b = (shared(wl.Uint8, each.shared_storage_bytes) for each in (a_map, b_map))
    barriers, slot = shared(Int64, 2), shared(Int32, 1)
    if warp == 0:
        prims.tcgen05_alloc(slot, 64, group=group)
        prims.tcgen05_relinquish_alloc_permit(group=group)
        if prims.elect_sync():
            prims.mbarrier_init(barriers, 1)
            prims.mbarrier_init(barriers.subview(1), 1)
    meet()
    sums = prims.make_tmem_ptr(slot.load(), Float32)
    if warp == 0 and prims.elect_sync():
        for tile, source in ((a, a_map), (b, b_map)):
            place = (0, rank * source.box_dims[1])
            prims.cp_async_bulk_tensor_shared_cluster_global(
                tile, source.get_ptr(), place, barriers, group=group
            )
        if rank == 0:
            total = blocks * (a_map.global_tx_bytes() + b_map.global_tx_bytes())
            prims.mbarrier_arrive_expect_tx(barriers, total)
            wait(barriers)
            layout = a_map.swizzle.to(prims.Tcgen05SmemSwizzle)
            issue(sums, *[prims.Tcgen05SmemDesc.build(x, 16, 1024, layout=layout) for x in (a, b)])
            prims.tcgen05_commit(barriers.subview(1), multicast_mask=2**blocks - 1, group=group)
    wait(barriers.subview(1))
    prims.tcgen05_fence(prims.Tcgen05Fence.AFTER_THREAD_SYNC)
    own = prims.make_tmem_ptr_from_warp_row_col(
        slot.load(), warp, prims.TmemAddr(slot.load()).col_id, Float32
    )
    for half in wl.range_constexpr(2):  # An offset counts columns.
        row = prims.tcgen05_ld("32x32b", own.data_ptr() + half * N // 2, num=N // 2)
        out[128 * rank + cute.arch.thread_idx()[0], half * N // 2 : N // 2] = row
    prims.tcgen05_wait("load")
    meet()
    if warp == 0:
        prims.tcgen05_dealloc(sums, 64, group=group)


def run(device, a, b, issue, blocks=1, dtype=None):
    @cute.kernel
    def kernel(a_map, b_map, out: Array):
        multiply(a_map, b_map, out, blocks, issue)

    @cute.jit
    def host(a, b, out):
        kind = dtype or a.element_type
        inner, row_bytes = 1024 // max(kind.width, 8), a.shape[1] * a.element_type.bytes
        maps = [
            cuda.create_tensor_map_tiled(
                x.iterator.toint(),
                kind,
                [inner, x.shape[0]],
                [row_bytes // 16],
                [inner, x.shape[0] // blocks],
                swizzle=cuda.TensorMapSwizzle.s128b,
            )
            for x in (a, b)
        ]
        kernel(*maps, out).launch(grid=blocks, block=128, cluster=blocks)

    out = aligned(np.zeros((128 * blocks, N), np.float32))
    device.run(host, aligned(a), aligned(b), out)
    return out


@pytest.mark.parametrize("blocks", [1, 2])
def test_a_gemm(blackwell, blocks):
    @cute.jit
    def issue(sums, a, b):
        shape = prims.Tcgen05InstrDesc.build(c_dtype=Float32, n_dim=N, m_dim=128 * blocks)
        for step in range(K // 16):
            prims.tcgen05_mma("f16", f"cta_{blocks}", sums, a, b + 2 * step, shape, step > 0)
            a = a.advance_start_address(32)

    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, (rows, K)).astype(np.float16) for rows in (128 * blocks, N))
    assert (run(blackwell, a, b, issue, blocks) == a.astype(float) @ b.T).all()


def test_a_block_scaled_gemm_of_padded_fp4(blackwell):
    @cute.jit
    def issue(sums, a, b):
        scales, in_tmem = shared(wl.Uint32, 128), sums.subview(N)
        for at in range(128):
            scales[at] = 0x807F7E7D  # 1/4, 1/2, 1 and 2, for the four steps along K.
        prims.fence_proxy(prims.Proxy.ASYNC_SHARED, space=prims.SharedSpace.shared_cta)
        shape, multicast = prims.S2TCopyMode.S2T_32x128b_WARPX4
        source = prims.Tcgen05SmemDesc.build(scales, 16, 128)
        prims.tcgen05_cp(shape, in_tmem, source, multicast=multicast)
        fp4 = wl.Float4E2M1FN
        product = prims.Tcgen05MxInstrDesc.build(
            a_dtype=fp4, b_dtype=fp4, scale_format=1, n_dim=N, m_dim=128
        )
        for step in range(4):
            operands = (a + 2 * step, b + 2 * step, product.set_sf_ids(step, 3), step > 0)
            prims.tcgen05_mma_block_scale("mxf8f6f4", "cta_1", sums, *operands, in_tmem, in_tmem)

    a, b = (np.random.default_rng(rows).integers(0, 16, (rows, 128), np.uint8) for rows in (128, N))
    pairs = [codes[:, ::2] | codes[:, 1::2] << 4 for codes in (a, b)]
    a, b = (codes.view(ml_dtypes.float4_e2m1fn).astype(float) for codes in (a, b))
    expected = (a * np.repeat([0.25, 0.5, 1, 2], 32)) @ (2 * b).T
    assert (run(blackwell, *pairs, issue, dtype=wl.Float4E2M1FN) == expected).all()


def one_warp(device, body, *arrays):
    kernel = cute.kernel(body)

    @cute.jit
    def host(*tensors):
        kernel(*tensors).launch(block=32)

    device.run(host, *arrays)


def test_a_tile_goes_through_tensor_memory_and_is_transposed(blackwell):
    def body(source: Array, out: Array):
        lane, slot = cute.arch.lane_idx(), shared(Int32, 1)
        rows, columns = shared(Float16, 256), shared(Float16, 256)
        prims.cp_async_shared_global(rows.subview(8 * lane), source.data_ptr(8 * lane), 16, "cg")
        prims.cp_async_commit_group()
        prims.cp_async_wait_group(0)
        prims.tcgen05_alloc(slot, 32)
        tile = prims.TmemAddr.from_row_col(0, slot.load()).as_ptr(Float16)
        prims.tcgen05_st("32x32b", tile, rows[8 * lane : 8], unpack=True)
        prims.tcgen05_wait(prims.Tcgen05Wait.STORE)
        words = prims.tcgen05_ld("16x128b", tile, pack=True).bitcast(Int32)
        swizzle = wl.Swizzle.from_name("s32b")
        prims.stmatrix(columns.data_ptr(8 * lane).apply_swizzle(swizzle), words, "col")
        prims.tcgen05_wait(prims.Tcgen05Wait.LOAD)
        prims.tcgen05_dealloc(tile, 32)
        if lane >= 16:
            prims.exit()
        out[lane, 0:8] = columns[8 * lane : 8]

    source, out = np.arange(256, dtype=np.float16).reshape(32, 8), np.zeros((16, 8), np.float16)
    one_warp(blackwell, body, source, out)
    assert (out[:8] == source[:8].T).all()
    assert (out[8:] == source[8:16].T[np.arange(8) ^ 1]).all()


def test_descriptors_have_the_bits_of_the_isa(blackwell_simulator):
    def body(out: Array):
        tile = shared(Float16, 64)
        matrix = prims.Tcgen05SmemDesc.build(tile, 32, out[0], base_offset=5, layout=6)
        out[0] = matrix.advance_start_address(48) - (tile.data_ptr().toint() >> 4)
        flags = {"a_major": 1, "b_negate": 1, "n_dim": 48, "m_dim": 256}
        out[1] = prims.Tcgen05InstrDesc.build(a_dtype=wl.Float8E5M2, **flags)
        fp4 = {"a_dtype": wl.Float4E2M1FN, "b_dtype": wl.Float4E2M1FN}
        out[2] = prims.Tcgen05MxOmmaInstrDesc.build(scale_format=1, a_sf_id=2, **fp4, **flags)

    kernel, out = cute.kernel(body), np.array([512, 0, 0], np.int64)
    blackwell_simulator.run(cute.jit(lambda out: kernel(out).launch(), preprocess=False), out)
    assert out.view(np.uint64).tolist() == [
        descriptor_bits(32, 512, 32, 48) | 5 << 49,
        instruction_descriptor(256, 48, "e5m2", "f16", 0, 3 << 14),
        instruction_descriptor(256, 48, "e2m1x2", d=0, more=3 << 14 | 1 << 23 | 2 << 29),
    ]


MATRIX, SHAPE = prims.Tcgen05SmemDesc.build, prims.Tcgen05InstrDesc.build


@pytest.mark.parametrize(
    "describe",
    [
        lambda tile, n: MATRIX(tile.subview(n), 16, 128),
        lambda tile, n: MATRIX(tile, 16, n),
        lambda tile, n: MATRIX(tile, 16, 128).advance_start_address(n),
    ],
)
def test_a_descriptor_drops_no_bits_of_a_run_time_number(blackwell_simulator, describe):
    def body(numbers: Array):
        numbers[1] = describe(shared(wl.Uint8, 64), numbers[0])

    one_warp(blackwell_simulator, body, np.array([32, 0]))
    with breaks("false-assumption", "not a multiple of 16"):
        one_warp(blackwell_simulator, body, np.array([8, 0]))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda smem, tmem: prims.tcgen05_alloc(smem, 96), "columns of an allocation"),
        (lambda smem, tmem: prims.tcgen05_dealloc(smem, 32), "must be in tensor memory"),
        (lambda smem, tmem: prims.tcgen05_ld("32x32b", tmem, num=3), "repetition of 32x32b"),
        (lambda smem, tmem: prims.tcgen05_st("16x256b", tmem, 1.0), "multiple of 4 words"),
        (lambda smem, tmem: MATRIX(smem, 8, 128), "in steps of 16, not 8"),
        (lambda smem, tmem: MATRIX(smem, 16, 16).advance_start_address(8), "multiples of 16"),
        (lambda smem, tmem: MATRIX(smem, 16, 16, 0, cuda.TensorMapSwizzle.s64b), r"use \.to"),
        (lambda smem, tmem: SHAPE(n_dim=12, m_dim=128), "`n_dim` goes from"),
        (lambda smem, tmem: SHAPE(n_dim=8, m_dim=64, c_dtype=wl.BFloat16), "`c_dtype` must be"),
        (lambda smem, tmem: prims.tcgen05_mma("f16", "cta_1", tmem, tmem, smem, 0, 0), "B is"),
        (lambda smem, tmem: prims.stmatrix(smem, 0, "row", shape="m16n8"), "layout COL"),
    ],
)
def test_mistakes_are_named(blackwell_simulator, use, message):
    def body():
        use(shared(Int32, 64), prims.make_tmem_ptr(0, Float32))

    with pytest.raises((ValueError, TypeError), match=message):
        one_warp(blackwell_simulator, body)
