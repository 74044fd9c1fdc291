import itertools
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from products import (
    BF16,
    E4M3,
    POISON,
    convolved,
    grouped_product,
    integers,
    scaled,
    wide,
    without_hopper,
)

from warploom import SimulationError, conv, grouped_matmul, matmul
from warploom import operators as ops
from warploom.operators.fusion.activation import relu
from warploom.operators.providers.cutedsl.gemm import GemmOperator


@pytest.fixture
def either_kernel(device):
    with nullcontext() if device.is_gpu else without_hopper():
        yield


def exact(a, b):
    return wide(a) @ wide(b)


def assert_equal(device, actual, expected):
    np.testing.assert_array_equal(wide(device.get(actual)), expected)


@pytest.mark.parametrize(("m", "n", "k"), [(1, 8, 8), (130, 264, 72), (3, 1, 16), (9, 11, 1001)])
def test_any_size_gives_a_contiguous_result(device, m, n, k):
    a, b = integers((m, k)), integers((k, n), order="F", seed=1)
    product = matmul(device.put(a), device.put(b))
    assert product.is_contiguous() if device.is_gpu else product.flags.c_contiguous
    assert_equal(device, product, exact(a, b))


@pytest.mark.usefixtures("either_kernel")
def test_out_is_returned_and_batches_are_broadcast(device):
    a, b = integers((2, 24, 16)), integers((16, 8), seed=1)
    out = device.put(np.full((2, 24, 8), POISON, np.float32))
    assert matmul(device.put(a), device.put(b), out) is out
    assert_equal(device, out, exact(a, b))


def test_an_expanded_batch_is_read_from_one_place(device):
    a, b = torch.ones(1, 8, 16).bfloat16(), torch.ones(3, 16, 8).bfloat16()
    a, b = (x.cuda() if device.is_gpu else x for x in (a, b))
    assert matmul(a.expand(3, 8, 16), b).eq(16).all()


@pytest.mark.parametrize(
    ("given", "result"), [(E4M3, BF16), (np.int8, np.int32), (np.float32, np.float32)]
)
@pytest.mark.usefixtures("either_kernel")
def test_the_default_type_of_the_result(device, given, result):
    a, b = integers((8, 32), given), integers((32, 8), given, "F", seed=1)
    product = device.get(matmul(device.put(a), device.put(b)))
    assert product.dtype == result
    np.testing.assert_array_equal(wide(product), exact(a, b))


def test_tf32_only_when_it_is_asked_for(device):
    a = device.put(np.full((8, 8), 1 + 2**-15, np.float32))
    identity = device.put(np.eye(8, dtype=np.float32, order="F"))
    assert (device.get(matmul(a, identity)) == 1 + 2**-15).all()
    controls = ops.PerformanceControls(allow_tf32=True)
    assert (device.get(matmul(a, identity, performance=controls)) == 1).all()


@pytest.mark.usefixtures("either_kernel")
def test_torch_tensors_within_rounding(device):
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.randn(64, 320, generator=generator).bfloat16() for _ in range(2))
    expected = a.float() @ b.float().T
    if device.is_gpu:
        a, b = a.cuda(), b.cuda()
    for _ in range(3):
        product = matmul(a.requires_grad_(), b.T)
        assert (product.dtype, product.device) == (a.dtype, a.device)
        assert (product.cpu().float() - expected).norm() < 3e-3 * expected.norm()


@pytest.mark.usefixtures("either_kernel")
def test_an_epilogue_with_new_numbers_and_in_place(device):
    def epilogue(accum, alpha, C):
        D = relu(alpha * accum + C)
        return D

    a, b, c = integers((24, 16)), integers((16, 16), seed=1), integers((24, 16), seed=2)
    left, right, out = map(device.put, (a, b, c.copy()))
    expected = wide(c)
    for alpha in (1.0, 2.0, 2.0):
        assert matmul(left, right, out, epilogue, alpha=alpha, C=out) is out
        expected = epilogue(exact(a, b), alpha, expected)
        assert_equal(device, out, expected)


@pytest.mark.parametrize(("half", "order"), [(16, "F"), (12, "C")])
def test_a_gated_epilogue_halves_the_result(device, half, order):
    source = "def glu(accum): gate, up = accum.chunk(2, -1); return gate * up"
    a, b = integers((24, 16)), integers((16, 2 * half), order=order, seed=1)
    product = exact(a, b)
    actual = matmul(device.put(a), device.put(b), epilogue=source, out_dtype=np.float32)
    assert_equal(device, actual, product[:, :half] * product[:, half:])


@pytest.mark.parametrize("m", [0, 40])
@pytest.mark.usefixtures("either_kernel")
def test_a_reduction_gets_its_workspace_even_with_no_rows(device, m):
    source = "def sums(accum): D = accum; total = accum.sum(0); return D, total"
    a, b = integers((m, 16)), integers((16, 16), seed=1)
    total = device.put(np.full(16, POISON, np.float32))
    matmul(device.put(a), device.put(b), epilogue=source, total=total)
    assert_equal(device, total, exact(a, b).sum(0))


