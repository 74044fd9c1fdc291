import numpy as np
import pytest
from machine.support import descriptor, launch, op, shared, thread, words

import warploom as wl
from warploom import cute, ir
from warploom.isa.wgmma import Wgmma, WgmmaCommit, WgmmaFence, WgmmaWait


@pytest.mark.parametrize(
    ("use", "is_array", "expected"),
    [
        (lambda values: values[1], False, 3),
        (lambda values: values[thread() + 1], True, 3),
        (lambda values: cute.recast_tensor(values, wl.Int16)[3], True, 0),
    ],
)
def test_registers_are_an_array_only_if_they_must_be(device, use, is_array, expected):
    @cute.kernel
    def kernel(out):
        values = cute.make_rmem_tensor(4, wl.Int32)
        values.fill(2)
        if thread() == 0:
            values[1] = 3
        out[thread()] = wl.Int32(use(values))

    out = np.ones(2, np.int32)
    assert ("__align__(8)" in launch(device, kernel, out, block=2).cuda) == is_array
    assert out[0] == expected


@pytest.mark.parametrize(("overlaps", "steps"), [(False, 8), (True, 8), (True, 2)])
def test_work_on_one_accumulator_stays_ahead_of_a_long_wait_for_another(device, overlaps, steps):
    @cute.kernel
    def kernel(out):
        tile = shared(wl.Float16, 1024, "tile", 128)
        for index in range(thread(), 1024, 128):
            tile[index] = 1.0
        cute.arch.fence_proxy("async.shared")
        cute.arch.sync_threads()
        place = descriptor(tile, 128, 256)
        first, second = (cute.make_rmem_tensor(16, wl.Float32) for _ in "ab")
        op(WgmmaFence())
        for total in (first, second):
            for step in wl.range_constexpr(steps):
                op(Wgmma(32, ir.F32, ir.F16, ir.F16, words(total, True)), place, place, step > 0)
            op(WgmmaCommit())
        op(WgmmaWait(int(overlaps)))
        first.store(first.load() / 8)
        if overlaps:
            op(WgmmaWait(0))
        out[thread()] = (first.load() + second.load()).reduce(cute.ReductionOp.ADD, 0.0, 0)

    out = np.zeros(128, np.float32)
    assert ("pmevent" in launch(device, kernel, out, block=128).cuda) == (overlaps and steps > 2)
    assert (out == 16 * 18 * steps).all()
