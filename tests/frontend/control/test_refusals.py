"""Python that can't be given its meaning is refused at its line, which ends in `# here`."""

import contextlib
import re

import pytest

import warploom
from warploom import CompileError, Float32, Int32, cute, ir

REFUSED = {}


def refused(cause):
    def register(function):
        REFUSED[function] = cause
        return function

    return register


class Box:
    def __init__(self):
        self.value = 0


@refused("`items` changes size")
def append_under_a_condition(x):
    items = []
    if x > 0:  # here
        items.append(x)


@refused("`table` changes size")
def insert_in_a_loop(x):
    table = {}
    for i in range(x):  # here
        table["key"] = i


@refused("the set `seen` changes")
def add_to_a_set(x):
    seen = set()
    if x > 0:  # here
        seen.add(1)


@refused("`numbers` changes")
def advance_an_iterator(x):
    numbers = iter([1, 2])
    if x > 0:  # here
        next(numbers)


@refused("`y` is assigned on only some paths")
def read_what_one_arm_assigned(x):
    if x > 0:
        y = 1
    return y  # here


@refused("`y` is assigned on only some paths")
def read_what_a_loop_assigned(x):
    for i in range(x):
        y = i
    return y  # here


@refused("`y` is .* on one path .* and None on another")
def read_what_has_two_kinds(x):
    y = None
    if x > 0:
        y = cute.make_rmem_tensor(4, Float32)
    return y is None  # here


@refused("`box.value` is 'text' on one path")
def read_an_attribute_that_has_two_kinds(x):
    box = Box()
    if x > 0:
        box.value = "text"
    return box.value is None  # here


@refused("`y` is an Int64 on one path")
def lose_precision_in_a_merge(x):
    y = Float32(0.5)
    if x > 0:
        y = warploom.Int64(x) << 32
    return y  # here


@refused("another name too")
def change_one_of_two_aliases(x):
    first, second = Box(), Box()
    chosen = first if x > 0 else second  # here
    chosen.value += 1
    return first.value


@refused("another name too")
def change_what_a_loop_swaps(x):
    first, second = Box(), Box()
    both = (first, second)
    for _ in range(x):  # here
        first, second = second, first
        first.value += 1
    return both[0].value


@refused("`raise` happens while compiling")
def raise_under_a_condition(x):
    if x > 0:
        raise ValueError  # here


@refused("can't leave a `with`")
def jump_out_of_a_with(x):
    with contextlib.nullcontext():
        if x > 0:  # here
            return


@refused("decorate it with @cute.jit")
def branch_in_a_plain_helper(x):
    _plain(x)


def _plain(x):
    return 1 if x > 0 else 0  # here


@refused("range_constexpr")
def index_a_tuple(x):
    return (1, 2)[x]  # here


@refused("can only be looped over by a `for` statement")
def comprehend_a_run_time_range(x):
    return list(warploom.range(x))  # here


@refused("host code")
def use_the_gpu_on_the_host(x):
    cute.arch.sync_threads()  # here


@refused("never launched")
def forget_to_launch(x):
    cute.kernel(lambda: None)()  # here


@refused("needs a static layout")
def size_registers_at_run_time(x):
    cute.make_rmem_tensor(x, Int32)  # here


@pytest.mark.parametrize("function", REFUSED, ids=lambda function: function.__name__)
def test_refused_at_its_line(function):
    with pytest.raises(CompileError) as caught:
        cute.compile(function, 1)
    assert re.search(REFUSED[function], str(caught.value))
    assert caught.value.location.text.endswith("# here")
    assert "^" in str(caught.value)


def test_a_swallowed_exception_is_refused():
    @cute.jit
    def function(x):
        with contextlib.suppress(KeyError):
            if x > 0:
                {}["missing"]

    with pytest.raises(CompileError, match="caught outside it"):
        function(1)


def test_unmergeable_slots_are_harmless_until_read():
    @cute.jit
    def function(x):
        y, box = None, Box()
        if x > 0:
            y = box.other = cute.make_rmem_tensor(4, Float32)
        y = 3
        return y

    assert function(1) == 3


def test_endless_unrolling_is_refused(monkeypatch):
    monkeypatch.setattr(ir.builder, "MAX_OPS", 1000)

    @cute.jit
    def function(x):
        while warploom.const_expr(True):
            x = x * x

    with pytest.raises(CompileError, match="unrolls into more than 1,000 operations"):
        function(1)
