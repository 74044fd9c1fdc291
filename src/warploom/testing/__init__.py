"""Timing, tuning and checking kernels. This is also `cute.testing`."""

from .checking import CantImplementError, assert_, convert
from .timing import JitArguments, benchmark, get_workspace_count
from .tuning import autotune_jit, tune

__all__ = [
    "CantImplementError", "JitArguments", "assert_", "autotune_jit", "benchmark", "convert",
    "get_workspace_count", "tune",
]  # fmt: skip
