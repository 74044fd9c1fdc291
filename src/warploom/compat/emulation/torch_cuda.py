"""`torch.cuda`: the device, streams, events and graphs."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from . import bindings, streams
from .device import MEMORY_BYTES, describe_device
from .streams import nothing
from .torch_placement import GPU, is_on_gpu, is_program, tensors_in


class Stream:
    """A stream that has always caught up."""

    device, device_index = GPU, 0
    synchronize = nothing

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self.cuda_stream, self.priority = streams.new_handle(), priority
        self._outer: list[int] = []  # The current streams outside each `with` on this one.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.cuda_stream == self.cuda_stream

    def __hash__(self) -> int:
        return self.cuda_stream

    def __repr__(self) -> str:
        return f"<simulated torch.cuda.Stream cuda_stream={self.cuda_stream:#x}>"

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream

    def __enter__(self) -> Stream:
        self._outer.append(streams.current.stream)
        streams.current.stream = self.cuda_stream
        return self

    def __exit__(self, *_: object) -> None:
        streams.current.stream = self._outer.pop()

    def query(self) -> bool:
        return True

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        event.wait(self)

    def wait_stream(self, stream: Stream) -> None:
        self.wait_event(stream.record_event())


class ExternalStream(Stream):
    """The stream of a handle."""

    def __init__(self, stream_ptr: int, device: Any = None) -> None:
        self.cuda_stream, self.priority, self._outer = int(stream_ptr), 0, []


def current_stream(device: Any = None) -> Stream:
    return ExternalStream(streams.current.stream)


def set_stream(stream: Stream) -> None:
    streams.current.stream = stream.cuda_stream


def _using(stream: Stream | None) -> AbstractContextManager[Any]:
    return ExternalStream(stream.cuda_stream) if stream else nullcontext()


class Event:
    """An event that has happened as soon as it is recorded."""

    synchronize = nothing

    def __init__(self, enable_timing: bool = False, *_: object, **__: object) -> None:
        self._event = streams.Event()
        self._handle = bindings.register(self._event)

    @property
    def cuda_event(self) -> int:
        return self._handle

    def record(self, stream: Stream | None = None) -> None:
        self._event.record(stream.cuda_stream if stream else None)

    def wait(self, stream: Stream | None = None) -> None:
        self._event.hold_up((stream or current_stream()).cuda_stream)

    def query(self) -> bool:
        return True

    def elapsed_time(self, end_event: Event) -> float:
        return self._event.milliseconds_until(end_event._event)


class _Capture(TorchDispatchMode):  # type: ignore[misc]
    """Adds PyTorch's own operations to the graph that is being captured."""

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        graph, run = streams.capturing(), partial(operation, *args, **(kwargs or {}))
        inputs = list(tensors_in(args, *(kwargs or {}).values()))
        is_host_work = inputs and not any(map(is_on_gpu, inputs))
        if graph is None or operation.is_view or torch.Tag.inplace_view in operation.tags:
            return run()
        if operation._schema.is_mutable and not is_host_work:
            graph.work.append(run)
            return (kwargs or {}).get("out", args[0]) if operation._schema.returns else None
        start, result = len(graph.work), run()
        if not is_host_work and "empty" not in operation.name():
            # This replaces a custom op's own launches, whose result may since have been moved.
            graph.work[start:] = [lambda: _overwrite(result, run())]
        return result


def _overwrite(kept: Any, computed: Any) -> None:
    for old, new in zip(tensors_in(kept), tensors_in(computed)):
        old.data.copy_(new)


class CUDAGraph:
    """Kernels and PyTorch's operations, done again on the same memory at each replay."""

    pool = instantiate = nothing

    def __init__(self, keep_graph: bool = False) -> None:
        self._graph: streams.Graph | None = None

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global") -> None:
        streams.begin_capture(streams.current.stream)
        self._mode = _Capture().__enter__()

    def capture_end(self) -> None:
        self._mode.__exit__(None, None, None)
        self._graph = streams.end_capture(streams.current.stream)

    def replay(self) -> None:
        if self._graph is None:
            raise RuntimeError("the graph can't be replayed before it has been captured")
        with torch.no_grad():
            self._graph.launch()

    def reset(self) -> None:
        self._graph = None


@contextmanager
def graph(
    cuda_graph: CUDAGraph,
    pool: Any = None,
    stream: Stream | None = None,
    capture_error_mode: str = "global",
) -> Iterator[None]:
    with _using(stream or Stream()):
        cuda_graph.capture_begin()
        try:
            yield
        finally:
            cuda_graph.capture_end()


class _Device(nullcontext[None]):
    def __init__(self, device: Any) -> None:
        super().__init__()


