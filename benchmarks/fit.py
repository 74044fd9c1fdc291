"""Fits the cost model's rates to the timings of `sweep.py`, and picks the configs to ship.

    python benchmarks/fit.py timings.json

It prints `Rates` for `kernels/gemm/sm90/rates.py`, and the list of configs for `configs.py`. Every
fifth shape is kept out of both, and shows how far the model's choice is from the fastest. A config
that has been shipped stays, since tuning files may name it.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer
from sweep import FILE_VERSION, SPACE, Shape, random_shapes

from warploom import BFloat16, Float32
from warploom.kernels.common.convolution import Convolution
from warploom.kernels.fusion import Node, Output, Program
from warploom.kernels.gemm.problem import EpilogueKind, EpilogueTensorKind
from warploom.kernels.gemm.sm90 import SM90, Sm90Config
from warploom.kernels.gemm.sm90.configs import CONFIGS
from warploom.kernels.gemm.sm90.cost import CostModel
from warploom.kernels.gemm.sm90.epilogue_cost import fits_registers
from warploom.kernels.gemm.sm90.rates import RATES, Rates

NEARNESS = 0.15  # A config counts less by e for each such step in log time behind the fastest.
OFFSET_SHARE = 0.85  # An error that all of a shape's configs share changes no choice.
ROBUST_ERROR = 0.02
UNTIMED_SHAPES = 900
UNTIMED_PENALTY = 0.06  # What the model likes but nobody timed is likely slower than it seems.
FLAGS = "stream_k", "cluster_split_k", "swap_ab", "ping_pong"
PULL = 0.02  # Towards the present rates, for those that the timings say little about.


class Timings:
    """Rows of (shape, config, nanoseconds), sorted by shape."""

    def __init__(self, times, resident):
        self.shapes, self.resident = list(times), resident
        rows = [(index, *item) for index, own in enumerate(times.values()) for item in own.items()]
        owners, self.configs, microseconds = zip(*rows)
        self.owners, self.log_times = np.array(owners), np.log(microseconds) + np.log(1e3)
        self.starts = np.searchsorted(self.owners, np.arange(len(times)))
        self.behind = self.log_times - np.minimum.reduceat(self.log_times, self.starts)[self.owners]
        self._timed = {shape: tuple(own) for shape, own in times.items()}

    def predicted(self, rates):
        """Return the model's log times."""
        each = [self.predict(shape, configs, rates) for shape, configs in self._timed.items()]
        return np.concatenate(each)

    def predicted_for_each(self, many):
        """Return a row of log times for each row of rates. One model holds all of a shape's."""
        each = [
            self.predict(shape, configs * len(many), Rates(*many.T.repeat(len(configs), axis=1)))
            for shape, configs in self._timed.items()
        ]
        return np.hstack([times.reshape(len(many), -1) for times in each])

    def predict(self, shape, configs, rates):
        """Return the model's log times for one shape."""
        model = CostModel(shape.problem, configs, self.resident[1], self.resident, rates)
        return np.log(model.predict(shape.m))

    def chosen(self, predicted):
        """Return the row that each shape would get."""
        return np.lexsort((predicted, self.owners))[self.starts]


def read(paths):
    """Return each shape's times by config, and how many clusters of each size run at once."""
    times = {}
    for path in paths:
        record = json.loads(Path(path).read_text())
        if record["version"] != FILE_VERSION:
            raise ValueError(f"{path} has version {record['version']}, not {FILE_VERSION}")
        for shape, config, time in record["timings"]:
            if config:
                times.setdefault(Shape(*shape), {})[Sm90Config(*config)] = time
    return times, {int(size): count for size, count in record["resident"].items()}


def _precision(nanoseconds):
    """Long GEMMs are timed closely, and a percent decides among their configs."""
    return np.clip(nanoseconds / 20e3, 1, 16)


def fit(timings, rates, steps=12):
    """Return rates by Levenberg and Marquardt's method, on their logarithms."""
    start = point = np.log(rates)
    damping = 1.0

    def errors(point, predicted, weights):
        error = predicted - timings.log_times
        sums = [np.add.reduceat(x, timings.starts) for x in (error * weights, weights)]
        error -= OFFSET_SHARE * (sums[0] / sums[1])[timings.owners]
        softened = error / (1 + (error / ROBUST_ERROR) ** 2) ** 0.125
        return np.concatenate([softened * np.sqrt(weights), PULL * (point - start)])

    for _ in range(steps):
        # What matters is a config that is near the best, or that the model takes to be.
        predicted = timings.predicted(Rates(*np.exp(point)))
        seems = predicted - np.minimum.reduceat(predicted, timings.starts)[timings.owners]
        weights = np.exp(-np.minimum(timings.behind, seems) / NEARNESS) * _precision(
            np.exp(timings.log_times)
        )
        error, near = errors(point, predicted, weights), point + 1e-5 * np.eye(len(point))
        nudged = [errors(*x, weights) for x in zip(near, timings.predicted_for_each(np.exp(near)))]
        slopes = (np.array(nudged) - error) / 1e-5
        for _ in range(8):
            curvature = slopes @ slopes.T + damping * np.eye(len(point))
            trial = point - np.linalg.solve(curvature, slopes @ error)
            tried = errors(trial, timings.predicted(Rates(*np.exp(trial))), weights)
            if np.sum(tried**2) < np.sum(error**2):
                point, damping = trial, damping / 3
                break
            damping *= 4
    return Rates(*[float(f"{rate:.3g}") for rate in np.exp(point)])


