"""What `quantize` rounds to, and what it refuses."""

import ml_dtypes
import numpy as np
import pytest
import torch

import warploom.torch as wt
from warploom.torch.arguments import FLOATS
from warploom.torch.quantization import formats

SCHEMES = [
    ("int4", {"group_size": 32}),
    ("int4", {"group_size": 64, "zero_point": True}),
    ("int8", {}),
    ("int8", {"group_size": 128, "zero_point": True}),
    ("fp8", {}),
    ("mxfp4", {}),
]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("format", "options"), SCHEMES)
def test_small_integers_and_zeros_are_exact(format, options, dtype):
    torch.manual_seed(0)
    for low, high in [(-4, 4), (0, 3), (0, 0), *[(-8, 7), (-7, 6)] * (format != "mxfp4")]:
        weight = torch.randint(low, high + 1, (2, 5, 131)).to(dtype)
        found = wt.quantize(weight, format, **options)
        assert (found.shape, found.dtype, found.format) == (weight.shape, dtype, format)
        assert torch.equal(found.dequantize(), weight)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("format", "options"), SCHEMES[:4])
def test_integers_are_within_half_a_step_of_the_tightest_scale(format, options, dtype):
    torch.manual_seed(0)
    weight = (torch.randn(9, 256) * torch.logspace(-3, 3, 9)[:, None] + 1e-3).to(dtype)
    found = wt.quantize(weight, format, **options).dequantize(torch.float32)
    groups, errors = [
        x.double().unflatten(1, (-1, options.get("group_size", 256)))
        for x in (weight, found - weight)
    ]
    low, high, half = (
        groups.amin(2).clamp(max=0),
        groups.amax(2).clamp(min=0),
        2 ** int(format[3]) / 2,
    )
    step = torch.maximum(-low / half, high / (half - 1))
    step = (high - low) / (2 * half - 1) if options.get("zero_point") else step
    assert (errors.abs().amax(2) <= (step * 1.01 + 2**-24) / 2).all()


def test_fp8_spans_its_range():
    weight = torch.randn(4, 64)
    scale = weight.abs().amax(1, True) / 448
    expected = (weight / scale).to(torch.float8_e4m3fn).float() * scale
    assert torch.equal(wt.quantize(weight, "fp8").dequantize(), expected)


def test_mxfp4_rounds_as_the_specification_does():
    ties = torch.arange(-31, 33).view(2, 32) / 4 - 0.25
    weight = torch.cat(
        [torch.randn(6, 32) * torch.logspace(-30, 30, 6)[:, None], ties, ties + 2e-7]
    )
    scale = 2 ** (weight.double().abs().amax(1, True).log2().floor() - 2)
    codes = (weight / scale).clamp(-6, 6).numpy().astype(ml_dtypes.float4_e2m1fn)
    expected = torch.from_numpy(codes.astype(np.float64)) * scale
    assert torch.equal(wt.quantize(weight, "mxfp4").dequantize().double(), expected)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("format", "options"), SCHEMES)
def test_the_ends_of_a_type_stay_finite(format, options, dtype):
    info = torch.finfo(dtype)
    ends = [[info.max, -info.max], [info.max, 1], [info.tiny * info.eps, 0]]
    found = wt.quantize(torch.tensor(ends, dtype=dtype), format, **options).dequantize()
    assert found.isfinite().all() and found[0, 0] > 0.4 * info.max and found[2, 1] == 0


def test_a_large_weight_is_converted_in_pieces(monkeypatch):
    weight = torch.randn(3, 5, 70).mT
    expected = wt.quantize(weight, "int4", zero_point=True).dequantize()
    monkeypatch.setattr(formats, "_ELEMENTS_AT_ONCE", 64)
    assert torch.equal(wt.quantize(weight, "int4", zero_point=True).dequantize(), expected)


@pytest.mark.parametrize(
    ("weight", "format", "options", "message"),
    [
        (torch.ones(4, 8), "int3", {}, "one of int4, int8, fp8, mxfp4"),
        (torch.ones(4, 8), "int4", {"group_size": 48}, "32, 64 or 128"),
        (torch.ones(4, 8), "mxfp4", {"group_size": 64}, "groups of 32"),
        (torch.ones(4, 8), "fp8", {"zero_point": True}, "fp8 has none"),
        (torch.ones(4, 8), "int4", {"zero_point": 8}, "True or False"),
        (torch.ones(8), "int4", {}, r"\(N, K\)"),
        (torch.ones(0, 8), "int4", {}, "not empty"),
        (torch.ones(4, 8, dtype=torch.int8), "int4", {}, "not torch.int8"),
        (np.ones((4, 8)), "int4", {}, "not ndarray"),
        (torch.tensor([[1, torch.nan]]), "int4", {}, "infinity or a NaN"),
        (torch.tensor([[1, -torch.inf]]), "mxfp4", {}, "infinity or a NaN"),
    ],
)
def test_refusals(weight, format, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        wt.quantize(weight, format, **options)
