"""Epilogues in both GEMMs. Each function, called on float64 arrays, is its own reference."""

import numpy as np
import pytest
from devices import Device
from gemms import BF16, E4M3, POISON, integers, stand_in

import warploom
from warploom import cute
from warploom.kernels.common.groups import Groups
from warploom.kernels.gemm.sm80 import Sm80Config, Sm80Gemm
from warploom.kernels.gemm.sm90 import Sm90Config, Sm90Gemm
from warploom.operators.fusion import EpilogueArguments, activation
from warploom.operators.fusion.activation import gelu, max, min, relu, silu, sqrt, sum, swiglu

AMPERE = Sm80Gemm(Sm80Config(32, 64, 2, 2, stages=2))
HOPPER = Sm90Gemm(Sm90Config(64, 64, 1, 1, ping_pong=True, stages=2))
on_both = pytest.mark.parametrize("gemm", [AMPERE, HOPPER], ids=["ampere", "hopper"])


def fused(device, gemm, a, b, function, ends=None, **operands):
    """Run `a` (L, M, K) by `b` (L, N, K), and update the outputs in place."""
    placed = {n: device.put(x) if isinstance(x, np.ndarray) else x for n, x in operands.items()}
    epilogue = EpilogueArguments(function, **placed)
    bound = epilogue.bind(epilogue.result, groups=ends and len(ends))
    plan, result = bound.plan, np.array(operands["D"], ndmin=3, copy=False)

    @cute.jit
    def launch(a, b, c, workspace, offsets, arguments):
        offsets = offsets if ends else None
        fusion = plan.fusion(arguments, c, workspace, offsets)
        gemm(a, b, c, 2, groups=Groups(offsets), fusion=fusion)

    workspace = np.full(bound.workspace_bytes // 4, np.nan, np.float32)
    arrays = [x.transpose(1, 2, 0) for x in (a, b, result)]
    tensors = [device.put(x) for x in (*arrays, workspace, np.array(ends or [0], np.int32))]
    compiled = cute.compile(launch, *map(stand_in, tensors), bound.arguments)
    compiled(*tensors, bound.arguments)
    assert all(kernel.cubin for kernel in compiled.kernels)
    for name, there in epilogue.outputs.items():
        operands[name][...] = device.get(there)
    arrays[2][...] = device.get(tensors[2])
    return compiled


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64).transpose(0, 2, 1)


def poisoned(*shape, dtype=np.float32):
    return np.full(shape, POISON, dtype)


def check(device, gemm, a, b, function, inputs, outputs, **tolerance):
    wide = {name: np.asarray(x).astype(np.float64) for name, x in inputs.items()}
    expected = function(product(a, b), **wide)
    compiled = fused(device, gemm, a, b, function, **inputs, **outputs)
    if isinstance(expected, dict):
        expected = [expected[name] for name in outputs]
    elif len(outputs) == 1:
        expected = [expected]
    for (name, found), wanted in zip(outputs.items(), expected):
        wanted = np.reshape(wanted, found.shape)
        wanted = wanted if tolerance else wanted.astype(found.dtype).astype(np.float64)
        np.testing.assert_allclose(found.astype(np.float64), wanted, err_msg=name, **tolerance)
    return compiled


@on_both
@pytest.mark.parametrize(("m", "n"), [(37, 72), (18, 11), (1, 1)])
@pytest.mark.sampled(2)
def test_every_kind_of_operand(device, gemm, m, n):
    def epilogue(accum, alpha, C, row, column, by_batch, mask, scale):
        F = alpha * accum + C + row - column * by_batch
        D = activation.where(mask, relu(F), -F) / scale
        flags = F > 0
        return D, F, accum, flags

    inputs = {
        "alpha": 0.5,
        "C": integers((m, n), np.float16),
        "row": integers((n,)),
        "column": integers((2, m, 1), np.int8),
        "by_batch": integers((2, 1, n), np.float32),
        "mask": integers((2, n, m)).transpose(0, 2, 1) > 0,
        "scale": np.array(4, np.float32),
    }
    outputs = {
        "D": poisoned(2, m, n, dtype=BF16),
        "F": poisoned(2, m, n, dtype=E4M3),
        "accum": poisoned(2, n, m).transpose(0, 2, 1),
        "flags": poisoned(2, m, n, dtype=bool),
    }
    check(device, gemm, integers((2, m, 8)), integers((1, n, 8)), epilogue, inputs, outputs)


