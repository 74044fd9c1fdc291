"""A call whose signature is known must launch just what a checked call would."""

import gc
import weakref
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
import torch
from cuda.bindings.driver import CUstream
from runtime import conftest
from runtime.fake_tensors import OnFakeGpu

import warploom
from warploom import BFloat16, Constexpr, Float32, Int8, Int32, cute, runtime
from warploom.cute.runtime import from_dlpack, make_ptr
from warploom.frontend.compiled import CompiledFunction
from warploom.runtime.gpu import LaunchSite

gpu, fresh_driver = conftest.gpu, conftest.fresh_driver
pytestmark = pytest.mark.usefixtures("gpu")
_notes = []  # One list, since a plan keeps the `send` that it was first run with.


@pytest.fixture
def log(monkeypatch):
    """Each launch, and "checked" before each call that is checked in full."""
    notes, bind = _notes, CompiledFunction._bind
    notes.clear()

    def send(site, config, parameters, stream):
        notes.append((site._code()[0], config, parameters, stream or 0))

    monkeypatch.setattr(LaunchSite, "send", send)
    monkeypatch.setattr(CompiledFunction, "_bind", lambda *x: notes.append("checked") or bind(*x))
    return notes


def tensor(*shape):
    return torch.zeros(*shape or (8,)).as_subclass(OnFakeGpu)


@cute.kernel
def axpy_kernel(x, y, a):
    y[0] = x[0] * a


@cute.jit
def axpy(x, y, a=2.0, blocks: Int32 = 1, shift: Constexpr = 0, stream=None):
    axpy_kernel(x, y, Float32(a) + shift).launch(grid=blocks, stream=stream)


@cute.jit
def typed(x, small: Int8, narrow: BFloat16, wide: warploom.Float64, flag: bool):
    axpy_kernel(x, x, Float32(small) + Float32(narrow) + Float32(wide) + Float32(flag)).launch()


@cute.jit
def variadic(*tensors, **named):
    axpy_kernel(tensors[1], named["out"], tensors[0] * named["scale"]).launch()


class Named(NamedTuple):
    x: cute.Tensor
    shift: Constexpr
    a: float


@dataclass(frozen=True)
class Frozen:
    shift: float
    x: cute.Tensor
    a: Float32


@cute.jit
def nested(parts, y):
    x, shift, a = (
        parts[key] if warploom.const_expr(isinstance(parts, dict)) else getattr(parts, key)
        for key in ("x", "shift", "a")
    )
    axpy_kernel(x, y, a + shift).launch()


@cute.jit
def pointing(x, y):
    axpy_kernel(cute.make_tensor(x, 1), cute.make_tensor(y, 1), 2.0).launch()


def pointer(gpu):
    return make_ptr(Float32, gpu.allocate(np.zeros(1)))


# Each makes a call from a number. True says that a new number must not need a new check.
CALLS = [
    (lambda n, gpu: axpy(tensor(), tensor(), n / 3), True),
    (lambda n, gpu: axpy(tensor(), tensor(), n), True),
    (lambda n, gpu: axpy(tensor(), tensor(), np.float32(n / 3), np.int64(n + 1)), True),
    (lambda n, gpu: axpy(tensor(), tensor(), Float32(n / 3), Int32(n)), True),
    (lambda n, gpu: axpy(blocks=n, y=tensor(), x=tensor(), stream=CUstream(n)), True),
    (lambda n, gpu: axpy(same := tensor(), same if n == 1 else tensor(), 1, n), True),
    (lambda n, gpu: axpy(from_dlpack(tensor(), 16), tensor(), 1e39 * n, shift=4), True),
    (lambda n, gpu: axpy(tensor(16)[n:n], tensor(16)[4 * n :][:2]), None),
    (lambda n, gpu: axpy(gpu.array(np.zeros(4, "f4")), tensor()), True),
    (lambda n, gpu: axpy(tensor(), tensor(), shift=n), False),
    (lambda n, gpu: axpy(tensor(), tensor(), shift=(0.0, -0.0, 1.0)[n - 1]), False),
    (lambda n, gpu: typed(tensor(), n, 1.5, n, n == 2), True),
    (lambda n, gpu: typed(tensor(), 1, n / 3, 1.0, True), False),
    (lambda n, gpu: variadic(n / 3, tensor(), scale=Float32(n), out=tensor()), True),
    (lambda n, gpu: variadic(0.5, tensor(), scale=n, out=tensor()), False),
    (lambda n, gpu: nested(Named(tensor(), 3, n / 3), tensor()), True),
    (lambda n, gpu: nested(Named(tensor(), n, 0.5), tensor()), False),
    (lambda n, gpu: nested(Frozen(3.0, tensor(), Float32(n)), tensor()), True),
    (lambda n, gpu: nested(Frozen(3.0, tensor(), n / 3), tensor()), False),
    (lambda n, gpu: nested({"shift": 3, "x": tensor(), "a": Float32(n)}, tensor()), True),
    (lambda n, gpu: nested({"shift": n, "x": tensor(), "a": 0.5}, tensor()), False),
    (lambda n, gpu: pointing(pointer(gpu), pointer(gpu)), True),
]


