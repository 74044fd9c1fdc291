import numpy as np
import pytest
from experimental.primitives.support import LANES, run, run_on, shared
from machine.support import aligned

import warploom as wl
from warploom import Array, CompileError, Float16, Int32, Vector, cute
from warploom.experimental import primitives as prims


def test_a_signed_counter_wraps_as_an_unsigned_one(device):
    def body(out: Array):
        prims.griddepcontrol(prims.GridDepAction.WAIT)
        old = prims.atomicrmw(prims.AtomicOp.INC, out.data_ptr().to_llvm_ptr(), Int32(9))
        out[1] = prims.redux_sync(old, prims.ReductionKind.ADD, 0xFFFFFFFF)

    out = np.zeros(2, np.int32)
    run(device, body, out)
    assert out.tolist() == [2, 3 * 45 + 1]


@pytest.mark.runs("PerformanceEvent", "PrefetchUniform")
def test_loads_and_stores_take_their_modifiers(device):
    def body(data: Array, out: Array):
        lane, tile = cute.arch.lane_idx(), shared(Int32, 32)
        for hint in (prims.prefetch_l1, prims.prefetchu, prims.prefetch_l2):
            hint(data)
        prims.prefetch_l2(data, evict_priority="last")
        prims.pmevent(3)
        four = prims.load_ext(
            data.data_ptr(4 * lane), count=4, cache_modifier="cg", prefetch="128b"
        )
        prims.store_ext(four + 1, out.data_ptr((0, 4 * lane)), evict=prims.L1EvictKind.FIRST)
        prims.store_ext(lane, tile.data_ptr(lane), order="volatile")
        prims.fence_acq_rel("cta")
        prims.memory_barrier(prims.MemScope.GPU)
        generic = prims.mapa(tile, 0, addrspace=0).data_ptr(lane)
        out[1, lane] = prims.load_ext(generic, order="acquire", scope="cluster")
        number = prims.cvta_to(tile.data_ptr(lane).tospace(0).toint(), "shared", size="u32")
        out[2, lane] = wl.inttoptr(number, wl.AddressSpace.smem, Int32).load()

    data, out = np.arange(128, dtype=np.int32), np.zeros((3, 128), np.int32)
    run_on(device, body, data, out)
    assert (out[0] == data + 1).all()
    assert (out[1:, :32] == LANES).all()


def test_atomics_compare_as_their_values_do(device):
    def body(out: Array):
        lane = cute.arch.lane_idx()
        prims.atomicrmw("max", out.data_ptr(0), lane - 40)
        prims.atomicrmw("max", out.data_ptr(1), wl.Uint32(lane - 8))
        prims.atomicrmw("cas", out.data_ptr(2), -99, b=7, mem_order="acq_rel", syncscope="sys")
        prims.red("min", "u32", out.data_ptr(3), lane + 3, mem_scope="cta")

    out = np.full(4, -99, np.int32)
    run_on(device, body, out)
    assert out.tolist() == [-9, -1, 7, 3]


def test_vectors_are_added_to_global_memory(device):
    def body(halves: Array, singles: Array):
        pair = Vector([1, 2], dtype=Float16)
        prims.red("add", "f16x2", halves, pair.bitcast(Int32)[0])
        prims.red("add", "f16", halves.data_ptr(2), pair)
        prims.red("add", "f16x2", halves.data_ptr(4), 0x4000_3C00)
        normal = 0x1000000000000000
        prims.red("add", "f32", singles, Vector([1.0, 2.0, 3.0, 4.0]), cache_hint=normal)

    halves, singles = np.zeros(6, "f2"), aligned(np.zeros(4, "f4"))
    run_on(device, body, halves, singles)
    assert (halves.tolist(), singles.tolist()) == ([32, 64] * 3, [32, 64, 96, 128])


@pytest.mark.runs("RestrictedProxyFence", "StoreBulk")
def test_shared_memory_is_cleared_and_stored_through_a_mask(blackwell):
    def body(out: Array):
        tile = shared(wl.Uint8, 64)
        tile[0:64] = wl.full(64, 7, wl.Uint8)
        prims.st_bulk(tile.subview(16), 24)
        prims.fence_proxy_async_release_sync_restrict()
        prims.cp_async_bulk_global_shared_cta(out, tile, 64, byte_mask=0x0FFF)
        prims.cp_async_bulk_commit_group()
        prims.cp_async_bulk_wait_group(0)

    out, at = aligned(np.full(64, 1, np.uint8)), np.arange(64)
    run_on(blackwell, body, out, block=1)
    assert (out == np.where(at % 16 >= 12, 1, np.where((at >= 16) & (at < 40), 0, 7))).all()


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda out: prims.atomicrmw("cas", out, 1), "cas takes `a` and `b`"),
        (lambda out: prims.load_ext(out, order="acquire"), "scope of a acquire"),
        (lambda out: prims.load_ext(out, count=3), "power of two"),
        (lambda out: prims.prefetch_l2(out, evict_priority="first"), "eviction priority"),
        (lambda out: prims.cp_async_bulk_prefetch(out, 24), "multiple of 16"),
        (lambda out: prims.fence_sync_restrict("acq_rel"), "order of a sync_restrict"),
        (lambda out: prims.fence_proxy_acquire("gpu", out, 64), "constant 128"),
        (lambda out: prims.fence_proxy_release("gpu", to_proxy="async"), "generic to tensormap"),
        (lambda out: prims.tensormap_replace("fill_mode", out, new_value=1), "new_value_attr"),
        (lambda out: prims.pmevent(16), "from 0 to 15"),
    ],
)
def test_mistakes_are_named(simulator, use, message):
    def body(out: Array):
        use(out)

    with pytest.raises((ValueError, CompileError), match=message):
        run_on(simulator, body, np.zeros(32, np.int32))


def test_a_run_of_several_chunks_is_swizzled_chunk_by_chunk(device):
    def body(out: Array):
        lane, swizzle = cute.arch.lane_idx(), wl.Swizzle.from_name("s128b")
        tile = shared(Int32, (32, 32), alignment=1024)
        row = tile.subview(32 * lane).ir_value()
        row.store_swizzled(Vector(range(32)), swizzle, alignment=128)
        out[0, lane, 0:32] = tile[lane, 0:32]
        out[1, lane, 0:8] = (row + 4).load_swizzled(swizzle, count=8)

    out = np.zeros((2, 32, 32), np.int32)
    run_on(device, body, out)
    assert (out[0] == LANES ^ LANES[:, None] % 8 * 4).all()
    assert (out[1, :, :8] == np.arange(4, 12)).all()
