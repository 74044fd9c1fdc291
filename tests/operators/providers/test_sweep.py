"""Whatever an operator accepts, it computes exactly, and it writes nothing else."""

import random

import numpy as np
import pytest
from products import (
    BF16,
    E4M3,
    E5M2,
    POISON,
    Framed,
    convolved,
    grouped_product,
    integers,
    poisoned,
    scaled,
    wide,
)

from warploom import operators as ops
from warploom.operators import ScaleMode

TYPES = [
    (BF16, BF16, BF16), (np.float16, np.float16, np.float32), (E4M3, E5M2, np.float16),
    (np.int8, np.uint8, np.int32), (np.float32, np.float32, np.float32), (BF16, BF16, E4M3),
]  # fmt: skip
MODES = [
    (ScaleMode.TensorWise, ScaleMode.TensorWise),
    (ScaleMode.RowWise, ScaleMode.RowWise),
    (ScaleMode.Blockwise1x128, ScaleMode.Blockwise128x128),
    (ScaleMode.RowWise, ScaleMode.TensorWise),
]
CONTROLS = ops.PerformanceControls(allow_tf32=True, fast_accumulation=True)
KERNELS = pytest.mark.parametrize("kernel", [90, 80])


def run_one(rng, args, kernel):
    """Run any operator of one kernel."""
    found = ops.get_operators(args, lambda m: m.operator_class.designed_for_min_cc == kernel)
    assert found
    operator = rng.choice(found)
    print(operator)
    operator.run(args)


def sums_of(dtype):
    return np.int32 if np.dtype(dtype).kind in "iu" else np.float32


def input_layouts(kernel, dtype, along_k):
    if kernel == 80:
        return ["rows", "columns", "odd", "strided"]
    return ["rows", "columns"] if np.dtype(dtype).itemsize == 2 else [along_k]


def assert_holds(out, expected, dtype):
    np.testing.assert_array_equal(out.read(), wide(expected.astype(dtype)))


@KERNELS
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.sampled(4)
def test_dense(device, kernel, seed):
    rng, (of_a, of_b, of_out) = random.Random(seed), TYPES[seed % len(TYPES)]
    m, n, k = (
        rng.choice([1, 7, 65, 130]),
        rng.choice([1, 24, 72, 81]),
        rng.choice([1, 40, 131, 272]),
    )
    batch_a, batch_b = rng.choice([((), ()), ((2,), (2,)), ((), (2,)), ((3,), (1,))])
    a, b = integers((*batch_a, m, k), of_a, seed=seed), integers((*batch_b, k, n), of_b, seed=1)
    expected = wide(a) @ wide(b)
    left = Framed(device, a, rng.choice(input_layouts(kernel, of_a, "rows")))
    right = Framed(device, b, rng.choice(input_layouts(kernel, of_b, "columns")))
    out = poisoned(device, expected.shape, of_out, rng.choice(["rows", "columns", "odd"]))
    controls = CONTROLS if kernel == 90 or seed < len(TYPES) else None
    args = ops.GemmArguments(left.view, right.view, out.view, sums_of(of_a), performance=controls)
    run_one(rng, args, kernel)
    assert_holds(out, expected, of_out)


@KERNELS
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.sampled(2)
def test_scaled(device, kernel, seed):
    rng, modes = random.Random(seed), MODES[seed % len(MODES)]
    dtype = np.int8 if seed == 4 else E4M3
    m, n, k = rng.choice([1, 70, 129]), rng.choice([8, 136, 150]), rng.choice([16, 144, 270])
    batch = rng.choice([(), (2,)])
    a, b = integers((*batch, m, k), dtype, seed=seed), integers((*batch, n, k), dtype, seed=1)
    (scale_a, true_a), (scale_b, true_b) = (scaled(device, *x) for x in zip((a, b), modes, (2, 3)))
    expected = true_a @ true_b.swapaxes(-1, -2)
    left = ops.ScaledOperand(Framed(device, a).view, scale_a, modes[0])
    right = ops.ScaledOperand(Framed(device, b).view.swapaxes(-1, -2), scale_b.mT, modes[1])
    out = poisoned(device, expected.shape, np.float32)
    run_one(rng, ops.GemmArguments(left, right, out.view, sums_of(dtype)), kernel)
    assert_holds(out, expected, np.float32)


@KERNELS
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.sampled(2)
def test_grouped(device, kernel, seed):
    rng = random.Random(seed)
    modes, dtype = (None, BF16) if seed < 2 else (MODES[seed - 2], E4M3)
    ends = np.cumsum(
        [rng.choice([0, 1, 16, 70]) for _ in range(rng.choice([1, 4]))], dtype=np.int32
    )
    m, n, k = int(ends[-1]) + rng.choice([1, 9]), rng.choice([8, 72, 35]), rng.choice([16, 144])
    a, b = integers((m, k), dtype, seed=seed), integers((len(ends), n, k), dtype, seed=1)
    left = Framed(device, a).view
    right = Framed(device, b, "columns" if seed == 1 else "rows").view.swapaxes(-1, -2)
    if modes:
        (scale_a, a), (scale_b, b) = (scaled(device, *x) for x in zip((a, b), modes, (2, 3)))
        left, right = map(ops.ScaledOperand, (left, right), (scale_a, scale_b.mT), modes)
    out = poisoned(device, (m, n), BF16)
    args = ops.GroupedGemmArguments(left, right, out.view, np.float32, device.put(ends))
    run_one(rng, args, kernel)
    assert_holds(out, grouped_product(a, b.swapaxes(-1, -2), ends), BF16)


@KERNELS
@pytest.mark.parametrize("modes", [1, 2, 3])
@pytest.mark.sampled(2)
def test_convolution(device, kernel, modes):
    rng = random.Random(modes)
    stride, padding, dilation, window = (
        tuple(rng.choice(choices) for _ in range(modes))
        for choices in ([1, 2], [0, 1, 2], [1, 2], [1, 2, 3][: 5 - modes])
    )
    channels, filters = rng.choice([8, 24] if kernel == 90 else [3, 8]), rng.choice([5, 16])
    x = integers((2, *[rng.choice([5, 6]) for _ in window], channels))
    weight = integers((filters, *window, channels), seed=1)
    expected = convolved(x, weight, stride, padding, dilation)
    out = device.put(np.full(expected.shape, POISON, BF16))
    operands = device.put(x), device.put(weight), out
    run_one(rng, ops.ConvolutionArguments(*operands, np.float32, stride, padding, dilation), kernel)
    np.testing.assert_array_equal(wide(device.get(out)), expected)


@pytest.mark.parametrize(
    ("m", "n", "k", "batch"), [(0, 8, 8, 1), (8, 0, 8, 1), (8, 8, 8, 0), (3, 8, 0, 2)]
)
def test_empty_products_by_every_family(device, m, n, k, batch):
    a, b = (device.put(integers(shape)) for shape in ((batch, m, k), (batch, k, n)))
    out = device.put(np.full((batch, m, n), POISON, BF16))
    args = ops.GemmArguments(a, b, out, np.float32)
    found = ops.get_operators(args, target_sm=ops.utils.device.device_or_env_target_sm())
    for operator in {type(x): x for x in reversed(found)}.values():
        out[...] = POISON
        operator.run(args)
        assert not wide(device.get(out)).any()
