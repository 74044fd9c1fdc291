"""Every part of the Hopper GEMM against exact references, on small integers."""

import numpy as np
import pytest
from gemms import (
    BF16,
    E4M3,
    E5M2,
    POISON,
    assert_equal,
    convolved,
    grouped_product,
    integers,
    matrices,
    poisoned,
    product,
    scaled,
)

import warploom
from warploom import TFloat32, cute
from warploom.kernels.common.convolution import Convolution
from warploom.kernels.common.epilogue.split_k import partials_bytes
from warploom.kernels.common.groups import Groups
from warploom.kernels.common.scales import A_BLOCKS, B_BLOCKS, PER_ROW, PER_TENSOR, Scale
from warploom.kernels.fusion import Fusion, Node, Output, Program
from warploom.kernels.gemm.sm90 import Sm90Config, Sm90Gemm
from warploom.operators import ScaledOperand, ScaleMode

PING_PONG = Sm90Config(64, 128, 1, 1, ping_pong=True)
SECOND_HALF = Program((Node("input", name="accum", half=1),), (Output("D", 0),))


def run(
    device,
    config,
    a,
    b,
    c,
    *,
    scales=(),
    blocks=(),
    offsets=None,
    as_tf32=False,
    program=None,
    **static,
):
    @cute.jit
    def launch(a, b, c, workspace, offsets, *factors):
        if as_tf32:
            a, b = cute.recast_tensor(a, TFloat32), cute.recast_tensor(b, TFloat32)
        scales = tuple(map(Scale, factors, blocks)) or None
        fusion = program and Fusion(program, {}, c)
        gemm = Sm90Gemm(config)
        gemm(
            a,
            b,
            c,
            2,
            scales=scales,
            groups=Groups(offsets),
            fusion=fusion,
            workspace=workspace,
            **static,
        )

    sizes = c.shape[0] + 8, b.shape[0] + 8  # Enough either way round.
    workspace = np.zeros(partials_bytes(*sizes, c.shape[2], config.split_k), np.uint8)
    return device.run(launch, a, b, c, workspace, offsets, *scales)


@pytest.mark.parametrize(
    "config",
    [
        Sm90Config(),
        Sm90Config(256, 128, 1, 2),
        Sm90Config(128, 208, 2, 2, swizzle_size=2),
        Sm90Config(128, 200, 4, 1),
        Sm90Config(192, 120, 1, 2),
        Sm90Config(256, 176, 1, 1),
        Sm90Config(384, 112, 1, 2),
        Sm90Config(128, 152, 2, 1, swap_ab=True),
        Sm90Config(64, 8, 1, 1, ping_pong=True, split_k=2, swap_ab=True),
        Sm90Config(128, 192, 2, 1, ping_pong=True),
        Sm90Config(64, 32, 1, 1, ping_pong=True, stages=3),
        Sm90Config(128, 128, 2, 1, split_k=2),
        Sm90Config(64, 256, 1, 1, ping_pong=True, split_k=3),
        Sm90Config(16, 128, 1, 2, ping_pong=True, split_k=2),
    ],
    ids=str,
)
@pytest.mark.sampled(2)
def test_each_form_on_a_ragged_batch(device, config):
    a, b, c = matrices(300, 200, 2), matrices(264, 200, 1, seed=1), poisoned(300, 264, 2, BF16)
    run(device, config, a, b, c)
    assert_equal(c, product(a, b))


@pytest.mark.parametrize(
    ("a_type", "b_type", "c_type"),
    [(E4M3, E5M2, np.float16), (np.int8, np.int8, np.int32), (np.float32,) * 3, (BF16, BF16, E4M3)],
)
@pytest.mark.sampled(1)
def test_each_type(device, a_type, b_type, c_type):
    a, b = matrices(70, 144, 1, a_type), matrices(80, 144, 1, b_type, seed=1)
    c = poisoned(70, 80, 1, c_type)
    run(device, PING_PONG, a, b, c, as_tf32=a_type is np.float32)
    assert_equal(c, product(a, b))


