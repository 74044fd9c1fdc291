"""`warploom warmup`: fill the disk cache with the kernels of some linear layers."""

from __future__ import annotations

import re
from importlib.util import find_spec
from typing import Annotated, Any, cast

import typer


def warmup(
    weights: Annotated[
        list[str],
        typer.Argument(
            help="Each weight's N and K, as in 14336x4096, after any groups: 8x14336x4096."
        ),
    ],
    m: Annotated[str, typer.Option(help="The numbers of rows, as in 1-512,1024,2048.")],
    dtype: Annotated[
        str, typer.Option(help="The activations' type, and that of unquantised weights.")
    ] = "bfloat16",
    format: Annotated[
        str | None, typer.Option(help="The weights are quantised: int4, int8, fp8 or mxfp4.")
    ] = None,
    group_size: Annotated[
        int | None, typer.Option(help="The values along K that share a scale: 32, 64 or 128.")
    ] = None,
    zero_point: Annotated[
        bool, typer.Option("--zero-point", help="The quantised weights have zero points.")
    ] = False,
    bias: Annotated[bool, typer.Option("--bias", help="Each layer has a bias.")] = False,
    backward: Annotated[bool, typer.Option("--backward", help="Add both gradients.")] = False,
    grouping: Annotated[
        str, typer.Option(help="How rows meet groups: offsets, gathered or masked.")
    ] = "offsets",
    target: Annotated[str | None, typer.Option(help="An absent GPU's, such as sm_90a.")] = None,
    sm_count: Annotated[int | None, typer.Option(help="An absent GPU's number of SMs.")] = None,
) -> None:
    """Compile, in parallel, the kernels that some linear layers need."""
    from ..frontend.dtypes import array_dtype
    from ..operators.warming import warmup as compile_all
    from ..runtime import cache

    shapes, rows = list(map(_shape, weights)), [x for part in m.split(",") for x in _rows(part)]
    if format is None and (group_size is not None or zero_point):
        raise typer.BadParameter("--group-size and --zero-point need --format")
    try:
        own = array_dtype(dtype)
        count = compile_all(
            shapes if format is None else _quantized(shapes, dtype, format, group_size, zero_point),
            rows,
            dtype=own,
            bias=bias,
            backward=backward,
            grouping=cast(Any, grouping),
            target=target,
            sm_count=sm_count,
        )
    except (TypeError, ValueError) as error:
        raise typer.BadParameter(str(error)) from None
    except ImportError as error:  # NVRTC or PyTorch is not installed.
        typer.echo(error, err=True)
        raise typer.Exit(1) from None
    typer.echo(f"{count} kernels are in {cache.cache_folder()}")


def _quantized(
    shapes: list[tuple[int, ...]], dtype: str, format: str, group_size: int | None, zero_point: bool
) -> list[Any]:
    """Return weights that have no data, laid out as `warploom.torch.quantize` lays them out."""
    if find_spec("torch") is None:
        raise ImportError("--format needs PyTorch, in any build: pip install torch")
    import torch

    from ..torch import quantize

    wide = [torch.empty(x, dtype=getattr(torch, dtype, None), device="meta") for x in shapes]
    return [quantize(x, format, group_size=group_size, zero_point=zero_point) for x in wide]


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d+(x\d+){1,2}", text):
        raise typer.BadParameter(
            f"a weight is its N and K, as in 14336x4096, after any groups, not {text!r}"
        )
    return tuple(map(int, text.split("x")))


def _rows(text: str) -> range:
    found = re.fullmatch(r"(\d+)(?:-(\d+))?", text.strip())
    rows = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
    if not rows:
        raise typer.BadParameter(f"--m takes numbers and ranges, as in 1-512,1024, not {text!r}")
    return rows
