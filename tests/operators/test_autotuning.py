import json

import numpy as np
import pytest
import torch
from fake_clock import FakeClock
from products import integers

from warploom import matmul
from warploom import operators as ops
from warploom.operators import autotuning
from warploom.operators.dispatcher import calling

A = integers((16, 32))


@pytest.fixture
def used(monkeypatch):
    """The operators that calls launch. The third that is timed is the fastest."""
    launched = []

    def times(args, operators, progress):
        launched.append(f"timed {len(operators)}")
        return [autotuning.Timing(operators[2], 1.0)]

    def launch(args, problem, device, family, config):
        launched.append(repr(family._member(args, problem, config)))

    monkeypatch.setattr(autotuning, "time_operators", times)
    monkeypatch.setattr(autotuning, "_can_time", lambda args, device: True)
    monkeypatch.setattr(autotuning, "_is_capturing", lambda: False)
    monkeypatch.setattr(calling, "simulate", launch)
    return launched


def ranked():
    return list(
        map(repr, ops.get_operators(ops.GemmArguments(A, A.T, integers((16, 16)), np.float32)))
    )


def test_a_choice_is_timed_once_and_kept_and_used_only_when_asked(used, tmp_path):
    matmul(A, A.T)
    for _ in range(2):
        with ops.autotune(5, folder=tmp_path):
            matmul(A, A.T)
            matmul(A, A.T)
    matmul(A, A.T)
    first, _, third, *_ = ranked()
    assert used == [first, "timed 5", third, third, third, third, first]
    with ops.autotune(folder=tmp_path):
        matmul(A[:8], A.T)
    (file,) = tmp_path.glob("*.json")
    content = json.loads(file.read_text())
    assert content["version"] == 1
    assert [key.split()[0] for key in content["choices"]] == ["16x16x32", "8x16x32"]


def test_under_capture_nothing_is_timed_or_settled(used, tmp_path, monkeypatch):
    with ops.autotune(3, folder=tmp_path):
        for is_capturing in (True, False):
            monkeypatch.setattr(autotuning, "_is_capturing", lambda x=is_capturing: x)
            matmul(A, A.T)
    assert used == [ranked()[0], "timed 3", ranked()[2]]


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (b"", "can't be read"),
        (b'{"version": 1, "choi', "can't be read"),
        (b"\xff\xfe\xfd", "can't be read"),
        (b"[]", "has no version"),
        (b'{"version": 2, "choices": {}}', "is of version 2"),
        (b'{"version": 1, "choices": {"x": 3}}', "has malformed choices"),
    ],
)
def test_a_damaged_file_is_reported_and_left_alone(used, tmp_path, content, fault):
    with ops.autotune(folder=tmp_path):
        matmul(A, A.T)
        (file,) = tmp_path.glob("*.json")
        file.write_bytes(content)
        with pytest.raises(ops.TuningFileError, match=f"{file.name}, {fault}"):
            matmul(A[:8], A.T)
    assert file.read_bytes() == content


def test_a_folder_that_cannot_be_written_costs_a_warning(used, tmp_path):
    (tmp_path / "file").touch()
    with ops.autotune(folder=tmp_path / "file"), pytest.warns(UserWarning, match="not kept"):
        matmul(A, A.T)
    assert used[-1] == ranked()[2]


def test_the_simulator_times_nothing(simulator, tmp_path):
    with ops.autotune(folder=tmp_path):
        np.testing.assert_array_equal(np.float32(matmul(A, A.T)), np.float32(A) @ np.float32(A).T)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_scaled", [False, True])
def test_operators_are_timed_in_graphs_on_copies_of_the_operands(monkeypatch, is_scaled):
    a, b = torch.randn(2, 32, 80).to(torch.float8_e4m3fn if is_scaled else torch.bfloat16)
    a, b, out = a[1:17, 16:], b[:, :64].T, torch.zeros(16, 32)
    inputs = [a, b]
    if is_scaled:
        inputs = [ops.ScaledOperand(x, torch.ones(1), ops.ScaleMode.TensorWise) for x in inputs]
    args, clock = ops.GemmArguments(*inputs, out, torch.float32), FakeClock(monkeypatch)
    operators = ops.get_operators(args, limit=3)
    costs = dict(zip(map(repr, operators), (250, 100, 400)))

    def run(operator, given, compiled_artifact, workspace):
        assert operator.supports(given)
        views = [tensor.view for name, tensor in given.tensors().items() if "scale" not in name]
        for view, original in zip(views, (a, b)):
            assert (view.address, view.strides) == (view.owner.data_ptr(), original.stride())
            assert torch.equal(view.owner.float(), original.float())
        views[-1].owner.add_(1)
        clock.called(repr(operator), costs[repr(operator)], at=[view.address for view in views])

    monkeypatch.setattr(autotuning, "_can_time", lambda args, device: True)
    monkeypatch.setattr(ops.Operator, "compile", lambda self, args: None)
    monkeypatch.setattr(ops.Operator, "run", run)
    timings = ops.time_operators(args, operators)
    assert timings == [(operators[1], 100), (operators[0], 250), (operators[2], 400)]
    assert not out.any()
    for graph in clock.graphs[1:]:  # Four calls fill a millisecond, and share no memory.
        assert len({address for call in graph for address in call.at}) == 4 * 3


def test_what_is_gathered_from_is_rotated_too():
    x, (indices, ends) = torch.randn(9, 16).bfloat16(), torch.tensor([[3, 8], [1, 2]]).int()
    a = ops.GatheredOperand(x, indices)
    args = ops.KGroupedGemmArguments(a.T, a, torch.zeros(2, 16, 16), torch.float32, ends)
    rotation = autotuning._rotation(args, 3, 1 << 20)
    assert len({each.tensors()[name].view.address for each in rotation for name in "AB"}) == 5
    for each in rotation:
        assert (each.A.shape, each.A.source.stride) == ((16, 2), (1, 16))
        assert torch.equal(each.offsets.tensor.view.owner, ends)


@pytest.mark.gpu
def test_split_k_operators_are_timed_and_leave_the_result_alone():
    a, b = (torch.randn(rows, 8192, device="cuda").bfloat16() for rows in (16, 1024))
    out = torch.zeros(16, 1024, device="cuda")
    args = ops.GemmArguments(a, b.T, out, torch.float32)
    timings = ops.time_operators(args, ops.get_operators(args, limit=3))
    assert len(timings) == 3 and timings[0].microseconds > 0
    assert not out.any()


@pytest.mark.gpu
def test_tuning_leaves_a_sum_in_place_right(tmp_path, capfd):
    a, out = (torch.ones(64, 64, dtype=torch.bfloat16, device="cuda") for _ in range(2))
    with ops.autotune(2, folder=tmp_path):
        matmul(a, a, out, lambda accum, C: accum + C, C=out)
    assert out.eq(65).all() and len(list(tmp_path.glob("*.json"))) == 1
    assert "Tuning this GEMM (64x64x64)" in capfd.readouterr().err
