"""Each step of the tutorial runs, and checks its own result."""

import re
import runpy
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import pytest
from products import without_hopper

from warploom import runtime
from warploom.frontend.compiled import CompiledFunction

EXAMPLES = Path(__file__).parents[1] / "examples"
STEPS = sorted(path.name for path in EXAMPLES.glob("step*.py"))
FOR_HOPPER = ("step4", "step5", "step6", "step9")


@pytest.fixture
def compiled(monkeypatch):
    """The functions that are compiled during a test."""
    made, make = [], CompiledFunction.__init__

    def record(self, *args):
        make(self, *args)
        made.append(self)

    monkeypatch.setattr(CompiledFunction, "__init__", record)
    return made


@pytest.mark.parametrize("step", STEPS)
def test_step(device, step, compiled, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    if not device.is_gpu and "pytorch" not in step:
        monkeypatch.setitem(sys.modules, "torch", None)  # As if it were not installed.
    runpy.run_path(str(EXAMPLES / step), run_name="__main__")
    if device.is_gpu and step != STEPS[0]:
        is_hopper = str(runtime.choose_device([0]).target) == "sm_90a"
        is_simulated = step.startswith(FOR_HOPPER) and not is_hopper
        assert f"Running on the {'simulator' if is_simulated else 'GPU'}" in capsys.readouterr().out
    if not runtime.gpu_count() and "pytorch" not in step:
        assert all(kernel.cubin for function in compiled for kernel in function.kernels)


def printed_losses(capsys):
    rows = re.findall(r"^ +\d+ +(\S+) +(\S+)$", capsys.readouterr().out, re.MULTILINE)
    return ([float(row[at]) for row in rows] for at in (0, 1))


@pytest.mark.slow
def test_the_llama_learns_as_pytorch_does(device, monkeypatch, capsys):
    import warploom.torch as wt

    monkeypatch.syspath_prepend(EXAMPLES)
    spy = mock.Mock(wraps=wt.attention)
    monkeypatch.setattr(wt, "attention", spy)
    llama = runpy.run_path(str(EXAMPLES / "llama.py"))
    # On one batch the loss must fall. On three tiny ones, that depends on the file's own text.
    llama["main"].__globals__["batches"] = lambda *args: [next(llama["batches"](*args))] * 3
    with nullcontext() if device.is_gpu else without_hopper():
        llama["main"]()
    assert spy.called == (str(runtime.choose_device([]).target) == "sm_90a")
    losses, expected = printed_losses(capsys)
    assert losses == pytest.approx(expected, rel=2e-3) and losses[-1] < losses[0] - 0.2


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", ["tensorwise", "rowwise", "blockwise"])
def test_the_llama_learns_in_fp8_as_in_bf16(recipe, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_path(str(EXAMPLES / "llama.py"))["main"](fp8=recipe)
    losses, expected = printed_losses(capsys)
    assert len(losses) == 200 and losses != expected
    assert losses == pytest.approx(expected, rel=0.02)
    assert min(expected) > 1 and max(expected[-10:]) < 2.6  # Bytes' frequencies alone give 3.1.


def test_the_readme_lists_every_example():
    listed = set(re.findall(r"\]\((\w+\.py)\)", (EXAMPLES / "README.md").read_text("utf-8")))
    assert listed == {path.name for path in EXAMPLES.glob("*.py")}
