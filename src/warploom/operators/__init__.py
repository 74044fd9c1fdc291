"""Matrix products that are ready to call."""

from .dense import matmul

__all__ = ["matmul"]
