"""When a call is taken for one that was made before. Nothing is compiled: launches take notes."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from runtime.fake_tensors import on_fake_gpu
from torch.utils.flop_counter import FlopCounterMode

import warploom.torch as wt
from warploom import conv, grouped_matmul, matmul
from warploom import operators as ops
from warploom.operators.dispatcher import calling, choosing
from warploom.operators.fusion.activation import swiglu
from warploom.runtime import plans

MEMORY = torch.zeros(16, 1 << 20, dtype=torch.uint8)
CHECKED = "checked"


def at(place, *shape, dtype=torch.bfloat16, strides=None, start=0):
    """Return a tensor in one of some fixed places, so that its address is the same each time."""
    flat = MEMORY[place].view(dtype)
    strides = strides or torch.empty(shape, device="meta").stride()
    return on_fake_gpu(flat.as_strided(shape, strides, flat.storage_offset() + start))


@pytest.fixture
def log(gpu, monkeypatch):
    """Each launch as its kernel, sizes and values, and CHECKED for each call that is checked."""
    notes, anew = [], calling._run_anew

    def kernel_to_launch(checked, config):
        variant = checked.variant(config)
        names = [*checked.leaves, *variant.workspaces, *variant.integers]
        plan = SimpleNamespace(arguments=[SimpleNamespace(name=name) for name in names])

        def prepare(given):
            return lambda values, *_: notes.append((variant.kernel, given, repr(tuple(values))))

        return variant, SimpleNamespace(plan=plan, prepare=prepare), None

    def new_empty(like, *shape, dtype=None):
        shape = shape if isinstance(shape[0], int) else shape[0]
        return at(14 + (dtype is torch.uint8), *shape, dtype=dtype or like.dtype)

    monkeypatch.setattr(choosing, "kernel_to_launch", kernel_to_launch)
    monkeypatch.setattr(calling, "_run_anew", lambda *args: notes.append(CHECKED) or anew(*args))
    monkeypatch.setattr(type(at(0)), "new_empty", new_empty)
    return notes


A, B, OUT = (at(place, 16, 16) for place in range(3))
FLOATS = [at(place, 8, 8, dtype=torch.float32) for place in range(3)]
ENDS = at(3, 1, dtype=torch.int32)


def scaled(start, m=16):
    a, b = at(0, m, 16, dtype=torch.float8_e4m3fn), at(1, 16, 16, dtype=torch.float8_e4m3fn).T
    scales = [at(3 + (x is b), len(x), dtype=torch.float32, start=start) for x in (a, b)]
    return [ops.ScaledOperand(x, y, ops.ScaleMode.RowWise) for x, y in zip((a, b), scales)]


def shifted_by(number):
    return lambda accum: accum + number


def times(accum, alpha):
    return accum * alpha


def with_total(accum, C):
    D = accum + C
    total = D.sum()
    return D, total


CALLS = [
    lambda: matmul(A, B, OUT),
    lambda: matmul(B, A, OUT),
    lambda: matmul(A, A, OUT),
    lambda: matmul(A, B),
    lambda: matmul(A, B, out_dtype=torch.float32),
    lambda: matmul(A.T, B, OUT),
    lambda: matmul(at(0, 16, 16, start=1), B, OUT),
    lambda: matmul(at(0, 16, 8, strides=(16, 1)), at(1, 8, 16), OUT),
    lambda: matmul(A, B, at(2, 16, 16, dtype=torch.float16)),
    lambda: matmul(*FLOATS),
    lambda: matmul(*FLOATS, performance=ops.PerformanceControls(allow_tf32=True)),
    lambda: matmul(A, B, OUT, times, alpha=0.0),
    lambda: matmul(A, B, OUT, times, alpha=-0.0),
    lambda: matmul(A, B, OUT, times, alpha=ops.Load(A)),
    lambda: matmul(A, B, OUT, times, alpha=B),
    lambda: matmul(A, B, OUT, times, alpha=OUT),
    lambda: matmul(A, B, OUT, shifted_by(1)),
    lambda: matmul(A, B, OUT, shifted_by(2)),
    lambda: matmul(A, B, epilogue=with_total, C=A, total=at(3, 1, dtype=torch.float32)),
    lambda: matmul(*scaled(0), OUT),
    lambda: matmul(*scaled(16), OUT),
    lambda: wt.linear(A, B),
    lambda: wt.linear(A, B, at(3, 16)),
    lambda: grouped_matmul(A, at(1, 1, 16, 16), ENDS, OUT),
    lambda: conv(at(0, 1, 16, 16), at(1, 16, 1, 16), at(2, 1, 16, 16)),
    lambda: conv(at(0, 1, 16, 16), at(1, 16, 1, 16), at(2, 1, 16, 16), dilation=[2]),
]


def launches(notes):
    return [note for note in notes if note != CHECKED]


def test_a_known_call_launches_as_if_it_had_been_checked(log):
    for call in CALLS:
        plans.clear()
        call()
    expected = launches(log)
    assert len(set(map(repr, expected))) == len(CALLS)
    for _ in range(2):
        log.clear()
        for call in CALLS:
            call()
        assert launches(log) == expected
    assert CHECKED not in log


def affine(accum, x, y, z):
    return accum * x + y * z


def test_a_shortcut_launches_as_the_general_way_does(log, monkeypatch):
    calls = [
        lambda: matmul(A, B),
        lambda: matmul(A.T, B),  # Its shapes are the same.
        lambda: matmul(A, B, OUT),
        lambda: matmul(wide(4), WEIGHT.T),  # It has a workspace.
        lambda: wt.linear(A, B, at(3, 16)),
        lambda: wt.linear(at(0, 2, 4, 16), B),
        lambda: torch.ops.warploom.linear(A, B, None),  # As autograd and compiled graphs call it.
        lambda: wt.matmul(A, B, affine, x=0.5, y=2, z=OUT),
        lambda: wt.matmul(A, B, affine, x=0.5, y=2, z=A),
        lambda: wt.grouped_matmul(A, at(1, 1, 16, 16), ENDS),
    ]
    shapes = [call().shape for call in calls]
    expected = launches(log)
    for call in calls:
        call()
    log.clear()
    monkeypatch.setattr(calling, "signature", None)
    assert [call().shape for call in calls] == shapes and log == expected


def test_a_shortcut_is_left_when_anything_differs(log):
    weight = at(1, 16, 16).requires_grad_()
    with torch.no_grad():
        for _ in range(3):
            wt.linear(A, weight)
            matmul(A, B, OUT, affine, x=0.5, y=2, z=1)
        count = log.count(CHECKED)
        with FlopCounterMode(display=False) as counter:
            wt.linear(A, weight)
        assert counter.get_total_flops() == 2 * 16**3
        wt.linear(at(0, 16, 16, start=1), weight)
        wt.linear(A.T, weight)
        matmul(A, B, OUT, affine, x=0.5, y=2**40, z=1)
        matmul(A, B, OUT, affine, x=0.5, y=2.5, z=1)
        assert log.count(CHECKED) == count + 4
        with pytest.raises(ValueError, match="must not overlap `A`"):
            matmul(A, B, at(0, 16, 16, start=8), affine, x=0.5, y=2, z=1)
    assert wt.linear(A, weight).requires_grad


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_nested_tensor_is_refused_by_name():
    nested = torch.nested.nested_tensor([torch.ones(2, 8), torch.ones(3, 8)])
    for _ in range(2):
        with pytest.raises(TypeError, match="nested"):
            matmul(nested, torch.ones(8, 8))


@pytest.mark.parametrize("alpha", [2.5, 2, True, np.float32(2.5), np.int64(2)])
def test_a_new_number_is_only_patched_in(log, alpha):
    for value in (type(alpha)(0), alpha):
        matmul(A, B, OUT, times, alpha=value)
    assert log.count(CHECKED) == 1 and eval(log[-1][2])[-1] == alpha


def with_all(accum, row, column, C, alpha):
    D = swiglu(accum + column) * row + alpha * C
    return D, accum


def wide(m):
    return at(0, m, 2048)


WEIGHT = at(1, 128, 2048)
BY_ROWS = [
    lambda m: wt.linear(wide(m), WEIGHT),
    lambda m: wt.linear(wide(m), WEIGHT, at(2, 128)),
    lambda m: matmul(at(0, m, 16, strides=(32, 1)), B, at(2, m, 16, strides=(24, 1))),
    lambda m: matmul(wide(m), WEIGHT.T, at(2, m, 128)),
    lambda m: matmul(*scaled(0, m)),
    lambda m: grouped_matmul(
        at(0, m, 16), at(1, 1, 16, 16), ENDS, None, times, alpha=at(4, 1, 1, 16)
    ),
    lambda m: matmul(
        wide(m), WEIGHT.T, epilogue=with_all, alpha=0.5,
        row=at(2, m, 1), column=at(3, 1, 128), C=at(4, m, 64), accum=at(5, m, 128),
    ),
]  # fmt: skip


@pytest.mark.parametrize("call", BY_ROWS)
def test_a_new_m_launches_as_if_it_had_been_checked(log, call):
    rows = [16, 128, 2, 1, 7, 200, 0, 64]  # Some are other sizes of the problem too.
    for m in rows:
        plans.clear()
        call(m)
    expected = launches(log)
    log.clear()
    plans.clear()
    assert [len(call(m)) for m in rows] == rows
    assert launches(log) == expected and log.count(CHECKED) == 3  # The first, one row and none.


def test_a_new_m_is_still_held_to_the_rules(log):
    matmul(at(0, 8, 16), B, at(0, 8, 16, start=256), times, alpha=at(4, 8, 16))
    with pytest.raises(ValueError, match="must not overlap `A`"):
        matmul(at(0, 17, 16), B, at(0, 17, 16, start=256), times, alpha=at(4, 17, 16))
    with pytest.raises(ValueError, match="does not broadcast"):
        matmul(at(0, 9, 16), B, at(2, 9, 16), times, alpha=at(4, 8, 16))
    with pytest.raises(ValueError, match="must have shape"):
        matmul(at(0, 9, 16), B, at(2, 8, 16), times, alpha=at(4, 9, 16))
    a, b = scaled(0, 8)
    flat = at(3, 1, 8, dtype=torch.float32)
    matmul(ops.ScaledOperand(a.quantized, flat, a.mode), b)
    with pytest.raises(ValueError, match="must have 9 factors"):
        matmul(ops.ScaledOperand(scaled(0, 9)[0].quantized, flat, a.mode), b)


def test_other_memory_is_still_held_to_the_rules(log):
    for start in (0, 128):
        matmul(A, B, OUT)
        with pytest.raises(ValueError, match="must not overlap `A`"):
            matmul(A, B, at(0, 16, 16, start=start))
    log.clear()
    for place in (4, 5):  # Halves of one matrix interleave, which needs checking only once.
        left, right = (at(place, 16, 16, strides=(32, 1), start=x) for x in (0, 16))
        matmul(left, B, right)
    assert log.count(CHECKED) == 1


def test_only_what_the_caller_gave_to_be_written_is_marked(log):
    a, out = (on_fake_gpu(torch.zeros(16, 16).bfloat16()) for _ in range(2))
    for count in range(1, 4):
        matmul(a, B, out)
        assert (a._version, out._version) == (0, count)
