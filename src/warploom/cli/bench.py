"""`warploom bench`: the scoreboard, as a table and as JSON."""

from __future__ import annotations

import json
from importlib import metadata
from importlib.util import find_spec
from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

if TYPE_CHECKING:
    from .scoreboard import Result

REPORT_VERSION = 1
_DEVICE = "cuda"
_LIBRARIES = ("warploom", "torch", "cuda-bindings", "nvidia-cublas", "nvidia-cuda-nvrtc")


def bench(
    rows: Annotated[
        list[str] | None,
        typer.Option(
            help="Classes of rows, repeated or separated by commas: large, awkward, decode, fp8, "
            "grouped, unfused, gelu, swiglu, conv, random, mlp, host, or all.",
            show_default="large",
        ),
    ] = None,
    json_path: Annotated[
        Path | None,
        typer.Option(
            "--json",
            help="Also write the results to this file as JSON; '-' prints them in place of the "
            "table.",
            dir_okay=False,
            allow_dash=True,
        ),
    ] = None,
) -> None:
    """Time warploom's kernels beside PyTorch's on this machine's GPU."""
    from .. import runtime

    if not runtime.gpu_count():
        _stop("there is no GPU to time: no CUDA device was found, or warploom[cu13] is missing")
    if find_spec("torch") is None:
        _stop("the peers are PyTorch's, and torch is not installed")
    import torch

    from .scoreboard import CLASSES, TOLERANCE

    if not torch.cuda.is_available():
        _stop(f"the peers are PyTorch's, and torch {torch.__version__} can't use the GPU")
    classes = _chosen(rows or ["large"], list(CLASSES))
    if json_path and not json_path.parent.is_dir():
        raise typer.BadParameter(f"there is no folder {json_path.parent}", param_hint="--json")

    torch.manual_seed(0)
    torch.set_float32_matmul_precision("highest")
    card = runtime.device_properties(runtime.choose_device([torch.cuda.current_device()]))
    results = [
        (name, row.measure(_DEVICE, card.l2_bytes)) for name in classes for row in CLASSES[name]
    ]
    report = {
        "version": REPORT_VERSION,
        "card": {"name": card.name, "sm_count": card.sm_count, "l2_bytes": card.l2_bytes},
        "libraries": _library_versions(torch),
        "rows": [_row_report(name, result) for name, result in results],
    }
    if str(json_path) == "-":
        typer.echo(json.dumps(report, indent=2))
    else:
        _print_table(f"{card.name}, torch {torch.__version__}", results)
        if json_path:
            json_path.write_text(json.dumps(report, indent=2) + "\n")
    if wrong := [result.name for _, result in results if not result.is_right]:
        _stop(f"the relative error is not under {TOLERANCE} for {', '.join(wrong)}")


def _stop(reason: str) -> NoReturn:
    typer.echo(f"warploom bench: {reason}", err=True)
    raise typer.Exit(1)


def _chosen(options: list[str], known: list[str]) -> list[str]:
    names = [name.strip() for option in options for name in option.split(",")]
    for name in names:
        if name not in (*known, "all"):
            cause = f"there is no class {name!r}; the classes are {', '.join(known)}"
            raise typer.BadParameter(cause, param_hint="--rows")
    return known if "all" in names else list(dict.fromkeys(names))


def _library_versions(torch: Any) -> dict[str, str]:
    from .. import runtime

    # The names of NVIDIA's CUDA 12 wheels carry a suffix.
    installed = {
        str(package.name).lower().replace("_", "-").removesuffix("-cu12"): package
        for package in metadata.distributions()
    }
    return {
        **{name: installed[name].version for name in _LIBRARIES if name in installed},
        "torch": str(torch.__version__),
        "nvrtc": "{}.{}".format(*runtime.nvrtc_version()),
        "driver": "{}.{}".format(*runtime.driver_version()),
    }


def _row_report(class_name: str, result: Result) -> dict[str, Any]:
    return {
        "class": class_name,
        "name": result.name,
        "peer": result.peer,
        "flops": result.flops,
        "right": result.is_right,
        "relative_error": result.error if isfinite(result.error) else None,
        "peer_relative_error": result.peer_error if isfinite(result.peer_error) else None,
        **{
            kind: {"us": times.ours, "peer_us": times.peer, "speed": times.speed}
            for kind, times in result.times.items()
        },
    }


def _print_table(title: str, results: list[tuple[str, Result]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    caption = "Microseconds a call. Speed is the peer's time over ours."
    table = Table(title=Text(title), caption=caption, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
    table.add_column("row", no_wrap=True)
    table.add_column("figure")
    for heading in ("warploom", "peer", "speed", "TFLOP/s", "error"):
        table.add_column(heading, justify="right", no_wrap=True)
    for _, result in results:
        name, error = result.name, f"{result.error:.1e}"
        if not result.is_right:
            table.add_row(name, "wrong", "", "", "", "", error, style="red")
        for kind, times in result.times.items():
            rate = f"{result.flops / times.ours / 1e6:.0f}" if result.flops else ""
            figures = f"{times.ours:.1f}", f"{times.peer:.1f}", f"{times.speed:.3f}"
            table.add_row(name, kind, *figures, rate, error)
            name = error = ""
    Console().print(table)
