from contextlib import nullcontext

import pytest
import torch
from products import without_hopper


@pytest.fixture
def place(device):
    """The name of the device for tensors. On the CPU, ops run on the simulator."""
    torch.manual_seed(0)
    with nullcontext() if device.is_gpu else without_hopper():
        yield "cuda" if device.is_gpu else "cpu"


@pytest.fixture(autouse=True)
def _forget_compiled_graphs():
    yield
    torch.compiler.reset()
