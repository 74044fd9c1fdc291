"""TF32 whose rows are the contiguous mode reaches WGMMA through the registers."""

import numpy as np
import pytest
from gemms import assert_equal, matrices, poisoned, product, run

from warploom import TFloat32, cute
from warploom.kernels.gemm.sm90 import Sm90Config, Sm90Gemm


@pytest.mark.parametrize(
    "config",
    [Sm90Config(256, 128, 1, 2), Sm90Config(64, 48, 1, 1, ping_pong=True, swap_ab=True)],
    ids=["M-major A", "N-major B"],
)
@pytest.mark.sampled(1)
def test_ragged_tiles(device, config):
    a = matrices(140, 72, 1, np.float32, by_rows=config.swap_ab)
    b = matrices(132, 72, 1, np.float32, by_rows=not config.swap_ab)
    c = poisoned(140, 132)

    @cute.jit
    def launch(a, b, c):
        Sm90Gemm(config)(cute.recast_tensor(a, TFloat32), cute.recast_tensor(b, TFloat32), c, 1)

    run(device, launch, a, b, c)
    assert_equal(c, product(a, b))
