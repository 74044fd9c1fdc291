"""The rows of the scoreboard: each is a problem that warploom and a peer both solve."""

from .classes import CLASSES
from .compiling import compile_in_parallel, without_background_work
from .row import Result, Row

__all__ = ["CLASSES", "Result", "Row", "compile_in_parallel", "without_background_work"]
