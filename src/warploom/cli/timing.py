"""How the scoreboard times contenders. Every figure is in microseconds for one call."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from math import ceil
from statistics import median
from typing import Any, NamedTuple

import torch

from .. import runtime

ROUNDS = 9
PAUSE_SECONDS = 0.02
LOAD_SECONDS = 1.0
MIN_GRAPH_CALLS = 8
# Far fewer than the launch queue holds, so that no call waits for the GPU.
HOST_CALLS = 100
_HEAD_START_CYCLES = 1_000_000

Call = Callable[[], object]


class Graph(NamedTuple):
    """A CUDA graph of a contender's calls."""

    graph: Any
    calls: int


def input_set_count(set_bytes: int, l2_bytes: int) -> int:
    """Return how many sets of operands it takes for each to have left L2 by its next turn."""
    return 1 + ceil(2 * l2_bytes / set_bytes)


def clear_l2() -> None:
    """Fill L2 with clean lines of no use. Rotation alone won't evict what outranks a hint."""
    _ballast(torch.cuda.current_device()).max()


@cache
def _ballast(device: int) -> Any:
    l2_bytes = runtime.device_properties(runtime.choose_place([device])).l2_bytes
    return torch.zeros(l2_bytes // 2, dtype=torch.float32, device=device)


def capture(calls: Sequence[Call]) -> Graph:
    """Capture whole rotations of `calls`, one for each input set."""
    rotations = ceil(MIN_GRAPH_CALLS / len(calls))
    for call in calls:  # Compiling and allocating must not happen under capture.
        call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in list(calls) * rotations:
            call()
    graph.replay()  # The first replay uploads it.
    torch.cuda.synchronize()
    return Graph(graph, rotations * len(calls))


def once(graph: Graph) -> float:
    """Time one replay of a graph, from a cold L2."""
    clear_l2()
    # The GPU idles until the host has queued the graph, so the host's time isn't counted.
    torch.cuda._sleep(_HEAD_START_CYCLES)
    return _replay(graph, 1)[0]


def burst(graphs: Sequence[Graph]) -> list[float]:
    """Time each graph on a rested GPU."""
    return _in_turn(graphs, once)


def sustained(graph: Graph, burst_time: float) -> float:
    """Time a graph at the end of a second of replaying it without a gap."""
    clear_l2()
    for _ in range(ceil(LOAD_SECONDS * 1e6 / (burst_time * graph.calls))):
        graph.graph.replay()
    return median(_replay(graph, ROUNDS))


def host(calls: Sequence[Call]) -> list[float]:
    """Time how long each call keeps the host."""

    def measure(call: Call) -> float:
        for _ in range(HOST_CALLS):  # The processor has been asleep.
            call()
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(HOST_CALLS):
            call()
        elapsed = time.perf_counter() - start
        torch.cuda.synchronize()
        return elapsed * 1e6 / HOST_CALLS

    return _in_turn(calls, measure)


def _in_turn(contenders: Sequence[Any], measure: Callable[[Any], float]) -> list[float]:
    samples: list[list[float]] = [[] for _ in contenders]
    for _ in range(ROUNDS):
        for contender, times in zip(contenders, samples):
            time.sleep(PAUSE_SECONDS)
            times.append(measure(contender))
    return [median(times) for times in samples]


def _replay(graph: Graph, count: int) -> list[float]:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
    events[0].record()
    for event in events[1:]:
        graph.graph.replay()
        event.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) * 1e3 / graph.calls for start, end in pairwise(events)]