def regrets(timings, rates):
    """Return the model's log times for each of the `SPACE`, and what choosing it would cost.

    There is a row for each timed shape, and for more that only the model has seen: without those,
    the list would suit just the timed ones. A shape also stands for the kinds of GEMM that
    can use only some of the configs.
    """
    column = {config: index for index, config in enumerate(SPACE)}
    errors, seeming, costs = timings.log_times - timings.predicted(rates), [], []
    for index, shape in enumerate([*timings.shapes, *random_shapes(UNTIMED_SHAPES, seed=3)]):
        space = shape.own(SPACE)
        times = seems = timings.predict(shape, space, rates)
        if len(rows := np.flatnonzero(timings.owners == index)):
            times = seems + np.median(errors[rows]) + UNTIMED_PENALTY
            for row in rows:
                if (config := _precise(timings.configs[row])) in column:
                    times[column[config]] = timings.log_times[row]
        for weight, problem in _variants(shape.problem):
            allowed = np.array([_suits(problem, config) for config in space])
            behind = np.where(allowed, times - times[allowed].min(), 1)
            seeming.append(np.where(allowed, seems, np.inf))
            weight *= np.sqrt(_precision(np.exp(seems.min())))
            costs.append(weight * (behind + 4 * behind**2))  # The worst shapes count most.
    return np.array(seeming), np.array(costs)


def _precise(config):
    return replace(config, fast_accumulation=False)


def _suits(problem, config):
    return SM90.can_implement(problem, config) is None and fits_registers(problem.kind, config)


def _with_bias(kind, dtype, half=None):
    """Only what an epilogue holds matters here, not what it computes."""
    program = Program((Node("input", name="accum", half=half),), (Output("D", 0),))
    bias = EpilogueTensorKind(dtype.__name__, (0, 1, 0), 2)
    return kind._replace(epilogue=EpilogueKind(program, (("bias", bias),)))


def _variants(problem):
    kind = problem.kind
    a, b, c = (tensor._replace(is_compact=True) for tensor in (kind.a, kind.b, kind.c))
    images = kind._replace(a=a, b=b, c=c, convolution=Convolution((1,), (0,), (1,)), window=(1,))
    yield 1, problem
    if kind.a.element_type is not BFloat16 or kind.b.major != "k":
        return
    yield 0.2, problem._replace(kind=_with_bias(kind, BFloat16, half=0))
    yield 0.3, problem._replace(kind=_with_bias(images, Float32))


def pick(seeming, costs, count):
    """Return the shipped configs and up to `count` more of the `SPACE`, picked greedily."""
    kept, rows = [SPACE.index(config) for config in CONFIGS], np.arange(len(costs))
    for _ in range(2 * count):
        now = np.array(kept)[seeming[:, kept].argmin(axis=1)]
        is_preferred = seeming < seeming[rows, now, None]
        gains = (is_preferred * (costs[rows, now, None] - costs)).sum(axis=0)
        if gains.max() <= 0:
            break
        kept.append(gains.argmax())
        first, second = np.array(kept)[seeming[:, kept].argpartition(1)[:, :2]].T
        losses = np.bincount(first, costs[rows, second] - costs[rows, first], len(SPACE))
        least = min(kept[len(CONFIGS) :], key=losses.__getitem__)
        if len(kept) > len(CONFIGS) + count or losses[least] < 0:
            kept.remove(least)
    return [SPACE[index] for index in sorted(kept)]


def listing(configs):
    """Return the lines of `configs.py` that make these configs."""
    families = {}
    for x in configs:
        flags = tuple(getattr(x, name) for name in FLAGS)
        form = flags, x.split_k, -x.tile_m, x.cluster_m, x.cluster_n
        families.setdefault(form, []).append(x.tile_n)
    lines = []
    for (flags, split_k, height, *cluster), widths in sorted(families.items()):
        options = [f"{name}=True" for name, is_set in zip(FLAGS, flags) if is_set]
        if split_k > 1:
            options.insert(0, f"split_k={split_k}")
        arguments = [-height, sorted(widths), tuple(cluster), *options]
        lines.append(f"    *_family({', '.join(map(str, arguments))}),")
    return "\n".join(lines)


def main(paths: list[Path], count: int = 0, refit: bool = True):
    """Fit the rates, and pick up to COUNT more configs."""
    times, resident = read(paths)
    held_out = list(times)[::5]

    def timings_of(shapes, only):
        own = {s: {x: t for x, t in times[s].items() if _precise(x) in only} for s in shapes}
        return Timings(own, resident)

    used = timings_of([shape for shape in times if shape not in held_out], set(SPACE))
    rates = fit(used, RATES) if refit else RATES
    configs = pick(*regrets(used, rates), count)
    print(rates, listing(configs), sep="\n")
    tested = timings_of(held_out, set(configs))
    chosen = np.exp(tested.log_times[tested.chosen(tested.predicted(rates))]) / 1e3
    slower = chosen / [min(times[shape].values()) for shape in held_out]
    print(f"On {len(held_out)} other shapes, the choice takes this long beside the fastest timed:")
    print(f"geometric mean {np.exp(np.log(slower).mean()):.3f}, worst {slower.max():.3f}")


if __name__ == "__main__":
    typer.run(main)
