import numpy as np
import pytest

import warploom as wl
from warploom import Int32, cute
from warploom.machine.checks.rules import SimulationWarning

pytestmark = pytest.mark.filterwarnings("ignore:.*so the value is undefined")


def registers():
    values = cute.make_rmem_tensor(4, Int32)
    values.fill(3)
    return values


UNDEFINED = {
    "past the end": (lambda one: registers()[4], "undefined-value"),
    "before the start": (lambda one: registers()[-1], "undefined-value"),
    "past the values": (lambda one: registers().load()[7], "undefined-value"),
    "past a mode": (lambda one: registers().load().reshape((2, 2))[2, None][1], "undefined-value"),
    "quotient": (lambda one: one // 0, "division-by-zero"),
    "remainder": (lambda one: Int32(1) % 0, "division-by-zero"),
}
each_kind = pytest.mark.parametrize(("make", "rule"), UNDEFINED.values(), ids=UNDEFINED)


def run(device, body):
    kernel, out = cute.kernel(body), np.ones(4, np.int32)
    device.run(cute.jit(lambda out: kernel(out, out.shape[0] // 4).launch()), out, dynamic=True)
    return out.tolist()


@each_kind
def test_a_value_that_is_not_needed_is_only_warned_of(device, make, rule):
    def body(out, one):
        value = make(one)
        out[0] = 5 if one > 0 else value

    with pytest.warns(UserWarning, match="so the value is undefined") as caught:
        assert run(device, body) == [5, 1, 1, 1]
    assert [each.lineno for each in caught] == [make.__code__.co_firstlineno]


@each_kind
@pytest.mark.parametrize("use", ["memory", "an address", "a branch"])
def test_the_simulator_reports_a_use(simulator, make, rule, use):
    def body(out, one):
        value = make(one)
        if wl.const_expr(use == "memory"):
            out[0] = value + one
        elif wl.const_expr(use == "an address"):
            out[value] = 2
        elif value > 0:
            out[0] = 2

    with pytest.raises(wl.SimulationError, match="lambda one") as caught:
        run(simulator, body)
    assert caught.value.rule == rule


def overwrites(out, one):
    values = registers()
    for index in wl.range(6, unroll_full=True):
        out[index % 4] = values[index] * 2
    values[9] = 1


def test_a_store_of_an_undefined_value_leaves_memory_as_it_was(device):
    if device.is_gpu:
        assert run(device, overwrites) == [6] * 4
        return
    with pytest.raises(wl.MemoryAccessError, match="writes an undefined value to memory"):
        run(device, overwrites)
    with wl.simulate(allow=["undefined-value"]), pytest.warns(SimulationWarning):
        assert run(device, overwrites) == [6] * 4


def test_host_code_raises_as_python_does():
    with pytest.raises(ZeroDivisionError):
        cute.jit(lambda one: one // 0)(1)
