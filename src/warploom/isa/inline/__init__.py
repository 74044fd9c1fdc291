"""A user's own PTX: passed through for the GPU, and parsed onto `isa` for the simulator."""

from .instruction import PLACEHOLDER, InlinePtx

__all__ = ["PLACEHOLDER", "InlinePtx"]
