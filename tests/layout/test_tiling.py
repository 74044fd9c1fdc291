import pytest
from hypothesis import given
from hypothesis import strategies as st
from layout.support import (
    L,
    RunTime,
    Tensor,
    compact_layouts,
    emitted_by,
    image,
    injective_layouts,
    layouts,
    seeded,
    value_of,
)

from warploom import layout as cute
from warploom.errors import LayoutError


@pytest.mark.parametrize(
    ("divide", "text"),
    [
        (cute.logical_divide, "((3,3),((2,4),(2,2))):((177,59),((13,2),(26,1)))"),
        (cute.zipped_divide, "((3,(2,4)),(3,(2,2))):((177,(13,2)),(59,(26,1)))"),
        (cute.tiled_divide, "((3,(2,4)),3,(2,2)):((177,(13,2)),59,(26,1))"),
        (cute.flat_divide, "(3,(2,4),3,(2,2)):(177,(13,2),59,(26,1))"),
    ],
)
def test_arrangements_of_a_divide(divide, text):
    layout, tiler = L("(9,(4,8)):(59,(13,1))"), (L("3:3"), L("(2,4):(1,8)"))
    assert str(divide(layout, tiler=tiler)) == text
    assert str(divide(Tensor(layout), tiler).layout) == text
    swizzled = cute.composition(cute.Swizzle(3, 4, 3), layout)
    assert str(divide(swizzled, tiler)) == f"S<3,4,3> o 0 o {text}"


def test_tilers_of_one_mode_and_with_none():
    assert str(cute.tiled_divide(cute.make_layout((2, 1, 1)), (2,))) == "((2),1,1,1):((1),0,0,0)"
    assert str(cute.flat_divide(L("8:1"), (2,))) == "((2),(4)):((1),(2))"
    assert cute.logical_divide(L("(3,8):(1,3)"), (None, 2)) == L("(3,(2,4)):(1,(3,6))")


@seeded
@given(layouts(), injective_layouts(2) | st.integers(1, 8))
def test_a_divide_visits_each_index_once_or_is_refused(layout, tiler):
    try:
        result = cute.logical_divide(layout, tiler)
    except LayoutError:
        assert cute.rank(cute.coalesce(layout)) > 1
        return
    tile = cute.make_layout(tiler) if isinstance(tiler, int) else tiler
    indices = image(cute.concat(tile, cute.complement(tile, cute.size(layout))))
    inside = {i: at for i, at in zip(indices, image(result), strict=True) if i < cute.size(layout)}
    assert inside == dict(enumerate(image(layout)))


def test_divides_round_up():
    assert cute.zipped_divide(L("(100,10):(10,1)"), (32, 4)) == L("((32,4),(4,3)):((10,1),(320,4))")
    assert cute.zipped_divide(L("(0,(0,3)):(1,(1,9))"), (8, 8)).shape[1] == (0, 0)


@pytest.mark.parametrize("shape", [(128, 64), (100, 7), ((128,), (1, 64)), (1, 1)])
def test_coordinates_go_on_past_a_single_tile(shape):
    strides = tuple(cute.repeat_like(cute.E(mode), shape[mode]) for mode in (0, 1))
    tiles = cute.zipped_divide(cute.make_layout(shape, stride=strides), (128, 64))
    assert tiles.shape == ((128, 64), (1, 1))
    assert tiles((5, 6), (1, 2)) == (133, 134)


def test_run_time_matrix_gives_static_tiles():
    m, n, ld = RunTime(300, text="m"), RunTime(128, 64, "n"), RunTime(136, 8)
    layout = cute.make_layout((m, n), stride=(ld, 1))
    tiles = cute.zipped_divide(layout, (128, 64))
    assert str(tiles) == "((128,64),(?,?)):((?{div=8},1),(?{div=1024},64))"
    assert [count.text for count in tiles.shape[1]] == ["((m + 127) // 128)", "(n // 64)"]
    assert value_of(tiles) == cute.zipped_divide(value_of(layout), (128, 64))
    assert emitted_by(cute.zipped_divide, layout, (128, 64)) == ["+", "//", "*", "//"]


