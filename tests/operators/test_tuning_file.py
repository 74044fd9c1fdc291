"""The file of tuned choices: one that the first release wrote, and many writers at once."""

import json
import multiprocessing
import shutil
from pathlib import Path

import pytest
import torch
from cuda.bindings import driver as cuda
from runtime.conftest import fresh_driver, gpu  # noqa: F401
from runtime.fake_driver import OK
from runtime.fake_tensors import on_fake_gpu

import warploom
from warploom import operators as ops
from warploom.operators.tuning_file import ChoiceFile

STORED = Path(__file__).parents[1] / "data" / "autotune-v1.json"
CONTENT = json.loads(STORED.read_text())


def on_gpu(*shape, dtype=torch.bfloat16):
    return on_fake_gpu(torch.empty(shape, dtype=dtype))


def dense(m, n, k):
    a, b, out = on_gpu(m, k), on_gpu(n, k).T, on_gpu(m, n)
    return lambda: warploom.matmul(a, b, out), ops.GemmArguments(a, b, out, torch.float32)


def grouped():
    a, b, out = on_gpu(512, 256), on_fake_gpu(on_gpu(4, 512, 256).mT), on_gpu(512, 512)
    ends = on_gpu(4, dtype=torch.int32)
    args = ops.GroupedGemmArguments(a, b, out, torch.float32, offsets=ends)
    return lambda: warploom.grouped_matmul(a, b, ends, out), args


PROBLEMS = [lambda: dense(200, 4096, 4096), lambda: dense(16, 1024, 8192), grouped]


@pytest.mark.parametrize(("problem", "choice"), list(zip(PROBLEMS, CONTENT["choices"].values())))
def test_the_first_releases_choices_are_honoured(gpu, monkeypatch, tmp_path, problem, choice):  # noqa: F811
    monkeypatch.setattr(cuda, "cuDeviceGetName", lambda *_: (OK, CONTENT["device"].encode()))
    file = shutil.copy(STORED, tmp_path / "NVIDIA-H100-80GB-HBM3.json")
    call, args = problem()
    with ops.autotune(folder=tmp_path):
        call()
    (chosen,) = ops.get_operators(args, lambda x: x.operator_name == choice["operator"])
    cubins = [kernel.cubin for kernel in chosen.compile(args).compiled_obj.kernels]
    assert [launch.function.image for launch in gpu.launches] == cubins
    assert file.read_bytes() == STORED.read_bytes()


def add_choices(folder, rank, barrier):
    barrier.wait(60)
    for problem in range(8):
        ChoiceFile(folder, CONTENT["device"]).add(f"{rank} {problem}", "operator", 1.0)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_ranks_that_tune_at_once_lose_no_choice(tmp_path):
    file, context = ChoiceFile(tmp_path, CONTENT["device"]), multiprocessing.get_context("fork")
    shutil.copy(STORED, file.path)
    barrier = context.Barrier(8)
    ranks = [context.Process(target=add_choices, args=(tmp_path, x, barrier)) for x in range(8)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(60)
    assert len(file.read()) == 8 * 8 + len(CONTENT["choices"])
    assert CONTENT["choices"].items() <= file.read().items()
