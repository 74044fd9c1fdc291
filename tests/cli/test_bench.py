"""The scoreboard on the CPU, with stand-ins for the GPU's graphs and clock."""

import json
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from fake_clock import FakeClock
from typer.testing import CliRunner

import warploom
from warploom import runtime
from warploom.cli import app, scoreboard
from warploom.cli.scoreboard.dense import Gemm, HostTime
from warploom.cli.scoreboard.training import MlpByMatmuls

TESTS = Path(__file__).parents[1]
STORED_REPORT = TESTS / "data" / "bench-v1.json"
L2_BYTES = 4096
COSTS = {"ours": 2000.0, "peer": 3000.0}  # Microseconds a call.


@pytest.fixture
def gpu(monkeypatch):
    fake, mm = FakeClock(monkeypatch), torch.mm
    card = SimpleNamespace(name="Card [x]", sm_count=132, l2_bytes=L2_BYTES)
    problem = Gemm(8, 16, 32)

    def contender(name):
        def call(a, b, **keywords):
            fake.called(name, COSTS[name], a=a, b=b)
            return mm(a, b, **keywords)

        return call

    for owner, attributes in {
        torch.cuda: {"is_available": lambda: True},
        torch: {"mm": contender("peer")},
        runtime: {
            "gpu_count": lambda: 1,
            "choose_device": lambda devices: None,
            "device_properties": lambda place: card,
            "driver_version": lambda: (13, 1),
        },
        import_module("warploom.cli.bench"): {"_DEVICE": "cpu"},
    }.items():
        for name, value in attributes.items():
            monkeypatch.setattr(owner, name, value)
    monkeypatch.setattr(warploom, "matmul", contender("ours"), raising=False)
    hosts = [HostTime(problem, with_out) for with_out in (False, True)]
    monkeypatch.setattr(scoreboard, "CLASSES", {"large": [problem], "host": hosts})
    return fake


def bench(*arguments):
    return CliRunner().invoke(app, ["bench", *arguments])


def tables_of(report, folder):
    script, chart = TESTS.parent / "benchmarks" / "report.py", folder / "chart.svg"
    return subprocess.check_output([sys.executable, "-X", "utf8", script, report, chart]).decode()


def test_the_report_has_both_figures_for_both_contenders(gpu):
    result = bench("--json", "-")
    assert result.exit_code == 0
    report = json.loads(result.stdout)
    assert (report["version"], report["card"]["name"]) == (1, "Card [x]")
    assert {"torch", "nvrtc", "driver"} <= set(report["libraries"])
    (row,) = report["rows"]
    assert (row["class"], row["name"], row["flops"]) == ("large", "8x16x32", 8192)
    assert 1e-3 < row["relative_error"] < 3e-3
    expected = pytest.approx({"us": 2000, "peer_us": 3000, "speed": 1.5})
    assert row["burst"] == expected
    assert row["sustained"] == expected


def test_the_method(gpu):
    bench()
    ours, peer = gpu.graphs
    assert len(ours) >= 8
    assert all(call.is_apart for call in ours + peer)
    assert [call.a.data_ptr() for call in ours] == [call.a.data_ptr() for call in peer]
    assert ours[0].a.stride(1) == ours[0].b.stride(0) == 1  # Both are K-major.
    sets = len({call.a.data_ptr() for call in ours})
    assert (sets - 1) * 2 * (8 * 32 + 16 * 32 + 8 * 16) >= 2 * L2_BYTES
    assert len(ours) % sets == 0
    assert gpu.log[2:56] == [0.02, "cold", "ours", 0.02, "cold", "peer"] * 9
    for name, cost in COSTS.items():
        assert (gpu.log[56:].count(name) - 9) * len(ours) * cost >= 1e6


def test_the_table_and_a_file(gpu, tmp_path):
    result = bench("--rows", "host,large", "--json", str(tmp_path / "report.json"))
    assert "Card [x]" in result.stdout
    assert re.search(r"8x16x32 +burst +2000\.0 +3000\.0 +1\.500", result.stdout)
    assert re.search(r"matmul\(a, b, out=c\) +host +10000\.0 +10000\.0", result.stdout)
    rows = json.loads((tmp_path / "report.json").read_text())["rows"]
    assert [row["class"] for row in rows] == ["host", "host", "large"]


