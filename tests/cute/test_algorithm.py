"""`copy` and `gemm` over whole tensors: vectors, predicates, ranks and run-time shapes."""

import numpy as np
import pytest
from one_block import REFUSED, launch, numbers

import warploom as wl
from warploom import cute
from warploom.cute import nvgpu


def universal(dtype=wl.Float32, **options):
    return cute.make_copy_atom(nvgpu.CopyUniversalOp(), dtype, **options)


@pytest.mark.parametrize(
    ("dtype", "start", "load"),
    [
        (np.float16, 0, "v4.b32"),
        (np.float16, 2, "b32"),
        (np.int8, 1, "u8"),
        (np.float64, 0, "v2.f64"),
    ],
)
def test_autovec_copy_takes_the_widest_aligned_access(device, dtype, start, load):
    def body(source, target):
        part = cute.make_tensor(source.iterator + start, 32)
        held = cute.make_fragment_like(part)
        cute.autovec_copy(part, held)
        cute.autovec_copy(held, target)

    source, target = numbers(40, dtype=dtype), np.zeros(32, dtype)
    assert f"ld.global.{load} " in launch(device, body, source, target).cuda
    np.testing.assert_array_equal(target, source[start : start + 32])


def test_each_side_of_a_transposing_copy_is_vectorised(device):
    source, target = numbers(8, 12), np.zeros((8, 12), np.float32, order="F")
    cuda = launch(device, cute.autovec_copy, source, target).cuda
    assert cuda.count("ld.global.v4") == cuda.count("st.global.v4") == 24
    np.testing.assert_array_equal(target, source)


@pytest.mark.parametrize("bits", [0, 64])
@pytest.mark.parametrize("flags", [1, 2, 4], ids=["vector", "pair", "element"])
def test_a_predicate_guards_its_share_of_the_first_mode(device, bits, flags):
    def body(source, target, mask):
        pred = cute.make_rmem_tensor(mask.shape, wl.Boolean)
        for index in range(cute.size(mask)):
            pred[index] = mask[index] != 0
        cute.copy(universal(num_bits_per_copy=bits), [source], [target], pred=pred)

    source, target = numbers(6, 4).T + 10, np.zeros((6, 4), np.float32).T
    mask = (numbers(flags, 6) > 0).astype(np.int32)
    launch(device, body, source, target, mask)
    np.testing.assert_array_equal(target, source * mask.repeat(4 // flags, axis=0))


@pytest.mark.parametrize("function", [cute.basic_copy, cute.autovec_copy])
def test_a_shape_known_at_run_time_is_looped_over(device, function):
    source, target = numbers(5, 7), np.zeros((5, 7), np.float32)
    launch(device, function, source, target, dynamic=True)
    np.testing.assert_array_equal(target, source)


def test_vectors_are_kept_when_only_the_rest_is_dynamic(device):
    def body(source, target):
        vectors = [cute.logical_divide(tensor, 4) for tensor in (source, target)]
        cute.copy(universal(num_bits_per_copy=128), *vectors, unroll_factor=2)

    source, target = numbers(28), np.zeros(28, np.float32)
    assert launch(device, body, source, target, dynamic=True).cuda.count("ld.global.v4") == 1
    np.testing.assert_array_equal(target, source)


def test_basic_copy_if(device):
    source, target, mask = numbers(9) + 10, np.zeros(9, np.float32), numbers(9) > 0
    launch(device, cute.basic_copy_if, mask, source, target)
    np.testing.assert_array_equal(target, source * mask)


def registers(shape, dtype=wl.Float32):
    return cute.make_rmem_tensor(shape, dtype)


def view(tensor, shape, stride=None, start=0):
    return cute.make_tensor(tensor.iterator + start, cute.make_layout(shape, stride=stride))


WIDE = {"num_bits_per_copy": 128}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: cute.copy(universal(), x, registers(16, wl.Float16)), "doesn't convert"),
        (lambda x: cute.autovec_copy(x, registers(16, wl.Int32)), "doesn't convert"),
        (lambda x: cute.autovec_copy(x, registers(8)), "of one size"),
        (lambda x: cute.basic_copy(x, registers(8)), "of one size"),
        (lambda x: cute.copy(universal(**WIDE), view(x, 4, start=2), registers(4)), "only 8 are"),
        (lambda x: cute.copy(universal(**WIDE), view(x, 4, 2), registers(4)), "only 4 are"),
        (lambda x: cute.copy(universal(**WIDE), view(x, (2, 8)), registers((2, 8))), "reads 4"),
        (lambda x: cute.copy(universal(wl.Float16, **WIDE), x, registers(16)), "made for Float16"),
        (lambda x: cute.copy(universal(), x, x, pred=registers(3, wl.Boolean)), "predicate of"),
        (lambda x: cute.copy(universal(), x, x, tma_bar_ptr=x.iterator), "has no `tma_bar_ptr`"),
        (lambda x: cute.copy(nvgpu.CopyUniversalOp(), x, x), "make_copy_atom"),
        (lambda x: cute.copy(universal(), [x, x], x), "must be one tensor"),
        (lambda x: cute.copy(universal(), x, x, pred=x[0] > 0), "a tensor of Booleans"),
        (lambda x: cute.make_tiled_copy_A(universal(), fma()), "as make_tiled_mma gives"),
        (lambda x: cute.make_tiled_copy(universal(), (4, 8), 32), "must be a layout"),
        (lambda x: cute.gemm(fma(), view(x, (2, 2, 2)), x, x, x), "gemm takes"),
        (lambda x: cute.gemm(fma(), view(x, (4, 4)), x, x, view(x, (4, 4))), "must agree"),
        (lambda x: cute.gemm(fma(), x, x, x, x), "use partition_C"),
        (lambda x: cute.gemm(fma(wl.Float64), *[view(x, 1)] * 4), "holds Float32"),
    ],
)  # fmt: skip
def test_misuse_is_explained(simulator, body, message):
    with pytest.raises(REFUSED, match=message):
        launch(simulator, body, numbers(16))


