"""Constants are the same only if they would compile alike."""

from dataclasses import InitVar, dataclass
from fractions import Fraction
from typing import NamedTuple

import pytest

from warploom import Constexpr, Int32, cute
from warploom.runtime import signature


def tokens(constants):
    """What a call is known by, for each of some arguments that are compiled in."""
    pairs = [([each], []) for each in constants]
    return [(signature(one, values, []), repr(values)) for one, values in pairs]


class Pair(NamedTuple):
    first: object
    second: object = None


@dataclass(frozen=True)
class Frozen:
    item: object


@dataclass(frozen=True)
class Derived:
    seed: InitVar[object]

    def __post_init__(self, seed):
        object.__setattr__(self, "item", seed)

    def __repr__(self):
        return repr(self.item)


@cute.jit
def describe(constant: Constexpr):
    return repr(constant)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: x,
        lambda x: (x,),
        lambda x: [(x,)],
        lambda x: {x: 0},
        lambda x: {0: x},
        lambda x: {x},
        lambda x: frozenset({(x,)}),
        lambda x: slice(x),
        Pair,
        Frozen,
        Derived,
    ],
)
def test_constants_that_are_equal_but_differ_are_told_apart(wrap):
    constants = [wrap(x) for x in (1, True, 1.0, 0.0, -0.0, 0j, -0j, range(0), range(2, 2))]
    assert list(map(describe, constants)) == list(map(repr, constants))
    assert len(set(tokens(constants))) == len(constants)


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: [1], lambda x: x.append(2)),
        (lambda: {"a": 1}, lambda x: x.update(a=1.0)),
        (lambda: {1}, lambda x: x.add(2)),
        (lambda: Frozen([1]), lambda x: x.item.clear()),
        (lambda: Pair({}), lambda x: x.first.update(a=1)),
    ],
)
def test_a_compiled_function_refuses_a_container_that_has_changed(make, change):
    constant = make()
    compiled, token = cute.compile(describe, constant), tokens([constant])
    change(constant)
    assert tokens([constant]) != token
    with pytest.raises(ValueError, match="`constant` was compiled in, and has since been changed"):
        compiled(constant)
    assert compiled(make()) == repr(make())


def test_an_item_that_takes_the_address_of_an_earlier_one():
    settings = {}
    for n in range(1, 7):
        settings["scale"] = Fraction(1, n)
        assert describe(settings) == repr(settings)


@pytest.mark.parametrize("base", [tuple, list])
@pytest.mark.parametrize("wrap", [lambda x: x, Frozen])
def test_sequences_that_differ_only_in_an_attribute(base, wrap):
    cls = type("Tagged", (base,), {})
    sequences = [cls([1]) for _ in range(3)]
    sequences[1].tag, sequences[2].tag = 1, 2
    assert len(set(tokens(list(map(wrap, sequences))))) == 3


@pytest.mark.parametrize(("base", "items"), [(dict, {0: Int32(2)}), (list, [Int32(2)])])
def test_the_attributes_of_a_container_that_has_run_time_items(base, items):
    scaled = cute.jit(lambda container: container[0] * container.gain * container.factor)
    container = type("Tagged", (base,), {})(items)
    for n in (3, 4):
        container.gain, container.factor = n, Int32(n)
        assert scaled(container) == 2 * n * n


def test_a_tuple_with_run_time_items_may_not_override_an_attribute_of_its_class():
    scaled = cute.jit(lambda items: items[0] * items.gain)
    items = type("Tagged", (tuple,), {"gain": 1})([Int32(2)])
    assert scaled(items) == 2
    items.gain = 3
    with pytest.raises(TypeError, match="can't have a `gain` of its own"):
        scaled(items)


def test_traced_code_may_change_a_list_that_it_is_given():
    @cute.jit
    def grow(items: Constexpr):
        items.append(0)
        return len(items)

    items = []
    assert [grow(items), grow(items)] == [1, 2]
    assert cute.compile(grow, items)(items) == 3


class Options(NamedTuple):
    scale: Constexpr[int]
    name: str = "plain"


@pytest.mark.parametrize("other", [None, 1], ids=["constant", "beside a number"])
def test_none_stands_for_a_constexpr_field_at_any_depth(other):
    @cute.jit
    def scale(pair):
        return pair.first.scale

    compiled = cute.compile(scale, Pair(Options(3), other))
    assert compiled(Pair(Options(None), other)) == compiled(Pair(Options(3), other)) == 3
    for wrong in (Options(4), Options(None, None)):
        with pytest.raises(ValueError, match="was compiled in"):
            compiled(Pair(wrong, other))


def test_the_ints_of_a_shape_or_a_stride_are_constants():
    @cute.jit
    def count(shape: cute.Shape, stride: cute.Stride | None):
        return sum(map(cute.is_static, (*shape, stride)))

    assert count((4, (2, 8)), 1) == 3
    assert count((4, Int32(8)), 1) == 2
