"""The Ampere GEMM against float64 references. Sizes are passed at run time."""

from dataclasses import replace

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
    run,
    scaled,
    stand_in,
)

import warploom
from warploom import TFloat32, cute
from warploom.cute.runtime import from_dlpack
from warploom.kernels.common.convolution import Convolution
from warploom.kernels.common.epilogue.split_k import partials_bytes
from warploom.kernels.common.groups import Groups
from warploom.kernels.common.scales import A_BLOCKS, B_BLOCKS, PER_ROW, PER_TENSOR, Scale
from warploom.kernels.gemm.sm80 import CONFIGS, Sm80Config, Sm80Gemm

SMALL = Sm80Config(32, 32, 2, 2, stages=2, swizzle_size=2)


def launcher(config=SMALL, *, as_tf32=False, blocks=(), is_grouped=False, convolution=None):
    @cute.jit
    def launch(a, b, c, *extras):
        if as_tf32:
            a, b = cute.recast_tensor(a, TFloat32), cute.recast_tensor(b, TFloat32)
        scales = tuple(map(Scale, extras, blocks)) or None
        offsets = extras[-1] if is_grouped else None
        Sm80Gemm(config)(a, b, c, 1, scales=scales, groups=Groups(offsets), convolution=convolution)

    return launch


@pytest.mark.parametrize("config", CONFIGS, ids=str)
@pytest.mark.sampled(1)
def test_each_config_on_a_ragged_batch_that_goes_round_the_ring(device, config):
    m, n, k = config.tile_m + 3, config.tile_n - 6, 64 * config.stages + 8
    a, b, c = matrices(m, k, 2), matrices(n, k), poisoned(m, n, 2, BF16)
    compiled = run(device, launcher(config), a, b, c)
    assert_equal(c, product(a, b))
    assert "cp.async.cg" in compiled.kernels[0].ptx


@pytest.mark.parametrize("by_rows", [True, False])
@pytest.mark.parametrize(
    ("a_type", "b_type", "c_type"),
    [
        (np.float16, np.float16, np.float16),
        (E4M3, E5M2, BF16),
        (np.int8, np.uint8, np.int32),
        (np.float32, np.float32, E4M3),
        (TFloat32, TFloat32, np.float32),
    ],
)
def test_each_type_in_each_order(device, a_type, b_type, c_type, by_rows):
    as_tf32 = a_type is TFloat32
    a_type, b_type = (np.float32, np.float32) if as_tf32 else (a_type, b_type)
    k = 160 // np.dtype(a_type).itemsize
    a, b = matrices(40, k, 1, a_type, by_rows), matrices(24, k, 1, b_type, by_rows)
    c = poisoned(40, 24, 1, c_type, by_rows)
    run(device, launcher(as_tf32=as_tf32), a, b, c)
    assert_equal(c, product(a, b))


@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 1, 1), (5, 3, 1001), (97, 33, 6), (7, 9, 0), (0, 9, 8), (9, 0, 8)]
)
@pytest.mark.sampled(2)
def test_awkward_sizes(device, m, n, k):
    a, b, c = matrices(m, k), matrices(n, k, seed=1), poisoned(m, n)
    run(device, launcher(), a, b, c)
    assert_equal(c, product(a, b))


@pytest.mark.parametrize("dtype", [np.int8, BF16])
@pytest.mark.parametrize("by_rows", [True, False])
@pytest.mark.parametrize("strides", [(25, 26), (28, 24)])
@pytest.mark.sampled(2)
def test_each_width_of_load(device, dtype, by_rows, strides):
    a, b = (matrices(stride, stride, 1, dtype, by_rows)[:24, :24] for stride in strides)
    c = poisoned(len(a), len(b))
    run(device, launcher(), a, b, c)
    assert_equal(c, product(a, b))


def test_misaligned_and_strided_views(simulator):
    a, b = matrices(20, 73, 2)[:, 1:], matrices(44, 216, 2)[::2, ::-3]
    whole = poisoned(22, 26, 2, BF16)
    assert a.ctypes.data % 16 == 2
    run(simulator, launcher(), a, b, whole[1:21, 1:23])
    expected = np.full(whole.shape, POISON, np.float64)
    expected[1:21, 1:23] = product(a, b)
    assert_equal(whole, expected)


def test_float32_keeps_all_its_bits(device):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal((rows, 50, 1), np.float32) for rows in (33, 17))
    c = poisoned(33, 17)
    run(device, launcher(), a, b, c)
    np.testing.assert_allclose(c, product(a, b), atol=1e-5)


def test_integer_sums_are_exact_past_the_bits_of_a_float32(device):
    a, c = np.full((1, 1104, 1), 127, np.int8), poisoned(1, 1, 1, np.int32)
    a[0, 0] = 2
    run(device, launcher(), a, a, c)
    assert c.item() == 1103 * 127**2 + 4 > 2**24


