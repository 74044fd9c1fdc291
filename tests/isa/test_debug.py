"""Printing from a kernel."""

import ctypes

from machine.support import launch, op, thread, zeros

from warploom import cute
from warploom.ir import F64, S32, U64
from warploom.isa.debug import Print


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
