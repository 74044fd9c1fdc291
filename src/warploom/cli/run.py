"""`warploom run`: a program that imports `cutlass`, on a GPU or on the simulator."""

from __future__ import annotations

import os
import runpy
import shutil
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from tempfile import mkdtemp
from typing import Annotated, Any

import typer

from ..errors import CompileError, SimulationError
from ..locations import hide_library_frames, wants_full_traceback

FINDING_STATUS = 3  # The exit status when the simulator has found a fault in a kernel.

# What follows the program's name is the program's.
PASS_THROUGH = {"allow_interspersed_args": False}

Program = Annotated[
    list[str], typer.Argument(metavar="PROGRAM [ARGS]...", help="A Python file and its arguments.")
]
IsModule = Annotated[bool, typer.Option("-m", help="PROGRAM is a module, such as pytest.")]
Arch = Annotated[
    str | None, typer.Option(help="The architecture to simulate.", show_default="sm_90a")
]
Allow = Annotated[
    list[str] | None,
    typer.Option(metavar="RULE", help="Only warn when this rule is broken. May be repeated."),
]
MaxWork = Annotated[
    int | None, typer.Option(min=0, help="The most work that a launch may take; 0 is no limit.")
]
Multiprocessors = Annotated[int | None, typer.Option(help="How many SMs the simulator has.")]
Perf = Annotated[
    bool, typer.Option("--perf", help="List bank conflicts and uncoalesced accesses by line.")
]


def _not_a_program(path: Path | None) -> Path | None:
    if path and path.suffix == ".py":
        raise typer.BadParameter(f"it would overwrite {path}; write --trace trace.json {path}")
    return path


Trace = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        dir_okay=False,
        callback=_not_a_program,
        help="Write a timeline for Perfetto. It shows the order of events, not their time.",
    ),
]


def run(
    program: Program,
    is_module: IsModule = False,
    simulate: Annotated[
        bool, typer.Option("--simulate", help="Use no GPU: serve CUDA on the checking simulator.")
    ] = False,
    arch: Arch = None,
    seed: Annotated[int | None, typer.Option(help="The seed of the simulator's schedule.")] = None,
    schedule: Annotated[
        str | None, typer.Option(help="The simulator's way of scheduling.", show_default="random")
    ] = None,
    allow: Allow = None,
    no_check: Annotated[
        bool, typer.Option("--no-check", help="Simulate faster, without the checks.")
    ] = False,
    max_work: MaxWork = None,
    multiprocessors: Multiprocessors = None,
    perf: Perf = False,
    trace: Trace = None,
) -> None:
    """Run a Python program in which `import cutlass` means warploom."""
    from .. import compat, runtime
    from ..compat import children

    given: dict[str, Any] = {
        "arch": arch,
        "seed": seed,
        "schedule": schedule,
        "allow": allow or None,
        "check": False if no_check else None,
        "max_work": max_work,
        "multiprocessors": multiprocessors,
    }
    options = {name: value for name, value in given.items() if value is not None}
    if (options or perf or trace) and not simulate:
        raise typer.BadParameter("the simulator's options need --simulate")
    _check_exists(program[0], is_module)
    if max_work == 0:
        options["max_work"] = None
    if simulate:
        try:
            runtime.simulate_by_default(**options)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None
    trace_file = str(_writable(trace)) if trace else None
    folder = mkdtemp(prefix="warploom-perf-") if perf else None
    simulation = children.Simulation(options, folder, trace_file, os.getpid()) if simulate else None
    if simulation:
        simulation.start()
    compat.install()
    children.serve_children(simulation)
    try:
        _execute(program, is_module)
    finally:
        if simulation and simulation.first_process == os.getpid():  # A forked child ends here too.
            simulation.report()
            if folder:
                shutil.rmtree(folder, ignore_errors=True)


def _writable(path: Path) -> Path:
    """Empty a file before the run, and return a name for it that holds in any folder."""
    try:
        path.write_bytes(b"")
    except OSError as error:
        raise typer.BadParameter(f"{path} can't be written: {error.strerror}") from None
    return path.absolute()


def _check_exists(name: str, is_module: bool) -> None:
    package = name.partition(".")[0]
    is_module_there = is_module and (
        package == "cutlass" or find_spec(package) or PathFinder.find_spec(package, [os.getcwd()])
    )
    if is_module and not is_module_there:
        raise typer.BadParameter(f"there is no module {name!r}")
    if not is_module and not os.path.exists(name):
        raise typer.BadParameter(f"there is no file {name!r}")


def _execute(program: Sequence[str], is_module: bool) -> None:
    """Do what `python` would do with the same words."""
    name = program[0]
    sys.argv[:] = program
    # The first entry is the folder of whatever Python was started with, unless there is none.
    sys.path[: 0 if sys.flags.safe_path else 1] = [
        os.getcwd() if is_module else os.path.dirname(os.path.realpath(name))
    ]
    try:
        if is_module:
            runpy.run_module(name, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(name, run_name="__main__")
    except Exception as raised:
        from ..runtime.simulated import relayed_findings

        error = next((x for x in relayed_findings if str(x) in str(raised)), raised)
        sys.stdout.flush()
        _report(error)
        raise typer.Exit(FINDING_STATUS if isinstance(error, SimulationError) else 1) from None


def _report(error: Exception) -> None:
    """A report names its own lines. Any other error is shown with the program's frames."""
    if isinstance(error, SimulationError | CompileError) and not wants_full_traceback():
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        if getattr(error, "rule", None) == "work-limit":
            print("  On the command line the limit is --max-work N; 0 lifts it.", file=sys.stderr)
        return
    hide_library_frames(error)
    sys.excepthook(type(error), error, error.__traceback__)
