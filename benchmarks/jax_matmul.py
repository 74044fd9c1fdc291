"""The scoreboard's products under `jax.jit`, against the same call from torch. It needs a GPU.

    python benchmarks/jax_matmul.py                    # the large rows
    python benchmarks/jax_matmul.py gradients batched  # other classes of dense BF16 rows

Each contender makes calls for about 160 ms, from an idle GPU to an idle GPU, on the same values in
the same layouts, and allocates its results. A shorter round would measure JAX's start from idle,
which takes about 0.6 ms longer than torch's. The contenders take turns to go first, since the GPU
slows as it warms.

JAX is timed with four products in a jitted function, and with one, where its own dispatch may not
keep up. `jnp.matmul` is there for scale. The last line has the time for a product so small that
only the host counts.

The exit status is 1 if JAX's result has other bits than torch's, or four take over 3% longer.
"""

import os
import time
from functools import partial
from statistics import median
from typing import Annotated

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("WARPLOOM_COMPILE_WORKERS", "0")  # So that no kernel stands in for another.

import jax
import jax.numpy as jnp
import torch
import typer

import warploom
import warploom.jax
from warploom.cli.scoreboard.classes import CLASSES
from warploom.cli.scoreboard.dense import Gemm
from warploom.testing import timing

ROUND_FLOPS, MAX_STEPS, STEP_PRODUCTS = 112e12, 400, 4
MOST_LOSS = 0.03


def on_host(tensor):
    return tensor.view(torch.int16).cpu().numpy().view(jnp.bfloat16)


def under_jit(multiply, lefts, b, is_apart=False):
    """Return a step on copies of torch's operands. One stored by columns is a transpose in it."""
    turned = [not x.is_contiguous() for x in (lefts[0], b)]
    *stored, right = [jnp.asarray(on_host(x if x.is_contiguous() else x.mT)) for x in (*lefts, b)]

    @jax.jit
    def products(lefts, b):
        return [multiply(*[x.mT if own else x for x, own in zip((a, b), turned)]) for a in lefts]

    if is_apart:
        return lambda: [products([a], right)[0] for a in stored]
    return partial(products, stored, right)


def contenders(row):
    """Return each contender's step, and whether our bits agree."""
    a, b, _ = row.operands("cuda")
    lefts = [a.clone() for _ in range(STEP_PRODUCTS)]
    steps = [
        lambda: [warploom.matmul(a, b) for a in lefts],
        under_jit(warploom.jax.matmul, lefts, b),
        under_jit(warploom.jax.matmul, lefts, b, is_apart=True),
        under_jit(jnp.matmul, lefts, b, is_apart=True),
    ]
    expected, found, *_ = (step()[-1] for step in steps)
    return steps, on_host(expected).tobytes() == jax.device_get(found).tobytes()


def one_round(step, count):
    """Return the microseconds for one product."""
    torch.cuda.synchronize()
    time.sleep(timing.PAUSE_SECONDS)
    start = time.perf_counter()
    for _ in range(count - 1):
        step()
    jax.block_until_ready(step())
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6 / (count * STEP_PRODUCTS)


def times_of(row, steps):
    count = min(max(round(ROUND_FLOPS / (STEP_PRODUCTS * row.flops)), 2), MAX_STEPS)
    times = {step: [] for step in steps}
    for first in 2 * [*range(len(steps))]:
        for step in steps[first:] + steps[:first]:
            times[step].append(one_round(step, count))
    return [median(own) for own in times.values()]


def report(row):
    """Print a row's line, and return whether it holds."""
    steps, is_same = contenders(row)
    of_torch, *of_jax, peer = times_of(row, steps)
    ours = "".join(f"{each:12.1f}{each / of_torch:7.3f}" for each in of_jax)
    print(f"{row.name:24}{of_torch:10.1f}{ours}{peer:12.1f}  {'same' if is_same else 'DIFFER'}")
    return is_same and of_jax[0] <= (1 + MOST_LOSS) * of_torch


def main(classes: Annotated[list[str] | None, typer.Argument()] = None):
    print(f"{torch.cuda.get_device_name()}, JAX {jax.__version__}; microseconds for a product")
    print(
        f"{'':24}{'torch':>10}{'JAX, four':>12}{'':7}{'JAX, one':>12}{'':7}{'jnp.matmul':>12}  bits"
    )
    holds = [report(row) for name in classes or ["large"] for row in CLASSES[name]]
    report(Gemm(128, 128, 128))
    raise typer.Exit(int(not all(holds)))


if __name__ == "__main__":
    typer.run(main)
