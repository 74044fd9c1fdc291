"""Recorded results of the algebra. The stride of a mode of extent 1 is free."""

import json
from pathlib import Path

import pytest

from warploom import layout as cute

CASES = [
    json.loads(line) for line in Path(__file__).with_name("cases.jsonl").read_text().splitlines()
]


def decode(x):
    if isinstance(x, dict):
        return cute.make_layout(x["shape"], stride=x["stride"])
    return [decode(item) for item in x] if isinstance(x, list) else x


def without_free_strides(layout):
    stride = cute.transform_leaf(lambda s, d: 0 if s == 1 else d, layout.shape, layout.stride)
    return cute.make_layout(layout.shape, stride=stride)


@pytest.mark.parametrize("operation", sorted({case["op"] for case in CASES}))
def test_recorded_results(operation):
    for case in CASES:
        if case["op"] == operation:
            result = getattr(cute, operation)(*decode(case["args"]))
            expected = decode(case["result"])
            assert without_free_strides(result) == without_free_strides(expected), case
