import dataclasses

import numpy as np
import pytest
from products import E4M3, integers

from warploom import Float4E2M1FN, Float8E4M3FN, Float16, Float32, Int8, Int32
from warploom import operators as ops
from warploom.operators import mma
from warploom.operators.metadata import (
    BLASDesignMetadata,
    DenseTensorConstraints,
    GemmOperandsMetadata,
    GroupedGemmOperandsMetadata,
    ScaledOperandConstraints,
    Sm100DesignMetadata,
)

ROWS = DenseTensorConstraints(Float16, (0, 0, 1), 8)
WHOLE = integers((16, 32), np.float16)
SHAPES = {
    "mma_instruction_type": mma.AmpereMma,
    "tile_shape": (8, 8, 8),
    "cluster_shape": (4, 2, 1),
}


@pytest.mark.parametrize(
    ("array", "reason"),
    [
        (WHOLE, None),
        (WHOLE[None, :3, :8], None),
        (WHOLE.reshape(-1)[:24].reshape(2, 12)[:1, :8], None),
        (WHOLE[:0, 1:4], None),
        (WHOLE.astype(np.float32), "must hold Float16, not Float32"),
        (WHOLE.T, "stride 1 in mode 1"),
        (WHOLE[:, :12], "multiple of 8 elements in its contiguous mode"),
        (WHOLE.reshape(-1)[:24].reshape(2, 12)[:, :8], "multiple of 8 as the stride of mode 0"),
        (WHOLE[:, 4:12], "address is 8 modulo 16"),
    ],
)
def test_dense_constraints(array, reason):
    status = ROWS.supports(ops.DenseTensor(array))
    assert reason in str(status.error) if reason else status


def test_no_stride_allows_any():
    assert DenseTensorConstraints(Float16, None, 1).supports(ops.DenseTensor(WHOLE[::3, 1::5]))


def test_constraints_support_peers_that_are_as_strict():
    loose = DenseTensorConstraints(Float16, None, 2)
    assert (ROWS.ptr_alignment_bytes, loose.ptr_alignment_bytes) == (16, 4)
    assert loose.supports(ROWS) and ROWS.supports(DenseTensorConstraints(Float16, (0, 1), 16))
    for peer in (loose, *[dataclasses.replace(ROWS, **change) for change in (
        {"stride": (0, 1, 0)}, {"divisibility": 4}, {"ptr_alignment_bytes": 8}, {"dtype": Float32},
    )]):  # fmt: skip
        assert not ROWS.supports(peer)


def test_scaled_constraints_check_all_four():
    parts = (
        DenseTensorConstraints(Float8E4M3FN, (0, 1), 16),
        DenseTensorConstraints(Float32, None, 1),
    )
    plain, tiled = ops.ScaleSwizzleMode
    wanted = ScaledOperandConstraints(*parts, ops.ScaleMode.Blockwise1x32, plain)
    good = integers((4, 64), E4M3), np.ones(8, np.float32), (1, 1, 32), plain
    assert wanted.supports(ops.ScaledOperand(*good)) and wanted.supports(wanted)
    for place, other in enumerate((WHOLE, WHOLE, (1, 1, 16), tiled)):
        assert not wanted.supports(ops.ScaledOperand(*good[:place], other, *good[place + 1 :]))
    assert not wanted.supports(ops.DenseTensor(good[0]))
    assert not parts[0].supports(ops.ScaledOperand(*good))


def test_operands_give_the_first_reason():
    operands, square = GemmOperandsMetadata(ROWS, ROWS, ROWS, Float32), WHOLE[:, :16]
    assert operands.supports(ops.GemmArguments(square, square, square.copy(), np.float32))
    status = operands.supports(ops.GemmArguments(square, square.T, square.copy().T, Float16))
    assert str(status.error).startswith("`B` must have stride 1")
    status = operands.supports(ops.GemmArguments(square, square, square.copy(), Float16))
    assert "`accumulator_type` must be Float32" in str(status.error)
    grouped = GroupedGemmOperandsMetadata(
        ROWS, ROWS, ROWS, DenseTensorConstraints(Int32, None, 1), Float32
    )
    assert operands.supports(operands) and grouped.supports(grouped)
    assert not operands.supports(grouped) and not grouped.supports(operands)


def test_a_design_refuses_a_limit_that_it_cannot_keep():
    def supports(**controls):
        args = ops.RuntimeArguments(performance=ops.PerformanceControls(**controls))
        return BLASDesignMetadata(**SHAPES).supports(args)

    assert supports(allow_tf32=True) and not supports(max_sms=8)


def test_a_fallback_cluster_divides_the_preferred_one():
    assert not Sm100DesignMetadata(True, True, **SHAPES).use_fallback_cluster()
    assert Sm100DesignMetadata(True, True, None, (2, 1, 1), **SHAPES).use_fallback_cluster()
    for fallback, rule in (((3, 1, 1), "divide"), ((2, 1, 2), "depth"), ((0, 1, 1), "divide")):
        with pytest.raises(ValueError, match=rule):
            Sm100DesignMetadata(True, True, None, fallback, **SHAPES)


@pytest.mark.parametrize(
    ("instruction", "dtype", "k", "first"),
    [
        (mma.AmpereMma, Float16, 16, "80"),
        (mma.AmpereMma, Float8E4M3FN, 32, "89"),
        (mma.HopperWgmma, Float32, 8, "90a"),
        (mma.BlackwellTcgen05Mma, Int8, 32, "100a"),
        (mma.BlackwellTcgen05Mma, Float4E2M1FN, 32, "100f"),
        (mma.BlackwellTcgen05MmaSparse, Float16, 32, "100f"),
    ],
)
def test_instructions(instruction, dtype, k, first):
    operands = GemmOperandsMetadata(*[DenseTensorConstraints(dtype, None, 1)] * 3, Float32)
    assert instruction.shape_k(operands) == k
    assert str(instruction.supported_targets(None, operands)[0]) == first


def test_an_epilogue_has_its_parameters_without_their_data():
    args = ops.EpilogueArguments(lambda accum, alpha: alpha * accum, alpha=2, D=WHOLE)
    alpha, out = ops.metadata.EpilogueMetadata.from_args(args=args).parameters
    assert (type(alpha), alpha) == (Float32, 2)
    assert (out.element_type, out.shape, out.stride) == (Float16, (16, 32), (32, 1))
    assert ops.utils.tensor.TensorWrapper(out).is_fake


def test_an_fp8_result_needs_sm_89():
    args = ops.GemmArguments(WHOLE, WHOLE.T, np.zeros((16, 16), E4M3), Float32)
    assert ops.get_operators(args, target_sm="89") and not ops.get_operators(args, target_sm="80")


def test_an_operator_supports_its_own_epilogue_and_target():
    a, out = WHOLE[:, :16], WHOLE[:, :16].copy()

    def arguments(source=None):
        epilogue = source and ops.EpilogueArguments(f"def f(accum): return {source}", D=out)
        return ops.GemmArguments(a, a, out, Float32, epilogue)

    plain, fused = (
        ops.get_operators(arguments(x), target_sm="90a")[0].metadata for x in (None, "-accum")
    )
    assert fused.supports(arguments("-accum"), target_sm="90a") and plain.supports(
        None, target_sm="90a"
    )
    assert not fused.supports(arguments("accum * 2")) and not fused.supports(arguments())
    assert not plain.supports(arguments("-accum")) and not plain.supports(None, target_sm="100a")
    assert plain.provider is ops.CuTeDSLProvider and fused.epilogue.parameter_names == ["D"]
    with pytest.raises(ValueError, match="both"):
        plain.supports(None)
