"""Processes that compile, so that neither tracing nor NVRTC holds the caller's GIL.

They make no CUDA call, start when there is work, and end when there is none or the caller has.
"""

from __future__ import annotations

import atexit
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO, Any, TypeAlias

_IDLE_SECONDS = 5
_MAX_DEFAULT_WORKERS = 4
_SERVE = f"from {__name__} import serve; serve()"

_Job: TypeAlias = tuple[Future[Any], Callable[..., Any], tuple[Any, ...]]


def processor_count() -> int:
    """Return how many processors this process may use."""
    has_affinity = hasattr(os, "sched_getaffinity")
    return len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1


def background_worker_count() -> int:
    """Return `WARPLOOM_COMPILE_WORKERS`, or else a share of the processors. 0 allows none."""
    text = os.environ.get("WARPLOOM_COMPILE_WORKERS", "").strip()
    if not text:
        return max(min(processor_count() // 4, _MAX_DEFAULT_WORKERS), 1)
    if not text.isdecimal():
        raise ValueError(f"WARPLOOM_COMPILE_WORKERS must be a whole number, not {text!r}")
    return int(text)


class Workers:
    """Runs functions in other processes, in the order given.

    Unlike `multiprocessing`, it neither forks a process that has CUDA nor imports the user's main
    module again, and exiting does not wait for it.
    """

    def __init__(self) -> None:
        self._start_afresh()
        atexit.register(self._kill)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._leave_to_parent)

    def _start_afresh(self) -> None:
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._processes: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.Lock()
        self._threads = self._unfinished = 0

    def submit(self, limit: int, function: Callable[..., Any], *args: Any) -> Future[Any]:
        """Queue a call, and start another process for it if fewer than `limit` are running."""
        future: Future[Any] = Future()
        with self._lock:
            self._jobs.put((future, function, args))
            self._unfinished += 1
            if self._threads < min(limit, self._unfinished):
                self._threads += 1
                threading.Thread(target=self._feed, name="warploom compiler", daemon=True).start()
        return future

    def _feed(self) -> None:
        process = None
        while job := self._next_job():
            future, function, args = job
            if future.set_running_or_notify_cancel():
                try:
                    process = process or self._spawn()
                    future.set_result(_ask(process, function, args))
                except Exception as error:
                    future.set_exception(error)
                    self._end(process)
                    process = None
            with self._lock:
                self._unfinished -= 1
        self._end(process)

    def _next_job(self) -> _Job | None:
        while True:
            with suppress(Empty):
                return self._jobs.get(timeout=_IDLE_SECONDS)
            with self._lock:
                if self._jobs.empty():
                    self._threads -= 1
                    return None

    def _spawn(self) -> subprocess.Popen[bytes]:
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        # NumPy's BLAS would start a thread for each processor, and nothing here needs one.
        settings = {"PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": "", "OPENBLAS_NUM_THREADS": "1"}
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | settings,
            start_new_session=True,  # Ctrl-C is for the caller alone.
        )
        self._processes.add(process)
        return process

    def _end(self, process: subprocess.Popen[bytes] | None) -> None:
        if process is not None:
            self._processes.discard(process)
            with suppress(OSError), process:
                process.kill()

    def _kill(self) -> None:
        with self._lock:
            while not self._jobs.empty():
                with suppress(Empty):
                    self._jobs.get_nowait()[0].cancel()
        for process in list(self._processes):
            process.kill()

    def _leave_to_parent(self) -> None:
        """A worker ends when its input is closed, so a forked child must not hold that open."""
        with open(os.devnull, "wb") as nothing:
            for process in self._processes:
                os.dup2(nothing.fileno(), _pipes(process)[0].fileno())
        self._inherited = self._processes  # Their files may be locked, so they are never closed.
        self._start_afresh()


def _pipes(process: subprocess.Popen[bytes]) -> tuple[IO[bytes], IO[bytes]]:
    assert process.stdin is not None and process.stdout is not None
    return process.stdin, process.stdout


def _ask(process: subprocess.Popen[bytes], function: Callable[..., Any], args: Any) -> Any:
    requests, answers = _pipes(process)
    pickle.dump(pickle.dumps((function, args)), requests)
    requests.flush()
    return pickle.load(answers)


def serve() -> None:
    """Answer the calls that come on standard input. Any error ends the process."""
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    requests: SimpleQueue[bytes] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)  # The caller has gone, so even a call in progress is dropped.

    threading.Thread(target=listen, daemon=True).start()
    if hasattr(os, "nice"):
        os.nice(5)
    try:
        while True:
            function, args = pickle.loads(requests.get())
            pickle.dump(function(*args), answers)
            answers.flush()
    finally:
        os._exit(1)


workers = Workers()
