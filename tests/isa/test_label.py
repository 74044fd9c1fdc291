import numpy as np
import pytest

import warploom
from warploom import cute
from warploom.isa.label import Activity, Label


def labelled(text, writers):
    @cute.kernel
    def kernel(out):
        Label(text)()
        Activity("a store")()
        if cute.arch.thread_idx()[0] % 32 == 0:
            out[0] = cute.arch.warp_idx() + 1

    @cute.jit
    def launch(out):
        kernel(out).launch(block=32 * writers)

    return launch, np.zeros(4, np.int32)


@pytest.mark.parametrize(
    ("text", "comment"), [("task load", "task load"), ("a\ntrap; */ %0 {é\0", "a_trap_ __ _0 ___")]
)
def test_any_text_is_one_comment(device, text, comment):
    launch, out = labelled(text, 1)
    compiled = device.run(launch, out)
    assert out[0] == 1
    assert compiled.kernels[0].ptx.count(f"// {comment}\n") == 1
    assert "a store" not in compiled.kernels[0].ptx


def test_reports_give_the_label_with_the_warp(simulator):
    with pytest.raises(warploom.RaceError, match=r"warp 1 \(task store\)"):
        simulator.run(*labelled("task store", 2))
