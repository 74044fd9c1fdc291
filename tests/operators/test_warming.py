"""`warmup` leaves nothing to compile, whether or not it had a GPU."""

import pytest
import torch
from runtime.conftest import cache_folder, fresh_driver, gpu, no_gpu  # noqa: F401
from runtime.fake_tensors import OnFakeGpu, on_fake_gpu
from typer.testing import CliRunner

import warploom
import warploom.torch as wt
from warploom.cli import app
from warploom.operators import GatheredOperand, PackedTensor, ScaledOperand, warming
from warploom.operators.dispatcher import calling, library
from warploom.operators.fusion.activation import swiglu
from warploom.operators.gemm_call import BIAS
from warploom.torch.ops.quantized import gemm_of

ABSENT = {"target": "sm_90a", "sm_count": 132}


@pytest.fixture
def asked(monkeypatch):
    """The kernels that a warmup would compile."""
    kernels = set()
    monkeypatch.setattr(warming, "_compile", lambda found, progress: kernels.update(found))
    return kernels


@pytest.fixture
def used(gpu, monkeypatch):  # noqa: F811
    """The kernels that calls on the fake GPU would launch."""
    kernels = set()

    class Noted:
        def __init__(self, checked, config, count):
            kernels.add(checked.variant(config).kernel)

        def approve(self, *_):
            pass

        launch = approve

    monkeypatch.setattr(calling, "_prepared", Noted)
    monkeypatch.setattr(calling.plans, "put", lambda *_: None)
    return kernels


def empty(*shape, dtype=torch.bfloat16):
    return on_fake_gpu(torch.empty(shape, dtype=dtype))


def test_a_module_gets_what_its_calls_and_their_gradients_need(asked, used):
    layers = wt.Linear(4096, 1024, device="meta"), wt.Linear(1024, 4096, False, device="meta")
    rows = [1, 2, 33, 200, 777, 4096]
    count = warploom.warmup(torch.nn.Sequential(*layers).bfloat16(), rows, backward=True, **ABSENT)
    for layer in layers:
        (n, k), bias = layer.weight.shape, layer.bias is not None
        for m in rows:
            x, weight, gradient = empty(m, k), empty(n, k), empty(m, n)
            wt.linear(x, weight, empty(n) if bias else None)
            wt.linear(gradient, weight.T)
            wt.linear(gradient.T, x.T)
    assert used <= asked and len(asked) == count < 2 * len(used)


@pytest.mark.parametrize(
    "options",
    ["int4 --group-size 128", "int4 --group-size 64 --zero-point", "int8", "fp8", "mxfp4"],
)
def test_quantised_weights_get_the_mixed_input_gemm(asked, used, options):
    words = f"warmup 256x512 --m 1-300 --bias --format {options} --target sm_90a --sm-count 132"
    assert CliRunner().invoke(app, words.split()).exit_code == 0
    format, *rest = options.split()
    group_size, zero_point = int(rest[1]) if rest else None, "--zero-point" in rest
    wide = torch.zeros(256, 512, dtype=torch.bfloat16)
    weight = wt.quantize(wide, format, group_size=group_size, zero_point=zero_point)
    parts = weight._parts.map(lambda x: x.as_subclass(OnFakeGpu))
    for m in (1, 16, 17, 300):
        call, inputs = gemm_of(empty(m, 512), parts, None, None, None)
        call = call._replace(epilogue=BIAS, operand_names=("bias",))
        calling.run(call, (*inputs, empty(256), None))
    assert used and used <= asked and all(kernel.kind.is_mixed for kernel in asked)


def test_a_quantised_module_gets_no_gradient_of_its_weights(asked):
    layer = wt.Linear(512, 256, bias=False, dtype=torch.bfloat16)
    wt.quantize_linears(layer, "int4", group_size=128)
    warploom.warmup(layer, 64, backward=True, **ABSENT)
    found = {(x.kind.b.dtype, x.kind.a.major, x.kind.b.major) for x in asked}
    assert found == {("Int4", "k", "k"), ("BFloat16", "k", "n")}


