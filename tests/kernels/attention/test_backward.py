"""The backward kernels, against float64."""

import ml_dtypes
import numpy as np
import pytest
from attention_reference import BF16, attend, inputs, visible

from warploom import BFloat16
from warploom import operators as ops
from warploom.kernels.attention.backward import config, kernel
from warploom.kernels.attention.problem import AttentionKind, AttentionProblem, Window
from warploom.operators.arguments.score_functions import TracedFunctions
from warploom.operators.attention_backward import AttentionBackwardArguments, attention_backward
from warploom.operators.dispatcher.choosing import forget_choices


def differentiate(q, k, v, d_out, d_lse=None, scale=None, change=None, **mask):
    """Return the gradients of one sequence, and for each the sum of its terms' magnitudes.

    `change` adds to the scores, as for `attend`. The gradient of the scores comes last.
    """
    out, lse = attend(q, k, v, scale, change, **mask)
    group, scale = q.shape[1] // k.shape[1], scale or q.shape[2] ** -0.5
    q, k, v, out, d_out = (x.astype(np.float64).swapaxes(0, 1) for x in (q, k, v, out, d_out))
    k, v = (np.repeat(x, group, axis=0) for x in (k, v))
    logs = (change or np.asarray)(q @ k.swapaxes(1, 2) * scale)
    logs -= np.where(lse == -np.inf, 0, lse)[..., None]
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
    return [*gradients(weights, ds, q, k, d_out), ds / scale], [np.sqrt(x) for x in squares]


def assert_close(results, expected):
    """Each term is rounded once, and so is the sum. A sum of no terms is exactly zero."""
    for name, found, want, size in zip(("dq", "dk", "dv"), results, *expected):
        info = ml_dtypes.finfo(found.dtype)
        bound = float(info.eps) * (abs(want) + 2 * size) + (size > 0) * 1e-6
        wrong = ~(abs(found.astype(np.float64) - want) <= bound)
        assert not wrong.any(), f"{name} is wrong at {np.argwhere(wrong)[:4].tolist()}"


def run(device, *tensors, **options):
    def put(x):
        if isinstance(x, dict):
            return {name: put(each) for name, each in x.items()}
        return device.put(x) if isinstance(x, np.ndarray) else x

    options = put(options)
    found = attention_backward(*map(put, tensors), **options)
    return [device.get(x) for x in (*found, *options.get("d_operands", {}).values())]


def check(device, q, k, v, has_d_lse=False, changes=None, given=None, **options):
    """Only the kernel gets the keywords `given`. `changes` does the same to each one's scores."""
    random, own = np.random.default_rng(1), changes or [None] * len(q)
    finite = np.where(np.isnan(v), np.zeros_like(v), v)
    sequences = zip(q, k, finite, own)
    out, lse = map(np.stack, zip(*[attend(*x, change=f, **options) for *x, f in sequences]))
    seeds = [random.standard_normal(q.shape).astype(q.dtype)]
    seeds += [random.standard_normal(lse.shape, np.float32)] * has_d_lse
    if "score" in (given or {}):
        lse = np.stack([lse, np.zeros_like(lse)])
    saved = out.astype(q.dtype, order="C"), lse.astype(np.float32)
    results = run(device, q, k, v, *saved, *seeds, **options, **given or {})
    expected = [differentiate(*x, change=f, **options) for *x, f in zip(q, k, finite, *seeds, own)]
    for at, each in enumerate(expected):
        assert_close([x[at] for x in results[:3]], each)
    return results, np.stack([want[3] for want, _ in expected])


@pytest.fixture(autouse=True)
def choose(monkeypatch):
    """Sets the splits, and which of each head size's tiles is taken. By default, the first."""
    tiles = config._TILES

    def choose(splits=1, tile=0):
        forget_choices()
        monkeypatch.setattr(config, "_best_splits", lambda *_: splits)
        monkeypatch.setattr(
            config, "_TILES", {size: (x[tile % len(x)],) for size, x in tiles.items()}
        )

    choose()
    yield choose
    forget_choices()


