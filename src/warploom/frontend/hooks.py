"""Everything that rewritten code calls, under one name."""

from .branches import Branch, choose, not_, truth
from .expressions import and_, asserted, builtin, compare, managed, matched, or_
from .jumps import Frame
from .loops import Loop
from .text import interpolated

__all__ = [
    "Branch", "Frame", "Loop", "and_", "asserted", "builtin", "choose", "compare",
    "interpolated", "managed", "matched", "not_", "or_", "truth",
]  # fmt: skip
