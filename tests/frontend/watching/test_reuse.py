"""What does not cost a new trace, and what costs one at every call."""

import bdb
import dataclasses
import datetime
import enum
import functools
import importlib
import itertools
import logging
import math
import os
import pathlib
import random
import sys
import time
import typing
import unittest.mock
import warnings

import numpy as np
import pytest

from warploom import Constexpr, Float32, cute
from warploom.errors import PerformanceWarning

GAIN = 2
LOG = logging.getLogger(__name__)


class Mode(enum.Enum):
    FAST = 1


@dataclasses.dataclass(frozen=True)
class Tile:
    rows: int


class Shape(typing.NamedTuple):
    rows: int


@functools.cache
def doubled(n):
    return 2 * n


@pytest.fixture
def traces(capsys):
    """Counts the times that "traced" has been printed since it was last called."""
    return lambda: capsys.readouterr().out.count("traced")


@pytest.mark.parametrize(
    "work",
    [
        lambda: math.ceil(math.log2(5) * math.pi),
        lambda: functools.reduce(max, itertools.accumulate(sorted({1, 2}))),
        lambda: (Mode.FAST.value, Mode(1).name, Mode["FAST"], list(Mode)),
        lambda: (dataclasses.replace(Tile(1), rows=2).rows, Shape(1)._asdict()),
        lambda: doubled(21),
        lambda: LOG.warning("compiling %s", Tile(1)),
        lambda: print("compiling", file=sys.stderr, flush=True),
        lambda: warnings.warn("compiling", stacklevel=1),
        lambda: (np.dtype(np.float16).itemsize, np.finfo("f4").max, np.prod([2, 3]), np.exp(1)),
        lambda: typing.cast(int, os.path.basename(__file__)),
        lambda: (isinstance(1, int | typing.Sequence), isinstance(1, pathlib.Path)),
        lambda: (Float32.width, cute.size(cute.make_layout((2, 3)))),
    ],
)
@pytest.mark.filterwarnings("ignore:compiling")
def test_ordinary_python_is_traced_once(work, traces):
    @cute.jit
    def host():
        print("traced")
        work()

    for _ in range(3):
        host()
    assert traces() == 1


def test_what_is_not_read_is_not_watched(traces):
    class Model:
        steps, is_timed = 0, False

        def __init__(self):
            self.weights = np.broadcast_to(np.float32(0), 1 << 40)  # Too large to look at.
            self.table, self.history, self.random = {"rows": 1}, [], random.Random()

        @functools.cached_property
        def rows(self):
            return self.table["rows"]

        @cute.jit
        def forward(self):
            print("traced")
            self.history.append(self.rows)
            if self.is_timed:
                print(time.time(), self.steps)
            weights = self.weights
            return weights is not None and len(weights) + weights.shape[0]

    model = Model()
    for step in range(4):
        model.steps += 1
        model.table["step"], model.table["rows"] = step, int("1")
        assert model.forward() == 1 << 41
    assert traces() == 1


def test_a_table_of_settings_that_is_passed_on(traces):
    settings = {"rows": 2, "step": 0, "folder": pathlib.Path("out"), "ids": itertools.count()}

    def rows(settings):
        return settings["rows"] * settings.get("gain", 1)

    @cute.jit
    def host():
        print("traced")
        return rows(settings)

    for settings["step"] in range(3):
        assert host() == 2
    assert traces() == 1


def test_a_layer_with_large_weights(traces):
    torch = pytest.importorskip("torch")

    class Layer(torch.nn.Linear):
        @cute.jit
        def forward(self):
            print("traced")
            self.tile = [self.in_features]
            return self.weight.size(0) * (self.weight.dtype == torch.float32), self.bias is None

    layer = Layer(1 << 20, 1 << 20, device="meta")
    assert [layer.forward() for _ in range(3)] == [(1 << 20, False)] * 3
    assert traces() == 1


def test_attributes_that_are_assigned_before_they_are_read(traces):
    class Gemm:
        storage = None

        def set_up(self):
            self.storage = type("Storage", (), {"stages": [1, 2]})()

        @cute.jit
        def __call__(self):
            print("traced")
            self.set_up()
            return len(self.storage.stages)

    gemm = Gemm()
    assert [gemm(), gemm(), gemm()] == [2, 2, 2]
    assert traces() == 1


def test_a_trace_that_fills_a_table_settles(traces):
    table = {}

    @cute.jit
    def host(key: Constexpr):
        print("traced")
        if key not in table:
            table[key] = [time.time()]
        return table[key][0]

    assert len({host(1) for _ in range(20)}) == 1
    assert traces() == 2


