"""Finding, compiling and running operators, ours and a program's own."""

from abc import ABC

import numpy as np
import pytest
import torch
from products import BF16, E4M3, POISON, integers, wide
from torch._subclasses.fake_tensor import FakeTensorMode

import warploom
from warploom import BFloat16, Float32, Float64, cute
from warploom import operators as ops
from warploom.operators.providers.cutedsl.operator import CuteDslOperator


def problem(device, m=24, n=16, k=32, dtype=BF16, **options):
    a, b = integers((m, k), dtype), integers((k, n), dtype, "F", seed=1)
    out = device.put(np.full((m, n), POISON, np.float32))
    args = ops.GemmArguments(device.put(a), device.put(b), out, Float32, **options)
    return args, lambda: np.testing.assert_array_equal(device.get(out), wide(a) @ wide(b))


@pytest.mark.slow
def test_every_operator_has_its_own_name_and_a_search_only_narrows(simulator):
    listed = ops.get_operators(providers=[ops.CuTeDSLProvider])
    every = {x.metadata.operator_name: x for x in listed}
    assert len(every) == len(listed)
    args, _ = problem(simulator)
    found = ops.get_operators(args)
    assert all(every[x.metadata.operator_name].metadata == x.metadata for x in found)
    assert found[0].metadata.design.mma_instruction_type is ops.mma.HopperWgmma
    assert len(ops.get_operators(args, limit=2)) == 2 and not ops.get_operators(args, providers=[])


def test_targets_and_filters(simulator):
    args, _ = problem(simulator)
    for target in ("80", ops.TargetSm("90"), "120a"):
        found = ops.get_operators(args, target_sm=target)
        assert {x.metadata.design.mma_instruction_type for x in found} == {ops.mma.AmpereMma}
    assert not ops.get_operators(problem(simulator, dtype=E4M3)[0], target_sm="80")
    narrow = ops.get_operators(args, lambda metadata: metadata.design.tile_shape[0] == 64)
    assert {x.metadata.design.tile_shape[0] for x in narrow} == {64}
    manifest = ops.Manifest()
    for _ in range(2):
        manifest.add_operators(args)
    assert len(manifest.filter_operators(args, target_sm="80")) == len(found)
    on_hopper = manifest.filter_operators(args, target_sm="90")
    assert len(on_hopper) == len(ops.get_operators(args, target_sm="90a")) > len(found)


def test_an_older_gpu_gets_the_kernel_that_it_can_run():
    a = integers((16, 16))
    with warploom.simulate("sm_80"):
        args = ops.GemmArguments(a, a, a.copy(), Float32)
        first, *_, last = ops.get_operators(args)
        assert first.metadata.supported_targets == [ops.TargetSm(80)]
        np.testing.assert_array_equal(wide(warploom.matmul(a, a)), wide(a) @ wide(a))
        with pytest.raises(ValueError, match="needs sm_90a, and the target is sm_80"):
            last.run(args)


def test_run_checks_the_arguments_and_compile_does_not(device):
    args, check = problem(device)
    operator, *_, other = ops.get_operators(args)
    doubles = ops.GemmArguments(args.A, args.B, args.out, Float64)
    artifact = operator.compile(doubles)
    with pytest.raises(TypeError, match="`accumulator_type` must be Float32"):
        operator.run(doubles, artifact)
    with pytest.raises(ValueError, match="`compiled_artifact` is that of"):
        other.run(args, artifact)
    operator.run(doubles, artifact, assume_supported_args=True)
    check()


def test_fp32_sums_serve_where_fp16_ones_are_asked_for(device):
    a, out = np.ones((1, 3), np.float16), device.put(np.zeros((1, 1), np.float32))
    b = np.array([[2048], [1], [-2048]], np.float16)
    args = ops.GemmArguments(device.put(a), device.put(b), out, np.float16)
    ops.get_operators(args)[0].run(args)
    assert device.get(out) == 1


