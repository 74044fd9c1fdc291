"""Epilogues as users write them: plain Python functions of a GEMM's accumulator."""

from . import activation
from .arguments import EpilogueArguments
from .binding import BoundEpilogue
from .plan import EpiloguePlan
from .transport import Load, Store, Transport

__all__ = [
    "BoundEpilogue", "EpilogueArguments", "EpiloguePlan", "Load", "Store", "Transport",
    "activation",
]  # fmt: skip
