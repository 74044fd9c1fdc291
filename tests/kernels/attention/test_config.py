"""The configs that problems get, and that they compile."""

import numpy as np
import pytest
from attention_reference import inputs

from warploom import BFloat16
from warploom import operators as ops
from warploom.kernels.attention.config import forward_configs
from warploom.kernels.attention.problem import AttentionKind, AttentionProblem, Window


@pytest.mark.parametrize(
    ("sizes", "size", "expected"),
    [
        ((4, 16, 16, 4096, 4096), 128, (2, 1, False)),
        ((4, 32, 32, 4096, 4096), 64, (3, 1, False)),
        ((32, 32, 32, 512, 512), 64, (2, 1, False)),  # 192 rows would be mostly padding.
        ((64, 32, 8, 1, 2048), 128, (1, 4, False)),
        ((1, 28, 4, 1, 32768), 128, (1, 8, True)),
        ((8, 32, 8, 32, 8192), 128, (2, 4, True)),
    ],
)
def test_warpgroups_groups_and_splits_suit_the_problem(sizes, size, expected):
    problem = AttentionProblem(AttentionKind(BFloat16, size, Window(None, 0)), *sizes)
    best = forward_configs(problem, 132)[0]
    assert (best.warpgroups, best.group, best.splits > 1) == expected


def test_the_config_that_needs_most_registers_does_not_spill(simulator):
    q, k, v = inputs((1, 4096), (1, 4096), size=256)
    args = ops.AttentionArguments(q, k, v, np.empty_like(q), causal=True)
    kernel = ops.get_operators(args)[0].compile(args, "90a").compiled_obj.kernels[0]
    assert (kernel.spill_bytes, list(kernel.notes)) == (0, [])
