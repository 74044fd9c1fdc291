"""FP8 with block scales, above all 1x128 for both operands, as a weight's gradient has them."""

from contextlib import nullcontext

import numpy as np
import pytest
from products import (
    E4M3,
    E5M2,
    grouped_product,
    integers,
    k_grouped_product,
    scaled,
    without_hopper,
)

import warploom
from warploom import Float32
from warploom import operators as ops
from warploom.operators import GatheredOperand, ScaledOperand, ScaleMode

RUNS = ScaleMode.Blockwise1x128


@pytest.fixture(params=["sm90", "sm80"])
def _architecture(request):
    with without_hopper() if request.param == "sm80" else nullcontext():
        yield


def operands(device, m, n, k, poisoned_from=None):
    """Return A and B, and the matrices that they stand for."""
    a, b = integers((m, k), E5M2), integers((n, k), E4M3, seed=1)
    (of_a, wide_a), (of_b, wide_b) = scaled(device, a, RUNS), scaled(device, b, RUNS, seed=1)
    if m % 4 == 0:  # TMA loads the scales if their rows are aligned neighbours.
        of_a, of_b = (device.put(np.asfortranarray(device.get(x))) for x in (of_a, of_b))
    if poisoned_from is not None:
        a[:, poisoned_from:] = of_b[:, poisoned_from // 128 :] = np.nan
    left = ScaledOperand(device.put(a), of_a, RUNS)
    return left, ScaledOperand(device.put(b).T, of_b.T, RUNS), wide_a, wide_b.T


@pytest.mark.sampled(1)
@pytest.mark.usefixtures("_architecture")
def test_a_ragged_gated_product(device):
    def gated(accum):
        first, second = accum.chunk(2, -1)
        return first * second

    a, b, wide_a, wide_b = operands(device, 70, 2 * 88, 272)
    result = warploom.matmul(a, b, epilogue=gated, out_dtype=Float32)
    np.testing.assert_array_equal(device.get(result), np.multiply(*np.hsplit(wide_a @ wide_b, 2)))


@pytest.mark.usefixtures("_architecture")
@pytest.mark.parametrize(
    ("ends", "poisoned_from"), [([0, 256, 384, 384], 384), ([128, 400, 400, 400], None)]
)
def test_groups_along_k_see_only_their_own_blocks(device, ends, poisoned_from):
    a, b, wide_a, wide_b = operands(device, 24, 72, 400, poisoned_from)
    result = warploom.grouped_matmul(a, b, device.put(np.int32(ends)), out_dtype=Float32)
    np.testing.assert_array_equal(device.get(result), k_grouped_product(wide_a, wide_b, ends))


@pytest.mark.sampled(1)
@pytest.mark.usefixtures("_architecture")
def test_a_group_that_splits_a_block_is_refused(simulator):
    a, b, *_ = operands(simulator, 24, 72, 400)
    with pytest.raises(AssertionError, match="must end at a multiple of 128"):
        warploom.grouped_matmul(a, b, np.int32([128, 200, 256, 400]), out_dtype=Float32)


def run_tallest(args):
    """Its warpgroups promote two blocks of rows, the last of them a stage late."""
    found = ops.get_operators(args, target_sm="90a")
    next(x for x in found if "tile256x128_cluster1x2" in x.metadata.operator_name).run(args)


def test_the_tallest_tile_skips_rows_of_no_group(device):
    a, _, wide_a, _ = operands(device, 264, 8, 272)
    b, ends, blocks = (
        integers((3, 72, 272), E4M3),
        np.int32([5, 5, 260]),
        ScaleMode.Blockwise128x128,
    )
    scale, wide_b = scaled(device, b, blocks)
    out, b = device.put(np.ones((264, 72), np.float32)), ScaledOperand(device.put(b), scale, blocks)
    run_tallest(ops.GroupedGemmArguments(a, b.mT, out, Float32, device.put(ends)))
    np.testing.assert_array_equal(device.get(out), grouped_product(wide_a, wide_b.mT, ends))


@pytest.mark.parametrize("ends", [pytest.param(None, marks=pytest.mark.gpu), [256, 256, 400]])
def test_the_tallest_tile_on_ragged_sizes(device, ends):
    a, b, wide_a, wide_b = operands(device, 260, 136, 400)
    expected = wide_a @ wide_b if ends is None else k_grouped_product(wide_a, wide_b, ends)
    given = a, b, device.put(np.zeros(expected.shape, np.float32)), Float32
    if ends is None:
        args = ops.GemmArguments(*given)
    else:
        args = ops.KGroupedGemmArguments(*given, device.put(np.int32(ends)))
    run_tallest(args)
    np.testing.assert_array_equal(device.get(given[2]), expected)


def test_blocks_are_not_gathered_along_k(simulator):
    a, b, *_ = operands(simulator, 24, 72, 400)
    with pytest.raises(ValueError, match="gather"):
        gathered = GatheredOperand(b, np.arange(400, dtype=np.int32))
        warploom.grouped_matmul(a, gathered, np.int32([400]))
