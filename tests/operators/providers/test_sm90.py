"""Each config of the Hopper GEMM, in a form that it is offered for.

A sample runs by default. `--every-config` runs them all, which takes minutes.
"""

import random

import numpy as np
import pytest
from products import BF16, E4M3, Framed, grouped_product, integers, poisoned, scaled, wide

from warploom import operators as ops
from warploom.kernels.gemm.sm90 import Sm90Config
from warploom.kernels.gemm.sm90.configs import CONFIGS
from warploom.operators import ScaleMode
from warploom.operators.fusion import activation

M, N = 277, 280


def pytest_generate_tests(metafunc):
    if "config" in metafunc.fixturenames:
        step = 1 if metafunc.config.getoption("--every-config") else 29
        metafunc.parametrize("config", CONFIGS[::step], ids=name_of)


def name_of(config):
    return "-".join(str(int(choice)) for choice in vars(config).values() if choice is not None)


def plain(device, k, layouts=("rows", "columns")):
    a, b, out = integers((M, k)), integers((k, N), seed=1), poisoned(device, (M, N))
    left, right = (Framed(device, *each).view for each in zip((a, b), layouts))
    return ops.GemmArguments(left, right, out.view, np.float32), out, wide(a) @ wide(b)


def transposed(device, k):
    return plain(device, k, ("columns", "rows"))


def fused(device, k):
    a, b, out = integers((M, k)), integers((k, N), seed=1), poisoned(device, (M, N))
    inputs = {"bias": integers((N,), seed=2), "gain": integers((M, 1), seed=3)}
    placed = {name: device.put(values) for name, values in inputs.items()}
    epilogue = ops.EpilogueArguments(
        lambda accum, bias, gain: accum * gain + bias, D=out.view, **placed
    )
    left, right = Framed(device, a).view, Framed(device, b, "columns").view
    args = ops.GemmArguments(left, right, out.view, np.float32, epilogue=epilogue)
    return args, out, wide(a) @ wide(b) * wide(inputs["gain"]) + wide(inputs["bias"])


def gated(device, k):
    a, b, out = integers((M, k)), integers((k, 2 * N), seed=1), poisoned(device, (M, N))
    epilogue = ops.EpilogueArguments(lambda accum: sum(accum.chunk(2, -1)), D=out.view)
    left, right = Framed(device, a).view, Framed(device, b, "columns").view
    args = ops.GemmArguments(left, right, out.view, np.float32, epilogue=epilogue)
    return args, out, wide(a) @ (wide(b[:, :N]) + wide(b[:, N:]))


def with_scales(*modes):
    def form(device, k):
        a, b = integers((M, 2 * k), E4M3), integers((N, 2 * k), E4M3, seed=1)
        (of_a, true_a), (of_b, true_b) = (scaled(device, *x) for x in zip((a, b), modes, (2, 3)))
        left = ops.ScaledOperand(Framed(device, a).view, of_a, modes[0])
        right = ops.ScaledOperand(Framed(device, b).view.swapaxes(0, 1), of_b.T, modes[1])
        out = poisoned(device, (M, N))
        return ops.GemmArguments(left, right, out.view, np.float32), out, true_a @ true_b.T

    return form


def grouped(device, k):
    a, b, out = integers((M, k)), integers((3, k, N), seed=1), poisoned(device, (M, N))
    left, right, ends = Framed(device, a).view, Framed(device, b, "columns").view, [9, 9, 270]
    args = ops.GroupedGemmArguments(left, right, out.view, np.float32, device.put(np.int32(ends)))
    return args, out, grouped_product(a, b, ends)


ROW_SCALES = with_scales(ScaleMode.RowWise, ScaleMode.RowWise)
BLOCK_SCALES = with_scales(ScaleMode.Blockwise1x128, ScaleMode.Blockwise128x128)
FORMS = [transposed, fused, gated, ROW_SCALES, BLOCK_SCALES, grouped]


def run_first_offered(device, config, forms):
    for form in forms:
        args, out, expected = form(device, 64 * config.split_k + 72)
        offered = ops.get_operators(args, lambda x: getattr(x.design, "config", None) == config)
        for operator in offered:
            operator.run(args)
            np.testing.assert_array_equal(out.read(), wide(expected.astype(BF16)))
            for kernel in operator.compile(args, "90a").compiled_obj.kernels:
                assert (kernel.spill_bytes, kernel.notes) == (0, ())
            return
    pytest.fail(f"{config} is never offered")


@pytest.mark.sampled(3)
def test_a_config_is_right_and_does_not_spill(device, config):
    forms = random.Random(name_of(config)).sample(FORMS, len(FORMS))
    run_first_offered(device, config, [*forms, plain])


def test_a_swapped_config_takes_an_elementwise_epilogue(device):
    config = next(x for x in CONFIGS if x.swap_ab and x.split_k == 1 and x.acc_regs < 64)
    run_first_offered(device, config, [fused])


@pytest.mark.parametrize(
    "function",
    [
        lambda accum, extra: {"D": accum, "extra": accum.sum(dim=0)},
        lambda accum, extra: accum + extra.chunk(2, -1)[1],
    ],
    ids=["reduction", "half"],
)
def test_other_epilogues_are_never_swapped(simulator, function, request):
    a, b, out = integers((8, 64)), integers((64, 64)).T, np.zeros((8, 64), BF16)
    extra = np.zeros(64 if "reduction" in request.node.name else (8, 128), np.float32)
    epilogue = ops.EpilogueArguments(function, D=out, extra=extra)
    offered = ops.get_operators(ops.GemmArguments(a, b, out, np.float32, epilogue=epilogue))
    configs = [x.config for x in offered if isinstance(x.config, Sm90Config)]
    assert configs and not any(config.swap_ab for config in configs)


@pytest.mark.parametrize("choice", ["stream_k", "cluster_split_k"])
@pytest.mark.sampled(1)
def test_a_divided_k_runs_the_epilogue_once(device, choice):
    def epilogue(accum, residual):
        D, kept, totals = accum + residual, accum, activation.sum(accum, -1)
        return D, kept, totals

    m, n, k = 40, 48, 1104
    a, b, residual = integers((m, k)), integers((k, n), seed=1), integers((m, n), seed=2)
    out, kept = poisoned(device, (m, n)), poisoned(device, (m, n), np.float32)
    totals = device.put(np.full(m, np.nan, np.float32))
    operands = {"residual": device.put(residual), "kept": kept.view, "totals": totals}
    fused = ops.EpilogueArguments(epilogue, D=out.view, **operands)
    left, right = Framed(device, a).view, Framed(device, b, "columns").view
    args = ops.GemmArguments(left, right, out.view, np.float32, epilogue=fused)
    offered = ops.get_operators(
        args, lambda x: getattr(vars(x.design).get("config"), choice, False)
    )
    offered[0].run(args)
    product = wide(a) @ wide(b)
    np.testing.assert_array_equal(out.read(), wide((product + wide(residual)).astype(BF16)))
    np.testing.assert_array_equal(kept.read(), product)
    np.testing.assert_array_equal(device.get(totals), product.sum(-1))
