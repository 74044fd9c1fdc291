"""A convolution as a GEMM on im2col loads, exactly against NumPy."""

import numpy as np
import pytest
from one_block import REFUSED, cluster_sync, expecting, launch, numbers, shared_tensor

import warploom as wl
from warploom import cute
from warploom.cute import nvgpu
from warploom.cute.nvgpu import OperandMajorMode, cpasync, warpgroup
from warploom.utils import LayoutEnum, hopper_helpers

F16, K = wl.Float16, OperandMajorMode.K
FILTERS, DEPTH = 8, 16
TILER = (64, FILTERS, (DEPTH,))
MMA = hopper_helpers.make_trivial_tiled_mma(F16, F16, K, K, wl.Float32, (1, 1, 1), TILER[:2])
A_LAYOUT, B_LAYOUT = (
    make(LayoutEnum.ROW_MAJOR, TILER, F16, 1)(None, None, 0)
    for make in (hopper_helpers.make_smem_layout_a, hopper_helpers.make_smem_layout_b)
)


def convolve(x, w, upper, lower, stride, dilation):
    """x is (N, D, H, W, C) and w (K, T, R, S, C), or those with fewer spatial modes."""
    padded = np.pad(x.astype(np.float64), [(0, 0), *zip(lower, upper), (0, 0)])
    reach = [(taps - 1) * gap for taps, gap in zip(w.shape[1:-1], dilation)]
    total = 0
    for tap in np.ndindex(w.shape[1:-1]):
        window = [
            slice(at * gap, extent - most + at * gap, step)
            for at, gap, extent, most, step in zip(tap, dilation, padded.shape[1:], reach, stride)
        ]
        total = total + padded[:, *window] @ w[:, *tap].T
    return total


def by_pixels(tensor):
    """(N, D, H, W, C) as ((W, H, D, N), C)."""
    last = cute.rank(tensor) - 1
    return cute.group_modes(cute.select(tensor, [*range(last)[::-1], last]), 0, last)


def tiles_of(info, shared, tiler, place=(0, 1)):
    tiles = cute.group_modes(cute.flat_divide(info.tma_tensor, tiler), 0, 2)
    blocks = cute.make_layout(place[1])
    return cpasync.tma_partition(info.atom, place[0], blocks, cute.group_modes(shared, 0), tiles)


@cute.jit
def implicit_gemm(pixels, weights, output, blocks):
    """Each block of the cluster computes all of the output, and the last stores it."""
    rank = cute.arch.block_idx_in_cluster()
    a, b = shared_tensor(F16, A_LAYOUT), shared_tensor(F16, B_LAYOUT)
    c = shared_tensor(wl.Float32, output.smem_layout)
    total = 2 * (cute.size(a) + cute.size(b))
    barrier, phase = expecting(total), 0
    into_a, a_tiles = tiles_of(pixels, a, (64, (DEPTH,)), (rank, blocks))
    into_b, b_tiles = tiles_of(weights, b, (FILTERS, (DEPTH,)))
    out_of_c, c_tiles = tiles_of(output, c, (64, FILTERS))
    own = MMA.get_slice(cute.arch.thread_idx()[0]).with_(accum_c=True)
    acc = own.make_fragment_C(own.partition_C(c))
    for m in range(cute.size(a_tiles, 1)):
        acc.fill(0)
        for k in range(cute.size(a_tiles, 2)):
            if cute.arch.warp_idx() == 0:
                mask = (1 << blocks) - 1
                cute.copy(
                    pixels.atom, a_tiles[None, m, k], into_a, tma_bar_ptr=barrier, mcast_mask=mask
                )
                cute.copy(weights.atom, b_tiles[None, 0, k], into_b, tma_bar_ptr=barrier)
            cute.arch.mbarrier_wait(barrier, phase)
            phase ^= 1
            warpgroup.fence()
            cute.gemm(own, acc, own.partition_A(a), own.partition_B(b), acc)
            warpgroup.commit_group()
            warpgroup.wait_group(0)
            if cute.arch.thread_idx()[0] == 0:
                cute.arch.mbarrier_arrive_and_expect_tx(barrier, total)
            cluster_sync()
        cute.autovec_copy(acc, own.partition_C(c))
        cute.arch.fence_view_async_shared()
        cute.arch.sync_threads()
        if cute.arch.warp_idx() == 0 and rank == blocks - 1:
            cute.copy(output.atom, out_of_c, c_tiles[None, m, 0])
            cute.arch.cp_async_bulk_commit_group()
            cute.arch.cp_async_bulk_wait_group(0)
        cute.arch.sync_threads()


