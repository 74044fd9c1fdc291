"""`warploom run` and `warploom check`, as a user starts them."""

import json
import shlex
import signal
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from warploom.cli import app

PROGRAM = """
import sys
import numpy as np
import cutlass.cute as cute
from neighbour import GREETING

@cute.kernel
def kernel(data, stride):
    data[cute.arch.thread_idx()[0] * stride] = cute.arch.thread_idx()[0]

@cute.jit
def fill(data, stride):
    kernel(data, stride).launch(grid=1, block=64)

if __name__ == "__main__":
    print(GREETING, sys.argv[1:])
    fill(np.zeros(1024, np.int32), int(sys.argv[1]))
"""


@pytest.fixture
def warploom(tmp_path):
    (tmp_path / "my programs").mkdir()
    (tmp_path / "my programs" / "fill.py").write_text(PROGRAM)
    (tmp_path / "my programs" / "neighbour.py").write_text("GREETING = 'hello'")

    def run(*words):
        words = [str(tmp_path / "my programs" / w) if w == "fill.py" else w for w in words]
        command = [sys.executable, "-m", "warploom", *words]
        return subprocess.run(command, capture_output=True, text=True, timeout=100)

    return run


def test_the_words_after_the_program_are_its_own(warploom):
    done = warploom("run", "fill.py", "1", "--simulate", "-m", "--help")
    assert (done.returncode, done.stdout) == (0, "hello ['1', '--simulate', '-m', '--help']\n")


def test_an_error_is_shown_with_the_programs_frames_alone(warploom):
    done = warploom("run", "--simulate", "fill.py", "one")
    assert done.returncode == 1
    assert done.stderr.count('File "') == 1
    assert "ValueError: invalid literal" in done.stderr


def test_a_finding_comes_with_the_command_that_repeats_it(warploom):
    done = warploom("check", "--seed", "7", "fill.py", "0")
    assert done.returncode == 3
    assert done.stderr.startswith("RaceError")
    assert "fill.py:9" in done.stderr
    assert "Traceback" not in done.stderr
    command = shlex.split(done.stdout.splitlines()[-1])
    assert command[:5] == ["warploom", "run", "--simulate", "--seed", "7"]
    assert warploom(*command[1:]).stderr == done.stderr


def test_a_trace_is_written_of_the_run_that_fails(warploom, tmp_path):
    done = warploom("check", "--trace", str(tmp_path / "trace.json"), "fill.py", "0")
    assert done.returncode == 3
    assert done.stdout.endswith("to see run 1. It shows order, not time.\n")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    (mark,) = [event for event in events if event["name"] == "data-race"]
    assert mark["args"]["line"].endswith("fill.py:9")


def test_a_trace_does_not_take_the_place_of_the_program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.py").write_text("pass")
    result = CliRunner().invoke(app, ["check", "--trace", "a.py", "a.py"])
    assert "it would overwrite a.py" in result.output
    assert (tmp_path / "a.py").read_text() == "pass"


def test_an_allowed_rule_only_warns_and_each_run_has_its_own_schedule(warploom):
    done = warploom("check", "--allow", "data-race", "--runs", "2", "fill.py", "0")
    assert done.returncode == 0
    assert "SimulationWarning" in done.stderr
    assert done.stdout.splitlines()[1:] == [
        "run 1 of 2, random schedule, seed 0: clean",
        "run 2 of 2, starve-producer schedule, seed 1: clean",
    ]


def test_perf_names_the_line_of_an_uncoalesced_access(warploom):
    done = warploom("check", "--perf", "--runs", "1", "fill.py", "8")
    assert "fill.py:9: 56 uncoalesced sectors in 2 requests" in done.stdout


def test_the_work_limit_names_the_option_that_raises_it(warploom):
    done = warploom("run", "--simulate", "--max-work", "1", "fill.py", "1")
    assert done.returncode == 3
    assert "--max-work" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--seed", "1", __file__], "need --simulate"),
        (["--simulate", "--allow", "all", __file__], "is not a rule"),
        (["--simulate", "--arch", "hopper", __file__], "hopper"),
        (["--simulate", "absent.py"], "there is no file"),
        (["-m", "absent"], "there is no module"),
    ],
)
def test_bad_options_are_refused_before_anything_is_changed(words, message):
    result = CliRunner().invoke(app, ["run", *words], env={"COLUMNS": "400"})
    assert result.exit_code == 2
    assert message in result.output


ENDLESS = """
import numpy as np
from warploom import cute

@cute.kernel
def kernel(count):
    cute.printf("running")
    while count[0] >= 0:
        count[0] += 1

@cute.jit
def program(count):
    kernel(count).launch()

program(np.zeros(1, np.int64))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")
def test_ctrl_c_stops_a_launch_that_would_not_end(tmp_path):
    (tmp_path / "endless.py").write_text(ENDLESS)
    words = ["run", "--simulate", "--max-work", "0", str(tmp_path / "endless.py")]
    with subprocess.Popen(
        [sys.executable, "-u", "-m", "warploom", *words],
        stdout=subprocess.PIPE,
        # A test that runs in the background would pass on that it ignores the signal.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stdout.readline() == b"running\n"
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=60) in (130, -signal.SIGINT)
        finally:
            process.kill()