def test_a_trace_that_changes_what_it_reads():
    state = {"step": 0}

    @cute.jit
    def host():
        state["step"] += 1
        return state["step"]

    assert [host() for _ in range(5)] == [1, 2, 3, 4, 5]
    with pytest.warns(PerformanceWarning, match="changes what it reads") as caught:
        assert [host() for _ in range(20)] == list(range(6, 26))
    assert len(caught) == 1


COUNTER, GENERATOR, RNG = itertools.count(), (n for n in range(99)), np.random.default_rng()
MOCK = unittest.mock.Mock()
LARGE = np.broadcast_to(np.int8(0), 1 << 25)


@pytest.mark.parametrize(
    ("read", "cause"),
    [
        (lambda: time.perf_counter(), "time.perf_counter"),
        (lambda: datetime.datetime.now(), "datetime"),
        (lambda: random.random(), "Random"),
        (lambda: random.randint(0, 9), "random"),
        (lambda: np.random.rand(), "numpy.random|RandomState"),
        (lambda: RNG.random(), "Generator"),
        (lambda: next(COUNTER), "count"),
        (lambda: next(GENERATOR), "generator"),
        (lambda: open(__file__).close(), "open"),
        (lambda: pathlib.Path(__file__).read_text(), "pathlib"),
        (lambda: os.path.exists(__file__), "exists"),
        (lambda: importlib.import_module("M".lower() + "ath"), "import_module"),
        (lambda: MOCK(), "mock"),
        (lambda: LARGE.any(), "32 MiB"),
    ],
)
def test_what_cannot_be_watched_is_traced_at_every_call(read, cause, traces):
    @cute.jit
    def host():
        print("traced")
        read()

    with pytest.warns(PerformanceWarning, match=f"every call.*({cause}).*an argument") as caught:
        for _ in range(4):
            host()
    assert traces() == 4
    assert [warning.lineno for warning in caught] == [read.__code__.co_firstlineno]


@pytest.mark.parametrize("draw", [lambda x: x.uniform_(), lambda x: x.multinomial(1)])
def test_a_tensors_own_random_numbers_are_drawn_at_every_call(draw, traces):
    torch = pytest.importorskip("torch")

    @cute.jit
    def host():
        print("traced")
        draw(torch.ones(2))

    with pytest.warns(PerformanceWarning, match="every call.*(uniform_|multinomial)"):
        for _ in range(3):
            host()
    assert traces() == 3


def test_a_compiled_function_keeps_its_globals_and_its_self(monkeypatch):
    class Model:
        offset = 1

        @cute.jit
        def forward(self, settings: Constexpr):
            settings.result = GAIN * self.offset * settings.gain
            return settings.result

    model, settings = Model(), type("Settings", (), {"gain": 5, "steps": 0})()
    compiled = cute.compile(model.forward, settings)
    monkeypatch.setitem(globals(), "GAIN", 3)
    model.offset, settings.steps = 7, 1
    assert cute.compile(model.forward, settings)(settings) == 105
    assert compiled(settings) == 10


@cute.jit
def gain():
    print("traced")
    return GAIN


def test_another_trace_function_still_sees_every_line(traces, monkeypatch):
    lines, before = [], sys.gettrace()

    def trace(frame, event, _):
        if frame.f_code.co_name == "gain" and event == "line":
            lines.append(frame.f_lineno - frame.f_code.co_firstlineno)
        return trace

    sys.settrace(trace)
    try:
        results = [gain(no_cache=True), gain()]
        assert sys.gettrace() is trace
    finally:
        sys.settrace(before)
    monkeypatch.setitem(globals(), "GAIN", 3)
    assert (results, gain(), lines, traces()) == ([2, 2], 3, [1, 2], 2)


@pytest.mark.filterwarnings("ignore::warploom.errors.PerformanceWarning")
def test_a_breakpoint_in_a_trace(monkeypatch):
    stops, before = [], sys.gettrace()

    class Debugger(bdb.Bdb):
        def user_line(self, frame):
            stops.append(frame.f_code.co_name)
            self.set_continue()

        user_opcode = user_line

    monkeypatch.setattr(sys, "breakpointhook", lambda: Debugger().set_trace(sys._getframe(1)))

    @cute.jit
    def host():
        breakpoint()
        return GAIN

    try:
        assert host() == 2
        monkeypatch.setitem(globals(), "GAIN", 3)
        assert host() == 3
    finally:
        sys.settrace(before)
    assert stops == ["host", "host"]


def test_compiling_for_a_named_tuple_follows_no_line(monkeypatch):
    class Arguments(typing.NamedTuple):
        scale: Float32
        bias: Constexpr[int] = 1

    monkeypatch.delattr("warploom.frontend.watching.recorder.following")
    scale = cute.jit(lambda arguments: arguments.scale + arguments.bias)
    assert cute.compile(scale, Arguments(2.0))(Arguments(3.0)) == 4
