import itertools

import ml_dtypes
import numpy as np
import pytest
import torch

from warploom import matmul

BF16 = ml_dtypes.bfloat16


def integers(shape, dtype=BF16, order="C", seed=0):
    """Small integers, whose sums every type here holds exactly."""
    return np.random.default_rng(seed).integers(-1, 2, shape).astype(dtype, order=order)


def exact(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)


@pytest.mark.parametrize(
    ("m", "n", "k"), [(256, 256, 64), (1, 8, 8), (130, 264, 72), (700, 1040, 328), (3, 8, 16)]
)
def test_any_size(device, m, n, k):
    a, b = integers((m, k)), integers((k, n), order="F", seed=1)
    product = device.get(matmul(device.put(a), device.put(b)))
    np.testing.assert_array_equal(product.astype(np.float32), exact(a, b))


@pytest.mark.parametrize("orders", ["".join(three) for three in itertools.product("CF", repeat=3)])
def test_either_order_of_each_matrix(device, orders):
    a, b = integers((136, 80), np.float16, orders[0]), integers((80, 72), np.float16, orders[1], 1)
    out = device.put(np.zeros((136, 72), np.float16, orders[2]))
    assert matmul(device.put(a), device.put(b), out) is out
    np.testing.assert_array_equal(device.get(out), exact(a, b))


def test_nothing_past_the_edges_is_touched(device):
    a, b = integers((40, 64)), integers((64, 48), seed=1)
    whole = device.put(np.full((48, 64), 7, BF16))
    matmul(device.put(a)[:35, :50], device.put(b)[:50, :40], whole[8:43, 8:48])
    expected = np.full((48, 64), 7, np.float32)
    expected[8:43, 8:48] = exact(a[:35, :50], b[:50, :40])
    np.testing.assert_array_equal(device.get(whole).astype(np.float32), expected)


def test_torch_tensors_within_rounding(device):
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.randn(256, 320, generator=generator).bfloat16() for _ in range(2))
    expected = a.float() @ b.float().T
    if device.is_gpu:
        a, b = a.cuda(), b.cuda()
    for _ in range(2):
        product = matmul(a.requires_grad_(), b.T)
        assert (product.dtype, product.device) == (a.dtype, a.device)
        assert (product.cpu().float() - expected).norm() < 3e-3 * expected.norm()


def test_empty_products(device):
    def product(m, n, k):
        out = device.put(np.ones((m, n), BF16))
        return device.get(matmul(device.put(integers((m, k))), device.put(integers((k, n))), out))

    assert product(0, 8, 8).shape == (0, 8)
    assert product(4, 8, 0).tolist() == [[0] * 8] * 4


SQUARE = integers((16, 16))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((SQUARE, [[1]]), TypeError, "not ndarray, list"),
        ((SQUARE, SQUARE[0]), ValueError, r"takes matrices, not shapes \(16, 16\), \(16,\)"),
        ((SQUARE, SQUARE[:8]), ValueError, "can't be multiplied"),
        ((SQUARE, SQUARE.astype(np.float16)), TypeError, "not bfloat16 and float16"),
        ((SQUARE, SQUARE, SQUARE[:8].copy()), ValueError, r"must have shape \(16, 16\)"),
        ((SQUARE, SQUARE.copy(), SQUARE), ValueError, "overlaps the memory of `a`"),
        ((SQUARE, SQUARE[:, :9], SQUARE.copy()[:, :9]), ValueError, "a multiple of 8"),
        ((SQUARE[:, 1:9], SQUARE[:8]), ValueError, "its address is 2 modulo 16"),
        ((integers((4, 9)), SQUARE[:9]), ValueError, r"`a` .* strides are \(9, 1\)"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        matmul(*arguments)
