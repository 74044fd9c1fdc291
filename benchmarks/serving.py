"""What a server pays for compiling, and for the host's part of each call. It needs a GPU.

    python benchmarks/serving.py                 # everything, in about a minute
    python benchmarks/serving.py second host     # some parts

The server feeds the four weights of a Llama-3-8B layer 90 values of M, and synchronises after
each call. Every part is a new process:

    cold      with an empty disk cache
    second    with the cache that `cold` left, which therefore runs too
    warmup    with an empty cache, after `warploom.warmup`
    host      the host's time for a call, with nothing to compile

The exit status is 1 if a result is wrong, or if its bits differ between any two passes.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import count, cycle
from pathlib import Path
from random import Random
from statistics import median, quantiles
from typing import Annotated

import typer

PARTS = ("cold", "second", "warmup", "host")
WEIGHTS = {"qkv": (6144, 4096), "o": (4096, 4096), "gate-up": (28672, 4096), "down": (4096, 14336)}
LARGEST_M, M_COUNT = 8192, 90
HOST_MS = (16, 512)
NEW_M_COUNT = 200
TOLERANCE = 1e-2  # On the norm of the difference from `F.linear`, relative to its own.


def token_counts():
    """Return different values of M, log-uniform and in mixed order."""
    draw, found = Random(0), set()
    while len(found) < M_COUNT:
        found.add(round(LARGEST_M ** draw.random()))
    return draw.sample(sorted(found), M_COUNT)


def normal(*shape):
    import torch

    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def digest(result):
    """Return a checksum of a matrix's bits that depends on where each value is."""
    import torch

    words = result.view(torch.int64)
    rows, columns = (2 * torch.arange(size, device="cuda") + 1 for size in words.shape)
    return ((words * columns).sum(1) * rows).sum().item()


def one_pass(linear, calls):
    """Return each call's seconds, and the digest of its result."""
    import torch

    seconds, digests = [], []
    for x, weight in calls:
        torch.cuda.synchronize()
        start = time.perf_counter()
        result = linear(x, weight)
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
        digests.append(digest(result))
        del result
    return seconds, digests


def serve(warms_up):
    import torch.nn.functional as F

    import warploom
    from warploom.torch import linear

    weights = [normal(n, k) / k**0.5 for n, k in WEIGHTS.values()]
    inputs = [normal(LARGEST_M, k) for _, k in WEIGHTS.values()]
    calls = [(x[:m], weight) for m in token_counts() for x, weight in zip(inputs, weights)]
    one_pass(F.linear, calls)  # cuBLAS loads its kernels, and torch's allocator fills up.
    peer_seconds, _ = one_pass(F.linear, calls)
    start = time.perf_counter()
    if warms_up:
        warploom.warmup(weights, m=range(1, LARGEST_M + 1))
    warmup_seconds = time.perf_counter() - start
    seconds, digests = one_pass(linear, calls)
    _, later_digests = one_pass(linear, calls)  # Better kernels may have arrived by now.

    def error(x, weight):
        expected = F.linear(x, weight).float()
        return ((linear(x, weight) - expected).norm() / expected.norm()).item()

    return {
        "seconds": seconds,
        "peer_seconds": peer_seconds,
        "warmup_seconds": warmup_seconds,
        "digests": [digests, later_digests],
        "wrong": sum(not error(*call) < TOLERANCE for call in calls),
    }


def add_residual(accum, residual):
    return accum + residual


def scale_and_add(accum, residual, alpha):
    return accum * alpha + residual


def repeated_calls(m, weight):
    """Return our call and its peer for each row. The input's address changes at every call."""
    import torch
    import torch.nn.functional as F

    from warploom.torch import linear, matmul

    n, k = weight.shape
    x = cycle([normal(m, k) for _ in range(8)]).__next__
    alpha = count(1.0, 2**-20).__next__
    b, residual = weight.T, normal(m, n)
    return {
        f"linear, M = {m}": (lambda: linear(x(), weight), lambda: F.linear(x(), weight)),
        "  with a residual": (
            lambda: matmul(x(), b, add_residual, residual=residual),
            lambda: torch.mm(x(), b) + residual,
        ),
        "  and a new scalar": (
            lambda: matmul(x(), b, scale_and_add, residual=residual, alpha=alpha()),
            lambda: torch.add(residual, torch.mm(x(), b), alpha=alpha()),
        ),
    }


def first_calls(linear, inputs, weight):
    """Return the host's microseconds for one call on each input."""
    import torch

    times = []
    for x in inputs:
        torch.cuda.synchronize()
        start = time.perf_counter()
        linear(x, weight)
        times.append((time.perf_counter() - start) * 1e6)
    return times


