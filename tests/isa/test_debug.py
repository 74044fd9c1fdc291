"""Printing from a kernel, and expectations."""

import ctypes

import pytest
from machine.support import launch, op, simulate, thread, zeros

from warploom import cute
from warploom.ir import F64, S32, U64
from warploom.isa.debug import Expect, Print


def test_each_lane_prints_as_c_does(device, capfd):
    @cute.kernel
    def kernel(out):
        t = thread()
        op(Print("%3d %#llx %.2e 100%%\n", (S32, U64, F64)), -t, cute.Int64(t + 1) << 40, t / 8)
        out[t] = 1

    launch(device, kernel, zeros(2), block=2)
    if device.is_gpu:
        ctypes.CDLL(None).fflush(None)
    lines = ["  0 0x10000000000 0.00e+00 100%", " -1 0x20000000000 1.25e-01 100%"]
    assert sorted(capfd.readouterr().out.splitlines()) == lines


def test_a_gpu_goes_on_past_an_expectation_and_the_simulator_stops(device):
    @cute.kernel
    def kernel(out):
        if thread() == 1:
            op(Expect("one thread too many"))
        out[thread()] = 1

    out = zeros(2)
    if device.is_gpu:
        launch(device, kernel, out, block=2)
        assert out.tolist() == [1, 1]
    else:
        assert "trap" not in launch(device, kernel, out, block=1).kernels[0].ptx
    with pytest.raises(AssertionError, match=r"(?s)one thread too many.*lane 1"):
        simulate(kernel, out, block=2)


def test_expect_tests_its_condition_in_kernels_and_on_the_host(simulator):
    @cute.kernel
    def kernel():
        cute.expect(thread() < 5, "a wide block")

    @cute.jit
    def program(threads: cute.Int32):
        cute.expect(threads != 3, "three threads")
        kernel().launch(block=threads)

    program(5)
    for threads, message in ((6, "a wide block"), (3, "three threads")):
        with pytest.raises(AssertionError, match=message):
            program(threads)