def misfits():
    a, out, mode = np.zeros((32, 32), E4M3), np.zeros((32, 32), np.float32), ops.ScaleMode.RowWise
    good, bad = (ops.ScaledOperand(a, np.ones(size, np.float32), mode) for size in (32, 33))
    fp4 = torch.zeros(32, 16, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    by_rows = ops.ScaledOperand(fp4.view(16, 32).T, good.scale, mode)
    return {
        "must have 32 factors": ops.GemmArguments(good, bad, out, Float32),
        "an end for each": ops.GroupedGemmArguments(a, a[None], out, Float32, np.zeros(2, "i4")),
        "must be K-major": ops.GemmArguments(by_rows, good, out, Float32),
    }


def test_no_operator_supports_operands_that_do_not_go_together(simulator):
    operator = ops.get_operators(problem(simulator)[0])[0]
    for reason, args in misfits().items():
        with pytest.warns(UserWarning, match=reason):
            assert ops.get_operators(args) == []
        assert reason in str(operator.supports(args).error)
        with pytest.raises(ValueError, match=reason):
            operator.run(args, assume_supported_args=True)


@pytest.mark.parametrize("missing", ["supported_args_type", "designed_for_min_cc"])
def test_a_class_that_could_be_run_sets_its_attributes(missing):
    members = dict.fromkeys(("_generate_operators", "_compile", "_run"), print)
    members |= {"supported_args_type": ops.GemmArguments, "designed_for_min_cc": 80}
    del members[missing]
    with pytest.raises(TypeError, match=f"Mine must set the class attribute `{missing}`"):
        type("Mine", (ops.Operator,), members)
    base = type("Base", (ops.Operator, ABC), members)
    with pytest.raises(TypeError, match=missing):
        ops.CuTeDSLProvider.register(base)


def test_fake_tensors_compile_for_real_ones_of_any_size(device, monkeypatch):
    with FakeTensorMode():
        a, b = torch.empty(2, 128, 64, dtype=torch.bfloat16)
        fake = ops.GemmArguments(a, b.T, torch.empty(128, 128), torch.float32)
    operator = ops.get_operators(fake)[0]
    artifact = operator.compile(fake)
    with pytest.raises(TypeError, match="`A` is a fake tensor"):
        operator.run(fake, artifact)
    monkeypatch.setattr(cute, "compile", None)
    args, check = problem(device)
    operator.run(args, artifact)
    check()


def test_symbolic_sizes_promise_only_their_divisibility():
    def best(divisibility):
        m, k = cute.sym_int(), cute.sym_int(divisibility=divisibility)
        a, b, out = (
            cute.runtime.make_fake_compact_tensor(
                BFloat16, shape, stride_order=(1, 0), assumed_align=16
            )
            for shape in ((m, k), (k, 64), (m, 64))
        )
        args = ops.GemmArguments(a, b, out, Float32)
        operator = ops.get_operators(args, target_sm="90a")[0]
        assert operator.compile(args, "90a").compiled_for == ops.TargetSm("90a")
        return type(operator).__name__

    assert best(8) == "Sm90GemmOperator" != best(1)


def test_a_workspace_is_checked_and_needs_no_clearing(device):
    total = device.put(np.zeros(1, np.float32))
    a, out = integers((40, 16)), device.put(np.zeros((40, 40), np.float32))
    source = "def f(accum): D = accum; total = accum.sum(); return D, total"
    epilogue = ops.EpilogueArguments(source, D=out, total=total)
    args = ops.GemmArguments(device.put(a), device.put(a).T, out, Float32, epilogue)
    operator = ops.get_operators(args)[0]
    size = operator.get_workspace_size(args).size_bytes
    dirty = device.put(np.full(size + 1, -1, np.int8))
    for wrong, rule in ((dirty[2:], f"must have {size} bytes"), (dirty[1:], "aligned to 16")):
        with pytest.raises(ValueError, match=rule):
            operator.run(args, workspace=wrong)
    with pytest.raises(ValueError, match="`workspace` is written, so it must not overlap"):
        operator.run(args, workspace=out)
    operator.run(args, workspace=ops.Workspace(dirty))
    assert device.get(total) == (wide(a) @ wide(a).T).sum()


def test_controls(device):
    def designs(dtype, **controls):
        args, check = problem(
            device, 130, dtype=dtype, performance=ops.PerformanceControls(**controls)
        )
        found = ops.get_operators(args)
        found[0].run(args)
        check()
        return [x.metadata.design for x in found]

    assert {design.cluster_shape for design in designs(BF16, max_sms=1)} == {(1, 1, 1)}
    assert not any(getattr(design, "fast_accumulation", False) for design in designs(E4M3))
    best = designs(E4M3, fast_accumulation=True)[0]
    assert best.mma_instruction_type is not ops.mma.HopperWgmma or best.fast_accumulation


@cute.jit
def dot_products(a, b, out, stream):
    dot_product(a, b, out).launch(grid=out.shape[0], block=out.shape[1], stream=stream)


@cute.kernel
def dot_product(a, b, out):
    row, column, total = cute.arch.block_idx()[0], cute.arch.thread_idx()[0], Float64(0)
    for k in range(a.shape[1]):
        total += a[row, k] * b[k, column]
    out[row, column] = total


class DoubleGemm(CuteDslOperator):
    supported_args_type, designed_for_min_cc = ops.GemmArguments, 80

    @classmethod
    def _generate_operators(cls, metadata_filter, epilogue_args=None, target_sm=None, args=None):
        rows = ops.metadata.DenseTensorConstraints(Float64, (0, 0, 1), 2)
        operands = ops.metadata.GemmOperandsMetadata(rows, rows, rows, Float64)
        metadata = ops.OperatorMetadata("double", cls, [ops.TargetSm(80)], operands)
        return [cls(metadata)] if metadata_filter(metadata) else []

    def _supports(self, args, target_sm=None):
        return ops.Status.success() if len(args.out.shape) == 2 else ops.Status.fail("no batches")

    def _compile(self, args, target_sm=None):
        tensors = args.A.tensor, args.B.tensor, args.out.tensor
        stream = cute.runtime.make_fake_stream()
        return self.cute_compile(dot_products, *tensors, stream, target_sm=target_sm)

    def _run(self, args, artifact, stream, workspace=None):
        tensors = args.A.tensor, args.B.tensor, args.out.tensor
        self.cute_run(artifact.compiled_obj, *tensors, ops.utils.device.to_cuda_stream(stream))


def test_a_program_brings_its_own_kernel(device, own_operators):
    for _ in range(2):  # As when a notebook's cell is run again.
        assert ops.CuTeDSLProvider.register(DoubleGemm) is DoubleGemm

    def arguments(*shape):
        a = integers(shape, np.float64)
        out = device.put(np.zeros_like(a))
        return ops.GemmArguments(device.put(a), device.put(a), out, np.float64), out, a @ a

    (operator,) = ops.get_operators(arguments(4, 4)[0])
    artifact = operator.compile(arguments(4, 4)[0])
    args, out, expected = arguments(6, 6)
    operator.run(args, artifact)
    np.testing.assert_array_equal(device.get(out), expected)
    assert not ops.get_operators(arguments(1, 4, 4)[0])
    with pytest.raises(TypeError, match="must set the class attribute `supported_args_type`"):
        ops.CuTeDSLProvider.register(type("Bare", (CuteDslOperator,), {}))


def test_there_is_one_set_of_options(monkeypatch):
    monkeypatch.setattr(ops.GlobalOptions(), "use_tvm_ffi", False)
    assert ops.GlobalOptions().use_tvm_ffi is False


def test_a_bare_number_names_a_gpu_with_all_its_instructions():
    a = np.zeros((128, 128), np.float16)
    args = ops.GemmArguments(a, a, a.copy(), accumulator_type=np.float32)

    def kinds(target):
        return {type(x).__name__ for x in ops.get_operators(args, target_sm=target)}

    assert kinds("100") - kinds(ops.TargetSm("100")) == {"Sm100GemmOperator"}
