"""Arguments, and when a function is traced again."""

import functools
import gc
import os
import signal
import threading
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import warploom
from warploom import Constexpr, Float32, Int8, Int32, Int64, cute

FACTOR = 2


@cute.kernel
def scale_kernel(x, factor):
    thread, _, _ = cute.arch.thread_idx()
    x[thread] *= factor


@cute.jit
def scale(x, factor: Float32 = 2.0, threads: Constexpr = 4):
    scale_kernel(x, factor).launch(block=threads)


def test_constants_may_be_left_out_or_repeated(device):
    x = device.put(np.ones(4, np.float32))
    compiled = cute.compile(scale, x, 1.0, 4)
    compiled(x, 3)
    compiled(x, 5.0, 4)
    compiled(factor=7, x=x)
    compiled(x)
    assert device.get(x).tolist() == [210] * 4
    with pytest.raises(ValueError, match="`threads` was compiled in as 4, but is now 2"):
        compiled(x, 1.0, 2)
    with pytest.raises(TypeError, match=r"takes \(x, factor\), but got 4 arguments"):
        compiled(x, 1.0, 4, 4)


def test_scalars_are_checked():
    @cute.jit
    def identity(x: Int8):
        return x

    assert identity(-5) == -5
    with pytest.raises(ValueError, match="`x` is 200, which does not fit in Int8"):
        identity(200)
    with pytest.raises(TypeError, match="`x` must be Int8, not float"):
        identity(1.5)


def test_an_annotation_is_checked():
    @cute.jit
    def function(x: cute.Tensor):
        pass

    with pytest.raises(TypeError, match="`x` must be a Tensor, not Int32"):
        function(3)


def test_structures_are_passed_by_their_fields(device):
    class Scales(NamedTuple):
        first: Float32
        second: Int64

    @dataclass
    class Job:
        data: object
        threads: int
        extra: Int32

    @cute.jit
    def function(job, scales):
        scale(job.data, scales.first * scales.second + job.extra, warploom.const_expr(job.threads))

    x, y = device.put(np.ones(2, np.float32)), device.put(np.ones(2, np.float32))
    compiled = cute.compile(function, Job(x, 2, 0), Scales(1, 1))
    compiled(Job(x, 2, 1), Scales(2, 3))
    compiled(Job(y, 2, 0), Scales(0.5, 4))
    assert (device.get(x).tolist(), device.get(y).tolist()) == ([7, 7], [2, 2])


def test_a_kernel_gets_its_arguments_by_value(device):
    @dataclass
    class Cursor:
        at: Int32

    @cute.kernel
    def kernel(out, cursor):
        cursor.at += 1
        out[cursor.at] += 1

    @cute.jit
    def twice(out, start):
        cursor = Cursor(start)
        kernel(out, cursor).launch()
        kernel(out, cursor).launch()

    out = np.zeros(4, np.int32)
    device.run(twice, out, 1)
    assert out.tolist() == [0, 0, 2, 0]


def test_host_code_branches_and_loops_over_launches(device):
    @cute.jit
    def repeat(x, times):
        for i in range(times):
            if i != 1:
                scale(x, i + 2)

    x = np.ones(4, np.float32)
    device.run(repeat, x, 4)
    assert x.tolist() == [40] * 4


def test_a_direct_call_is_traced_again_only_when_it_must_be(device, capsys, monkeypatch):
    class Scaler:
        extra = 1

        @cute.jit
        def __call__(self, x, offset):
            print("traced")
            scale(x, FACTOR * self.extra + offset)

    scaler, x = Scaler(), device.put(np.ones(4, np.float32))

    def traces(offset=0):
        scaler(x, offset)
        return capsys.readouterr().out.count("traced")

    assert [traces(), traces(), traces(1)] == [1, 0, 0]
    monkeypatch.setitem(globals(), "FACTOR", 5)
    assert [traces(), traces()] == [1, 0]
    scaler.extra = 2
    assert [traces(), traces()] == [1, 0]
    assert device.get(x).tolist() == [2 * 2 * 3 * 5 * 5 * 10 * 10] * 4


def test_whether_a_launch_is_early_may_be_said_at_run_time(device):
    @cute.kernel
    def count(x):
        x[0] += 1

    @cute.jit
    def launch(x, is_early: cute.Boolean):
        count(x).launch(use_pdl=is_early)

    for is_early in (False, True):
        x = np.zeros(1, np.int32)
        device.run(launch, x, is_early)
        assert x[0] == 1


def test_no_cache_traces_again(device, capsys):
    @cute.jit
    def double(x):
        print("traced")
        scale(x, 2)

    x = device.put(np.ones(4, np.float32))
    for no_cache in (False, False, True):
        double(x, no_cache=no_cache)
    assert capsys.readouterr().out.count("traced") == 2
    assert device.get(x).tolist() == [8] * 4


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_while_a_thread_traces_can_trace():
    inside, go = threading.Event(), threading.Event()

    @cute.jit
    def slow():
        inside.set()
        go.wait()

    thread = threading.Thread(target=slow)
    thread.start()
    inside.wait()
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)
        try:
            os._exit(0 if cute.jit(lambda: 1)() == 1 and gc.isenabled() else 1)
        finally:
            os._exit(2)
    go.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_eight_threads_compile_one_kernel(device):
    function = cute.jit(lambda x: scale(x, 9))
    arrays = [device.put(np.full(4, n, np.float32)) for n in range(8)]
    threads = [threading.Thread(target=function, args=(x,)) for x in arrays]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [device.get(x)[3] for x in arrays] == [9 * n for n in range(8)]


def test_options_reach_the_compiler(tmp_path):
    x = np.ones(4, np.float32)
    compiled = cute.compile[cute.KeepPTX, cute.GPUArch("sm_80")](
        scale, x, options=f"--dump-dir '{tmp_path}' --ptxas-options '-warn-spills'"
    )
    assert ".target sm_80" in compiled.kernels[0].ptx
    assert len(list(tmp_path.glob("*.ptx"))) == 1
    with pytest.raises(ValueError, match="unrecognized arguments: --fast"):
        cute.compile(scale, x, options="--fast")


def test_a_none_is_taken_for_a_constant_and_not_for_a_default_that_is_left_out():
    @cute.jit
    def scaled(x: Int32, bias, factor: Int32 = 3):
        return x * factor

    compiled = cute.compile(scaled, 1, None)
    assert (compiled(2, None), compiled(2, 5), compiled(2, None, 7)) == (6, 10, 14)


def test_a_decorator_around_a_jit_function_is_compiled_too():
    inner = cute.jit(lambda x: x + 1)

    @functools.wraps(inner)
    def doubled(x):
        return 2 * inner(x)

    assert doubled(1) == cute.jit(doubled)(1) == cute.compile(doubled, 1)(1) == 4
