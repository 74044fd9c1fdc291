"""TMA loads feeding WGMMA, exactly against NumPy, and the rules of the operations."""

import re

import numpy as np
import pytest
from one_block import REFUSED, expecting, shared_tensor

import warploom as wl
from warploom import cute
from warploom.cute.nvgpu import OperandMajorMode, OpError, cpasync, warpgroup
from warploom.cute.nvgpu.warpgroup import Field, OperandSource, SmemLayoutAtomKind
from warploom.utils import hopper_helpers

F16, BF16, F32, TF32 = wl.Float16, wl.BFloat16, wl.Float32, wl.TFloat32
E4M3, E5M2, I8, U8, I32 = wl.Float8E4M3FN, wl.Float8E5M2, wl.Int8, wl.Uint8, wl.Int32
K, MN = OperandMajorMode.K, OperandMajorMode.MN
SMEM, RMEM = OperandSource.SMEM, OperandSource.RMEM
KINDS = [kind.name for kind in SmemLayoutAtomKind]


@cute.kernel
def load_and_multiply(mma, loads, c, multiply: wl.Constexpr):
    tidx = cute.arch.thread_idx()[0]
    tiles = [shared_tensor(load.atom.value_type, load.smem_layout) for load in loads]
    barrier = expecting(sum(cute.size(tile) * tile.element_type.bytes for tile in tiles))
    if cute.arch.warp_idx() == 0:
        for (atom, source), tile in zip(loads, tiles):
            whole = cute.local_tile(source, cute.product_each(tile.shape), (0, 0))
            to, start = cpasync.tma_partition(
                atom, 0, cute.make_layout(1), cute.group_modes(tile, 0), cute.group_modes(whole, 0)
            )
            cute.copy(atom, start, to, tma_bar_ptr=barrier)
    cute.arch.mbarrier_wait(barrier, 0)

    thread = mma.get_slice(tidx)
    a, b, out = thread.partition_A(tiles[0]), thread.partition_B(tiles[1]), thread.partition_C(c)
    rows = mma.make_fragment_A(a)
    if mma.op.a_src is RMEM:
        cute.autovec_copy(a, rows)
    multiply(mma, rows, mma.make_fragment_B(b), out)


def overwrite(mma, a, b, out):
    acc = mma.make_fragment_C(out)
    warpgroup.fence()
    cute.gemm(mma, acc, a, b, acc)
    warpgroup.commit_group()
    warpgroup.wait_group(0)
    out.store(acc.load())


def operand(rng, rows, depth, dtype, kind):
    values = rng.integers(-2 if dtype.signed else 0, 3, (rows, depth))
    return values.astype(dtype.numpy_dtype, order="F" if kind.startswith("MN") else "C")


def run(
    device,
    n=64,
    types=(F16, F16, F32),
    kinds=("K_SW128", "K_SW128"),
    source=SMEM,
    multiply=overwrite,
    atoms=(1, 1, 1),
    repeats=(1, 1),
):
    """Return A B^T by NumPy, C before and after the kernel, and the compiled function."""
    rng = np.random.default_rng(n)
    shape = (64 * atoms[0] * repeats[0], n * atoms[1] * repeats[1])
    depth = 2048 // types[0].width  # Two lines of the widest swizzle.
    a, b = (operand(rng, *each) for each in zip(shape, (depth,) * 2, types, kinds))
    before = rng.integers(-9, 9, shape).astype(types[2].numpy_dtype)
    majors = [OperandMajorMode(kind.split("_")[0]) for kind in kinds]

    @cute.jit
    def host(a, b, c):
        mma = hopper_helpers.make_trivial_tiled_mma(
            *types[:2], *majors, types[2], atoms, (64, n), source
        )
        loads = []
        for tensor, kind in zip((a, b), kinds):
            atom = warpgroup.make_smem_layout_atom(SmemLayoutAtomKind[kind], tensor.element_type)
            layout = cute.tile_to_shape(atom, tensor.shape, (1, 0) if "MN" in kind else (0, 1))
            op = cpasync.CopyBulkTensorTileG2SOp()
            loads.append(cpasync.make_tiled_tma_atom(op, tensor, layout, tensor.shape))
        load_and_multiply(mma, loads, c, multiply).launch(block=(mma.size, 1, 1))

    c = before.copy()
    compiled = device.run(host, a, b, c)
    return a.astype(np.float64) @ b.astype(np.float64).T, before, c, compiled


def check(device, **case):
    product, _, c, compiled = run(device, **case)
    np.testing.assert_array_equal(c, product)
    return compiled


