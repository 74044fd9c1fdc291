"""How a tiled MMA shares its operands out, and its fields."""

from collections import Counter

import pytest

import warploom as wl
from warploom import cute
from warploom.cute.nvgpu import OperandMajorMode, warp, warpgroup

WARP = warp.MmaF16BF16Op(wl.Float16, wl.Float32, (16, 8, 16))
K = OperandMajorMode.K
GROUP = warpgroup.MmaF16BF16Op(
    wl.Float16, wl.Float32, (64, 256, 16), warpgroup.OperandSource.SMEM, K, K
)


def test_the_modes_of_a_partition():
    mma = cute.make_tiled_mma(GROUP, (2, 1, 1))
    assert (mma.size, cute.size(mma), str(mma.thr_id)) == (256, 256, "128:1")
    assert str(mma.thr_layout_vmnk) == "(128,2,1,1):(1,128,0,0)"
    assert [mma.get_tile_size(mode) for mode in range(3)] == [128, 256, 16]
    assert mma.partition_shape_A((128, 64, 4)) == ((64, 16), 1, 4, 4)
    assert mma.partition_shape_B((256, 64)) == ((256, 16), 1, 4)
    assert mma.partition_shape_C((256, 256)) == ((2, 2, 32), 2, 1)


@pytest.mark.parametrize("operand", "ABC")
@pytest.mark.parametrize(
    ("atoms", "permutation"),
    [
        ((2, 2, 1), (32, 32, 16)),
        (cute.make_layout((2, 3, 2), stride=(3, 1, 6)), None),
        ((1, 2), (None, cute.make_layout((2, 4, 4), stride=(1, 8, 2)))),
    ],
    ids=str,
)
def test_the_tiled_layout_agrees_with_the_partitions(operand, atoms, permutation):
    mma = cute.make_tiled_mma(WARP, atoms, permutation)
    modes = {"A": (0, 2), "B": (1, 2), "C": (0, 1)}[operand]
    tile = cute.make_tensor(0, tuple(map(mma.get_tile_size, modes)))
    layout, owners = getattr(mma, f"tv_layout_{operand}_tiled"), Counter()
    for thread in range(mma.size):
        share = list(getattr(mma.get_slice(thread), f"partition_{operand}")(tile))
        assert share == [layout(thread, value) for value in range(cute.size(layout, 1))]
        owners.update(share)
    (other,) = {0, 1, 2} - set(modes)
    assert owners == dict.fromkeys(
        range(cute.size(tile)), cute.size(mma.thr_layout_vmnk, 1 + other)
    )


def test_slices_share_the_fields_and_copies_do_not():
    atom = cute.make_mma_atom(GROUP)
    mma = cute.make_tiled_mma(atom)
    own, other = mma.get_slice(0), mma.with_()
    mma.set(warpgroup.Field.ACCUMULATE, True)
    flags = [each.get(warpgroup.Field.ACCUMULATE) for each in (mma, own, other, atom)]
    assert flags == [True, True, False, False]


def test_misuse_is_explained():
    with pytest.raises(ValueError, match="cover 32 of M"):
        cute.make_tiled_mma(WARP, (2, 1, 1), (16, 8, 16))
    with pytest.raises(ValueError, match="modes M, N and K"):
        cute.make_tiled_mma(WARP, (1, 1, 1, 1))
    with pytest.raises(TypeError, match="MMA operation"):
        cute.make_tiled_mma(warp.LdMatrix8x8x16bOp())
    with pytest.raises(ValueError, match="at least two modes"):
        cute.make_tiled_mma(WARP).partition_shape_C(64)
    with pytest.raises(ValueError, match="use partition_C"):
        cute.make_tiled_mma(WARP).make_fragment_C((16, 8))
    with pytest.raises(ValueError, match="not a field"):
        cute.make_tiled_mma(WARP).set(warpgroup.Field.ACCUMULATE, True)
