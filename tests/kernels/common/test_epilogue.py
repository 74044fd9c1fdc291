"""Epilogues with full-size operands, which pass through shared memory if they are aligned.

All values are small integers, and each function, called on float64 arrays, is its own reference.
"""

from itertools import pairwise

import numpy as np
import pytest
from products import BF16, E4M3, POISON, Framed, integers, wide

import warploom
from warploom import operators
from warploom.kernels.gemm.sm80 import Sm80Config
from warploom.kernels.gemm.sm90 import Sm90Config
from warploom.operators import dispatcher
from warploom.operators.fusion.activation import cat, sum

COOPERATIVE, PING_PONG = Sm90Config(128, 256, 1, 1), Sm90Config(64, 112, 1, 1, ping_pong=True)
FEW_SMS = operators.PerformanceControls(max_sms=2)


def with_config(config):
    """A context in which one-line calls take a config of the best family."""

    def choose(_, ranked):
        best = next(ranked)
        return type(best)(best.metadata, config, best._layouts)

    return dispatcher.chosen_by(choose)


def halves(x):
    return np.split(x, 2, -1) if isinstance(x, np.ndarray) else x.chunk(2, -1)


def saving_gate(accum):
    gate, up = halves(accum)
    D, saved = gate * up, accum
    return D, saved


def residual(accum, C):
    D = accum + C
    return D


def gate_gradient(accum, saved, scale):
    gate, up = halves(saved)
    grad, again = cat([accum * up * scale, accum * gate * scale], -1), gate * up
    total = sum(accum * again, -1, keepdim=True)
    return grad, again, total


def mixed(accum, small, flags, C):
    D, precise = accum + small, accum * flags + C
    return D, precise


def check(device, function, sizes, inputs, outputs, ends=None, layout="rows"):
    """`inputs` and `outputs` have the columns and the type of each operand."""
    m, n, k = sizes
    a, b = integers((m, k)), integers((len(ends), n, k) if ends else (n, k), seed=1)
    given = {
        name: integers((m, columns), dtype, seed=seed)
        for seed, (name, (columns, dtype)) in enumerate(inputs.items(), 2)
    }
    empty = {name: np.full((m, n), POISON).astype(dtype) for name, (n, dtype) in outputs.items()}
    framed = {name: Framed(device, x, layout) for name, x in (empty | given).items()}
    views = {name: x.view for name, x in framed.items()}
    factors = device.put(a), device.put(b.swapaxes(-1, -2))
    options = {"out": views.pop("D", None), "epilogue": function, "performance": FEW_SMS}
    if ends:
        operators.grouped_matmul(*factors, device.put(np.int32(ends)), **options, **views)
        accum = np.zeros((m, n))
        for group, (start, end) in enumerate(pairwise([0, *ends])):
            accum[start:end] = wide(a[start:end]) @ wide(b[group]).T
    else:
        warploom.matmul(*factors, **options, **views)
        accum = wide(a) @ wide(b).T
    expected = function(accum, **{name: wide(x) for name, x in given.items()})
    for (name, (_, dtype)), values in zip(
        outputs.items(), expected if len(outputs) > 1 else [expected], strict=True
    ):
        values[ends[-1] if ends else m :] = 0
        np.testing.assert_array_equal(framed[name].read(), wide(values.astype(dtype)), name)


def gradient_operands(n):
    inputs = {"saved": (2 * n, BF16), "scale": (1, np.float32)}
    return inputs, {"grad": (2 * n, BF16), "again": (n, BF16), "total": (1, np.float32)}


@pytest.mark.parametrize("k", [8, 1024])
@pytest.mark.sampled(1)
def test_inputs_arrive_and_outputs_leave_however_short_the_mainloop_is(device, k):
    with with_config(COOPERATIVE):
        check(device, residual, (136, 328, k), {"C": (328, BF16)}, {"D": (328, BF16)})


@pytest.mark.parametrize("ends", [None, (3, 3, 150)])
@pytest.mark.sampled(1)
def test_a_gate_that_saves_its_accumulator(device, ends):
    outputs = {"D": (168, BF16), "saved": (336, BF16)}
    with with_config(COOPERATIVE):
        check(device, saving_gate, (160, 336, 200), {}, outputs, ends)


@pytest.mark.parametrize(
    ("config", "ends"),
    [(PING_PONG, None), (Sm90Config(128, 96, 1, 1, ping_pong=True), (3, 3, 150))],
    ids=["unrolled", "loop"],
)
@pytest.mark.sampled(1)
def test_halves_that_are_read_and_stored_with_no_result(device, config, ends):
    with with_config(config):
        check(device, gate_gradient, (160, 136, 72), *gradient_operands(136), ends)


def test_groups_on_blackwell(blackwell):
    check(blackwell, gate_gradient, (70, 72, 64), *gradient_operands(72), (3, 60))


def test_operands_of_each_width(device):
    inputs = {"small": (80, E4M3), "flags": (80, np.int8), "C": (80, np.float32)}
    with with_config(PING_PONG):
        check(device, mixed, (70, 80, 64), inputs, {"D": (80, BF16), "precise": (80, np.float32)})


@pytest.mark.parametrize(("layout", "n"), [("odd", 40), ("rows", 36), ("columns", 40)])
@pytest.mark.sampled(1)
def test_operands_that_are_not_in_whole_chunks(device, layout, n):
    with with_config(Sm90Config(64, 32, 1, 1, ping_pong=True)):
        check(device, gate_gradient, (35, n, 64), *gradient_operands(n), layout=layout)


@pytest.mark.parametrize(
    "config",
    [Sm90Config(128, 24, 1, 1, swap_ab=True), Sm90Config(192, 72, 1, 1)],
    ids=["swapped", "three"],
)
def test_an_output_may_replace_an_input(device, config):
    def accumulate(accum, total):
        total = total + accum
        return total

    operand = {"total": (136, np.float32)}
    with with_config(config):
        check(device, accumulate, (200, 136, 72), operand, operand)


@pytest.mark.parametrize(
    ("config", "dtype"),
    [
        (Sm90Config(16, 32, 1, 1, ping_pong=True, split_k=2), BF16),
        (Sm90Config(16, 32, 1, 1, ping_pong=True, split_k=2, cluster_split_k=True), BF16),
        (Sm80Config(16, 64, 1, 4, split_k=2), np.float32),
    ],
    ids=["second kernel", "cluster", "sm80"],
)
@pytest.mark.sampled(1)
def test_split_k_sums_the_rows_of_a_gate_in_alternating_columns(device, config, dtype):
    def gate(accum):
        D = accum[..., ::2] - 2 * accum[..., 1::2]
        total = sum(D, -1, keepdim=True)
        return D, total

    a, b = integers((5, 128), dtype), integers((48, 128), dtype, seed=1)
    out, total = (device.put(np.full((5, n), POISON, np.float32)) for n in (24, 1))
    with with_config(config):
        warploom.matmul(device.put(a), device.put(b).T, out=out, epilogue=gate, total=total)
    for found, expected in zip((out, total), gate(wide(a) @ wide(b).T)):
        np.testing.assert_array_equal(device.get(found), expected)
