"""What Python can ask of a merged value is answered as Python would, or refused."""

import contextlib
import fractions
import functools
import random
from types import SimpleNamespace

import numpy as np
import pytest
from threads import agrees_with_python

from warploom import CompileError, Float32, Int32, const_expr, cute


class Box:
    def __init__(self, value=0):
        self.value = value

    @property
    def is_empty(self):
        return self.value is None

    def is_set(self):
        return 1 if self.value is True else 0


def plain_isinstance(value):
    return isinstance(value, tuple)


def plain_is_none(box):
    return box.value is None


def plain_hasattr(thing):
    return hasattr(thing, "field")


def plain_type(items):
    return type(items[0]) is tuple


def through_another(box):
    return plain_is_none(box)


@cute.jit
def merged(x):
    thing, box = SimpleNamespace(), Box(None)
    if x > 0:
        thing.field = box.value = 1
    return thing, box


QUESTIONS = {}


def question(function):
    QUESTIONS[function.__name__] = function
    return function


@question
def isinstance_of_two_kinds(x):
    return isinstance((1, 2) if x > 0 else 3, tuple)


@question
def isinstance_in_a_helper(x):
    return plain_isinstance((1, 2) if x > 0 else 3)


@question
def is_none_in_a_helper(x):
    return through_another(merged(x)[1])


@question
def hasattr_in_a_helper(x):
    return plain_hasattr(merged(x)[0])


@question
def type_in_a_helper(x):
    items = [None]
    if x > 0:
        items[0] = (1, 2)
    return plain_type(items)


@question
def is_true_in_a_method(x):
    return Box(True if x > 0 else False).is_set()  # noqa: SIM210


@question
def is_none_in_a_property(x):
    return merged(x)[1].is_empty


LOOKS_FOR_FIELD = [lambda thing: hasattr(thing, "field")]


@question
def hasattr_in_a_lambda(x):
    return LOOKS_FOR_FIELD[0](merged(x)[0])


@question
def hasattr_by_another_name(x):
    has = hasattr
    return has(merged(x)[0], "field")


@question
def an_attribute_of_the_last_iteration(x):
    box = Box()
    for _ in range(x):
        box.count = getattr(box, "count", 0) + 1


@question
def a_variable_of_the_last_iteration(x):
    total = 0
    for i in range(x):
        with contextlib.suppress(NameError):
            total += last  # noqa: F821
        last = i  # noqa: F841


@question
def a_key_by_identity(x):
    first, second = Box(), Box()
    return {first: 1}.get(first if x > 0 else second)


@question
def length_of_a_numbers_text(x):
    return len(str(x))


@question
def a_numbers_text_as_a_key(x):
    return {"1": 5}.get(f"{x}")


@question
def type_of_two_kinds(x):
    return type((1, 2) if x > 0 else 3)


@question
def callable_of_two_kinds(x):
    return callable(abs if x > 0 else None)


@question
def two_strings_as_a_key(x):
    return {"a": 1}.get("a" if x > 0 else "b")


@question
def two_strings_as_text(x):
    return f"{'a' if x > 0 else 'b'}"


@question
def assigning_to_two_kinds(x):
    (Box() if x > 0 else SimpleNamespace()).value = 1


@question
def has_a_partial_attribute(x):
    return hasattr(merged(x)[0], "field")


@question
def default_of_a_partial_attribute(x):
    getattr(merged(x)[0], "field", None)


@question
def vars_with_a_partial_attribute(x):
    return len(vars(merged(x)[0]))


@question
def dir_with_a_partial_attribute(x):
    return "field" in dir(merged(x)[0])


@question
def dict_with_a_partial_attribute(x):
    return "field" in merged(x)[0].__dict__


@question
def locals_with_a_partial_variable(x):
    if x > 0:
        y = 1
    return "y" in locals()


@question
def identity_of_a_choice(x):
    first, second = Box(), Box()
    return (first if x > 0 else second) is first


@question
def equality_by_identity(x):
    first, second = Box(), Box()
    return (first if x > 0 else second) != first


@question
def membership_by_identity(x):
    first, second = Box(), Box()
    return (first if x > 0 else second) in {first}


@question
def identity_of_tuples(x):
    first = (1, 2)
    return (first if x > 0 else (3, 4)) is first


@question
def identity_in_a_loop(x):
    first = box = Box()
    count = 0
    for _ in range(x):
        count += box is first
        box = Box(1)
    return count


@question
def a_bool_or_an_int(x):
    return (True if x > 0 else 2) is True


@question
def an_int_or_a_float(x):
    return isinstance(1 if x > 0 else 2.5, float)


@question
def a_typed_int_or_a_float(x):
    return type(x if x > 0 else 2.5) is float


@question
def an_int_that_becomes_a_float_later(x):
    total, count = 0, 0
    for _ in range(x):
        count += isinstance(total, int)
        total += 0.5
    return count


@question
def text_of_a_number(x):
    return f"{x}" == "1"


@question
def equal_to_a_fraction(x):
    return x == fractions.Fraction(1)


@question
def equal_to_an_array(x):
    return x == np.array(1)


@question
def one_of_two_partials(x):
    return (functools.partial(abs, 1) if x > 0 else functools.partial(abs, 2))()


@question
def one_of_two_generators(x):
    return (random.Random(1) if x > 0 else random.Random(2)).random()


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_question_with_no_one_answer_is_refused(name):
    with pytest.raises(CompileError) as caught:
        cute.compile(QUESTIONS[name], 1)
    assert caught.value.location.filename == __file__


def test_a_python_number_that_varies_is_still_one():
    def function(x):
        whole, real, flag, count = (1 if x > 0 else 2), (0.5 if x > 0 else 1.5), False, 0
        for i in range(x):
            flag = not flag
            count += isinstance(i, int) + isinstance(count, int)
        kinds = isinstance(whole + 1, int), isinstance(whole / 2, float), isinstance(real, int)
        return *kinds, type(real) is float, isinstance(flag, bool), isinstance(int(x), int), count

    agrees_with_python(function)


def test_const_expr_and_plain_helpers_tell_a_run_time_number():
    def is_static(number):
        return isinstance(number, int)

    @cute.jit
    def function(x, helper):
        whole, total = (1 if x > 0 else 2), 0
        for _ in range(x):
            total += Float32(x)
        as_traced = const_expr(isinstance(whole, int)), helper(whole), isinstance(x, int)
        return *as_traced, isinstance(whole, Int32), type(total), isinstance(total, int | float)

    assert function(1, is_static) == (False, False, False, True, Float32, False)


def test_questions_with_one_answer_are_answered():
    def function(x):
        first, second, third, box = Box(1), Box(2), Box(3), Box(None)
        chosen = alias = first if x > 0 else second
        if x > 0:
            box.value = "text"
        identities = chosen is alias, chosen is third, chosen is None, chosen in [third, alias]
        return *identities, hasattr(box, "value"), hasattr(box, "other"), (x > 0) is (x > 1)

    agrees_with_python(function)
