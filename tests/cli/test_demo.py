import re
import sys

import pytest
from typer.testing import CliRunner

import warploom
from warploom import runtime
from warploom.cli import app


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(runtime, "gpu_count", lambda: 0)


def test_it_says_where_it_ran_and_checks_the_result(no_gpu):
    result = CliRunner().invoke(app, ["demo"])
    assert result.exit_code == 0
    assert "on the simulator, with its checks, since no GPU was found" in result.output
    assert "Right: the relative error" in result.output
    assert re.search(r"for sm_90a\n.*\n  registers: \d+ a thread", result.output)


def test_without_nvrtc_it_says_what_it_skipped(no_gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.nvrtc", None)
    result = CliRunner().invoke(app, ["demo"])
    assert result.exit_code == 0
    assert "Skipped making machine code" in result.output


def test_a_wrong_result_fails(no_gpu, monkeypatch):
    monkeypatch.setattr(warploom, "matmul", lambda a, b: 1.01 * (a.astype("f") @ b.astype("f")))
    result = CliRunner().invoke(app, ["demo"])
    assert result.exit_code == 1
    assert "WRONG" in result.output


@pytest.mark.gpu
def test_it_uses_a_gpu():
    result = CliRunner().invoke(app, ["demo"])
    assert result.exit_code == 0
    assert "Running on the GPU" in result.output
