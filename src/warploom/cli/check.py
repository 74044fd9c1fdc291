"""`warploom check`: a program on the simulator, under several schedules."""

from __future__ import annotations

import shlex
import subprocess
import sys
from itertools import cycle, islice
from typing import Annotated

import typer

from .run import (
    FINDING_STATUS,
    Allow,
    Arch,
    IsModule,
    MaxWork,
    Multiprocessors,
    Perf,
    Program,
    Trace,
)


def check(
    program: Program,
    is_module: IsModule = False,
    runs: Annotated[
        int | None,
        typer.Option(min=1, help="How many runs to make.", show_default="one for each schedule"),
    ] = None,
    seed: Annotated[int, typer.Option(help="The seed of the first run; each has its own.")] = 0,
    arch: Arch = None,
    allow: Allow = None,
    max_work: MaxWork = None,
    multiprocessors: Multiprocessors = None,
    perf: Perf = False,
    trace: Trace = None,
) -> None:
    """Look for races, hangs and protocol mistakes in a program's kernels, without a GPU.

    Each run is a process of its own. Only the first, and one that fails, show their output.
    The timeline is that of the last run made.
    """
    from ..simulator import SCHEDULES

    settings: list[tuple[str, object]] = [("--arch", arch), ("--max-work", max_work)]
    settings += [("--multiprocessors", multiprocessors), ("--trace", trace)]
    settings += [("--allow", rule) for rule in allow or ()]
    common = [word for flag, value in settings if value is not None for word in (flag, str(value))]
    common += ["-m", *program] if is_module else program
    schedules = list(islice(cycle(SCHEDULES), runs or len(SCHEDULES)))
    for number, schedule in enumerate(schedules):
        words = ["--simulate", "--seed", str(seed + number), "--schedule", schedule, *common]
        flags = ["--perf"] if perf and not number else []
        status = _run([*flags, *words], is_quiet=number > 0)
        heading = f"run {number + 1} of {len(schedules)}, {schedule} schedule, seed {seed + number}"
        if status:
            outcome = "a finding" if status == FINDING_STATUS else f"exit status {status}"
            print(f"{heading}: {outcome}. To repeat it:\n  warploom run {shlex.join(words)}")
            break
        print(f"{heading}: clean", flush=True)
    if trace and status in (0, FINDING_STATUS):
        print(f"Open {trace} in ui.perfetto.dev to see run {number + 1}. It shows order, not time.")
    raise typer.Exit(status if status >= 0 else 1)


def _run(words: list[str], is_quiet: bool) -> int:
    command = [sys.executable, "-m", "warploom", "run", *words]
    done = subprocess.run(command, capture_output=is_quiet, text=True, errors="replace")
    if done.returncode and is_quiet:
        print(done.stdout, end="", flush=True)
        print(done.stderr, end="", file=sys.stderr, flush=True)
    return done.returncode