@pytest.mark.parametrize("k", [8, 448])
@pytest.mark.parametrize("c_type", [BF16, np.float32, E4M3])
@pytest.mark.sampled(2)
def test_deferred_subtiles_are_stored_however_short_the_next_mainloop_is(device, k, c_type):
    a, b, c = matrices(392, k), matrices(400, k, seed=1), poisoned(392, 400, 1, c_type)
    run(device, Sm90Config(128, 240, 1, 1), a, b, c)
    assert_equal(c, product(a, b))


def test_a_width_of_odd_eighths_into_a_result_by_columns(device):
    a, b = matrices(264, 72, by_rows=False), matrices(208, 72, seed=1)
    c = poisoned(264, 208, 1, BF16, by_rows=False)
    run(device, Sm90Config(128, 200, 2, 1), a, b, c)
    assert_equal(c, product(a, b))


@pytest.mark.parametrize("half", [40, 21])
def test_a_split_gate_whose_second_half_starts_anywhere(device, half):
    a, b, c = matrices(35, 128), matrices(2 * half, 128, seed=1), poisoned(35, half)
    run(device, Sm90Config(64, 32, 1, 1, ping_pong=True, split_k=2), a, b, c, program=SECOND_HALF)
    assert_equal(c, product(a, b)[:, half:])


@pytest.mark.parametrize(("columns", "by_rows"), [(41, True), (42, True), (40, False)])
def test_results_that_tma_cannot_store(device, columns, by_rows):
    a, b = matrices(35, 64), matrices(columns, 64, seed=1)
    whole = poisoned(38, 46, 1, BF16, by_rows)
    run(device, PING_PONG, a, b, whole[:35, :columns])
    expected = np.full(whole.shape, POISON, np.float64)
    expected[:35, :columns] = product(a, b)
    np.testing.assert_array_equal(whole.astype(np.float64), expected)


@pytest.mark.parametrize(
    ("blocks", "config"),
    [
        ((PER_TENSOR, PER_TENSOR), Sm90Config(128, 256, fast_accumulation=True)),
        ((PER_ROW, PER_ROW), Sm90Config(256, 64)),
        ((PER_ROW, PER_TENSOR), Sm90Config(128, 152, swap_ab=True)),
        ((PER_ROW, PER_TENSOR), Sm90Config(64, 64, 1, 1, ping_pong=True, split_k=2)),
        ((A_BLOCKS, B_BLOCKS), Sm90Config(256, 64)),
        ((A_BLOCKS, B_BLOCKS), Sm90Config(128, 192)),
        ((A_BLOCKS, A_BLOCKS), Sm90Config(128, 160)),
        ((A_BLOCKS, B_BLOCKS), Sm90Config(64, 128, 1, 1, ping_pong=True, split_k=2)),
    ],
    ids=str,
)
@pytest.mark.sampled(2)
def test_scaled_fp8(device, blocks, config):
    a, b, c = matrices(150, 400, 1, E4M3), matrices(328, 400, 1, E4M3, seed=1), poisoned(150, 328)
    factors, values = zip(*map(scaled, (a, b), blocks))
    run(device, config, a, b, c, scales=factors, blocks=blocks)
    np.testing.assert_array_equal(c, product(*values))


def test_fp8_accumulators_are_promoted_unless_told_not_to_be(device):
    a, b = np.ones((1, 64, 4096), E4M3).transpose(1, 2, 0), matrices(64, 4096, 1, E4M3)
    b[...], b[:, :128], c = 2**-6, 448, poisoned(64, 64)
    compiled = run(device, PING_PONG, a, b, c)
    np.testing.assert_array_equal(c, product(a, b))
    assert "wait_group.sync.aligned 1" not in compiled.kernels[0].ptx


@pytest.mark.parametrize("config", [PING_PONG, Sm90Config(128, 128, 2, 2, swizzle_size=2)], ids=str)
@pytest.mark.parametrize("ends", [(16, 16, 32), (0, 3, 590, 600), (48,)])
@pytest.mark.sampled(2)
def test_groups_of_any_size(device, config, ends):
    a, b, c = matrices(600, 72), matrices(136, 72, len(ends), seed=1), poisoned(600, 136, 1, BF16)
    run(device, config, a, b, c, offsets=np.int32(ends))
    assert_equal(c, grouped_product(a, b, ends))


