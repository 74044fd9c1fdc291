"""Everything that rewritten code calls, under one name."""

from ..text import interpolated
from . import patterns
from .branches import Branch, choose, not_, truth
from .expressions import (
    and_,
    asserted,
    assigned,
    builtin,
    compare,
    inspector,
    managed,
    matched,
    or_,
    plainly,
)
from .handlers import Attempt
from .helpers import callee
from .inspection import present, variables
from .jumps import Frame
from .loops import Loop

__all__ = [
    "Attempt", "Branch", "Frame", "Loop", "and_", "asserted", "assigned", "builtin", "callee",
    "choose", "compare", "inspector", "interpolated", "managed", "matched", "not_", "or_",
    "patterns", "plainly", "present", "truth", "variables",
]  # fmt: skip
