"""A traced host function, ready to run on a GPU or on the simulator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cached_property, lru_cache, partial
from typing import Any, TypeAlias

from ..codegen import HostCode, to_python
from ..errors import MemoryAccessError, located
from ..ir import S64, U64, Effect, Function, Op, Return
from ..isa.debug import Trap
from ..isa.host import Launch, RecordEvent
from ..isa.instruction import Instruction
from ..isa.tensor_map import EncodeTensorMap
from ..machine import GlobalMemory
from ..simulator import host_meaning
from . import simulated
from .checks import can_run
from .frameworks import mark_written, order_before
from .gpu import GpuLaunch
from .kernel import CompiledKernel
from .memory import NamedViews, host_memory, mirrored_memory
from .nvrtc import CompileOptions
from .places import Place
from .settings import simulation
from .streams import record_event
from .writes import Writes, writes_of

_Action: TypeAlias = Callable[[], None]
_Prepare: TypeAlias = Callable[[Op, tuple[Any, ...]], _Action | None]

_REMEMBERED_RESULTS = 64


class _Call:
    """What one run of host code launches with, and touches.

    Launches wait in `pending` until something could observe them. So if a later one is refused,
    the earlier ones have not been made.
    """

    __slots__ = ("memory", "pending", "place", "prepare")

    def __init__(self, place: Place, prepare: _Prepare, memory: GlobalMemory | None) -> None:
        self.place = place
        self.prepare = prepare
        self.memory = memory
        self.pending: list[_Action] = []

    def flush(self) -> None:
        pending, self.pending = self.pending, []
        for launch in pending:
            launch()


_call: ContextVar[_Call] = ContextVar("call")


class Executable:
    """A traced and pruned host function, and the kernels that it launches.

    In `run` and `plan`, `numbers` are the function's parameters, as Python numbers that their
    types hold, and `views` are the call's tensors with their names.
    """

    def __init__(self, function: Function, options: CompileOptions | None = None) -> None:
        self._function = function
        options = options or CompileOptions()
        ops = list(function.body.walk())
        self._kernels = {
            op: CompiledKernel(op.operation.kernel, options)
            for op in ops
            if isinstance(op.operation, Launch)
        }
        self._has_effects = any(map(_is_effect, ops))
        self._has_results = any(isinstance(op.operation, Return) and op.operands for op in ops)
        self._gpus: dict[Place, dict[Op, GpuLaunch]] = {}

    @property
    def kernels(self) -> list[CompiledKernel]:
        """The kernel of each launch, in the order of the source."""
        return list(self._kernels.values())

    @property
    def host_source(self) -> str:
        """The Python that the host code became."""
        return self._host.text

    def build(self, place: Place) -> None:
        """Compile and load every kernel now, if the place is a GPU, rather than at its launch."""
        if place.device is not None:
            for launch in self._launches_on(place).values():
                launch.load()

    def run(self, place: Place, views: NamedViews, numbers: Sequence[Any]) -> tuple[Any, ...]:
        """Run the host code and its launches, and return its results."""
        self._note_writes(place, views)
        if place.device is not None:
            memory = host_memory(views) if self._has_effects else None
            return self._finish(self._gpu_call(place, views, memory), numbers)
        self._check_target(place)
        with mirrored_memory(views, self._pointers(numbers)) as memory:
            return self._finish(_Call(place, simulated.preparer(memory), memory), numbers)

    def plan(self, place: Place, views: NamedViews, numbers: Sequence[Any]) -> _Action | None:
        """Return a function that does what `run` would, with all its work done in advance.

        There is one only on a GPU, for host code that does nothing but launch. It does not keep
        the tensors alive, and any thread may call it.
        """
        if place.device is None or self._has_effects or self._has_results:
            return None
        self._note_writes(place, views)
        call = self._gpu_call(place, views, None)
        self._start(call, numbers)
        return call.pending[0] if len(call.pending) == 1 else partial(_in_order, call.pending)

    def _start(self, call: _Call, numbers: Sequence[Any]) -> tuple[Any, ...]:
        token = _call.set(call)
        try:
            return self._host.run(*numbers)
        finally:
            _call.reset(token)

    def _finish(self, call: _Call, numbers: Sequence[Any]) -> tuple[Any, ...]:
        results = self._start(call, numbers)
        call.flush()
        return results

    def written(self, views: NamedViews) -> list[object]:
        """Return the owners of those views that the function may write."""
        parameters, writes = self._function.parameters, self._writes
        names = {parameters[at].name for at in writes.traced | writes.suspected}
        return [view.owner for name, view in views if name in names]

    def _note_writes(self, place: Place, views: NamedViews) -> None:
        if place.device is not None:  # The simulator reports the very store.
            names = {self._function.parameters[at].name for at in self._writes.traced}
            for name, view in views:
                if view.read_only and name in names:
                    raise ValueError(
                        f"{self._function.name} writes to `{name}`, which is read-only, or is a "
                        "copy that its library made to export it"
                    )
        for owner in self.written(views):
            mark_written(owner)

    @cached_property
    def _writes(self) -> Writes:
        return writes_of(self._function)

    def _gpu_call(self, place: Place, views: NamedViews, memory: GlobalMemory | None) -> _Call:
        launches = self._launches_on(place)

        def prepare(op: Op, operands: tuple[Any, ...]) -> _Action | None:
            if isinstance(op.operation, Launch) and op.operation.has_stream:
                order_before([view.owner for _, view in views], operands[10])
            return launches[op].prepare(operands)

        return _Call(place, prepare, memory)

    def _launches_on(self, place: Place) -> dict[Op, GpuLaunch]:
        launches = self._gpus.get(place)
        if launches is None:
            assert place.device is not None
            self._check_target(place)
            launches = self._gpus[place] = {
                op: GpuLaunch(op, kernel, place.device) for op, kernel in self._kernels.items()
            }
        return launches

    def _check_target(self, place: Place) -> None:
        function = self._function
        # The simulator stands for any architecture, until one is asked for.
        is_definite = place.device is not None or simulation() is not None
        if self._kernels and is_definite and not can_run(place.target, function.target):
            cause = f"{function.name} was compiled for {function.target}, and can't run on {place}"
            raise ValueError(located(cause, function.location))

    def _pointers(self, numbers: Sequence[Any]) -> list[int]:
        """The numbers that may be addresses on a GPU, whose data only `simulate` brings here."""
        if simulation() is None:
            return []
        types = [parameter.type for parameter in self._function.parameters]
        return [number for type, number in zip(types, numbers) if type in (U64, S64) and number > 0]

    @cached_property
    def _host(self) -> HostCode:
        return to_python(self._function, _meaning)


def _in_order(launches: Sequence[_Action]) -> None:
    for launch in launches:
        launch()


def _is_effect(op: Op) -> bool:
    """Whether an op, other than a launch, may do something else when it is given the same."""
    operation = op.operation
    return (
        isinstance(operation, Instruction)
        and operation.effect in (Effect.READS, Effect.WRITES)
        and not isinstance(operation, Trap)
    )


def _meaning(op: Op) -> Callable[..., Any]:
    operation = op.operation
    if isinstance(operation, Launch):
        return partial(_launch, op)
    if isinstance(operation, RecordEvent):
        return partial(_record, operation)
    if isinstance(operation, EncodeTensorMap):
        return lambda address, *numbers: (op, address, numbers)
    assert isinstance(operation, Instruction)
    meaning = host_meaning(operation, _memory, op.location, op.reads or op.writes)
    if _is_effect(op):
        return partial(_effect, op, meaning)
    if operation.effect is not Effect.PURE:
        meaning = partial(_fallible, op, meaning)
    if any(operand.type.is_float for operand in op.operands):  # 0.0 and -0.0 would be one key.
        return meaning
    # Calls that differ only in their addresses repeat all the arithmetic on sizes.
    return lru_cache(_REMEMBERED_RESULTS)(meaning)


def _memory() -> GlobalMemory:
    memory = _call.get().memory
    assert memory is not None
    return memory


def _launch(op: Op, *operands: Any) -> None:
    call = _call.get()
    launch = call.prepare(op, operands)
    if launch is not None:
        call.pending.append(launch)


def _record(operation: RecordEvent, event: int, stream: int) -> None:
    call = _call.get()
    if call.place.device is not None:  # A simulated launch has ended before anything can wait.
        given = stream if operation.has_stream else None
        call.pending.append(partial(record_event, call.place.device, event, given))


def _fallible(op: Op, meaning: Callable[..., Any], *numbers: Any) -> Any:
    try:
        return meaning(*numbers)
    except (ZeroDivisionError, AssertionError) as error:
        raise type(error)(located(str(error), op.location)) from None


def _effect(op: Op, meaning: Callable[..., Any], *numbers: Any) -> Any:
    call = _call.get()
    call.flush()
    try:
        return meaning(*numbers)
    except MemoryAccessError as error:
        if call.place.device is None or error.rule in ("view-gap", "tensor-overrun"):
            raise
        cause = (
            f"host code can't read or write the memory of {call.place}; do it in a kernel, or "
            "pass a tensor on the host"
        )
        raise ValueError(located(cause, op.location)) from error