def test_no_k_gives_zeros_through_the_epilogue(device):
    a, b = device.put(integers((4, 0))), device.put(integers((0, 8)))
    assert_equal(device, matmul(a, b), np.zeros((4, 8)))
    assert_equal(device, matmul(a, b, epilogue=lambda accum: accum + 3), np.full((4, 8), 3))


def test_no_rows_launch_nothing(device, monkeypatch):
    monkeypatch.setattr(GemmOperator, "build", None)
    assert matmul(device.put(integers((0, 8))), device.put(integers((8, 8)))).shape == (0, 8)


@pytest.mark.parametrize(("m", "ends"), [(32, [16, 16, 32]), (64, [16, 40, 48])])
def test_empty_groups_and_rows_past_the_last(device, m, ends):
    a, b = integers((m, 16)), integers((3, 16, 16), seed=1)
    out = device.put(np.full((m, 16), POISON, BF16))
    grouped_matmul(device.put(a), device.put(b), device.put(np.int32(ends)), out)
    assert_equal(device, out, grouped_product(a, b, ends))


BAD_ENDS = pytest.mark.parametrize("ends", [[24, 8, 32], [8, 16, 900], [-5, 8, 32]])


@BAD_ENDS
@pytest.mark.parametrize("k", [16, 15])
def test_bad_offsets_are_an_error_on_the_simulator(simulator, ends, k):
    with pytest.raises((SimulationError, AssertionError), match="offset"):
        grouped_matmul(integers((32, k)), integers((3, k, 16)), np.int32(ends))


def test_row_scales_are_not_read_past_their_end(device):
    a, b = integers((8352, 16), E4M3), integers((16, 16), E4M3, seed=1)
    (of_a, true_a), (of_b, true_b) = (scaled(device, x, ops.ScaleMode.RowWise) for x in (a, b))
    left = ops.ScaledOperand(device.put(a), of_a, ops.ScaleMode.RowWise)
    right = ops.ScaledOperand(device.put(b).T, of_b.T, ops.ScaleMode.RowWise)
    assert_equal(device, matmul(left, right), true_a @ true_b.T)


def test_long_fp8_sums_are_promoted(device):
    a = np.full((8, 2048), 2**-3, E4M3)
    a[:, :128] = 16  # Beside the sum of these, 14 bits can't hold any later product.
    product = matmul(device.put(a), device.put(a).T, out_dtype=np.float32)
    assert_equal(device, product, exact(a, a.T))


@pytest.mark.parametrize(("channels", "stride"), [(8, (2, 1)), (3, 1), (8, 9)])
def test_conv_with_a_bias(device, channels, stride):
    x, weight = integers((2, 6, 10, channels)), integers((8, 3, 3, channels), seed=1)
    bias = integers(8, seed=2)
    images, filters = device.put(x), device.put(weight)
    options = {"epilogue": lambda accum, bias: accum + bias, "bias": device.put(bias)}
    actual = conv(images, filters, stride=stride, padding=1, **options)
    assert_equal(device, actual, convolved(x, weight, stride, 1) + wide(bias))


@pytest.mark.usefixtures("either_kernel")
def test_columns_of_one_matrix_are_no_overlap(device):
    whole = integers((16, 32))
    expected, placed = exact(whole[:, :16], whole[:, :16]), device.put(whole)
    assert_equal(device, matmul(placed[:, :16], placed[:, :16], placed[:, 16:]), expected)


