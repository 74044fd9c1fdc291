"""Every narrow value is widened to what dequantising gives."""

import ml_dtypes
import numpy as np
import pytest
from gemms import BF16, E4M3, E5M2, run

import warploom
from warploom import BFloat16, Float16, cute
from warploom.kernels.common.widening import Widening

E8M0 = ml_dtypes.float8_e8m0fnu
NARROW = {
    "Int4": ml_dtypes.int4,
    "Uint4": ml_dtypes.uint4,
    "Float4E2M1FN": ml_dtypes.float4_e2m1fn,
    "Int8": np.int8,
    "Uint8": np.uint8,
    "Float8E4M3FN": E4M3,
    "Float8E5M2": E5M2,
}


@cute.kernel
def widen(widening: warploom.Constexpr, words, scales, zero_points, pairs):
    thread = cute.arch.thread_idx()[0]
    run, place = divmod(thread, 4)
    own = [words[run * widening.words + at] for at in range(widening.words)]
    for column, scale in enumerate([None, *scales]):
        zero_point = zero_points[column % len(zero_points)]
        factors = widening.factors(*[x if x is None else x[run] for x in (scale, zero_point)])
        pair = widening.pair(own, place, factors)
        for constant in warploom.range_constexpr(4 * (column % 2)):  # It takes other instructions.
            pair = cute.where(place == constant, widening.pair(own, constant, factors), pair)
        pairs[column, thread] = pair


@pytest.mark.parametrize("wide", [BF16, np.float16])
@pytest.mark.parametrize("name", NARROW)
def test_every_value_with_each_type_of_scale(device, name, wide):
    narrow, rng = getattr(warploom, name), np.random.default_rng(0)
    stored = rng.permutation(256).astype(np.uint8)
    codes = np.stack([stored & 15, stored >> 4], 1).ravel() if narrow.width == 4 else stored
    values = codes.view(NARROW[name]).astype(np.float32).reshape(-1, 8)
    runs = len(values)
    powers = np.array([0, 255, *rng.integers(100, 135, runs - 2)], np.uint8).view(E8M0)
    scales = [rng.normal(size=runs).astype(x) for x in (BF16, np.float16, np.float32)] + [powers]
    zeros = np.zeros(runs) if narrow.is_float else values[rng.permutation(runs), 0]
    zeros = [zeros.astype(x) for x in (np.int8 if narrow.signed else np.uint8, wide)]
    pairs = np.zeros((5, 4 * runs), np.uint32)
    widening = Widening(narrow, BFloat16 if wide is BF16 else Float16)

    @cute.jit
    def launch(words, pairs, bytes_, wholes, bf16, fp16, fp32, e8m0):
        scales, zero_points = [bf16, fp16, fp32, e8m0], [None, bytes_, wholes]
        widen(widening, words, scales, zero_points, pairs).launch(block=4 * runs)

    run(device, launch, stored.view(np.uint32), pairs, *zeros, *scales)
    for column, scale in enumerate([np.ones(runs), *scales]):
        zero = zeros[1].astype(np.float32) * (column % 3 > 0)
        with np.errstate(all="ignore"):
            expected = ((values - zero[:, None]) * scale.astype(np.float32)[:, None]).astype(wide)
        found = pairs[column].view(wide).reshape(-1, 8)
        np.testing.assert_array_equal(found.astype(np.float32), expected.astype(np.float32))
