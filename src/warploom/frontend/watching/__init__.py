"""Finds out what a trace reads, so that it is reused only while none of that has changed."""

from .guard import Guard
from .kinds import is_constant
from .recorder import LOST, Recorder

__all__ = ["LOST", "Guard", "Recorder", "is_constant"]