@pytest.mark.parametrize("shift", [0, 5])
@pytest.mark.parametrize("index", range(8), ids=KINDS)
@pytest.mark.sampled(4)
def test_every_layout_of_both_operands(device, index, shift):
    dtype = BF16 if shift else F16
    check(
        device, n=128, types=(dtype, dtype, F32), kinds=(KINDS[index], KINDS[(index + shift) % 8])
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_from_registers(device, kind):
    check(device, n=128, kinds=(kind, kind), source=RMEM)


TYPES = [
    (F16, F16, F16), (BF16, BF16, F32), (TF32, TF32, F32),
    *[(a, b, acc) for a in (E4M3, E5M2) for b in (E4M3, E5M2) for acc in (F16, F32)],
    *[(a, b, I32) for a in (I8, U8) for b in (I8, U8)],
]  # fmt: skip


@pytest.mark.parametrize("source", [SMEM, RMEM])
@pytest.mark.parametrize("types", TYPES, ids=str)
@pytest.mark.sampled(8)
def test_every_type(device, types, source):
    turn = TYPES.index(types) + (source is RMEM)
    kinds = (KINDS[4 + turn % 4], KINDS[4 + (turn + 1) % 4])
    check(device, n=48, types=types, kinds=kinds, source=source)


@pytest.mark.parametrize(
    ("n", "kind"),
    [
        (8, "K_SW128"), (8, "MN_INTER"), (16, "MN_SW32"), (24, "K_SW32"), (40, "MN_INTER"),
        (96, "MN_SW64"), (136, "K_INTER"), (192, "MN_SW128"), (248, "K_SW64"), (256, "K_SW128"),
        (256, "MN_SW128"),
    ],
)  # fmt: skip
def test_a_spread_of_n(device, n, kind):
    check(device, n=n, kinds=("K_SW128", kind))


@pytest.mark.parametrize(
    ("atoms", "repeats", "n", "kinds"),
    [
        ((2, 1, 1), (1, 2), 32, ("K_SW128", "K_SW64")),
        ((1, 2, 1), (2, 1), 32, ("MN_SW128", "MN_SW128")),
        ((1, 1, 1), (1, 4), 16, ("K_SW32", "MN_SW128")),
    ],
)
def test_several_warpgroups_and_instructions(device, atoms, repeats, n, kinds):
    check(device, n=n, kinds=kinds, atoms=atoms, repeats=repeats)


def test_d_may_differ_from_c(device):
    def multiply(mma, a, b, out):
        c, d = mma.make_fragment_C(out), mma.make_fragment_C(out)
        c.store(out.load())
        mma.set(Field.ACCUMULATE, True)
        warpgroup.fence()
        cute.gemm(mma, d, a, b, c)
        warpgroup.commit_group()
        warpgroup.wait_group(0)
        out.store(d.load() * 2 - c.load())

    product, before, c, _ = run(device, n=16, multiply=multiply)
    np.testing.assert_array_equal(c, 2 * product + before)


def test_accumulate_is_carried_through_a_run_time_loop(device):
    @cute.jit
    def multiply(mma, a, b, out):
        acc = mma.make_fragment_C(out)
        acc.fill(100)
        view = mma.get_slice(0)
        for k in wl.range(cute.size(a, mode=[2]), unroll=1):
            warpgroup.fence()
            cute.gemm(mma, acc, a[None, None, k], b[None, None, k], acc)
            warpgroup.commit_group()
            view.set("accum_c", True)
        warpgroup.wait_group(0)
        out.store(acc.load())

    check(device, n=16, multiply=multiply)


def test_a_descriptor_is_built_once(simulator):
    (kernel,) = check(simulator, n=16).kernels
    assert kernel.cuda.count("wgmma.mma_async") == 8
    assert len(re.findall(r"& (262143|0x3ffff)", kernel.cuda, re.IGNORECASE)) <= 2


@pytest.mark.parametrize(
    ("kind", "dtype", "text"),
    [
        ("K_SW128", F16, "S<3,4,3> o 0 o (8,64):(64,1)"),
        ("K_INTER", E4M3, "S<0,4,3> o 0 o (8,16):(16,1)"),
        ("MN_SW32", F32, "S<1,4,3> o 0 o (8,8):(1,8)"),
        ("MN_SW64", BF16, "S<2,4,3> o 0 o (32,8):(1,32)"),
    ],
)
def test_layout_atoms(kind, dtype, text):
    assert str(warpgroup.make_smem_layout_atom(SmemLayoutAtomKind[kind], dtype)) == text


HALF, FP8, INT = warpgroup.MmaF16BF16Op, warpgroup.MmaF8Op, warpgroup.MmaI8Op


@pytest.mark.parametrize(
    ("op", "args", "rule"),
    [
        (HALF, (F32, F32, (64, 8, 16), SMEM, K, K), "type of A must be Float16 or BFloat16"),
        (HALF, (BF16, F16, (64, 8, 16), SMEM, K, K), "accumulator for BFloat16 must be Float32"),
        (HALF, (F16, I32, (64, 8, 16), SMEM, K, K), "must be Float16 or Float32, not Int32"),
        (HALF, (F16, F32, (128, 8, 16), SMEM, K, K), "M must be 64"),
        (HALF, (F16, F32, (64, 0, 16), SMEM, K, K), "N must be 8 to 256"),
        (HALF, (F16, F32, (64, 12, 16), SMEM, K, K), "steps of 8, not 12"),
        (HALF, (F16, F32, (64, 264, 16), SMEM, K, K), "N must be 8 to 256"),
        (HALF, (F16, F32, (64, 8, 32), SMEM, K, K), "K for Float16 must be 16"),
        (HALF, (F16, F32, (64, 8), SMEM, K, K), "three Python ints"),
        (HALF, (F16, F32, (64, 8, 16), "smem", K, K), "a_src must be"),
        (HALF, (F16, F32, (64, 8, 16), SMEM, K, "k"), "major mode of B"),
        (FP8, (E4M3, F16, F32, (64, 8, 32), SMEM, K, K), "type of B must be Float8E4M3FN or"),
        (FP8, (E4M3, E5M2, BF16, (64, 8, 32), SMEM, K, K), "accumulator"),
        (FP8, (E4M3, E5M2, F32, (64, 8, 16), SMEM, K, K), "must be 32, not 16"),
        (FP8, (E4M3, E5M2, F32, (64, 8, 32), SMEM, MN, K), "A must be K-major"),
        (FP8, (E4M3, E5M2, F32, (64, 8, 32), RMEM, K, MN), "B must be K-major"),
        (INT, (I8, U8, F32, (64, 8, 32), SMEM, K, K), "must be Int32"),
        (INT, (I8, U8, I32, (64, 40, 32), SMEM, K, K), "multiple of 16 for integers"),
        (warpgroup.MmaTF32Op, ((64, 8, 8), SMEM, K, MN), "B must be K-major"),
    ],
)
def test_each_broken_rule_is_named(op, args, rule):
    with pytest.raises(OpError, match=rule):
        op(*args)


def fragment_of(layout, swizzle=None, dtype=F16, major=K, start=0, alignment=1024):
    """Trace `make_fragment_B` of a shared tensor; return the descriptors' layout and high word."""
    seen = []

    @cute.kernel
    def kernel():
        mma = cute.make_tiled_mma(HALF(F16, F32, (64, 16, 16), SMEM, K, major))
        cute.arch.alloc_smem(I8, 1)
        pointer = cute.recast_ptr(cute.arch.alloc_smem(dtype, 8192, alignment), swizzle) + start
        fragment = mma.make_fragment_B(
            mma.get_slice(0).partition_B(cute.make_tensor(pointer, layout))
        )
        seen.append((str(fragment.layout), fragment.iterator.high))

    @cute.jit
    def host():
        kernel().launch()

    cute.compile(host)
    return seen[0]


ROWS = cute.make_layout((16, 64, 2), stride=(64, 1, 1024))
SW128 = cute.make_swizzle(3, 4, 3)


def test_a_swizzle_of_elements_in_the_layout_is_the_same_as_one_of_bytes_on_the_pointer(simulator):
    composed = cute.make_composed_layout(cute.make_swizzle(3, 3, 3), 0, ROWS)
    assert (
        fragment_of(composed) == fragment_of(ROWS, SW128) == ("(1,1,4,2):(0,0,2,128)", 64 | 1 << 30)
    )


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ((ROWS,), {}, "no descriptor expresses"),
        ((ROWS, cute.make_swizzle(2, 4, 3)), {}, "no descriptor expresses"),
        ((ROWS, SW128), {"major": MN}, "check the major mode"),
        ((ROWS, cute.make_swizzle(3, 3, 3)), {}, "not by S<3,3,3>"),
        ((ROWS, SW128), {"dtype": BF16}, "is Float16, but the tensor holds BFloat16"),
        ((ROWS, SW128), {"start": 4}, "aligned to 16 bytes"),
        ((cute.make_layout((16, 64, 2), stride=(64, 1, 1028)), SW128), {}, "16 bytes apart"),
        ((cute.make_composed_layout(SW128, 0, ROWS),), {}, "put its `inner` on the pointer"),
        (
            (cute.make_composed_layout(cute.make_swizzle(3, 3, 3), 0, ROWS),),
            {"alignment": 128},
            "multiple of 1024 bytes",
        ),
    ],
)
def test_a_tensor_that_no_descriptor_fits_is_refused(simulator, args, options, message):
    with pytest.raises(REFUSED, match=message):
        fragment_of(*args, **options)
