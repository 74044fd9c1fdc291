"""Times configs of the Hopper GEMM on random shapes, for `fit.py`. It needs a Hopper GPU.

    python benchmarks/sweep.py timings.json

Each shape is timed with the configs that the cost model likes best, and with some others. The
configs are shared among processes, which compile side by side and take turns on the GPU.
"""

import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple
from functools import partial
from itertools import product
from math import ceil
from pathlib import Path
from random import Random
from threading import BrokenBarrierError
from typing import NamedTuple

import torch
import typer

from warploom import BFloat16, Float8E4M3FN, cute, runtime
from warploom.cli import scoreboard
from warploom.cute.runtime import from_dlpack
from warploom.kernels.gemm.problem import GemmKind, GemmProblem, TensorKind
from warploom.kernels.gemm.sm90 import SM90, Sm90Config, Sm90Gemm
from warploom.kernels.gemm.sm90.heuristic import Ranking
from warploom.testing import timing

FILE_VERSION = 1
POOL_ELEMENTS = 1 << 29  # Two of the largest operands.


def _grid(heights, widths, clusters, split_k=(1,), **form):
    every = product(heights, widths, clusters, split_k)
    return [Sm90Config(m, n, *cluster, split_k=s, **form) for m, n, cluster, s in every]


_ALONE, _PAIRS = [(1, 1)], [(2, 1), (1, 2)]
_NARROW = [8, 16, 24, 32, 48, 64]
_IN_TURN, _SWAPPED = {"ping_pong": True}, {"swap_ab": True}
#: All that is tried. `CONFIGS` is the part of it that `fit.py` finds worth compiling.
SPACE = (
    *_grid([256], range(96, 209, 16), [(1, 2), (2, 2), (1, 4)]),
    *_grid([256], [128], [(1, 1), (2, 1)]),
    *_grid([192], range(96, 193, 16), [*_PAIRS, (2, 2)]),
    *_grid([128], range(64, 257, 8), [(2, 1), (2, 2), (4, 1)]),
    *_grid([128], range(32, 257, 16), [*_ALONE, (1, 2), (1, 4), (2, 4)]),
    *_grid([128], range(128, 209, 16), [*_ALONE, (2, 1)], **_IN_TURN),
    *_grid(
        [64],
        [16, 32, 40, 56, *range(48, 161, 16), 192],
        [*_ALONE, *_PAIRS, (2, 2), (4, 1), (1, 4)],
        **_IN_TURN,
    ),
    *_grid([16, 32], [16, 32, 48, 56, 64, 80, 96, 112], _ALONE, **_IN_TURN),
    *_grid([128], [64, 128, 256], [*_ALONE, *_PAIRS], [2, 3, 4, 6, 8]),
    *_grid([128], [128], [(2, 2)], [2, 3, 5, 7, 15]),
    *_grid([64], [64, 128], [*_ALONE, (2, 1)], [2, 3, 4, 6, 8, 16], **_IN_TURN),
    *_grid([16, 32], [64, 128], _ALONE, [2, 4, 8], **_IN_TURN),
    *_grid([256], range(80, 209, 16), [*_ALONE, *_PAIRS], **_SWAPPED),
    *_grid([192], range(80, 193, 16), [(2, 1)], **_SWAPPED),
    *_grid([128], range(72, 257, 8), [(2, 1), (4, 1)], **_SWAPPED),
    *_grid([128], [*_NARROW, *range(80, 225, 16)], [*_ALONE, (2, 2)], **_SWAPPED),
    *_grid(
        [64], [*_NARROW, *range(80, 257, 16)], [*_ALONE, (2, 1), (4, 1)], **_IN_TURN, **_SWAPPED
    ),
    *_grid([32], _NARROW[:3], _ALONE, **_IN_TURN, **_SWAPPED),
    *_grid([64], _NARROW, _ALONE, [2, 4, 8], **_IN_TURN, **_SWAPPED),
    *_grid([128], [8, 16, 32, 48], _ALONE, [2, 4], **_SWAPPED),
    *_grid([128], [80, 96, 144, 160, 176, 208], [(2, 1)], [2, 3, 4, 6], **_SWAPPED),
)


