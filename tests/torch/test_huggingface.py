"""Models of `transformers` on our attention, beside the same models on their eager one."""

import copy

import pytest
import torch

from warploom.torch import huggingface, register_attn_implementation

transformers = pytest.importorskip("transformers")

SIZES = {"vocab_size": 32, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64, "sliding_window": 4}
SIZES |= {"initializer_range": 0.1, "pad_token_id": 0, "bos_token_id": None, "eos_token_id": None}
# Each has a layer that sees all keys and one that sees four, but Mistral only the second kind.
FAMILIES = {
    "gemma2": {"attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 16},
    "mistral": {},
    "gpt_oss": {
        "num_local_experts": 2,
        "num_experts_per_tok": 2,
        "experts_implementation": "eager",
    },
}
PADDING = [[0, 0, 1, 1, 1, 1, 1, 1] + [1] * 12, [1, 1, 1, 0, 1, 1, 1, 1] + [0] * 12]
PACKED = [[0, 1, 2, *range(17)], [*range(19), 0]]


def pair(place, config, auto="AutoModelForCausalLM"):
    register_attn_implementation()
    ours, eager = (
        getattr(transformers, auto)
        .from_config(copy.deepcopy(config), attn_implementation=name, dtype=torch.float16)
        .to(place)
        .eval()
        for name in ("warploom", "eager")
    )
    eager.load_state_dict(ours.state_dict())
    return ours, eager.float()


def models(place, family):
    return pair(place, transformers.AutoConfig.for_model(family, **SIZES, **FAMILIES[family]))


def assert_same_step(both, is_token, *args, **given):
    found = []
    for model in both:
        logits = model(*args, use_cache=False, **given).logits[is_token].float()
        weights = [x for x in model.parameters() if x.requires_grad]
        found.append((logits, *torch.autograd.grad(logits.square().sum(), weights)))
    for x, y in zip(*found, strict=True):
        torch.testing.assert_close(
            x.float(), y, rtol=0.02, atol=0.02 * float(y.detach().abs().max())
        )


@pytest.mark.parametrize(
    ("family", "given", "is_compiled"),
    [
        ("gemma2", {}, False),
        ("gemma2", {"attention_mask": PADDING}, False),
        ("gemma2", {"position_ids": PACKED}, False),
        ("gpt_oss", {"attention_mask": PADDING}, False),
        ("mistral", {"position_ids": PACKED}, True),
        pytest.param("gemma2", {"attention_mask": PADDING}, True, marks=pytest.mark.gpu),
    ],
)
def test_logits_and_gradients(attending, family, given, is_compiled):
    ours, eager = models(attending, family)
    tokens = torch.randint(1, 32, (2, 20), device=attending)
    given = {name: tokens.new_tensor(x) for name, x in given.items()}
    if is_compiled:
        ours = torch.compile(ours, backend="eager", fullgraph=True)
    assert_same_step((ours, eager), given.get("attention_mask", tokens).bool(), tokens, **given)


def test_an_encoder_and_a_decoder_learn_their_position_bias(attending):
    config = transformers.T5Config(
        vocab_size=32, d_model=32, d_kv=32, d_ff=32, num_layers=1, num_heads=2
    )
    both, mask = (
        pair(attending, config, "AutoModelForSeq2SeqLM"),
        torch.tensor(PADDING).to(attending),
    )
    tokens = torch.randint_like(mask, 1, 32)
    assert_same_step(both, ..., tokens, attention_mask=mask, decoder_input_ids=tokens[:, :5])


@pytest.mark.parametrize("family", ["gemma2", "mistral"])
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generation(attending, family, cache):
    mask = torch.tensor([[0, 1, 1], [1, 1, 1]], device=attending)
    tokens = torch.randint_like(mask, 1, 32)
    options = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
    options |= {"attention_mask": mask, "cache_implementation": cache, "disable_compile": True}
    found = [x.generate(tokens, **options).logits for x in models(attending, family)]
    torch.testing.assert_close(*found, rtol=0.01, atol=0.01)


@pytest.mark.gpu
def test_generation_in_a_compiled_cuda_graph():
    ours, eager = models("cuda", "gemma2")
    mask = torch.tensor([[0, 1, 1], [1, 1, 1]], device="cuda")
    options = {"max_new_tokens": 6, "output_logits": True, "return_dict_in_generate": True}
    options |= {"inputs": torch.randint_like(mask, 1, 32), "attention_mask": mask}
    whole = transformers.CompileConfig(fullgraph=True)
    found = ours.generate(cache_implementation="static", compile_config=whole, **options)
    torch.testing.assert_close(found.logits, eager.generate(**options).logits, rtol=0.01, atol=0.01)


def layer(q, mask=None, **options):
    return huggingface.attention_forward(torch.nn.Module(), q, q, q, mask, **options)[0]


def by_torch(q, is_seen):
    scores = (q.float() @ q.float().mT / 8).masked_fill(~is_seen.to(q.device), -torch.inf)
    return (scores.softmax(-1) @ q.float()).transpose(1, 2).to(q.dtype)


def test_a_model_that_computes_with_its_mask_is_refused():
    with pytest.raises(NotImplementedError, match="computes with its mask itself"):
        torch.zeros(1) + huggingface.MaskPlan((None, 0))


def test_a_layer_without_a_mask_gives_its_own_window_and_sequences(attending):
    q, ids = torch.randn(1, 1, 6, 64).to(attending, torch.float16) / 3, torch.arange(6) // 4
    ends = dict.fromkeys(("cu_seq_lens_q", "cu_seq_lens_k"), torch.tensor([0, 4, 6]).to(attending))
    want = by_torch(q, (ids[:, None] == ids).tril().triu(-2))
    torch.testing.assert_close(layer(q, sliding_window=3, **ends), want, rtol=0.002, atol=0.002)


def test_a_mask_function_of_the_models_own_is_followed(attending):
    def every_other_key(batch, head, query, key):
        return key % 2 == 0

    sizes = {"batch_size": 1, "q_length": 20, "kv_length": 20, "device": attending}
    q = torch.randn(1, 1, 20, 64).to(attending, torch.float16) / 3
    found = layer(q, huggingface.plan_mask(mask_function=every_other_key, **sizes))
    torch.testing.assert_close(
        found, by_torch(q, torch.arange(20) % 2 == 0), rtol=0.002, atol=0.002
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"head_mask": torch.zeros(1)}, "mask of heads"),
        ({"output_attentions": True}, "output_attentions"),
        ({"mask": torch.ones(1, 2)}, "tensor of four modes"),
    ],
)
def test_what_is_not_supported_is_named(options, message):
    with pytest.raises(NotImplementedError, match=message):
        layer(torch.zeros(1, 1, 2, 64), **options)
