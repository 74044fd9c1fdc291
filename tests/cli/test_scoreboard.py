"""Each kind of row, at a small size: both contenders solve the problem that it states."""

import multiprocessing
import os
from collections import Counter
from contextlib import nullcontext
from math import isnan, nan
from types import SimpleNamespace

import pytest
import torch
from products import without_hopper

from warploom.cli.scoreboard import CLASSES, attention, compile_in_parallel, training
from warploom.cli.scoreboard.convolutions import Convolution, ConvolutionGradient
from warploom.cli.scoreboard.dense import (
    Batched,
    InputGradient,
    Scaled,
    WeightGradient,
    random_shapes,
)
from warploom.cli.scoreboard.fused import BiasGelu, Mlp, SwiGlu
from warploom.cli.scoreboard.grouped import Grouped, GroupedWeightGradient, Masked
from warploom.cli.scoreboard.mixed import Mixed, Operand, mixed_problems
from warploom.cli.scoreboard.quantized import Int4Linear, Mxfp4Experts
from warploom.cli.scoreboard.row import CallRow, Comparison, Result, largest_error

FORK = multiprocessing.get_context("fork")
ROWS = [
    *[Scaled(16, 256, 512, scaling) for scaling in ("tensor", "row", "block")],
    InputGradient(8, 16, 32),
    WeightGradient(8, 16, 32),
    Batched(8, 16, 32, batch=2),
    Mixed("fp16", Operand((2, 9, 17), True, 3), Operand((17, 5))),
    Mixed("int8", Operand((24, 32)), Operand((32, 16), True)),
    Grouped(40, 16, 32, groups=3),
    GroupedWeightGradient(8, 16, 40, groups=3),
    Masked(8, 16, 32, batch=3),
    BiasGelu(8, 16, 32),
    SwiGlu(8, 32, 32),
    Convolution(2, 8, 4),
    *[ConvolutionGradient(2, 8, 4, 3, 2, of) for of in ("input", "filter")],
    Mlp(8, 16, 32),
    Int4Linear(4, 16, 256),
    Mxfp4Experts(2, 16, 64, experts=3, choices=2),
]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
@pytest.mark.sampled(4)
def test_both_contenders_are_right(device, row, monkeypatch):
    torch.manual_seed(0)
    if not device.is_gpu:
        monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    contest = row.contest("cuda" if device.is_gpu else "cpu")
    if isinstance(row, Scaled) and not device.is_gpu:  # The CPU's has only scales per tensor.
        contest = contest._replace(peer=contest.expected)
    with nullcontext() if device.is_gpu else without_hopper():
        error, peer_error = contest.errors()
    assert error <= row.tolerance and peer_error < 1e-2


@pytest.mark.parametrize(
    "row",
    [
        *[
            attention.AttentionDecode(2, 24, 4, 2, 64, back_end=x)
            for x in ("cuDNN", "torch's flash", "torch's efficient")
        ],
        attention.AttentionGradient(1, 24, 2, 1, 64, causal=True),
        *[
            attention.AttentionVariant(1, 24, 2, 2, 64, variant=x)
            for x in ("cap", "alibi", "documents", "window")
        ],
    ],
    ids=lambda row: f"{type(row).__name__} {row.name} {row.peer}",
)
@pytest.mark.sampled(2)
def test_attention_is_right(device, row, monkeypatch):
    for name, value in {"_CAP": 2, "_WINDOW": 5, "_DOCUMENT_LENGTH": 6}.items():
        monkeypatch.setattr(attention, name, value)  # So that each changes so small a result.
    if not device.is_gpu:
        monkeypatch.setattr(attention, "sdpa_kernel", nullcontext)
    torch.manual_seed(0)
    contest = row.contest("cuda" if device.is_gpu else "cpu")
    if row.peer in ("cuDNN", "flex_attention") and not device.is_gpu:
        contest = contest._replace(peer=contest.expected)
    error, peer_error = contest.errors()
    assert error <= row.tolerance and peer_error < 1e-2