class Shape(NamedTuple):
    m: int
    n: int
    k: int
    is_fp8: bool = False

    @property
    def problem(self):
        inputs = TensorKind.aligned(Float8E4M3FN if self.is_fp8 else BFloat16, "k")
        tensors = inputs, inputs, TensorKind.aligned(BFloat16, "n")
        kind = GemmKind(*[tensor._replace(fits_tma=True) for tensor in tensors])
        return GemmProblem(kind, self.m, self.n, self.k)


_ROWS = [row for name in ("large", "awkward", "decode", "fp8") for row in scoreboard.CLASSES[name]]
NAMED = list(dict.fromkeys(Shape(x.m, x.n, x.k, isinstance(x, scoreboard.Scaled)) for x in _ROWS))


def random_shapes(count, seed):
    """About half have any multiples of 8, and the rest are like the layers of a model."""
    draw = Random(seed)

    def size(step, low=6, high=14):
        return step * max(round(2 ** draw.uniform(low, high) / step), 1)

    kinds = [
        *[lambda: Shape(size(8), size(8), size(8))] * 5,
        lambda: Shape(size(128, 8), size(128, 8), size(128, 8)),
        lambda: Shape(size(128, 7, 11), size(128, 7, 11), size(128, 11, 15)),
        lambda: Shape(size(128, 11, 13.5), size(128, 11), size(128, 10, 13.5)),
        lambda: Shape(size(1, 0, 6), size(256, 11, 15), size(256, 10.5, 14)),
        lambda: Shape(size(8, 5, 9), size(256, 11, 15), size(256, 10.5, 14)),
        lambda: Shape(size(16, 4, 13), size(128, 10), size(128, 10), is_fp8=True),
    ]
    return [kinds[index % len(kinds)]() for index in range(count)]


