"""Score and mask functions, and the lists of blocks that masks leave."""

import numpy as np
import pytest
from attention_reference import BF16, assert_close, attend, inputs, run

import warploom
from warploom.kernels.attention.config import ForwardConfig
from warploom.operators.fusion.activation import row_index, tanh, where

NARROW = ForwardConfig(1, 16, 64, is_dynamic=True)


def capped_alibi(score, query, key, slopes, cap, bias):
    return cap * tanh(score / cap) + slopes * (key - query) + bias


def same_document(of_query, of_key):
    return of_query == of_key


def test_a_score_function_with_a_float_and_tensors(device):
    q, k, v = inputs((1, 40), (1, 50), heads=(2, 1), dtype=np.float16)
    slopes, places = np.float32([0.01, 0.1]).reshape(2, 1, 1), np.ogrid[:40, :50]
    bias = np.random.default_rng(0).standard_normal((40, 50)).astype(np.float16)  # Read in pairs.
    for cap in (2.0, 5.0):
        given = {"score": capped_alibi, "slopes": slopes, "cap": cap, "bias": bias}
        out, lse = run(device, q, k, v, NARROW, causal=True, **given)
        change = lambda x, cap=cap: capped_alibi(x, *places, slopes, cap, bias)  # noqa: E731
        assert_close((out[0], lse[0]), attend(q[0], k[0], v[0], change=change, causal=True))


def test_hidden_blocks_are_not_read(device):
    q, k, v = inputs((2, 20), (2, 101))
    of_query, of_key = np.zeros((2, 1, 20, 1), np.int64), np.zeros((2, 1, 1, 101), np.int32)
    of_key[0, ..., 16:32] = 1  # A hidden block between whole ones, and two that are not whole.
    of_key[0, ..., 70:99] = 2
    of_key[0, ..., 48:64] = [-1, 1] * 8  # Bounds can't tell that this one is hidden.
    of_query[1] = 7  # These queries see nothing.
    poisoned = v.copy()
    poisoned[0, 16:32] = poisoned[0, 48:64] = poisoned[1] = np.nan
    given = {"mask": same_document, "of_query": of_query, "of_key": of_key}
    results = run(device, q, k, poisoned, NARROW, **given)
    for at, own in enumerate(zip(*results)):
        change = lambda x, at=at: np.where(of_query[at] == of_key[at], x, -np.inf)  # noqa: E731
        assert_close(own, attend(q[at], k[at], v[at], change=change))


def test_packed_sequences_index_operands_by_their_rows(device):
    def score(x, bias, batch):
        return where(bias > 1, -1e30, x + bias * batch)

    def mask(head, query, key, allowed):
        return (allowed != 0) & ~((query + key) % 3 == head) | (key == 1)

    q, k, v = inputs((85,), (60,), heads=(2, 2), dtype=np.float16)
    ends = np.int32([0, 70, 70, 85]), np.int32([0, 10, 13, 60])
    random = np.random.default_rng(0)
    bias, allowed = random.standard_normal((85, 60)).astype(BF16), random.random(60) < 0.8
    bias[:, 45:] = 2  # All of a first step's scores are huge.
    given = {"score": score, "mask": mask, "bias": bias, "allowed": allowed}
    out, lse = run(device, q, k, v, NARROW, q_offsets=ends[0], k_offsets=ends[1], **given)
    for at in (0, 2):
        own, keys = (slice(*each[at : at + 2]) for each in ends)

        def change(x, at=at, own=own, keys=keys):
            seen = mask(*np.indices(x.shape), allowed[keys])
            return np.where(seen, score(x, bias[own, keys].astype(float), at), -np.inf)

        assert_close((out[own], lse[:, own]), attend(q[own], k[keys], v[keys], change=change))


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"is_causal": True}, TypeError, "no argument `is_causal`"),
        ({"mask": np.ones((3, 5), bool)}, TypeError, "`mask` must be a function"),
        ({"mask": same_document}, TypeError, "`of_query` is neither an operand"),
        ({"mask": lambda key: key & 1}, TypeError, "take only comparisons"),
        ({"score": lambda x, scale=2.0: x * scale}, TypeError, "`scale` is an argument of"),
        ({"score": lambda x: None}, TypeError, "must return one value"),
        ({"score": lambda x: x - x.sum(-1)}, ValueError, "one score at a time"),
        ({"score": lambda x: x + row_index(x)}, ValueError, "name a parameter `query`"),
        ({"score": lambda x, b: x + b, "b": np.ones(3)}, ValueError, r"\(1, 1, 3, 5\)"),
    ],
)
def test_what_a_function_cannot_do_is_named(simulator, given, error, message):
    with pytest.raises(error, match=message):
        warploom.attention(*inputs((1, 3), (1, 5)), **given)
