"""The Hopper GEMM with mixed inputs is exact on small integers, in each of its arrangements."""

import numpy as np
import pytest
import torch
from devices import Gpu
from narrow_inputs import E8M0, NARROW, narrow_input
from products import BF16, Framed, grouped_product, in_use, integers, poisoned, wide

from warploom import Float4E2M1FN, Int4, Int8, Uint4
from warploom import operators as ops
from warploom.ir import SM_90A
from warploom.kernels.gemm.problem import GemmProblem
from warploom.kernels.gemm.sm90.mixed.config import MixedConfig
from warploom.kernels.gemm.sm90.mixed.configs import CONFIGS
from warploom.kernels.gemm.sm90.mixed.heuristic import DENSE, SM90_MIXED
from warploom.operators.fusion.activation import rope, sum
from warploom.operators.providers.cutedsl.gemm import sm90_mixed
from warploom.runtime.properties import assumed_device

FAMILIES = {
    ops.GemmArguments: sm90_mixed.Sm90MixedInputGemmOperator,
    ops.GroupedGemmArguments: sm90_mixed.Sm90MixedInputGroupedGemmOperator,
    ops.MaskedGemmArguments: sm90_mixed.Sm90MixedInputMaskedGemmOperator,
}
HOPPER = assumed_device(SM_90A, 132)
SMALL = MixedConfig(128, 16)
TALL = MixedConfig(256, 48)
SPLIT = MixedConfig(64, 8, split_k=2, cluster_split_k=True, tile_k=256, warps_m=2, warps_k=4)


def halves(accum, bias):
    gate, up = (accum + bias).chunk(2, -1)
    return gate - 2 * up


def alternating(accum):
    return accum[..., ::2] - 2 * accum[..., 1::2]


def rotated(accum, cos, sin):
    return rope(accum, cos, sin, 128)


def with_residual(accum, bias, residual):
    return accum + bias + residual


def with_sums(accum):
    return {
        "D": accum,
        "of_rows": sum(accum, -1, keepdim=True),
        "of_columns": sum(accum, -2, keepdim=True),
    }


