"""The `warploom` command. Its commands import what they need only when they run."""

import typer

from .bench import bench
from .demo import demo

__all__ = ["app", "main"]

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(demo)
app.command()(bench)


@app.callback()
def _about() -> None:
    """The CuTe kernel language in pure Python."""


def main() -> None:
    """Run the command line."""
    app()
