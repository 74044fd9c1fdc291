import numpy as np
import pytest
from cutlass import Float32, Int32, Uint32, cute, utils
from cutlass._mlir import ir
from cutlass._mlir.dialects import arith, llvm, math, nvvm, vector
from cutlass.cute.nvgpu import cpasync
from cutlass.cutlass_dsl import T

from warploom.compat.mlir import math as dialect


def rows(device, compute, width, dtype=np.int32):
    @cute.kernel
    def kernel(out):
        x = cute.arch.thread_idx()[0]
        for column, value in enumerate(compute(x)):
            out[x, column] = value

    out = np.zeros((32, width), dtype)
    device.run(cute.jit(lambda out: kernel(out).launch(grid=1, block=32)), out)
    return out


def test_inline_assembly_has_one_result_or_a_struct(device):
    def compute(x):
        one = llvm.inline_asm(Uint32.mlir_type, [x.ir_value()], "popc.b32 $0, $1;", "=r,r")
        two = llvm.inline_asm(
            ir.Type.parse("!llvm.struct<(i32, i32)>"),
            [x.ir_value(), Int32(3).ir_value()],
            "add.s32 $0, $2, $3; mul.lo.s32 $1, $2, $3;",
            "=&r,=&r,r,n",
            has_side_effects=True,
            asm_dialect=llvm.AsmDialect.AD_ATT,
            loc=None,
        )
        return one, *(llvm.extractvalue(T.i32(), two, [n]) for n in range(2))

    assert rows(device, compute, 3).tolist() == [[x.bit_count(), x + 3, 3 * x] for x in range(32)]


def test_vectors_are_taken_apart_and_recast(device):
    def compute(x):
        octets = vector.from_elements(T.vector(4, T.i8()), [x, 1, 0, 0])
        octets = vector.insert(2, octets, [], [2])
        return llvm.bitcast(T.i32(), octets), vector.extract(octets, [x % 4], [])

    wanted = [[0x020100 + x, (x, 1, 2, 0)[x % 4]] for x in range(32)]
    assert rows(device, compute, 2).tolist() == wanted


def test_a_cast_says_whether_the_bits_are_signed():
    assert arith.extui(T.i32(), T.i8()(-1)) == 255
    assert arith.extsi(T.i32(), T.ui8()(255)) == -1
    assert arith.uitofp(T.f64(), Int32(-1)) == 2.0**32 - 1
    assert arith.fptoui(T.i32(), Float32(2.0**31)) == -(2**31)
    assert arith.bitcast(T.i32(), Float32(1)) == 0x3F800000
    with pytest.raises(ValueError, match="knows no type"):
        ir.Type.parse("memref<4xf32>")


def test_math_takes_fast_math_flags(device):
    def compute(x):
        return math.log(Float32(x + 1)), math.log(Float32(x + 1), fastmath=arith.FastMathFlags.fast)

    wanted = np.log(np.arange(1, 33))[:, None].repeat(2, 1)
    np.testing.assert_allclose(rows(device, compute, 2, np.float32), wanted, atol=1e-5)


@pytest.mark.parametrize("name", dialect.__all__)
def test_each_function_of_math_is_that_of_cute(name):
    counts = {"atan2": 2, "copysign": 2, "fma": 3, "fpowi": 2, "ipowi": 2, "powf": 2}
    operands = [3 if name in ("absi", "ipowi") else 0.75, 2, -1][: counts.get(name, 1)]
    wanted = getattr(cute.math, "pow" if name == "powf" else name)(*operands)
    np.testing.assert_equal(getattr(math, name)(*operands), wanted)


def test_absi_takes_a_vector(device):
    def compute(x):
        distances = cute.full((2,), 5, Int32) - x
        return cute.TensorSSA(math.absi(distances), distances.shape, distances.dtype)[1], x

    assert rows(device, compute, 2)[:, 0].tolist() == [abs(5 - x) for x in range(32)]


def test_a_pointer_survives_casts_between_address_spaces(device):
    def compute(x):
        own = utils.SmemAllocator().allocate_array(Int32, 32) + x
        generic = llvm.addrspacecast(llvm.PointerType.get(), own.llvm_ptr)
        generic.store(x * x)
        shared = llvm.addrspacecast(llvm.PointerType.get(3), generic)
        again = llvm.inttoptr(llvm.PointerType.get(3), llvm.ptrtoint(T.i32(), shared))
        return [cute.recast_ptr(again, dtype=Int32).load()]

    assert rows(device, compute, 1)[:, 0].tolist() == [x * x for x in range(32)]


def test_a_tensor_load_is_written_with_the_nvvm_operations(device):
    layout = cute.make_layout((8, 32), stride=(32, 1))

    @cute.kernel
    def kernel(atom, maps, out):
        smem = utils.SmemAllocator()
        tile = smem.allocate_tensor(Float32, layout, 128)
        barrier = smem.allocate_array(cute.Int64, 1)
        tensor_map = maps.iterator.align(128)
        cpasync.copy_tensormap(atom, tensor_map)
        cpasync.fence_tma_desc_release()
        with cute.arch.elect_one():
            cute.arch.mbarrier_init(barrier, 1)
            cute.arch.mbarrier_init_fence()
            cute.arch.mbarrier_arrive_and_expect_tx(barrier, 8 * 32 * 4)
        cute.arch.sync_threads()
        cpasync.fence_tma_desc_acquire(tensor_map)
        nvvm.CpAsyncBulkTensorGlobalToSharedClusterOp(
            tile.iterator, tensor_map, [32, 8], barrier, [], predicate=nvvm.elect_sync()
        )
        while not nvvm.mbarrier_try_wait_parity_timelimit(barrier, 0, 1000):
            pass
        x = cute.arch.thread_idx()[0]
        out[None, x] = tile[None, x].load()

    @cute.jit
    def load(source, maps, out):
        op = cpasync.CopyBulkTensorTileG2SOp()
        atom, _ = cpasync.make_tiled_tma_atom(op, source, layout, (8, 32))
        kernel(atom, maps, out).launch(grid=1, block=32)

    source, out = np.arange(16 * 64, dtype=np.float32).reshape(16, 64), np.zeros((8, 32), "f")
    device.run(load, source, np.zeros(32, np.int64), out)
    np.testing.assert_array_equal(out, source[8:, 32:])