def on_gpu(*values):
    return pytest.param(*values, marks=pytest.mark.gpu)


@pytest.mark.parametrize(
    ("size", "tile", "dtype", "mask"),
    [
        (128, 0, BF16, {}),
        (256, 0, np.float16, {"causal": True}),
        on_gpu(64, 0, np.float16, {}),
        on_gpu(64, 1, BF16, {"causal": True}),
        on_gpu(96, 0, BF16, {"window": (70, 30)}),
        on_gpu(128, 0, np.float16, {"window": (70, 30)}),
        on_gpu(128, 1, BF16, {"causal": True}),
        on_gpu(192, 0, np.float16, {"window": (50, None)}),
    ],
)
def test_each_tile(device, choose, size, tile, dtype, mask):
    choose(tile=tile)
    queries, keys = (700, 600) if device.is_gpu else (170, 130) if size < 256 else (110, 70)
    check(device, *inputs((1, queries), (1, keys), size=size, dtype=dtype), scale=0.1, **mask)


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 129), (81, 1), (5, 0), (0, 5)])
def test_short_and_empty_sequences(device, queries, keys):
    check(device, *inputs((1, queries), (1, keys), size=128))


def test_grouped_heads_of_a_fused_projection(device):
    batch = 9 if device.is_gpu else 1
    fused = inputs((batch, 9), (batch, 9), heads=(8, 1), size=128)[0]
    check(device, fused[:, :, :4], fused[:, :, 4:6], fused[:, :, 6:])


def test_keys_past_the_end_add_nothing_when_all_scores_are_far_below_zero(device):
    q, k, v = inputs((1, 3), (1, 5), size=128)
    check(device, (abs(q) + 4).astype(BF16), (-abs(k) - 4).astype(BF16), v)


def repeats_its_bits(device, *operands, **options):
    runs = [check(device, *operands, **options) for _ in range(10 if device.is_gpu else 1)]
    assert len({tuple(x.tobytes() for x in results) for results, _ in runs}) == 1
    return runs[0]


def test_splits_are_deterministic_and_take_the_gradient_of_the_lse(device, choose):
    choose(2)
    options = {"window": (100, 0), "has_d_lse": True, "given": {"deterministic": True}}
    repeats_its_bits(device, *inputs((1, 130), (1, 260), dtype=np.float16), **options)


def hiding(is_seen):
    return lambda scores: np.where(is_seen, scores, -np.inf)


@pytest.mark.parametrize(("batch", "heads"), [(1, 2), on_gpu(2, 1)])
def test_hidden_blocks_are_skipped_and_their_turns_at_dq_too(device, choose, batch, heads):
    choose(batch, tile=-1)
    count = 2 if device.is_gpu else 1
    q, k, v = inputs((count, 70), (count, 300), heads=(2, 1))
    is_seen = np.ones((min(batch, count), heads, 70, 300), bool)
    is_seen[..., 128:256] = is_seen[0, 0, :64, :128] = is_seen[-1, -1, 60:70, 270:] = False
    changes = [hiding(x) for x in np.broadcast_to(is_seen, (count, *is_seen.shape[1:]))]
    given = {"mask": lambda seen: seen, "operands": {"seen": is_seen}, "deterministic": True}
    v[:, 128:256] = np.nan  # It would reach dQ through a weight of 0.
    repeats_its_bits(device, q, k, v, changes=changes, given=given)


