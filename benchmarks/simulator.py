"""Times the simulator on a GEMM and a vector add, and on ten times as much of each.

Run it as `python benchmarks/simulator.py`. Each figure comes from a process of its own, after
tracing, on one thread.
"""

import multiprocessing
import os
import resource
import sys
import time

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import ml_dtypes
import numpy as np

import warploom
from warploom import cute

THREADS = 256


@cute.kernel
def add_kernel(a, b, out):
    index = cute.arch.block_idx()[0] * THREADS + cute.arch.thread_idx()[0]
    if index < cute.size(out):
        out[index] = a[index] + b[index]


@cute.jit
def add(a, b, out):
    add_kernel(a, b, out).launch(grid=cute.ceil_div(cute.size(out), THREADS), block=THREADS)


def vector_add(scale):
    """Return a function that does the work, and one that tells whether its result is right."""
    a, b = np.random.default_rng(0).random((2, scale * 1_000_000), np.float32)
    out = np.zeros_like(a)
    compiled = cute.compile(add, a, b, out)
    return lambda: compiled(a, b, out), lambda: np.array_equal(out, a + b)


def gemm(scale):
    """The same for a product with `scale` times 512 rows."""
    random = np.random.default_rng(0)
    a, b = (
        random.integers(-1, 2, (rows, 512)).astype(ml_dtypes.bfloat16)
        for rows in (scale * 512, 512)
    )
    out = warploom.matmul(a, b)  # The first call traces.
    out[...] = 0
    return (
        lambda: warploom.matmul(a, b, out),
        lambda: np.array_equal(out, a.astype(np.float32) @ b.astype(np.float32)),
    )


def measure(problem, arch, scale, check):
    """Return the seconds that passed, the seconds of CPU, and the process's peak megabytes."""
    with warploom.simulate(arch, check=check, progress=False):
        run, is_right = problem(scale)
        wall, cpu = time.perf_counter(), time.process_time()
        run()
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert is_right(), "the result is wrong"
    return wall, cpu, peak / (2**20 if sys.platform == "darwin" else 2**10)


def main():
    print(f"{'':28}{'checks':>7}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}")
    for problem, arch, title in (
        (gemm, "sm_90a", "matmul {rows} x 512 x 512"),
        (gemm, "sm_100a", "sm_100a, {rows} x 512 x 512"),
        (vector_add, "sm_90a", "add {count:,}"),
    ):
        for scale, check in ((1, True), (1, False), (10, True)):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                wall, cpu, peak = pool.apply(measure, (problem, arch, scale, check))
            name = title.format(rows=scale * 512, count=scale * 1_000_000)
            print(f"{name:28}{'on' if check else 'off':>7}{wall:8.2f}{cpu:8.2f}{peak:9.0f}")


if __name__ == "__main__":
    main()
