"""K-grouped and masked products under torch, against float64."""

from itertools import pairwise

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import warploom
import warploom.torch as wt
from warploom.operators import ScaleMode

ENDS, COUNTS = [3, 3, 17], [0, 8, 3]


def leaves(place, *shapes):
    return [torch.randn(shape, device=place, requires_grad=True) for shape in shapes]


def ints(place, values):
    return torch.tensor(values, dtype=torch.int32, device=place)


def along_k(a, b):
    return torch.stack([a[:, start:end] @ b[start:end] for start, end in pairwise([0, *ENDS])])


def assert_alike(ours, theirs, inputs):
    """Compare the outputs and the gradients of two functions, the second in float64."""
    wide = [x.detach().double().requires_grad_() for x in inputs]
    found, expected = ours(*inputs), theirs(*wide)
    seeds = [torch.randn_like(x) for x in found]
    found = [*found, *torch.autograd.grad(found, inputs, seeds)]
    expected = [*expected, *torch.autograd.grad(expected, wide, [x.double() for x in seeds])]
    for x, y in zip(found, expected, strict=True):
        torch.testing.assert_close(x.double(), y, atol=1e-4, rtol=1e-4)


def with_total(accum, bias):
    first, second = (accum + bias).chunk(2, -1)
    D = first.sigmoid() * second
    total = D.sum(-2)
    return D, total


def test_groups_along_k_have_gradients_that_nothing_past_them_reaches(place):
    x, dy, bias = leaves(place, (20, 8), (20, 16), (3, 1, 16))
    x.data[17:] = dy.data[17:] = torch.nan
    assert_alike(
        lambda x, dy, bias: wt.grouped_matmul(x.T, dy, ints(place, ENDS), with_total, bias=bias),
        lambda x, dy, bias: with_total(along_k(x.T, dy), bias),
        (x, dy, bias),
    )


def test_groups_along_k_have_every_derivative(interpreted):
    a, b = leaves("cpu", (4, 20), (20, 8))

    def derivatives(product):
        def function(a, b):
            return product(a, b).sum(0)

        (gradient,) = torch.autograd.grad(function(a, b).square().sum(), a, create_graph=True)
        second = torch.autograd.grad(gradient.sum(), (a, b))
        return *second, torch.func.jacfwd(function, 1)(a, b)

    def ours(a, b):
        return warploom.grouped_matmul(a, b, ints("cpu", ENDS), None, lambda accum: accum.tanh())

    expected = derivatives(lambda a, b: along_k(a, b).tanh())
    torch.testing.assert_close(derivatives(ours), expected, atol=1e-3, rtol=1e-3)


def test_unused_rows_reach_no_output_and_no_gradient(place):
    a, b, bias = leaves(place, (3, 8, 8), (3, 8, 16), (3, 8, 16))
    for group, count in enumerate(COUNTS):
        a.data[group, count:] = bias.data[group, count:] = torch.nan

    def ours(a, b, bias):
        return wt.masked_matmul(a, b, ints(place, COUNTS), with_total, expected_m=4, bias=bias)

    def theirs(a, b, bias):
        parts = [with_total(a[g, :n] @ b[g], bias[g, :n]) for g, n in enumerate(COUNTS)]
        rows = [torch.nn.functional.pad(x, (0, 0, 0, 8 - len(x))) for x, _ in parts]
        return torch.stack(rows), torch.stack([total for _, total in parts])

    assert_alike(ours, theirs, (a, b, bias))
    with torch.no_grad():
        torch.testing.assert_close(ours(a, b, bias), theirs(a, b, bias), atol=1e-4, rtol=1e-4)


def test_a_masked_maximum_and_a_shared_input_have_every_derivative(interpreted):
    a, b = leaves("cpu", (8, 4), (2, 4, 6))

    def largest(accum):
        return {"top": (-accum * accum).amax(-2)}

    def ours(a, b):
        return [wt.masked_matmul(a, b, ints("cpu", [8, 3]), largest)]

    def theirs(a, b):
        return [torch.stack([largest(a[:n] @ w)["top"] for w, n in zip(b, (8, 3))])]

    assert_alike(ours, theirs, (a, b))
    found, expected = (torch.func.jacfwd(f, (0, 1))(a, b) for f in (ours, theirs))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_both_compile_into_one_graph(interpreted):
    ends, counts = ints("cpu", ENDS), ints("cpu", COUNTS)

    def step(x, w):
        outer = wt.grouped_matmul(x.T, x, ends, lambda accum: accum.tanh())
        first = warploom.masked_matmul(outer, w, counts, expected_m=x.shape[0] // 3)
        return [wt.masked_matmul(first, w, counts, lambda accum: accum.relu())]

    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")
    inputs = leaves("cpu", (20, 8), (3, 8, 8))
    assert_alike(compiled, lambda x, w: [step(x.float(), w.float())[0].double()], inputs)


def test_a_scaled_masked_product_compiles_and_has_no_derivative(place):
    a, b = (torch.ones(3, 8, 16, device=place).to(torch.float8_e4m3fn) for _ in "ab")
    scales = torch.full((3, 8), 0.5, device=place), torch.full((1,), 3.0, device=place)
    modes, counts = (ScaleMode.RowWise, ScaleMode.TensorWise), ints(place, COUNTS)

    def step(scales):
        return wt.masked_matmul(a, b.mT, counts, scales=scales, scale_modes=modes)

    result = torch.compile(step, fullgraph=True, backend="aot_eager")(scales)
    assert result.dtype == torch.bfloat16
    assert result[..., 0].tolist() == [[24] * n + [0] * (8 - n) for n in COUNTS]
    with pytest.raises(RuntimeError, match="no derivative"):
        step((scales[0].requires_grad_(), scales[1]))


def test_the_operations_of_groups_along_k_are_counted_once():
    a, b = torch.empty(4, 20, device="meta"), torch.empty(20, 8, device="meta")
    with FlopCounterMode(display=False) as counter:
        assert wt.grouped_matmul(a, b, ints("meta", ENDS)).shape == (3, 4, 8)
    assert counter.get_total_flops() == 2 * 4 * 20 * 8


@pytest.mark.parametrize(
    ("counts", "options", "error", "cause"),
    [
        (ints("cpu", [0, 9, 0]), {}, RuntimeError, "one over the rows"),
        (ints("cpu", [0, 1]), {}, ValueError, "one for each of the 2 `counts`"),
        (torch.tensor(COUNTS), {}, TypeError, "`counts` must hold Int32"),
        (COUNTS, {}, TypeError, "`counts` must be a torch tensor"),
        (ints("cpu", COUNTS), {"scales": (torch.ones(1),) * 2}, TypeError, "two ScaleModes"),
    ],
)
def test_a_recorded_masked_product_checks_its_operands(counts, options, error, cause):
    with pytest.raises(error, match=cause):
        wt.masked_matmul(*leaves("cpu", (3, 8, 8), (3, 8, 8)), counts, **options)
