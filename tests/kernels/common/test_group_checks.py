"""Bad offsets are reported by every grouped kernel, which stays inside its tensors."""

import subprocess
import sys

import numpy as np
import pytest
from gemms import BF16, POISON, assert_equal, grouped_product, matrices, poisoned

import warploom
from warploom import cute
from warploom.cute.runtime import from_dlpack
from warploom.kernels.common.groups import Groups
from warploom.kernels.gemm.sm80 import CONFIGS, Sm80Gemm
from warploom.kernels.gemm.sm90 import Sm90Config, Sm90Gemm
from warploom.kernels.gemm.sm100 import Sm100Config, Sm100Gemm

BAD = {
    (32, 16, 40): "decrease.*cumulative sum",
    (10, 30, 41): "past the last row",
    (10, 2**31 - 1, 2**31 - 1): "past the last row",
    (-5, 8, 40): "negative",
    (5, 20, -(2**31)): "negative",
}
KERNELS = {
    "sm_80": Sm80Gemm(CONFIGS[2]),
    "sm_90a": Sm90Gemm(Sm90Config(64, 64, 1, 1, ping_pong=True)),
    "sm_100a": Sm100Gemm(Sm100Config(64)),
}


@pytest.mark.parametrize("arch", KERNELS)
@pytest.mark.sampled(1)
def test_bad_offsets_are_reported_and_reach_nothing_outside(arch):
    a, b, whole = matrices(40, 64), matrices(64, 64, 3), poisoned(120, 64, 1, BF16)
    offsets, c = np.zeros(3, np.int32), whole[40:80]

    @cute.jit
    def launch(a, b, c, offsets):
        KERNELS[arch](a, b, c, 1, groups=Groups(offsets))

    tensors = [from_dlpack(array, 16) for array in (a, b, c, offsets)]
    with warploom.simulate(arch=arch):
        compiled = cute.compile(launch, *tensors)
        for offsets[:], cause in BAD.items():
            with pytest.raises(AssertionError, match=cause):
                compiled(*tensors)
            clamped = np.maximum.accumulate(offsets.clip(0, 40))
            assert_equal(c[: clamped[-1]], grouped_product(a, b, clamped)[: clamped[-1]])
    assert (whole[:40] == POISON).all()
    assert (whole[80:] == POISON).all()
    assert ["__assertfail" in kernel.ptx for kernel in compiled.kernels] == [False, True]


def test_bad_offsets_along_k_are_reported(simulator):
    a = np.ones((8, 40), np.float32)
    for offsets, cause in BAD.items():
        with pytest.raises(AssertionError, match=cause.replace("the last row", "the end of K")):
            warploom.grouped_matmul(a, a.T, np.int32(offsets))


def test_every_offset_is_checked_however_many_there_are(simulator):
    a, b, offsets = np.ones((70, 8), BF16), np.ones((70, 8, 8), BF16), np.arange(70, dtype=np.int32)
    offsets[64] = 62
    with pytest.raises(AssertionError, match="decrease"):
        warploom.grouped_matmul(a, b, offsets)


PROGRAM = """
import torch, warploom, warploom.torch
a = torch.ones(40, {k}, device="cuda", dtype=torch.bfloat16)
b = torch.ones(3, {k}, 64, device="cuda", dtype=torch.bfloat16)
offsets = torch.tensor([10, 30, 40], device="cuda", dtype=torch.int32)
call = lambda: {call}
call()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    call()
graph.replay()
torch.cuda.synchronize()
print("good offsets pass", flush=True)
offsets.copy_(torch.tensor({offsets}))
{again}()
torch.cuda.synchronize()
"""


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("call", "k", "offsets", "again", "cause"),
    [
        ("warploom.grouped_matmul(a, b, offsets)", 64, [20, 10, 10], "call", "offsets decrease"),
        ("warploom.grouped_matmul(a, b, offsets)", 64, [5, 9, 41], "graph.replay", "past the last"),
        ("warploom.grouped_matmul(a, b, offsets)", 63, [-1, 9, 40], "call", "negative offset"),
        ("warploom.grouped_matmul(a.T, a, offsets)", 64, [20, 10, 10], "graph.replay", "decrease"),
    ],
)
def test_a_gpu_names_the_cause(call, k, offsets, again, cause):
    program = PROGRAM.format(call=call, k=k, offsets=offsets, again=again)
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "good offsets pass" in ended.stdout, ended.stderr
    assert ended.returncode != 0
    assert cause in ended.stderr
    assert "device-side assert" in ended.stderr