class Bench:
    """One process's kernels and memory. The peer is the config None."""

    def __init__(self):
        values = torch.randn(POOL_ELEMENTS, device="cuda", dtype=torch.bfloat16)
        self._operands = {False: values, True: values.to(torch.float8_e4m3fn)}
        self._results = torch.empty_like(values)
        self._workspace = from_dlpack(values.new_empty(128 << 20), 16)
        self._one = torch.ones((), device="cuda")
        self._device = runtime.device_properties(runtime.choose_device([0]))
        self._kernels = {}

    def tensors(self, shape):
        """Return the A, B and C of each call of a graph. No two calls share memory if it lasts."""
        m, n, k, is_fp8 = shape
        estimate = 3 + max(m * n * k / 4e8, (m + n) * k / 2e6)
        count = timing.ranking_calls(estimate)

        def carve(pool, call, size):
            step = ceil(size / 512) * 512 + 512
            return pool[call % max(len(pool) // step, 1) * step :]

        sets = []
        for call in range(count):
            pool = carve(self._operands[is_fp8], call, (m + n) * k)
            a, b = pool[: m * k], pool[ceil(m * k / 512) * 512 :][: n * k]
            c = carve(self._results, call, m * n)[: m * n]
            sets.append((a.view(m, k), b.view(n, k), c.view(m, n)))
        return sets

    def kernel(self, config, is_fp8):
        """Return a config's compiled function, which is checked once, and its clusters."""
        if (config, is_fp8) not in self._kernels:
            a, b, c = self.tensors(Shape(1000, 520, 4112, is_fp8))[0]
            arguments = (
                *map(_matrix, (a, b, c.zero_())),
                self._device.max_active_clusters(config.cluster_size),
            )
            compiled = cute.compile(Sm90Gemm(config), *arguments, workspace=self._workspace)
            compiled(*arguments, workspace=self._workspace)
            expected = a.float() @ b.float().T
            if not (c - expected).norm() < 3e-3 * expected.norm():
                raise AssertionError(f"{config} computes a wrong product")
            self._kernels[config, is_fp8] = compiled, arguments[-1]
        return self._kernels[config, is_fp8]

    def graphs(self, shape, configs):
        """Return a graph for each config."""
        sets, graphs = self.tensors(shape), []
        matrices = [list(map(_matrix, each)) for each in sets]
        for config in configs:
            if config is None:
                self._peer(*sets[0])
                calls = [partial(self._peer, *tensors) for tensors in sets]
            else:
                compiled, clusters = self.kernel(config, shape.is_fp8)
                calls = [
                    partial(compiled, *x, clusters, workspace=self._workspace) for x in matrices
                ]
            graphs.append(timing.capture_warm(calls))
        return graphs

    def _peer(self, a, b, c):
        if a.dtype == c.dtype:
            torch.mm(a, b.T, out=c)
        else:
            torch._scaled_mm(a, b.T, self._one, self._one, out_dtype=c.dtype, out=c)


def _matrix(tensor):
    matrix = from_dlpack(tensor, 16).mark_compact_shape_dynamic(0, stride_order=(0, 1))
    return matrix.mark_compact_shape_dynamic(
        1, stride_order=(0, 1), divisibility=16 // tensor.itemsize
    )


def _work(plan, ready, turn):
    """Time one process's share of each shape's configs."""
    try:
        bench, times = Bench(), {}
        for shape, configs in plan.items():
            for config in filter(None, configs):
                bench.kernel(config, shape.is_fp8)
        for shape, configs in plan.items():
            graphs = bench.graphs(shape, configs)
            torch.cuda.synchronize()
            ready.wait()
            with turn:
                best = timing.fastest(graphs)
            ready.wait()
            times |= {(shape, x): microseconds for x, microseconds in zip(configs, best)}
        return times
    except BaseException:
        ready.abort()
        raise


def time_all(plan):
    """Return the microseconds of each (shape, config), given a list of configs for each shape."""
    count, spawning = len(os.sched_getaffinity(0)), multiprocessing.get_context("spawn")
    every = dict.fromkeys(config for configs in plan.values() for config in configs)
    owner = {config: index % count for index, config in enumerate(every)}
    with spawning.Manager() as manager, ProcessPoolExecutor(count, spawning) as pool:
        shared = manager.Barrier(count), manager.Lock()
        shares = [
            {shape: [x for x in configs if owner[x] == index] for shape, configs in plan.items()}
            for index in range(count)
        ]
        futures = [pool.submit(_work, share, *shared) for share in shares]
    for error in filter(None, (future.exception() for future in futures)):
        if not isinstance(error, BrokenBarrierError):
            raise error
    return {key: value for future in futures for key, value in future.result().items()}


def candidates(shape, device, draw, liked, others):
    """Return the peer, the configs that the model likes best, and a sample of the next ones."""
    ranked = list(Ranking(shape.problem, device, SPACE).best_first(shape.m))
    shipped = list(SM90.rank(shape.problem, device))[:3]
    sample = draw.sample(ranked[liked : 6 * liked], others)
    return list(dict.fromkeys([None, *shipped, *ranked[:liked], *sample]))


def main(path: Path, shapes: int = 297, seed: int = 2, liked: int = 44, others: int = 16):
    """Write the timings to PATH. The scoreboard's random shapes are not among these."""
    device, draw = runtime.device_properties(runtime.choose_device([0])), Random(seed)
    every = [*NAMED, *random_shapes(shapes, seed)]
    plan = {shape: candidates(shape, device, draw, liked, others) for shape in every}
    times = time_all(plan)
    record = {
        "version": FILE_VERSION,
        "device": device.name,
        "resident": {size: device.max_active_clusters(size) for size in (1, 2, 4, 8)},
        "timings": [(shape, x and astuple(x), time) for (shape, x), time in times.items()],
    }
    path.write_text(json.dumps(record))


if __name__ == "__main__":
    typer.run(main)
