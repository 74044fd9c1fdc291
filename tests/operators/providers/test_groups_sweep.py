"""K-grouped, masked and gathered products are exact in every layout that an operator accepts."""

import random

import numpy as np
import pytest
from products import (
    BF16,
    Framed,
    grouped_product,
    in_use,
    integers,
    k_grouped_product,
    poisoned,
    wide,
)

from warploom import operators as ops

ANY = ["rows", "columns", "odd", "strided"]
CASES = pytest.mark.parametrize(
    ("kernel", "dtype", "seed"), [(80, BF16, 0), (80, np.float32, 0), (90, BF16, 0)]
)


def run_and_compare(rng, kernel, args, out, expected):
    found = ops.get_operators(args, lambda m: m.operator_class.designed_for_min_cc == kernel)
    operator = rng.choice(found)
    print(operator)
    operator.run(args)
    np.testing.assert_array_equal(out.read(), expected)


def ragged_ends(rng):
    sizes = [0, 1, 70, rng.choice([0, 16, 64, 131])]
    return np.cumsum(rng.sample(sizes, len(sizes)), dtype=np.int32)


def rows_of(device, rng, ends, width, dtype, layouts, is_gathered):
    """Return an operand of rows that are NaN after the last group, and the same as an array."""
    count, used = int(ends[-1]) + 9, int(ends[-1])
    x = integers((30 if is_gathered else count, width), dtype, seed=rng.randrange(99))
    x[-9:] = np.nan
    view = Framed(device, x, rng.choice(layouts)).view
    if not is_gathered:
        return view, x
    indices = np.int32([rng.randrange(21) for _ in range(used)] + [29, -1, 1 << 30] * 3)
    return ops.GatheredOperand(view, device.put(indices)), x[indices.clip(0, 29)]


def width_for(rng, kernel):
    return rng.choice([8, 72, 136] if kernel > 80 else [1, 24, 67, 136])


@CASES
@pytest.mark.sampled(1)
def test_groups_along_k(device, kernel, dtype, seed):
    rng = random.Random(f"{seed} {kernel} {dtype}")
    ends, layouts = ragged_ends(rng), ANY if kernel == 80 else ["rows"]
    (left, a), (right, b) = (
        rows_of(device, rng, ends, width_for(rng, kernel), dtype, layouts, rng.random() < 0.5)
        for _ in "ab"
    )
    expected = k_grouped_product(a.T, b, ends)
    out = poisoned(device, expected.shape, np.float32, rng.choice(ANY))
    args = ops.KGroupedGemmArguments(left.T, right, out.view, np.float32, device.put(ends))
    run_and_compare(rng, kernel, args, out, expected)


@CASES
@pytest.mark.sampled(1)
def test_gathered_rows(device, kernel, dtype, seed):
    rng = random.Random(f"{seed} {kernel} {dtype}")
    ends, k, n = ragged_ends(rng), width_for(rng, kernel), rng.choice([8, 35, 136])
    left, a = rows_of(device, rng, ends, k, dtype, ANY if kernel == 80 else ["rows"], True)
    b = integers((len(ends), k, n), dtype, seed=1)
    right = Framed(device, b, rng.choice(ANY if kernel == 80 else ANY[:2])).view
    out = poisoned(device, (len(a), n), np.float32, rng.choice(ANY))
    args = ops.GroupedGemmArguments(left, right, out.view, np.float32, device.put(ends))
    run_and_compare(rng, kernel, args, out, grouped_product(a, b, ends))


@CASES
@pytest.mark.sampled(1)
def test_masked_groups(device, kernel, dtype, seed):
    rng = random.Random(f"{seed} {kernel} {dtype}")
    m, n, k = rng.choice([5, 70, 136]), rng.choice([8, 35, 136]), width_for(rng, kernel)
    counts = np.int32(rng.sample([0, m, rng.randrange(m)], 3))
    a, b = integers((3, m, k), dtype), integers((*rng.choice([(), (3,)]), k, n), dtype, seed=1)
    expected = np.where(in_use(counts, m), wide(a) @ wide(b), 0)
    a[~in_use(counts, m)[..., 0]] = np.nan
    left = Framed(device, a, rng.choice(ANY if kernel == 80 else ["rows"])).view
    right = Framed(device, b, rng.choice(ANY if kernel == 80 else ANY[:2])).view
    out = poisoned(device, expected.shape, np.float32, rng.choice(ANY))
    args = ops.MaskedGemmArguments(left, right, out.view, np.float32, device.put(counts))
    run_and_compare(rng, kernel, args, out, expected)
