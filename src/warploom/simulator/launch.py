"""Runs one launch of a kernel."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import Kernel, Number
from ..machine import GlobalMemory, Options, TensorMap


def launch(
    kernel: Kernel,
    grid: Sequence[int],
    block: Sequence[int],
    cluster: Sequence[int],
    shared_bytes: int,
    arguments: Sequence[Number | TensorMap],
    memory: GlobalMemory,
    options: Options,
    cooperative: bool = False,
) -> None:
    """Run a kernel to its end. `grid`, `block` and `cluster` have three extents each."""
    raise NotImplementedError
