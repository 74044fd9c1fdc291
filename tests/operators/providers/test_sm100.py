"""The Blackwell operators compute exactly, write nothing else, and compile without spills."""

import ml_dtypes
import numpy as np
import pytest
from products import (
    BF16,
    E4M3,
    E5M2,
    Framed,
    grouped_product,
    in_use,
    integers,
    k_grouped_product,
    poisoned,
    scaled,
    wide,
)

import warploom
from warploom import operators as ops
from warploom.kernels.gemm.sm100 import Sm100Config as Config
from warploom.operators import ScaleMode, ScaleSwizzleMode
from warploom.operators.dispatcher import choosing
from warploom.operators.dispatcher.family import device_of
from warploom.operators.providers.cutedsl import gemm

FP4, E8M0 = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e8m0fnu
FORMATS = {"mxfp8": (E4M3, E8M0, 32), "mxfp4": (FP4, E8M0, 32), "nvfp4": (FP4, E4M3, 16)}
FORMATS["fp4 by 16"] = FP4, E8M0, 16
SWIZZLED = ScaleSwizzleMode.Swizzle32x4x4
TF32 = ops.PerformanceControls(allow_tf32=True)


def alone(tile_n, **options):
    return Config(tile_n, (1, 1), use_2cta=False, **options)


def run(args, config):
    """Run the shipped operator that has a config."""
    (operator,) = [x for x in ops.get_operators(args, target_sm="100a") if x.config == config]
    operator.run(args)
    assert all(kernel.cubin for kernel in operator.compile(args).compiled_obj.kernels)


def assert_holds(out, expected, dtype=np.float32):
    np.testing.assert_array_equal(out.read(), wide(expected.astype(dtype)))