@pytest.mark.parametrize("wrong", [lambda a, b, out: out, lambda a, b, out: a @ b * 1.01])
def test_a_wrong_result_fails_and_is_not_timed(gpu, monkeypatch, wrong):
    monkeypatch.setattr(warploom, "matmul", wrong)
    result = bench("--json", "-")
    assert result.exit_code == 1
    assert "8x16x32" in result.stderr
    assert json.loads(result.stdout)["rows"][0]["right"] is False
    assert not gpu.graphs


def test_a_row_that_raises_is_reported_and_the_rows_before_it_are_saved(gpu, monkeypatch, tmp_path):
    path, saved = tmp_path / "report.json", []

    class Unsupported(Gemm):
        def contest(self, device):
            saved.extend(json.loads(path.read_text())["rows"])
            raise TypeError("no such type")

    rows = [Gemm(8, 16, 32), Unsupported(8, 8, 8), Gemm(16, 16, 32)]
    monkeypatch.setitem(scoreboard.CLASSES, "large", rows)
    result = bench("--json", str(path))
    assert result.exit_code == 1 and "1 of 3 not timed" in result.stdout
    assert [row["name"] for row in saved] == ["8x16x32"]
    first, failed, last = json.loads(path.read_text())["rows"]
    assert failed["failure"] == "TypeError: no such type" and not failed["right"]
    assert "burst" in first and "burst" in last
    assert "Not timed: large: 8x8x8" in tables_of(path, tmp_path)


@pytest.mark.parametrize("classes, is_timed", [("none", False), ("host", False), ("large", True)])
def test_the_sustained_load_can_be_kept_to_some_classes(gpu, classes, is_timed):
    (row,) = json.loads(bench("--sustained", classes, "--json", "-").stdout)["rows"]
    assert "burst" in row and ("sustained" in row) == is_timed


def test_a_training_row_has_a_step_and_its_memory(gpu, monkeypatch, tmp_path):
    class ByTorch(MlpByMatmuls):
        def layers(self):
            return (super().layers()[1],) * 3

    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda: None)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda: 2**20)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda: 4 * 2**20)
    monkeypatch.setitem(scoreboard.CLASSES, "large", [ByTorch(8, 16, 32)])
    assert bench("--json", str(tmp_path / "report.json")).exit_code == 0
    tables = tables_of(tmp_path / "report.json", tmp_path)
    # The clock ticks once in a round of five steps.
    assert "| torch.compile | 200.00 | 1.000 | 3 | 3 | 3 |" in tables
    assert "back to back" not in tables


def test_the_help_names_every_class():
    words = set(re.findall(r"[\w-]+", bench("--help").stdout))
    assert set(scoreboard.CLASSES) <= words


def test_an_unknown_class_is_refused(gpu):
    result = bench("--rows", "huge")
    assert result.exit_code == 2
    assert "huge" in result.stderr


def test_without_a_gpu_it_says_so(monkeypatch):
    monkeypatch.setattr(runtime, "gpu_count", lambda: 0)
    result = bench()
    assert result.exit_code == 1
    assert "no GPU" in result.stderr


def test_the_command_line_starts_without_torch():
    program = "import sys, warploom.cli; print({'torch', 'cuda'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_the_first_releases_report_opens(tmp_path):
    tables = tables_of(STORED_REPORT, tmp_path)
    assert "| large: 4096x4096x4096 | 172.0 | 799 | 1.023 | 1.020 |" in tables
    assert "back to back" in tables
    assert "NVIDIA H100 80GB HBM3" in (tmp_path / "chart.svg").read_text()


def test_a_report_has_every_field_of_the_first_releases(gpu):
    old, new = json.loads(STORED_REPORT.read_text()), json.loads(bench("--json", "-").stdout)
    assert old["version"] == new["version"]
    rows = old["rows"][0], new["rows"][0]
    for before, now in (old, new), (old["card"], new["card"]), rows, [x["burst"] for x in rows]:
        assert before.keys() <= now.keys()