def fma(dtype=wl.Float32):
    return cute.make_mma_atom(nvgpu.MmaUniversalOp(dtype))


@pytest.mark.parametrize(
    ("a", "b", "c", "product"),
    [
        ((1,), (1,), (1,), "v,v->v"),
        ((3,), (4,), (3, 4), "m,n->mn"),
        ((3, 5), (4, 5), (3, 4), "mk,nk->mn"),
        ((1, 3), (1, 4), (1, 3, 4), "vm,vn->vmn"),
        ((1, 3, 5), (1, 4, 5), (1, 3, 4), "vmk,vnk->vmn"),
    ],
)
def test_gemm_dispatches_on_the_ranks(device, a, b, c, product):
    a, b, c, d = numbers(*a), numbers(*b), numbers(*c) + 1, np.zeros(c, np.float32)
    before = c.copy()
    launch(device, lambda *tensors: cute.gemm(fma(), *tensors), d, a, b, c)
    np.testing.assert_array_equal(d, np.einsum(product, a, b) + before)
    np.testing.assert_array_equal(c, before)


@pytest.mark.parametrize("dtype", [wl.Float16, wl.BFloat16, wl.Float32, wl.Float64])
def test_a_tiled_universal_mma_with_permuted_modes(device, dtype):
    def body(a, b, c):
        order = cute.make_layout((4, 2), stride=(2, 1))
        threads = cute.make_layout((4, 4, 1), stride=(4, 1, 0))
        mma = cute.make_tiled_mma(fma(dtype), threads, (order, order, None))
        own = mma.get_slice(cute.arch.thread_idx()[0])
        sums = own.partition_C(c)
        cute.gemm(mma, sums, own.partition_A(a), own.partition_B(b), sums)

    a, b, c = (numbers(*shape, dtype=dtype.numpy_dtype) for shape in ((16, 3), (8, 3), (16, 8)))
    expected = a.astype(np.float64) @ b.astype(np.float64).T + c.astype(np.float64)
    launch(device, body, a, b, c, threads=16)
    np.testing.assert_array_equal(c.astype(np.float64), expected)
