"""The GEMM calls under autograd and the compiler. On the CPU, they run on the simulator."""

import numpy as np
import pytest
import torch
from torch_gradients import assert_same_gradients, by_group, leaf, swiglu

import warploom
import warploom.torch as wl
from warploom.operators import ScaleMode
from warploom.operators.fusion.activation import gelu
from warploom.torch import epilogues


def bias_gelu(accum, bias, alpha):
    return gelu(alpha * accum + bias)


@pytest.mark.parametrize(("a", "b"), [((2, 8, 16), (16, 8)), ((8, 16), (2, 16, 8))])
def test_gradients_of_broadcast_batches(place, a, b):
    assert_same_gradients(wl.matmul, torch.matmul, leaf(place, *a), leaf(place, *b))


def test_gradients_through_an_epilogue(place):
    assert_same_gradients(
        lambda a, b, bias: wl.matmul(a, b.T, bias_gelu, bias=bias, alpha=0.5),
        lambda a, b, bias: bias_gelu(a @ b.T, bias, 0.5),
        *[leaf(place, *shape) for shape in ((8, 16), (24, 16), (24,))],
    )


def test_gradients_of_groups_with_a_bias_each(place):
    offsets = torch.tensor([5, 5, 12], dtype=torch.int32, device=place)

    def reference(a, b, bias):
        ones = a.new_ones(len(a), 1)
        return bias_gelu(by_group(a, b, offsets), by_group(ones, bias, offsets), 1.0)

    assert_same_gradients(
        lambda a, b, bias: wl.grouped_matmul(a, b, offsets, bias_gelu, bias=bias, alpha=1),
        reference,
        *[leaf(place, *shape) for shape in ((16, 16), (3, 16, 8), (3, 1, 8))],
    )


@pytest.mark.parametrize("dtype", [torch.float32, warploom.Float32, {"D": np.float32}])
@pytest.mark.parametrize("kind", ["plain", "fused", "fp8", "main_grad", "conv"])
def test_every_kind_of_call_takes_every_spelling_of_out_dtype(kind, dtype):
    a, b = leaf("meta", 8, 16), leaf("meta", 16, 16)
    if kind == "main_grad":
        b.main_grad = torch.empty(16, 16, device="meta")
    options = {"fused": {"epilogue": swiglu}, "fp8": {"fp8": "rowwise"}}.get(kind, {})
    if kind == "conv":
        found = wl.conv(a[None], b[:, None], stride=np.int64(1), out_dtype=dtype)
    else:
        found = wl.matmul(a, b, out_dtype=dtype, **options)
    assert found.dtype == torch.float32 and found.requires_grad


@pytest.mark.parametrize("case", ["linear", "fused", "grouped", "along_k", "scaled", "conv"])
@pytest.mark.sampled(2)
def test_opcheck(place, case):
    a, b, bias = leaf(place, 8, 16), leaf(place, 8, 16), leaf(place, 8)
    offsets = torch.tensor([3, 8], dtype=torch.int32, device=place)
    plain, rows = epilogues.pack(None, {}, a).arguments, ScaleMode.RowWise.name
    fused = epilogues.pack(bias_gelu, {"bias": bias, "alpha": 0.5}, a).arguments
    bytes_, scale = a.detach().to(torch.int8), bias.detach().float()
    scales = scale, scale, rows, rows, "SwizzleNone"
    name, arguments = {
        "linear": ("linear", (a, b, bias)),
        "fused": ("matmul", (a, leaf(place, 16, 8), None, None, None, *fused)),
        "grouped": ("matmul", (a, leaf(place, 2, 16, 8), offsets, None, None, *plain)),
        "along_k": ("matmul", (leaf(place, 16, 8), b, offsets, None, None, *plain)),
        "scaled": ("scaled_matmul", (bytes_, bytes_.T, None, *scales, None, *plain)),
        "conv": (
            "conv",
            (leaf(place, 1, 4, 8), leaf(place, 8, 2, 8), [2], [1], [1], None, None, *fused),
        ),
    }[case]
    results = torch.library.opcheck(getattr(torch.ops.warploom, name).default, arguments)
    assert set(results.values()) == {"SUCCESS"}


def test_scaled_and_convolving_products_compile(place):
    def both(x, scale):
        quantized, rows = x.to(torch.float8_e4m3fn), ScaleMode.RowWise
        product = wl.scaled_matmul(quantized, quantized.T, scale, scale, rows, rows)
        return product, wl.conv(x[None], x[:, None], lambda accum: -accum, padding=0)[0]

    x, scale = (
        torch.randint(-2, 3, (8, 16), device=place).bfloat16(),
        torch.full((8,), 2.0, device=place),
    )
    scaled, convolved = torch.compile(both, fullgraph=True, backend="aot_eager")(x, scale)
    assert torch.equal(scaled, 4 * x @ x.T) and torch.equal(convolved, -x @ x.T)
