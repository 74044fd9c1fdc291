"""Which of an operand's columns goes with each of the result's."""

from __future__ import annotations

from typing import Any

from ..common.tensors import Index
from .program import ROW, Node


def index_values(node: Node, rows: Any, columns: Any, n: Index) -> Any:
    """Return the values of an "index", at some rows and columns of a result of `n` columns."""
    if node.name == ROW:
        return rows
    return columns + n if node.half else columns
