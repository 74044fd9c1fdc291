"""Where kernels come from: the disk, workers, and what stands in meanwhile."""

import os
import subprocess
import sys
import time
from concurrent.futures import Future

import numpy as np
import pytest
import torch
from products import BF16, integers
from runtime.fake_tensors import on_fake_gpu

import warploom
from warploom import lazy, runtime
from warploom import operators as ops
from warploom.kernels.gemm.sm90 import SM90
from warploom.operators.dispatcher import choosing, library
from warploom.operators.dispatcher.family import device_of
from warploom.operators.providers.cutedsl.gemm import Sm90GemmOperator
from warploom.runtime import plans, source


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("plans")


@pytest.fixture
def multiply(gpu, monkeypatch, shared_cache):
    """A product of M rows on the fake GPU, which returns the machine code that it launched."""
    monkeypatch.setenv("WARPLOOM_CACHE_DIR", str(shared_cache))
    weight = on_fake_gpu(torch.empty(1024, 8192, dtype=torch.bfloat16)).T

    def call(m):
        gpu.launches.clear()
        warploom.matmul(on_fake_gpu(torch.empty(m, 8192, dtype=torch.bfloat16)), weight)
        return [launch.function.image for launch in gpu.launches]

    return call


def as_a_new_process():
    plans.clear()
    library._loaded.clear()
    library._in_background.clear()
    library.compiled.cache_clear()


def forget_plans(folder):
    as_a_new_process()
    for path in folder.glob("*.plan"):
        path.unlink()


def test_a_plan_on_disk_is_not_traced_again_unless_it_is_damaged(
    multiply, monkeypatch, shared_cache
):
    forget_plans(shared_cache)
    first = multiply(16)
    as_a_new_process()
    with monkeypatch.context() as patch:
        patch.setattr(library, "trace_for", None)
        assert multiply(16) == first
    as_a_new_process()
    (path,) = shared_cache.glob("*.plan")
    path.write_bytes(path.read_bytes()[:-9])
    assert multiply(16) == first


def test_no_plan_is_stored_once_the_source_is_not_what_was_imported(
    multiply, monkeypatch, shared_cache
):
    forget_plans(shared_cache)
    source.source_digest()
    monkeypatch.setattr(lazy, "IMPORTED_NS", 0)
    assert multiply(16) and not list(shared_cache.glob("*.plan"))


@pytest.fixture
def jobs(monkeypatch, shared_cache):
    """The workers' jobs by their kernels. Calling one does it."""
    queue = {}

    def submit(limit, function, kernel, key):
        future = Future()
        queue[kernel] = lambda: future.set_result(function(kernel, key))
        queue[kernel].future = future
        return future

    forget_plans(shared_cache)
    monkeypatch.setenv("WARPLOOM_COMPILE_WORKERS", "1")
    monkeypatch.setattr(library.workers, "submit", submit)
    return queue


def test_a_new_m_is_served_while_its_kernel_compiles(multiply, jobs, monkeypatch):
    multiply(16)
    assert len(jobs) == 5  # One with a whole K, one that splits it in any way, and Stream-K's.
    for job in list(jobs.values()):
        job()
    with monkeypatch.context() as patch:
        patch.setattr(library, "trace_for", None)
        stand_ins = {m: multiply(m) for m in (100, 4096)}
        assert multiply(100) == stand_ins[100] and len(jobs) == 7
    assert [len(kernels) for kernels in stand_ins.values()] == [2, 1]
    list(jobs.values())[-1]()
    assert multiply(4096) != stand_ins[4096] and multiply(100) == stand_ins[100]


@pytest.mark.parametrize("cause", ["capture", "failure"])
@pytest.mark.sampled(1)
def test_a_graph_or_a_failed_worker_gets_the_kernel_itself(
    multiply, jobs, gpu, torch_streams, cause
):
    multiply(16)
    next(iter(jobs.values()))()
    stand_in = multiply(4096)
    if cause == "capture":
        torch_streams[0] = 0x70
        gpu.capturing.add(0x70)
    else:
        list(jobs.values())[-1].future.set_exception(EOFError())
    assert multiply(4096) != stand_in


def test_a_run_time_split_gives_the_bits_of_a_compiled_one(device):
    draw = np.random.default_rng(0)
    a, b = integers((24, 1024)), integers((72, 1024), seed=1)
    if device.is_gpu:  # The simulator's MMAs round as NumPy's BLAS does, whatever the order.
        a, b = (draw.normal(size=x.shape).astype(BF16) for x in (a, b))
    out = device.put(np.zeros((24, 72), np.float32))
    args = ops.GemmArguments(device.put(a), device.put(b).T, out, np.float32)
    problem = args.problem()
    if not SM90.runs_on(problem.kind, device_of(args).target):
        pytest.skip("only the Hopper GEMM splits K")
    by_split = {x.split_k: x for x in Sm90GemmOperator.rank(problem, device_of(args))}
    for split in by_split if device.is_gpu else [3]:
        general = Sm90GemmOperator._equivalents(problem, by_split[split], device_of(args))[-1]
        assert general.dynamic_split_k == (split > 1)
        results = []
        for config in (by_split[split], general):
            Sm90GemmOperator._member(args, problem, config).run(args)
            results.append(device.get(out).copy())
        assert np.array_equal(*results)
        np.testing.assert_allclose(results[0], np.float32(a) @ np.float32(b).T, atol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn])
def test_the_bits_are_the_same_before_and_after_a_kernel_arrives(monkeypatch, dtype):
    monkeypatch.setenv("WARPLOOM_COMPILE_WORKERS", "3")
    monkeypatch.setattr(library, "_loaded", {})
    plans.clear()
    a, b = (torch.randn(rows, 8192, device="cuda").to(dtype) for rows in (2048, 1024))

    def results():
        rows = (16, 40, 100, 300, 2048)
        return [warploom.matmul(a[:m], b.T, epilogue=lambda accum: accum.tanh() * 3) for m in rows]

    before = results()
    for job in list(library._in_background.values()):
        assert job.cancelled() or job.result(120)
    assert all(map(torch.equal, before, results()))
    choosing.forget_choices()


def test_a_worker_compiles_what_this_process_would(multiply, shared_cache):
    forget_plans(shared_cache)
    expected = multiply(16)
    ((kernel, _),) = library._loaded
    forget_plans(shared_cache)
    plan = runtime.LaunchPlan.from_bytes(library.compile_in_background(kernel, 1).result(120))
    assert [each.cubin for each in plan.kernels] == expected and library.is_stored(kernel)


KILLED = """
import os, time
from warploom.operators.dispatcher.workers import workers
print(workers.submit(1, os.getpid).result(), flush=True)
workers.submit(1, time.sleep, 100)
if not os.fork():  # As a data loader's worker, it outlives its parent.
    time.sleep(20)
    os._exit(0)
os.kill(os.getpid(), 9)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_worker_does_not_outlive_a_process_that_is_killed():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-W", "ignore", "-c", KILLED]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as parent:
        worker = int(parent.stdout.readline())

    def is_running():
        try:
            with open(f"/proc/{worker}/stat") as status:
                return status.read().rpartition(") ")[2][0] != "Z"
        except OSError:
            return False

    deadline = time.monotonic() + 15
    while is_running() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not is_running()