@pytest.mark.parametrize("grouping", ["offsets", "gathered", "masked"])
def test_experts_may_be_scaled_operands(asked, used, grouping):
    codes, scale = empty(8, 256, 256, dtype=torch.uint8), empty(8, 256, 4, dtype=torch.float16)
    weight = ScaledOperand(PackedTensor(codes, warploom.Int4), scale, (1, 128))
    warploom.warmup(weight, [4, 64], dtype=torch.float16, grouping=grouping, **ABSENT)
    x, ends = empty(64, 512, dtype=torch.float16), empty(8, dtype=torch.int32)
    if grouping == "masked":
        warploom.masked_matmul(empty(8, 64, 512, dtype=x.dtype), weight.mT, ends, expected_m=4)
    elif grouping == "gathered":
        warploom.grouped_matmul(GatheredOperand(x, empty(64, dtype=torch.int32)), weight.mT, ends)
    else:
        warploom.grouped_matmul(x, weight.mT, ends)
    assert used and used <= asked


def test_gathered_experts_that_are_stored_by_columns_get_their_gradient(asked):
    weight = torch.empty(8, 512, 256, dtype=torch.bfloat16).mT
    warploom.warmup(weight, 64, backward=True, grouping="gathered", **ABSENT)
    assert any(kernel.kind.k_offsets and kernel.kind.a_indices for kernel in asked)


def test_shapes_with_an_epilogue(asked, used):
    def epilogue(accum, r, alpha=1.0):
        return swiglu(accum) + alpha * r

    example = {"r": torch.empty(2, 512)}
    options = {"dtype": torch.float16, "epilogue": epilogue, "operands": example}
    warploom.warmup([(1024, 512)], range(1, 300), **options, **ABSENT)
    for m in (1, 2, 64, 299):
        a, b = empty(m, 512, dtype=torch.float16), empty(1024, 512, dtype=torch.float16).T
        wt.matmul(a, b, epilogue, r=empty(m, 512, dtype=torch.float32))
    assert used <= asked


def test_training_gets_the_product_that_saves(asked, used):
    def epilogue(accum, bias):
        return swiglu(accum + bias)

    options = {"epilogue": epilogue, "operands": {"bias": empty(1024)}, "backward": True}
    warploom.warmup([(1024, 512)], 256, **options, **ABSENT)
    wt.matmul(empty(256, 512).requires_grad_(), empty(1024, 512).T, epilogue, bias=empty(1024))
    assert used and used <= asked


@pytest.mark.parametrize("grouping", ["offsets", "gathered"])
def test_experts_get_their_products_and_both_gradients(asked, used, grouping):
    rows, weight, ends = [1, 64, 4096], empty(8, 768, 2048), empty(8, dtype=torch.int32)
    warploom.warmup([weight.shape], rows, bias=True, backward=True, grouping=grouping, **ABSENT)
    for m in rows:
        x, gradient = empty(m, 2048), empty(m, 768)
        if grouping == "gathered":
            x = GatheredOperand(empty(50, 2048), empty(m, dtype=torch.int32))
        warploom.grouped_matmul(x, on_fake_gpu(weight.mT), ends, None, BIAS, bias=empty(8, 1, 768))
        warploom.grouped_matmul(gradient, weight, ends)
        warploom.grouped_matmul(on_fake_gpu(gradient.T), x, ends)
    assert used and used <= asked


def test_masked_groups_get_a_kernel_for_each_expected_m(asked, used):
    words = "warmup 8x768x2048 --m 1-512 --grouping masked --target sm_90a --sm-count 132"
    assert CliRunner().invoke(app, words.split()).exit_code == 0
    inputs = empty(8, 512, 2048), on_fake_gpu(empty(8, 768, 2048).mT), empty(8, dtype=torch.int32)
    for expected_m in (1, 20, 100, None):
        warploom.masked_matmul(*inputs, expected_m=expected_m)
    assert len(used) > 1 and used <= asked


