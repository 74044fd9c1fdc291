import operator

import ml_dtypes
import numpy as np
import pytest

from warploom import CompileError, Constexpr, Float16, Float32, Int8, Int32, Uint32, cute
from warploom.cute import ReductionOp, TensorSSA
from warploom.cute.ssa import elementwise
from warploom.frontend.dtypes import array_dtype


def values(array):
    """A constant TensorSSA, which works outside any kernel."""
    return TensorSSA(array.ravel("F").tolist(), array.shape, array_dtype(array.dtype.name))


def check(tensor, expected):
    assert tensor.shape == expected.shape
    assert tensor.dtype is array_dtype(expected.dtype.name)
    assert [element.value for element in tensor] == expected.ravel("F").tolist()


def counting(*shape, dtype=np.float32):
    return np.arange(1, np.prod(shape) + 1).reshape(shape).astype(dtype)


ARITHMETIC = ["add", "sub", "mul", "floordiv", "mod", "lt", "le", "gt", "ge", "eq", "ne"]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *[(name, np.float32) for name in [*ARITHMETIC, "truediv"]],
        *[
            (name, np.int32)
            for name in [*ARITHMETIC, "and_", "or_", "xor", "lshift", "rshift", "pow"]
        ],
    ],
)
def test_operators_broadcast_and_take_scalars_on_either_side(name, dtype):
    op = getattr(operator, name)
    column, row = counting(4, 1, dtype=dtype), counting(1, 3, dtype=dtype)
    check(op(values(column), values(row)), op(column, row))
    for scalar in (3, dtype(3), values(row).dtype(3)):
        check(op(values(row), scalar), op(row, 3))
        check(op(scalar, values(row)), op(3, row))


def test_unary_operators():
    a = counting(2, 3, dtype=np.int32) - 3
    for op in (operator.neg, operator.pos, operator.abs, operator.invert):
        check(op(values(a)), op(a))
    check(~(values(a) > 0), a <= 0)


def test_a_python_number_takes_a_float_tensors_type():
    half = values(counting(3, dtype=np.float16))
    check(half * 0.1, counting(3, dtype=np.float16) * np.float16(0.1))
    assert (0.5 - half).dtype is cute.where(half > 1, half, 0.0).dtype is Float16
    assert (half * Float32(0.5)).dtype is Float32
    assert (values(counting(3, dtype=np.int32)) * 0.5).dtype is Float32


def test_missing_modes_are_added_at_the_end():
    check(values(counting(4, 3)) + values(counting(4)), counting(4, 3) + counting(4, 1))
    check(values(counting(1, 3)).broadcast_to((4, 3)), np.broadcast_to(counting(1, 3), (4, 3)))


