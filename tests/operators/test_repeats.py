"""When a one-line call is taken for one that was made before. Launches here only take notes."""

import pytest
import torch
from products import without_hopper

from warploom import conv, grouped_matmul, matmul
from warploom import operators as ops
from warploom.operators import calls, repeats
from warploom.runtime import Executable

A, B, OUT = torch.ones(3, 16, 16).bfloat16()
FLOATS = torch.ones(3, 8, 8).unbind()
ENDS, FP8, SCALE = torch.tensor([16], dtype=torch.int32), A.to(torch.float8_e4m3fn), torch.ones(32)


@pytest.fixture
def log(monkeypatch):
    """Each launch, as its program and its numbers, and "checked" for each call in full."""
    notes, choose = [], calls.choose

    def plan(self, place, views, numbers):
        return lambda: notes.append((self, tuple(numbers)))

    monkeypatch.setattr(Executable, "plan", plan)
    monkeypatch.setattr(calls, "choose", lambda args: notes.append("checked") or choose(args))
    with without_hopper():
        yield notes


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
    lambda: matmul(*FLOATS),
    lambda: matmul(*FLOATS, performance=ops.PerformanceControls(allow_tf32=True)),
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


def test_only_the_same_layout_is_repeated(log):
    for call in CALLS:
        call()
    launches = [note for note in log if note != "checked"]
    assert len(set(map(repr, launches))) == len(CALLS)
    log.clear()
    for call in CALLS:
        call()
    assert repr(log) == repr(launches)
    log.clear()
    for call in CALLS:
        repeats.forget()
        call()
    assert repr(log[1::2]) == repr(launches)


def sums(accum, C):
    D = accum + C
    total = D.sum()
    return D, total


def test_a_call_on_other_memory_launches_as_if_it_had_been_checked(log, monkeypatch):
    new_empty = torch.Tensor.new_empty

    def allocate(like, shape, dtype=None):
        wanted = new_empty(like, shape, dtype=dtype)
        return memory[int(wanted.dim() == 1)][: wanted.nbytes].view(wanted.dtype).view(wanted.shape)

    monkeypatch.setattr(torch.Tensor, "new_empty", allocate)
    kept = [
        (torch.empty(2, 4096, dtype=torch.uint8), torch.ones(3, 16, 16).bfloat16(), torch.ones(1))
        for _ in range(2)
    ]
    for turn in (0, 1, 1):
        memory, (a, b, c), total = kept[turn]
        assert matmul(a, b, epilogue=sums, C=c, total=total).data_ptr() == memory.data_ptr()
    repeats.forget()
    matmul(a, b, epilogue=sums, C=c, total=total)
    _, first, moved, again, checked, expected = log
    assert first != moved == again == expected and checked == "checked"
    assert memory[1].data_ptr() in moved[1]  # The workspace.


def test_other_memory_is_still_held_to_the_rules(log):
    memory = torch.ones(64, 16).bfloat16()
    matmul(A, B, OUT)
    matmul(A, A, OUT)
    for out in (memory[:16], memory[8:24]):
        matmul(A, B, OUT.clone())
        with pytest.raises(ValueError, match="must not overlap `A`"):
            matmul(memory[:16], B, out)
    matmul(memory.view(-1)[1:257].view(16, 16), B, OUT)
    assert log[-2] == "checked" and log[-1][0] is not log[1][0]
