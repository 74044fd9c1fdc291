import numpy as np
import pytest
from fp8_references import assert_same, padded_groups, quantized
from products import BF16, E4M3, E5M2, Framed

import warploom
from warploom import quantize_fp8
from warploom.operators import ScaleMode
from warploom.operators.auxiliary import quantization

TENSOR, ROW, RUNS, BLOCKS = quantization.MODES
PLAIN, TRANSPOSED, BOTH = (True, False), (False, True), (True, True)


def samples(shape, dtype=BF16):
    """Normal values, whose rows and columns each have a size of their own."""
    random = np.random.default_rng(0)
    sizes = [2.0 ** random.integers(-4, 4, x) for x in [(*shape[:-1], 1), shape[-1]]]
    return (random.standard_normal(shape) * sizes[0] * sizes[1]).astype(dtype)


def check(device, x, mode, copies=BOTH, dtype=E4M3, layout="rows", ends=None, indices=None):
    vectors = [None if y is None else device.put(np.int32(y)) for y in (ends, indices)]
    placed, name = Framed(device, x, layout).view, np.dtype(dtype).name
    made = quantization.quantized(placed, mode, name, *copies, *vectors)
    made, x = [y if y is None else device.get(y) for y in made], x.astype(np.float32)
    if indices is not None:
        x = np.where(np.int32(indices)[:, None] < 0, 0, x[indices])
    along_k = x
    if ends is not None:
        x[ends[-1] :] = 0
        along_k, k_offsets = padded_groups(x, ends)
        if copies[1]:
            np.testing.assert_array_equal(made[4], k_offsets)
    for is_wanted, found, values in zip(copies, (made[:2], made[2:4]), (x, along_k.mT)):
        if is_wanted:
            assert_same(found, quantized(values, mode.value[1:], dtype))
        else:
            assert found == [None, None]


@pytest.mark.parametrize(
    ("shape", "mode", "copies", "source", "dtype", "layout"),
    [
        ((130, 136), RUNS, BOTH, BF16, E4M3, "rows"),
        ((2, 5, 132), BLOCKS, BOTH, np.float32, E5M2, "rows"),
        ((2, 130, 8), TENSOR, BOTH, BF16, E4M3, "rows"),
        ((9, 136), ROW, BOTH, BF16, E4M3, "rows"),
        ((2, 3, 2056), ROW, PLAIN, np.float16, E4M3, "rows"),
        ((7, 13), RUNS, PLAIN, np.float16, E5M2, "columns"),
    ],
)
def test_each_mode_gives_the_bits_of_its_definition(
    device, shape, mode, copies, source, dtype, layout
):
    check(device, samples(shape, source), mode, copies, dtype, layout)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", quantization.MODES)
@pytest.mark.parametrize(
    ("shape", "copies", "source", "layout"),
    [
        ((3, 300, 520), BOTH, BF16, "rows"),
        ((257, 391), BOTH, np.float16, "odd"),
        ((200, 300), TRANSPOSED, np.float32, "columns"),
        ((9, 33000), PLAIN, BF16, "rows"),
    ],
)
def test_each_mode_takes_every_layout(mode, shape, copies, source, layout):
    from devices import Gpu

    check(Gpu(), samples(shape, source), mode, copies, E4M3, layout)


@pytest.mark.parametrize(
    ("mode", "copies", "source"),
    [(RUNS, BOTH, BF16), (BLOCKS, BOTH, np.float32), (ROW, PLAIN, np.float16)],
)
def test_zeros_subnormals_infinities_and_nans(device, mode, copies, source):
    from ml_dtypes import finfo

    limits, x = finfo(source), np.zeros((6, 3, 2056 if mode is ROW else 8), source)
    x[1, 1, 2:4] = limits.smallest_subnormal, -3 * limits.smallest_subnormal
    x[2:, 1] = 1
    x[2:, 1, 5] = -np.inf, np.nan, limits.max, -limits.smallest_normal
    check(device, x, mode, copies, E5M2 if mode is BLOCKS else E4M3)
    q, scale = quantized(x, mode.value[1:], E4M3)
    values = q.astype(np.float32) * scale
    assert np.isnan(values[2:4, 1]).all()
    assert np.isfinite(values[[0, 1, 4, 5]]).all()
    assert not values[0].any()


@pytest.mark.parametrize(("shape", "mode"), [((0, 8), ROW), ((8, 0), RUNS), ((0, 3, 8), TENSOR)])
def test_a_tensor_with_no_values_still_has_its_scales(device, shape, mode):
    check(device, samples(shape), mode)


@pytest.mark.parametrize(
    ("mode", "copies", "ends"),
    [(RUNS, BOTH, [0, 129, 129, 135]), (ROW, BOTH, [3, 140]), (ROW, PLAIN, [1, 5])],
)
def test_groups_are_gathered_and_padded_along_k(device, mode, copies, ends):
    x, indices = samples((20, 8)), np.random.default_rng(0).integers(-1, 19, ends[-1] + 2)
    x[19], indices[-2:] = np.nan, 19
    check(device, x, mode, copies, ends=ends, indices=indices)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", [TENSOR, ROW, RUNS])
def test_more_groups_than_a_warp_has_lanes(mode):
    from devices import Gpu

    ends = np.random.default_rng(0).choice([0, 1, 128, 200], 70).cumsum()
    check(Gpu(), samples((ends[-1] + 300, 264)), mode, ends=list(ends))


@pytest.mark.parametrize(
    ("ends", "indices", "message"),
    [([2, 1], [0, 1], "offsets decrease"), ([1, 2], [0, 4], "past the last row of `x`")],
)
def test_bad_offsets_and_indices_fail_an_assertion(simulator, ends, indices, message):
    with pytest.raises(Exception, match=message):
        check(simulator, samples((4, 8)), ROW, PLAIN, ends=ends, indices=indices)


def test_square_scales_are_not_ambiguous_in_a_weight(simulator):
    weight = quantize_fp8(samples((4, 512)), transposed=True).plain
    assert weight.mT.shape == (512, 4)
    assert weight.mT.factors("B", k_first=True).stride == weight.factors("A", k_first=False).stride


def test_it_names_what_is_wrong(simulator):
    x, ends = samples((4, 8)), np.int32([4])
    for error, message, args, options in [
        (TypeError, "BFloat16, Float16 or Float32, not Int32", [np.int32(x)], {}),
        (TypeError, "e4m3fn or float8_e5m2, not int8", [x, ROW, np.int8], {}),
        (TypeError, "`offsets` must hold Int32", [x], {"offsets": np.int64([4])}),
        (ValueError, "`mode` must be one of", [x, ScaleMode.Blockwise1x32], {}),
        (ValueError, r"stack of them, but has shape \(8,\)", [x[0]], {}),
        (ValueError, "ask for the `plain` copy", [x], {"plain": False}),
        (ValueError, "would straddle the groups", [x, BLOCKS], {"offsets": ends}),
        (ValueError, "one group at least", [x], {"offsets": ends[:0]}),
        (ValueError, "`indices` must be a vector and `x` a matrix", [x[None]], {"indices": ends}),
    ]:
        with pytest.raises(error, match=message):
            quantize_fp8(*args, **options)
    with warploom.simulate(arch="sm_80"), pytest.raises(ValueError, match="needs sm_89"):
        quantize_fp8(x)
