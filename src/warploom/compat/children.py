"""Hands the `cutlass` alias and the simulator's options on to a program's child processes.

A child that is forked has them already. Any other finds `startup/sitecustomize.py` on its
PYTHONPATH, and the options in its environment.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from dataclasses import asdict, dataclass
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any

from .. import runtime

_STARTUP = str(Path(__file__).with_name("startup"))
_PYTHON, _SIMULATION = "WARPLOOM_RUN_PYTHON", "WARPLOOM_RUN_SIMULATION"


@dataclass
class Simulation:
    """What `warploom run --simulate` asks of each of its processes.

    `options` are those of `simulate_by_default`. `perf` is a folder for the children's counts of
    memory traffic, and `trace` the file of the first process's timeline.
    """

    options: dict[str, Any]
    perf: str | None = None
    trace: str | None = None
    first_process: int = 0

    @classmethod
    def from_json(cls, text: str) -> Simulation:
        """Read what `serve_children` has put in the environment."""
        return cls(**json.loads(text))

    def start(self) -> None:
        """Simulate in this process from now on."""
        from ..runtime import simulated
        from .emulation import emulate_cuda

        self._set_options()
        emulate_cuda()
        if self.perf or self.trace:
            os.register_at_fork(after_in_child=self._set_options)
            simulated.route_launches(self._submit)

    def _set_options(self) -> None:
        from .. import simulator

        self._traffic = simulator.Traffic() if self.perf else None
        self._timeline = simulator.Timeline() if self.trace else None
        runtime.simulate_by_default(**self.options, traffic=self._traffic, timeline=self._timeline)

    def _submit(self, stream: int | None, launch: Any) -> None:
        from .emulation import streams

        streams.submit(stream, partial(self._launch, launch))

    def _launch(self, launch: Any) -> None:
        """A child saves at every launch, since a pool's workers are killed rather than exit."""
        try:
            launch()
        finally:
            if (process := os.getpid()) != self.first_process:
                if self.perf and os.path.isdir(self.perf):
                    Path(self.perf, str(process)).write_text(str(self._traffic), "utf-8")
                if self._timeline and self.trace:
                    path = Path(self.trace)
                    self._timeline.save(path.with_stem(f"{path.stem}.{process}"))

    def report(self) -> None:
        """In the first process, print everyone's memory traffic and save the timeline."""
        if self._traffic is not None and self.perf:
            children = sorted(Path(self.perf).iterdir())
            if self._traffic.lines or not children:
                print(self._traffic)
            for child in children:
                print(f"In process {child.name}:\n{child.read_text('utf-8')}")
        if self._timeline and self.trace:
            self._timeline.save(self.trace)


def serve_children(simulation: Simulation | None) -> None:
    """Prepare the environment of the processes that this one starts, and of theirs."""
    os.environ[_PYTHON] = str(sys.hexversion) + os.path.realpath(sys.prefix)
    os.environ["PYTHONPATH"] = _with_startup(os.environ.get("PYTHONPATH"))
    if simulation is not None:
        os.environ[_SIMULATION] = json.dumps(asdict(simulation))
    keep_startup_on_path()


def _with_startup(path: str | None) -> str:
    entries = path.split(os.pathsep) if path else []
    return os.pathsep.join([_STARTUP, *(entry for entry in entries if entry != _STARTUP)])


@cache
def keep_startup_on_path() -> None:
    """Also serve a child that `subprocess` gives this environment with another PYTHONPATH."""
    start = subprocess.Popen.__init__

    @wraps(start)
    def __init__(*args: Any, **kwargs: Any) -> None:
        environment = os.environ if kwargs.get("env") is None else kwargs["env"]
        if _PYTHON in environment:
            path = _with_startup(os.fsdecode(environment.get("PYTHONPATH", "")))
            if path != environment.get("PYTHONPATH"):
                kwargs["env"] = {**environment, "PYTHONPATH": path}
        start(*args, **kwargs)

    subprocess.Popen.__init__ = __init__  # type: ignore[method-assign]
