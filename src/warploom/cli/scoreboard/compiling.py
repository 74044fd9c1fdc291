"""Compiling the rows' kernels before any is timed, so that the timing has the machine to itself."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

import torch

from ...operators.dispatcher.workers import processor_count
from .row import Row

# A process takes as long to start as this many kernels take to compile.
_CALLS_FOR_A_PROCESS = 3
_GPU_BYTES_FOR_A_PROCESS = 4 << 30
_SETTINGS = {"WARPLOOM_COMPILE_WORKERS": "0", "TORCHINDUCTOR_COMPILE_THREADS": "1"}


@contextmanager
def without_background_work() -> Iterator[None]:
    """Have each call wait for its own kernel, so that the one checked is the one timed."""
    before = {name: os.environ[name] for name in _SETTINGS if name in os.environ}
    os.environ.update(_SETTINGS)
    try:
        yield
    finally:
        for name in _SETTINGS:
            del os.environ[name]
        os.environ.update(before)


def compile_in_parallel(rows: Sequence[Row], device: str, jobs: int | None = None) -> None:
    """Make each row's first calls in other processes, which fills our disk cache and Inductor's."""
    # A row of several calls has a compiled peer or a backward pass, and so takes longest.
    by_row = sorted((row.first_calls() for row in rows), key=len, reverse=True)
    calls = [call for own in by_row for call in own]
    if jobs is None:
        jobs = min(processor_count(), len(calls) // _CALLS_FOR_A_PROCESS)
        if jobs > 1:
            jobs = min(jobs, torch.cuda.mem_get_info()[0] // _GPU_BYTES_FOR_A_PROCESS)
    if jobs > 1:
        context = multiprocessing.get_context("spawn")
        with suppress(BrokenExecutor), ProcessPoolExecutor(jobs, context) as pool:
            list(pool.map(partial(_make, device=device), calls))


def _make(call: Callable[[str], object], device: str) -> None:
    torch.set_num_threads(1)
    with suppress(Exception):  # The row meets the error again when it is measured.
        call(device)
    torch.cuda.empty_cache()
