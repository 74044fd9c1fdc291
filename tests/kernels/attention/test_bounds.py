"""Bounds never contradict a mask, and decide the usual ones."""

import itertools
from functools import cache

import numpy as np
import pytest
from attention_reference import inputs

from warploom import Int64
from warploom import operators as ops
from warploom.kernels.attention.bounds import LIMIT, Bounds, decide
from warploom.operators.fusion.activation import maximum, minimum, where

RANGES = [(-7, -3), (-2, 2), (0, 0), (3, 3), (4, 7), (6, 12)]


@cache
def program_of(mask):
    q, k, v = inputs((1, 2), (1, 2))
    return ops.AttentionArguments(q, k, v, q.copy(), mask=mask).problem().kind.functions.mask


def decided(mask, query, key):
    program = program_of(mask)
    given = {"query": query, "key": key}
    return tuple(map(bool, decide(program, lambda node: Bounds(*map(Int64, given[node.name])))))


@pytest.mark.parametrize(
    ("mask", "decides_all"),
    [
        (lambda query, key: key <= query, True),
        (lambda query, key: query - key > 2, True),
        (lambda query, key: query == key, True),
        (lambda query, key: query // 4 != key // 4, True),
        (lambda query, key: abs(-query + key) < 3, True),
        (lambda query, key: maximum(query >= 4, key * -2 < -7), True),
        (lambda query, key: (key % 8 < 4) * (minimum(query, 1) * key > -4), False),
        (lambda query, key: ~(query < 0) & ((key < 3) | (query > 5)) & True, True),
        (lambda query, key: where(query > 0, key, query - 1), False),
        (lambda query, key: (key * 0.5 < 2) * (query < 3), False),
    ],
)
def test_a_decision_is_true(mask, decides_all):
    decisions = set()
    for query, key in itertools.product(RANGES, RANGES):
        values = np.asarray(mask(*np.mgrid[query[0] : query[1] + 1, key[0] : key[1] + 1])) != 0
        truth, decision = (values.all(), not values.any()), decided(mask, query, key)
        assert decision == truth or (decision == (False, False) and not decides_all)
        decisions.add(decision)
    assert len(decisions) > 1


def test_nothing_is_decided_from_a_value_that_may_have_been_rounded():
    assert decided(lambda query, key: query == key, (LIMIT,) * 2, (LIMIT,) * 2) == (False, False)
    assert decided(lambda query, key: query * key > 0, (4097,) * 2, (4097,) * 2) == (False, False)