@pytest.mark.parametrize(("size", "deterministic"), [(96, False), (256, False), on_gpu(192, True)])
@pytest.mark.sampled(1)
def test_operands_gradients_are_summed_over_the_modes_they_lack(device, size, deterministic):
    random, (q, k, v) = np.random.default_rng(2), inputs((1, 70), (1, 130), heads=(2, 1), size=size)
    bias, slope = random.standard_normal((70, 130), np.float32), np.float32([[[0.01]], [[-0.02]]])
    ahead = np.arange(130) - np.arange(70)[:, None]
    shapes = ((2, 70, 130), (2, 1, 130)) if deterministic else (bias.shape, slope.shape)
    given = {
        "score": lambda x, query, key, bias, slope: x + bias + slope * (key - query),
        "operands": {"bias": bias, "slope": slope},
        "d_operands": dict(zip(("bias", "slope"), [np.zeros(x, np.float32) for x in shapes])),
        "deterministic": deterministic,
    }
    options = {"changes": [lambda x: x + bias + slope * ahead], "given": given, "causal": True}
    (*_, d_bias, d_slope), ds = (repeats_its_bits if deterministic else check)(
        device, q, k, v, **options
    )
    np.testing.assert_allclose(d_bias.reshape(-1, 70, 130).sum(0), ds.sum((0, 1)), atol=0.03)
    found = d_slope.reshape(-1, 2, d_slope.shape[-1]).sum((0, 2))
    np.testing.assert_allclose(found, (ds * ahead).sum((0, 2, 3)), rtol=0.01, atol=2)


@pytest.mark.parametrize(
    ("seed", "has_mask", "splits"), [(0, True, 1), on_gpu(1, False, 1), on_gpu(2, True, 2)]
)
@pytest.mark.sampled(1)
def test_packed_sequences_do_not_see_or_overwrite_their_neighbours(
    device, choose, seed, has_mask, splits
):
    choose(splits, tile=-has_mask)
    random, mask = np.random.default_rng(seed), {"window": (140, 0)}
    change = (lambda x: hiding(np.arange(x.shape[2]) != 3)(x)) if has_mask else None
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
            out[own], lse[:, own] = attend(q[own], k[keys], v[keys], change=change, **mask)
    offsets = {"q_offsets": ends[0][:-1], "k_offsets": ends[1][:-1]}
    given = {"deterministic": True, "mask": (lambda key: key != 3) if has_mask else None} | mask
    dq, dk, dv = run(device, q, k, v, out, lse, d_out, **offsets, **given)
    for at, (own, keys) in enumerate(rows):
        results = dq[own], dk[keys], dv[keys]
        if at in (0, 7):
            assert not any(x.any() for x in results)
        elif at not in poisoned:
            given = q[own], k[keys], v[keys], d_out[own]
            assert_close(results, differentiate(*given, change=change, **mask))


@pytest.mark.parametrize(("size", "is_packed"), [(128, False), (256, True), on_gpu(64, True)])
@pytest.mark.sampled(1)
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


def test_only_problems_that_leave_the_gpu_idle_are_split(monkeypatch):
    monkeypatch.undo()
    kind = AttentionKind(BFloat16, 128, Window(None, 0))
    few, many = (AttentionProblem(kind, batch, 16, 2, 4096, 4096) for batch in (1, 8))
    assert [config.backward_configs(x, 132)[0].splits for x in (few, many)] == [4, 1]


def test_a_gradient_that_does_not_fit_is_named(simulator):
    q, k, v = inputs((1, 2), (1, 3))
    lse = np.zeros((1, 1, 2), np.float32)
    with pytest.raises(ValueError, match=r"`d_out` must have the shape \(1, 2, 1, 64\)"):
        attention_backward(q, k, v, q, lse, k)
    with pytest.raises(ValueError, match="`d_out`"):
        attention_backward(q, k, v, q, lse, np.repeat(q, 2, axis=3)[..., ::2])
    bias = np.zeros((2, 1), np.float32)
    given = {"score": lambda x, b: x + b, "operands": {"b": bias}}
    with pytest.raises(ValueError, match=r"with its residual, .* shape \(2, 1, 1, 2\)"):
        attention_backward(q, k, v, q, lse, q, **given)
    lse = np.stack([lse, lse])
    with pytest.raises(ValueError, match="deterministic gradient of `b` must have"):
        attention_backward(q, k, v, q, lse, q, deterministic=True, d_operands={"b": +bias}, **given)
    with pytest.raises(ValueError, match="`c`, which is not an operand"):
        attention_backward(q, k, v, q, lse, q, d_operands={"c": +bias}, **given)
