"""Seeds, limits, progress, printing, and the instructions of host code."""

import gc
import io
import sys
from pathlib import Path

import numpy as np
import pytest
from machine.support import block, breaks, initialised, op, shared, simulate, thread, zeros

from warploom import MemoryAccessError, cute, ir, simulator
from warploom.hw.spaces import Space
from warploom.isa.async_copy import CopyAsync
from warploom.isa.atomic import Atomic
from warploom.isa.debug import Print, Trap
from warploom.isa.execution import ExitThread
from warploom.isa.memory import Load, Store
from warploom.simulator import Options, progress


@cute.kernel
def take_tickets(counter, tickets):
    tickets[block()] = op(Atomic(Space.GLOBAL, "add", ir.S32), counter, 1)


def test_the_seed_decides_the_order():
    def order(seed):
        tickets = zeros(16)
        simulate(take_tickets, zeros(1), tickets, grid=16, block=1, seed=seed)
        return tickets.tolist()

    assert order(1) == order(np.int64(1)) != order(2)


def test_a_report_is_the_same_for_the_same_seed():
    @cute.kernel
    def kernel(out):
        out[thread() % 32] = thread() + block()

    def report(seed):
        with breaks("data-race", f"seed {seed}") as caught:
            simulate(kernel, zeros(32), grid=9, block=256, seed=seed)
        return str(caught.value).rpartition("seed")[0]

    assert report(3) == report(3) != report(4)


@pytest.mark.parametrize("form", ["grid", "for", "while"])
def test_too_much_work_is_refused_at_once(form):
    @cute.kernel
    def kernel(out, n: cute.Int32):
        out[0] = 1
        if form == "for":
            for index in range(n * n):
                out[1] = index
        if form == "while":
            tile = block()
            while tile < n:
                for index in range(n * 100):
                    out[1] = index
                tile += 1

    out = zeros(2)
    with breaks("work-limit", "would take", "max_work"):
        simulate(kernel, out, 10_000, grid=2**30 if form == "grid" else 1)
    assert out[0] == 0


def test_work_after_an_exit_is_not_counted():
    @cute.kernel
    def kernel(out, n: cute.Int32):
        out[0] = 1
        if n > 0:
            op(ExitThread())
        for index in range(n):
            out[0] = index

    out = zeros(1)
    simulate(kernel, out, 2**30, block=1)
    assert out[0] == 1


def test_the_limit_also_stops_what_could_not_be_foreseen():
    @cute.kernel
    def kernel(out):
        while out[0] < 4000:
            out[0] += 1

    with breaks("work-limit", "has not ended", "out[0]"):
        simulate(kernel, zeros(1), block=1, max_work=10_000)
    out = zeros(1)
    simulate(kernel, out, block=1, max_work=None)
    assert out[0] == 4000


def test_a_block_that_has_ended_is_freed_without_the_collector():
    @cute.kernel
    def kernel(source):
        stage, full = shared(cute.Int32, 256), initialised(128)
        op(CopyAsync(4), stage.iterator + thread(), source)
        cute.arch.cp_async_mbarrier_arrive_noinc(full)
        cute.arch.mbarrier_wait(full, 0)
        cute.arch.setmaxregister_decrease(40)
        if thread() % 32 == 0:
            cute.arch.sync_warp(1)
        cute.arch.sync_threads()

    def garbage(blocks):
        gc.collect()
        before = sum(generation["collected"] for generation in gc.get_stats())
        simulate(kernel, zeros(1), grid=blocks, block=128)
        gc.collect()
        return sum(generation["collected"] for generation in gc.get_stats()) - before

    for _ in range(64):  # Other tests' kernels would be garbage too, as the caches drop them.
        simulate(kernel, zeros(1), grid=1, block=128)
    assert garbage(101) < garbage(1) + 100


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"allow": ["races"]}, "is not a rule; these can be allowed: data-race"),
        ({"allow": "deadlock"}, "no way to go on"),
        ({"schedule": "fair"}, "the schedules are random"),
        ({"multiprocessors": 0}, "at least 1"),
    ],
)
def test_bad_options_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        Options(**settings)


@pytest.mark.parametrize(
    ("option", "value"),
    [("seed", None), ("multiprocessors", 2.0), ("max_work", "9"), ("timeline", "trace.json")],
)
def test_options_of_the_wrong_type_are_refused(option, value):
    with pytest.raises(TypeError, match=f"{option} must be .*, not {value!r}"):
        Options(**{option: value})


def test_none_allows_no_rule():
    assert Options(allow=None) == Options()


def test_the_manual_lists_every_rule_and_schedule():
    manual = (Path(__file__).parents[2] / "docs" / "simulator.md").read_text(encoding="utf-8")
    for name, rule in simulator.RULES.items():
        assert f"`{name}`" in manual
        assert (f"`{name}` †" in manual) == rule.fatal
    assert all(f"`{name}`" in manual for name in simulator.SCHEDULES)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("wanted", [True, False])
def test_a_long_launch_shows_its_progress(monkeypatch, wanted):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setenv("TERM", "xterm")
    simulate(take_tickets, zeros(1), zeros(5000), grid=5000, block=1, check=False, progress=wanted)
    assert ("simulating take_tickets" in sys.stderr.getvalue()) == wanted


def test_an_interrupt_stops_a_launch_and_leaves_the_next_alone(monkeypatch, capsys):
    @cute.kernel
    def kernel():
        if thread() % 16 == 1:
            op(Print("lane %d\n", (ir.S32,)), thread())

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Print, "render", interrupt)
        simulate(kernel)
    simulate(kernel)
    assert capsys.readouterr().out == "lane 1\nlane 17\n"


def test_a_trap_names_its_lane():
    @cute.kernel
    def kernel():
        if thread() == 37:
            op(Trap("too far"))

    simulate(kernel, block=37)
    with pytest.raises(AssertionError, match=r"(?s)too far.*warp 1, lane 5"):
        simulate(kernel, block=38)


def test_host_code_loads_and_stores_within_bounds():
    data, memory = np.arange(4, dtype=np.float32), simulator.GlobalMemory()
    memory.add(4096, data.view(np.uint8), "data", (4,), (1,), 4)
    load = simulator.host_semantics(Load(Space.GENERIC, ir.F32, 2), lambda: memory)
    simulator.host_semantics(Store(Space.GLOBAL, ir.F32), lambda: memory)(4108, 0.5)
    assert load(4104) == (2, 0.5)
    with pytest.raises(MemoryAccessError, match=r"data\[4\], but data has shape \(4,\)"):
        load(4108)
