"""K-grouped, masked and gathered products, from the one-line calls and the Operator API."""

import numpy as np
import pytest
from products import (
    BF16,
    E4M3,
    grouped_product,
    in_use,
    integers,
    k_grouped_product,
    poisoned,
    scaled,
    wide,
    without_hopper,
)

import warploom
from warploom import Float32
from warploom import operators as ops
from warploom.operators import GatheredOperand, ScaledOperand, ScaleMode

ENDS, COUNTS = np.int32([3, 3, 70, 71]), np.int32([0, 20, 7])


@pytest.fixture(autouse=True)
def _quick_kernels():
    with without_hopper():
        yield


def test_a_weight_gradient_accumulates_in_place_in_fp32(device):
    x, dy = integers((80, 24)), integers((80, 16), seed=1)
    x[71:] = dy[71:] = np.nan
    before = integers((4, 24, 16), np.float32, seed=2) / 1024
    total = device.put(before.copy())
    inputs = device.put(x).T, device.put(dy), device.put(ENDS)
    warploom.grouped_matmul(*inputs, total, lambda accum, C: accum + C, C=total)
    np.testing.assert_array_equal(device.get(total), before + k_grouped_product(x.T, dy, ENDS))


def test_an_empty_k_or_no_groups_gives_zeros_or_nothing(device):
    a, b = device.put(np.ones((8, 0), BF16)), device.put(np.ones((0, 8), BF16))
    out = poisoned(device, (2, 8, 8))
    warploom.grouped_matmul(a, b, device.put(np.int32([0, 0])), out.view)
    assert not out.read().any()
    assert warploom.grouped_matmul(a, b, device.put(np.int32([]))).shape == (0, 8, 8)


def test_a_gather_of_nothing_reads_no_index(device):
    unaligned = GatheredOperand(device.put(np.ones((4, 7), BF16)), device.put(np.int32([])))
    result = warploom.grouped_matmul(unaligned.T, unaligned, device.put(np.int32([0, 0])))
    np.testing.assert_array_equal(wide(device.get(result)), np.zeros((2, 7, 7)))


def test_every_output_of_a_masked_product_leaves_out_the_unused_rows(device):
    def epilogue(accum, bias):
        D = accum + bias
        twice, total = 2 * D, D.sum(dim=-2)
        return D, twice, total

    a, b, bias = integers((3, 20, 16)), integers((3, 16, 8), seed=1), integers((3, 1, 8), seed=2)
    used = in_use(COUNTS, 20)
    expected = np.where(used, wide(a) @ wide(b) + wide(bias), 0)
    a[~used[..., 0]] = np.nan
    twice, total = poisoned(device, (3, 20, 8)), poisoned(device, (3, 8), np.float32)
    inputs = map(device.put, (a, b, COUNTS))
    operands = {"bias": device.put(bias), "twice": twice.view, "total": total.view}
    result = warploom.masked_matmul(*inputs, epilogue=epilogue, expected_m=8, **operands)
    np.testing.assert_array_equal(wide(device.get(result)), expected)
    np.testing.assert_array_equal(twice.read(), 2 * expected)
    np.testing.assert_array_equal(total.read(), expected.sum(1))


def test_a_gathered_operand_brings_its_scales(device):
    x, w = integers((9, 256), E4M3), integers((2, 8, 256), E4M3, seed=1)
    (of_x, wide_x), (of_w, wide_w) = (
        scaled(device, x, ScaleMode.Blockwise1x128),
        scaled(device, w, ScaleMode.Blockwise128x128),
    )
    indices, ends = np.int32([8, 0, 3, 3, 5, -1]), np.int32([2, 5])
    a = GatheredOperand(ScaledOperand(device.put(x), of_x, (1, 128)), device.put(indices))
    b = ScaledOperand(device.put(w).mT, of_w.mT, (128, 128))
    result = warploom.grouped_matmul(a, b, device.put(ends), out_dtype=Float32)
    expected = grouped_product(wide_x[indices], wide_w.mT, ends)
    np.testing.assert_array_equal(device.get(result), expected)


