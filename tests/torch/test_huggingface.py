"""Models of `transformers` on our attention, beside the same models on their eager one."""

import copy

import pytest
import torch

from warploom.torch import huggingface, register_attn_implementation


@pytest.fixture
def models(device):
    """Our model and the eager one, with a layer that sees all keys and one that sees four."""
    transformers = pytest.importorskip("transformers")
    register_attn_implementation()
    torch.manual_seed(0)
    config = transformers.Qwen3Config(
        vocab_size=32,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=64,
        use_sliding_window=True,
        sliding_window=4,
        max_window_layers=1,
        initializer_range=0.1,
    )
    ours, eager = (
        transformers.AutoModelForCausalLM.from_config(
            copy.deepcopy(config), attn_implementation=name, dtype=torch.float16
        ).to("cuda" if device.is_gpu else "cpu")
        for name in ("warploom", "eager")
    )
    eager.load_state_dict(ours.state_dict())
    return ours, eager


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"attention_mask": [[0, 0, 1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 1, 0, 0, 0]]},
        {"position_ids": [[0, 1, 2, 0, 1, 2, 3, 4], [0, 1, 2, 3, 4, 5, 6, 0]]},
    ],
    ids=["whole", "padded", "packed"],
)
def test_logits_and_gradients(models, given):
    tokens = torch.randint(32, (2, 8), device=models[0].device)
    given = {name: tokens.new_tensor(x) for name, x in given.items()}
    is_token, found = given.get("attention_mask", tokens >= 0).bool(), []
    for model in models:
        logits = model(tokens, use_cache=False, **given).logits[is_token]
        weight = model.model.layers[0].self_attn.k_proj.weight
        found.append((logits, *torch.autograd.grad(logits.square().mean(), weight)))
    torch.testing.assert_close(*found, rtol=0.01, atol=0.005)


def test_generation_with_a_cache(models):
    mask = torch.tensor([[0, 0, 0, 1, 1, 1], [1] * 6], device=models[0].device)
    tokens = torch.randint_like(mask, 32)
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    found = [x.generate(tokens, attention_mask=mask, **options).logits for x in models]
    torch.testing.assert_close(*found, rtol=0.01, atol=0.005)
    with pytest.raises(NotImplementedError, match="static cache"):
        models[0].generate(tokens, attention_mask=mask, cache_implementation="static", **options)


def test_a_layer_without_a_mask_gives_its_own_window_and_soft_cap(device):
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 1, 1, 5, 64, dtype=torch.float16).to(
        "cuda" if device.is_gpu else "cpu"
    )
    options = {"softcap": 0.5, "sliding_window": 3, "is_causal": True}
    found, _ = huggingface.attention_forward(torch.nn.Module(), q, k, v, None, **options)
    scores = 0.5 * torch.tanh(q.float() @ k.float().mT / 8 / 0.5)
    is_hidden = scores.new_ones(5, 5).tril().triu(-2) == 0
    want = scores.masked_fill(is_hidden, -torch.inf).softmax(-1) @ v.float()
    torch.testing.assert_close(found.float(), want.transpose(1, 2), rtol=0.002, atol=0.002)


def test_padding_is_packed_away_and_put_back():
    is_token = torch.tensor([[False, True, True], [True, False, False]])
    packing, x = huggingface.Packing.of_tokens(is_token), torch.arange(6).view(2, 3)
    assert packing.offsets.tolist() == [0, 2, 3]
    assert packing.packed(x).tolist() == [1, 2, 3, 0, 4, 5]
    assert torch.equal(packing.unpacked(packing.packed(x), x), x)


def test_a_mask_function_of_the_models_own_is_refused():
    def every_other_key(batch, head, query, key):
        return key % 2 == 0

    with pytest.raises(NotImplementedError, match="every_other_key"):
        huggingface.plan_mask(1, 4, 4, every_other_key)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"s_aux": torch.zeros(1)}, "sinks"),
        ({"dropout": 0.1}, "dropout"),
        ({"attention_mask": torch.ones(1, 1, 2, 2)}, "mask of the model's own"),
    ],
)
def test_what_is_not_supported_is_named(options, message):
    x = torch.zeros(1, 1, 2, 64)
    with pytest.raises(NotImplementedError, match=message):
        huggingface.attention_forward(
            torch.nn.Module(), x, x, x, **{"attention_mask": None} | options
        )
