"""How long a kernel takes."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import cycle, islice
from typing import Any

from .. import runtime
from ..cute.runtime import Tensor
from ..errors import Location, warn_at
from ..runtime import driver
from ..runtime.streams import torch_with_cuda

Call = Callable[[], object]
_L2_MULTIPLE = 3  # The workspaces together are this many times the size of the cache.
_warned: dict[Any, Any] = {}  # The lines that have been told, as `warnings` keeps them.


class JitArguments:
    """The arguments of one call."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs
        self.references: list[Any] = []

    def add_to_scope(self, references: Any) -> None:
        """Keep alive some objects whose memory the arguments refer to by its address."""
        self.references.append(references)

    def __iter__(self) -> Iterator[Any]:
        return iter((*self.args, *self.kwargs.values()))


def benchmark(
    callable: Callable[..., Any],
    *,
    warmup_iterations: int = 10,
    iterations: int = 100,
    stream: Any = None,
    kernel_arguments: JitArguments | None = None,
    workspace_generator: Callable[[], JitArguments] | None = None,
    workspace_count: int = 1,
    use_cuda_graphs: bool = False,
    use_cupti: bool = False,
    nvtx_tag: str | None = None,
) -> float:
    """Return the mean time of a call on the GPU, in microseconds.

    The arguments are `kernel_arguments`, or else `workspace_count` sets from `workspace_generator`
    in turn, so that none is in the cache. `stream` is the one that the calls launch on, by default
    the one among their arguments or else the current one. `use_cuda_graphs` leaves out the host's
    time. `use_cupti` and `nvtx_tag` are only hints: the time is always that between two events.

    On the simulator there is one call, and a warning that its time means nothing.
    """
    if iterations < 1 or warmup_iterations < 0 or workspace_count < 1:
        raise ValueError("a benchmark needs at least one iteration and one workspace")
    if kernel_arguments is not None and workspace_generator is not None:
        raise ValueError("give `kernel_arguments` or `workspace_generator`, but not both")
    if workspace_generator is None and workspace_count > 1:
        raise ValueError(f"{workspace_count} workspaces need a `workspace_generator`")
    generate = workspace_generator or (lambda: kernel_arguments or JitArguments())
    first = _checked(generate())
    device = device_of(first)
    workspaces = [first]
    if device is not None:
        workspaces += [_checked(generate()) for _ in range(workspace_count - 1)]
    calls = [partial(callable, *given.args, **given.kwargs) for given in workspaces]
    handle = stream_of(first, stream)
    return measure(calls, device, handle, warmup_iterations, iterations, use_cuda_graphs)


def get_workspace_count(one_workspace_bytes: int, warmup_iterations: int, iterations: int) -> int:
    """Return how many sets of arguments it takes for each call to find none of its own in L2."""
    cache_bytes = runtime.device_properties(runtime.choose_place(())).l2_bytes
    enough = _L2_MULTIPLE * cache_bytes // max(one_workspace_bytes, 1) + 1
    return max(min(enough, warmup_iterations + iterations), 1)


def _checked(arguments: object) -> JitArguments:
    if not isinstance(arguments, JitArguments):
        raise TypeError(f"the arguments must be a JitArguments, not {type(arguments).__name__}")
    return arguments


def device_of(arguments: JitArguments) -> int | None:
    """Return the GPU that a call with some arguments runs on, or None for the simulator."""
    views = [
        x.view if isinstance(x, Tensor) else runtime.describe(x)
        for x in arguments
        if isinstance(x, Tensor) or runtime.is_array(x)
    ]
    gpus = [view.device for view in views if view.device is not None]
    return runtime.choose_place(gpus[:1] or [view.device for view in views]).device


def stream_of(arguments: JitArguments, stream: Any) -> int | None:
    """Return the stream to time a call on, or None for the current one."""
    passed = [runtime.stream_handle(x) for x in arguments if runtime.is_stream(x)]
    if stream is None:
        return passed[0] if passed else None
    handle = runtime.stream_handle(stream)
    if passed and handle not in passed:
        raise ValueError("`stream` is not the stream among the arguments, so it would time nothing")
    return handle


def measure(
    calls: Sequence[Call],
    device: int | None,
    stream: int | None,
    warmup_iterations: int,
    iterations: int,
    use_cuda_graphs: bool = False,
) -> float:
    """Make the calls in turn, and return the mean microseconds of those after the warm-up."""
    if device is None:
        warn_of_simulated_time()
        start = time.perf_counter()
        calls[0]()
        return (time.perf_counter() - start) * 1e6
    stream = runtime.current_stream(device) if stream is None else stream
    turns = cycle(calls)

    def repeat(count: int) -> None:
        for call in islice(turns, count):
            call()

    with driver.on_device(device), _as_current(stream, device), ExitStack() as resources:
        driver.call("cuCtxSynchronize")  # The workspaces may have been filled on another stream.
        repeat(max(warmup_iterations, use_cuda_graphs))  # Nothing can be loaded during a capture.
        timed: Call = partial(repeat, iterations)
        if use_cuda_graphs:
            timed = _captured(timed, stream, resources)
        return _time(timed, stream, resources) * 1e3 / iterations


def warn_of_simulated_time() -> None:
    """Say that a time was taken on the simulator."""
    text = "this ran once, on the simulator, so its time means nothing"
    warn_at(Location.of_caller(), text, registry=_warned)


@contextmanager
def _as_current(stream: int, device: int) -> Iterator[None]:
    """Launches that name no stream, and PyTorch's own, go to PyTorch's current one."""
    torch = torch_with_cuda()
    if torch is None or stream == runtime.current_stream(device):
        yield
        return
    own = torch.cuda.ExternalStream(stream, device) if stream else torch.cuda.default_stream(device)
    with torch.cuda.stream(own):
        yield


def _captured(work: Call, stream: int, resources: ExitStack) -> Call:
    if stream == 0:
        raise ValueError("a CUDA graph can't be captured on the default stream; pass another")
    mode = driver.load().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    driver.call("cuStreamBeginCapture", stream, mode)
    try:
        work()
    finally:
        graph = driver.call("cuStreamEndCapture", stream)
        resources.callback(driver.call, "cuGraphDestroy", graph)
    if not driver.call("cuGraphGetNodes", graph)[1]:
        raise ValueError("the calls launched nothing on `stream`, so there is nothing to time")
    executable = driver.call("cuGraphInstantiate", graph, 0)
    resources.callback(driver.call, "cuGraphExecDestroy", executable)
    driver.call("cuGraphUpload", executable, stream)
    return partial(driver.call, "cuGraphLaunch", executable, stream)


def _time(work: Call, stream: int, resources: ExitStack) -> float:
    start, end = events = [driver.call("cuEventCreate", 0) for _ in range(2)]
    for event in events:
        resources.callback(driver.call, "cuEventDestroy", event)
    driver.call("cuEventRecord", start, stream)
    work()
    driver.call("cuEventRecord", end, stream)
    driver.call("cuEventSynchronize", end)
    return float(driver.call("cuEventElapsedTime", start, end))
