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


@pytest.fixture
def interpreted(monkeypatch):
    """The ops run their programs by torch, which tests the programs and not the kernels."""
    import interpreted_programs

    torch.manual_seed(0)
    interpreted_programs.install(monkeypatch)


@pytest.fixture(params=["interpreted", pytest.param("gpu", marks=pytest.mark.gpu)])
def attending(request, monkeypatch):
    """The name of the device for attention. On the CPU, torch stands in for its kernels."""
    import interpreted_attention

    torch.manual_seed(0)
    if request.param == "gpu":
        return "cuda"
    interpreted_attention.install(monkeypatch)
    return "cpu"


@pytest.fixture(autouse=True)
def _forget_compiled_graphs():
    yield
    torch.compiler.reset()
