"""Loads, stores, atomics and shared memory through `cute.arch`."""

import numpy as np
import pytest
from machine.support import block, counting, launch, simulate, thread, zeros

from warploom import CompileError, Float16, Int8, Int32, Int64, Uint32, cute
from warploom.cute import arch


def test_integer_atomics(device):
    @cute.kernel
    def kernel(cells, tickets):
        t, at = thread(), cells.iterator
        tickets[t] = arch.atomic_add(at, 1)
        arch.atomic_max(at + 1, t - 100, sem="relaxed", scope="cta")
        arch.atomic_min(at + 2, Uint32(t - 100))
        arch.atomic_or(at + 3, 1 << t % 8)
        arch.atomic_and(at + 4, ~(1 << t % 8))
        arch.atomic_xor(at + 5, t * t)
        arch.atomic_exch(at + 6, 9, sem="acq_rel")
        arch.red(at + 7, t, op="add", sem="release", scope="sys")
        if arch.atomic_cas(at + 8, cmp=-1, val=t) == -1:
            arch.atomic_add(at + 9, 1)

    cells, tickets = np.array([0, -500, -1, 0, -1, 0, 0, 0, -1, 0], np.int32), zeros(64)
    launch(device, kernel, cells, tickets, block=64)
    squares = np.bitwise_xor.reduce(np.arange(64) ** 2)
    assert cells[[*range(8), 9]].tolist() == [64, -37, -100, 255, -256, squares, 9, 2016, 1]
    assert sorted(tickets) == list(range(64))


@pytest.mark.parametrize("shift", [-10.0, 0.0, 10.0])
def test_float_extrema_of_either_sign(device, shift):
    @cute.kernel
    def kernel(values, cells):
        value = values[thread()]
        arch.atomic_fmax(cells.iterator, value)
        arch.atomic_min(cells.iterator + 1, value)
        arch.atomic_max_float32(cells.iterator + 2, abs(value))

    values = (np.random.default_rng(0).normal(size=32) + shift).astype(np.float32)
    cells = np.array([-np.inf, np.inf, 0], np.float32)
    launch(device, kernel, values, cells)
    assert cells.tolist() == [values.max(), values.min(), abs(values).max()]


def test_modifiers_reach_the_ptx(device):
    @cute.kernel
    def kernel(source, out):
        at = source.iterator
        values = [
            arch.load(at, Int32, sem="acquire", scope="sys"),
            arch.load(at + 1, Int32, cop="cg", level_prefetch_size="size_128b"),
            Int32(arch.load(at + 2, Int8, level1_eviction_priority="evict_no_allocate")),
            Int32(arch.load(at + 2, Int64) >> 32),
        ]
        arch.prefetch(at)
        arch.store(out.iterator, values, cop="wt")
        arch.store(out.iterator + 4, 7, sem="release")

    @cute.jit
    def program(source, out):
        kernel(source, out).launch()

    out = zeros(5)
    source = device.run(program, counting(4), out).kernels[0].cuda
    assert out.tolist() == [1, 2, 3, 4, 7]
    for form in ("ld.acquire.sys", "cg.L2::128B", "L1::no_allocate", "wt.v4.b32", "st.release.gpu"):
        assert form in source


def test_shared_memory_is_handed_out_in_order_and_mapped(device):
    @cute.kernel
    def kernel(out):
        first, cells = arch.alloc_smem(Int8, 3), arch.alloc_smem(Int32, 32, 64)
        rest = arch.get_dyn_smem(Float16, 256)
        arch.store(cells + thread(), 100 * block() + thread())
        arch.cluster_arrive()
        arch.cluster_wait()
        out[block(), thread()] = arch.load(arch.mapa(cells, 1 - block()) + thread(), Int32)
        if thread() == 0:
            out[block(), 32] = cells.toint() - first.toint()
            out[block(), 33] = rest.toint() - first.toint()
            out[block(), 34] = arch.get_dyn_smem_size()
            out[block(), 35] = arch.dynamic_smem_size()
        arch.cluster_arrive()
        arch.cluster_wait()

    out = zeros((2, 36))
    launch(device, kernel, out, grid=2, cluster=2, smem=1000)
    assert out.tolist() == [[*range(at, at + 32), 64, 256, 256, 1000] for at in (100, 0)]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x: arch.atomic_add(x, 1), "expected a pointer"),
        (lambda x: arch.atomic_add(x.iterator, 0.5), "0.5 is not an integer"),
        (lambda x: arch.atomic_add(x.iterator, 1, scope="warp"), "scope must be one of"),
        (lambda x: arch.load(x.iterator, Int32, sem="release"), "memory order must be"),
        (lambda x: arch.load(x.iterator, Int32, ss="cta"), "for shared memory"),
        (lambda x: arch.store(x.iterator, [1, 2, 3]), "power of two"),
        (lambda x: arch.mapa(x.iterator, 0), "must be in shared memory"),
        (lambda x: arch.alloc_smem(Int32, 4, 2048), "1024 bytes"),
    ],
)
def test_bad_arguments_are_refused(misuse, message):
    @cute.kernel
    def kernel(x):
        misuse(x)

    with pytest.raises((CompileError, TypeError, ValueError), match=message):
        simulate(kernel, zeros(4))


def test_vectors_are_added_to_memory(device):
    @cute.kernel
    def kernel(singles, halves, words):
        four = cute.TensorSSA([1.0, 2.0, 3.0, 4.0], 4)
        arch.red(singles.iterator, four, op="add", dtype="f32")
        old = arch.atomic_add(singles.iterator, four)
        cute.make_tensor(singles.iterator + 4, 4).store(old)
        pair = four.to(cute.Float16).bitcast(cute.Uint32)[1]
        arch.red(halves.iterator, pair, op="add", dtype="f16x2")
        arch.red(words.iterator, -1, op="umax", dtype="s32")

    arrays = np.ones(8, np.float32), np.ones(2, np.float16), np.ones(1, np.int32)
    device.run(cute.jit(lambda a, b, c: kernel(a, b, c).launch()), *arrays)
    assert [x.tolist() for x in arrays] == [[3, 5, 7, 9, 2, 3, 4, 5], [4, 5], [-1]]


def test_words_are_stored_in_a_peer_and_the_sizes_of_shared_memory_are_read(device):
    @cute.kernel
    def kernel(out):
        cells, barrier = arch.alloc_smem(cute.Int32, 2, 8), arch.alloc_smem(cute.Int64, 1)
        me = arch.block_idx_in_cluster()
        arch.mbarrier_init(barrier, 1)
        arch.mbarrier_init_fence()
        arch.cluster_arrive()
        arch.cluster_wait()
        arch.mbarrier_arrive_and_expect_tx(barrier, 8, scope="cluster")
        arch.store_async_dsmem(cells, (me + 7, arch.gridid()), barrier, 1 - me)
        arch.mbarrier_wait(barrier, 0)
        sizes = arch.total_smem_size(), arch.aggr_smem_size(), arch.nwarpid()
        for column, value in enumerate([cells.load(), (cells + 1).load() - arch.gridid(), *sizes]):
            out[me, column] = value

    out = np.zeros((2, 5), np.int32)
    device.run(cute.jit(lambda out: kernel(out).launch(grid=2, cluster=2, smem=200)), out)
    assert out.tolist() == [[8, 0, 256, 1224, 64], [7, 0, 256, 1224, 64]]
