"""The ops of the namespace `warploom`, with their derivatives. Importing one defines it."""

from . import conv, grouped, linear, matmul, scaled

__all__ = ["conv", "grouped", "linear", "matmul", "scaled"]
