import numpy as np
import pytest

from warploom import Constexpr, RaceError, cute, testing
from warploom.testing import tuning

pytestmark = pytest.mark.filterwarnings("ignore:.*means nothing")


@cute.kernel
def fill_kernel(data, value):
    data[cute.arch.thread_idx()[0]] = value


def test_the_fastest_combination_that_runs_is_chosen(monkeypatch):
    def build(base, *, rows, columns):
        if rows == columns:
            raise testing.CantImplementError("square")
        return lambda: base + rows * columns

    monkeypatch.setattr(tuning, "device_of", lambda arguments: 0)
    monkeypatch.setattr(tuning, "measure", lambda calls, *_: calls[0]())
    choices = {"rows": [4, 1], "columns": [3, 2, 1]}
    assert testing.tune(build, choices, testing.JitArguments(10)) == {"rows": 1, "columns": 2}


def test_when_nothing_runs_the_first_refusal_is_the_cause(simulator):
    with pytest.raises(ValueError, match="none of the 2 configurations") as caught:
        testing.tune(lambda text: int(text), {"text": ["a", "b"]})
    assert "'a'" in str(caught.value.__cause__)


def test_a_race_is_not_taken_for_a_refusal(simulator):
    @testing.autotune_jit({"blocks": [1, 2]})
    @cute.jit
    def fill(data, blocks: Constexpr):
        fill_kernel(data, cute.Int32(blocks)).launch(grid=blocks, block=4)
        racing_kernel(data).launch(grid=blocks, block=1)

    @cute.kernel
    def racing_kernel(data):
        data[0] += 1

    with pytest.raises(RaceError):
        fill(np.zeros(4, np.int32))


def test_a_function_is_tuned_once_for_each_watched_value(device, monkeypatch):
    @testing.autotune_jit({"threads": [2048, 4]}, ["value"], warmup_iterations=1, iterations=2)
    @cute.jit
    def fill(data, value, threads: Constexpr = 1):
        fill_kernel(data, value).launch(grid=1, block=threads)

    tunings, tune = [], tuning.tune
    monkeypatch.setattr(
        tuning, "tune", lambda *a, **k: tunings.append(tune(*a, **k)) or tunings[-1]
    )
    data = device.put(np.zeros(4, np.int32))
    for value in (5, 6, 5):
        fill(data, value)
    assert tunings == [{"threads": 4}] * 2
    fill(data, 7, threads=2)
    cute.compile(fill, data, 8)(data, 8)
    assert device.get(data).tolist() == [8, 7, 5, 5]


def test_a_name_that_is_no_parameter_is_refused():
    with pytest.raises(ValueError, match="no parameter `tile`"):
        testing.autotune_jit({"tile": [1]})(cute.jit(lambda data: None))
