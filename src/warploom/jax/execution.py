"""Runs the programs of custom calls: in XLA's stream on a GPU, or on the simulator."""

from __future__ import annotations

import atexit
import ctypes
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from .. import runtime
from ..errors import SimulationError
from ..ir import Target
from ..runtime import ArrayView, Device, LaunchPlan, LoadedPlan, PreparedLaunch, Simulation
from ..runtime.devices import gpu_device
from ..runtime.loading import add_layout
from ..runtime.plan_cache import PlanCache
from ..runtime.settings import simulating
from .buffers import XlaBuffer, xla_stream
from .ffi import Frame, Handler
from .program import KEY_BYTES, Program

if TYPE_CHECKING:
    from ..runtime import Executable

#: The names of the custom calls. XLA may put only the first in a command buffer.
CAPTURABLE, UNCAPTURABLE = "warploom_launch", "warploom_run"

_REMEMBERED_PROGRAMS, _REMEMBERED_SHAPES = 4096, 256
_UNSET_BYTE = 0xFF  # What no kernel has written then reads as NaN, or as -1.

Shapes = tuple[tuple[int, ...], ...]

#: The functions that programs name, each with any `simulate` inside which it was lowered.
traced: dict[bytes, tuple[Executable, Simulation | None]] = {}

_runners = PlanCache(_REMEMBERED_PROGRAMS)
_simulator_lock = threading.RLock()  # Each of JAX's CPU devices has a thread.


