import numpy as np
import pytest
from products import E4M3, integers

from warploom import Float32
from warploom import operators as ops
from warploom.operators import ScaledOperand, ScaleMode, ScaleSwizzleMode

SQUARE = integers((8, 8))


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.broadcast_to(SQUARE.copy(), (8, 8)), "`out` is read-only"),
        (np.lib.stride_tricks.as_strided(SQUARE.copy(), (8, 8), (8, 2)), "overlap each other"),
        (SQUARE[::-1], "must not overlap `A`"),
        (integers((2, 8, 8)), r"must have shape \(8, 8\)"),
    ],
)
def test_an_output_has_memory_of_its_own(out, message):
    with pytest.raises(ValueError, match=message):
        ops.GemmArguments(SQUARE, SQUARE, out, Float32)


def test_batches_must_agree():
    with pytest.raises(ValueError, match="the same batch, or one of 1, not 2 and 3"):
        ops.GemmArguments(integers((2, 8, 8)), integers((3, 8, 8)), integers((3, 8, 8)), Float32)


def test_the_result_goes_to_d(simulator):
    out, result = np.zeros((2, 8, 8), np.float32)
    args = ops.GemmArguments(
        SQUARE, SQUARE, out, Float32, ops.EpilogueArguments(lambda accum: accum + 1, D=result)
    )
    ops.get_operators(args)[0].run(args)
    assert not out.any() and (result == np.float32(SQUARE) @ np.float32(SQUARE) + 1).all()


def test_the_count_of_factors():
    assert ScaledOperand.numel_scale((2, 130, 100), ScaleMode.Blockwise1x32) == 2 * 130 * 4
    assert ScaledOperand.numel_scale((130, 160), (1, 32), ScaleSwizzleMode.Swizzle32x4x4) == 256 * 8
    assert ScaledOperand.numel_scale((3, 130, 300), ScaleMode.Blockwise128x128) == 3 * 2 * 3
    assert ScaleMode.numel(ScaleMode.Blockwise1x16) == 16


FACTORS = np.arange(6, dtype=np.float32).reshape(2, 3)  # Blocks of N by blocks of K.


def factors_of_b(scale):
    return ScaledOperand(integers((384, 256), E4M3), scale, ScaleMode.Blockwise128x128).factors(
        "B", True
    )


@pytest.mark.parametrize(
    "scale", [FACTORS, FACTORS.reshape(-1), FACTORS.T, FACTORS.repeat(2, 0).T[:, ::2]]
)
def test_a_scale_is_contiguous_or_indexed_like_its_operand(scale):
    factors = factors_of_b(scale)
    seen = np.lib.stride_tricks.as_strided(scale, factors.shape, [4 * x for x in factors.stride])
    np.testing.assert_array_equal(seen[0], FACTORS)


@pytest.mark.parametrize(
    ("scale", "message"),
    [
        (FACTORS[:1], "`B.scale` must have 6 factors"),
        (np.asfortranarray(FACTORS), "`B.scale` must be unswizzled and of shape"),
    ],
)
def test_a_scale_that_could_be_misread_is_refused(scale, message):
    with pytest.raises(ValueError, match=message):
        factors_of_b(scale)


def factors_of(shape, scale, mode=ScaleMode.Blockwise128x128, k_first=True):
    """Return a scale's factors as (L, M or N, K), by the strides that a kernel is given."""
    found = ScaledOperand(np.zeros(shape, np.int8), scale, mode).factors("B", k_first)
    strides = [stride * scale.itemsize for stride in found.stride]
    return np.lib.stride_tricks.as_strided(scale, found.shape, strides)[0].tolist()


@pytest.mark.parametrize("n", [2, 3])
def test_block_scales_mean_the_same_in_any_memory_order(n):
    by_n = np.arange(2 * n, dtype=np.float32).reshape(n, 2)
    ways = [by_n.T, by_n.ravel(), np.repeat(by_n.T, 2, 1)[:, ::2]]
    ambiguous = [by_n, np.ascontiguousarray(by_n.T)]
    for scale in ways if n == 2 else ways + ambiguous:
        assert factors_of((256, 128 * n), scale) == by_n.tolist()
    for scale in ambiguous if n == 2 else []:
        with pytest.raises(ValueError, match="could be in either order"):
            factors_of((256, 256), scale)


def test_scales_of_another_shape():
    factors = np.arange(8, dtype=np.float32)
    assert (
        factors_of((16, 8), factors.reshape(4, 2), ScaleMode.RowWise) == factors[:, None].tolist()
    )
    with pytest.raises(ValueError, match=r"in the order of \(1, 4, 2\)"):
        factors_of((4, 256), factors.reshape(2, 4), ScaleMode.Blockwise1x128, k_first=False)
