"""The text of an epilogue, which exported programs store."""

import pytest
from random_epilogues import random_epilogue

from warploom.operators.fusion.serialisation import from_text, to_text
from warploom.operators.fusion.tracing import trace

VERSION_1 = (
    '{"version":1,"inputs":["bias"],"operands":[["bias","tensor"]],"nodes":[["input","accum",0],'
    '["input","bias",null],["add",0,1],["relu",2],["constant","0x1.8000000000000p+1",null],'
    '["mul",3,4]],"result":5}'
)


def test_version_1_opens():
    traced, _ = trace("def f(accum, bias): return relu(accum.chunk(2, -1)[0] + bias) * 3")
    saved = from_text(VERSION_1)
    assert saved == (traced, (("bias", "tensor"),)) and saved.traced.terms == traced.terms


def test_random_epilogues_come_back_with_their_kinks():
    for seed in range(50):
        traced, _ = trace(random_epilogue(seed, (4, 4))[0])
        assert from_text(to_text(traced, ())).traced.terms == traced.terms


def test_other_outputs_come_back():
    traced, _ = trace("""
        def f(accum, n):
            both = cat([accum, -accum], -1)
            return {"both": both, "mean": sum(both, dim=-1, keepdim=True) / n, "top": max(accum)}
    """)
    found = from_text(to_text(traced, ())).traced
    assert found == traced and found.terms == traced.terms


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":1', '"version":3', "has version 3"),
        ('["relu",2]', '["relu",4]', "relu of .* is not a node"),
        ('["relu",2]', '["eval",2]', "eval of .* is not a node"),
        ('"input","bias"', '"input","other"', "is not a node"),
        ("}", "", "can't be read"),
    ],
)
def test_damaged_or_later_text_is_refused(old, new, message):
    with pytest.raises(ValueError, match=message):
        from_text(VERSION_1.replace(old, new))
