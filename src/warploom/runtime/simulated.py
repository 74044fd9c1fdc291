"""Launches on the simulator."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

from .. import simulator
from ..errors import SimulationError
from ..ir import TENSOR_MAP, Op
from ..isa.host import Launch
from ..locations import Location, located, warn_at
from ..machine import GlobalMemory, Properties
from ..machine.checks.history import History
from . import driver
from .checks import Geometry, checked_geometry
from .plan import launch_operands
from .planning import kernel_recipe
from .settings import simulation, simulator_options
from .tensor_maps import build

_COOPERATIVE_LAUNCH_TOO_LARGE = 720
_has_warned = False

Submit = Callable[[int | None, Callable[[], None]], None]
_submit: Submit = lambda stream, run: run()  # noqa: E731

#: The latest findings of which another runtime, such as XLA, has been given only the text.
relayed_findings: deque[SimulationError] = deque(maxlen=16)


def route_launches(submit: Submit) -> None:
    """Hand each launch to `submit`, with its stream (None is the current one), to run or keep."""
    global _submit
    _submit = submit


@dataclass
class _Handover:
    """What a launch leaves for the next in its stream, if that `is_wanted`."""

    is_wanted: bool = False
    history: History | None = None


def preparer(memory: GlobalMemory) -> Callable[[Op, tuple[Any, ...]], Callable[[], None] | None]:
    """Return what prepares the launches of one call, in their order."""
    return partial(_prepare, memory, {})


def _prepare(
    memory: GlobalMemory, latest: dict[int | None, _Handover], op: Op, operands: tuple[Any, ...]
) -> Callable[[], None] | None:
    """Check a launch and return a function that simulates it; None if its grid is empty."""
    launch = op.operation
    assert isinstance(launch, Launch)
    extents, handle, given = launch_operands(operands)
    geometry = checked_geometry(kernel_recipe(op), extents)
    if 0 in geometry.grid:
        return None
    kernel, options = launch.kernel, simulator_options()
    arguments = [
        build(argument) if parameter.type is TENSOR_MAP else argument
        for parameter, argument in zip(kernel.parameters, given)
    ]
    if launch.cooperative:
        _check_resident(
            op, kernel.name, geometry, Properties(kernel.target, options.multiprocessors)
        )

    stream = handle if launch.has_stream else None
    ahead, own = latest.get(stream, _Handover()), _Handover()
    ahead.is_wanted, latest[stream] = launch.programmatic, own

    def run() -> None:
        if simulation() is None:
            _warn_of_idle_gpu(op.location)
        overlapped, ahead.history = ahead.history, None
        history = simulator.launch(
            kernel,
            *geometry,
            arguments,
            memory,
            options,
            overlapped,
            launch.fallback_cluster,
        )
        own.history = history if own.is_wanted else None

    return partial(_submit, stream, run)


def _check_resident(op: Op, name: str, geometry: Geometry, device: Properties) -> None:
    grid, block, cluster, shared_bytes = geometry
    room = prod(cluster) * device.resident_clusters(prod(cluster), prod(block), shared_bytes)
    if prod(grid) > room:
        cause = (
            f"the cooperative grid of {name} has {prod(grid)} CTAs, but only {room} can be "
            f"resident on the simulator's {device.multiprocessors} multiprocessors"
        )
        raise driver.CudaError(
            _COOPERATIVE_LAUNCH_TOO_LARGE,
            "CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE",
            located(cause, op.location),
        )


def _warn_of_idle_gpu(location: Location | None) -> None:
    global _has_warned
    if _has_warned or not driver.gpu_count():
        return
    _has_warned = True
    warn_at(
        location,
        "host tensors run on the simulator although a GPU is present; move them to the GPU, or "
        "say that this is meant with `with warploom.simulate():`",
    )
