"""`warploom demo`: compile the GEMM, run it, and check the result."""

from __future__ import annotations

import importlib.util
import time
from typing import Any

import typer

_TOLERANCE = 3e-3


def demo() -> None:
    """Multiply two matrices, on a Hopper GPU if there is one and on the simulator if not."""
    import ml_dtypes
    import numpy as np

    from .. import matmul, simulate

    obstacle = _why_no_gpu()
    m, n, k = (300, 520, 200) if obstacle else (3000, 5200, 2000)
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(ml_dtypes.bfloat16) for shape in ((m, k), (k, n)))
    typer.echo(f"Compiling the Hopper GEMM, to multiply {m}x{k} by {k}x{n} in bfloat16.")
    start = time.perf_counter()
    if obstacle:
        typer.echo(f"Running on the simulator, with its checks, since {obstacle}.")
        with simulate():
            product = matmul(a, b).astype(np.float32)
    else:
        product = _on_gpu(a, b)
    seconds = time.perf_counter() - start
    expected = a.astype(np.float32) @ b.astype(np.float32)
    error = np.linalg.norm(product - expected) / np.linalg.norm(expected)
    verdict = "Right" if error < _TOLERANCE else "WRONG"
    typer.echo(
        f"{verdict}: the relative error against FP32 is {error:.1e}. It took {seconds:.1f} s."
    )
    raise typer.Exit(0 if error < _TOLERANCE else 1)


def _why_no_gpu() -> str | None:
    from .. import ir, runtime

    if not runtime.gpu_count():
        return "no GPU was found"
    if runtime.choose_place([0]).target != ir.SM_90A:
        return "the GPU is not a Hopper"
    if importlib.util.find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            return None
    return "there is no CUDA build of PyTorch to hold the data on the GPU"


def _on_gpu(a: Any, b: Any) -> Any:
    import torch

    from .. import matmul

    typer.echo(f"Running on the GPU, an {torch.cuda.get_device_name(0)}.")
    left, right = (torch.from_numpy(x.astype("float32")).bfloat16().cuda(0) for x in (a, b))
    return matmul(left, right).float().cpu().numpy()
