"""Each kind of row, at a small size: both contenders solve the problem that it states."""

from contextlib import nullcontext

import pytest
import torch
from products import without_hopper

from warploom.cli import scoreboard
from warploom.cli.scoreboard import BiasGelu, Convolution, Grouped, Mlp, Scaled, SwiGlu

ROWS = [
    *[Scaled(16, 256, 512, scaling) for scaling in ("tensor", "row", "block")],
    Grouped(40, 16, 32, groups=3),
    BiasGelu(8, 16, 32),
    SwiGlu(8, 32, 32),
    Convolution.of(2, 8, 4),
    Mlp(8, 16, 32),
]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_both_contenders_are_right(device, row, monkeypatch):
    torch.manual_seed(0)
    if not device.is_gpu:
        monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    contest = row.contest("cuda" if device.is_gpu else "cpu")
    if isinstance(row, Scaled) and not device.is_gpu:  # The CPU's has only scales per tensor.
        contest = contest._replace(peer=contest.expected)
    with nullcontext() if device.is_gpu else without_hopper():
        error, peer_error = contest.errors()
    assert error < scoreboard.TOLERANCE and peer_error < 1e-2


def test_the_random_shapes_are_fixed_and_in_range():
    rows = scoreboard.CLASSES["random"]
    assert rows == scoreboard.random_shapes(30, seed=0) and len(set(rows)) == 30
    sizes = sorted(size for row in rows for size in (row.m, row.n, row.k))
    assert all(size % 8 == 0 for size in sizes)
    assert 64 <= sizes[0] < 128 and 512 < sizes[45] < 2048 and 8192 < sizes[-1] <= 16384