class Foreign:
    """An array of some other library."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def test_other_libraries_and_backward_strides(simulator):
    a, out = integers((8, 8), np.float16)[::-1], np.zeros((8, 8), np.float16)[:, ::-1]
    matmul(Foreign(a), Foreign(a), Foreign(out))
    np.testing.assert_array_equal(out, exact(a, a))


def test_another_library_gets_a_result_and_a_workspace(device):
    a, b = integers((16, 8192), np.float16), integers((16, 8192), np.float16, seed=1).T
    for _ in range(2):
        result = matmul(Foreign(device.put(a)), Foreign(device.put(b)), out_dtype=np.float32)
        np.testing.assert_array_equal(torch.from_dlpack(result).cpu(), exact(a, b))


@pytest.mark.gpu
def test_cupy_in_a_stream_of_its_own():
    cupy = pytest.importorskip("cupy")
    a, b = integers((40, 8192), np.float16), integers((64, 8192), np.float16, seed=1).T
    with cupy.cuda.Stream(non_blocking=True):
        for m in (16, 16, 40):
            result = matmul(cupy.asarray(a[:m]), cupy.asarray(b.T).T, out_dtype=np.float32)
            np.testing.assert_array_equal(result.get(), exact(a[:m], b))


SQUARE = integers((16, 16))
FP8, ONE = integers((16, 16), E4M3), np.ones(1, np.float32)
PER_TENSOR = ops.ScaledOperand(FP8, ONE, ops.ScaleMode.TensorWise)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda out: matmul(SQUARE, [[1]], out), TypeError, "`B` can't be an operand.*not list"),
        (lambda out: matmul(SQUARE, SQUARE[0], out), ValueError, r"`out` must have shape \(16,\)"),
        (lambda out: matmul(SQUARE, SQUARE[:8], out), ValueError, "`B` must have as many rows"),
        (lambda out: matmul(SQUARE, np.float16(SQUARE), out), TypeError, "`A` of BFloat16 can't"),
        (
            lambda out: matmul(SQUARE, SQUARE, out[:8]),
            ValueError,
            r"`out` must have shape \(16, 16",
        ),
        (lambda out: matmul(SQUARE, out, out), ValueError, "`out` is written.*overlap `B`"),
        (lambda out: matmul(SQUARE, SQUARE, out.view(np.int16)), TypeError, "`out` must hold"),
        (lambda out: matmul(SQUARE, SQUARE, out, out_dtype=np.float32), TypeError, "`out_dtype`"),
        (lambda out: matmul(SQUARE, SQUARE, out, alpha=2), TypeError, "`alpha` is given"),
        (
            lambda out: matmul(SQUARE, SQUARE, out, lambda accum: accum, D=out),
            TypeError,
            "as `out`",
        ),
        (lambda out: matmul(PER_TENSOR, FP8, out), ValueError, "`A` and `B` have the scales"),
        (lambda out: matmul(SQUARE, SQUARE, out, performance=1), TypeError, "`performance`"),
        (
            lambda out: grouped_matmul(SQUARE, SQUARE[None], np.int64([16]), out),
            TypeError,
            "`offsets` must hold Int32",
        ),
        (
            lambda out: grouped_matmul(SQUARE, SQUARE[None], np.int32([8, 16]), out),
            ValueError,
            r"`offsets` must have shape \(1,\)",
        ),
        (
            lambda out: conv(SQUARE[None], SQUARE[:, None, :8], out[None]),
            ValueError,
            "the channels of `A`",
        ),
        (
            lambda out: conv(SQUARE[None], SQUARE[:, None], out[None], stride=(1, 1)),
            ValueError,
            "`stride` must be",
        ),
        (lambda out: conv(SQUARE[None, :2], SQUARE[None], out[None]), ValueError, "must fit"),
    ],
)
def test_bad_arguments_are_named_before_anything_is_written(call, error, message):
    out = np.full((16, 16), POISON, BF16)
    with pytest.raises(error, match=message):
        call(out)
    assert (out == POISON).all()


def ones(*shape):
    return torch.ones(shape, dtype=torch.bfloat16, device="cuda")


@pytest.mark.gpu
def test_tensors_on_two_devices_are_refused():
    with pytest.raises(ValueError, match="`A` is on cuda:0 and `B` is on the host"):
        matmul(ones(8, 8), ones(8, 8).cpu())


@pytest.mark.gpu
@pytest.mark.parametrize("k", [1024, 1023])
def test_an_operand_of_more_than_2_to_the_31_elements(k):
    m = 2**31 // k + 4096
    a, b = torch.zeros(m, k, dtype=torch.bfloat16, device="cuda"), ones(k, 16)
    marks = torch.arange(m, device="cuda") % 199
    a[:, -1] = marks
    assert matmul(a, b).eq(marks[:, None]).all()
    assert matmul(a[:, -1:], ones(1, k), torch.full_like(a, POISON)).eq(a[:, -1:]).all()


@pytest.mark.gpu
def test_a_workspace_is_safe_on_two_streams_and_in_a_graph():
    a, b = [ones(16, 16384), 2 * ones(16, 16384)], ones(256, 16384).T
    streams, results = [torch.cuda.Stream(), torch.cuda.Stream()], []
    torch.cuda.synchronize()
    for _, (left, stream) in itertools.product(range(50), zip(a, streams)):
        with torch.cuda.stream(stream):
            results.append(matmul(left, b))
    torch.cuda.synchronize()
    assert all(x.eq(16384 * (1 + turn % 2)).all() for turn, x in enumerate(results))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        product = matmul(a[0], b)
    a[0].fill_(4)
    graph.replay()
    assert product.eq(4 * 16384).all()


def test_an_operand_may_be_a_double_and_have_an_inputs_name(simulator):
    ones = np.ones((8, 8), np.float16)
    result = matmul(ones, ones, epilogue=lambda accum, b: accum + b, b=np.arange(8.0))
    assert result[5].tolist() == list(range(8, 16))


@pytest.mark.parametrize("m", [15, 16])
def test_a_vector_means_the_same_at_every_m(simulator, m):
    a, b = np.ones((m, 8), np.float16), np.ones((8, 16), np.float16)

    def scaled_by(factors):
        return matmul(a, b, epilogue=lambda accum, s: accum * s, s=factors)

    assert scaled_by(np.arange(16, dtype="f4"))[3, 2] == 16
    with pytest.raises(ValueError, match=r"pass s\[:, None\]"):
        a = a[:15]
        scaled_by(np.arange(15, dtype="f4"))


def test_an_option_that_has_no_hash_is_named():
    a = np.ones((16, 16), np.float16)
    with pytest.raises(TypeError, match="`performance` must be PerformanceControls"):
        matmul(a, a, performance={"allow_tf32": True})
