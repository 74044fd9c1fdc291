"""Results with odd pitches go through shared memory, and nothing beside them is written."""

import numpy as np
import pytest
from products import BF16, E4M3, integers, poisoned, wide

from warploom import operators as ops
from warploom.kernels.gemm.sm90 import Sm90Config


@pytest.mark.parametrize(
    ("config", "dtype", "layout"),
    [
        (Sm90Config(128, 112, 1, 1), BF16, "odd"),
        (Sm90Config(64, 64, 1, 1, ping_pong=True, swap_ab=True), np.float32, "odd"),
        (Sm90Config(16, 64, 1, 1, ping_pong=True), E4M3, "strided"),
    ],
)
@pytest.mark.sampled(1)
def test_ragged_tiles(device, config, dtype, layout):
    a, b = integers((2, 37, 16)), integers((131, 16), seed=1)
    out = poisoned(device, (2, 37, 131), dtype, layout)
    args = ops.GemmArguments(device.put(a), device.put(b).T, out.view, np.float32)
    best = ops.get_operators(args, target_sm="90a", limit=1)[0]
    type(best)(best.metadata, config, best._layouts).run(args)
    np.testing.assert_array_equal(out.read(), wide(a) @ wide(b).T)