@pytest.mark.parametrize("error", [0, 1])
def test_decoding_is_measured_against_the_fastest_back_end(error, monkeypatch):
    def measure(row, device, l2_bytes, is_sustained):
        time = Comparison(1, {"cuDNN": 3, "torch's flash": 2, "torch's efficient": 4}[row.peer])
        kinds = [] if error else ["burst", "sustained"][: 1 + is_sustained]
        return Result(row.name, row.peer, error, 0, row.tolerance, dict.fromkeys(kinds, time))

    monkeypatch.setattr(CallRow, "measure", measure)
    result = CLASSES["attention-decode"][0].measure("cpu", 1, is_sustained=True)
    if error:
        assert not result.is_right and not result.times
    else:
        assert result.peer == "torch's flash" and result.times["sustained"].speed == 2


def test_hidden_scores_are_not_counted_as_operations(monkeypatch):
    monkeypatch.setattr(attention, "_WINDOW", 2)
    row = attention.AttentionVariant(3, 4, 5, 5, 64, variant="window")
    assert row.flops == 3 * 5 * (1 + 2 + 2 + 2) * 4 * 64


def test_a_nan_in_any_gradient_is_an_error():
    ones = torch.ones(2)
    assert isnan(largest_error([ones, ones * nan], [ones, ones]))
    assert largest_error([ones, ones * 3], [ones, ones]) == pytest.approx(2)


def test_the_random_shapes_are_fixed_and_in_range():
    rows = CLASSES["random"]
    assert rows == random_shapes(30, seed=0) and len(set(rows)) == 30
    sizes = sorted(size for row in rows for size in (row.m, row.n, row.k))
    assert all(size % 8 == 0 for size in sizes)
    assert 64 <= sizes[0] < 128 and 512 < sizes[45] < 2048 and 8192 < sizes[-1] <= 16384


def test_the_mixed_problems_are_fixed_and_cover_what_torch_takes():
    rows = CLASSES["mixed"]
    assert rows == mixed_problems(seed=0) and len({row.name for row in rows}) == 60
    assert set(Counter(row.type for row in rows).values()) == {10}
    ranks = {(len(row.a.shape), len(row.b.shape)) for row in rows}
    assert ranks == {(2, 2), (1, 2), (2, 1), (3, 2), (4, 2), (3, 3), (4, 3)}
    for name in ("fp16", "bf16", "fp32", "tf32"):
        own = [row for row in rows if row.type == name]
        assert len({(row.a.is_by_columns, row.b.is_by_columns) for row in own}) == 4
    assert sum(row.a.margin > 0 for row in rows) >= 10
    assert sum(row.a.shape[-1] % 4 > 0 for row in rows) >= 5
    for row in rows:
        a, b = (torch.empty(operand.shape, device="meta") for operand in (row.a, row.b))
        assert (a @ b).numel() == row.result_size


@pytest.mark.parametrize(
    "row",
    [
        training.MlpByMatmuls(16, 32, 16),
        training.ExpertsByMatmuls(12, 32, 16, 4, 2),
        training.Moe(12, 32, 16, 4, 2),
        training.Moe(12, 16, 32, 4, 2),
        training.Fp8Linear(12, 16, 32, "tensorwise"),
    ],
    ids=lambda row: row.name,
)
def test_a_step_is_checked_by_its_gradients_too(row):
    torch.manual_seed(0)
    eager = row.layers()[1]

    def wrong(x, *others):
        return eager(1.1 * x - 0.1 * x.detach(), *others)

    errors = row.errors(row.batch("cpu"), {"eager": eager, "wrong": wrong})
    assert errors["eager"] < row.tolerance < errors["wrong"]


def test_the_peer_of_moe_is_a_mixture_of_experts():
    row = training.Moe(12, 32, 16, 4, 2)

    def plainly(x, w_in, w_out, ids, scales):
        gate, up = torch.einsum("th,tkih->tki", x, w_in[ids]).chunk(2, -1)
        return torch.einsum("tki,tkhi,tk->th", gate * gate.sigmoid() * up, w_out[ids], scales)

    batch = row.batch("cpu").in_fp32()
    torch.testing.assert_close(batch.step(row.layers()[2]), batch.step(plainly))


def test_first_calls_are_made_in_other_processes_and_may_fail(monkeypatch, tmp_path):
    monkeypatch.setattr(multiprocessing, "get_context", lambda _: FORK)  # It needn't import torch.
    row = SimpleNamespace(first_calls=lambda: [int, os.mkdir])
    compile_in_parallel([row], str(tmp_path / "made"), jobs=2)
    assert (tmp_path / "made").is_dir()
