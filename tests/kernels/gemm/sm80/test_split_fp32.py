"""FP32 on the tensor cores behaves as FMAs do."""

import numpy as np
import pytest

import warploom

M, N, K = 16, 24, 96
TINY, HUGE = np.finfo(np.float32).smallest_subnormal, np.finfo(np.float32).max


def normal(shape, seed):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def matmul(device, a, b):
    return device.get(warploom.matmul(device.put(a), device.put(b)))


def by_fmas(a, b):
    total = np.zeros((len(a), b.shape[1]), np.float32)
    with np.errstate(all="ignore"):
        for column, row in zip(a.T.astype(np.float64), b):
            total = (total + np.outer(column, row)).astype(np.float32)
    return total


def spread(values, exponents, seed):
    return np.ldexp(values, np.random.default_rng(seed).integers(*exponents, values.shape))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (normal((M, K), 0), normal((K, N), 1)),
        (abs(normal((M, K), 0)), abs(normal((K, N), 1))),
        (spread(normal((M, K), 0), (-40, 40), 2), spread(normal((K, N), 1), (-40, 40), 3)),
        (normal((M, K), 0) * 2.0**-120, normal((K, N), 1) * 2.0**100),
    ],
    ids=["normal", "positive", "wide", "near the subnormals"],
)
def test_it_is_no_less_accurate(device, a, b):
    exact, scale = (f(a.astype(np.float64)) @ f(b) for f in (np.positive, np.abs))
    ours, theirs = (
        np.linalg.norm((x - exact) / scale) for x in (matmul(device, a, b), by_fmas(a, b))
    )
    assert ours <= theirs


def test_every_bit_passes_through_the_identity(device):
    a = spread(normal((M, K), 0), (-149, 126), 1)
    np.testing.assert_array_equal(
        matmul(device, a, np.eye(K, dtype=np.float32)[:, :N].copy()), a[:, :N]
    )


def test_infinities_nans_overflows_and_subnormal_sums(device):
    a, b = normal((M, K), 0), normal((K, N), 1)
    usual = matmul(device, a, b)
    a[0, 40], a[1, 3], a[2], a[3], a[4, :2] = np.inf, np.nan, HUGE, 3 * TINY, (np.inf, -np.inf)
    b[40, 0] = 0
    result = matmul(device, a, b)
    np.testing.assert_array_equal(result[:5], by_fmas(a, b)[:5])
    np.testing.assert_array_equal(result[5:, 1:], usual[5:, 1:])
