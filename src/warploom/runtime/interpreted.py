"""Runs host code op by op: on the simulator, and beside a GPU if it has no launch plan."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeAlias

from ..codegen import HostCode, to_python
from ..errors import MemoryAccessError
from ..ir import F32, F64, TENSOR_MAP, Declare, Effect, Function, Op
from ..isa.debug import Trap
from ..isa.host import Launch, RecordEvent
from ..isa.instruction import Instruction
from ..isa.tensor_map import EncodeTensorMap
from ..locations import located
from ..machine import GlobalMemory
from ..simulator import host_semantics
from .devices import Device
from .gpu import LaunchSite, parameter_code
from .host_array import HostArray
from .kernel import CompiledKernel
from .plan import TYPES, TensorMapRecipe, launch_operands
from .planning import kernel_recipe, tensor_map_recipe
from .streams import record_event
from .tensor_maps import Encoder, encode

_Action: TypeAlias = Callable[[], None]
_Prepare: TypeAlias = Callable[[Op, tuple[Any, ...]], _Action | None]


class Call:
    """What one run of host code launches with, and touches.

    Launches wait in `pending` until something could observe them. So if a later one is refused,
    the earlier ones have not been made.
    """

    __slots__ = ("device", "memory", "pending", "prepare", "stream")

    def __init__(
        self, device: Device, prepare: _Prepare, memory: GlobalMemory, stream: int | None = None
    ) -> None:
        self.device = device
        self.prepare = prepare
        self.memory = memory
        self.stream = stream
        self.pending: list[_Action] = []

    def run(self, code: HostCode, numbers: Sequence[Any]) -> tuple[Any, ...]:
        """Run the host code and its launches, and return its results."""
        token = _call.set(self)
        try:
            results = code.run(*numbers)
        finally:
            _call.reset(token)
        self.flush()
        return results

    def flush(self) -> None:
        pending, self.pending = self.pending, []
        for launch in pending:
            launch()


_call: ContextVar[Call] = ContextVar("call")


class GpuLaunches:
    """The launches of interpreted host code on one device."""

    def __init__(self, kernels: Mapping[Op, CompiledKernel], device: int) -> None:
        self._device = device
        self._encoders: dict[TensorMapRecipe, Encoder] = {}
        self.sites = {
            op: LaunchSite(kernel_recipe(op), device, partial(machine_code, kernel))
            for op, kernel in kernels.items()
        }

    def prepare(
        self, send: Callable[..., None], stream: int, op: Op, operands: tuple[Any, ...]
    ) -> _Action | None:
        """Check a launch and return a function that makes it; None if its grid is empty."""
        site = self.sites[op]
        geometry, named_stream, arguments = launch_operands(operands)
        config = site[geometry]
        if config is None:
            return None
        packed = b"".join(map(self._packed, site.recipe.parameters, arguments))
        return partial(
            send, site, config, packed, named_stream if site.recipe.has_stream else stream
        )

    def _packed(self, name: str, value: Any) -> bytes:
        type = TYPES[name]
        if type is TENSOR_MAP:
            recipe, address, numbers = value
            if recipe not in self._encoders:
                self._encoders[recipe] = Encoder(recipe, self._device)
            return encode(self._encoders[recipe], address, numbers)
        is_narrow = type.is_float and type not in (F32, F64)
        return struct.pack(f"={parameter_code(type)}", type.encode(value) if is_narrow else value)


def machine_code(kernel: CompiledKernel) -> tuple[bytes, str]:
    """Return a kernel's cubin and symbol."""
    return kernel.cubin, kernel.symbol


def interpret(function: Function) -> HostCode:
    """Return host code as Python that a `Call` can run."""
    return to_python(function, _semantics)


def _semantics(op: Op) -> Callable[..., Any]:
    operation = op.operation
    if isinstance(operation, Launch):
        return partial(_launch, op)
    if isinstance(operation, RecordEvent):
        return partial(_record, operation)
    if isinstance(operation, EncodeTensorMap):
        recipe = tensor_map_recipe(op)
        return lambda address, *numbers: (recipe, address, numbers)
    if isinstance(operation, Declare):
        array = operation.array
        return partial(HostArray, array.bytes, array.count * array.type.bytes)
    assert isinstance(operation, Instruction)
    semantics = host_semantics(
        operation, lambda: _call.get().memory, op.location, op.reads or op.writes
    )
    if operation.effect is Effect.PURE:
        return semantics
    if operation.effect is Effect.PARTIAL or isinstance(operation, Trap):
        return partial(_fallible, op, semantics)
    return partial(_effect, op, semantics)


def _launch(op: Op, *operands: Any) -> None:
    call = _call.get()
    launch = call.prepare(op, operands)
    if launch is not None:
        call.pending.append(launch)


def _record(operation: RecordEvent, event: int, stream: int) -> None:
    call = _call.get()
    if call.device.ordinal is not None:  # A simulated launch has ended before anything can wait.
        given = stream if operation.has_stream else call.stream
        call.pending.append(partial(record_event, call.device.ordinal, event, given))


def _fallible(op: Op, semantics: Callable[..., Any], *numbers: Any) -> Any:
    try:
        return semantics(*numbers)
    except (ZeroDivisionError, AssertionError) as error:
        raise type(error)(located(str(error), op.location)) from None


def _effect(op: Op, semantics: Callable[..., Any], *numbers: Any) -> Any:
    call = _call.get()
    call.flush()
    try:
        return semantics(*numbers)
    except MemoryAccessError as error:
        if call.device.ordinal is None or error.rule in ("view-gap", "tensor-overrun"):
            raise
        cause = (
            f"host code can't read or write the memory of {call.device}; do it in a kernel, or "
            "pass a tensor on the host"
        )
        raise ValueError(located(cause, op.location)) from error
