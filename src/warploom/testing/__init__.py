"""Timing, tuning and checking kernels. This is also `cute.testing`."""

from .arguments import add_tensor_init_args, validate_tensor_init_args
from .benchmarking import JitArguments, benchmark, get_workspace_count
from .checking import CantImplementError, assert_, convert
from .tuning import autotune_jit, tune

__all__ = [
    "CantImplementError", "JitArguments", "add_tensor_init_args", "assert_", "autotune_jit",
    "benchmark", "convert", "get_workspace_count", "tune", "validate_tensor_init_args",
]  # fmt: skip
