"""Kernels that copy the rows of a matrix through rings."""

import numpy as np
from experimental.task_scheduling.support import (
    ROW,
    Sink,
    Source,
    Stages,
    Team,
    drain,
    launcher,
    looped,
)

from warploom import Int32
from warploom.experimental.task_scheduling import SignalingThreads

ROWS = 12
A = np.arange(1, ROWS * ROW + 1, dtype=np.int32).reshape(ROWS, ROW)
LEADER = SignalingThreads.CtaLeader


def run(device, body, warps, n=ROWS, **launch):
    """Return what a kernel adds to a matrix of zeros, and its PTX."""
    out = np.zeros_like(A)
    compiled = device.run(launcher(body, warps, **launch), A.copy(), out, Int32(n))
    return out, compiled.kernels[0].ptx


def rows(*numbers, times=1):
    """Return `A` with only some of its rows."""
    return A * np.isin(np.arange(ROWS), numbers)[:, None] * times


def produce(ring, source):
    ring.try_acquire()
    ring.acquire()
    if ring.pipeline_config.num_bytes:
        ring.copy()
    else:
        ring.write(value=source.read())
    ring.commit()


def consume(ring, sink):
    ring.try_wait()
    sink.write(value=drain(ring))


def copier(ring_config, produce=produce, consume=consume, **options):
    def body(a, out, n):
        ring = Stages("ring", ring_config(), a)
        team = Team().add(looped(n, produce, ring, Source(a)), name="load")
        team.add(looped(n, consume, ring, Sink(out)), name="store").run(**options)

    return body