@pytest.mark.parametrize(
    ("layout", "tiler", "form"),
    [
        (cute.Layout((192, RunTime(4))), 128, "(128,?)"),
        (cute.Layout(((32, 4), RunTime(3)), ((16, 4), 512)), 128, "((32,4),?)"),
        (cute.Layout(((32, 4), RunTime(3)), ((16, 4), 512)), 64, "((32,2),(2,?))"),
        (cute.Layout((RunTime(32, 16), RunTime(3)), (1, 40)), 8, "(8,(?,?))"),
        (cute.Layout((RunTime(4), RunTime(6)), (1, 40)), 8, "((?,?),(?,?))"),
        (cute.Layout(RunTime(48), 2), L("(2,2):(1,4)"), "((2,2),(2,?))"),
        (L("48:2"), RunTime(6), "(?,?)"),
    ],
)
def test_run_time_divides_give_the_static_function(layout, tiler, form):
    result = cute.logical_divide(layout, tiler)
    assert cute.pretty_str(result.shape, lambda _: "?") == form
    assert image(value_of(result)) == image(cute.logical_divide(*value_of((layout, tiler))))


@pytest.mark.parametrize(
    ("multiply", "text"),
    [
        (cute.logical_product, "((2,5),(3,4)):((5,1),(10,30))"),
        (cute.tiled_product, "((2,5),3,4):((5,1),10,30)"),
        (cute.flat_product, "(2,5,3,4):(5,1,10,30)"),
        (cute.blocked_product, "((2,3),(5,4)):((5,10),(1,30))"),
        (cute.raked_product, "((3,2),(4,5)):((10,5),(30,1))"),
    ],
)
def test_arrangements_of_a_product(multiply, text):
    assert str(multiply(L("(2,5):(5,1)"), tiler=L("(3,4):(1,3)"))) == text
    assert str(value_of(multiply(L("(2,5):(5,1)"), cute.Layout((RunTime(3), 4))))) == text


def test_products_by_mode_and_of_leaves():
    assert cute.zipped_product(L("(2,3):(1,1)"), (4, 5)) == L("((2,3),(4,5)):((1,1),(2,3))")
    assert str(cute.blocked_product(L("4:1"), L("3:1"))) == "((4,3)):((1,4))"


@seeded
@given(compact_layouts(2), compact_layouts())
def test_a_product_of_compact_layouts_is_compact(block, tiler):
    for multiply in (cute.logical_product, cute.blocked_product, cute.raked_product):
        found = cute.offsets(multiply(block, tiler))
        assert sorted(found) == list(range(cute.size(block) * cute.size(tiler)))


def test_copies_of_a_padded_block_never_overlap():
    found = image(cute.logical_product(L("(2,2,2):(1,3,11)"), 2))
    assert len(set(found)) == 16


def test_tile_to_shape():
    atom = cute.composition(cute.Swizzle(3, 4, 3), L("(8,64):(64,1)"))
    result = cute.tile_to_shape(atom, (128, 128, 4), order=(1, 0, 2))
    assert str(result) == "S<3,4,3> o 0 o ((8,16),(64,2),(1,4)):((64,1024),(1,512),(0,16384))"
    assert value_of(cute.tile_to_shape(L("4:1"), (RunTime(10), 2))) == L(
        "((4,3),(1,2)):((1,4),(0,12))"
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cute.logical_divide(L("(6,4):(1,10)"), 4), "cannot divide .* by 4"),
        (lambda: cute.logical_divide(L("12:1"), L("(2,2):(1,3)")), "leave holes"),
        (lambda: cute.logical_divide(L("12:1"), 0), "extent of 0"),
        (lambda: cute.zipped_divide(L("12:1"), (2, 2)), "more modes"),
        (lambda: cute.zipped_divide(L("(3,8):(1,3)"), (None, 2)), "without a tile and a rest"),
        (lambda: cute.tile_to_shape(L("(8,64):(64,1)"), (64, 32)), "64 doesn't divide 32"),
        (lambda: cute.tile_to_shape(L("(8,64):(64,1)"), (512,)), "more modes"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(LayoutError, match=message):
        call()
