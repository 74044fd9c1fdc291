"""Streams, events and graphs. Work is done as it is submitted, unless a graph captures it."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable

from ...testing.timing import warn_of_simulated_time

Work = Callable[[], object]

# The driver gives 1 and 2 a meaning of their own.
new_handle = itertools.count(0x1000, 0x10).__next__


class _Thread(threading.local):
    stream = 0  # PyTorch's current stream, which launches that name none go to.


current = _Thread()


class Graph:
    """Work that has been captured."""

    def __init__(self) -> None:
        self.work: list[Work] = []

    def launch(self, stream: int | None = None) -> None:
        for work in self.work:
            submit(stream, work)


_capturing: dict[int, Graph] = {}


def capturing(stream: int | None = None) -> Graph | None:
    """Return the graph that a stream's work is going into, if there is one."""
    return _capturing.get(current.stream if stream is None else stream)


def begin_capture(stream: int) -> Graph:
    if stream == 0 or stream in _capturing:
        raise RuntimeError("a capture can't begin on the default stream, or during another")
    graph = _capturing[stream] = Graph()
    return graph


def end_capture(stream: int) -> Graph:
    graph = _capturing.get(stream)
    if graph is None:
        raise RuntimeError("the stream is not being captured")
    for joined in [other for other, own in _capturing.items() if own is graph]:
        del _capturing[joined]
    return graph


def submit(stream: int | None, work: Work) -> None:
    """Do some work, or capture it. A stream of None is the current one."""
    graph = capturing(stream)
    if graph is None:
        work()
    else:
        graph.work.append(work)


def nothing(*_: object, **__: object) -> None:
    """Work is done when it is submitted, so there is nothing to wait for, and no state to set."""


class Event:
    """A point in a stream."""

    def __init__(self) -> None:
        self._seconds: float | None = None
        self._graph: Graph | None = None

    def record(self, stream: int | None) -> None:
        self._graph = capturing(stream)
        submit(stream, self._happen)

    def _happen(self) -> None:
        self._seconds = time.perf_counter()

    def hold_up(self, stream: int) -> None:
        """A stream that waits for an event of a capture joins that capture."""
        if self._graph and self._graph in _capturing.values():
            _capturing[stream] = self._graph

    def milliseconds_until(self, end: Event) -> float:
        if self._seconds is None or end._seconds is None:
            raise RuntimeError("both events must be recorded before the time between them is read")
        warn_of_simulated_time()
        return (end._seconds - self._seconds) * 1e3
