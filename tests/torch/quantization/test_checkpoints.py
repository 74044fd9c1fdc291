"""Layers of other makers load with their exact values."""

from functools import partial

import pytest
import torch
from packed_checkpoints import awq, compressed, compressed_config, drawn, gptq

import warploom.torch as wt

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])
GPTQ = [partial(gptq, maker=maker) for maker in ("v1", "v1 by words", "v2")]
load = wt.QuantizedTensor.from_state_dict


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def assert_exact(weight, expected):
    assert torch.equal(weight.dequantize(torch.float32), expected.float())
    for dtype in (torch.bfloat16, torch.float16):
        assert torch.equal(weight.to(dtype).dequantize(), expected.float().to(dtype))


@pytest.mark.parametrize("pack", [*GPTQ, compressed])
@pytest.mark.parametrize("bits", [4, 8])
def test_integers_in_any_groups_and_order(pack, bits):
    for columns, size in [(128, 32), (160, 64), (384, 192), (72, 72)]:
        for is_symmetric, is_reordered in [(True, False), (False, False), (False, True)]:
            layer = drawn(bits, 24, columns, size, is_symmetric, is_reordered)
            weight = load(*pack(layer))
            assert_exact(weight, layer.values())
            assert ("zero_point" in weight.state_dict()) != is_symmetric
            assert (weight.format, weight.dtype) == (f"int{bits}", torch.float16)


def test_awq():
    layer = drawn(4, 24, 128, 32)
    assert_exact(load(*awq(layer)), layer.values())


def test_gptq_without_an_index_and_with_settings_for_each_layer():
    layer = drawn(8, 16, 128, 64)
    tensors, config = gptq(layer)
    del tensors["g_idx"]
    assert_exact(load(tensors, config), layer.values())
    config |= {"bits": 4, "group_size": 128, "dynamic": {"+:.*": {"bits": 8, "group_size": 64}}}
    assert_exact(load(tensors, config), layer.values())


def test_compressed_rows_that_fill_no_word():
    layer = drawn(4, 5, 35, 35)
    assert_exact(load(*compressed(layer)), layer.values())


@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn])
@pytest.mark.parametrize("block", [(40, 160), (1, 160), (1, 32), (32, 64)])
def test_compressed_bytes_by_tensor_channel_group_and_block(dtype, block):
    codes = (torch.randn(40, 160) * 30).to(dtype)
    scale = torch.rand(-(-40 // block[0]), -(-160 // block[1]))
    spread = scale.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)[:40, :160]
    tensors = {"weight": codes, "weight_scale": scale.view(1) if scale.numel() == 1 else scale}
    config = compressed_config("naive-quantized", block_structure=block if block[0] == 32 else None)
    assert_exact(load(tensors, config), codes.float() * spread)
    if dtype == torch.int8:
        tensors["weight_zero_point"] = torch.full_like(tensors["weight_scale"], -3, dtype=dtype)
        assert_exact(load(tensors, config), (codes.float() + 3) * spread)


def test_mxfp4():
    fields, scales = torch.randint(16, (3, 5, 2, 32)), torch.randint(120, 130, (3, 5, 2)).byte()
    blocks = (fields[..., 0::2] + 16 * fields[..., 1::2]).byte()
    expected = torch.ldexp(E2M1[fields], scales[..., None].int() - 127).flatten(2)
    tensors = {"w.blocks": blocks, "w.scales": scales}
    assert_exact(load(tensors, {"quant_method": "mxfp4"}, prefix="w."), expected)
    tensors = {"weight_packed": blocks[0].flatten(1), "weight_scale": scales[0]}
    assert_exact(load(tensors, compressed_config("mxfp4-pack-quantized")), expected[0])


@pytest.mark.parametrize(
    ("pack", "changes", "settings", "message"),
    [
        (gptq, {}, {"bits": 3}, "`bits` must be 4 or 8, not 3"),
        (gptq, {}, {"bits": 8}, r"`p.qzeros` must have shape \(2, 4\)"),
        (gptq, {}, {"checkpoint_format": "marlin"}, "not 'marlin'"),
        (gptq, {}, {"quant_method": "hqq"}, "`quant_method` must be"),
        (gptq, {"scales": None}, {}, "`p.scales` is missing"),
        (gptq, {"scales": torch.full((2, 16), torch.nan)}, {}, "`p.scales` holds an infinity"),
        (gptq, {"g_idx": None}, {"desc_act": True}, "`p.g_idx` is missing"),
        (gptq, {"g_idx": None}, {"group_size": 128}, "`p.scales` has 2 groups"),
        (gptq, {"g_idx": torch.arange(64) // 20}, {}, "`p.g_idx` must divide the columns evenly"),
        (awq, {}, {"version": "gemv"}, "not 'gemv'"),
        (awq, {"qweight": torch.ones(64, 2)}, {}, "`p.qweight` must hold torch.int32"),
        (compressed, {"weight_zero_point": None}, {}, "`p.weight_zero_point` is missing"),
        (compressed, {"weight_shape": torch.tensor([16, 32])}, {}, "`p.weight_packed` has shape"),
        (compressed, {"weight_global_scale": torch.ones(1)}, {}, "NVFP4"),
        (compressed, {}, {"transform_config": {"config_groups": {}}}, "rotations"),
        (compressed, {}, {"sparsity_config": {"format": "sparse-bitmask"}}, "sparse-bitmask"),
        (lambda _: awq(drawn(4, 16, 64, 16)), {}, {}, "not a multiple of 32"),
    ],
)
def test_refusals(pack, changes, settings, message):
    tensors, config = pack(drawn(4, 16, 64, 32))
    tensors = {f"p.{name}": x for name, x in (tensors | changes).items() if x is not None}
    with pytest.raises(ValueError, match=message):
        load(tensors, config | settings, prefix="p.")
