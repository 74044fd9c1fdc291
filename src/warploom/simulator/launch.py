"""Runs one launch of a kernel."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np

from ..errors import RaceError, SimulationError
from ..hw.spaces import PARAMETER_WINDOW
from ..hw.tensor_map import TensorMap
from ..ir import Kernel, Number
from ..machine import GlobalMemory, Options, Warp
from ..machine.checks.history import History
from ..machine.device import Device, LaunchShape
from .arithmetic import ieee_arithmetic
from .deadlock import deadlock_error
from .divergent_path import DivergentPath
from .estimate import estimate_work
from .inline import without_inline_ptx
from .progress import ProgressBar
from .translate import translate

_STEPS_IN_A_BATCH = 16
_BATCHES_BEFORE_SPLIT = 512
_WORK_TO_FIND_A_RACE = 1_000_000

_shape_of = lru_cache(maxsize=64)(LaunchShape)


def launch(
    kernel: Kernel,
    grid: Sequence[int],
    block: Sequence[int],
    cluster: Sequence[int],
    shared_bytes: int,
    arguments: Sequence[Number | TensorMap],
    memory: GlobalMemory,
    options: Options,
    overlapped: History | None = None,
    fallback_cluster: Sequence[int] | None = None,
) -> History | None:
    """Run a kernel to its end. `grid`, `block` and `cluster` have three extents each.

    Some of the clusters have the shape `fallback_cluster`, if that is given.
    Raises a `SimulationError` for the first rule that it breaks, or an AssertionError if it traps.
    Returns what to pass as `overlapped` to a next launch that may start before this one ends.
    """
    shape = _shape_of(
        tuple(grid), tuple(block), tuple(cluster), shared_bytes, options.multiprocessors
    )
    kernel = without_inline_ptx(kernel)
    program, memory = translate(kernel, options.check, bool(options.timeline)), memory.copy()
    frame = [*program.frame]
    living: dict[DivergentPath, None] = {}

    def start(warp: Warp) -> None:
        DivergentPath(warp, program, [*frame], {0: warp.mask}, living, [])

    fallback = replace(shape, cluster=tuple(fallback_cluster)) if fallback_cluster else None
    device = Device(kernel, shape, memory, options, start, fallback)
    device.overlapped = overlapped
    with ieee_arithmetic(), _recording(device):
        frame[: len(arguments)] = values = _pass_arguments(kernel, arguments, memory)
        estimate = estimate_work(kernel, shape, values)
        if options.max_work is not None and estimate > options.max_work:
            raise _too_much_work(device, f"would take about {estimate:,} units of work")
        for _ in range(device.capacity):
            device.start_cluster()
        with closing(ProgressBar(device, estimate)) as progress, _collector_paused():
            try:
                _run(device, living, progress)
            except (SimulationError, AssertionError) as error:
                # After an uninitialised value, any other fault may only be its consequence.
                if isinstance(error, RaceError) or not device.reporter.held:
                    raise
        if device.reporter.held:
            raise device.reporter.held
    return None if device.released else device.history  # The next may acquire what this released.


def _pass_arguments(
    kernel: Kernel, arguments: Sequence[Number | TensorMap], memory: GlobalMemory
) -> list[Any]:
    """Return the parameters' values. A tensor map is put in `memory`, and passed by address."""
    values = []
    for position, (parameter, argument) in enumerate(
        zip(kernel.parameters, arguments, strict=True)
    ):
        if isinstance(argument, TensorMap):
            argument.validate()
            address = PARAMETER_WINDOW + 1024 * position
            memory.add(
                address, np.frombuffer(argument.to_bytes(), np.uint8), "a tensor map parameter"
            )
            values.append(np.uint64(address))
        else:
            values.append(parameter.type.dtype.type(parameter.type.nearest(argument)))
    return values


def _recording(device: Device) -> AbstractContextManager[None]:
    if device.timeline is None:
        return nullcontext()
    shape, options = device.shape, device.options
    extents = f"grid {shape.grid}, block {shape.block}, cluster {shape.cluster}"
    run = f"seed {options.seed}, {options.schedule} schedule"
    return device.timeline.launch(device.kernel.name, shape=extents, run=run)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A launch leaves no cycles, and scanning its history would slow it by half."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _run(device: Device, living: dict[DivergentPath, None], progress: ProgressBar) -> None:
    limit = device.options.max_work
    waits: dict[DivergentPath, object] = {}
    last_clean = 0
    for batch in count(1):
        if not device.scheduler.run(_STEPS_IN_A_BATCH):
            if not living:
                return
            holding = [path for path in living if path.parked]
            if not holding:
                raise deadlock_error(device, living)
            for path in holding:
                path.split()
        elif batch % _BATCHES_BEFORE_SPLIT == 0:
            # Lanes that have waited all this while may be waiting for those that they hold up.
            for path, wait in waits.items():
                if path.wait is wait:
                    path.split()
            waits = {path: path.wait for path in living if path.wait and path.parked}
        if limit is not None and device.work > limit and living:
            busy = min(living, key=lambda path: path.wait is not None)
            raise _too_much_work(device, "has not ended", busy.site.show(f"in {busy.warp.agent}"))
        if not device.reporter.held:
            last_clean = device.work
        elif device.work > last_clean + _WORK_TO_FIND_A_RACE:
            return
        progress.update()


def _too_much_work(device: Device, fault: str, *parts: str) -> SimulationError:
    summary = f"the launch {fault}, and the simulator's limit is {device.options.max_work:,} units"
    hint = "use a smaller problem, or warploom.simulate(max_work=...) with more, or with None"
    return device.reporter.error("work-limit", summary, parts, hint)
