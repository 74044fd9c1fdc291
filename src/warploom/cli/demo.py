"""`warploom demo`: compile the GEMM, run it, and check the result."""

from __future__ import annotations

import time
from importlib.util import find_spec
from typing import Any

import typer

_TOLERANCE = 3e-3


def demo() -> None:
    """Compile a GEMM, run it on the GPU or else on the simulator, and check the result."""
    import ml_dtypes
    import numpy as np

    from .. import matmul, simulate

    obstacle = _why_no_gpu()
    m, n, k = (300, 520, 200) if obstacle else (3000, 5200, 2000)
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(ml_dtypes.bfloat16) for shape in ((m, k), (k, n)))
    typer.echo(f"Compiling a GEMM, to multiply {m}x{k} by {k}x{n} in bfloat16.")
    start = time.perf_counter()
    if obstacle:
        with simulate():
            _compile(a, b, np.empty((m, n), a.dtype))
            typer.echo(f"Running on the simulator, with its checks, since {obstacle}.")
            result = matmul(a, b).astype(np.float32)
    else:
        result = _on_gpu(a, b)
    seconds = time.perf_counter() - start
    expected = a.astype(np.float32) @ b.astype(np.float32)
    error = np.linalg.norm(result - expected) / np.linalg.norm(expected)
    verdict = "Right" if error < _TOLERANCE else "WRONG"
    typer.echo(
        f"{verdict}: the relative error against FP32 is {error:.1e}. It took {seconds:.1f} s."
    )
    raise typer.Exit(0 if error < _TOLERANCE else 1)


def _why_no_gpu() -> str | None:
    from .. import runtime

    if not runtime.gpu_count():
        return "no GPU was found" if find_spec("cuda") else "no CUDA packages are installed"
    try:
        runtime.choose_device([0])
    except ValueError:
        return "the GPU is not one that warploom supports"
    if find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            return None
    return "there is no CUDA build of PyTorch to hold the data on the GPU"


def _compile(a: Any, b: Any, out: Any) -> None:
    """Make the machine code of the kernel that `matmul` will choose, and say what it takes."""
    from .. import Float32, operators, runtime

    try:
        runtime.nvrtc_version()
    except ImportError:
        typer.echo("Skipped making machine code: NVRTC is not installed. See `warploom doctor`.")
        return
    arguments = operators.GemmArguments(a, b, out, accumulator_type=Float32)
    (operator,) = operators.get_operators(arguments, limit=1)
    typer.echo(operator.compile(arguments).compiled_obj.summary)


def _on_gpu(a: Any, b: Any) -> Any:
    import torch

    from .. import matmul

    left, right = (torch.from_numpy(x.astype("float32")).bfloat16().cuda(0) for x in (a, b))
    _compile(left, right, left.new_empty(len(a), b.shape[1]))
    typer.echo(f"Running on the GPU, an {torch.cuda.get_device_name(0)}.")
    return matmul(left, right).float().cpu().numpy()
