"""When a one-line call is taken for one that was made before. Launches here only take notes."""

import pytest
import torch

from warploom import conv, grouped_matmul, matmul, simulate
from warploom import operators as ops
from warploom.operators import repeats
from warploom.operators.providers.cutedsl.gemm import KernelOperator

A, B, OUT = torch.ones(3, 16, 16).bfloat16()
ENDS, FP8, SCALE = torch.tensor([16], dtype=torch.int32), A.to(torch.float8_e4m3fn), torch.ones(32)


@pytest.fixture
def log(monkeypatch):
    notes = []

    def launch(self, args, workspace):
        notes.append("new")
        addresses = args.result.tensor.data_ptr, workspace and workspace.data_ptr
        return lambda: notes.append(addresses)

    monkeypatch.setattr(KernelOperator, "launch", launch)
    yield notes
    repeats.known.clear()


def scaled(start):
    rows = ops.ScaleMode.RowWise
    return [ops.ScaledOperand(x, SCALE[start : start + 16], rows) for x in (FP8, FP8.T)]


def shifted_by(number):
    return lambda accum: accum + number


def times(accum, alpha):
    return accum * alpha


CALLS = [
    lambda: matmul(A, B, OUT),
    lambda: matmul(B, A, OUT),
    lambda: matmul(A.T, B, OUT),
    lambda: matmul(A[:, :8], B[:8], OUT),
    lambda: matmul(A, B, OUT.view(torch.float16)),
    lambda: matmul(A, B, OUT, performance=ops.PerformanceControls(max_sms=2)),
    lambda: matmul(A, B, OUT, times, alpha=0.0),
    lambda: matmul(A, B, OUT, times, alpha=-0.0),
    lambda: matmul(A, B, OUT, times, alpha=ops.Load(A)),
    lambda: matmul(A, B, OUT, times, alpha=B),
    lambda: matmul(A, B, OUT, shifted_by(1)),
    lambda: matmul(A, B, OUT, shifted_by(2)),
    lambda: matmul(*scaled(0), OUT),
    lambda: matmul(*scaled(16), OUT),
    lambda: grouped_matmul(A, B[None], ENDS, OUT),
    lambda: conv(A[None], B[:, None], OUT[None]),
    lambda: conv(A[None], B[:, None], OUT[None], dilation=[2]),
]


def test_only_the_same_call_is_repeated(log):
    for call in CALLS * 2:
        call()
    assert log == ["new"] * len(CALLS) + [(OUT.data_ptr(), None)] * len(CALLS)
    with simulate():
        CALLS[0]()
    assert log[-1] == "new"


@pytest.mark.parametrize("dtype", [None, torch.float32])
def test_a_repeat_writes_to_the_result_that_it_returns(log, monkeypatch, dtype):
    places, new_empty = (
        [torch.empty(1024, dtype=torch.uint8) for _ in range(2)],
        torch.Tensor.new_empty,
    )

    def allocate(like, shape, dtype=None):
        wanted = new_empty(like, shape, dtype=dtype)
        return place[: wanted.nbytes].view(wanted.dtype).view(wanted.shape)

    monkeypatch.setattr(torch.Tensor, "new_empty", allocate)
    for place in places * 2:
        result = matmul(A, B, out_dtype=dtype)
        assert (result.data_ptr(), result.dtype) == (place.data_ptr(), dtype or A.dtype)
    assert log == ["new", "new", *[(place.data_ptr(), None) for place in places]]


def test_each_call_allocates_its_own_workspace(log, monkeypatch):
    places = [torch.empty(64, dtype=torch.uint8) for _ in range(2)]
    monkeypatch.setattr(KernelOperator, "_workspace_parts", lambda *_: (64, 64))
    monkeypatch.setattr(torch.Tensor, "new_empty", lambda *_, dtype: places[0])
    for _ in range(4):
        matmul(A, B, OUT)
        places.reverse()
    assert log == ["new", "new", *[(OUT.data_ptr(), place.data_ptr()) for place in places]]
