import pytest
from fake_clock import FakeClock

from warploom.testing import timing


@pytest.fixture
def clock(monkeypatch):
    return FakeClock(monkeypatch)


def test_a_mean_leaves_out_the_warm_up(clock):
    def taking(microseconds):
        return lambda: setattr(clock, "now", clock.now + microseconds)

    assert timing.measure([taking(10), taking(40)], 0, 0, 1, 3) == pytest.approx(30)
    assert not clock.events


def test_events_are_destroyed_when_the_work_fails(clock):
    with pytest.raises(ZeroDivisionError):
        timing.time_runs(lambda: 1 / 0, 0, 0, count=3)
    assert not clock.events


def test_graphs_are_ranked_in_turn_from_a_cold_l2_with_rests(clock):
    graphs = [
        timing.capture_warm([lambda name=name, cost=cost: clock.called(name, cost)] * 4)
        for name, cost in (("a", 250), ("b", 500))
    ]
    assert timing.fastest(graphs) == pytest.approx([250, 500])
    assert all(call.is_apart for graph in clock.graphs for call in graph)
    assert clock.log == pytest.approx(["cold", "a", 2.5e-3, "cold", "b", 5.5e-3] * 3)
