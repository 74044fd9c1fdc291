from __future__ import annotations

import numpy as np
import pytest

from warploom import Constexpr, Float32, Int8, Int32, const_expr, cute


@cute.native_struct
class Tally:
    total: Float32
    count: Int32


@cute.native_struct(zero_init=False, packed=True)
class Summary:
    tally: Tally
    skips_negatives: Constexpr = False
    small: Int8 = 3


def test_fields_have_their_types_and_defaults():
    summary = Summary()
    summary.small += 254
    assert (type(summary.small), int(summary.small)) == (Int8, 1)
    assert [field.dtype for field in summary.tally] == [Float32, Int32]
    assert list(Tally(count=2)) == [0, 2]
    assert summary.tally is not Summary().tally
    with pytest.raises(AttributeError, match="no field `totals`"):
        summary.tally.totals = 1


def test_a_record_is_passed_in_and_changed_in_a_loop(device):
    @cute.kernel
    def kernel(summary, values, out):
        for i in range(values.shape[0]):
            if not const_expr(summary.skips_negatives) or values[i] >= 0:
                summary.tally.total += values[i]
                summary.tally.count += 1
        out[0], out[1] = summary.tally

    @cute.jit
    def launch(summary: Summary, values, out):
        kernel(summary, values, out).launch()

    values, out = np.array([1, -2, 4], np.int32), np.zeros(2, np.float32)
    device.run(launch, Summary(Tally(0.5, 10), True), values, out, dynamic=True)
    assert out.tolist() == [5.5, 12]
