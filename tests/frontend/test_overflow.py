"""A size or an offset that doesn't fit in an Int32 is exact as an Int64, and otherwise refused."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from warploom import CompileError, Int32, Int64, cute
from warploom.cute.runtime import from_dlpack

LARGE = np.broadcast_to(np.int8(0), (65536, 65537))
SMALL = np.broadcast_to(np.int8(0), (3, 5))


def rows(*shape):
    """Return a compact array that has no memory behind it."""
    return as_strided(
        np.zeros(1, np.uint8), shape, [math.prod(shape[i + 1 :]) for i in range(len(shape))]
    )


@cute.kernel
def put(out, value):
    out[0] = value


def on_host(function, *arguments):
    out = np.zeros(1, np.int64)
    cute.jit(lambda out, *given: put(out, function(*given)).launch())(out, *arguments)
    return out[0]


def in_kernel(function, *arguments):
    out = np.zeros(1, np.int64)
    kernel = cute.kernel(lambda out, *given: out.__setitem__(0, function(*given)))
    cute.jit(lambda out, *given: kernel(out, *given).launch())(out, *arguments)
    return out[0]


PLACES = pytest.mark.parametrize("run", [on_host, in_kernel])


@PLACES
@pytest.mark.parametrize(
    "size",
    [
        cute.size,
        lambda x: x.shape[0] * x.shape[1],
        lambda x: cute.cosize(cute.make_layout(x.shape)),
        lambda x: cute.make_layout((*x.shape, 2)).stride[2],
        lambda x: Int64(cute.size(x)) * 3 // 3,
    ],
)
def test_a_size_is_exact_as_an_int64(run, size):
    assert run(size, LARGE) == LARGE.size


@PLACES
@pytest.mark.parametrize(
    "use",
    [
        lambda x: cute.ceil_div(cute.size(x), 4),
        lambda x: cute.size(x) > 10,
        lambda x: 30.0 / cute.size(x),
        lambda x: (x.shape[0] + 1) // 2 * x.shape[1] % 7,
    ],
)
def test_a_size_that_is_used_as_an_int32_must_fit(run, use):
    assert run(use, SMALL) == use(SMALL)
    with pytest.raises(ValueError, match=r"(?s)does not fit in an Int32.*lambda x"):
        run(use, LARGE)


@PLACES
def test_python_ints_that_are_multiplied_are_sizes(run):
    assert run(lambda m, n: m * n, 65536, 65537) == LARGE.size
    assert run(lambda m, n: m * 4096 + n, np.int64(2**20), 1) == 2**32 + 1
    for use in (lambda m, n: m * n // 2, lambda m, n: cute.ceil_div(m * 32768, n)):
        with pytest.raises(ValueError, match="does not fit"):
            run(use, 65536, 65537)
    with pytest.raises(ValueError, match="does not fit"):
        run(lambda n: cute.ceil_div(n, 256), 2**31 - 1)


@PLACES
def test_other_integers_still_wrap(run):
    wrapped = Int32(10**6 * 1664525 + 3).value
    assert run(lambda seed, x: seed * 1664525 + x.shape[0], 10**6, SMALL) == wrapped
    assert run(lambda m, n: m * n, Int32(65536), Int32(65537)) == 65536


def test_a_grid_does_not_wrap():
    @cute.jit
    def launch(out, n: Int32):
        put(out, 1).launch(grid=n * 65536 + 1)

    with pytest.raises(ValueError, match="does not fit"):
        launch(np.zeros(1), 65536)


def test_a_size_on_a_path_that_is_not_taken_is_harmless():
    @cute.jit
    def function(x):
        return cute.size(x) // 2 if x.shape[0] < 100 else -1

    assert [function(SMALL), function(LARGE)] == [7, -1]


def test_a_kernel_may_divide_a_size_by_zero_and_discard_it():
    def use(x, n):
        return cute.where(n > 0, x.shape[0] // n * x.shape[1], 0)

    assert [in_kernel(use, SMALL, n) for n in (0, 1)] == [0, 15]


def test_an_offset_is_exact_or_refused():
    static, last = from_dlpack(rows(10**5, 10**5)), np.int32([99999])
    dynamic = from_dlpack(rows(10**5, 10**5)).mark_compact_shape_dynamic(0)
    for tensor, error in ((static, CompileError), (dynamic, ValueError)):
        assert in_kernel(lambda x, row: x.layout((row[0], 0)), tensor, last) == 99999 * 10**5
        with pytest.raises(error, match="offsets of this layout"):
            in_kernel(lambda x, row: x.layout((row[0], 0)) // 2, tensor, last)


def test_a_narrow_term_beside_a_wide_stride_is_checked():
    def offset(count):
        tensor = from_dlpack(rows(2, count, 4096)).mark_compact_shape_dynamic(1)
        return in_kernel(lambda x, at: x.layout((at[0], at[0], 0)), tensor, np.int32([1]))

    assert offset(3) == 4 * 4096
    with pytest.raises(ValueError, match="offsets of this layout"):
        offset(10**6)


def test_32_bit_strides_refuse_a_layout_that_overflows():
    with pytest.raises(ValueError, match="use_32bit_stride"):
        from_dlpack(rows(10**5, 10**5), use_32bit_stride=True)

    def offset(x, i: Int32):
        return x.layout((i, 0))

    small = from_dlpack(rows(4, 4), use_32bit_stride=True).mark_layout_dynamic()
    compiled = cute.compile(offset, small, 0)
    assert compiled(small, 3) == 12
    with pytest.raises(ValueError, match="does not fit"):
        compiled(rows(10**5, 10**5), 99999)


def test_a_kernels_parameter_does_not_cut_a_python_int_short():
    @cute.kernel
    def kernel(out, n: Int32):
        out[0] = n

    out = np.zeros(1, np.int64)
    with pytest.raises(ValueError, match="`n` does not fit in Int32"):
        cute.jit(lambda out, n: kernel(out, n).launch())(out, 2**31)
    with pytest.raises(ValueError, match="does not fit in Int32"):
        cute.jit(lambda out: kernel(out, 2**32).launch())(out)


def test_the_checks_leave_a_kernel_in_32_bits():
    @cute.kernel
    def kernel(x, out):
        out[0] = cute.size(x) // 3

    launch = cute.jit(lambda x, out: kernel(x, out).launch())
    assert "s64" not in cute.compile(launch, SMALL, np.zeros(1, np.int32)).kernels[0].ir


@PLACES
@pytest.mark.parametrize("shape", [(4, 6), (16, 3), (8, 5), (5, 1), (6, 4), (12, 2), (3, 8)])
def test_tiles_of_run_time_extents_are_the_static_ones_or_refused(run, shape):
    def last_of_a_tile(x):
        return cute.logical_divide(x.layout, 8)((7, 0)) if shape[1] > 1 else 0

    def divided(x):
        cute.logical_divide(x.layout, 8)
        return last_of_a_tile(x)

    x = np.zeros((20, 20), np.int8)[: shape[0], : shape[1]]
    if shape[0] in (6, 12, 3):
        with pytest.raises(ValueError, match="unevenly"):
            run(divided, x)
    else:
        assert run(divided, x) == last_of_a_tile(from_dlpack(x))


@PLACES
def test_a_recast_checks_a_run_time_stride(run):
    def stride(x):
        return cute.recast_tensor(x, Int32).stride[0]

    assert run(stride, np.zeros((2, 8), np.int8)) == 2
    with pytest.raises(ValueError, match="no multiple of 4"):
        run(stride, np.zeros((2, 9), np.int8)[:, :8])


def test_the_cosize_of_a_reversed_view():
    assert on_host(cute.cosize, np.zeros((3, 5))[::-1]) == 15


@PLACES
def test_modes_that_together_cross_a_run_time_extent_are_refused(run):
    def window(x):
        layout = cute.make_layout((cute.assume(x.shape[0], 4), 3), stride=(1, 100))
        return cute.composition(layout, cute.make_layout((4, 4), stride=(1, 1)))((3, 3))

    assert run(window, np.zeros(8)) == 6
    with pytest.raises(ValueError, match="unevenly"):
        run(window, np.zeros(4))


def test_a_run_time_mode_may_come_before_a_static_one():
    def offset(n):
        tiler = cute.make_layout((n, 2), stride=(1, 4))
        return cute.composition(cute.make_layout((8, 3), stride=(2, 100)), tiler)((1, 1))

    assert on_host(offset, 4) == 10
