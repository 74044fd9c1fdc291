"""However a branch reaches an object, its change is carried as Python would, or refused."""

import collections
import functools
import itertools
import random
import weakref

import pytest

from warploom import CompileError, cute
from warploom.frontend.control.snapshot import Snapshot


class Box:
    def __init__(self):
        self.value = 0


class Other(Box):
    pass


def by_builtin_method():
    items = [0]
    return functools.partial(items.__setitem__, 0, 5), items.copy


def by_keyword_default():
    def change(*, items=[0]):  # noqa: B006
        items[0] += 5
        return items

    return change, change


def by_function_attribute():
    def change():
        change.value = 5

    change.value = 0
    return change, lambda: [change.value]


def by_memo():
    box = functools.cache(Box)
    box()
    return lambda: setattr(box(), "value", 5), lambda: [box().value]


def by_weak_reference():
    box = Box()
    reference = weakref.ref(box)
    return lambda: setattr(reference(), "value", 5), lambda: [box.value]


def inside(collect):
    def make():
        boxes = collect([Box()])
        return lambda: setattr(*boxes, "value", 5), lambda: [box.value for box in boxes]

    return pytest.param(make, id=collect.__name__)


CARRIED = [by_builtin_method, by_keyword_default, by_function_attribute, by_memo, by_weak_reference]
CARRIED += map(inside, [set, frozenset, collections.deque, dict.fromkeys])


@pytest.mark.parametrize("make", CARRIED)
def test_a_change_is_made_only_on_its_path(make):
    def function(x):
        change, read = make()
        if x > 0:
            change()
        return read()[0]

    assert function(0) != function(1)
    assert [cute.jit(function)(x) for x in (0, 1)] == [function(0), function(1)]


def advancing(iterator):
    return functools.partial(next, iterator)


def reordering(table):
    return lambda: table.update(a=table.pop("a"))


REFUSED = {
    "append": lambda: functools.partial([].append, 1),
    "order of a dict": lambda: reordering({"a": 1, "b": 2}),
    "generator": lambda: advancing(n for n in (1, 2)),
    "zip": lambda: advancing(zip([1, 2])),
    "enumerate": lambda: advancing(enumerate([1, 2])),
    "count": lambda: advancing(itertools.count()),
    "random": lambda: random.Random(0).random,
    "class": lambda: functools.partial(setattr, Box(), "__class__", Other),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_change_that_cannot_be_carried_is_refused(name):
    @cute.jit
    def function(x):
        change = REFUSED[name]()
        if x > 0:
            change()

    with pytest.raises(CompileError, match="changes"):
        function(0)


def test_a_branch_may_reach_a_class_whose_module_is_no_string():
    odd = type("Odd", (), {"__module__": property(lambda self: "odd"), "value": 2})()

    @cute.jit
    def chosen(x):
        if x > 0:
            x = odd.value
        return x

    assert cute.compile(chosen, 1)(1) == chosen(1) == 2


def test_an_assert_that_pytest_has_rewritten_leads_nowhere():
    def checked(x):
        assert x > 0

    assert len(Snapshot([((), checked)]).records) < 10