@on_both
@pytest.mark.parametrize(("m", "n"), [(35, 75), (1, 1)])
@pytest.mark.sampled(1)
def test_reductions(device, gemm, m, n):
    def epilogue(accum, bias, count):
        D = accum + bias
        rows, columns = max(D - 100, dim=-1), sum(D, dim=(0, 1))
        least, norm = min(D + 100, dim=(1, 2)), sqrt(sum(D * D) / count)
        return D, rows, columns, least, norm

    outputs = {
        "D": poisoned(2, m, n),
        "rows": poisoned(2, m, 1, dtype=np.float16),
        "columns": poisoned(n),
        "least": poisoned(2),
        "norm": poisoned(),
    }
    inputs = {"bias": integers((n,)) + BF16(3), "count": 4}
    a, b = integers((2, m, 8)), integers((2, n, 8), seed=1)
    check(device, gemm, a, b, epilogue, inputs, outputs, rtol=1e-6)


@pytest.mark.parametrize(("m", "n"), [(0, 5), (5, 0)])
def test_reductions_of_nothing(simulator, m, n):
    def epilogue(accum):
        return {"D": accum, "rows": sum(accum, 1), "columns": sum(accum, 0), "top": max(accum)}

    outputs = {"D": poisoned(m, n), "rows": poisoned(m), "columns": poisoned(n), "top": poisoned()}
    fused(simulator, AMPERE, integers((1, m, 8)), integers((1, n, 8)), epilogue, **outputs)
    assert [*outputs["rows"], *outputs["columns"], outputs["top"]] == [0] * 5 + [-np.inf]


def test_reductions_give_the_same_bits_in_any_order_of_blocks():
    def epilogue(accum, noise):
        D = accum + noise
        total = sum(D)
        return D, total

    noise = np.random.default_rng(0).standard_normal((70, 70), np.float32)
    totals = [poisoned(1), poisoned(1)]
    for seed, total in enumerate(totals):
        with warploom.simulate(seed=seed):
            a = integers((1, 70, 8))
            fused(Device(), AMPERE, a, a, epilogue, noise=noise, D=poisoned(70, 70), total=total)
    assert totals[0] == totals[1] == pytest.approx(product(a, a).sum() + noise.sum(), abs=0.01)


