"""Which elements each thread of a tiled copy gets, and how the result is nested."""

import pytest

import warploom as wl
from warploom import cute
from warploom.cute.nvgpu import CopyUniversalOp, OperandMajorMode, warp
from warploom.utils import hopper_helpers

F16 = wl.Float16
ROWS = cute.make_layout((4, 8), stride=(8, 1))


def universal(bits=0):
    return cute.make_copy_atom(CopyUniversalOp(), F16, num_bits_per_copy=bits)


def test_threads_get_blocks_of_values():
    tiled = cute.make_tiled_copy_tv(universal(64), ROWS, cute.make_layout((2, 4), stride=(4, 1)))
    assert (cute.size(tiled), cute.product_each(tiled.tiler_mn)) == (32, (8, 32))
    share = tiled.get_slice(9).partition_S(cute.make_identity_tensor((16, 96, 5)))
    assert share.shape == ((4, 2), 2, 3, 5)
    assert list(share[None, 1, 2, 4]) == [(10 + m, 68 + n, 4) for m in (0, 1) for n in range(4)]


def test_an_atom_of_one_element_keeps_its_mode():
    tiled = cute.make_tiled_copy_tv(universal(), ROWS, cute.make_layout((4, 4), stride=(4, 1)))
    share = tiled.get_slice(0).partition_D(cute.make_identity_tensor((16, 32)))
    assert share.shape == ((1, (4, 4)), 1, 1)


def test_a_matrix_load_reads_rows_and_writes_fragments():
    mma = cute.make_tiled_mma(warp.MmaF16BF16Op(F16, wl.Float32, (16, 8, 16)))
    tiled = cute.make_tiled_copy_A(cute.make_copy_atom(warp.LdMatrix8x8x16bOp(False, 4), F16), mma)
    where = cute.make_identity_tensor((16, 16))
    for lane in range(32):
        own = tiled.get_slice(lane)
        assert list(own.partition_S(where)) == [(lane % 16, lane // 16 * 8 + k) for k in range(8)]
        assert list(own.partition_D(where)) == list(mma.get_slice(lane).partition_A(where))
    by_rows = cute.make_tiled_copy_S(universal(128), tiled)
    assert list(by_rows.get_slice(17).partition_D(where)) == [(1, 8 + k) for k in range(8)]
    by_pairs = cute.make_tiled_copy_D(universal(32), tiled)
    assert list(by_pairs.get_slice(5).partition_S(where))[:3] == [(1, 2), (1, 3), (9, 2)]


@pytest.mark.parametrize(("groups", "n"), [(1, 64), (2, 256), (3, 48)])
def test_the_smallest_copy_of_an_accumulator_retiles_it(groups, n):
    major = OperandMajorMode.K
    mma = hopper_helpers.make_trivial_tiled_mma(
        F16, F16, major, major, F16, (groups, 1, 1), (64, n)
    )
    tiled = cute.make_tiled_copy_C_atom(
        cute.make_copy_atom(warp.StMatrix8x8x16bOp(False, 4), F16), mma
    )
    assert cute.product_each(tiled.tiler_mn) == (64 * groups, 16)
    where, thread = cute.make_identity_tensor((128 * groups, n)), 128 * groups - 37
    retiled = tiled.retile(mma.get_slice(thread).partition_C(where))
    share = tiled.get_slice(thread).partition_S(where)
    assert cute.product_like(retiled.shape, ((1, 1), 1, 1)) == ((8, n // 16), 2, 1)
    assert cute.product_each(share) == (8, 2, n // 16)
    for row in range(2):
        assert list(retiled[None, row, 0]) == list(share[None, row, None])


def test_a_cotiled_copy_follows_the_offsets_of_the_data():
    data = cute.make_layout((16, 32), stride=(32, 1))
    tiled = cute.make_cotiled_copy(universal(128), cute.make_layout((32, 8), stride=(8, 1)), data)
    share = tiled.get_slice(5).partition_S(cute.make_tensor(0, data))
    assert list(share) == [*range(40, 48), *range(296, 304)]


def test_an_atom_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match="has 4 values a thread, but one CopyUniversalOp"):
        cute.make_tiled_copy_tv(universal(128), ROWS, cute.make_layout((1, 4)))
    with pytest.raises(ValueError, match="has 16 threads"):
        atom = cute.make_copy_atom(warp.LdMatrix8x8x16bOp(), F16)
        cute.make_tiled_copy(atom, cute.make_layout((16, 2)), (32,))
    with pytest.raises(ValueError, match="fewer modes"):
        tiled = cute.make_tiled_copy_tv(universal(), ROWS, cute.make_layout((1, 1)))
        tiled.get_slice(0).partition_S(cute.make_identity_tensor(64))
    with pytest.raises(ValueError, match="lacks"):
        cute.make_cotiled_copy(universal(), cute.make_layout((1, 8)), cute.make_layout(8, stride=2))