def _for_program(answer: Callable[..., Any], otherwise: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that keeps the GPU from PyTorch, which would go on to call the driver."""

    def function(*args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1).f_globals
        is_told = is_program(caller) or str(caller.get("__name__")).startswith(_TOLD_OF_GPU)
        return (answer if is_told else otherwise)(*args, **kwargs)

    return function


def _autocast_on_cpu_too() -> None:
    enter, leave = torch.autocast.__enter__, torch.autocast.__exit__

    def __enter__(self: Any) -> Any:
        entered = enter(self)
        if self.device == "cuda":
            dtype = self.fast_dtype
            self._on_cpu = torch.autocast("cpu", dtype, self._enabled and dtype != torch.float32)
            enter(self._on_cpu)
        return entered

    def __exit__(self: Any, *error: Any) -> Any:
        if self.device == "cuda":
            leave(self._on_cpu, *error)
        return leave(self, *error)

    torch.autocast.__enter__, torch.autocast.__exit__ = __enter__, __exit__


# TorchDynamo's `variables.torch` makes the calls of the program that it traces.
_TOLD_OF_GPU = ("warploom", "torch.testing", "torch.cuda.amp", "torch._dynamo.variables.torch")
_IDLE = {
    torch.cuda: "synchronize set_device init _lazy_init _sleep empty_cache ipc_collect "
    "reset_peak_memory_stats reset_max_memory_allocated graph_pool_handle",
    torch.cuda.nvtx: "range_push range_pop range_start range_end mark",
    torch.cuda.profiler: "start stop",
    torch.accelerator: "synchronize set_device_index empty_cache",
}


def _version_attribute(name: str) -> str | None:
    """Give a build for the CPU a CUDA version, which PyTorch's own code must not see."""
    if name != "cuda":
        raise AttributeError(f"module 'torch.version' has no attribute {name!r}")
    major, rest = divmod(bindings.VERSION, 1000)
    return f"{major}.{rest // 10}" if is_program(sys._getframe(1).f_globals) else None


def install() -> None:
    """Replace what `torch.cuda` offers."""
    for module, names in _IDLE.items():
        # TorchDynamo tells the functions of these modules apart by their identity.
        vars(module).update({name: partial(nothing) for name in names.split()})
    vars(torch.cuda).update(
        is_available=_for_program(lambda: True, lambda: False),
        device_count=_for_program(lambda: 1, lambda: 0),
        current_device=lambda: 0,
        device=_Device,
        _exchange_device=lambda device: 0,
        _maybe_exchange_device=lambda device: 0,
        get_device_properties=lambda device=None: describe_device(),
        get_device_name=lambda device=None: describe_device().name,
        get_device_capability=lambda device=None: (
            describe_device().major,
            describe_device().minor,
        ),
        get_arch_list=lambda: [f"sm_{describe_device().major}{describe_device().minor}"],
        is_bf16_supported=lambda including_emulation=True: True,
        mem_get_info=lambda device=None: (MEMORY_BYTES, MEMORY_BYTES),
        memory_summary=lambda device=None, abbreviated=False: "The simulated GPU keeps no count.",
        # There is one generator, and it is the CPU's.
        manual_seed=lambda seed: torch.default_generator.manual_seed(seed),
        manual_seed_all=lambda seed: torch.default_generator.manual_seed(seed),
        default_generators=(torch.default_generator,),
        initial_seed=lambda: torch.initial_seed(),
        get_rng_state=lambda device=None: torch.get_rng_state(),
        set_rng_state=lambda state, device=None: torch.set_rng_state(state),
        get_rng_state_all=lambda: [torch.get_rng_state()],
        set_rng_state_all=lambda states: torch.set_rng_state(*states),
        Stream=Stream,
        ExternalStream=ExternalStream,
        get_stream_from_external=lambda data_ptr, device=None: ExternalStream(data_ptr),
        current_stream=current_stream,
        default_stream=lambda device=None: ExternalStream(0),
        set_stream=set_stream,
        stream=_using,
        Event=Event,
        CUDAGraph=CUDAGraph,
        graph=graph,
        is_current_stream_capturing=lambda: streams.capturing() is not None,
    )
    vars(torch.accelerator).update(
        is_available=_for_program(lambda: True, lambda: False),
        device_count=_for_program(lambda: 1, lambda: 0),
        current_accelerator=_for_program(
            lambda check_available=False: torch.device("cuda"), nothing
        ),
        current_device_index=lambda: 0,
        current_stream=lambda device=None: current_stream(),
        set_stream=lambda stream: set_stream(stream),
    )
    _autocast_on_cpu_too()
    if torch.version.cuda is None:
        del torch.version.cuda
        vars(torch.version)["__getattr__"] = _version_attribute
