"""Epilogues on the device: a program applied to the accumulators of any GEMM, in registers."""

from .fusion import Fusion
from .program import Node, Output, Program, Reduction
from .reduction import workspace_bytes
from .subtile import Fetched, Subtile

__all__ = [
    "Fetched", "Fusion", "Node", "Output", "Program", "Reduction", "Subtile", "workspace_bytes",
]  # fmt: skip
