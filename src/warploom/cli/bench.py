"""`warploom bench`: the scoreboard, as a table and as JSON."""

from __future__ import annotations

import json
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from math import isfinite, nan
from pathlib import Path
from statistics import geometric_mean
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

if TYPE_CHECKING:
    from .scoreboard import Result, Row

REPORT_VERSION = 1
_DEVICE = "cuda"
_CAPTION = "Microseconds a call or a step. Speed is the peer's time over ours."
_LIBRARIES = ("warploom", "torch", "cuda-bindings", "nvidia-cublas", "nvidia-cuda-nvrtc")


def bench(
    rows: Annotated[
        list[str] | None,
        typer.Option(
            help="Classes of rows, repeated or separated by commas: large, gradients, awkward, "
            "medium, batched, decode, fp8, fp8-fast, grouped, grouped-gradient, masked, unfused, "
            "gelu, swiglu, conv, conv-gradient, attention, attention-gradient, attention-decode, "
            "attention-functions, int4-decode, int4-64, int4-prefill, mxfp4-experts, "
            "to-fp8, to-fp8-two-passes, random, mixed, mlp, train-matmul, train-mlp, "
            "train-grouped, train-moe, train-fp8, host, or all.",
            show_default="large",
        ),
    ] = None,
    json_path: Annotated[
        Path | None,
        typer.Option(
            "--json",
            help="Also write the results to this file as JSON, after each row; '-' prints them in "
            "place of the table.",
            dir_okay=False,
            allow_dash=True,
        ),
    ] = None,
    sustained: Annotated[
        list[str] | None,
        typer.Option(
            help="The classes that are also timed under a sustained load, which takes two seconds "
            "a row; or none.",
            show_default="all",
        ),
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            help="How many processes compile the kernels, before any is timed.",
            min=1,
            show_default="by the processors and the GPU's memory",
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

    from .scoreboard import CLASSES, compile_in_parallel, without_background_work

    if not torch.cuda.is_available():
        _stop(f"the peers are PyTorch's, and torch {torch.__version__} can't use the GPU")
    classes = _chosen(rows or ["large"], list(CLASSES), "--rows")
    loaded = (
        [] if sustained == ["none"] else _chosen(sustained or ["all"], [*CLASSES], "--sustained")
    )
    if json_path and not json_path.parent.is_dir():
        raise typer.BadParameter(f"there is no folder {json_path.parent}", param_hint="--json")

    torch.set_float32_matmul_precision("highest")
    card = runtime.device_properties(runtime.choose_device([torch.cuda.current_device()]))
    report: dict[str, Any] = {
        "version": REPORT_VERSION,
        "card": {"name": card.name, "sm_count": card.sm_count, "l2_bytes": card.l2_bytes},
        "libraries": _library_versions(torch),
        "method": {"kernel_between_calls": True},
        "rows": [],
    }
    is_json_printed = str(json_path) == "-"
    show = partial(typer.echo, err=is_json_printed)
    every_row = [row for name in classes for row in CLASSES[name]]
    width = max(len(row.name) for row in every_row)
    show(f"{card.name}, torch {torch.__version__}\n{_CAPTION}\n")
    show(_line(width, "row", "figure", "warploom", "peer", "speed", "TFLOP/s", "error"))
    wrong = []
    with without_background_work():
        compile_in_parallel(every_row, _DEVICE, jobs)
        for name in classes:
            results = []
            for row in CLASSES[name]:
                torch.manual_seed(0)  # A row has the same inputs, whatever came before it.
                results.append(_measured(row, card.l2_bytes, name in loaded))
                show("\n".join(_row_lines(width, results[-1])))
                report["rows"].append(_row_report(name, results[-1]))
                if json_path and not is_json_printed:
                    json_path.write_text(json.dumps(report, indent=2) + "\n")
            show(_summary(name, results) + "\n")
            wrong += [result.name for result in results if not result.is_right]
    if is_json_printed:
        typer.echo(json.dumps(report, indent=2))
    if wrong:
        _stop(f"these rows failed, or have errors past their tolerance: {'; '.join(wrong)}")


def _measured(row: Row, l2_bytes: int, is_sustained: bool) -> Result:
    from .scoreboard import Result

    try:
        return row.measure(_DEVICE, l2_bytes, is_sustained)
    except Exception as error:  # Such as a type that this GPU lacks. The other rows still count.
        return Result(row.name, "", nan, nan, 0, {}, failure=f"{type(error).__name__}: {error}")


def _stop(reason: str) -> NoReturn:
    typer.echo(f"warploom bench: {reason}", err=True)
    raise typer.Exit(1)


def _chosen(options: list[str], known: list[str], flag: str) -> list[str]:
    names = [name.strip() for option in options for name in option.split(",")]
    for name in names:
        if name not in (*known, "all"):
            cause = f"there is no class {name!r}; the classes are {', '.join(known)}"
            raise typer.BadParameter(cause, param_hint=flag)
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
    found = {
        "class": class_name,
        "name": result.name,
        "peer": result.peer,
        "flops": result.flops,
        "right": result.is_right,
        "relative_error": result.error if isfinite(result.error) else None,
        "peer_relative_error": result.peer_error if isfinite(result.peer_error) else None,
        "tolerance": result.tolerance,
        **{
            kind: {"us": times.ours, "peer_us": times.peer, "speed": times.speed}
            for kind, times in result.times.items()
        },
    }
    if result.memory is not None:
        found["memory"] = dict(zip(("bytes", "peer_bytes", "eager_bytes"), result.memory))
    if result.failure is not None:
        found["failure"] = result.failure
    return found


def _line(width: int, name: str, figure: str, *numbers: str) -> str:
    return f"{name:{width}}  {figure:9}" + "".join(f"{number:>10}" for number in numbers)


def _row_lines(width: int, result: Result) -> list[str]:
    name, error = result.name, f"{result.error:.1e}"
    if result.failure is not None:
        return [_line(width, name, f"failed: {result.failure}")]
    if not result.is_right:
        return [_line(width, name, "wrong", "", "", "", "", error)]
    lines = []
    for kind, times in result.times.items():
        rate = f"{result.flops / times.ours / 1e6:.0f}" if result.flops else ""
        figures = f"{times.ours:.1f}", f"{times.peer:.1f}", f"{times.speed:.3f}"
        lines.append(_line(width, name, kind, *figures, rate, error).rstrip())
        name = error = ""
    if result.memory is not None:
        ours, peer, eager = (f"{size / 2**20:.0f}" for size in result.memory)
        lines.append(f"{_line(width, '', 'peak MiB', ours, peer)}  ({result.peer}; eager {eager})")
    return lines


def _summary(class_name: str, results: list[Result]) -> str:
    speeds: dict[str, list[float]] = {}
    for result in results:
        for kind, times in result.times.items():
            speeds.setdefault(kind, []).append(times.speed)
    figures = [
        f"{kind} mean {geometric_mean(own):.3f}, worst {min(own):.3f}"
        for kind, own in speeds.items()
    ]
    if missing := sum(not result.times for result in results):
        figures.append(f"{missing} of {len(results)} not timed")
    return f"{class_name}: {'; '.join(figures)}"