def test_nested_shapes_broadcast_mode_by_mode():
    nested = TensorSSA(range(6), ((1, 3), 2), Int32)
    spread = nested.broadcast_to(((2, 3), 2))
    assert [int(x) for x in spread] == [i // 2 for i in range(12)]
    assert (spread + TensorSSA(range(12), (6, 2), Int32)).shape == ((2, 3), 2)
    assert [int(x) for x in spread + TensorSSA(range(12), 12, Int32)][-1] == 16


@pytest.mark.parametrize(("a", "b"), [((2, 4), (4, 2)), ((3,), (4,)), ((3,), (4, 3))])
def test_shapes_that_do_not_broadcast(a, b):
    with pytest.raises(ValueError, match="broadcast"):
        values(counting(*a)) + values(counting(*b))
    with pytest.raises(ValueError, match="broadcast"):
        values(counting(*a)).broadcast_to(b)


def test_indexing_and_slicing():
    a = counting(4, 2, 3)
    check(values(a)[None, 1, None], a[:, 1, :])
    check(values(a)[2, None, 0], a[2, :, 0])
    assert values(a)[10] == a.ravel("F")[10]
    assert values(a)[3, 0, 2] == a[3, 0, 2]
    check(values(a).reshape((8, 3)), a.reshape((8, 3), order="F"))
    for coord in (24, -1, (4, 0, 0), (None, 2, None)):
        with pytest.raises(IndexError):
            values(a)[coord]


@pytest.mark.parametrize(
    ("op", "function"),
    [
        (ReductionOp.ADD, np.add),
        (ReductionOp.MUL, np.multiply),
        (ReductionOp.MAX, np.maximum),
        (ReductionOp.MIN, np.minimum),
    ],
)
def test_reductions(op, function):
    a = counting(2, 3)
    assert values(a).reduce(op, 2.0, 0) == function.reduce(a, None, initial=2)
    check(values(a).reduce(op, 2.0, (None, 1)), function.reduce(a, 1, initial=2))
    check(values(a).reduce(op, 2.0, reduction_profile=(1, None)), function.reduce(a, 0, initial=2))


def test_a_reduction_follows_a_nested_profile_and_a_wider_initial_value():
    nested = TensorSSA(range(12), ((2, 3), 2), Float16)
    result = nested.reduce(ReductionOp.ADD, Float32(0.5), ((1, None), 1))
    check(result, np.arange(12, dtype=np.float32).reshape((2, 3, 2), order="F").sum((0, 2)) + 0.5)


def test_constructors_and_truth():
    a = values(counting(2, 3))
    check(cute.full((2, 3), 7, Int8), np.full((2, 3), 7, np.int8))
    check(cute.full_like(a, 1.5), np.full((2, 3), 1.5, np.float32))
    check(cute.zeros_like(a, dtype=Int32), np.zeros((2, 3), np.int32))
    check(cute.ones_like(a), np.ones((2, 3), np.float32))
    assert cute.empty_like(a).shape == (2, 3)
    check(cute.where(a > 2, a, -a), np.where(counting(2, 3) > 2, counting(2, 3), -counting(2, 3)))
    assert cute.any_(a > 5) and cute.all_(a) and not cute.all_(a > 1) and not cute.any_(a > 6)
    assert elementwise(operator.add, 1, 2) == 3
    assert str(a) == "vector<6xf32> o (2, 3)"
    with pytest.raises(CompileError, match="no single truth value"):
        bool(a)


def test_bitcast_between_widths():
    a = counting(8, dtype=np.float16)
    words = values(a).bitcast(Uint32)
    assert [int(x) for x in words] == a.view(np.uint32).tolist()
    assert [float(x) for x in words.bitcast(Float16)] == a.tolist()
    with pytest.raises(TypeError, match="whole number"):
        values(counting(3, dtype=np.float16)).bitcast(Uint32)


@cute.kernel
def one_thread(body: Constexpr, args):
    body(*args)


def in_kernel(body):
    body = cute.jit(body)

    @cute.jit
    def launch(a, b):
        one_thread(body, (a, b)).launch()

    return launch


def test_run_time_indices(device):
    @in_kernel
    def gather(src, dst):
        a = src.load()
        for column in range(3):
            row = Int32(src[0, column]) % 4
            dst[column, None] = a[row, None] * a[row, column]

    src, dst = counting(4, 3), np.zeros((3, 3), np.float32)
    device.run(gather, src, dst)
    np.testing.assert_array_equal(dst, [src[c + 1] * src[c + 1, c] for c in range(3)])


def test_values_are_carried_through_run_time_control_flow(device):
    @in_kernel
    def accumulate(src, dst):
        total = cute.zeros_like(dst)
        for row in range(Int32(src[0, 3])):
            if row != 2:
                total += src[row, None].load()
        dst.store(total)

    src, dst = counting(5, 4), np.zeros(4, np.float32)
    device.run(accumulate, src, dst)
    np.testing.assert_array_equal(dst, src[[0, 1, 3]].sum(0))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
def test_the_maximum_of_a_nan_is_a_nan(device, dtype):
    @in_kernel
    def extrema(src, dst):
        dst[None, 0] = src.load().reduce(ReductionOp.MAX, -Float32.inf, (None, 1))
        dst[None, 1] = src.load().reduce(ReductionOp.MIN, Float32.inf, (None, 1))

    src, dst = counting(4, 3, dtype=dtype), np.zeros((4, 2), dtype)
    np.fill_diagonal(src, np.nan)
    device.run(extrema, src, dst)
    np.testing.assert_array_equal(dst, np.stack([src.max(1), src.min(1)], 1))


@pytest.mark.parametrize(
    ("dtype", "pair"), [(ml_dtypes.bfloat16, "bf16x2.f32"), (ml_dtypes.float8_e4m3fn, "e4m3x2.f32")]
)
def test_narrowing_converts_two_at_a_time(device, dtype, pair):
    @in_kernel
    def narrow(src, dst):
        dst.store(src.load().to(dst.element_type))

    src = np.random.default_rng(0).standard_normal(16, np.float32)
    dst = np.zeros(16, dtype)
    (kernel,) = device.run(narrow, src, dst).kernels
    np.testing.assert_array_equal(dst, src.astype(dtype))
    assert kernel.ptx.count(pair) == 8


def test_a_python_number_that_float16_cannot_hold_is_not_rounded_to_it():
    values = cute.TensorSSA([2.0**-10, 1000.0], 2, Float16)
    assert (values * 0.5).dtype is (values * 1e5).dtype is Float16
    assert (values * 1e5)[0] == Float16(1e5 / 1024)
    assert (1e-7 * values)[1] == Float16(1e-4)
    assert (values / 10**5)[1] == Float16(0.01)