def run(device, x, w, y, window, blocks=1, dynamic=False, view=by_pixels):
    def prepare(x, w, y):
        op = (
            cpasync.CopyBulkTensorIm2ColG2SMulticastOp
            if blocks > 1
            else cpasync.CopyBulkTensorIm2ColG2SOp
        )
        pixels = nvgpu.make_im2col_tma_atom_A(
            op(), view(x), A_LAYOUT, TILER, MMA, w.shape[1:-1], *window, (1, 1, blocks, 1)
        )
        by_taps = cute.group_modes(cute.select(w, [0, *range(cute.rank(w))[:0:-1]]), 1)
        weights = nvgpu.make_tiled_tma_atom_B(
            cpasync.CopyBulkTensorTileG2SOp(), by_taps, B_LAYOUT, TILER, MMA
        )
        staging = cute.make_layout((64, FILTERS), stride=(FILTERS, 1))
        output = cpasync.make_im2col_tma_atom(
            cpasync.CopyBulkTensorIm2ColS2GOp(), by_pixels(y), staging, (64, FILTERS)
        )
        return pixels, weights, output, blocks

    launch(
        device, implicit_gemm, x, w, y, threads=128, blocks=blocks, dynamic=dynamic, prepare=prepare
    )


@pytest.mark.parametrize(
    ("image", "taps", "window", "blocks", "dynamic"),
    [
        ((2, 3, 4, 5, 16), (1, 1, 1), ((0, 0, 0), (0, 0, 0), (1, 1, 1), (1, 1, 1)), 1, False),
        ((2, 4, 7, 6, 24), (2, 2, 3), ((1, 0, 2), (0, 2, 1), (1, 2, 1), (2, 1, 1)), 1, True),
        ((3, 9, 11, 16), (3, 2), ((1, 0), (1, 2), (2, 3), (1, 3)), 2, False),
        ((3, 50, 32), (3,), ((2,), (1,), (2,), (2,)), 1, True),
    ],
    ids=str,
)
def test_a_convolution(device, image, taps, window, blocks, dynamic):
    x, w = numbers(*image, dtype=np.float16), numbers(FILTERS, *taps, image[-1], dtype=np.float16)
    expected = convolve(x, w, *window)
    y = np.zeros(expected.shape, np.float32)
    run(device, x, w, y, window, blocks, dynamic)
    np.testing.assert_array_equal(y, expected)


PLAIN = ((0, 0), (0, 0), (1, 1), (1, 1))


@pytest.mark.parametrize(
    ("taps", "window", "view", "message"),
    [
        ((5, 1), PLAIN, by_pixels, "no output"),
        ((1, 1), (*PLAIN[:2], (0, 1), (1, 1)), by_pixels, "the stride must be 2 integers"),
        ((1, 1), ((0, 0, 0), *PLAIN[1:]), by_pixels, "the upper padding must be 2"),
        ((1, 1), ((0, 0), (200, 0), *PLAIN[2:]), by_pixels, "corners must be from -128"),
        ((1, 1), PLAIN, lambda x: x, r"takes a tensor \(\(W, H, D, N\), C\)"),
        ((1, 1), PLAIN, lambda x: cute.group_modes(cute.select(x, (3, 1, 0, 2)), 0, 3), "stride 1"),
    ],
)
def test_a_bad_convolution_is_refused(simulator, taps, window, view, message):
    x, w = numbers(2, 4, 4, 16, dtype=np.float16), numbers(FILTERS, *taps, 16, dtype=np.float16)
    with pytest.raises(REFUSED, match=message):
        run(simulator, x, w, numbers(2, 4, 4, FILTERS), window, view=view)
