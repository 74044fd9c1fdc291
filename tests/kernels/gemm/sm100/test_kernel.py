"""What the Blackwell GEMM does beyond its operators, which `test_sm100.py` runs."""

import re

import ml_dtypes
import numpy as np
import pytest
from gemms import BF16, E4M3, assert_equal, matrices, poisoned, product

import warploom
from warploom import cute
from warploom.kernels.common.groups import Groups
from warploom.kernels.common.scales import Scale
from warploom.kernels.gemm.sm100 import Sm100Config, Sm100Gemm

E8M0 = ml_dtypes.float8_e8m0fnu


def run(device, config, a, b, c, factors=None, block=None, offsets=None):
    @cute.jit
    def launch(a, b, c, factors, offsets):
        scales = None if factors is None else (Scale(factors, block),) * 2
        Sm100Gemm(config)(a, b, c, 2, scales=scales, groups=Groups(offsets))

    return device.run(launch, a, b, c, factors, offsets)


def test_a_static_order_serves_both_shapes_of_cluster(blackwell):
    a, b, c = matrices(136, 200), matrices(328, 200, seed=1), poisoned(136, 328, 1, BF16)
    run(blackwell, Sm100Config(64, (1, 2), False, fallback=(1, 1), stages=2), a, b, c)
    assert_equal(c, product(a, b))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tile_n": 96}, "64, 128, 192 or 256"),
        ({"cluster": (1, 2)}, "pairs"),
        ({"cluster": (2, 2), "fallback": (1, 1)}, "pairs"),
        ({"fallback": (2, 2)}, "a part of"),
        ({"cluster": (4, 4)}, "a cluster is"),
    ],
)
def test_a_config_is_checked(options, message):
    with pytest.raises(ValueError, match=message):
        Sm100Config(**options)


def block_scales(rows=128, dtype=E8M0, length=32):
    return {"factors": np.ones((rows, 4, 1), dtype), "block": (1, length)}


@pytest.mark.parametrize(
    ("config", "given", "message"),
    [
        ({"use_clc": True}, {"offsets": np.array([8], np.int32)}, "can't `use_clc`"),
        ({}, {"offsets": np.array([8], np.int32), **block_scales()}, "inside a chunk"),
        ({"tile_n": 192}, block_scales(), "128 columns"),
        ({}, block_scales(dtype=np.float32, length=128), "not Float32 in blocks"),
        ({}, block_scales(dtype=E4M3), "not Float8E4M3FN in blocks"),
        ({}, block_scales(rows=8), "wrong rows"),
        ({}, block_scales() | {"factors": np.ones((128, 8, 1), E8M0)[:, :4]}, "no gaps"),
    ],
)
def test_operands_are_checked(blackwell_simulator, config, given, message):
    a, c = matrices(8, 128, 1, E4M3), poisoned(8, 8)
    with pytest.raises((TypeError, ValueError, AssertionError), match=message):
        run(blackwell_simulator, Sm100Config(**config), a, a, c, **given)


def test_hopper_refuses_it(simulator):
    with pytest.raises(warploom.WarploomError, match="sm_100"):
        run(simulator, Sm100Config(), matrices(8, 8), matrices(8, 8), poisoned(8, 8))


def test_it_keeps_to_the_letter_of_ptx(blackwell_simulator):
    a, c = matrices(128, 128, 1, E4M3), poisoned(128, 128)
    config = Sm100Config(128, use_clc=True)
    ptx = run(blackwell_simulator, config, a, a, c, **block_scales()).kernels[0].ptx
    assert len(re.findall(r"setmaxnreg\.dec", ptx)) == 1
    arrivals_and_waits = re.findall(r"mbarrier\.(?:arrive|try_wait)\S*", ptx)
    assert any("shared::cluster" in name for name in arrivals_and_waits)
    assert all(".cluster." in name for name in arrivals_and_waits)


def test_each_stage_has_its_own_scales_in_tensor_memory(blackwell_simulator):
    a, c = matrices(128, 128, 1, E4M3), poisoned(128, 128)
    with pytest.raises(ValueError, match="no room for the scales of each stage"):
        run(blackwell_simulator, Sm100Config(256, stages=22), a, a, c, **block_scales())
