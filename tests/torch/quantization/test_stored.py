"""The stored form of a weight."""

import json
from pathlib import Path

import pytest
import torch
from packed_checkpoints import drawn, gptq
from safetensors.torch import load_file

import warploom.torch as wt

SAMPLE = Path(__file__).parents[2] / "data" / "quantized-v1.safetensors"
load = wt.QuantizedTensor.from_state_dict


def header(tensor):
    return json.loads(bytes(tensor.tolist()))


@pytest.mark.parametrize("name", ["int4", "int8", "fp8", "mxfp4", "reordered", "transposed"])
def test_version_1_opens_and_is_written_the_same(name):
    tensors = load_file(SAMPLE)
    weight = load(tensors, prefix=f"{name}.")
    assert torch.equal(weight.dequantize(torch.float32), tensors[f"values of {name}"])
    for key, x in weight.state_dict(f"{name}.").items():
        assert torch.equal(x, tensors[key]) and x.is_contiguous()


def test_the_layout_is_the_documented_one():
    weight = torch.tensor([[1, -2, 7, -8, 3]], dtype=torch.float16)
    tensors = wt.quantize(weight, "int4").state_dict()
    assert tensors["codes"].tolist() == [[0xE1, 0x87, 0x03]] and tensors["scale"].tolist() == [[1]]
    assert header(tensors["quantization"])["shape"] == [1, 5]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("quantization", {"version": 2, "format": "int2"}, "has version 2, .* up to 1"),
        ("quantization", {"format": "int2"}, "is damaged.*'int2'"),
        ("quantization", {"shape": [8, -1]}, "is damaged.*shape"),
        ("quantization", {"tensors": None}, "is damaged"),
        ("quantization", lambda x: x[:-3], "is damaged"),
        ("codes", lambda x: x[:, 1:], r"must have shape \(8, 32\)"),
        ("scale", lambda x: x.bfloat16(), "must hold torch.float16"),
        ("scale", lambda x: x / 0, "holds an infinity"),
        ("zero_point", lambda x: None, "is missing"),
        ("zero_point", lambda x: x + 16, "holds a value of more than four bits"),
        ("order", lambda x: x // 2, "is not a permutation"),
    ],
)
def test_damage_is_named(name, damage, message):
    tensors = load(*gptq(drawn(4, 8, 64, 32, is_reordered=True))).state_dict("w.")
    key = f"w.{name}"
    if isinstance(damage, dict):
        text = json.dumps(header(tensors[key]) | damage)
        tensors[key] = torch.tensor(list(text.encode()), dtype=torch.uint8)
    else:
        tensors[key] = damage(tensors[key])
    with pytest.raises(ValueError, match=f"`{key}` {message}"):
        load(tensors, prefix="w.")
