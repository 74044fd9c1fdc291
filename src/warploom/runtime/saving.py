"""Saving a traced host function, and running it in a process that has not traced it.

A GPU runs the saved plan, whichever version of warploom wrote it. The simulator, and host code
that does more than launch, run the saved IR, which only the same source can read.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

from ..ir import Function, Target
from . import stored_ir
from .archive import Archive
from .devices import Device
from .executable import Executable
from .interpreted import GpuLaunches
from .loading import LoadedPlan, load_plan
from .nvrtc import CompileOptions
from .plan import Argument, LaunchPlan, PlanFormatError, Program, Step
from .planning import kernel_recipe
from .properties import device_properties


def save(executable: Executable, machine_code: bool = True) -> Archive:
    """Return all that is needed to run a function. The same function gives the same bytes.

    Without `machine_code` it needs no NVRTC; a GPU can then run it only by compiling its IR.
    """
    if isinstance(executable, SavedExecutable):
        return executable.archive
    function, outline = executable.function, executable.outline
    lack = outline if isinstance(outline, str) else "" if machine_code else "it has no machine code"
    description = {
        "has_plan": not lack,
        "has_machine_code": machine_code,
        "stored_to": sorted(executable.stored_names),
    }
    plan = _refusing_plan(executable, lack, machine_code) if lack else executable.launch_plan
    options = replace(
        executable.options, keep_ptx=False, keep_cubin=False, keep_sass=False, dump_dir="."
    )
    try:
        ir = stored_ir.to_bytes((function, options))
    except TypeError as error:
        if lack:
            raise TypeError(f"{function.name} can't be saved: {error}") from None
        ir, description["lacks_ir"] = b"", str(error)
    return Archive(function.name, description, plan.to_bytes(), ir)


def refusal(name: str, cause: str) -> Step:
    """Return the step that stands for a program that C can't run."""
    return Step("refuse", detail=(f"only Python can run {name}, since {cause}",))


def _refusing_plan(executable: Executable, lack: str, machine_code: bool) -> LaunchPlan:
    """A plan that has a function's arguments and kernels, but only says why it can't be run."""
    function = executable.function
    kernels = [
        kernel_recipe(op)._replace(symbol=kernel.symbol, cubin=kernel.cubin)
        for op, kernel in executable.kernels_by_launch.items()
        if machine_code
    ]
    types = tuple([each.type.name for each in function.parameters])
    program = Program(types, {}, (refusal(function.name, lack),))
    target = str(function.target)
    return LaunchPlan(function.name, target, executable.arguments, program, tuple(kernels), ())


class SavedExecutable(Executable):
    """What `save` was given. Errors about the archive call it `what`."""

    def __init__(self, archive: Archive, what: str = "") -> None:
        self.archive = archive
        self._what = what or f"the saved {archive.name}"
        self._plan = LaunchPlan.from_bytes(archive.plan)
        self._gpus = {}

    @property
    def name(self) -> str:
        return self.archive.name

    @property
    def target(self) -> Target:
        return Target.parse(self._plan.target)

    @cached_property
    def arguments(self) -> tuple[Argument, ...]:
        return self._plan.arguments

    @cached_property
    def launch_plan(self) -> LaunchPlan:
        return self._plan if self.archive.description["has_plan"] else super().launch_plan

    def check_runs_on(self, device: Device) -> None:
        """Raise now the error that a call on a device would, for its target or for its IR."""
        self._check_target(device)
        if device.ordinal is None or not self.archive.description["has_plan"]:
            self._check_ir()

    def _check_target(self, device: Device) -> None:
        super()._check_target(device)
        least = self.archive.description.get("least_sm_count", 0)
        if least and (count := device_properties(device).sm_count) < least:
            raise ValueError(f"{self._what} was exported for {least} SMs, but {device} has {count}")

    def _check_ir(self) -> None:
        lack = self.archive.description.get("lacks_ir")
        if lack or not stored_ir.is_readable(self.archive.ir):
            raise self._unreadable(lack or "it was written by another version of warploom")

    def _unreadable(self, cause: object) -> PlanFormatError:
        how = "be simulated" if self.archive.description["has_plan"] else "run"
        return PlanFormatError(f"{self._what} can't {how}, since {cause}; export it again")

    @cached_property
    def _stored(self) -> tuple[Function, CompileOptions]:
        self._check_ir()
        try:
            function, options = stored_ir.from_bytes(self.archive.ir)
        except stored_ir.OtherSource as error:
            raise self._unreadable(error) from None
        return function, options

    @property
    def function(self) -> Function:  # type: ignore[override]
        return self._stored[0]

    @property
    def options(self) -> CompileOptions:  # type: ignore[override]
        return self._stored[1]

    @cached_property
    def _written_names(self) -> frozenset[str]:
        return frozenset(argument.name for argument in self.arguments if argument.is_written)

    @cached_property
    def stored_names(self) -> frozenset[str]:
        return frozenset(self.archive.description["stored_to"])

    @property
    def _label(self) -> str:
        return self._what

    @property
    def _launches(self) -> bool:
        description = self.archive.description
        return bool(self._plan.kernels) or not description["has_machine_code"]

    def _explained(self, cause: str) -> str:
        return cause

    def _loaded(self, device: int) -> LoadedPlan | GpuLaunches:
        description = self.archive.description
        if description["has_plan"]:
            return load_plan(self._plan, device)
        if not description["has_machine_code"]:
            return super()._loaded(device)
        code: Any = dict(
            zip(self.kernels_by_launch, self._plan.kernels)
        )  # Each has a cubin and a symbol.
        return GpuLaunches(code, device)