@pytest.mark.parametrize(("call", "is_cheap"), CALLS)
def test_a_known_signature_launches_what_a_check_would(gpu, log, call, is_cheap, monkeypatch):
    runtime.plans.clear()
    seen, direct = [], type(axpy).__call__

    def noting(function, *args, **kwargs):
        seen.append((function, args, kwargs))  # It also keeps each address from being used again.
        return direct(function, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(type(axpy), "__call__", noting)
        for number in (1, 2, 3):
            call(number, gpu)
    cheap, log[:] = log[:], []
    for function, args, kwargs in seen:
        runtime.plans.clear()
        function(*args, **kwargs)
    launches = [each for each in log if each != "checked"]
    assert [each for each in cheap if each != "checked"] == launches
    assert len(set(launches)) == 3
    if is_cheap is not None:
        assert cheap.count("checked") == (1 if is_cheap else 3)


def test_a_compiled_function_is_cheap_on_new_arguments_and_still_refuses_bad_ones(log):
    example = from_dlpack(tensor(), assumed_align=32)
    compiled = cute.compile(typed, example, 1, 1.0, 1.0, True)
    whole = tensor(32)
    for start in (0, 8, 16):
        compiled(whole[start : start + 8], start, 1.0, start / 3, False)
    assert (log.count("checked"), len(set(log))) == (1, 4)
    with pytest.raises(ValueError, match="`x` must be aligned to 32 bytes"):
        compiled(whole[4:12], 1, 1.0, 1.0, False)
    with pytest.raises(ValueError, match="`small` is 128, which does not fit in Int8"):
        compiled(whole[:8], 128, 1.0, 1.0, False)
    assert len(log) == 4


def test_a_constant_that_is_passed_to_a_compiled_function_is_checked_at_every_call(log):
    x = tensor()
    compiled = cute.compile(axpy, x, x, 1.0, 1, 5, None)
    compiled(x, x, 1.0, 1, 5, None)
    with pytest.raises(ValueError, match="`shift` was compiled in as 5"):
        compiled(x, x, 1.0, 1, 6, None)


def test_an_object_that_may_change_is_read_at_every_call(log):
    @dataclass
    class Mutable:
        x: cute.Tensor
        shift: float = 1.0
        a: float = 1.0

    parts, y, second = Mutable(first := tensor()), tensor(), tensor()
    for parts.x in (first, second):
        nested(parts, y)
    assert len(set(log)) == 3


def test_a_default_tensor_is_marked_at_every_call(log):
    default = tensor()

    @cute.jit
    def fill(x, y=default):
        axpy_kernel(x, y, 1.0).launch()

    for _ in range(3):
        fill(tensor())
    assert default._version == 3


def test_a_pointer_marks_the_tensor_that_it_came_from(log, monkeypatch):
    x, y = tensor(), tensor()
    with warploom.simulate():
        near = torch.zeros(2)
        pointing(from_dlpack(torch.zeros(1)).iterator, from_dlpack(near).iterator + 1)
    monkeypatch.setattr(runtime, "device_of_address", lambda address: 0)
    for _ in range(3):
        pointing(from_dlpack(x).iterator, from_dlpack(y).iterator + 4)
    assert (x._version, y._version, near._version) == (0, 3, 1)


def test_the_owner_of_a_pointer_is_marked_only_after_the_launch(log, monkeypatch):
    """Marking one of JAX's arrays waits for the kernel."""
    monkeypatch.setattr(runtime, "device_of_address", lambda address: 0)
    monkeypatch.setattr("warploom.runtime.executable.mark_written", lambda _: log.append("marked"))
    runtime.plans.clear()
    pointing(from_dlpack(tensor()).iterator, from_dlpack(tensor()).iterator)
    assert log[::2] == ["checked", "marked"]


def test_the_cache_keeps_neither_tensors_nor_functions_alive(log):
    def make(captured):
        return cute.jit(lambda x: axpy_kernel(x, x, float(len(captured))).launch())

    x, captured = tensor(), np.zeros(3)
    function = make(captured)
    for _ in range(2):
        function(x)
    assert log.count("checked") == 1
    alive = [weakref.ref(each) for each in (x, captured, function)]
    del x, captured, function
    gc.collect()
    assert [each() for each in alive] == [None] * 3


def test_a_known_signature_is_traced_again_when_what_it_read_changes(log):
    settings = {"factor": 1.0}

    @cute.jit
    def scaled(x):
        axpy_kernel(x, x, settings["factor"]).launch()

    x = tensor()
    for settings["factor"] in (1.0, 1.0, 2.0, 2.0):
        scaled(x)
    assert log[::3] == ["checked"] * 2
    assert log[1] == log[2] != log[4] == log[5]


def test_a_compiled_function_notices_a_change_in_a_constant_that_it_is_passed(log):
    class Settings:
        factor = 1.0

    @cute.jit
    def scaled(x, settings: Constexpr):
        axpy_kernel(x, x, settings.factor).launch()

    x, settings = tensor(), Settings()
    compiled = cute.compile(scaled, x, settings)
    for _ in range(2):
        compiled(x, settings)
    assert log.count("checked") == 1
    settings.factor = 2.0
    with pytest.raises(ValueError, match="`settings` was compiled in"):
        compiled(x, settings)