def microscaled(device, name, shape, seed, layout="rows"):
    """Return the values, the factors and the mode of (..., rows, K), and what they stand for."""
    (dtype, factor_type, length), (*batch, rows, k) = FORMATS[name], shape
    values, rng = integers(shape, dtype, seed=seed), np.random.default_rng(seed)
    down, across = -(-rows // 128), -(-k // (4 * length))
    factors = 2.0 ** rng.integers(-1, 2, (*batch, 128 * down, 4 * across))
    chunks = factors.reshape(-1, 4, 32, across, 4).transpose(0, 3, 2, 1, 4)
    if dtype is FP4:
        torch = pytest.importorskip("torch")
        codes = values.view(np.uint8)
        pairs = Framed(device, codes[..., ::2] | codes[..., 1::2] << 4).view
        placed = torch.as_tensor(pairs).view(torch.float4_e2m1fn_x2)
    else:
        placed = Framed(device, values, layout).view
    true = wide(values) * factors.repeat(length, -1)[..., :rows, :k]
    return placed, device.put(chunks.ravel().astype(factor_type)), ScaleMode((1, 1, length)), true


def microscaled_pair(device, name, of_a, of_b, layout="rows"):
    a, scale_a, mode, true_a = microscaled(device, name, of_a, 1, layout)
    b, scale_b, mode, true_b = microscaled(device, name, of_b, 2, layout)
    left = ops.ScaledOperand(a, scale_a, mode, SWIZZLED)
    right = ops.ScaledOperand(b.swapaxes(-1, -2), scale_b, mode, SWIZZLED)
    return left, right, true_a @ true_b.swapaxes(-1, -2)


def gate(accum, bias):
    first, second = (accum + bias).chunk(2, -1)
    return first * second


@pytest.mark.parametrize(
    ("config", "types", "layouts"),
    [
        (Config(), (BF16, BF16, BF16), "rows columns rows"),
        (Config(192, use_clc=True), (np.float16,) * 3, "columns rows columns"),
        (alone(64, tma_store=False), (np.float32,) * 3, "columns rows odd"),
        (alone(128, use_clc=True), (np.int8, np.int8, np.int32), "columns rows rows"),
        (Config(128, (4, 1), use_clc=True, fallback=(2, 1)), (E4M3, E5M2, BF16), "rows rows rows"),
    ],
    ids=["pair", "clc", "tf32", "int8", "fallback"],
)
@pytest.mark.sampled(1)
def test_dense(blackwell, config, types, layouts):
    a, b = integers((2, 264, 150), types[0]), integers((150, 272), types[1], seed=1)
    of_a, of_b, of_out = layouts.split()
    out = poisoned(blackwell, (2, 264, 272), types[2], of_out)
    inputs = Framed(blackwell, a, of_a).view, Framed(blackwell, b, of_b).view
    sums = np.int32 if types[2] is np.int32 else np.float32
    run(ops.GemmArguments(*inputs, out.view, sums, performance=TF32), config)
    assert_holds(out, wide(a) @ wide(b), types[2])


@pytest.mark.parametrize(
    ("name", "config", "layout"),
    [
        ("mxfp8", alone(128), "columns"),
        ("mxfp4", Config(128, use_clc=True), "rows"),
        ("nvfp4", Config(256, (2, 2), use_clc=True, fallback=(2, 1)), "rows"),
        ("fp4 by 16", Config(128, (4, 1), fallback=(2, 1)), "rows"),
    ],
    ids=["mxfp8", "mxfp4", "nvfp4", "static fallback"],
)
@pytest.mark.sampled(1)
def test_block_scaled(blackwell, name, config, layout):
    a, b, expected = microscaled_pair(blackwell, name, (2, 150, 352), (280, 352), layout)
    out = poisoned(blackwell, expected.shape, np.float32)
    run(ops.GemmArguments(a, b, out.view, np.float32), config)
    assert_holds(out, expected)


def test_grouped_with_row_scales(blackwell):
    ends, mode = np.array([3, 3, 280, 300], np.int32), ScaleMode.RowWise
    a, b = integers((310, 144), E4M3), integers((4, 72, 144), E4M3, seed=1)
    (scale_a, true_a), (scale_b, true_b) = scaled(blackwell, a, mode), scaled(blackwell, b, mode, 1)
    left = ops.ScaledOperand(blackwell.put(a), scale_a, mode)
    right = ops.ScaledOperand(blackwell.put(b).swapaxes(1, 2), scale_b, mode)
    out = poisoned(blackwell, (310, 72), BF16)
    run(
        ops.GroupedGemmArguments(left, right, out.view, np.float32, blackwell.put(ends)), Config(64)
    )
    assert_holds(out, grouped_product(true_a, true_b.swapaxes(1, 2), ends), BF16)


@pytest.mark.parametrize(
    ("gathered", "config"), [("", Config(128)), ("a", alone(64)), ("ab", alone(256))], ids=str
)
@pytest.mark.sampled(1)
def test_groups_along_k(blackwell, gathered, config):
    ends, indices = np.int32([0, 5, 5, 140, 180]), np.arange(200, dtype=np.int32) * 7 % 50
    indices[180:], operands, whole = -1, [], []
    for name, width in ("a", 136), ("b", 72):
        x = integers((50 if name in gathered else 200, width), seed=width)
        x[-1, 3] = x[4, 5] = np.nan  # Each spoils only the groups that have it.
        view = Framed(blackwell, x).view
        operands.append(
            ops.GatheredOperand(view, blackwell.put(indices)) if name in gathered else view
        )
        whole.append(x[indices] if name in gathered else x)
    out = poisoned(blackwell, (5, 136, 72), BF16)
    a, b = operands
    run(ops.KGroupedGemmArguments(a.T, b, out.view, np.float32, blackwell.put(ends)), config)
    assert_holds(out, k_grouped_product(whole[0].T, whole[1], ends), BF16)


def test_gathered_rows_through_a_gate(blackwell):
    ends, indices = np.int32([3, 3, 140]), np.arange(150, dtype=np.int32) * 7 % 50
    x, b, bias = integers((50, 72)), integers((3, 72, 80), seed=1), integers(80, np.float32)
    a = ops.GatheredOperand(Framed(blackwell, x).view, blackwell.put(indices))
    out = poisoned(blackwell, (150, 40), np.float32)
    fused = ops.EpilogueArguments(gate, D=out.view, bias=blackwell.put(bias))
    given = a, blackwell.put(b), out.view, np.float32, blackwell.put(ends), fused
    run(ops.GroupedGemmArguments(*given), alone(256))
    expected = np.prod(np.split(grouped_product(x[indices], b, ends) + bias, 2, -1), axis=0)
    expected[140:] = 0
    assert_holds(out, expected)


def test_masked_with_block_scales(blackwell):
    counts = np.int32([0, 150, 17])
    a, b, product = microscaled_pair(blackwell, "mxfp8", (3, 150, 160), (3, 72, 160))
    out = poisoned(blackwell, product.shape, np.float32)
    run(ops.MaskedGemmArguments(a, b, out.view, np.float32, blackwell.put(counts)), Config(128))
    assert_holds(out, np.where(in_use(counts, 150), product, 0))


def test_a_gate_takes_a_half_from_each_block_of_a_pair(blackwell):
    a, b, expected = microscaled_pair(blackwell, "nvfp4", (140, 64), (256, 64))
    bias, out = integers(256, np.float32), poisoned(blackwell, (140, 128), np.float32)
    warploom.matmul(a, b, out.view, gate, bias=blackwell.put(bias))
    assert_holds(out, np.prod(np.split(expected + bias, 2, -1), axis=0))


def test_an_epilogue_with_a_gate_and_a_reduction(blackwell):
    def epilogue(accum, bias):
        D = gate(accum, bias)
        total = D.sum(-1, keepdim=True)
        return D, total

    a, b, bias = integers((140, 40)), integers((40, 80), seed=1), integers(80, np.float32)
    out, total = poisoned(blackwell, (140, 40), np.float32), blackwell.put(np.zeros((140, 1), "f4"))
    fused = ops.EpilogueArguments(epilogue, D=out.view, bias=blackwell.put(bias), total=total)
    run(ops.GemmArguments(*map(blackwell.put, (a, b)), out.view, np.float32, fused), alone(64))
    expected = np.prod(np.split(wide(a) @ wide(b) + bias, 2, -1), axis=0)
    assert_holds(out, expected)
    np.testing.assert_array_equal(blackwell.get(total), expected.sum(-1, keepdims=True))


def test_the_torch_op_takes_swizzled_scales(blackwell):
    torch = pytest.importorskip("torch")
    from warploom.torch import scaled_matmul

    a, b, expected = microscaled_pair(blackwell, "mxfp4", (8, 32), (16, 32))
    values = [x.quantized.tensor.view.owner for x in (a, b)]
    codes = [blackwell.get(x.scale.tensor.view.owner).view(np.uint8) for x in (a, b)]
    scales = [torch.as_tensor(blackwell.put(x)).view(torch.float8_e8m0fnu) for x in codes]
    result = scaled_matmul(*values, *scales, a.mode, b.mode, swizzle=SWIZZLED)
    np.testing.assert_array_equal(result.double().cpu(), wide(expected.astype(BF16)))


def test_rows_that_pad_the_scales_reach_no_total(blackwell):
    def epilogue(accum):
        D, total = accum, accum.sum()
        return D, total

    factors, ones = np.full((32, 4, 4), np.nan, E8M0), blackwell.put(np.ones((8, 128), E4M3))
    factors[:8, 0] = 1
    a, b = (
        ops.ScaledOperand(x, blackwell.put(factors), ScaleMode.Blockwise1x32, SWIZZLED)
        for x in (ones, ones.T)
    )
    total = blackwell.put(np.zeros(1, np.float32))
    warploom.matmul(a, b, epilogue=epilogue, total=total)
    assert blackwell.get(total) == 8 * 8 * 128


def test_swizzled_scales_may_have_any_shape(blackwell_simulator):
    values, scale = np.zeros((128, 128), E4M3), np.ones((4, 128), E8M0)
    a, b = (
        ops.ScaledOperand(x, scale, ScaleMode.Blockwise1x32, SWIZZLED) for x in (values, values.T)
    )
    assert ops.get_operators(ops.GemmArguments(a, b, np.zeros((128, 128), BF16), np.float32))


def test_packed_arrays_and_another_member_of_the_family(blackwell_simulator):
    values, scale = integers((8, 32), FP4), np.ones(512, E8M0)
    a, b = (
        ops.ScaledOperand(warploom.cute.runtime.packed(x), scale, ScaleMode.Blockwise1x32, SWIZZLED)
        for x in (values, values.T)
    )
    np.testing.assert_array_equal(wide(warploom.matmul(a, b)), wide(values) @ wide(values).T)
    out = warploom.cute.runtime.make_fake_tensor(
        warploom.BFloat16, (8, 8), (8, 1), assumed_align=16
    )
    args = ops.GemmArguments(a, b, out, np.float32)
    (operator,) = ops.get_operators(args, target_sm="103f", limit=1)
    assert operator.compile(args, "103f").compiled_obj.kernels[0].cubin


def test_fp4_is_no_result_and_no_operand_of_an_epilogue(blackwell_simulator):
    x, narrow = np.zeros((8, 8), BF16), warploom.cute.runtime.packed(np.zeros((8, 8), FP4))
    with pytest.raises(TypeError, match="`out` can't hold Float4E2M1FN"):
        warploom.matmul(x, x, out_dtype=warploom.Float4E2M1FN)
    with pytest.raises(TypeError, match="narrower than a byte"):
        warploom.matmul(x, x, epilogue=lambda accum, bias: accum + bias, bias=narrow)


def plain(m=256, n=256, k=64, dtype=BF16, **options):
    a, b = np.zeros((m, k), dtype), np.zeros((n, k), dtype).T
    return ops.GemmArguments(a, b, np.zeros((m, n), np.float32), np.float32, **options)


def family_for(args, arch):
    with warploom.simulate(arch=arch):
        return choosing.choose(args, args.problem(), device_of(args))[0]


def test_what_the_kernel_lacks_goes_to_ampere(simulator):
    values, out = np.zeros((128, 128), E4M3), np.zeros((128, 128), BF16)
    a = ops.ScaledOperand(values, np.ones(128, "f4"), ScaleMode.Blockwise1x128)
    b = ops.ScaledOperand(values.T, np.ones(1, "f4"), ScaleMode.Blockwise128x128)
    others = [
        plain(8, 8, 7),
        plain(k=0),
        plain(dtype="f4"),
        ops.GemmArguments(a, b, out, np.float32),
    ]
    assert {family_for(args, "sm_100a") for args in others} == {gemm.Sm80GemmOperator}
    images = ops.ConvolutionArguments(
        *np.zeros((2, 8, 1, 8), BF16), out[:8, None, :8].copy(), np.float32
    )
    assert family_for(images, "sm_100a") is gemm.Sm80ConvolutionOperator
    assert (
        family_for(plain(), "sm_100a") is family_for(plain(), "sm_103a") is gemm.Sm100GemmOperator
    )
    groups = ops.GroupedGemmArguments(values, values[None], out, np.float32, np.ones(1, np.int32))
    assert family_for(groups, "sm_100a") is gemm.Sm100GroupedGemmOperator
    assert family_for(plain(), "sm_90a") is gemm.Sm90GemmOperator


def test_ampere_serves_sm_120():
    a, b, ends = integers((40, 32)), integers((2, 32, 24), seed=1), np.array([8, 40], np.int32)
    with warploom.simulate(arch="sm_120a"):
        np.testing.assert_array_equal(wide(warploom.matmul(a, b)), wide(a) @ wide(b))
        grouped = warploom.grouped_matmul(a, b, ends)
        found = ops.get_operators(plain(), target_sm="120a")
        assert all(kernel.cubin for kernel in found[0].compile(plain()).compiled_obj.kernels)
    np.testing.assert_array_equal(wide(grouped), grouped_product(a, b, ends))
    assert {type(operator) for operator in found} == {gemm.Sm80GemmOperator}


def test_the_ranking_is_by_rows_held_then_by_the_scheduler():
    with warploom.simulate(arch="sm_100a", multiprocessors=148):
        small, large = (ops.get_operators(plain(x, x))[0] for x in (256, 8192))
        limited = ops.get_operators(plain(performance=ops.PerformanceControls(max_sms=1)))
    assert (small.config, large.config) == (Config(64), Config(256, use_clc=True))
    design = large.metadata.design
    assert isinstance(design, ops.metadata.Sm100DesignMetadata)
    assert design.mma_instruction_type is ops.mma.BlackwellTcgen05Mma
    assert (design.tile_shape, design.use_2cta_mma) == ((256, 256, 64), True)
    assert list(map(str, large.metadata.supported_targets)) == ["100f", "110f"]
    own = [x.config for x in limited if isinstance(x, gemm.Sm100GemmOperator)]
    assert own
    assert not any(config.use_2cta or config.use_clc for config in own)


@pytest.mark.parametrize(
    ("arch", "change", "message"),
    [
        ("sm_90a", {}, "100f"),
        ("sm_120a", {}, "100f"),
        ("sm_100a", {"swizzle": ScaleSwizzleMode.SwizzleNone}, "must have the swizzle"),
        ("sm_100a", {"scale": np.ones(512, np.float32)}, "must hold Float8E8M0FNU"),
        ("sm_100a", {"scale": np.ones(513, E8M0)[1:]}, "aligned to 16 bytes"),
        ("sm_100a", {"scale": np.ones(256, E8M0)}, "must have 512 factors"),
    ],
)
def test_wrong_block_scales_are_refused(arch, change, message):
    values = np.zeros((128, 128), E4M3)
    scale = {"scale": np.ones(512, E8M0), "mode": ScaleMode.Blockwise1x32, "swizzle": SWIZZLED}
    a, b = ops.ScaledOperand(values, **scale | change), ops.ScaledOperand(values.T, **scale)
    with warploom.simulate(arch=arch), pytest.raises((TypeError, ValueError), match=message):
        warploom.matmul(a, b)
