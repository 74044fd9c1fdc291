"""A large product that gets a slow kernel says so once, at the user's line."""

import numpy as np
import pytest
import torch
from products import BF16, E4M3

import warploom
import warploom.torch
from warploom import PerformanceWarning
from warploom.operators import GatheredOperand, ScaledOperand
from warploom.operators.dispatcher import calling, slowness


@pytest.fixture(autouse=True)
def _choose_but_run_nothing(monkeypatch):
    monkeypatch.setattr(calling, "simulate", lambda *_: None)
    monkeypatch.setattr(slowness, "told", set())
    with warploom.simulate(arch="sm_90a", multiprocessors=132):
        yield


def empty(*shape, dtype=BF16):
    return np.empty(shape, dtype)


ENDS, ROWS = np.int32([4096, 8192]), np.zeros(8192, np.int32)
SLOW = {
    "`B` is not contiguous along K": lambda: warploom.matmul(
        empty(256, 16384, dtype=E4M3), empty(16384, 16384, dtype=E4M3)
    ),
    "channels are not a multiple of 8": lambda: warploom.conv(
        empty(32, 64, 64, 60), empty(256, 3, 3, 60)
    ),
    "Use FP16 or BF16": lambda: warploom.grouped_matmul(
        empty(8192, 4096, dtype=E4M3).T, empty(8192, 4096, dtype=E4M3), ENDS
    ),
    "rows of `A` are not multiples of 8": lambda: warploom.grouped_matmul(
        GatheredOperand(empty(100, 4095), ROWS), empty(2, 4095, 4096), ENDS
    ),
    "rows of `B.scale` are not multiples of 8": lambda: warploom.matmul(
        empty(4096, 4224),
        ScaledOperand(empty(4096, 4224, dtype=E4M3).T, empty(4096, 33).T, (1, 128)),
    ),
    "reads `B` again": lambda: warploom.matmul(empty(64, 9, 4096)[:, :2], empty(4096, 4096)),
}


@pytest.mark.parametrize("cause", SLOW)
def test_it_names_the_cause_once(cause):
    with pytest.warns(PerformanceWarning, match=cause) as caught:
        SLOW[cause](), SLOW[cause]()
    assert [warning.filename for warning in caught] == [__file__]


def test_the_line_is_not_one_of_torch():
    x = torch.empty(64, 9, 4096, dtype=torch.bfloat16)[:, :2]
    weight = torch.empty(4096, 4096, dtype=torch.bfloat16, requires_grad=True)
    with pytest.warns(PerformanceWarning) as caught:
        warploom.torch.matmul(x, weight)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (empty(255, 255), empty(255, 255)),
        (empty(4097, 4097), empty(4097, 4097)),
        (empty(8191), empty(8191, 8191)),
        (empty(4096, 4096, dtype=np.float32), empty(4096, 4096, dtype=np.float32)),
    ],
    ids=["small", "repacked cheaply", "a vector", "FP32"],
)
def test_others_are_silent(a, b):
    warploom.matmul(a, b)
    assert not slowness.told
