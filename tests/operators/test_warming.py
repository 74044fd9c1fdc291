"""`warmup` leaves nothing to compile, whether or not it had a GPU."""

import pytest
import torch
from runtime.conftest import cache_folder, fresh_driver, gpu, no_gpu  # noqa: F401
from runtime.fake_tensors import on_fake_gpu
from typer.testing import CliRunner

import warploom
import warploom.torch as wt
from warploom.cli import app
from warploom.operators import warming
from warploom.operators.dispatcher import calling, library
from warploom.operators.fusion.activation import swiglu

ABSENT = {"target": "sm_90a", "sm_count": 132}


@pytest.fixture
def asked(monkeypatch):
    """The kernels that a warmup would compile."""
    kernels = set()
    monkeypatch.setattr(warming, "_compile", lambda found, progress: kernels.update(found))
    return kernels


@pytest.fixture
def used(gpu, monkeypatch):  # noqa: F811
    """The kernels that calls on the fake GPU would launch."""
    kernels = set()

    class Noted:
        def __init__(self, checked, config, count):
            kernels.add(checked.variant(config).kernel)

        def approve(self, *_):
            pass

        launch = approve

    monkeypatch.setattr(calling, "_prepared", Noted)
    monkeypatch.setattr(calling.plans, "put", lambda *_: None)
    return kernels


def empty(*shape, dtype=torch.bfloat16):
    return on_fake_gpu(torch.empty(shape, dtype=dtype))


def test_a_module_gets_what_its_calls_and_their_gradients_need(asked, used):
    layers = wt.Linear(4096, 1024, device="meta"), wt.Linear(1024, 4096, False, device="meta")
    rows = [1, 2, 33, 200, 777, 4096]
    count = warploom.warmup(torch.nn.Sequential(*layers).bfloat16(), rows, backward=True, **ABSENT)
    for layer in layers:
        (n, k), bias = layer.weight.shape, layer.bias is not None
        for m in rows:
            x, weight, gradient = empty(m, k), empty(n, k), empty(m, n)
            wt.linear(x, weight, empty(n) if bias else None)
            wt.linear(gradient, weight.T)
            wt.linear(gradient.T, x.T)
    assert used <= asked and len(asked) == count < 2 * len(used)


def test_shapes_with_an_epilogue(asked, used):
    def epilogue(accum, r, alpha=1.0):
        return swiglu(accum) + alpha * r

    example = {"r": torch.empty(2, 512)}
    options = {"dtype": torch.float16, "epilogue": epilogue, "operands": example}
    warploom.warmup([(1024, 512)], range(1, 300), **options, **ABSENT)
    for m in (1, 2, 64, 299):
        a, b = empty(m, 512, dtype=torch.float16), empty(1024, 512, dtype=torch.float16).T
        wt.matmul(a, b, epilogue, r=empty(m, 512, dtype=torch.float32))
    assert used <= asked


def test_the_command_fills_a_cache_that_a_gpu_then_uses(gpu, monkeypatch):  # noqa: F811
    words = "warmup 64x64 --m 8-9 --dtype float32 --bias --target sm_90a --sm-count 132"
    result = CliRunner().invoke(app, words.split())
    assert result.exit_code == 0 and "1 kernels are in" in result.stdout
    library._in_background.clear()
    monkeypatch.setattr(library, "trace_for", None)
    wt.linear(*[empty(*shape, dtype=torch.float32) for shape in ((9, 64), (64, 64), (64,))])
    assert len(gpu.launches) == 1


@pytest.mark.parametrize(
    ("model", "m", "options", "message"),
    [
        ([(64, 64)], 8, {}, "there is no GPU, so give its `target`"),
        ([(64, 64)], 8, {"target": "sm_90a"}, "both `target` and `sm_count`"),
        ([(64, 64)], [], ABSENT, "at least one number of rows"),
        ([(64, 64)], [0, 1], ABSENT, "must be positive"),
        ([(64,)], 8, ABSENT, "a weight is a matrix or its shape"),
        ((64, 64), 8, ABSENT, "a weight is a matrix or its shape"),
        (torch.nn.ReLU(), 8, ABSENT, "no linear layer"),
        ([(64, 64)], 8, {"dtype": torch.float64, **ABSENT}, "no operator computes"),
    ],
)
def test_bad_arguments(no_gpu, model, m, options, message):  # noqa: F811
    with pytest.raises((TypeError, ValueError), match=message):
        warploom.warmup(model, m, **options)


@pytest.mark.gpu
def test_on_a_gpu_the_kernels_are_loaded_too(monkeypatch):
    layer = wt.Linear(256, 512, device="cuda", dtype=torch.bfloat16)
    warploom.warmup(layer, range(1, 40))
    monkeypatch.setattr(library, "load_plan", None)
    for m in (1, 17, 39):
        x = torch.randn(m, 256, device="cuda").bfloat16()
        expected = torch.nn.functional.linear(x, layer.weight, layer.bias)
        torch.testing.assert_close(layer(x), expected, atol=0.02, rtol=0.02)
