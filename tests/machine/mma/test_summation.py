"""The order of the tensor cores' sums."""

import numpy as np
import pytest

from warploom.machine.mma.summation import multiplied


@pytest.mark.parametrize("shape", [(16, 8, 16), (16, 24, 8), (16, 256, 32), (128, 200, 64)])
def test_products_are_added_in_the_order_of_k(shape):
    m, n, k = shape
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=(2, rows, k)).astype("f2").astype("f4") for rows in (m, n))
    total = np.zeros((2, m, n), "f4")
    for at in range(k):
        total += a[:, :, None, at] * b[:, None, :, at]
    assert (multiplied(a, b) == total).all()
    assert (multiplied(a[0], b[0]) == total[0]).all()
