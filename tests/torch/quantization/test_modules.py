"""Converting a module, saving it, and loading checkpoints into one."""

import copy
import pickle

import pytest
import torch
from packed_checkpoints import awq, compressed, drawn, gptq
from safetensors.torch import load, save
from torch import nn

import warploom.torch as wt


def model(dtype=torch.bfloat16):
    """Its head is tied to its embedding, and two of its layers to each other."""
    layers = {"embed": nn.Embedding(8, 64), "up": nn.Linear(64, 40), "norm": nn.LayerNorm(40)}
    layers |= {name: nn.Linear(40, 64, bias=False) for name in ("down", "again")}
    found = nn.ModuleDict(layers | {"head": nn.Linear(64, 8, bias=False)}).to(dtype)
    found.head.weight, found.again.weight = found.embed.weight, found.down.weight
    return found


def converted():
    found = model()
    wt.quantize_linears(found, "int4", group_size=32, zero_point=True)
    return found


def stored(module):
    return load(save({k: x for k, x in module.state_dict().items() if k != "head.weight"}))


def assert_same(one, other):
    pairs = zip(*[x.named_parameters() for x in (one, other)], strict=True)
    for (name, x), (other_name, y) in pairs:
        assert name == other_name and type(x) is type(y) and torch.equal(x, y)


def test_ties_biases_and_filters():
    layers = model()
    bias = layers.up.bias
    assert wt.quantize_linears(layers, "int8", filter=lambda name, _: name != "again") == [
        "up.weight"
    ]
    assert wt.quantize_linears(layers, "int4", group_size=32) == ["down.weight", "again.weight"]
    assert layers.head.weight is layers.embed.weight and layers.again.weight is layers.down.weight
    assert layers.up.bias is bias and layers.up.weight.format == "int8"
    assert not layers.down.weight.requires_grad and bias.requires_grad
    assert wt.quantize_linears(nn.Linear(8, 8), "fp8") == ["weight"]


def test_an_error_converts_nothing():
    layers = model()
    layers.down.weight.data[0, 0] = torch.inf
    with pytest.raises(ValueError, match=r"`down\.weight`: .* infinity"):
        wt.quantize_linears(layers, "int4")
    assert type(layers.up.weight) is nn.Parameter
    with pytest.raises(ValueError, match="32, 64 or 128"):
        wt.quantize_linears(nn.ReLU(), "int4", group_size=7)
    nn.utils.parametrizations.weight_norm(layers.up)
    with pytest.raises(ValueError, match=r"`up\.weight` is not a parameter"):
        wt.quantize_linears(layers, "int4")


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_moves_and_keeps_its_ties_and_its_stored_form(place, copied):
    layers = converted()
    other = copied(layers).to(place).half().cpu()
    assert other.again.weight is other.down.weight and other.up.weight.dtype == torch.float16
    assert torch.equal(stored(other)["up.weight.scale"], stored(layers)["up.weight.scale"])
    assert torch.equal(other.double().up.weight, layers.up.weight.half().dequantize().double())


def test_the_state_dict_survives_safetensors():
    source, target = converted(), converted()
    address = target.up.weight._codes.data_ptr()  # A CUDA graph would go on reading it.
    target.load_state_dict(stored(source) | {"head.weight": source.head.weight})
    assert_same(target, source)
    assert target.up.weight._codes.data_ptr() == address
    for device in ("cpu", "meta"):
        with torch.device(device):
            fresh = model()
        assert len(wt.load_quantized(fresh, stored(source))) == 3
        assert_same(fresh, source)
        assert stored(fresh).keys() == stored(source).keys()


def test_load_state_dict_names_damage():
    layers = converted()
    tensors = layers.state_dict()
    del tensors["up.weight.scale"]
    with pytest.raises(RuntimeError, match=r"`up\.weight\.scale` is missing"):
        layers.load_state_dict(tensors)
    with pytest.raises(RuntimeError, match="would write to a quantised weight"):
        layers.load_state_dict(model().state_dict())


