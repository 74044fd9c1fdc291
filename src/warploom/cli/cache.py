"""`warploom cache`: what the disk cache holds, and clearing it."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from ..runtime import cache

app = typer.Typer()


@app.callback(invoke_without_command=True)
def show(context: typer.Context) -> None:
    """Show what the disk cache holds, or clear it."""
    if context.invoked_subcommand:
        return
    try:
        limit = cache.max_bytes()
    except ValueError as error:
        _stop(str(error))
    sizes: dict[str, list[int]] = defaultdict(list, kernel=[])
    for entry in cache.entries():
        sizes[entry.kind].append(entry.size)
    print(f"{'folder':15}{cache.cache_folder()}")
    for kind, own in sizes.items():
        print(f"{kind + 's':15}{len(own)}, {in_mebibytes(sum(own))}")
    total = in_mebibytes(sum(map(sum, sizes.values())))
    print(f"{'total':15}{total} of {in_mebibytes(limit)} (WARPLOOM_CACHE_MAX_SIZE)")
    print(f"{'tuned choices':15}{', '.join(file.stem for file in _tuning_files()) or 'none'}")


@app.command()
def clear(
    tuned: Annotated[bool, typer.Option("--tuned", help="Also remove the tuned choices.")] = False,
) -> None:
    """Remove the compiled kernels and launch plans. Tuned choices are kept, unless asked for."""
    entries, tuning_files = cache.entries(), _tuning_files()
    paths = [entry.path for entry in entries] + (tuning_files if tuned else [])
    failures = []
    for path in paths:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            failures.append(error)
    if failures:
        _stop(f"{len(failures)} of {len(paths)} files can't be removed: {failures[0]}")
    print(f"removed {len(entries)} entries, {in_mebibytes(sum(entry.size for entry in entries))}")
    if tuning_files:
        print("removed the tuned choices" if tuned else "kept the tuned choices; see --tuned")


def in_mebibytes(size: int) -> str:
    """Spell a number of bytes."""
    return f"{size / (1 << 20):,.1f} MiB"


def _tuning_files() -> list[Path]:
    return sorted(cache.tuning_folder().glob("*.json"))


def _stop(reason: str) -> NoReturn:
    typer.echo(f"warploom cache: {reason}", err=True)
    raise typer.Exit(1)
