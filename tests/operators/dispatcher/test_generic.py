"""A user's operation, as the manual writes it, gets what the GEMMs get from the dispatcher."""

import json
import re
import runpy
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from runtime.fake_tensors import on_fake_gpu

import warploom
from warploom import cute
from warploom import operators as ops

MANUAL = Path(__file__).parents[3] / "docs" / "extending.md"
IMPORTS = "from dataclasses import dataclass\nimport numpy as np\nfrom warploom import cute\n"

pytestmark = pytest.mark.usefixtures("own_operators")


@pytest.fixture
def manual(tmp_path):
    section = MANUAL.read_text("utf-8").partition("## An operation")[2].partition("\n## ")[0]
    path = tmp_path / "rms_norm.py"
    path.write_text(IMPORTS + "\n".join(re.findall(r"```python\n(.*?)```", section, re.DOTALL)))
    return SimpleNamespace(**runpy.run_path(str(path)))


def test_it_is_right_at_new_sizes_and_floats(device, manual):
    place = "cuda" if device.is_gpu else "cpu"
    weight = torch.randn(200, device=place)
    for m, eps in (3, 1e-6), (3, 0.5), (9, 0.25), (1, 1.0):
        x = torch.randn(m, 200, device=place)
        expected = torch.nn.functional.rms_norm(x, (200,), weight, eps)
        torch.testing.assert_close(manual.rms_norm(x, weight, eps), expected)


def test_only_a_new_layout_builds_the_arguments(gpu, manual, monkeypatch):
    built, check = [], manual.RmsNormArguments.__post_init__
    monkeypatch.setattr(manual.RmsNormArguments, "__post_init__", lambda x: built.append(check(x)))
    weight = on_fake_gpu(torch.ones(64))
    for m, eps in (4, 1.0), (4, 2.0), (7, 3.0):
        assert manual.rms_norm(on_fake_gpu(torch.ones(m, 64)), weight, eps).shape == (m, 64)
    assert len(built) == 1 and [launch.grid[0] for launch in gpu.launches] == [4, 4, 7]


def test_the_operator_api_finds_it(simulator, manual):
    x, out = np.ones((2, 8), np.float32), np.zeros((2, 8), np.float32)
    args = manual.RmsNormArguments(x, 3 * x[0], out, 0.0)
    operators = ops.get_operators(args)
    assert [operator.config for operator in operators] == [32, 128, 512, 1024]
    operators[1].run(args, operators[1].compile(args))
    np.testing.assert_allclose(out, 3, rtol=1e-6)


@pytest.mark.gpu
def test_it_is_tuned(manual, tmp_path):
    x = torch.randn(512, 4096, device="cuda").bfloat16()
    with ops.autotune(folder=tmp_path, progress=False):
        found = manual.rms_norm(x, x[0])
    torch.testing.assert_close(found, torch.nn.functional.rms_norm(x, (4096,), x[0], 1e-6))
    (file,) = tmp_path.glob("*.json")
    (choice,) = json.loads(file.read_text())["choices"].values()
    assert choice["operator"].startswith("RmsNorm_")


def test_refusals(simulator, manual):
    x = torch.ones(2, 8)
    with pytest.raises(ValueError, match="RmsNorm: a row must have a value"):
        manual.rms_norm(x[:, :0], x[0, :0])
    with pytest.raises(ValueError, match="`out` is written, so it must not overlap `x`"):
        manual.rms_norm(x, torch.ones(8), out=x)
    with pytest.raises(RuntimeError, match="doesn't support automatic differentiation"):
        manual.rms_norm(x, torch.ones(8, requires_grad=True))

    @dataclass
    class Doubling(manual.RmsNormArguments):
        def __post_init__(self):
            super().__post_init__()
            self.eps *= 2

    with pytest.raises(ValueError, match="must keep `eps` as it is given"):
        ops.dispatch(Doubling, x=x, weight=x[0], eps=1.0)


@cute.kernel
def through_workspace(A, B, out, workspace):
    scratch = cute.make_tensor(cute.recast_ptr(workspace.iterator, dtype=warploom.Float64), 1)
    scratch[0] = A[0, 0] * B[0, 0]
    out[0, 0] = scratch[0]


def test_a_family_for_gemms_serves_matmul_where_it_ranks_a_config(device):
    @ops.CuTeDSLProvider.register
    class OneByOne(ops.KernelOperator):
        supported_args_type, designed_for_min_cc = ops.GemmArguments, 80

        @classmethod
        def rank(cls, problem, device):
            return [None] if (problem.m, problem.n, problem.k) == (1, 1, 1) else []

        @classmethod
        def workspace_bytes(cls, problem, config):
            return 8

        @classmethod
        def build(cls, kind, config):
            @cute.jit
            def launch(A, B, out, workspace):
                through_workspace(A, B, out, workspace).launch()

            return launch

    a = device.put(np.full((1, 1), 0.1))
    assert device.get(warploom.matmul(a, a))[0, 0] == 0.1 * 0.1
