"""Stand-ins for a GPU's graphs and events, with a clock that replays advance."""

from contextlib import contextmanager, nullcontext
from itertools import count
from types import SimpleNamespace

import torch

from warploom.testing import timing


class FakeClock:
    """A call is charged its cost, in microseconds, only when a graph replays it."""

    def __init__(self, monkeypatch):
        self.now = 0.0
        self.log = []
        self.graphs = []
        self.capturing = None
        self.events = {}  # Those that have not been destroyed, with their times.
        self._handles = count()
        for owner, attributes in {
            torch.cuda: {
                "current_device": lambda: 0,
                "synchronize": lambda: None,
                "_sleep": lambda cycles: None,
                "CUDAGraph": self._new_graph,
                "graph": self._capture,
                "Stream": lambda: None,
                "stream": nullcontext,
                "device": nullcontext,
            },
            timing: {
                "driver": SimpleNamespace(call=self._driver_call, on_device=nullcontext),
                "time": SimpleNamespace(sleep=self.log.append, perf_counter=count().__next__),
                "clear_l2": lambda: self.log.append("cold"),
                "_separator": lambda device: self._separate,
            },
        }.items():
            for name, value in attributes.items():
                monkeypatch.setattr(owner, name, value)

    def called(self, name, cost, **notes):
        if self.capturing is not None:
            self.capturing.append(SimpleNamespace(name=name, cost=cost, is_apart=False, **notes))

    def _separate(self):
        self.capturing[-1].is_apart = True

    def _new_graph(self):
        calls = []

        def replay():
            self.log.append(calls[0].name)
            self.now += sum(call.cost for call in calls)

        self.graphs.append(calls)
        return SimpleNamespace(
            replay=replay,
            capture_begin=lambda capture_error_mode=None: setattr(self, "capturing", calls),
            capture_end=lambda: setattr(self, "capturing", None),
        )

    @contextmanager
    def _capture(self, graph):
        graph.capture_begin()
        yield
        graph.capture_end()

    def _driver_call(self, function, *arguments):
        match function, *arguments:
            case "cuEventCreate", 0:
                self.events[handle := next(self._handles)] = None
                return handle
            case "cuEventRecord", event, _:
                self.events[event] = self.now
            case "cuEventElapsedTime", start, end:
                return (self.events[end] - self.events[start]) / 1e3
            case "cuEventDestroy", event:
                del self.events[event]
            case _:
                assert function in ("cuEventSynchronize", "cuCtxSynchronize")