@on_both
@pytest.mark.parametrize("n", [40, 21])
@pytest.mark.sampled(1)
def test_gated_with_a_bias_and_the_whole_product_kept(device, gemm, n):
    def epilogue(accum, bias, C):
        before = accum + bias
        D = swiglu(before) + C
        return D, before

    inputs = {"bias": integers((2 * n,)), "C": integers((19, n))}
    outputs = {"D": poisoned(19, n), "before": poisoned(19, 2 * n, dtype=BF16)}
    a, b = integers((1, 19, 8)), integers((1, 2 * n, 8))
    check(device, gemm, a, b, epilogue, inputs, outputs, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("is_gated", [False, True])
def test_outputs_and_reductions_in_halves(device, is_gated):
    def epilogue(accum, bias, count):
        x, y = (swiglu(accum), swiglu(-accum)) if is_gated else (accum, accum * accum)
        F = activation.cat([x * y, -x], -1) + bias
        columns, rows = sum(accum if is_gated else F, dim=-2) / count, max(F, dim=-1) * count
        return {"D": x, "F": F, "columns": columns, "rows": rows}

    m, n = 19, 11
    inputs = {"bias": integers((2 * n,)), "count": 2}
    outputs = {"D": poisoned(m, n), "F": poisoned(m, 2 * n)}
    outputs |= {"columns": poisoned(2 * n), "rows": poisoned(m)}
    a, b = integers((1, m, 8)), integers((1, 2 * n if is_gated else n, 8))
    check(device, AMPERE, a, b, epilogue, inputs, outputs, rtol=1e-5, atol=1e-5)


@on_both
@pytest.mark.sampled(1)
def test_reductions_that_keep_the_group(device, gemm):
    def epilogue(accum):
        both = sum(activation.cat([accum, -accum], -1), dim=-2)
        return {"D": accum, "both": both, "top": max(accum)}

    ends, m, n = (3, 3, 7, 32, 32, 49), 55, 24
    a, b = integers((1, m, 8)), integers((6, n, 8))
    outputs = {"D": poisoned(m, n), "both": poisoned(6, 1, 2 * n), "top": poisoned(6)}
    fused(device, gemm, a, b, epilogue, ends, **outputs)
    for group, (start, end) in enumerate(zip((0, *ends), ends)):
        d = product(a, b)[group, start:end]
        np.testing.assert_array_equal(outputs["both"][group, 0], [*d.sum(0), *-d.sum(0)])
        assert outputs["top"][group] == d.max(initial=-np.inf)


@pytest.mark.parametrize("n", [24, 12])
def test_gated_with_b_stored_by_columns(device, n):
    a, b = integers((1, 9, 8)), integers((1, 8, 2 * n)).transpose(0, 2, 1)
    outputs = {"D": poisoned(9, n)}
    check(device, AMPERE, a, b, lambda accum: swiglu(accum), {}, outputs, rtol=1e-5, atol=1e-6)


@on_both
@pytest.mark.sampled(1)
def test_groups_that_share_bands_of_rows(device, gemm):
    def epilogue(accum, bias, C):
        D = accum + bias + C
        F = -D
        rows, columns, top = sum(D, dim=1), sum(D, dim=0), max(D - 100)
        return D, F, rows, columns, top

    ends, m, n = (3, 3, 7, 42), 50, 24
    a, b = integers((1, m, 8)), integers((4, n, 8))
    bias, C = integers((4, 1, n), np.float32), integers((m, n), np.float32)
    outputs = {"D": poisoned(m, n), "F": poisoned(m, n), "rows": poisoned(m)}
    outputs |= {"columns": poisoned(n), "top": poisoned(1)}
    fused(device, gemm, a, b, epilogue, ends, bias=bias, C=C, **outputs)
    d = np.zeros((m, n))
    for group, (start, end) in enumerate(zip((0, *ends), ends)):
        d[start:end] = (product(a, b)[group] + bias[group] + C)[start:end]
    for found, wanted in zip(outputs.values(), (d, -d, d.sum(1), d.sum(0), d[:42].max() - 100)):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize(("m", "n"), [(5, 6), (1, 6), (5, 1)])
def test_no_k_gives_the_epilogue_zeros_and_an_input_may_be_replaced(device, m, n):
    def epilogue(accum, C):
        D = accum + 1
        C = C * 2 + accum
        return D, C

    C, D = integers((m, n), np.float32), poisoned(m, n)
    doubled = 2 * C
    fused(device, AMPERE, integers((1, m, 0)), integers((1, n, 0)), epilogue, C=C, D=D)
    assert (D == 1).all() and (doubled == C).all()


_SMOOTH = ("sigmoid", "silu", "tanh", "gelu", "gelu_tanh", "erf", "exp", "hardswish", "leaky_relu")


@pytest.mark.parametrize(("dtype", "rtol", "atol"), [(np.float32, 4e-6, 1e-6), (BF16, 2**-7, 2e-4)])
def test_the_error_of_each_function(device, dtype, rtol, atol):
    def epilogue(accum, x):
        positive = abs(x) + 0.5
        values = {name: getattr(activation, name)(x) for name in _SMOOTH}
        values |= {name: getattr(activation, name)(positive) for name in ("log", "sqrt", "rsqrt")}
        return {"D": accum + x / positive, "power": positive**0.3 + x**4, **values}

    if device.is_gpu and dtype is BF16:
        atol = 12 / 4096  # What tanh.approx may cost a gate. The simulator's is exact.
    x = np.linspace(-12, 12, 16 * 32, dtype=np.float32).reshape(16, 32)
    expected = epilogue(0, x.astype(np.float64))
    outputs = {name: poisoned(16, 32, dtype=dtype) for name in expected}
    gemm = Sm80Gemm(Sm80Config(32, 32, 2, 2, stages=2))
    fused(device, gemm, integers((1, 16, 0)), integers((1, 32, 0)), epilogue, x=x, **outputs)
    for name, found in outputs.items():
        np.testing.assert_allclose(found.astype(float), expected[name], rtol, atol, err_msg=name)


def test_nans_pass_through_extrema_and_large_values_through_gates(device):
    def epilogue(accum, x):
        D, gates, top = relu(x + accum), gelu(x) + silu(x) + gelu(x, "tanh"), max(x)
        return D, gates, top

    x = np.array([[np.nan, 2.0**100, -(2.0**100), 1024, -1024]], np.float32)
    outputs = {"D": poisoned(1, 5, dtype=BF16), "gates": poisoned(1, 5, dtype=BF16)}
    outputs["top"] = poisoned(1, dtype=BF16)
    fused(device, AMPERE, integers((1, 1, 0)), integers((1, 5, 0)), epilogue, x=x, **outputs)
    for found, wanted in zip(outputs.values(), (relu(x), 3 * relu(x), np.nan)):
        np.testing.assert_array_equal(found.astype(np.float32), wanted)


@pytest.mark.parametrize("function", [gelu, activation.gelu_tanh])
def test_bias_and_gelu_take_paired_loads_and_one_special_function(simulator, function):
    a, b = integers((1, 8, 8)), integers((1, 16, 8))
    inputs, outputs = {"bias": integers((16,))}, {"D": poisoned(8, 16, dtype=BF16)}
    compiled = check(
        simulator, AMPERE, a, b, lambda accum, bias: function(accum + bias), inputs, outputs,
        rtol=2**-8, atol=1e-4,
    )  # fmt: skip
    source, values = compiled.kernels[0].ptx, 16
    assert source.count("tanh.approx") == source.count(".approx") == values
    assert source.count("ld.global") == source.count("ld.global.b32") == values // 4
