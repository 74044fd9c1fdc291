"""Command-line options by which programs choose their test data."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

_DEFAULTS = {"normal_mean": 0.0, "normal_std": 1.0}


def add_tensor_init_args(parser: ArgumentParser, supports_int_dtypes: bool = True) -> None:
    """Add `--init_normal`, `--normal_mean` and `--normal_std`, which the program then acts on."""
    exception = "; integer types are still drawn as whole numbers" if supports_int_dtypes else ""
    parser.add_argument(
        "--init_normal",
        action="store_true",
        help=f"draw inputs from a normal distribution, and not as small whole numbers{exception}",
    )
    for (name, default), what in zip(_DEFAULTS.items(), ("mean", "standard deviation")):
        parser.add_argument(f"--{name}", type=float, default=default, help=f"its {what}")


def validate_tensor_init_args(args: Namespace, parser: ArgumentParser) -> None:
    """Stop the program, as `parser.error` does, if those options contradict each other."""
    if not args.init_normal and any(vars(args)[name] != x for name, x in _DEFAULTS.items()):
        parser.error("--normal_mean and --normal_std need --init_normal")
    if args.normal_std < 0:
        parser.error(f"--normal_std can't be negative, but is {args.normal_std}")
