"""`warploom doctor`, on machines that are made up."""

import re
import sys
from importlib import import_module
from types import SimpleNamespace

import pytest
from runtime.conftest import fresh_driver, gpu, no_gpu  # noqa: F401
from typer.testing import CliRunner

from warploom.cli import app
from warploom.runtime import nvrtc

doctor = import_module("warploom.cli.doctor")


@pytest.fixture
def examine(monkeypatch):
    def run(driver=None, cuda=13, torch="2.13", minor=9):
        """Return the exit status, and each subject's state and words. `cuda` is for all three."""

        def nvrtc_version():
            if cuda is None:
                raise ImportError
            return cuda, minor

        packages = {"cuda-bindings": cuda and f"{cuda}.1", "torch": torch}
        build = SimpleNamespace(__version__=torch, version=SimpleNamespace(cuda=f"{cuda}.0"))
        with monkeypatch.context() as patch:
            patch.setattr(doctor, "_driver_version", lambda: driver)
            patch.setattr(doctor, "_installed", packages.get)
            patch.setattr(nvrtc, "nvrtc_version", nvrtc_version)
            patch.setattr(nvrtc, "compile_cuda", lambda *_: None)
            patch.setitem(sys.modules, "torch", build)
            result = CliRunner().invoke(app, ["doctor"], catch_exceptions=False)
        rows = re.findall(r"^(\w+) +(.+?)  +(.*(?:\n .*)?)", result.stdout, re.MULTILINE)
        return result.exit_code, {subject: (state, words) for state, subject, words in rows}

    return run


def test_this_machine_is_sound():
    result = CliRunner().invoke(app, ["doctor"])
    assert result.exit_code == 0
    assert re.search(r"^ok +NVRTC +1\d\.\d", result.stdout, re.MULTILINE)


def test_a_laptop_needs_nothing(examine):
    status, found = examine(cuda=None, torch=None)
    assert status == 0
    assert [state for state, _ in found.values()] == ["ok", *["absent"] * 4, "ok"]
    assert found["NVRTC"][1].endswith('-> pip install "warploom[cu13]"')


@pytest.mark.parametrize(
    ("driver", "cuda", "extra"), [((13, 1), None, 13), ((12, 8), None, 12), ((12, 8), 13, 12)]
)
def test_the_driver_decides_the_extra(examine, driver, cuda, extra):
    status, found = examine(driver, cuda, torch=None)
    assert status == 1
    for state, words in (found["cuda-bindings"], found["NVRTC"]):
        assert state == "BROKEN"
        assert words.endswith(f'pip install "warploom[cu{extra}]"')


def test_a_driver_may_be_too_old_for_torch_or_for_everything(examine):
    state, words = examine((12, 8))[1]["PyTorch"]
    assert (state, "built for CUDA 13.0, can't use this GPU" in words) == ("BROKEN", True)
    assert examine((11, 8))[1]["NVIDIA driver"][0] == "BROKEN"


@pytest.mark.parametrize(("capability", "best"), [((8, 6), "Sm80Gemm"), ((9, 0), "Sm90Gemm")])
def test_each_gpu_is_listed_with_its_kernels(examine, gpu, capability, best):  # noqa: F811
    gpu.capability = capability
    status, found = examine((13, 1), cuda=12)
    assert status == 0
    assert found["GPU 1"][1].startswith("Card 1, sm_{}{}".format(*capability))
    assert found["its kernels"][1].startswith(best)


def test_a_gpu_may_be_too_old(examine, gpu):  # noqa: F811
    gpu.capability = (7, 5)
    status, found = examine((13, 1))
    assert (status, found["GPU 0"][0]) == (1, "BROKEN")


def test_a_gpu_may_be_hidden(examine, no_gpu, monkeypatch):  # noqa: F811
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    status, found = examine((13, 1))
    assert status == 0
    assert found["GPU"][1].endswith("unset CUDA_VISIBLE_DEVICES")


def test_a_cache_that_can_not_be_written(examine, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("WARPLOOM_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert "set WARPLOOM_CACHE_DIR" in examine()[1]["cache"][1]


def test_an_nvrtc_or_a_torch_may_be_too_old(examine):
    status, found = examine(cuda=12, minor=6, torch="2.6.0+cu126")
    assert (status, found["NVRTC"][0], found["PyTorch"][0]) == (1, "BROKEN", "BROKEN")
    assert "needs 12.8 or later" in found["NVRTC"][1]
    assert found["NVRTC"][1].endswith('"nvidia-cuda-nvrtc-cu12>=12.8"')
    assert "needs 2.7 or later" in found["PyTorch"][1]


@pytest.mark.parametrize("torch", ["2.7.0a0+git1234", "2.7.1", "2.10.0+cu128"])
def test_the_oldest_nvrtc_is_sound_but_lacks_some_targets(examine, torch):
    status, found = examine(cuda=12, minor=8, torch=torch)
    assert status == 0
    lacking = "sm_88 needs 13.0, sm_103a needs 12.9, sm_110a needs 13.0, sm_121a needs 12.9"
    assert found["its targets"][1] == lacking


def test_a_gpu_may_be_newer_than_nvrtc(examine, gpu):  # noqa: F811
    gpu.capability = (10, 3)
    status, found = examine((13, 1), cuda=12, minor=8)
    assert (status, found["GPU 0"][0]) == (1, "BROKEN")
    assert "needs NVRTC 12.9 or later" in found["GPU 0"][1]
