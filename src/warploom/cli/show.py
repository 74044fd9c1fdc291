"""`warploom show`: a layout as a table, or as SVG."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from .. import viz


def show(
    layout: Annotated[
        str,
        typer.Argument(help='Such as "(4,8):(8,1)", "S<3,4,3> o 0 o (8,64):(64,1)" or "S<3,4,3>".'),
    ],
    banks: Annotated[
        int | None,
        typer.Option(metavar="BITS", help="Show shared memory's banks, for elements this wide."),
    ] = None,
    tile: Annotated[
        str | None,
        typer.Option(metavar="SHAPE", help="Show who holds this tile; LAYOUT is (thread, value)."),
    ] = None,
    svg: Annotated[
        Path | None,
        typer.Option(metavar="FILE", dir_okay=False, help="Write a picture, and print nothing."),
    ] = None,
) -> None:
    """Show the offsets of a layout, the banks under it, or the threads that it deals a tile to."""
    if banks is not None and tile is not None:
        raise typer.BadParameter("--banks and --tile draw different pictures; choose one")
    try:
        if tile is not None:
            picture = viz.draw_threads(layout, tile)
        else:
            picture = viz.draw_layout(layout) if banks is None else viz.draw_banks(layout, banks)
        if svg:
            picture.save(svg)
    except (ValueError, OSError) as error:  # Typer's box would rewrap the line with the caret.
        print(error, file=sys.stderr)
        raise typer.Exit(2) from None
    if not svg:
        print(picture)
