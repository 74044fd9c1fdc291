"""The backward kernels, against float64."""

import ml_dtypes
import numpy as np
import pytest
from attention_reference import BF16, attend, inputs, visible

from warploom import operators as ops
from warploom.kernels.attention.backward import kernel
from warploom.kernels.attention.problem import Window
from warploom.operators.arguments.score_functions import TracedFunctions
from warploom.operators.attention_backward import AttentionBackwardArguments, attention_backward


def differentiate(q, k, v, d_out, d_lse=None, scale=None, **mask):
    """Return the gradients of one sequence, and for each the sum of its terms' magnitudes."""
    out, lse = attend(q, k, v, scale, **mask)
    group, scale = q.shape[1] // k.shape[1], scale or q.shape[2] ** -0.5
    q, k, v, out, d_out = (x.astype(np.float64).swapaxes(0, 1) for x in (q, k, v, out, d_out))
    k, v = (np.repeat(x, group, axis=0) for x in (k, v))
    logs = q @ k.swapaxes(1, 2) * scale - lse[..., None]
    weights = np.exp(np.where(visible(*logs.shape[1:], **mask), logs, -np.inf))
    delta = (out * d_out).sum(2) - (0 if d_lse is None else d_lse)
    ds = weights * (d_out @ v.swapaxes(1, 2) - delta[..., None]) * scale
    # Delta comes from the rounded result.
    ds_size = abs(ds) + weights * np.linalg.norm(out * d_out, axis=2)[..., None] * scale

    def gradients(weights, ds, q, k, d_out):
        of_keys = ds.swapaxes(1, 2) @ q, weights.swapaxes(1, 2) @ d_out
        summed = [x.reshape(len(x) // group, group, *x.shape[1:]).sum(1) for x in of_keys]
        return [x.swapaxes(0, 1) for x in (ds @ k, *summed)]

    squares = gradients(*(x**2 for x in (weights, ds_size, q, k, d_out)))
    return gradients(weights, ds, q, k, d_out), [np.sqrt(x) for x in squares]


def assert_close(results, expected):
    """Each term is rounded once, and so is the sum. A sum of no terms is exactly zero."""
    for name, found, want, size in zip(("dq", "dk", "dv"), results, *expected):
        info = ml_dtypes.finfo(found.dtype)
        bound = float(info.eps) * (abs(want) + 2 * size) + (size > 0) * 1e-6
        wrong = ~(abs(found.astype(np.float64) - want) <= bound)
        assert not wrong.any(), f"{name} is wrong at {np.argwhere(wrong)[:4].tolist()}"


def run(device, *tensors, **options):
    def put(x):
        return device.put(x) if isinstance(x, np.ndarray) else x

    options = {name: put(x) for name, x in options.items()}
    return [device.get(x) for x in attention_backward(*map(put, tensors), **options)]


def check(device, q, k, v, deterministic=False, has_d_lse=False, **options):
    random = np.random.default_rng(1)
    out, lse = map(np.stack, zip(*[attend(*own, **options) for own in zip(q, k, v)]))
    given = [random.standard_normal(q.shape).astype(q.dtype)]
    given += [random.standard_normal(lse.shape, np.float32)] * has_d_lse
    saved = out.astype(q.dtype, order="C"), lse.astype(np.float32)
    results = run(device, q, k, v, *saved, *given, deterministic=deterministic, **options)
    for at, own in enumerate(zip(q, k, v, *given)):
        assert_close([x[at] for x in results], differentiate(*own, **options))
    return results


@pytest.mark.parametrize(
    ("size", "dtype", "mask"),
    [
        (64, np.float16, {}),
        (96, BF16, {"window": (70, 30)}),
        (128, BF16, {}),
        (192, np.float16, {"window": (50, None)}),
        (256, BF16, {"causal": True}),
    ],
)
def test_each_head_size(device, size, dtype, mask):
    check(device, *inputs((1, 170), (1, 140), size=size, dtype=dtype), scale=0.1, **mask)


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 129), (130, 1), (5, 0), (0, 5)])
def test_short_and_empty_sequences(device, queries, keys):
    check(device, *inputs((1, queries), (1, keys), size=128), causal=True)