def test_a_group_that_ends_in_the_second_of_a_warpgroups_three_wgmmas(device):
    a, b, c = matrices(100, 72), matrices(32, 72, seed=1), poisoned(100, 32, 1, BF16)
    run(device, Sm90Config(384, 32, 1, 2), a, b, c, offsets=np.int32([100]))
    assert_equal(c, product(a, b))


@pytest.mark.parametrize(
    ("image", "window", "moves", "config"),
    [
        ((2, 40, 24), (3,), Convolution((2,), (1,), (1,)), PING_PONG),
        ((3, 9, 11, 72), (3, 2), Convolution((1, 2), (1, 0), (2, 1)), Sm90Config(256, 64, 1, 2)),
        ((1, 4, 5, 6, 8), (2, 3, 1), Convolution((1,) * 3, (1, 1, 0), (1,) * 3), Sm90Config()),
    ],
)
@pytest.mark.sampled(1)
def test_convolution(device, image, window, moves, config):
    x, w = integers(image), integers((80, *window, image[-1]))
    expected = convolved(x, w, moves)
    c = poisoned(*expected.shape)
    run(device, config, x, w, c, convolution=moves)
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize("half", [200, 160])
def test_a_gate_whose_second_half_starts_inside_a_block_of_scales(device, half):
    a, b = matrices(40, 128, 1, E4M3), matrices(2 * half, 128, 1, E4M3)
    (of_a, true_a), (of_b, true_b) = scaled(a, A_BLOCKS), scaled(b, B_BLOCKS)
    assert len(set(of_b.flat[1:3])) == 2
    x, w, of_x, of_w = (device.put(each[..., 0]) for each in (a, b, of_a, of_b))
    result = warploom.matmul(
        ScaledOperand(x, of_x, ScaleMode.Blockwise1x128),
        ScaledOperand(w.T, of_w.T, ScaleMode.Blockwise128x128),
        epilogue=lambda accum: accum.chunk(2, -1)[1],
    )
    assert_equal(device.get(result), product(true_a, true_b)[:, half:, 0])


def test_a_tile_that_would_straddle_blocks_of_scales_is_refused(simulator):
    a, b, c = matrices(8, 128, 1, E4M3), matrices(320, 128, 1, E4M3), poisoned(8, 160)
    blocks = A_BLOCKS, B_BLOCKS
    factors = [scaled(*each)[0] for each in zip((a, b), blocks)]
    with pytest.raises(AssertionError, match="straddle two blocks of scales"):
        run(simulator, PING_PONG, a, b, c, scales=factors, blocks=blocks, program=SECOND_HALF)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"a": matrices(32, 64)}, AssertionError, "the same M"),
        ({"b": matrices(40, 128)}, AssertionError, "the same K"),
        ({"b": matrices(32, 64)}, AssertionError, "a column for each row of B"),
        ({"b": matrices(40, 64, 3), "offsets": np.int32([8, 16])}, AssertionError, "batch count"),
        ({"a": matrices(64, 64, by_rows=False), "offsets": np.int32([3])}, ValueError, "K-major"),
        ({"config": Sm90Config(split_k=2)}, AssertionError, "give each split"),
        (
            {"b": matrices(40, 64, by_rows=False), "c": poisoned(64, 20), "program": SECOND_HALF},
            AssertionError,
            "must start on a multiple of 16 bytes",
        ),
        (
            {"config": Sm90Config(128, 40), "c": poisoned(64, 20), "program": SECOND_HALF},
            ValueError,
            "rows of each half",
        ),
    ],
)
def test_refusals(simulator, changes, error, message):
    given = {"config": PING_PONG, "a": matrices(64, 64), "b": matrices(40, 64)}
    with pytest.raises(error, match=message):
        run(simulator, **given | {"c": poisoned(64, 40)} | changes)
