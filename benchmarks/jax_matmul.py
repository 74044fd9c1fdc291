"""The scoreboard's products under `jax.jit`, against the same call from torch. It needs a GPU.

    python benchmarks/jax_matmul.py                    # the large rows
    python benchmarks/jax_matmul.py gradients batched  # other classes of dense BF16 rows

Each contender makes one call after another, for about 10 ms, on the same values in the same
layouts, and allocates its results. The time is from when the first call is done to when the last
is, so it counts the host only where that can't keep up. `jnp.matmul` is there for scale.

The exit status is 1 if JAX's result has other bits than torch's, or takes over 3% longer.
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
from warploom.testing import timing

ROUND_FLOPS, MIN_CALLS, MAX_CALLS = 7e12, 8, 200
MOST_LOSS = 0.03


def on_host(tensor):
    return tensor.view(torch.int16).cpu().numpy().view(jnp.bfloat16)


def under_jit(multiply, a, b):
    """Return a call on copies of torch's operands. One stored by columns is a transpose in it."""
    turned = [not x.is_contiguous() for x in (a, b)]
    stored = [jnp.asarray(on_host(x.mT if own else x)) for x, own in zip((a, b), turned)]

    def product(*arrays):
        return multiply(*[x.mT if own else x for x, own in zip(arrays, turned)])

    return partial(jax.jit(product), *stored)


def waiter_of(result):
    """Return what waits for a result, and for no later one."""
    if isinstance(result, jax.Array):
        return result.block_until_ready
    event = torch.cuda.Event()
    event.record()
    return event.synchronize


def one_round(call, count):
    """Return the microseconds for a call. Some are always queued behind the one that is awaited."""
    time.sleep(timing.PAUSE_SECONDS)
    first = waiter_of(call())
    for _ in range(2):
        call()
    first()
    start = time.perf_counter()
    for _ in range(count - 3):
        call()
    waiter_of(call())()
    return (time.perf_counter() - start) * 1e6 / count


def contenders(row):
    """Return the calls from torch, from JAX and of JAX's own, and whether our bits agree."""
    a, b, _ = row.operands("cuda")
    calls = [partial(warploom.matmul, a, b)]
    calls += [under_jit(multiply, a, b) for multiply in (warploom.jax.matmul, jnp.matmul)]
    expected, found, _ = (call() for call in calls)
    return calls, on_host(expected).tobytes() == jax.device_get(found).tobytes()


def times_of(row, calls):
    count = min(max(round(ROUND_FLOPS / row.flops), MIN_CALLS), MAX_CALLS)
    rounds = [[one_round(call, count) for call in calls] for _ in range(timing.ROUNDS)]
    return [median(times) for times in zip(*rounds)]


def main(classes: Annotated[list[str] | None, typer.Argument()] = None):
    print(f"{torch.cuda.get_device_name()}, JAX {jax.__version__}; microseconds for a call")
    print(f"{'':28}{'from torch':>12}{'from JAX':>12}{'ratio':>8}{'jnp.matmul':>12}  bits")
    has_failed = False
    for row in [row for name in classes or ["large"] for row in CLASSES[name]]:
        calls, is_same = contenders(row)
        of_torch, of_jax, peer = times_of(row, calls)
        ratio, bits = of_jax / of_torch, "same" if is_same else "DIFFER"
        print(f"{row.name:28}{of_torch:12.1f}{of_jax:12.1f}{ratio:8.3f}{peer:12.1f}  {bits}")
        has_failed |= ratio > 1 + MOST_LOSS or not is_same
    raise typer.Exit(int(has_failed))


if __name__ == "__main__":
    typer.run(main)