def test_grouped_heads_of_a_fused_projection(device):
    fused = inputs((3, 9), (3, 9), heads=(12, 1), size=128)[0]
    check(device, fused[:, :, :6], fused[:, :, 6:9], fused[:, :, 9:], causal=True)


def test_keys_past_the_end_add_nothing_when_all_scores_are_far_below_zero(device):
    q, k, v = inputs((1, 3), (1, 5), size=128)
    check(device, (abs(q) + 4).astype(BF16), (-abs(k) - 4).astype(BF16), v, causal=True)


def test_a_deterministic_run_repeats_its_bits_and_takes_the_gradient_of_the_lse(device):
    operands, options = inputs((1, 150), (1, 400)), {"window": (200, 0), "has_d_lse": True}
    runs = [check(device, *operands, True, **options) for _ in range(20 if device.is_gpu else 1)]
    assert len({x[0].tobytes() for x in runs}) == 1


@pytest.mark.parametrize("seed", range(3))
def test_packed_sequences_do_not_see_or_overwrite_their_neighbours(device, seed):
    random, mask = np.random.default_rng(seed), {"window": (140, 0)}
    # Two sequences are all NaN, and so are the rows that belong to none.
    lengths = [np.r_[2, random.permutation([0, 1, 1, 7, 40, 135]), 3] for _ in range(2)]
    ends = [np.cumsum(each).astype(np.int32) for each in lengths]
    q, k, v = inputs(*[(x[-1],) for x in ends], heads=(2, 1), seed=seed)
    d_out, out = random.standard_normal(q.shape).astype(BF16), np.full_like(q, np.nan)
    lse = np.full(q.shape[1::-1], np.nan, np.float32)
    rows, poisoned = list(zip(*[np.split(np.arange(x[-1]), x[:-1]) for x in ends])), (0, 2, 5, 7)
    for at, (own, keys) in enumerate(rows):
        if at in poisoned:
            q[own] = d_out[own] = k[keys] = v[keys] = np.nan
        else:
            out[own], lse[:, own] = attend(q[own], k[keys], v[keys], **mask)
    offsets = {"q_offsets": ends[0][:-1], "k_offsets": ends[1][:-1]}
    dq, dk, dv = run(device, q, k, v, out, lse, d_out, deterministic=True, **offsets, **mask)
    for at, (own, keys) in enumerate(rows):
        results = dq[own], dk[keys], dv[keys]
        if at in (0, 7):
            assert not any(x.any() for x in results)
        elif at not in poisoned:
            assert_close(results, differentiate(q[own], k[keys], v[keys], d_out[own], **mask))


@pytest.mark.parametrize(("size", "is_packed"), [(64, True), (128, False), (256, True)])
def test_the_tightest_configs_are_proved_and_do_not_spill(simulator, monkeypatch, size, is_packed):
    managers, tasks = [], kernel.tasks
    monkeypatch.setattr(kernel, "tasks", lambda cta: managers.append(tasks(cta)) or managers[-1])
    tensors = np.zeros((8, *[1] * (2 if is_packed else 3), size), np.float16)
    lse, offsets = np.zeros(tensors.shape[1:-1], np.float32), np.int32([0, 1])
    options = dict.fromkeys(("q_offsets", "k_offsets"), offsets) if is_packed else {}
    window = Window(9, 9) if is_packed else Window()
    options |= dict(zip(("q", "k", "v", "result", "d_out", "dk", "dv", "out"), tensors), lse=lse)
    args = AttentionBackwardArguments(
        scale=1.0, window=window, is_deterministic=True, functions=TracedFunctions(), **options
    )
    for each in ops.get_operators(args)[0].compile(args, "90a").compiled_obj.kernels:
        assert (each.spill_bytes, each.notes) == (0, ())
    assert [manager.is_proved for manager in managers] == [True]


def test_a_gradient_that_does_not_fit_is_named(simulator):
    q, k, v = inputs((1, 2), (1, 3))
    lse = np.zeros((1, 1, 2), np.float32)
    with pytest.raises(ValueError, match=r"`d_out` must have the shape \(1, 2, 1, 64\)"):
        attention_backward(q, k, v, q, lse, k)
    with pytest.raises(ValueError, match="`d_out`"):
        attention_backward(q, k, v, q, lse, np.repeat(q, 2, axis=3)[..., ::2])