def test_operators_are_found_for_just_the_operands_that_they_take(simulator):
    x, indices = integers((9, 16)), np.arange(80, dtype=np.int32) % 9
    dy, out = integers((80, 8), seed=1), np.empty((4, 16, 8), np.float32)
    args = ops.KGroupedGemmArguments(GatheredOperand(x, indices).T, dy, out, Float32, ENDS)
    copied = ops.KGroupedGemmArguments(x[indices].T, dy, out, Float32, ENDS)
    operator = ops.get_operators(args, target_sm="80")[0]
    assert "bf16n8g_bf16t8_" in operator.metadata.operator_name
    assert "`A` must be a GatheredOperand" in str(operator.supports(copied).error)
    assert not ops.get_operators(copied, target_sm="80")[0].supports(args)
    operator.run(args)
    np.testing.assert_array_equal(out, k_grouped_product(x[indices].T, dy, ENDS))


def test_the_expected_rows_choose_the_tile_of_a_masked_product():
    a, b = np.empty((16, 1024, 8), BF16), np.empty((16, 8, 1024), BF16)
    operands = a, b, np.empty((16, 1024, 1024), BF16), Float32, np.zeros(16, np.int32)
    heights = [
        ops.get_operators(args, target_sm="80")[0].metadata.design.tile_shape[0]
        for args in (ops.MaskedGemmArguments(*operands, expected_m=m) for m in (np.int64(4), None))
    ]
    assert heights[0] == 16 < heights[1]


X, W, ROWS = np.ones((8, 8), np.float32), np.ones((2, 8, 8), np.float32), np.int32([0, 7, 2, 2])
TWO, GATHERED = np.int32([1, 4]), GatheredOperand(X, ROWS)
BLOCKS = ScaledOperand(X.astype(E4M3), X[0], ScaleMode.Blockwise1x128)
GROUPED, MASKED = warploom.grouped_matmul, warploom.masked_matmul


@pytest.mark.parametrize(
    ("call", "inputs", "error", "cause"),
    [
        (GROUPED, (W, X, TWO), ValueError, "need `A` and `B` to be matrices"),
        (GROUPED, (X, X[:4], TWO), ValueError, "as many rows as `A` has columns"),
        (GROUPED, (X, X, TWO[None]), ValueError, "`offsets` must be a vector"),
        (GROUPED, (X, X, np.int64(TWO)), TypeError, "`offsets` must hold Int32"),
        (GROUPED, (BLOCKS, X.astype(E4M3), TWO), ValueError, "have the scales"),
        (GROUPED, (GATHERED, X, TWO), ValueError, r"columns of `A`.*indices\).T"),
        (GROUPED, (GATHERED.T, W, TWO), ValueError, "divide the rows of `A`"),
        (GROUPED, (GatheredOperand(W, ROWS), W, TWO), ValueError, "`A`.*gathered from a matrix"),
        (GROUPED, (GatheredOperand(X, ROWS[None]), W, TWO), ValueError, "must be a vector"),
        (GROUPED, (GatheredOperand(X, np.int64(ROWS)), W, TWO), TypeError, "indices.*hold Int32"),
        (GROUPED, (GatheredOperand(X, [0, 1]), W, TWO), TypeError, "indices are no array"),
        (GatheredOperand, (GATHERED, ROWS), TypeError, "gathered already"),
        (warploom.matmul, (GATHERED, X), TypeError, "`A` of GemmArguments can't be gathered"),
        (MASKED, (W, W, ROWS), ValueError, "one for each of the 4 `counts`"),
        (MASKED, (W, W, np.float32(TWO)), TypeError, "`counts` must hold Int32"),
        (MASKED, (W, W, np.int32([-1, 2])), AssertionError, "negative count"),
        (MASKED, (W, W, np.int32([9, 2])), AssertionError, "count over the rows"),
        (GROUPED, (GatheredOperand(X, ROWS + 1), W, TWO), AssertionError, "gathered `A`"),
        (GROUPED, (X[:, :4], GatheredOperand(X, ROWS - 1), TWO), AssertionError, "gathered `B`"),
    ],
)
def test_bad_operands_are_refused_with_the_cause(simulator, call, inputs, error, cause):
    with pytest.raises(error, match=cause):
        call(*inputs)
