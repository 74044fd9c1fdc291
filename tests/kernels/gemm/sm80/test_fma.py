"""FP32 by FMAs, in each major order and with each tile."""

from itertools import cycle

import numpy as np
import pytest
from gemms import assert_equal, matrices, poisoned, product, run

import warploom
from warploom import cute
from warploom.kernels.gemm.sm80 import Sm80Gemm
from warploom.kernels.gemm.sm80.config import FMA_CONFIGS

ORDERS = [(True, True), (True, False), (False, False), (False, True)]


@pytest.mark.parametrize(
    ("config", "by_rows", "odd"),
    list(zip(FMA_CONFIGS[::2], cycle(ORDERS), cycle([0, 1, 1]))),
    ids=str,
)
@pytest.mark.sampled(1)
def test_ragged_tiles_and_a_short_stage(device, config, by_rows, odd):
    m, n, k = config.tile_m - 4 + odd, config.tile_n + 4 + odd, 32 * config.stages + 4 + odd
    a, b = (matrices(rows, k, 1, np.float32, own) for rows, own in zip((m, n), by_rows))
    c = poisoned(m, n)

    @cute.jit
    def launch(a, b, c):
        Sm80Gemm(config)(a, b, c, 1)

    run(device, launch, a, b, c)
    assert_equal(c, product(a, b))


def test_every_bit_passes_through_the_identity(device):
    draw = np.random.default_rng(0)
    a = np.ldexp(draw.standard_normal((9, 40), np.float32), draw.integers(-149, 126, (9, 40)))
    result = warploom.matmul(device.put(a), device.put(np.eye(40, dtype=np.float32)))
    np.testing.assert_array_equal(device.get(result), a)


def test_a_gate_takes_the_stages_as_they_are(device):
    a, b = (matrices(rows, 36, 1, np.float32)[..., 0] for rows in (9, 48))

    def gate(accum):
        first, second = accum.chunk(2, -1)
        return first * second

    result = warploom.matmul(device.put(a), device.put(b).T, epilogue=gate)
    np.testing.assert_array_equal(device.get(result), (a @ b[:24].T) * (a @ b[24:].T))
