"""A sample of each family of kernels compiles with the oldest NVRTC, and comes out fast.

`make test-oldest-nvrtc` installs that NVRTC and runs these.
"""

import ml_dtypes
import numpy as np
import pytest
from isa.test_assembly import CHOICES, accepted, assemble, blackwell_choices
from products import BF16, E4M3

from warploom import ir
from warploom import operators as ops
from warploom.cute.runtime import packed
from warploom.ir.target import KNOWN_TARGETS
from warploom.isa.memory import Transfer
from warploom.operators import ScaledOperand, ScaleMode, ScaleSwizzleMode
from warploom.operators.fusion.activation import gelu
from warploom.runtime import nvrtc

FP4, E8M0 = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e8m0fnu
M = N = K = 4096


@pytest.fixture(autouse=True)
def _oldest_nvrtc(request):
    if not request.config.getoption("--oldest-nvrtc"):
        pytest.skip("needs --oldest-nvrtc")
    assert nvrtc.nvrtc_version() == nvrtc.OLDEST_NVRTC


def dense(dtype=BF16, m=M, out=BF16, accumulator=np.float32, epilogue=None):
    a, b = np.zeros((m, K), dtype), np.zeros((N, K), dtype)
    return ops.GemmArguments(a, b.T, np.zeros((m, N), out), accumulator, epilogue=epilogue)


def int8():
    return dense(np.int8, out=np.int32, accumulator=np.int32)


def fused():
    def biased_gelu(accum, bias):
        D = gelu(accum + bias)
        return D

    bias, result = np.zeros((1, N), BF16), np.zeros((M, N), BF16)
    return dense(epilogue=ops.EpilogueArguments(biased_gelu, bias=bias, D=result))


def blockwise_fp8():
    a, b = np.zeros((M, K), E4M3), np.zeros((N, K), E4M3)
    left = ScaledOperand(a, np.ones((M, K // 128), np.float32), ScaleMode.Blockwise1x128)
    scale = np.ones((N // 128, K // 128), np.float32)
    right = ScaledOperand(b.T, scale.T, ScaleMode.Blockwise128x128)
    return ops.GemmArguments(left, right, np.zeros((M, N), BF16), np.float32)


def grouped():
    a, b, out = np.zeros((M, K), BF16), np.zeros((2, N, K), BF16), np.zeros((M, N), BF16)
    return ops.GroupedGemmArguments(a, b.mT, out, np.float32, offsets=np.int32([1000, M]))


def convolution():
    x, weight = np.zeros((8, 32, 32, 128), BF16), np.zeros((256, 3, 3, 128), BF16)
    out = np.zeros((8, 32, 32, 256), BF16)
    return ops.ConvolutionArguments(x, weight, out, np.float32, padding=1)


def block_scaled(dtype, scale_dtype, mode, size=1024):
    a = np.zeros((size, size), dtype)
    a, b = (packed(a), packed(a.T)) if dtype is FP4 else (a, a.T)
    scale = np.ones(size * size // ScaleMode.block(mode)[2], scale_dtype)
    left, right = (ScaledOperand(x, scale, mode, ScaleSwizzleMode.Swizzle32x4x4) for x in (a, b))
    return ops.GemmArguments(left, right, np.zeros((size, size), BF16), np.float32)


SAMPLES = {
    "80-bf16": dense,
    "90a-bf16": dense,
    "90a-bf16-decode": lambda: dense(m=16),
    "90a-bf16-fused": fused,
    "90a-fp8": lambda: dense(E4M3),
    "90a-fp8-blockwise": blockwise_fp8,
    "90a-int8": int8,
    "90a-grouped": grouped,
    "90a-convolution": convolution,
    "100a-bf16": dense,
    "100a-mxfp8": lambda: block_scaled(E4M3, E8M0, ScaleMode.Blockwise1x32),
    "100a-mxfp4": lambda: block_scaled(FP4, E8M0, ScaleMode.Blockwise1x32),
    "100a-nvfp4": lambda: block_scaled(FP4, E4M3, ScaleMode.Blockwise1x16),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_the_best_operator_neither_spills_nor_serialises_its_mmas(name):
    args, target = SAMPLES[name](), name.partition("-")[0]
    (operator,) = ops.get_operators(args, target_sm=target, limit=1)
    assert operator.designed_for_min_cc == int(target.removesuffix("a"))
    kernels = operator.compile(args, target).compiled_obj.kernels
    assert {(kernel.spill_bytes, kernel.notes) for kernel in kernels} == {(0, ())}


def test_every_form_of_hopper_assembles():
    assert assemble(ir.SM_90A, (form for each in CHOICES for form in accepted(*each))) > 500


@pytest.mark.parametrize("group", [1, 2])
def test_every_form_of_blackwell_assembles(group):
    forms = (form for each in blackwell_choices(group) for form in accepted(*each))
    # Accesses of 256 bits came with PTX 8.8, and only a program that asks for one gets it.
    forms = (form for form in forms if not (isinstance(form, Transfer) and form.bytes > 16))
    assert assemble(ir.SM_100A, forms) > 150


@pytest.mark.parametrize("target", [*KNOWN_TARGETS, ir.Target(100, "f")], ids=str)
def test_a_target_compiles_or_is_told_which_nvrtc_it_needs(target, monkeypatch):
    def probe():
        return nvrtc.compile_cuda(nvrtc.EMPTY_KERNEL, target, nvrtc.CompileOptions())

    if nvrtc.oldest_nvrtc_for(target) == nvrtc.OLDEST_NVRTC:
        assert probe().cubin
        return
    with pytest.raises(nvrtc.OldNvrtcError, match=f"{target} needs NVRTC"):
        probe()
    monkeypatch.setattr(nvrtc, "require_nvrtc", lambda target: None)
    with pytest.raises(nvrtc.Rejected, match="gpu-architecture"):
        probe()