class Runner:
    """A program, ready to run on any device and for any shapes. Threads may share it."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._loaded: dict[int, LoadedPlan] = {}
        self._prepared: dict[tuple[int, Shapes], PreparedLaunch] = {}
        # What stage two is passed: a place among the addresses, after which comes the stream.
        self._passed = [
            (-1 if source.buffer is None else source.buffer, source.offset)
            for source in program.sources
            if source.number is None
        ]

    def load(self, device: int) -> LoadedPlan:
        """Return its plan on a GPU."""
        loaded = self._loaded.get(device)
        if loaded is None:
            if self.program.resident is not None:
                size, needed = self.program.resident
                held = runtime.device_properties(gpu_device(device)).max_active_clusters(size)
                if held < needed:
                    raise ValueError(
                        f"{self.program.name} needs {needed} clusters of {size} to run at once, "
                        f"but cuda:{device} holds {held}; export the function again on this GPU"
                    )
            plan = LaunchPlan.from_bytes(self.program.code)
            loaded = self._loaded[device] = runtime.load_plan(plan, device)
        return loaded

    def on_gpu(self, device: int, stream: int, addresses: list[int], shapes: Shapes) -> None:
        """Run it on buffers in a GPU's memory."""
        if self.program.form != "plan":
            token = xla_stream.set(stream)
            try:
                self._interpret(device, stream, addresses, shapes)
            finally:
                xla_stream.reset(token)
            return
        launch = self._prepared.get((device, shapes))
        if launch is None:
            if len(self._prepared) >= _REMEMBERED_SHAPES:
                self._prepared.clear()
            launch = self.load(device).prepare(self.program.given(shapes))
            self._prepared[device, shapes] = launch
        addresses.append(stream)
        launch([addresses[at] + offset for at, offset in self._passed], stream)

    def on_host(self, addresses: list[int], shapes: Shapes) -> None:
        """Simulate it on buffers in the host's memory."""
        with self._as_on_a_gpu(addresses, shapes) as aligned:
            self._interpret(None, 0, aligned, shapes)

    @cached_property
    def _traced(self) -> tuple[Executable, Simulation | None]:
        program = self.program
        if program.form == "saved":  # Running a plan loads neither the IR nor the simulator.
            from ..runtime.archive import Archive
            from ..runtime.saving import SavedExecutable

            return SavedExecutable(Archive.from_bytes(program.code)), None
        if program.form != "traced" or program.code not in traced:
            raise ValueError(f"{program.name} was lowered in another process; use jax.export")
        return traced[program.code]

    def _interpret(
        self, device: int | None, stream: int, addresses: Sequence[int], shapes: Shapes
    ) -> None:
        program, (executable, setting) = self.program, self._traced
        views: list[tuple[str, ArrayView]] = []
        numbers: list[Any] = []
        for argument, source, given in zip(
            executable.arguments, program.sources, program.given(shapes), strict=True
        ):
            if source.buffer is None:
                numbers.append(stream if given is None else _as_held(given, argument.dtype))
                continue
            address, buffer = (
                addresses[source.buffer] + source.offset,
                program.buffers[source.buffer],
            )
            shape, strides = given
            numbers.append(0 if 0 in shape else address)
            if numbers[-1] % argument.alignment:
                raise ValueError(
                    f"`{argument.name}` must be aligned to {argument.alignment} bytes, but XLA "
                    f"put it at {address % argument.alignment} modulo {argument.alignment}"
                )
            add_layout(argument, shape, strides, numbers, {})
            if buffer.bits < 8:
                shape, strides = (self._bytes(source.buffer, shapes),), (1,)
            dtype = f"uint{max(buffer.bits, 8)}"
            view = ArrayView(
                address, shape, strides, dtype, device, read_only=not buffer.is_written
            )
            views.append((argument.name, XlaBuffer(view).view))
        if device is not None and not program.is_simulated:
            executable.run(gpu_device(device), views, numbers)
            return
        with _simulator_lock, simulating(setting) if setting else nullcontext():
            try:
                executable.run(Device(None, Target.parse(program.target)), views, numbers)
            except SimulationError as finding:
                from ..runtime.simulated import relayed_findings

                relayed_findings.append(type(finding)(str(finding), finding.rule))  # No frames.
                raise

    def _bytes(self, buffer: int, shapes: Shapes) -> int:
        return -(-prod(shapes[buffer]) * self.program.buffers[buffer].bits // 8)

    @contextmanager
    def _as_on_a_gpu(self, addresses: Sequence[int], shapes: Shapes) -> Iterator[list[int]]:
        """Yield addresses with the alignment that the code assumes, as XLA's have on a GPU."""
        alignment = max([argument.alignment for argument in self._traced[0].arguments], default=1)
        sizes = [self._bytes(at, shapes) for at in range(len(addresses))]
        copies: dict[int, Any] = {}  # By the address, which several buffers may share.
        moved = dict(zip(addresses, addresses))
        for address, size, buffer in zip(addresses, sizes, self.program.buffers):
            if size and buffer.is_new:
                ctypes.memset(address, _UNSET_BYTE, size)
            if address % alignment and size and size + alignment > len(copies.get(address, ())):
                room = copies[address] = np.empty(size + alignment, np.uint8)
                moved[address] = room.ctypes.data + -room.ctypes.data % alignment
                ctypes.memmove(moved[address], address, size)
        yield [moved[address] for address in addresses]
        for address, size, buffer in zip(addresses, sizes, self.program.buffers):
            if buffer.is_written and address in copies:
                ctypes.memmove(address, moved[address], size)


def _as_held(number: int | float, dtype: str) -> int | float:
    return float(np.float32(number)) if dtype == "Float32" else number


def runner_of(data: bytes) -> Runner:
    """Return the runner of a saved program."""
    runner: Runner | None = _runners.get(data[:KEY_BYTES])
    if runner is None:
        runner = Runner(Program.from_bytes(data))
        _runners.put(data[:KEY_BYTES], runner)
    return runner


def _runner(frame: Frame) -> Runner:
    return _runners.get(frame.attribute(KEY_BYTES)) or runner_of(frame.attribute())


def _on_gpu(frame: Frame) -> None:
    _runner(frame).on_gpu(frame.device(), frame.stream(), *frame.buffers())


def _on_host(frame: Frame) -> None:
    _runner(frame).on_host(*frame.buffers())


@atexit.register
def _finish() -> None:
    """Wait for the simulator, since Python would end XLA's threads in the middle of a call."""
    if traced or _runners:
        for device in jax.local_devices():
            if device.platform == "cpu":  # XLA runs all but the least work in the order given.
                jax.jit(jax.lax.sin)(jax.device_put(np.zeros(1 << 14), device)).block_until_ready()


Handler(_on_gpu, is_capturable=True).register(CAPTURABLE, "CUDA")
Handler(_on_gpu, is_capturable=False).register(UNCAPTURABLE, "CUDA")
Handler(_on_host, is_capturable=False).register(UNCAPTURABLE, "cpu")
