"""Epilogues on the device: a program applied to the sums of any GEMM, in registers."""

from .fusion import Fusion, workspace_bytes
from .piece import Piece
from .program import Node, Output, Program, Reduction
from .ungrouped import clear_ungrouped_rows

__all__ = [
    "Fusion", "Node", "Output", "Piece", "Program", "Reduction", "clear_ungrouped_rows",
    "workspace_bytes",
]  # fmt: skip
