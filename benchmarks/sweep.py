"""Times configs of the Hopper GEMM on random shapes, for `fit.py`. It needs a Hopper GPU.

    python benchmarks/sweep.py timings.json

Each shape is timed with the configs that the cost model likes best, and with some others. The
kernels are shared among processes, which compile side by side and take turns on the GPU.
"""

import json
import multiprocessing
import os
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple, replace
from functools import partial
from itertools import product
from math import ceil, prod
from pathlib import Path
from random import Random
from threading import BrokenBarrierError
from typing import NamedTuple

import torch
import typer

from warploom import BFloat16, Constexpr, Float8E4M3FN, Int32, cute, runtime
from warploom.cute.runtime import from_dlpack
from warploom.kernels.common.scales import PER_TENSOR, Scale
from warploom.kernels.gemm.problem import GemmKind, GemmProblem, TensorKind
from warploom.kernels.gemm.sm90 import SM90, Sm90Config, Sm90Gemm
from warploom.kernels.gemm.sm90.configs import CONFIGS
from warploom.kernels.gemm.sm90.heuristic import Ranking
from warploom.testing import timing

FILE_VERSION = 2
POOL_ELEMENTS = 1 << 29  # Two of the largest operands.
GRAPH_MICROSECONDS = 200
LONG_GEMM = 1e11  # Multiplications. Such a shape is timed with fewer configs.
SHAPES_IN_A_TURN = 12
KERNELS, KERNELS_OF_A_RARE_KIND = 600, 56


def _grid(heights, widths, clusters, split_k=(1,), **form):
    every = product(heights, widths, clusters, split_k)
    return [Sm90Config(m, n, *cluster, split_k=s, **form) for m, n, cluster, s in every]


