"""State that can't be carried out of a run-time region may be read there, but not changed."""

import array
import collections
import contextvars
import ctypes
import io
import itertools
import os
import random
import threading

import numpy as np
import pytest
from threads import agrees_with_python

from warploom import CompileError, cute
from warploom.frontend.control import foreign

try:
    import torch
except ImportError:
    torch = None
needs_torch = pytest.mark.skipif(torch is None, reason="PyTorch is not installed")


class Subclass(np.ndarray):
    pass


def network():
    return torch.nn.Sequential(torch.nn.BatchNorm1d(1))


def set_first(items):
    items[0] = 5


def advanced(items):
    list(itertools.islice(items, 3))
    return items


CHANGES = {
    "array": (lambda: array.array("i", [0]), set_first),
    "bytearray": (lambda: bytearray(1), set_first),
    "memoryview": (lambda: memoryview(bytearray(1)), set_first),
    "ctypes": (lambda: (ctypes.c_int * 1)(), set_first),
    "ndarray": (lambda: np.zeros((4, 4))[::2, 1], set_first),
    "large ndarray": (lambda: np.zeros(1 << 16), set_first),
    "subclass": (lambda: np.zeros(1).view(Subclass), set_first),
    "masked": (lambda: np.ma.zeros(1), set_first),
    "mask": (lambda: np.ma.array([1], mask=[False]), lambda x: x.__setitem__(0, np.ma.masked)),
    "deque": (lambda: collections.deque([1, 2]), collections.deque.rotate),
    "cycle": (lambda: advanced(itertools.cycle([1, 2])), next),
    "product": (lambda: advanced(itertools.product([1, 1, 1, 1, 1])), next),
    "tee": (lambda: advanced(itertools.tee([1] * 5)[0]), next),
    "record": (lambda: np.zeros(1, "i4,i4")[0], set_first),
    "event": (threading.Event, threading.Event.set),
    "text file": (io.StringIO, lambda x: x.write("a")),
    "context variable": (lambda: contextvars.ContextVar("x"), lambda x: x.set(1)),
    "NumPy's generator": (np.random.default_rng, lambda x: x.random()),
    "RandomState": (np.random.RandomState, lambda x: x.rand()),
    "random": (int, lambda _: random.random()),
    "numpy.random": (int, lambda _: np.random.rand()),
}
TORCH_CHANGES = {
    "tensor": (lambda: torch.zeros(1), set_first),
    "tensor's data": (lambda: torch.zeros(1), lambda x: x.data.add_(1)),
    "meta tensor": (lambda: torch.zeros(1, device="meta"), set_first),
    "module": (lambda: torch.nn.Linear(1, 1), lambda x: x.weight.data.zero_()),
    "inner module": (network, lambda x: x[0](torch.ones(2, 1))),
    "torch's generator": (lambda: torch.Generator(), lambda x: x.manual_seed(1)),
    "torch.rand": (int, lambda _: torch.rand(1)),
}


@pytest.mark.parametrize(
    "name", [*CHANGES, *(pytest.param(name, marks=needs_torch) for name in TORCH_CHANGES)]
)
def test_a_change_is_refused(name):
    make, change = (CHANGES | TORCH_CHANGES)[name]

    def in_a_branch(x):
        thing = make()
        if x > 0:
            change(thing)

    def in_a_loop(x):
        thing = make()
        for _ in range(x):
            change(thing)

    for function in (in_a_branch, in_a_loop):
        with pytest.raises(CompileError, match="changes in a run-time"):
            cute.compile(function, 1)


def test_the_environment_is_watched(monkeypatch):
    monkeypatch.setenv("SOME_FLAG", "a")

    def function(x):
        if x > 0:
            os.environ["SOME_FLAG"] = "b"
        return os.environ["SOME_FLAG"] == "b"

    with pytest.raises(CompileError, match="on one path"):
        cute.compile(function, 1)


@needs_torch
def test_attributes_of_other_libraries_objects_are_carried():
    def function(x):
        dropout, local = torch.nn.Dropout(0.5), threading.local()
        local.value = 1
        if x > 0:
            dropout.p, local.value = 0.25, 2
        return dropout.p, local.value

    agrees_with_python(function)


@needs_torch
def test_reading_is_allowed_and_a_loop_may_still_unroll():
    def function(x):
        table, weights, items = np.arange(4), torch.ones(2), []
        for _ in range(3):
            items.append(x * int(table[2]) * int(weights[0]))
        return sum(items)

    agrees_with_python(function)


def test_a_large_array_is_read_only_if_the_code_names_it(monkeypatch):
    class Model:
        def __init__(self):
            self.gain, self.history = 2, [np.zeros(1 << 16)]

        def step(self):
            self.record()

        def record(self):
            self.history[0][0] = 1

    def unread(x):
        model = Model()
        return model.gain if x > 0 else 0

    def written(x):
        model = Model()
        if x > 0:
            model.step()

    with pytest.raises(CompileError, match="changes"):
        cute.compile(written, 1)
    monkeypatch.setattr(foreign, "zlib", None)
    assert cute.compile(unread, 1)(1) == 2
