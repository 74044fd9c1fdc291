"""A traced host function, ready to run on a GPU or on the simulator."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from ..codegen import HostCode
from ..ir import S64, U64, Function, Op, Target
from ..isa.host import Launch
from ..locations import located
from . import simulated
from .checks import can_run
from .devices import Device
from .frameworks import mark_written, stream_for
from .interpreted import Call, GpuLaunches, interpret, machine_code
from .kernel import CompiledKernel
from .loading import LoadedPlan, PreparedLaunch, launch_after, send_after
from .memory import NamedViews, host_memory, mirrored_memory
from .nvrtc import CompileOptions
from .plan import Argument, LaunchPlan
from .planning import NoPlan, arguments_of, make_plan
from .settings import simulation
from .writes import Writes, writes_of


class Executable:
    """A traced and pruned host function, and the kernels that it launches.

    In its methods, `numbers` are the function's parameters, as Python numbers that their types
    hold, and `views` are the call's tensors with their names.
    """

    def __init__(self, function: Function, options: CompileOptions | None = None) -> None:
        self.function = function
        self.options = options or CompileOptions()
        self._gpus: dict[Device, LoadedPlan | GpuLaunches] = {}

    @cached_property
    def kernels_by_launch(self) -> dict[Op, CompiledKernel]:
        """The kernel of each op that launches one."""
        return {
            op: CompiledKernel(op.operation.kernel, self.options)
            for op in self.function.body.walk()
            if isinstance(op.operation, Launch)
        }

    @property
    def name(self) -> str:
        """The function's name."""
        return self.function.name

    @property
    def target(self) -> Target:
        """The architecture that it was traced for."""
        return self.function.target

    @property
    def kernels(self) -> list[CompiledKernel]:
        """The kernel of each launch, in the order of the source."""
        return list(self.kernels_by_launch.values())

    @property
    def host_source(self) -> str:
        """The Python that the host code became."""
        return self._host.text

    @cached_property
    def launch_plan(self) -> LaunchPlan:
        """The plan, with its machine code. Raises ValueError if the function can't have one."""
        outline = self.outline
        if isinstance(outline, str):
            raise ValueError(f"{self.function.name} has no launch plan, since {outline}")
        kernels = [
            recipe._replace(symbol=kernel.symbol, cubin=kernel.cubin)
            for recipe, kernel in zip(outline.kernels, self.kernels)
        ]
        return replace(outline, kernels=tuple(kernels))

    def build(self, device: Device) -> None:
        """Compile and load every kernel now, if the device is a GPU, rather than at its launch."""
        if device.ordinal is not None:
            gpu = self._on(device)
            for site in gpu.sites.kernels if isinstance(gpu, LoadedPlan) else gpu.sites.values():
                site.load()

    def run(self, device: Device, views: NamedViews, numbers: Sequence[Any]) -> tuple[Any, ...]:
        """Run the host code and its launches, and return its results."""
        if device.ordinal is None:
            self._check_target(device)
        else:
            self._check_writable(views)
        try:
            return self._run(device, views, numbers)
        finally:  # A call that fails may have written too.
            self.mark((name, view.owner) for name, view in views)

    def _run(self, device: Device, views: NamedViews, numbers: Sequence[Any]) -> tuple[Any, ...]:
        if device.ordinal is None:
            with mirrored_memory(views, self._pointers(numbers)) as memory:
                return Call(device, simulated.preparer(memory), memory).run(self._host, numbers)
        gpu, owners = self._on(device), [view.owner for _, view in views]
        if isinstance(gpu, LoadedPlan):
            launch = gpu.prepare_parameters(numbers)
            launch_after(launch, gpu.values_in(numbers), owners, device.ordinal)
            return ()
        stream = stream_for(owners, device.ordinal)
        prepare = partial(gpu.prepare, partial(send_after, owners), stream)
        return Call(device, prepare, host_memory(views), stream).run(self._host, numbers)

    def prepare(
        self, device: Device, views: NamedViews, numbers: Sequence[Any]
    ) -> tuple[PreparedLaunch, list[Any]] | None:
        """Return the launch for a call's sizes, and the call's values for it. It marks nothing.

        There is one only on a GPU, for host code that does nothing but launch.
        """
        gpu = None if device.ordinal is None else self._on(device)
        if not isinstance(gpu, LoadedPlan):
            return None
        self._check_writable(views)
        return gpu.prepare_parameters(numbers), gpu.values_in(numbers)

    @cached_property
    def arguments(self) -> tuple[Argument, ...]:
        """What the parameters, and the values that `prepare` returns, stand for."""
        return arguments_of(self.function, self._writes.traced | self._writes.suspected)

    def mark(self, owners: Iterable[tuple[str, object]]) -> None:
        """Mark those that the function may write, given arrays by the names of their arguments."""
        for name, owner in owners:
            if name in self._written_names:
                mark_written(owner)

    @cached_property
    def _written_names(self) -> frozenset[str]:
        parameters, writes = self.function.parameters, self._writes
        return frozenset(parameters[at].name for at in writes.traced | writes.suspected)

    @cached_property
    def stored_names(self) -> frozenset[str]:
        """Those of the written arguments to which a store has been traced."""
        return frozenset(self.function.parameters[at].name for at in self._writes.traced)

    def _check_writable(self, views: NamedViews) -> None:
        """This is for a GPU. The simulator reports the very store."""
        for name, view in views:
            if view.read_only and name in self.stored_names:
                raise ValueError(
                    f"{self._label} writes to `{name}`, which is read-only, or is a copy that its "
                    "library made to export it"
                )

    @cached_property
    def _writes(self) -> Writes:
        return writes_of(self.function)

    @cached_property
    def outline(self) -> LaunchPlan | str:
        """The plan without its machine code, or the reason for which there is none."""
        try:
            return make_plan(self.function, self._writes.traced | self._writes.suspected)
        except NoPlan as reason:
            return str(reason)

    def _on(self, device: Device) -> LoadedPlan | GpuLaunches:
        gpu = self._gpus.get(device)
        if gpu is None:
            assert device.ordinal is not None
            self._check_target(device)
            gpu = self._gpus[device] = self._loaded(device.ordinal)
        return gpu

    def _loaded(self, device: int) -> LoadedPlan | GpuLaunches:
        if isinstance(self.outline, str):
            return GpuLaunches(self.kernels_by_launch, device)
        kernels = self.kernels  # Each is compiled only when it is first launched.
        return LoadedPlan(self.outline, device, lambda at: machine_code(kernels[at]))

    @property
    def _label(self) -> str:
        return self.name

    @property
    def _launches(self) -> bool:
        return bool(self.kernels_by_launch)

    def _explained(self, cause: str) -> str:
        return located(cause, self.function.location)

    def _check_target(self, device: Device) -> None:
        # The simulator stands for any architecture, until one is asked for.
        is_definite = device.ordinal is not None or simulation() is not None
        if self._launches and is_definite and not can_run(device.target, self.target):
            cause = f"{self._label} was compiled for {self.target}, and can't run on {device}"
            raise ValueError(self._explained(cause))

    def _pointers(self, numbers: Sequence[Any]) -> list[int]:
        """The numbers that may be addresses on a GPU, whose data only `simulate` brings here."""
        if simulation() is None:
            return []
        types = [parameter.type for parameter in self.function.parameters]
        return [number for type, number in zip(types, numbers) if type in (U64, S64) and number > 0]

    @cached_property
    def _host(self) -> HostCode:
        return interpret(self.function)