def checkpoint(pack):
    layer, tensors = drawn(4, 40, 64, 32), model(torch.float16).state_dict()
    own, config = pack(layer)
    del tensors["up.weight"], tensors["head.weight"]
    return layer, tensors | {f"up.{name}": x for name, x in own.items()}, config


@pytest.mark.parametrize("pack", [gptq, awq, compressed])
def test_a_checkpoint_of_fp16_loads_into_a_module_of_bf16(pack):
    (layer, tensors, config), layers = checkpoint(pack), model()
    tensors |= {"up.input_scale": torch.ones(1)} if pack is compressed else {}
    assert wt.load_quantized(layers, tensors, config) == ["up.weight"]
    assert torch.equal(layers.up.weight.dequantize(), layer.values().float().bfloat16())
    assert torch.equal(layers.head.weight, tensors["embed.weight"].bfloat16())
    assert torch.equal(layers.up.bias, tensors["up.bias"].bfloat16())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"norm.bias": None}, r"lacks `norm\.bias`"),
        ({"extra": torch.ones(1)}, "the module lacks: `extra`"),
        ({"norm.bias": torch.ones(3)}, r"`norm\.bias` must have shape \(40,\)"),
        ({"up.qzeros": None}, r"`up\.qzeros` is missing"),
        ({"up.qweight": None}, "no `qweight`"),
        ({"down.weight": torch.ones(64, 40).char()}, "no scales for it"),
    ],
)
def test_an_error_loads_nothing(changes, message):
    (_, tensors, config), layers = checkpoint(gptq), model()
    before = copy.deepcopy(layers)
    tensors = {name: x for name, x in (tensors | changes).items() if x is not None}
    with pytest.raises(ValueError, match=message):
        wt.load_quantized(layers, tensors, config)
    assert_same(layers, before)


def test_a_bias_that_the_layer_lacks_must_be_zero():
    tensors, config = gptq(drawn(4, 8, 32, 32))
    layer = nn.Linear(32, 8, bias=False)
    with pytest.raises(ValueError, match="`bias` is not zero"):
        wt.load_quantized(layer, tensors | {"bias": torch.ones(8)}, config)
    assert wt.load_quantized(layer, tensors | {"bias": torch.zeros(8)}, config) == ["weight"]


@pytest.mark.parametrize("joint", ["_", "."])
def test_experts_in_both_spellings_of_gpt_oss(joint):
    source, target = [nn.ParameterDict({"w": torch.randn(2, 32, 32)}) for _ in range(2)]
    assert wt.quantize_parameters(source, ["w"], "mxfp4") == ["w"]
    own = source.state_dict()
    tensors = {f"w{joint}blocks": own["w.codes"][:, :, None], f"w{joint}scales": own["w.scale"]}
    wt.load_quantized(target, tensors, {"quant_method": "mxfp4"})
    assert torch.equal(target.w, source.w.mT if joint == "_" else source.w)


def test_a_language_model_gives_the_logits_of_its_dequantised_weights(place):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 64, "intermediate_size": 80, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=32, num_hidden_layers=1, initializer_range=0.1, tie_word_embeddings=True, **sizes
    )
    llama = transformers.LlamaForCausalLM(config).bfloat16().eval()
    wide, tokens = copy.deepcopy(llama).double(), torch.arange(6)[None]
    names = wt.quantize_linears(llama, "int4", group_size=32)
    assert len(names) == 7 and "lm_head.weight" not in names
    wide.load_state_dict({name: llama.get_parameter(name).double() for name in names}, strict=False)
    llama.to(place)
    with torch.inference_mode():
        found, expected = llama(tokens.to(place)).logits.cpu(), wide(tokens).logits
    assert (found - expected).norm() < 1.5e-2 * expected.norm()