def test_the_command_fills_a_cache_that_a_gpu_then_uses(gpu, monkeypatch):  # noqa: F811
    words = "warmup 64x64 --m 8-9 --dtype float32 --bias --target sm_90a --sm-count 132"
    result = CliRunner().invoke(app, words.split())
    assert result.exit_code == 0 and "2 kernels are in" in result.stdout  # With a stand-in.
    library._in_background.clear()
    monkeypatch.setattr(library, "trace_for", None)
    wt.linear(*[empty(*shape, dtype=torch.float32) for shape in ((9, 64), (64, 64), (64,))])
    assert len(gpu.launches) == 1


@pytest.mark.parametrize(
    ("model", "m", "options", "message"),
    [
        ([(64, 64)], 8, {}, "there is no GPU, so give its `target`"),
        ([(64, 64)], 8, {"target": "sm_90a"}, "both `target` and `sm_count`"),
        ([(64, 64)], [], ABSENT, "at least one number of rows"),
        ([(64, 64)], [0, 1], ABSENT, "must be positive"),
        ([(64, 64)], "1-8", ABSENT, "`m` must be an integer or several"),
        ([(64,)], 8, ABSENT, "a weight is a matrix or its shape"),
        ((64, 64), 8, ABSENT, "a weight is a matrix or its shape"),
        ([(64, 64)], 8, {"grouping": "masked", **ABSENT}, "but there are none"),
        ([(2, 64, 64)], 8, {"grouping": "sorted", **ABSENT}, "`grouping` must be one of"),
        ([(2, 64, 64)], 8, {"grouping": "masked", "backward": True}, "are for decoding"),
        (torch.nn.ReLU(), 8, ABSENT, "no linear layer"),
        ([(64, 64)], 8, {"dtype": torch.float64, **ABSENT}, "no operator computes"),
    ],
)
def test_bad_arguments(no_gpu, model, m, options, message):  # noqa: F811
    with pytest.raises((TypeError, ValueError), match=message):
        warploom.warmup(model, m, **options)


def test_a_simulated_program_may_warm_up():
    with warploom.simulate():
        assert warploom.warmup([(64, 64)], 8) == 0


def test_the_command_says_that_nvrtc_is_missing(monkeypatch):
    def lacking(target):
        raise ImportError("install NVRTC")

    monkeypatch.setattr(warming, "require_nvrtc", lacking)
    words = ["warmup", "64x64", "--m", "8", "--target", "sm_90a", "--sm-count", "132"]
    result = CliRunner().invoke(app, words)
    assert (result.exit_code, result.output) == (1, "install NVRTC\n")


@pytest.mark.gpu
def test_on_a_gpu_the_kernels_are_loaded_too(monkeypatch):
    layer = wt.Linear(256, 512, device="cuda", dtype=torch.bfloat16)
    warploom.warmup(layer, range(1, 40))
    monkeypatch.setattr(library, "load_plan", None)
    for m in (1, 17, 39):
        x = torch.randn(m, 256, device="cuda").bfloat16()
        expected = torch.nn.functional.linear(x, layer.weight, layer.bias)
        torch.testing.assert_close(layer(x), expected, atol=0.02, rtol=0.02)


@pytest.mark.gpu
def test_on_a_gpu_a_quantised_layer_loads_no_more_kernels(monkeypatch):
    layer = wt.Linear(256, 512, device="cuda", dtype=torch.bfloat16)
    wt.quantize_linears(layer, "int4", group_size=128)
    warploom.warmup(layer, range(1, 40))
    monkeypatch.setattr(library, "load_plan", None)
    for m in (1, 17, 39):
        x = torch.randn(m, 256, device="cuda").bfloat16()
        expected = torch.nn.functional.linear(x, layer.weight.dequantize(), layer.bias)
        torch.testing.assert_close(layer(x), expected, atol=0.02, rtol=0.02)