def test_an_integer_operation_says_whether_the_bits_are_signed():
    minus_two, one = Int32(-2), Int32(1)
    assert (arith.shrsi(minus_two, one), arith.shrui(minus_two, one)) == (-1, 2**31 - 1)
    assert (arith.maxsi(minus_two, one), arith.maxui(minus_two, one)) == (1, -2)
    assert arith.ori(arith.shli(one, Int32(4)), one) == 17


def test_extrema_of_floats_differ_in_their_nans(device):
    def compute(x):
        value, nan = Float32(x), Float32(x) * float("nan")
        return (
            arith.maxnumf(nan, value),
            arith.maximumf(nan, value),
            nvvm.fmax(value, Float32(3), c=nan),
            nvvm.fmin(T.f32(), value, Float32(9), c=Float32(5)),
        )

    wanted = [[x, np.nan, max(x, 3), min(x, 5)] for x in range(32)]
    np.testing.assert_array_equal(rows(device, compute, 4, np.float32), wanted)


def test_leading_zeros_are_counted_in_kernels_and_on_the_host(device):
    counts = rows(device, lambda x: [llvm.intr_ctlz(x * x, False)], 1)
    assert counts.ravel().tolist() == [32 - (x * x).bit_length() for x in range(32)]
    host = cute.compile(cute.jit(lambda x: llvm.intr_ctlz(x, False)), Int32(1))
    assert [host(Int32(x)) for x in (0, 1, 1000, -1)] == [32, 31, 22, 0]


def test_atomics_and_warp_reductions(device):
    @cute.kernel
    def kernel(out):
        x, kind, at = cute.arch.lane_idx() - 5, nvvm.AtomicOpKind, out.iterator
        nvvm.atomicrmw(op=kind.ADD, ptr=at.llvm_ptr, a=x)
        nvvm.atomicrmw(T.i32(), kind.MIN, at + 1, Uint32(x))
        nvvm.atomicrmw(kind.UMAX, at + 2, x, syncscope=nvvm.MemScopeKind.SYS)
        nvvm.atomicrmw(kind.CAS, at + 3, Int32(9), b=x, mem_order=nvvm.MemOrderKind.ACQUIRE)
        most = nvvm.redux_sync(res=T.i32(), val=x, kind=nvvm.ReduxKind.MAX, mask_and_clamp=-1)
        if x != 0:
            nvvm.exit()
        out[4] = most + x

    out = np.array([0, 0, 0, -3, 0], np.int32)
    device.run(cute.jit(lambda out: kernel(out).launch(block=32)), out)
    assert out.tolist() == [sum(range(-5, 27)), -5, -1, 9, 26]


def test_memory_is_reached_through_plain_pointers(device):
    @cute.kernel
    def kernel(out):
        pair, anywhere = ir.Type.parse("vector<2xi32>"), ir.Type.parse("!llvm.ptr")
        at = llvm.getelementptr(anywhere, out.iterator, [Int32(2)], [-(2**31)], T.i32())
        loaded = llvm.load(pair, at)
        assert ir.VectorType(loaded.type).shape[0] == 2
        llvm.fence(llvm.AtomicOrdering.release, syncscope="device")
        swapped = llvm.insertelement(llvm.mlir_undef(pair), llvm.extractelement(loaded, 1), 0)
        llvm.store(llvm.insertelement(swapped, loaded.to_elements()[0], 1), out.iterator)

    out = np.array([0, 0, 3, 4], np.int32)
    device.run(cute.jit(lambda out: kernel(out).launch()), out)
    assert out.tolist() == [4, 3, 3, 4]


def test_comparisons_take_signs_and_nans_from_their_predicates(device):
    def compute(x):
        integers, floats = arith.CmpIPredicate, arith.CmpFPredicate
        ratio = Float32(x) / Float32(x)  # A NaN in lane 0.
        return [
            *[Int32(arith.cmpi(p, x - 1, Int32(1))) for p in (integers.slt, integers.ult)],
            *[Int32(arith.cmpf(floats[p], ratio, Float32(2))) for p in ("ONE", "UGT", "UNO")],
        ]

    assert rows(device, compute, 5)[:2].tolist() == [[1, 0, 0, 1, 1], [1, 1, 1, 0, 0]]


def test_a_reduction_takes_its_sign_from_its_type(device):
    @cute.kernel
    def kernel(out):
        for column, kind in enumerate((nvvm.ReductionType.S32, nvvm.ReductionType.U32)):
            value, scope = cute.arch.lane_idx() - 1, nvvm.MemScopeKind.GPU
            nvvm.red(nvvm.ReductionOp.MAX, kind, out.iterator + column, value, mem_scope=scope)

    out = np.zeros(2, np.int32)
    device.run(cute.jit(lambda out: kernel(out).launch(grid=1, block=32)), out)
    assert out.tolist() == [30, -1]
