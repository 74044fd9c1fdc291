from dataclasses import replace

import pytest

from warploom import ir
from warploom.hw.tensor_map import DataType, Interleave, OobFill, SwizzleMode, TensorMap
from warploom.isa.tensor_map import EncodeTensorMap

TILED = TensorMap(DataType.BFLOAT16, 1 << 40, (1 << 32, 9), (1 << 39,), (64, 256), (1, 8))
IM2COL = TensorMap(
    DataType.UINT8, 256, (32, 5, 6, 2), (32, 160, 960), (32, 1024), (1, 2, 2, 1),
    lower_corner=(-128, 0), upper_corner=(127, -1),
)  # fmt: skip


@pytest.mark.parametrize("tensor_map", [TILED, IM2COL])
def test_a_map_survives_its_128_bytes(tensor_map):
    encoded = tensor_map.to_bytes()
    assert len(encoded) == 128
    assert {TensorMap.from_bytes(encoded)} == {tensor_map}


@pytest.mark.parametrize(
    ("tensor_map", "change", "rule"),
    [
        (TILED, {"address": 8}, "address"),
        (TILED, {"dims": (0, 9)}, "each dimension"),
        (TILED, {"dims": (1,) * 6}, "rank"),
        (TILED, {"strides": (24,)}, "multiple of 16"),
        (TILED, {"strides": (1 << 40,)}, r"2\^40"),
        (TILED, {"box": (64, 257)}, "1 to 256"),
        (TILED, {"box": (4, 1)}, "inner side must be a multiple"),
        (TILED, {"swizzle": SwizzleMode.BYTES_64}, "swizzle's 64 bytes"),
        (TILED, {"element_strides": (1, 9)}, "1 to 8"),
        (TILED, {"interleave": Interleave.BYTES_16}, "from 3 to 5"),
        (IM2COL, {"oob_fill": OobFill.NAN}, "only floats"),
        (IM2COL, {"box": (32, 1025)}, "1024 pixels"),
        (IM2COL, {"lower_corner": (-129, 0)}, "-128 to 127"),
        (IM2COL, {"lower_corner": (0, 5)}, "empty"),
    ],
)
def test_each_broken_rule_is_named(tensor_map, change, rule):
    with pytest.raises(ValueError, match=rule):
        replace(tensor_map, **change).validate()


def test_what_is_static_is_checked_while_tracing():
    with pytest.raises(ValueError, match="1 to 256"):
        EncodeTensorMap(DataType.of(ir.F32), 2, (4, 512))
