"""`attention`, its arguments and its operator."""

import inspect

import numpy as np
import pytest
from attention_reference import BF16, attend, inputs, run

import warploom
from warploom import operators as ops
from warploom.kernels.attention.config import ForwardConfig
from warploom.operators.arguments.score_functions import RESERVED_NAMES
from warploom.operators.dispatcher import calling

Q, K, V = inputs((1, 3), (1, 5), heads=(4, 2), size=128)
OFFSETS = np.int32([0, 3])
PACKED = {"q": Q[0], "k": K[0], "v": V[0], "q_offsets": OFFSETS, "k_offsets": OFFSETS}


def test_a_call_allocates_its_results_and_may_be_repeated(device):
    for scale in (0.05, 0.1):
        placed = map(device.put, (Q, K, V))
        out, lse = warploom.attention(*placed, causal=True, scale=scale, return_lse=True)
        want, want_lse = attend(Q[0], K[0], V[0], scale, causal=True)
        np.testing.assert_allclose(device.get(out)[0].astype(float), want, atol=0.02)
        np.testing.assert_allclose(device.get(lse)[0], want_lse, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"q": [1.0]}, TypeError, "`q` must be an array"),
        ({"q": Q[0]}, ValueError, r"`q` must be \(batch, length, heads, size\)"),
        ({"q": Q[:, :, :3]}, ValueError, "3 heads of `q` must be a multiple of the 2"),
        ({"v": V[:, :4]}, ValueError, r"`v` must have the shape \(1, 5, 2, 128\)"),
        ({"k": K.astype("f2")}, TypeError, "`k` must hold BFloat16"),
        (dict.fromkeys("qkv", Q.astype("f4")), TypeError, "BFloat16 or Float16, not Float32"),
        (dict.fromkeys("qkv", Q[..., :80]), ValueError, "head size must be one of .* not 80"),
        ({"q": np.zeros((1, 3, 4, 256), BF16)[..., ::2]}, ValueError, "`q` must have stride 1"),
        ({"v": np.zeros((1, 5, 2, 132), BF16)[..., :128]}, ValueError, "`v` .* multiple of 8"),
        ({"out": Q}, ValueError, "`out` is written, so it must not overlap `q`"),
        ({"lse": np.zeros((1, 3, 4), "f4")}, ValueError, r"`lse` must have the shape \(1, 4, 3\)"),
        ({"window": 4}, TypeError, "`window` must be a pair"),
        ({"window": (-1, 0)}, ValueError, "None for no limit"),
        ({"scale": -1}, ValueError, "`scale` must be positive"),
        ({"scale": np.ones((), "f4")}, TypeError, "`scale` must be a number"),
        (PACKED | {"k_offsets": None}, ValueError, "both `q_offsets` and `k_offsets`"),
        (PACKED | {"k_offsets": OFFSETS.astype("i8")}, TypeError, "`k_offsets` must hold Int32"),
    ],
)
def test_what_is_not_supported_is_named(simulator, change, error, message):
    with pytest.raises(error, match=message):
        warploom.attention(**{"q": Q, "k": K, "v": V} | change)


@pytest.mark.parametrize("arch", ["sm_80", "sm_100a"])
def test_another_architecture_is_named(arch):
    with (
        warploom.simulate(arch=arch),
        pytest.raises(ValueError, match=f"(?s){arch}.*only on Hopper"),
    ):
        warploom.attention(Q, K, V)


def test_offsets_that_decrease_are_reported(simulator):
    q, k, v = inputs((4,), (4,))
    offsets = {"q_offsets": np.int32([0, 3, 4]), "k_offsets": np.int32([0, 3, 1])}
    with pytest.raises(AssertionError, match="cumulative sum"):
        run(
            simulator, q, k, v, ForwardConfig(1, 32, 64, is_dynamic=True), window=(40, 0), **offsets
        )


def test_a_default_of_a_function_cannot_replace_an_argument():
    assert RESERVED_NAMES | {"operands"} == set(
        inspect.signature(ops.AttentionArguments).parameters
    )
    with pytest.raises(TypeError, match="`k` is an argument of attention"):
        ops.AttentionArguments(Q, K, V, np.zeros_like(Q), score=lambda x, k=2.0: x * k)


@pytest.mark.gpu
def test_a_repeated_call_on_torchs_tensors_takes_the_shortcut(monkeypatch):
    torch = pytest.importorskip("torch")
    q, k, v = torch.randn(3, 1, 40, 2, 64, device="cuda", dtype=torch.bfloat16)
    first, _ = (warploom.attention(q, k, v, causal=True, scale=x) for x in (0.1, 0.2))
    with monkeypatch.context() as patch:
        patch.delattr(calling, "run")
        assert torch.equal(warploom.attention(q, k, v, causal=True, scale=0.1), first)
    assert warploom.attention(q.clone().requires_grad_(), k, v, causal=True).requires_grad


def test_the_metadata_is_true(simulator):
    args = ops.AttentionArguments(Q, K, V, np.zeros_like(Q))
    operator = ops.get_operators(args)[0]
    operands = operator.metadata.operands
    assert (operands.q.dtype, operands.head_size) == (warploom.BFloat16, 128)
    assert not ops.get_operators(args, target_sm="100")
    narrow = ops.AttentionArguments(*[x[..., :64] for x in (Q, K, V, np.zeros_like(Q))])
    assert "head size must be 128" in str(operator.supports(narrow).error)
    unaligned = np.zeros((1, 3, 4, 129), BF16)[..., 1:]
    assert not ops.get_operators(ops.AttentionArguments(Q, K, V, unaligned))
