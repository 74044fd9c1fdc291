import itertools

import numpy as np
import pytest
from products import BF16, POISON, integers, wide

from warploom.kernels.gemm.sm80 import CONFIGS, KGroupedGemm


@pytest.mark.parametrize(
    ("config", "dtype", "m", "n", "order"),
    [
        (CONFIGS[0], BF16, 136, 24, "F"),
        (CONFIGS[1], np.float16, 9, 70, "C"),
        (CONFIGS[2], np.float32, 8, 8, "F"),
    ],
)
def test_each_group_sums_only_its_own_part_of_k(device, config, dtype, m, n, order):
    ends = np.int32([3, 3, 200, 201])
    a, b = integers((m, 208, 1), dtype, order), integers((n, 208, 1), dtype, order, seed=1)
    a[:, 201:] = b[:, 201:] = np.nan
    c = np.full((m, n, len(ends)), POISON, np.float32)
    device.run(KGroupedGemm(config), a, b, c, ends)
    for group, (start, end) in enumerate(itertools.pairwise([0, *ends])):
        expected = wide(a[:, start:end, 0]) @ wide(b[:, start:end, 0]).T
        np.testing.assert_array_equal(c[..., group], expected)
