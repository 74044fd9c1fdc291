"""The `warploom` command. Its commands import what they need only when they run."""

import typer

from . import cache
from .bench import bench
from .check import check
from .demo import demo
from .doctor import doctor
from .run import PASS_THROUGH, run
from .show import show
from .warmup import warmup

__all__ = ["app", "main"]

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(demo)
app.command(context_settings=PASS_THROUGH)(run)
app.command(context_settings=PASS_THROUGH)(check)
app.command()(show)
app.command()(doctor)
app.command()(bench)
app.command()(warmup)
app.add_typer(cache.app, name="cache")


@app.callback()
def _about() -> None:
    """The CuTe kernel language in pure Python."""


def main() -> None:
    """Run the command line."""
    app(prog_name="warploom")
