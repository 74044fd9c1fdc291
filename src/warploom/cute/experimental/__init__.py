"""Kernels whose copies keep within the tensors that they were passed, without predicates."""

from ...frontend.jit import compile, jit
from .copies import allocate, copy, partition
from .kernels import kernel

__all__ = ["allocate", "compile", "copy", "jit", "kernel", "partition"]
