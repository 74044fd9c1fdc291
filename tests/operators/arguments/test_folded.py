"""`matmul` takes what `numpy.matmul` does, and folds leading modes into M where it can."""

import numpy as np
import pytest
from products import BF16, E4M3, integers, scaled, wide

import warploom
from warploom.operators import GemmArguments, ScaledOperand, ScaleMode, dispatcher
from warploom.operators.fusion.activation import column_index
from warploom.operators.fusion.tracing import trace
from warploom.operators.gemm_call import GemmCall


def sizes_of(a, b, out=None, epilogue=None, **operands):
    call = GemmCall(GemmArguments, epilogue and trace(epilogue)[0], tuple(operands))
    args, _ = call.arguments((a, b, *operands.values(), out))
    return args.sizes.batch, args.sizes.m, args.sizes.n


def zeros(*shape):
    return np.zeros(shape, BF16)


@pytest.mark.parametrize(
    ("a", "b", "sizes"),
    [
        (zeros(64, 1, 8), zeros(8, 5), (1, 64, 5)),
        (zeros(2, 3, 4, 8), zeros(1, 1, 8, 5), (1, 24, 5)),
        (zeros(2, 3, 4, 8), zeros(2, 1, 8, 5), (2, 12, 5)),
        (zeros(6, 7, 8)[:, -1:], zeros(8, 5), (1, 6, 5)),
        (zeros(6, 7, 8)[:, :4], zeros(8, 5), (6, 4, 5)),
        (zeros(2, 5, 4, 8)[:, :3], zeros(8, 5), (2, 12, 5)),
        (zeros(3, 4, 8), np.broadcast_to(zeros(8, 5), (3, 8, 5)), (1, 12, 5)),
        (zeros(3, 4, 8), zeros(8), (1, 12, 1)),
        (zeros(4, 8), zeros(6, 8, 1), (1, 4, 6)),
        (zeros(2, 1, 4, 8), zeros(3, 8, 5), (6, 4, 5)),
    ],
)
def test_which_modes_fold(a, b, sizes):
    assert sizes_of(a, b) == sizes


@pytest.mark.parametrize(
    ("shape", "batch"), [((5,), 1), ((3, 4, 5), 1), ((3, 4, 1), 1), ((3, 1, 5), 3), ((4, 5), 3)]
)
def test_an_operand_that_tells_the_modes_apart_keeps_them_apart(shape, batch):
    sizes = sizes_of(zeros(3, 4, 8), zeros(8, 5), None, lambda accum, x: accum + x, x=zeros(*shape))
    assert sizes[0] == batch


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((16,), (16,)),
        ((16,), (2, 16, 8)),
        ((2, 3, 16), (16,)),
        ((2, 3, 1, 16), (16, 8)),
        ((2, 1, 3, 16), (3, 16, 8)),
        ((2, 1, 2, 3, 16), (3, 1, 16, 8)),
        ((3, 16), (4, 16, 1)),
        ((2, 0, 3, 16), (16, 8)),
        ((2, 1, 3, 0), (2, 0, 8)),
    ],
    ids=str,
)
@pytest.mark.sampled(2)
def test_shapes_broadcast_as_in_numpy(device, a, b):
    a, b = integers(a), integers(b, seed=1)
    for _ in range(1 + 2 * device.is_gpu):  # A repeated call takes shorter ways.
        result = device.get(warploom.matmul(device.put(a), device.put(b)))
        np.testing.assert_array_equal(wide(result), wide(a) @ wide(b), strict=True)


def test_heads_that_are_views_of_a_projection(device):
    q, k = (integers((2, 5, 3, 16), seed=seed) for seed in (0, 1))
    left, right = device.put(q).swapaxes(1, 2), device.put(k).swapaxes(1, 2).swapaxes(2, 3)
    expected = np.einsum("bmhk,bnhk->bhmn", wide(q), wide(k))
    np.testing.assert_array_equal(wide(device.get(warploom.matmul(left, right))), expected)


@pytest.mark.parametrize(
    ("a", "b", "dim"),
    [
        ((2, 3, 2, 7), (7, 5), (0, 1, 2)),
        ((2, 3, 2, 7), (7, 5), (-2,)),
        ((2, 3, 7), (7,), (0,)),
        ((7,), (2, 7, 5), (-1,)),
    ],
    ids=str,
)
def test_operands_and_reductions_keep_their_meaning(device, a, b, dim):
    a, b = integers(a), integers(b, seed=1)
    product = wide(a) @ wide(b)
    bias = integers(product.shape[-1:], np.float32, seed=2)
    totals = device.put(np.zeros(product.sum(dim).shape, np.float32))

    def epilogue(accum, bias):
        return {"D": accum + bias, "totals": accum.sum(dim=dim)}

    inputs = device.put(a), device.put(b)
    result = warploom.matmul(*inputs, epilogue=epilogue, bias=device.put(bias), totals=totals)
    np.testing.assert_array_equal(wide(device.get(result)), product + bias, strict=True)
    np.testing.assert_array_equal(device.get(totals), product.sum(dim))


def test_a_mask_that_the_heads_share(device):
    q, k = integers((2, 3, 5, 16)), integers((2, 3, 16, 8), seed=1)
    mask = integers((2, 1, 5, 8), seed=2)
    inputs = device.put(q), device.put(k)
    result = warploom.matmul(*inputs, epilogue=lambda accum, x: accum + x, x=device.put(mask))
    np.testing.assert_array_equal(wide(device.get(result)), wide(q) @ wide(k) + wide(mask))


def test_a_vector_gives_an_epilogue_no_columns():
    with pytest.raises(ValueError, match=r"pass B\[:, None\]"):
        warploom.matmul(zeros(4, 8), zeros(8), epilogue=lambda accum: accum + column_index(accum))


@pytest.mark.parametrize(
    ("mode", "batch"), [(ScaleMode.RowWise, 1), (ScaleMode.TensorWise, 6)], ids=str
)
def test_scales_fold_with_their_rows(device, mode, batch):
    a, b = integers((2, 3, 2, 7), E4M3), integers((5, 7), E4M3, seed=1)
    (of_a, true_a), (of_b, true_b) = (scaled(device, x, mode) for x in (a, b))
    left = ScaledOperand(device.put(a), of_a, mode)
    right = ScaledOperand(device.put(b).T, of_b.T, mode)
    batches = []
    with dispatcher.chosen_by(lambda args, _: batches.append(args.sizes.batch)):
        result = warploom.matmul(left, right)
    np.testing.assert_array_equal(wide(device.get(result)), true_a @ true_b.T)
    assert batches == [batch]


@pytest.mark.parametrize(
    ("a", "b", "out", "message"),
    [
        (zeros(), zeros(4), None, "at least one mode"),
        (zeros(3), zeros(4), None, "as many rows"),
        (zeros(2, 2, 3, 4), zeros(3, 4, 5), None, "same batch"),
        (zeros(2, 3, 4), zeros(4, 5), zeros(6, 5), r"must have shape \(2, 3, 5\)"),
        (zeros(2, 3, 4, 4), zeros(3, 4, 5), zeros(2, 4, 4, 5)[:, :3], "one stride over its batch"),
    ],
)
def test_refusals(a, b, out, message):
    with pytest.raises(ValueError, match=message):
        warploom.matmul(a, b, out)
