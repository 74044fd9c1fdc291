"""Helpers for programs that use operators, and for those that add their own."""

from . import common, device, dtype, tensor

__all__ = ["common", "device", "dtype", "tensor"]