@pytest.mark.parametrize(
    ("dtype", "blocks"),
    [(E4M3, (PER_TENSOR, PER_ROW)), (E4M3, (A_BLOCKS, B_BLOCKS)), (np.int8, (PER_ROW, A_BLOCKS))],
)
@pytest.mark.sampled(1)
def test_scales(device, dtype, blocks):
    a, b, c = matrices(19, 140, 2, dtype), matrices(131, 140, 1, dtype), poisoned(19, 131, 2)
    (of_a, true_a), (of_b, true_b) = map(scaled, (a, b), blocks)
    run(device, launcher(blocks=blocks), a, b, c, of_a, of_b)
    assert_equal(c, product(true_a, true_b))


@pytest.mark.parametrize(("ends", "by_rows"), [((16, 16, 32), True), ((0, 37, 38, 48), False)])
def test_groups_and_the_rows_after_them(device, ends, by_rows):
    a, b, c = matrices(64, 24, by_rows=by_rows), matrices(20, 24, len(ends)), poisoned(64, 20)
    (of_a, true_a), (of_b, true_b) = scaled(a, PER_ROW), scaled(b, PER_ROW)
    launch = launcher(blocks=(PER_ROW, PER_ROW), is_grouped=True)
    run(device, launch, a, b, c, of_a, of_b, np.array(ends, np.int32))
    assert_equal(c, grouped_product(true_a, true_b, ends))


@pytest.mark.parametrize(
    ("image", "window", "moves"),
    [
        ((2, 9, 7, 3), (3, 2), Convolution((2, 1), (1, 2), (1, 2))),
        ((3, 11, 24), (4,), Convolution((1,), (3,), (2,))),
        ((1, 4, 3, 5, 6), (2, 3, 1), Convolution((1, 1, 2), (0, 1, 0), (2, 1, 1))),
    ],
)
def test_convolution(device, image, window, moves):
    x, w = integers(image), integers((10, *window, image[-1]))
    expected = convolved(x, w, moves)
    c = poisoned(*expected.shape)
    run(device, launcher(convolution=moves), x, w, c)
    assert_equal(c, expected)


@pytest.mark.parametrize(
    ("arch", "dtype", "k", "by_rows", "blocks"),
    [
        ("sm_80", BF16, 1001, True, ()),
        ("sm_80", np.float32, 64, False, ()),
        ("sm_90a", BF16, 64, True, ()),
        ("sm_90a", BF16, 64, False, ()),
        ("sm_100a", BF16, 64, True, ()),
        ("sm_89", E4M3, 1001, True, (A_BLOCKS, B_BLOCKS)),
        ("sm_90a", E4M3, 1004, True, (A_BLOCKS, A_BLOCKS)),
    ],
)
@pytest.mark.sampled(2)
def test_the_largest_tile_does_not_spill(arch, dtype, k, by_rows, blocks):
    a = matrices(8, k, 2, dtype, by_rows)
    arrays = a, a, poisoned(8, 8, 2), *[scaled(a, block)[0] for block in blocks]
    launch = launcher(CONFIGS[0], blocks=blocks)
    compiled = cute.compile(launch, *map(stand_in, arrays), options=f"--gpu-arch {arch}")
    assert compiled.kernels[0].cubin  # A spill is a warning, which the tests make an error.


@pytest.mark.parametrize(
    ("arrays", "error", "message"),
    [
        ((matrices(8, 8), matrices(8, 8, 1, np.float16)), TypeError, "BFloat16 by Float16"),
        ((matrices(8, 8), matrices(8, 16)), AssertionError, "the same K"),
        ((matrices(7, 8), matrices(8, 8)), AssertionError, "the same M"),
        ((matrices(8, 8), matrices(9, 8)), AssertionError, "a column for each row of B"),
        ((matrices(8, 8, 3), matrices(8, 8)), AssertionError, "wrong batch count"),
    ],
)
def test_refusals(simulator, arrays, error, message):
    c = poisoned(8, 8, 2)
    with pytest.raises(error, match=message):
        run(simulator, launcher(), *arrays, c)
    assert (c == POISON).all()


@pytest.mark.parametrize("sizes", [(96, 64, 2, 2), (128, 128, 2, 2), (32, 32, 1, 1), (128, 256)])
def test_impossible_configs(sizes):
    with pytest.raises(ValueError, match=r"warp|powers of two"):
        Sm80Config(*sizes)


@pytest.mark.parametrize(("dtype", "arch"), [(BF16, "sm_80"), (np.int8, "sm_90a")])
def test_split_k(dtype, arch):
    a, b, c = matrices(35, 401, 2, dtype), matrices(9, 401, 1, dtype, False), poisoned(35, 9, 2)

    @cute.jit
    def launch(a, b, c, workspace):
        Sm80Gemm(replace(SMALL, split_k=3))(a, b, c, 1, workspace=workspace)

    with warploom.simulate(arch=arch):
        launch(*map(from_dlpack, (a, b, c, np.zeros(partials_bytes(35, 9, 2, 3), np.uint8))))
    assert_equal(c, product(a, b))