def _in_clusters(heights, widths, clusters, **form):
    return [
        config
        for m, n in clusters
        for splits in [range(2, 8 // (m * n) + 1)]
        for config in _grid(heights, widths, [(m, n)], splits, cluster_split_k=True, **form)
    ]


_ALONE, _PAIRS = [(1, 1)], [(2, 1), (1, 2)]
_NARROW = [8, 16, 24, 32, 48, 64]
_PING_PONG, _SWAPPED = {"ping_pong": True}, {"swap_ab": True}
#: All that is tried. `CONFIGS` is the part of it that `fit.py` finds worth compiling.
SPACE = (
    *_grid([256], range(96, 209, 16), [(1, 2), (2, 2), (1, 4)]),
    *_grid([256], [128], [(1, 1), (2, 1)]),
    *_grid([192], range(96, 193, 16), [*_PAIRS, (2, 2)]),
    *_grid([128], range(64, 257, 8), [(2, 1), (2, 2), (4, 1)]),
    *_grid([128], range(32, 257, 16), [*_ALONE, (1, 2), (1, 4), (2, 4)]),
    *_grid([128], range(128, 209, 16), [*_ALONE, (2, 1)], **_PING_PONG),
    *_grid(
        [64],
        [16, 32, 40, 56, *range(48, 161, 16), 192],
        [*_ALONE, *_PAIRS, (2, 2), (4, 1), (1, 4)],
        **_PING_PONG,
    ),
    *_grid([16, 32], [16, 32, 48, 56, 64, 80, 96, 112], _ALONE, **_PING_PONG),
    *_grid([128], [64, 128, 256], [*_ALONE, *_PAIRS], [2, 3, 4, 6, 8]),
    *_grid([128], [128], [(2, 2)], [2, 3, 5, 7, 15]),
    *_grid([64], [64, 128], [*_ALONE, (2, 1)], [2, 3, 4, 6, 8, 16], **_PING_PONG),
    *_grid([16, 32], [64, 128], _ALONE, [2, 4, 8], **_PING_PONG),
    *_grid([256], range(80, 209, 16), [*_ALONE, *_PAIRS], **_SWAPPED),
    *_grid([192], range(80, 193, 16), [(2, 1)], **_SWAPPED),
    *_grid([128], range(72, 257, 8), [(2, 1), (4, 1)], **_SWAPPED),
    *_grid([128], [*_NARROW, *range(80, 225, 16)], [*_ALONE, (2, 2)], **_SWAPPED),
    *_grid(
        [64], [*_NARROW, *range(80, 257, 16)], [*_ALONE, (2, 1), (4, 1)], **_PING_PONG, **_SWAPPED
    ),
    *_grid([32], _NARROW[:3], _ALONE, **_PING_PONG, **_SWAPPED),
    *_grid([64], _NARROW, _ALONE, [2, 4, 8], **_PING_PONG, **_SWAPPED),
    *_grid([128], [8, 16, 32, 48], _ALONE, [2, 4], **_SWAPPED),
    *_grid([128], [80, 96, 144, 160, 176, 208], [(2, 1)], [2, 3, 4, 6], **_SWAPPED),
    *_grid([64], range(24, 193, 8), _ALONE, **_PING_PONG),
    *_grid([64], range(40, 209, 8), _ALONE, **_PING_PONG, **_SWAPPED),
    *_grid([128], range(40, 257, 8), _ALONE),
    *_grid([128], range(40, 257, 8), _ALONE, **_SWAPPED),
    *_grid([128], range(96, 209, 8), _ALONE, **_PING_PONG),
    *_grid([384], range(64, 137, 8), [(1, 2)]),
    *_grid([384], range(64, 137, 8), [(1, 2)], **_SWAPPED),
    *_grid([128], range(72, 257, 8), [(1, 2)]),
    *_grid([128], range(72, 257, 8), [(1, 2)], **_SWAPPED),
    *_grid([128], range(96, 209, 8), _PAIRS, **_PING_PONG),
    *_grid([128], range(96, 209, 16), _PAIRS, **_PING_PONG, **_SWAPPED),
    *_grid([128], range(80, 241, 16), [(1, 2)], [2], **_SWAPPED),
    *_grid([128], [96, 160, 192], _PAIRS, [2]),
    *_in_clusters([16, 32, 64], [32, 48, 64, 80, 96, 112, 128, 160, 192], _ALONE, **_PING_PONG),
    *_in_clusters([128], [32, 48, 64, 80, 96, 112, 128, 160, 192, 224, 256], _ALONE),
    *_in_clusters([128], [128], _PAIRS),
    *_in_clusters([192, 256], [64, 96, 128, 160], _ALONE),
    *_in_clusters([64], _NARROW, _ALONE, **_PING_PONG, **_SWAPPED),
    *_in_clusters([128], [*_NARROW, *range(80, 241, 16)], _ALONE, **_SWAPPED),
    # Each of these is compiled ahead of need, since none has a stand-in. So there are few.
    *_grid([128], [256], [(2, 1)], stream_k=True),
    *_grid([128], [144, 208], [(2, 1)], stream_k=True, **_SWAPPED),
)
SPACE = tuple(dict.fromkeys(SPACE))


class Shape(NamedTuple):
    m: int
    n: int
    k: int
    batch: int = 1
    inputs: str = "bf16"  # Or "fp8", or "fast fp8".
    majors: str = "kk"  # Of A and of B.

    @property
    def problem(self):
        dtype = BFloat16 if self.inputs == "bf16" else Float8E4M3FN
        tensors = [*[TensorKind.aligned(dtype, x) for x in self.majors], _RESULT]
        kind = GemmKind(*[tensor._replace(fits_tma=True) for tensor in tensors])
        return GemmProblem(kind, *self[:4], fast_accumulation=self.inputs == "fast fp8")

    @property
    def kind(self):
        """All but the sizes, which a kernel takes at run time."""
        return self.inputs, self.majors

    def own(self, configs):
        """Return some configs as this shape would use them."""
        is_fast = self.inputs == "fast fp8"
        return tuple(replace(x, fast_accumulation=True) for x in configs) if is_fast else configs


_RESULT = TensorKind.aligned(BFloat16, "n")


def random_shapes(count, seed):
    """About a third have any multiples of 8, and the rest are like the layers of a model."""
    draw = Random(seed)

    def size(step, low=6, high=14):
        return step * max(round(2 ** draw.uniform(low, high) / step), 1)

    def weights():
        return size(draw.choice([256, 1024]), 11, 15), size(draw.choice([256, 1024]), 10.5, 14)

    def large(**kind):
        return Shape(size(512, 11, 13.3), size(256, 11, 14), size(256, 10, 13.5), **kind)

    def fp8():
        return draw.choice(["fp8", "fast fp8"])

    def transposed():
        return draw.choice(["kn", "mn"])

    kinds = [
        *[lambda: Shape(size(8), size(8), size(8))] * 3,
        lambda: Shape(size(8), size(8), size(8), majors=transposed()),
        lambda: Shape(size(128, 8), size(128, 8), size(128, 8), majors=transposed()),
        *[lambda: Shape(size(128, 8, 13), size(128, 8, 13), size(128, 8))] * 2,
        lambda: Shape(size(128, 7, 11), size(128, 7, 11), size(128, 11, 15)),
        lambda: large(majors=draw.choice(["kk", "kn", "mn"])),
        *[lambda: Shape(size(1, 0, 6), *weights())] * 2,
        lambda: Shape(size(8, 5, 7), *weights()),
        *[lambda: Shape(size(2, 7, 8.9), *weights())] * 3,
        lambda: Shape(size(64, 6, 11), size(64, 6, 11), size(64, 6, 11), size(4, 2, 6)),
        lambda: Shape(size(16, 4, 13), size(128, 10), size(128, 10), inputs=fp8()),
        lambda: draw.choice([large(inputs=fp8()), Shape(size(8, 3, 9), *weights(), inputs=fp8())]),
    ]
    return [kinds[index % len(kinds)]() for index in range(count)]


@cute.jit
def _launch(
    config: Constexpr, a, b, c, clusters: Int32, split_k: Int32, placement: Int32, workspace, one
):
    gemm = Sm90Gemm(config)
    if config.cluster_split_k:
        gemm = gemm.with_split_k(split_k)
    scales = (Scale(one, PER_TENSOR),) * 2 if a.element_type.width == 8 else None
    gemm(a, b, c, clusters, scales=scales, workspace=workspace, placement=placement)


class Bench:
    """One process's kernels and memory. The peer is the config None."""

    def __init__(self):
        values = torch.randn(POOL_ELEMENTS, device="cuda", dtype=torch.bfloat16)
        self._bf16, self._fp8 = values, values.to(torch.float8_e4m3fn)
        self._results = torch.empty_like(values)
        self._one = torch.ones((), device="cuda")
        self._last = (
            from_dlpack(values.new_empty(64 << 20), 16),
            from_dlpack(self._one.view(1, 1, 1)),
        )
        self._device = runtime.device_properties(runtime.choose_device([0]))
        self._kernels = {}

    def tensors(self, shape):
        """Return the A, B and C of each call of a graph. No two calls share memory if it lasts."""
        m, n, k, batch = shape[:4]
        estimate = 4 + batch * max(m * n * k / 4e8, (m * k + n * k + m * n) / 1.5e6)
        count = min(max(ceil(GRAPH_MICROSECONDS / estimate), 2), 12)
        pool = self._bf16 if shape.inputs == "bf16" else self._fp8

        def carve(pool, call, size):
            step = ceil(size / 512) * 512 + 512
            return pool[call % max(len(pool) // step, 1) * step :]

        def operand(values, rows, major):
            values = values[: batch * rows * k]
            return values.view(batch, rows, k) if major == "k" else values.view(batch, k, rows).mT

        sets = []
        for call in range(count):
            values = carve(pool, call, batch * (m + n) * k)
            a = operand(values, m, shape.majors[0])
            b = operand(values[ceil(a.numel() / 512) * 512 :], n, shape.majors[1])
            c = carve(self._results, call, batch * m * n)[: batch * m * n]
            sets.append((a, b, c.view(batch, m, n)))
        return sets

    def kernel(self, config, kind):
        """Return a function that launches a config. Each kernel is checked once."""
        compiled, _ = SM90.compiled_part(config)
        clusters = self._device.max_active_clusters(config.cluster_size)
        rest = clusters, config.split_k, SM90.placement(config, self._device), *self._last
        if (compiled, kind) not in self._kernels:
            a, b, c = self.tensors(Shape(1000, 520, 4112, 2, *kind))[0]
            arguments = *map(_matrices, (a, b, c.zero_())), *rest
            self._kernels[compiled, kind] = cute.compile(_launch, compiled, *arguments)
            self._kernels[compiled, kind](*arguments)
            expected = a.float() @ b.float().mT
            if not (c - expected).norm() < 5e-3 * expected.norm():
                raise AssertionError(f"{config} computes a wrong result")
        return lambda *matrices: self._kernels[compiled, kind](*matrices, *rest)

    def graphs(self, shape, configs):
        """Return a graph for each config."""
        sets, graphs = self.tensors(shape) if configs else [], []
        matrices = [list(map(_matrices, each)) for each in sets]
        for config in configs:
            if config is None:
                calls = [partial(self._peer, shape, *tensors) for tensors in sets]
            else:
                calls = [partial(self.kernel(config, shape.kind), *x) for x in matrices]
            calls[0]()
            graphs.append(timing.capture_warm(calls))
        return graphs

    def _peer(self, shape, a, b, c):
        if shape.batch > 1:
            torch.bmm(a, b.mT, out=c)
        elif shape.inputs == "bf16":
            torch.mm(a[0], b[0].T, out=c[0])
        else:
            options = {"out_dtype": c.dtype, "use_fast_accum": shape.inputs == "fast fp8"}
            torch._scaled_mm(a[0], b[0].T, self._one, self._one, **options, out=c[0])


def _matrices(tensor):
    """Return (L, rows, columns) as a kernel takes it, with every size known only at run time."""
    order = (2, 0, 1) if tensor.stride(2) == 1 else (2, 1, 0)
    matrices = from_dlpack(tensor.permute(1, 2, 0), 16)
    for mode in order:
        divisor = 16 // tensor.itemsize if mode == order[-1] else 1
        matrices = matrices.mark_compact_shape_dynamic(mode, order, divisor)
    return matrices


def _work(plan, ready, turn, deadline):
    """Time one process's share of each shape's configs. An error ends all, with what they have."""
    times, shapes = {}, list(plan)
    try:
        bench = Bench()
        for shape, configs in plan.items():
            for config in filter(None, configs):
                bench.kernel(config, shape.kind)
        for first in range(0, len(shapes), SHAPES_IN_A_TURN):
            own = shapes[first : first + SHAPES_IN_A_TURN]
            graphs = [graph for shape in own for graph in bench.graphs(shape, plan[shape])]
            torch.cuda.synchronize()
            if ready.wait() == 0 and time.time() > deadline.value:
                deadline.value = 0
            with turn:
                best = timing.fastest(graphs, rounds=2)
            ready.wait()
            times |= zip([(shape, config) for shape in own for config in plan[shape]], best)
            if not deadline.value:
                break
    except BrokenBarrierError:
        pass
    except Exception:
        ready.abort()
        traceback.print_exc()
    return times


def time_all(plan, seconds):
    """Return the microseconds of each (shape, config), given a list of configs for each shape.

    It begins no more shapes after so many seconds.
    """
    count, spawning = len(os.sched_getaffinity(0)), multiprocessing.get_context("spawn")

    def kernel(shape, config):
        return config and (SM90.compiled_part(config)[0], shape.kind)

    every = dict.fromkeys(kernel(shape, x) for shape, configs in plan.items() for x in configs)
    owner = {each: index % count for index, each in enumerate(every)}
    shares = [{shape: [] for shape in plan} for _ in range(count)]
    for shape, configs in plan.items():
        for config in configs:
            shares[owner[kernel(shape, config)]][shape].append(config)
    with spawning.Manager() as manager, ProcessPoolExecutor(count, spawning) as pool:
        shared = manager.Barrier(count), manager.Lock(), manager.Value("d", time.time() + seconds)
        futures = [pool.submit(_work, share, *shared) for share in shares]
    return {key: value for future in futures for key, value in future.result().items()}


def make_plan(shapes, device, space, liked, others):
    """Return for each shape the peer, the configs that the model likes best, and some more.

    Of each kind, only the kernels that are liked most often are compiled.
    """
    draw, ranked, uses = Random(0), {}, {shape.kind: Counter() for shape in shapes}
    for shape in shapes:
        ranked[shape] = list(Ranking(shape.problem, device, shape.own(space)).best_first(shape.m))
        for place, config in enumerate(ranked[shape][:liked]):
            uses[shape.kind][SM90.compiled_part(config)[0]] += 1 / (1 + place)
    plan, plain = {}, Shape(1, 1, 1).kind
    for shape, every in ranked.items():
        count = KERNELS if shape.kind == plain else KERNELS_OF_A_RARE_KIND
        kept = dict(uses[shape.kind].most_common(count))
        configs = [x for x in every if SM90.compiled_part(x)[0] in kept]
        if prod(shape[:4]) > LONG_GEMM:
            plan[shape] = [None, *configs[: 2 * liked // 3]]
        else:
            rest = configs[liked : 4 * liked]
            plan[shape] = [None, *configs[:liked], *draw.sample(rest, min(others, len(rest)))]
    return plan


def save(path, device, times):
    """Write the timings that `time_all` gave."""
    record = {
        "version": FILE_VERSION,
        "device": device.name,
        "resident": {size: device.max_active_clusters(size) for size in range(1, 9)},
        "timings": [(shape, x and astuple(x), time) for (shape, x), time in times.items()],
    }
    path.write_text(json.dumps(record))


def main(
    path: Path,
    shapes: int = 540,
    seed: int = 2,
    liked: int = 26,
    others: int = 10,
    seconds: int = 600,
    only_shipped: bool = False,
):
    """Write the timings to PATH. The scoreboard's shapes are not among these."""
    device = runtime.device_properties(runtime.choose_device([0]))
    space = CONFIGS if only_shipped else SPACE
    plan = make_plan(random_shapes(shapes, seed), device, space, liked, others)
    save(path, device, time_all(plan, seconds))


if __name__ == "__main__":
    typer.run(main)
