"""A matrix times a vector, in each order, with K whole and split."""

import numpy as np
import pytest
from gemms import BF16, assert_equal, matrices, poisoned, product, run

from warploom import cute
from warploom.kernels.gemm.sm80 import Gemv, GemvConfig


@pytest.mark.parametrize("by_rows", [True, False])
@pytest.mark.parametrize(
    ("config", "dtype", "rows", "k"),
    [
        (GemvConfig(8), BF16, 16, 2056),
        (GemvConfig(64, split_k=3, swap_ab=True), np.float16, 67, 131),
        (GemvConfig(64, split_k=2), np.float32, 68, 12),
        (GemvConfig(8, swap_ab=True), np.float32, 9, 1),
    ],
)
@pytest.mark.sampled(2)
def test_a_batch_of_matrices_by_one_vector(device, config, dtype, rows, k, by_rows):
    a, b = matrices(1, k, 1, dtype), matrices(rows, k, 2, dtype, by_rows)
    a, b = (b, a) if config.swap_ab else (a, b)
    c, workspace = poisoned(len(a), len(b), 2), np.zeros(8 * rows * config.split_k, np.uint8)

    @cute.jit
    def launch(a, b, c, workspace):
        Gemv(config)(a, b, c, 1, workspace=workspace)

    run(device, launch, a, b, c, workspace)
    assert_equal(c, product(a, b))
