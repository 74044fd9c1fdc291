import pytest
from layout.support import L, RunTime, Tensor, value_of

from warploom import layout as cute
from warploom.errors import LayoutError

MATRIX = Tensor(L("(64,32):(32,1)"))


def test_a_tiler_of_one_mode_adds_no_level():
    assert cute.local_tile(L("64:1"), (L("(4,2):(1,4)"),), (None,)).shape == ((4, 2), 8)
    assert cute.local_tile(Tensor(L("64:1")), (16,), (2,)) == Tensor(L("(16,):(1,)"), 32)


def test_local_tile():
    assert cute.local_tile(MATRIX, (16, 8), (1, 2)) == Tensor(L("(16,8):(32,1)"), 528)
    assert cute.local_tile(MATRIX, (16, 8), 9) == cute.local_tile(MATRIX, (16, 8), (1, 2))
    strip = Tensor(L("(16,8,4):(32,1,8)"), 512)
    assert cute.local_tile(MATRIX, [16, 8], [1]) == strip
    assert cute.local_tile(MATRIX, (16, 99, 8), (1, 7, None), proj=(1, None, 1)) == strip
    assert cute.local_tile(MATRIX, (16, 8), (RunTime(1), None)).start.value == 512


def test_local_tile_of_coordinates():
    coordinates = Tensor(cute.make_identity_layout((RunTime(100), 20)), (0, 0))
    assert value_of(cute.local_tile(coordinates, (64, 32), (RunTime(1), 1))[3, 4]) == (67, 36)


def test_threads_share_out_every_element_once():
    threads = L("(4,8):(8,1)")
    shares = [cute.local_partition(MATRIX, threads, index) for index in range(32)]
    assert shares[9] == Tensor(L("(16,4):(128,8)"), 33)
    assert sorted(x for share in shares for x in share.elements()) == list(range(64 * 32))
    assert cute.local_partition(MATRIX, threads, 9, proj=(None, 1)).start == 32


def test_thread_value_layout():
    tiler, layout = cute.make_layout_tv(L("(4,32):(32,1)"), L("(4,8):(8,1)"))
    assert tiler == (16, 256)
    assert layout == L("((32,4),(8,4)):((128,4),(16,1))")
    assert cute.make_layout_tv(L("128:1"), L("4:1")) == ((512,), L("(128,4):(4,1)"))


def test_image_mask():
    cluster = cute.make_layout((2, 4, 1))
    assert cute.make_layout_image_mask(cluster, (1, 2, 0), mode=0) == 0b00110000
    assert cute.make_layout_image_mask(cluster, (1, 2, 0), mode=1) == 0b10101010
    assert cute.make_layout_image_mask(cluster, 5, mode=[0, 1]) == 0b11111111
    assert cute.make_layout_image_mask(cluster, (RunTime(1), RunTime(2), 0), 1).value == 0b10101010


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cute.local_tile(MATRIX, (16, 8), (0, 0, 0)), "only 2 modes"),
        (lambda: cute.make_layout_tv(L("4:1"), L("4:2")), "compact"),
        (lambda: cute.make_layout_image_mask(L("(2,2):(1,2)"), (0, 0), 2), "no mode 2"),
        (lambda: cute.make_layout_image_mask(cute.Layout((RunTime(2),)), (0,), 0), "static"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(LayoutError, match=message):
        call()


def test_threads_may_leave_gaps_that_their_values_fill():
    tiler, tv = cute.make_layout_tv(L("4:2"), L("2:1"))
    assert cute.size(tiler) == 8
    assert sorted(tv((thread, value)) for thread in range(4) for value in range(2)) == [*range(8)]