def host():
    import torch.nn.functional as F

    import warploom
    from warploom.testing import timing
    from warploom.torch import linear

    weight, every_m = normal(*WEIGHTS["o"]), range(1, max(HOST_MS) + 1)
    warploom.warmup([weight], m=every_m)
    residual = {"residual": normal(2, len(weight))}
    for epilogue, more in ((add_residual, {}), (scale_and_add, {"alpha": 1.0})):
        warploom.warmup([weight], m=HOST_MS, epilogue=epilogue, operands=residual | more)
    rows = [
        (name, *timing.host(contenders))
        for m in HOST_MS
        for name, contenders in repeated_calls(m, weight).items()
    ]
    x = normal(max(HOST_MS), weight.shape[1])
    unseen = Random(0).sample([m for m in every_m if m not in HOST_MS], NEW_M_COUNT)
    times = [first_calls(each, [x[:m] for m in unseen], weight) for each in (linear, F.linear)]
    rows.append(("a new M, median", *map(median, times)))
    rows.append(("  95th percentile", *(quantiles(each, n=20)[-1] for each in times)))
    return rows


def measure(part):
    import torch

    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU that PyTorch can use")
    torch.manual_seed(0)
    with torch.no_grad():
        figures = host() if part == "host" else serve(warms_up=part == "warmup")
    return {"card": torch.cuda.get_device_name(), "figures": figures}


def in_new_process(part, cache, scratch):
    result = scratch / f"{part}.json"
    environment = os.environ | {"WARPLOOM_CACHE_DIR": str(scratch / cache)}
    command = [sys.executable, __file__, part, "--measure-into", str(result)]
    if subprocess.run(command, env=environment).returncode:
        sys.exit(f"the part {part!r} failed")
    return json.loads(result.read_text())


def print_server(part, figures):
    seconds, peer = figures["seconds"], sum(figures["peer_seconds"])
    slowest = seconds.index(max(seconds))
    step, weight = divmod(slowest, len(WEIGHTS))
    note = f"{list(WEIGHTS)[weight]} at M = {token_counts()[step]}"
    if part == "warmup":
        note += f"; the warmup took {figures['warmup_seconds']:.1f} s"
    print(
        f"{part:8}{sum(seconds) - peer:8.3f}{peer:13.3f}{sum(x > 5e-3 for x in seconds):11}"
        f"{seconds[slowest] * 1e3:13.1f}  {note}",
        flush=True,
    )


def check(served):
    """Print whether all passes gave the same bits, and right results. Return whether they did."""
    passes = [digests for figures in served for digests in figures["digests"]]
    differing = sum(len(set(call)) > 1 for call in zip(*passes))
    wrong = sum(figures["wrong"] for figures in served)
    print(
        f"Of {len(passes[0])} calls, {differing} differ in their bits among {len(passes)} passes "
        f"in {len(served)} processes. {wrong} results are wrong.\n"
    )
    return not differing and not wrong


def main(
    parts: Annotated[list[str] | None, typer.Argument(help=", ".join(PARTS))] = None,
    measure_into: Annotated[Path | None, typer.Option(hidden=True)] = None,
):
    """Time a server's calls beside PyTorch's."""
    chosen = set(parts or PARTS)
    if unknown := chosen - set(PARTS):
        raise typer.BadParameter(f"there is no part {min(unknown)!r}; choose from {PARTS}")
    if measure_into:
        measure_into.write_text(json.dumps(measure(chosen.pop())))
        return
    if "second" in chosen:
        chosen.add("cold")
    with tempfile.TemporaryDirectory() as folder:
        scratch, served = Path(folder), []
        for part in (part for part in PARTS[:3] if part in chosen):
            result = in_new_process(part, "warmed" if part == "warmup" else "served", scratch)
            if not served:
                print(f"{result['card']}\nserver   lost, s  F.linear, s  over 5 ms  slowest, ms")
            served.append(result["figures"])
            print_server(part, served[-1])
        is_right = not served or check(served)
        if "host" in chosen:
            result = in_new_process("host", "warmed", scratch)
            print(f"{result['card']}\n{'host time, us':20}{'warploom':>9}{'torch':>8}{'ratio':>7}")
            for name, ours, peer in result["figures"]:
                print(f"{name:20}{ours:9.1f}{peer:8.1f}{ours / peer:7.2f}")
    raise typer.Exit(0 if is_right else 1)


if __name__ == "__main__":
    typer.run(main)
