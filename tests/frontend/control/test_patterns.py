"""`match` means what it means in Python, wherever its subject has run-time numbers."""

import collections
import enum
from dataclasses import dataclass

import pytest
from threads import agrees_with_python, per_thread

from warploom import CompileError, cute


@dataclass
class Point:
    x: int
    y: int


class Mode(enum.IntEnum):
    SLOW = 1
    FAST = 2


def literals(x):
    match x:
        case 0:
            y = 10
        case -1 | 7:
            y = 20
        case Mode.FAST:
            y = 30
        case other:
            y = other
    return y


def singletons(x):
    match (x > 0, None):
        case (True, None):
            return 1
        case _:
            return 2


def sequences(x):
    match collections.deque([x, 1, x + 1, 4]):
        case [_, _]:
            return -1
        case [0, *middle, last]:
            return middle[1] + last
        case [first, *_, 3 | 8, _]:
            return first
    return 100


def mappings(x):
    match {"a": x, "b": 5}:
        case {"c": _}:
            return -1
        case {"a": 1 | 2 as a, **rest}:
            return a + rest["b"] + len(rest)
    return 0


def classes(x):
    match Point(x, 1 if x > 1 else 0):
        case Point(0, 0):
            return 1
        case Point(y=int(1), x=across):
            return across
        case Point(z=_) | str():
            return -1
    return 3


def alternatives_that_capture(x):
    match (x, x - 1):
        case (0, y) | (y, 0) | (y, 6):
            return y
    return 50


def guards(x):
    y = 100
    match (x, x % 2):
        case (y, 1) if y > 1:
            return -y
        case (z, 0) if (w := z * 2) > 2 and w < 9:
            return z
        case _ if x == 0:
            return 5
    return y


def a_capture_is_an_alias(x):
    point = Point(x, 0)
    match point:
        case Point(1 | 2) as found:
            found.y = 9
    return point.y


def jumps_in_a_loop(x):
    total = 0
    for i in range(x):
        match i % 4, i:
            case 0, _:
                continue
            case _, 5:
                break
        total += i
    return total


def static_subjects(x):
    match "text":
        case [*_] | {}:
            raise ValueError
        case str(text) if text:
            return x + len(text)
        case _:
            raise ValueError


FUNCTIONS = [
    literals, singletons, sequences, mappings, classes, alternatives_that_capture, guards,
    a_capture_is_an_alias, jumps_in_a_loop, static_subjects,
]  # fmt: skip


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_match_agrees_with_python(function):
    agrees_with_python(function)


def test_a_match_in_a_kernel(device):
    assert per_thread(device, guards, range(8)) == list(map(guards, range(8)))


def test_a_subject_of_two_kinds_is_refused():
    def function(x):
        match (1, 2) if x > 0 else None:
            case None:
                return 1

    with pytest.raises(CompileError, match="on one path"):
        cute.compile(function, 1)


def chosen_member(x):
    mode = Mode.FAST if x > 0 else Mode.SLOW
    if x == 3:
        mode = Mode.SLOW
    match mode:
        case Mode.FAST:
            return 10
    return 20 + mode


def carried_member(x):
    mode, kept = Mode.SLOW, Mode.FAST
    for _ in range(x):
        mode, kept = Mode.FAST, Mode.FAST
    return (mode == Mode.FAST) + len(kept.name)


@pytest.mark.parametrize("function", [chosen_member, carried_member])
def test_members_of_an_int_enum_merge_as_integers(function):
    agrees_with_python(function)
