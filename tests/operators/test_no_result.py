"""Epilogues with no D, through each kernel and each way of calling."""

import numpy as np
import pytest
from products import BF16, POISON, convolved, grouped_product, integers, wide, without_hopper

import warploom
from warploom import operators as ops
from warploom.operators.fusion.activation import sum


def row_sums(accum):
    totals = sum(accum, -1)
    return totals


def doubled_and_summed(accum):
    twice, totals = 2 * accum, sum(accum, -1)
    return twice, totals


def poisoned(device, *shape):
    return device.put(np.full(shape, POISON, np.float32))


@pytest.mark.parametrize("k", [0, 1024])  # The first takes the sm_80 kernel, and the second splits.
def test_the_call_returns_the_outputs(device, k):
    a, b = integers((2, 5, k)), integers((k, 24), seed=1)
    given = {"twice": poisoned(device, 2, 5, 24), "totals": poisoned(device, 2, 5)}
    for _ in range(3 if device.is_gpu else 1):  # Repeated calls take shorter ways.
        given["twice"][...] = POISON
        returned = warploom.matmul(*map(device.put, (a, b)), epilogue=doubled_and_summed, **given)
        assert [*map(id, returned)] == [*map(id, given.values())]
        np.testing.assert_array_equal(device.get(returned[0]), 2 * wide(a) @ wide(b))
        np.testing.assert_array_equal(device.get(returned[1]), (wide(a) @ wide(b)).sum(-1))


def test_no_columns_give_empty_sums(device):
    a, b = device.put(integers((3, 8))), device.put(integers((8, 0)))
    totals = warploom.matmul(a, b, epilogue=row_sums, totals=poisoned(device, 3))
    np.testing.assert_array_equal(device.get(totals), np.zeros(3))


def check_groups(device):
    a, b, ends = integers((40, 64)), integers((2, 64, 16), seed=1), np.int32([7, 33])
    twice, totals = ops.grouped_matmul(
        *map(device.put, (a, b, ends)),
        epilogue=doubled_and_summed,
        twice=poisoned(device, 40, 16),
        totals=poisoned(device, 40),
    )
    np.testing.assert_array_equal(device.get(twice), 2 * grouped_product(a, b, ends))
    np.testing.assert_array_equal(device.get(totals), grouped_product(a, b, ends).sum(-1))


def test_groups_on_ampere(device):
    with without_hopper():
        check_groups(device)


def test_groups_on_blackwell(blackwell):
    check_groups(blackwell)


def test_a_convolution(device):
    x, weight = integers((2, 9, 8)), integers((8, 3, 8), seed=1)
    totals = poisoned(device, 2, 7)
    ops.conv(device.put(x), device.put(weight), epilogue=row_sums, totals=totals)
    np.testing.assert_array_equal(device.get(totals), convolved(x, weight).sum(-1))


def test_an_operator_takes_no_out(device):
    a, b, totals = integers((5, 64)), integers((64, 24), seed=1), poisoned(device, 5)
    epilogue = ops.EpilogueArguments(row_sums, totals=totals)
    args = ops.GemmArguments(device.put(a), device.put(b), None, warploom.Float32, epilogue)
    operator = ops.get_operators(args)[0]
    operator.run(args)
    np.testing.assert_array_equal(device.get(totals), (wide(a) @ wide(b)).sum(-1))
    names = [x.name for x in operator.compile(args).compiled_obj.plan.arguments]
    assert "c" not in names and "extents[0]" in names


@pytest.mark.parametrize("wrong", [{"out": np.zeros((8, 8), BF16)}, {"out_dtype": np.float32}])
def test_a_result_is_refused(wrong):
    a, totals = integers((8, 8)), np.zeros(8, np.float32)
    with pytest.raises(ValueError, match=r"returns no `D`.* for each output: totals"):
        warploom.matmul(a, a, epilogue=row_sums, totals=totals, **wrong)
