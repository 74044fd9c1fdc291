"""The GPU timer. Every figure is in microseconds.

`time_runs` reads the GPU's clock for all of these methods:

- `measure`, a mean, is that of `benchmark` and `tune`, and needs no PyTorch;
- `burst` and `sustained` are those of `warploom bench`;
- `fastest` gave the cost model's data, and ranks the autotuner's candidates.

The last three put a tiny kernel of PyTorch's after each call, and count its time. In a model
another kernel sits there, and without one our launches would overlap each other.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import cycle, islice, pairwise
from math import ceil
from statistics import median
from typing import Any, NamedTuple, TypeVar

from .. import runtime
from ..locations import Location, warn_at
from ..runtime import driver
from ..runtime.streams import torch_with_cuda

ROUNDS = 9
PAUSE_SECONDS = 0.02
LOAD_SECONDS = 1.0
MIN_GRAPH_CALLS = 8
# Far fewer than the launch queue holds, so that no call waits for the GPU.
HOST_CALLS = 100
ROUND_STEPS = 5
_HEAD_START_CYCLES, _HEAD_START_MICROSECONDS = 1_000_000, 500
_RANKING_ROUNDS = 3
_RANKING_GRAPH_MICROSECONDS = 1000
_REST_FACTOR = 3  # Of the time at work, so that the clocks are those of a burst.

Call = Callable[[], object]
T = TypeVar("T")
_warned: dict[Any, Any] = {}  # The lines that have been told, as `warnings` keeps them.


class Graph(NamedTuple):
    """A CUDA graph of a contender's calls."""

    graph: Any
    calls: int


def time_runs(work: Call, device: int, stream: int, count: int = 1) -> list[float]:
    """Do some work `count` times without a gap, and return how long each run kept the stream."""
    with driver.on_device(device), ExitStack() as resources:
        events = []
        for _ in range(count + 1):
            events.append(driver.call("cuEventCreate", 0))
            resources.callback(driver.call, "cuEventDestroy", events[-1])
        driver.call("cuEventRecord", events[0], stream)
        for event in events[1:]:
            work()
            driver.call("cuEventRecord", event, stream)
        driver.call("cuEventSynchronize", events[-1])
        return [driver.call("cuEventElapsedTime", *pair) * 1e3 for pair in pairwise(events)]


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
        # Nothing can be loaded during a capture, so a graph needs one call before it.
        repeat(max(warmup_iterations, 1) if use_cuda_graphs else warmup_iterations)
        timed: Call = partial(repeat, iterations)
        if use_cuda_graphs:
            timed = _captured(timed, stream, resources)
        return time_runs(timed, device, stream)[0] / iterations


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


def input_set_count(set_bytes: int, l2_bytes: int) -> int:
    """Return how many sets of operands it takes for each to have left L2 by its next turn."""
    return 1 + ceil(2 * l2_bytes / set_bytes)


def clear_l2() -> None:
    """Fill L2 with clean lines of no use. Rotation alone won't evict what outranks a hint."""
    import torch

    _ballast(torch.cuda.current_device()).max()


def release_memory() -> None:
    """Free what `clear_l2` keeps for its next call."""
    _ballast.cache_clear()


@cache
def _ballast(device: int) -> Any:
    import torch

    l2_bytes = runtime.device_properties(runtime.choose_device([device])).l2_bytes
    return torch.zeros(l2_bytes // 2, dtype=torch.float32, device=device)


@cache
def _separator(device: int) -> Call:
    """Return what launches the kernel between calls. A graph may hold its one number for good."""
    import torch

    separate: Call = partial(torch.zeros(1, device=device).add_, 1)
    separate()
    return separate


def capture(calls: Sequence[Call]) -> Graph:
    """Capture whole rotations of `calls`, one for each input set."""
    import torch

    rotations = ceil(MIN_GRAPH_CALLS / len(calls))
    separate = _separator(torch.cuda.current_device())
    for call in calls:  # Compiling and allocating must not happen under capture.
        call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in list(calls) * rotations:
            call()
            separate()
    graph.replay()  # The first replay uploads it.
    torch.cuda.synchronize()
    return Graph(graph, rotations * len(calls))


def once(graph: Graph) -> float:
    """Time one replay of a graph, from a cold L2."""
    import torch

    clear_l2()
    # The GPU idles until the host has queued the graph, so the host's time isn't counted.
    torch.cuda._sleep(_HEAD_START_CYCLES)
    return _replay(graph, 1)[0]


def burst(graphs: Sequence[Graph]) -> list[float]:
    """Time each graph after the GPU has been idle."""
    return _in_turn(graphs, once)


def sustained(graph: Graph, burst_time: float) -> float:
    """Time a graph at the end of a second of replaying it without a gap."""
    clear_l2()
    for _ in range(ceil(LOAD_SECONDS * 1e6 / (burst_time * graph.calls))):
        graph.graph.replay()
    return median(_replay(graph, ROUNDS))


def ranking_calls(microseconds: float) -> int:
    """Return how many calls of about this length a graph for `fastest` has."""
    return min(max(ceil(_RANKING_GRAPH_MICROSECONDS / max(microseconds, 1)), 2), 16)


def capture_warm(calls: Sequence[Call]) -> Graph:
    """Capture calls whose kernels are loaded. It neither synchronises nor hinders other threads."""
    import torch

    graph, separate = torch.cuda.CUDAGraph(), _separator(torch.cuda.current_device())
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            for call in calls:
                call()
                separate()
        finally:
            graph.capture_end()
    return Graph(graph, len(calls))


def fastest(graphs: Sequence[Graph], rounds: int = _RANKING_ROUNDS) -> list[float]:
    """Time many graphs quickly: the best of a few rounds, in which they take turns."""
    samples: list[list[float]] = [[] for _ in graphs]
    for _ in range(rounds):
        for graph, times in zip(graphs, samples):
            times.append(once(graph))
            rest = times[-1] * graph.calls * _REST_FACTOR - _HEAD_START_MICROSECONDS
            if rest > 0:
                time.sleep(rest * 1e-6)
    # The first replay uploads the graph, and a late host only ever adds time.
    return [min(times) for times in samples]


def host(calls: Sequence[Call]) -> list[float]:
    """Time the CPU launch overhead of each call."""
    import torch

    def one_round(call: Call) -> float:
        for _ in range(HOST_CALLS):  # The processor has been asleep.
            call()
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(HOST_CALLS):
            call()
        elapsed = time.perf_counter() - start
        torch.cuda.synchronize()
        return elapsed * 1e6 / HOST_CALLS

    return _in_turn(calls, one_round)


def wall_clock(steps: Sequence[Call]) -> list[float]:
    """Time whole steps, host and GPU together: a few in a row, from an idle GPU to an idle GPU."""
    import torch

    def one_round(step: Call) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(ROUND_STEPS):
            step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1e6 / ROUND_STEPS

    return _in_turn(steps, one_round)


def _in_turn(contenders: Sequence[T], one_round: Callable[[T], float]) -> list[float]:
    samples: list[list[float]] = [[] for _ in contenders]
    for _ in range(ROUNDS):
        for contender, times in zip(contenders, samples):
            time.sleep(PAUSE_SECONDS)
            times.append(one_round(contender))
    return [median(times) for times in samples]


def _replay(graph: Graph, count: int) -> list[float]:
    import torch

    device = torch.cuda.current_device()
    times = time_runs(graph.graph.replay, device, runtime.current_stream(device), count)
    return [microseconds / graph.calls for microseconds in times]