def check(device, config, sizes, dtype, group, form="dense", epilogue=None, **weights):
    """Run a config, or else the best, and compare with float64."""
    (m, n, k), is_b = sizes, weights.get("is_b", True)
    rows, columns = (m, n) if is_b else (n, m)
    a = integers((3, rows, k) if form == "masked" else (rows, k), weights.get("wide_type", BF16))
    shape = (columns, k) if form == "dense" else (3, columns, k)
    narrow, b = narrow_input(device, shape, dtype, group, **weights)
    given, b = Framed(device, a, "rows").view, b.swapaxes(-1, -2)
    kind, inputs, used = ops.GemmArguments, {"A": given, "B": narrow}, 1
    if form == "dense":
        expected = wide(a) @ b if is_b else (wide(a) @ b).T
        inputs = inputs if is_b else {"A": narrow, "B": given.T}
    elif form == "masked":
        counts, kind = np.int32([m, 0, m // 2]), ops.MaskedGemmArguments
        inputs["counts"], expected, used = device.put(counts), wide(a) @ b, in_use(counts, m)
    else:
        ends, kind = np.int32([m // 3, m // 3, m - 1]), ops.GroupedGemmArguments
        inputs["offsets"], used = device.put(ends), np.arange(m)[:, None] < m - 1
        if form == "gathered":
            indices = np.random.default_rng(0).integers(0, m, m, np.int32)
            inputs["A"], a = ops.GatheredOperand(given, device.put(indices)), a[indices]
        expected = grouped_product(a, b, ends)

    shapes = {"bias": (n,), "residual": (m, n), "cos": (m, 64), "sin": (m, 64)}
    names = epilogue.__code__.co_varnames[1 : epilogue.__code__.co_argcount] if epilogue else ()
    fused = {name: integers(shapes[name], np.float32, seed=at) for at, name in enumerate(names)}
    results = torch.from_numpy(expected)
    if epilogue:
        results = epilogue(results, **{name: torch.from_numpy(x) for name, x in fused.items()})
    results = results if isinstance(results, dict) else {"D": results.numpy() * used}
    outputs = {name: poisoned(device, x.shape, np.float32) for name, x in results.items()}
    if epilogue:
        tensors = {name: device.put(x) for name, x in fused.items()}
        tensors |= {name: x.view for name, x in outputs.items()}
        inputs["epilogue"] = ops.EpilogueArguments(epilogue, **tensors)
    args = kind(out=outputs["D"].view, accumulator_type=np.float32, **inputs)
    family, problem = FAMILIES[kind], args.problem()
    config = config or next(SM90_MIXED.rank(problem, HOPPER))
    family._member(args, problem, config).run(args)
    for name, output in outputs.items():
        np.testing.assert_array_equal(output.read(), results[name])


@pytest.mark.parametrize(
    ("config", "sizes", "dtype", "group", "form", "epilogue", "weights"),
    [
        (SPLIT, (5, 70, 290), Uint4, 32, "dense", with_sums, {"zero_type": np.uint8}),
        (SMALL, (19, 96, 136), Float4E2M1FN, 32, "gathered", halves, {"scale_type": E8M0}),
        (TALL, (3, 128, 200), Int4, 128, "dense", rotated, {"scale_layout": "rows"}),
        (MixedConfig(256, 64, 2), (260, 70, 33), Int8, "row", "dense", None, {"is_b": False}),
    ],
)
def test_arrangements(device, config, sizes, dtype, group, form, epilogue, weights):
    check(device, config, sizes, dtype, group, form, epilogue, **weights)


def test_tiles_of_eight_rows_never_share_a_partial_sum_of_a_column(device):
    check(device, None, (16, 128, 256), Int8, "row", epilogue=with_sums)
    with pytest.raises(ValueError, match="a reduction over rows needs tiles of a multiple of 16"):
        check(device, SPLIT, (9, 64, 512), Int8, "row", epilogue=with_sums)


@pytest.mark.parametrize(
    ("sizes", "uses_wgmma", "split_k"),
    [((1, 4096, 14336), False, 2), ((16, 28672, 4096), False, 1), ((2048, 4096, 4096), True, 1)],
)
def test_the_best_config_fills_the_gpu(sizes, uses_wgmma, split_k):
    kind = next(DENSE.kinds())
    kind = kind if kind.narrow == "b" else kind._replace(a=kind.b, b=kind.a)
    problem = GemmProblem(kind, *sizes)
    best = next(SM90_MIXED.rank(problem, HOPPER))
    assert (best.uses_wgmma, best.split_k) == (uses_wgmma, split_k)
    assert all(x.cluster_size == 1 for x in SM90_MIXED.rank(problem._replace(max_sms=1), HOPPER))
    assert not list(SM90_MIXED.rank(problem._replace(k=0), HOPPER))


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"warps_m": 2, "warps_k": 4, "tile_k": 256}, "whole warpgroups"),
        ({"warps_m": 4, "warps_k": 2, "tile_k": 256}, "needs cluster_split_k"),
        ({"split_k": 2}, "only in a cluster"),
        ({"tile_k": 96}, "a K of 64, 128 or 256"),
    ],
)
def test_a_config_that_cannot_work_is_refused(choices, message):
    with pytest.raises(ValueError, match=message):
        MixedConfig(128, 64, **choices)


@pytest.mark.gpu
@pytest.mark.parametrize("config", CONFIGS, ids=range(len(CONFIGS)))
def test_every_config(config):
    check(Gpu(), config, (300, 1000, 4130), Int4, 128)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(28))
def test_formats_forms_and_epilogues(seed):
    rng, dtype = np.random.default_rng(seed), NARROW[seed % len(NARROW)]
    form = ["dense", "grouped", "gathered", "masked"][seed // len(NARROW)]
    epilogues = [None, halves, alternating, with_residual] + [rotated, with_sums] * (
        form == "dense"
    )
    wide_type = [BF16, np.float16][rng.integers(2)]
    zero_types = [None, np.int8 if dtype.signed else np.uint8, wide_type]
    check(
        Gpu(),
        None,
        (int(rng.choice([7, 40, 700])), 1152, int(rng.choice([328, 2056]))),
        dtype,
        [None, "tensor", "row", 32, 32, 64, 128, 128][rng.integers(8)],
        form,
        epilogues[seed % len(epilogues)],
        wide_type=wide_type,
        scale_type=[wide_type, np.float16, np.float32, E8M0][rng.integers(4)],
        zero_type=zero_types[rng.integers(3)] if dtype.is_integer else None,
        scale_layout=["columns", "rows"][rng.integers(2)],
    )
