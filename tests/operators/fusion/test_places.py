"""Indices, dropout and log-sum-exp: the same on every kernel, and in a program with no product."""

import numpy as np
import pytest
import torch
from epilogue_kernels import on_kernels
from products import integers, without_hopper

import warploom
from warploom.operators import EpilogueArguments
from warploom.operators.auxiliary.elementwise import evaluate
from warploom.operators.fusion.activation import (
    column_index,
    dropout,
    logaddexp,
    logsumexp,
    row_index,
    sum,
    swiglu,
    where,
)
from warploom.operators.fusion.expression import parameter, term_of
from warploom.operators.fusion.traced import from_terms

SEED = -0x123456789ABCDEF


@on_kernels()
@pytest.mark.sampled(1)
def test_indices_and_dropout(run):
    def epilogue(accum, seed):
        places = row_index(accum) * 100 + column_index(accum) % 7 + column_index(accum) // 3
        return dropout(accum + places + 200, 0.5, seed)

    run(epilogue, (2, 19, 24), seed=SEED)


def test_dropout_before_a_gate_with_its_operands_in_tensors(run):
    def epilogue(accum, p, seed):
        return swiglu(dropout(accum + column_index(accum) / 8, p, seed + 1))

    run(epilogue, (9, 22), tolerance=1e-5, p=np.array(0.3, np.float32), seed=np.array(SEED))


def test_a_program_with_no_product_drops_the_same_elements(device):
    x, out = np.ones((2, 5, 24), np.float32), device.put(np.zeros((2, 5, 24), np.float32))
    dropped = dropout(parameter("x"), parameter("p"), parameter("seed"))
    program = from_terms(("x", "p", "seed"), {"y": term_of(dropped)})
    for p in (0.0, 0.75, 1.0):
        evaluate(program, x.shape, {"x": device.put(x), "p": p, "seed": 5, "y": out})
        np.testing.assert_array_equal(device.get(out), dropout(x, p, 5))


def test_rows_are_counted_through_the_groups(device):
    a, b, ends = integers((9, 8)), integers((2, 8, 8)), np.array([4, 9], np.int32)
    with without_hopper():
        found = warploom.grouped_matmul(
            *map(device.put, (a, b, ends)), epilogue=lambda accum: row_index(accum)
        )
    np.testing.assert_array_equal(device.get(found)[:, 0].astype(int), range(9))


def test_seeds_of_any_size_share_a_kernel():
    def epilogue(accum, seed):
        return dropout(accum, 0.1, seed)

    result = np.zeros((2, 2), np.float32)
    plans = {EpilogueArguments(epilogue, seed=x, D=result).bind(result).plan for x in (1, SEED)}
    assert len(plans) == 1


def test_neighbouring_elements_and_seeds_are_independent():
    ones = np.ones((256, 512))
    first, second = ((dropout(ones, 0.25, seed) - 1) * 3**0.5 for seed in (0, 1))
    shifted = [np.roll(first, lag, mode) for lag in (1, 2, 3, 8, 13, 64) for mode in (0, 1)]
    for other in (ones, second, *shifted):
        assert abs((first * other).mean()) < 4 / ones.size**0.5
    assert torch.equal(
        dropout(torch.ones(3, 5), 0.5, 7), torch.tensor(dropout(ones[:3, :5], 0.5, 7)).float()
    )


@pytest.mark.parametrize(
    ("function", "seed", "error", "message"),
    [
        (lambda accum, seed: dropout(accum, 0.5, seed), 0.5, TypeError, "must be an integer"),
        (lambda accum, seed: dropout(accum, 0.5, seed), 2**63, TypeError, "fits an int64"),
        (lambda accum, seed: torch.nn.functional.dropout(accum), 1, TypeError, "needs an integer"),
        (lambda accum, seed: dropout(accum, 2, seed), 1, ValueError, "a probability"),
        (lambda accum, seed: dropout(accum, 0.5, 2**60), 1, ValueError, "only 53 bits"),
        (lambda accum, seed: accum % 2, 1, TypeError, "divide only integers"),
        (lambda accum, seed: row_index(accum) // seed, 1, TypeError, "constant and positive"),
    ],
)
def test_refusals(function, seed, error, message):
    result = np.zeros((2, 2), np.float32)
    with pytest.raises(error, match=message):
        EpilogueArguments(function, seed=seed, D=result).bind(result)


@on_kernels("sm80", "sm90", "split_k", "sm100")
@pytest.mark.sampled(1)
def test_the_forward_pass_of_a_cross_entropy(run):
    def epilogue(accum, target, mask):
        logits = accum * 50 + mask
        picked = where(column_index(logits) == target, logits, 0)
        return {"lse": logsumexp(logits, dim=-1), "picked": sum(picked, dim=-1)}

    mask = np.array([0, -np.inf, np.inf, np.nan, -1e30, 1e4, *[0] * 13], np.float32)[:, None]
    with np.errstate(invalid="ignore"):
        run(epilogue, (19, 72), tolerance=1e-6, target=np.arange(19)[:, None] * 5 - 3, mask=mask)


def test_log_sum_exp_over_rows_halves_and_all(run):
    def epilogue(accum):
        halves = logaddexp(
            *np.split(accum, 2, -1) if type(accum) is np.ndarray else accum.chunk(2, -1)
        )
        totals = {"rows": logsumexp(accum, -1), "columns": logsumexp(accum, 0) * 2}
        return {"D": halves, "all": logsumexp(row_index(halves) + column_index(halves)), **totals}

    run(epilogue, (21, 22), tolerance=1e-6)
