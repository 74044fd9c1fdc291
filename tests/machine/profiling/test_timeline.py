import json
from contextlib import suppress

import numpy as np
import pytest
from machine.support import op, thread
from one_block import expecting, shared_tensor

import warploom
from warploom import Int32, cute
from warploom.hw.spaces import Space
from warploom.isa.bulk_copy import BulkCopy
from warploom.machine.profiling import timeline
from warploom.simulator import SCHEDULES, Timeline


@pytest.fixture
def record(tmp_path):
    """Run a kernel on two warps, and return its spans as Perfetto would read them."""

    def run(body, **options):
        @cute.jit
        def launch(data):
            cute.kernel(body)(data).launch(block=64)

        recorded = Timeline()
        with suppress(warploom.SimulationError), warploom.simulate(timeline=recorded, **options):
            launch(np.arange(64, dtype=np.int32))
        recorded.save(tmp_path / "trace.json")
        return spans_of(json.loads((tmp_path / "trace.json").read_text())["traceEvents"])

    return run


def spans_of(events):
    names = {
        (event["pid"], event.get("tid")): event["args"]["name"]
        for event in events
        if event["name"] in ("process_name", "thread_name")
    }
    ends = {(e["pid"], e["id2"]["local"]): e["ts"] for e in events if e["ph"] == "e"}
    spans = [event | event["args"] for event in events if event["ph"] in "Xb"]
    for span in spans:
        pid, is_flight = span["pid"], span["ph"] == "b"
        span["end"] = ends[pid, span["id2"]["local"]] if is_flight else span["ts"] + span["dur"]
        span["track"] = "in flight" if is_flight else names[pid, span["tid"]]
        span["process"] = names[pid, None]
        assert span["ts"] < span["end"]
        assert span["process"].endswith("order, not time")
    for a in spans:
        peers = [b for b in spans if "tid" in a and b.get("tid") == a["tid"]]
        assert not any(a["ts"] < b["ts"] < a["end"] < b["end"] for b in peers)
    return spans


def one(spans, track, name):
    (span,) = [span for span in spans if (span["track"], span["name"]) == (track, name)]
    return span


def loading(expected_bytes):
    def load(data):
        tile, barrier = shared_tensor(Int32, cute.make_layout(64)), expecting(expected_bytes)
        if thread() == 32:
            op(BulkCopy(Space.SHARED_CLUSTER, Space.GLOBAL), tile, data, 256, barrier)
        cute.arch.mbarrier_wait(barrier, 0)
        data[thread()] = tile[63 - thread()]

    return load


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_copy_is_in_flight_from_its_issue_to_the_first_wait_that_sees_it(record, schedule):
    spans = record(loading(256), schedule=schedule)
    issue, flight = (one(spans, track, "cp.async.bulk") for track in ("warp 1", "in flight"))
    waits = [one(spans, f"warp {warp}", "mbarrier.try_wait.parity") for warp in (0, 1)]
    (phase,) = [span for span in spans if span["cat"] == "mbarrier"]
    assert issue["ts"] == flight["ts"] < phase["end"] <= flight["end"]
    assert flight["end"] == min(wait["end"] for wait in waits)
    assert (phase["name"], phase["counted"]) == ("phase 0", "1 of 1 arrivals and 256 of 256 bytes")
    assert (issue["who"], issue["source"][:11]) == (
        "block (0, 0, 0), warp 1, lane 0",
        "op(BulkCopy",
    )
    assert waits[0]["line"].startswith(f"{__file__}:")


def test_a_deadlock_shows_who_is_stuck_and_what_is_missing(record):
    spans = record(loading(512))
    launch = one(spans, "kernel", "load: deadlock")
    for warp in ("warp 0", "warp 1"):
        wait, stuck = one(spans, warp, "mbarrier.try_wait.parity"), one(spans, warp, "stuck")
        assert (wait["end"], stuck["end"]) == (stuck["ts"], launch["end"])
        assert "256 of 512 bytes" in stuck["report"]
    assert {"phase 0, not ended", "cp.async.bulk, not waited for"} <= {s["name"] for s in spans}


def test_a_race_is_marked_on_the_warp_that_meets_it(record):
    def clash(data):
        data[thread() % 32] = thread()

    spans = record(clash)
    (mark,) = [span for span in spans if span["name"] == "data-race"]
    stores = sorted(
        (span for span in spans if span["name"].startswith("st")), key=lambda s: s["ts"]
    )
    assert [store["track"] == mark["track"] for store in stores] == [False, True]
    assert mark["report"] == one(spans, "kernel", "clash: data-race")["report"]


def test_lanes_that_wait_apart_get_rows_of_their_own(record):
    def relay(data):
        barriers = cute.arch.alloc_smem(warploom.Int64, 2)
        if thread() < 2:
            cute.arch.mbarrier_init(barriers + thread(), 1)
        cute.arch.sync_threads()
        if thread() == 0:
            cute.arch.mbarrier_wait(barriers, 0)
            cute.arch.mbarrier_arrive(barriers + 1)
        elif thread() == 1:
            cute.arch.mbarrier_arrive(barriers)
            cute.arch.mbarrier_wait(barriers + 1, 0)

    waits = [span for span in record(relay) if "wait" in span["name"]]
    assert [wait["track"] for wait in waits] == ["warp 0", "warp 0"]
    assert waits[0]["tid"] != waits[1]["tid"]


def test_repeats_are_merged_and_only_the_last_spans_are_kept(record, monkeypatch):
    def busy(data):
        if thread() == 0:
            for i in warploom.range_constexpr(40):
                data[i] = i
            for i in warploom.range_constexpr(10):
                data[i] += 1

    assert [span.get("times") for span in record(busy)[1:3]] == [40, None]
    monkeypatch.setattr(timeline, "MOST_SPANS", 5)
    launch, *kept = record(busy)
    assert (len(kept), kept[-1]["end"] + 1) == (5, launch["end"])
    assert "the first 16 spans are left out" in launch["process"]


def test_it_needs_the_checks():
    with pytest.raises(ValueError, match="needs the checks"):
        warploom.simulate(timeline=Timeline(), check=False).__enter__()
