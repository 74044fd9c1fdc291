"""Which configs exist, and which are chosen."""

import numpy as np
import pytest
from gemms import BF16, E4M3
from problems import SLICE, WHOLE, Hopper, kind_of

from warploom import BFloat16, Float8E4M3FN, Float32, Int8, Int32, TFloat32
from warploom import operators as ops
from warploom.cute.nvgpu import OperandMajorMode
from warploom.kernels.gemm.problem import GemmProblem
from warploom.kernels.gemm.sm90 import SM90, Sm90Config
from warploom.operators.fusion.activation import gelu, gelu_tanh
from warploom.utils.hopper_helpers import make_trivial_tiled_mma

PLAIN = kind_of()
KINDS = [
    PLAIN,
    kind_of(Int8, epilogue="gated"),
    kind_of(Float8E4M3FN, epilogue="plain"),
    kind_of(Float8E4M3FN, block_scales=True, grouped=True, epilogue="gated"),
]


def rank(problem, device):
    return list(SM90.rank(problem, device))


def blocks(config, m, n):
    m, n = (n, m) if config.swap_ab else (m, n)
    return -(-m // config.tile_m) * -(-n // config.tile_n) * config.split_k


@pytest.mark.parametrize("gpu", [WHOLE, SLICE], ids=["whole", "slice"])
class TestRank:
    def test_few_rows_get_short_tiles_on_most_sms(self, gpu):
        best = rank(GemmProblem(PLAIN, 8, 4096, 4096), gpu)[0]
        assert (best.tile_n if best.swap_ab else best.tile_m) <= 32
        assert blocks(best, 8, 4096) >= gpu.sm_count / 2

    def test_a_large_product_gets_large_whole_tiles(self, gpu):
        best = rank(GemmProblem(PLAIN, 8192, 8192, 8192), gpu)[0]
        assert best.acc_regs >= 128
        assert best.split_k == 1

    def test_a_long_sum_of_few_tiles_is_split(self, gpu):
        assert rank(GemmProblem(PLAIN, 64, 64, 65536), gpu)[0].split_k > 1

    @pytest.mark.parametrize("kind", KINDS)
    @pytest.mark.parametrize(
        "sizes", [(1, 32, 1), (0, 32, 8), (300, 288, 200), (2**20, 2**14, 2**16)]
    )
    def test_every_config_can_run(self, gpu, kind, sizes):
        problem = GemmProblem(
            kind, *sizes, groups=3 if kind.is_grouped else 0, fast_accumulation=True
        )
        ranked = rank(problem, gpu)
        assert len(set(ranked)) == len(ranked) > 0
        assert set(ranked) <= set(SM90.configs(kind))
        for config in ranked:
            assert SM90.can_implement(problem, config) is None
            assert gpu.max_active_clusters(config.cluster_size)
            assert config.can_promote or not SM90.summation_order(kind, config).promotes
            assert SM90.workspace_bytes(problem, config) <= 64 << 20


def arguments(kind):
    """Return a product that holds much beside its sums. Nothing reads its values."""
    a, b, out = (np.zeros((256, 256), BF16) for _ in range(3))
    singles = np.zeros(256, np.float32)
    if kind == "row scales":
        a, b = (ops.ScaledOperand(x.astype(E4M3), singles, ops.ScaleMode.RowWise) for x in (a, b.T))
        fast = ops.PerformanceControls(fast_accumulation=True)
        return ops.GemmArguments(a, b, out, np.float32, performance=fast)

    def with_totals(accum, residual):
        return {"D": accum + residual, "totals": (accum + residual).sum(dim=0)}

    function, operands = {
        "bias": (lambda accum, bias: gelu_tanh(accum + bias), {"bias": singles.astype(BF16)}),
        "wide bias": (lambda accum, bias: gelu(accum + bias), {"bias": singles}),
        "totals": (with_totals, {"residual": a, "totals": singles}),
    }[kind]
    epilogue = ops.EpilogueArguments(function, D=out, **operands)
    return ops.GemmArguments(a, b.T, out, np.float32, epilogue=epilogue)


@pytest.mark.parametrize("kind", ["bias", "wide bias", "totals", "row scales"])
@pytest.mark.sampled(1)
def test_the_largest_tile_on_offer_does_not_spill(kind):
    args = arguments(kind)
    offered = ops.get_operators(args, lambda x: x.operator_class.designed_for_min_cc == 90, "90a")
    largest = max(offered, key=lambda x: (x.config.acc_regs, not x.config.ping_pong))
    assert largest.config.acc_regs > 128
    binary = largest.compile(args, "90a").compiled_obj.kernels[0].compile()
    assert (binary.spill_bytes, binary.notes) == (0, ())


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"tile_m": 64}, "rows and a multiple of 8 columns"),
        ({"tile_m": 256, "ping_pong": True}, "rows and a multiple of 8 columns"),
        ({"tile_n": 76}, "rows and a multiple of 8 columns"),
        ({"tile_m": 256}, "don't fit a warpgroup's registers"),
        ({"cluster_m": 3}, "1, 2 or 4 CTAs each way"),
        ({"cluster_m": 4, "cluster_n": 4}, "1, 2 or 4 CTAs each way"),
        ({"tile_m": 192, "tile_n": 208}, "don't fit a warpgroup's registers"),
        ({"split_k": 0}, "needs a positive split_k"),
        ({"swizzle_size": 0}, "needs a positive split_k"),
        ({"stages": 1}, "needs a positive split_k"),
    ],
)
def test_a_config_that_no_kernel_has_is_refused(choices, message):
    with pytest.raises(ValueError, match=message):
        Sm90Config(**choices)


def test_block_scales_get_a_tile_with_one_scale_across():
    problem = GemmProblem(kind_of(Float8E4M3FN, block_scales=True), 7680, 7680, 7680)
    assert rank(problem, WHOLE)[0].tile_n == 128


def test_an_awkward_count_of_rows_becomes_the_columns():
    best = rank(GemmProblem(PLAIN, 136, 32768, 8192), WHOLE)[0]
    assert best.swap_ab and 136 <= best.tile_n < 160


def test_no_cluster_is_larger_than_the_device():
    ranked = rank(GemmProblem(PLAIN, 512, 512, 512), Hopper(4, (8,)))
    assert max(config.cluster_size for config in ranked) == 4


@pytest.mark.parametrize("dtype", [BFloat16, Float8E4M3FN, Int8, TFloat32])
def test_every_width_on_offer_has_an_instruction(dtype):
    sums, k_major = Float32 if dtype.is_float else Int32, OperandMajorMode.K
    for width in {config.tile_n for config in SM90.configs(kind_of(dtype))}:
        mma = make_trivial_tiled_mma(dtype, dtype, k_major, k_major, sums, (1, 1, 1), (64, width))
        assert mma.shape_mnk[1] == width


def test_fast_accumulation_comes_first_and_only_if_allowed():
    exact = GemmProblem(kind_of(Float8E4M3FN), 4096, 4096, 4096)
    assert not any(config.fast_accumulation for config in rank(exact, WHOLE))
    best = rank(exact._replace(fast_accumulation=True), WHOLE)[0]
    assert best.fast_accumulation
    assert "must be allowed" in SM90.can_implement(exact, best)


def test_max_sms_limits_the_clusters():
    problem = GemmProblem(PLAIN, 4096, 4096, 4096, max_sms=3)
    assert {
        SM90.max_clusters(problem, x, WHOLE) * x.cluster_size for x in rank(problem, WHOLE)
    } == {2, 3}
