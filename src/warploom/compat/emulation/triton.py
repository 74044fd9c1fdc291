"""Triton, whose own interpreter runs its kernels on the CPU, and whose timers ask the driver."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import ModuleType

from . import streams


def _bench(
    fn: Callable[[], object],
    *_: object,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
    **__: object,
) -> float | list[float]:
    start, end = streams.Event(), streams.Event()
    start.record(None)
    fn()
    end.record(None)
    milliseconds = start.milliseconds_until(end)
    if quantiles is not None and len(quantiles) > 1:
        return [milliseconds] * len(quantiles)
    return [milliseconds] if quantiles is None and return_mode == "all" else milliseconds


def serve_testing(module: ModuleType) -> None:
    """Have the timers of `triton.testing` make one run."""
    vars(module).update(do_bench=_bench, do_bench_cudagraph=_bench)


def serve_autotuner(module: ModuleType) -> None:
    """Have `triton.autotune` find its configs equally fast, unrun, and so take the first."""
    module.Autotuner._bench = lambda *_, **__: [0.0] * 3
