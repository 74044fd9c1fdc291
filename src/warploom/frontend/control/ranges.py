"""`range` and `range_constexpr`, and `const_expr`."""

from __future__ import annotations

import builtins
from collections.abc import Iterator
from typing import Any

import numpy as np

from ... import ir
from ...errors import CompileError, warn_ignored
from ..numeric import Int32, Int64, Integer, Numeric, as_numeric, is_dynamic, promote

MAX_UNROLLED = 32_768  # The iterations of a nest of unrolled loops, or the elements of one step.


class range:
    """Python's `range` as a run-time loop: its body is traced once, whatever the bounds.

    `unroll_full` unrolls a loop whose bounds are constants. `unroll=n` asks the assembler to
    unroll n times, and 1 not to. `prefetch_stages` and `vectorize` are ignored, and so
    is any other keyword, with a warning.
    """

    def __init__(
        self,
        *bounds: Any,
        unroll: int = 0,
        unroll_full: bool = False,
        prefetch_stages: int | None = None,
        vectorize: bool | None = None,
        **unknown: Any,
    ) -> None:
        if not 1 <= len(bounds) <= 3:
            raise TypeError(f"range takes one to three bounds, not {len(bounds)}")
        for bound in bounds:
            if not isinstance(bound, int | np.integer | Integer):
                raise TypeError(f"the bounds of a range are integers, not {type(bound).__name__}")
        self.bounds = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        if not is_dynamic(self.bounds[2]) and self.bounds[2] == 0:
            raise ValueError("the step of a range can't be zero")
        for keyword in unknown:
            warn_ignored(f"`{keyword}`", "`range` has no such option")
        if prefetch_stages:
            warn_ignored("`prefetch_stages`", "the loop runs in the order in which it is written")
        if vectorize and (builder := ir.active()) and builder.function.target.includes(ir.SM_100):
            warn_ignored("`vectorize`", "Float32s are paired only by cute.arch.*_packed_f32x2")
        self.unroll = max(int(unroll), 0)
        self.unroll_full = bool(unroll_full)

    @property
    def static(self) -> builtins.range | None:
        """Python's own range, if the bounds are constants."""
        return None if any(map(is_dynamic, self.bounds)) else builtins.range(*self.bounds)

    @property
    def counter_type(self) -> type[Numeric]:
        """The narrowest type of 32 bits or more that holds all the bounds."""
        numbers = [as_numeric(bound) for bound in self.bounds]
        dtype: type[Numeric] = Int32
        for number in numbers:
            dtype = promote(dtype(0), number)
        may_be_negative = any(number.ir.low < 0 for number in numbers)
        return Int64 if may_be_negative and not dtype.signed else dtype

    def __iter__(self) -> Iterator[Any]:
        if self.static is None:
            raise CompileError(
                "a range with run-time bounds can only be looped over by a `for` statement",
                "the statement must be in a @cute.jit or @cute.kernel function",
            )
        return iter(self.static)


def range_constexpr(*bounds: Any, unroll_full: bool = True, unroll: int = 0) -> builtins.range:
    """Return a range that a `for` runs through while tracing, so that its counter is an int.

    Such a loop is always unrolled in full; the keywords change nothing.
    """
    static = range(*bounds).static
    if static is None:
        raise CompileError(
            "the bounds of range_constexpr must be known while compiling",
            "use range for a run-time loop, or annotate the argument as warploom.Constexpr",
        )
    return static


def check_unrolled(elements: int, what: object) -> int:
    """Refuse at once to work on more elements than could be unrolled; else return their number."""
    if elements > MAX_UNROLLED:
        raise CompileError(
            f"{what} has {elements:,} elements, and one step can unroll at most {MAX_UNROLLED:,}",
            "each thread runs this, so give it only its own part, or loop over tiles with range",
        )
    return elements


def const_expr(value: Any) -> Any:
    """Return `value`, which must be known while compiling. An `if` on it is Python's own."""
    if is_dynamic(value):
        raise CompileError(
            "const_expr was given a run-time value",
            "leave out const_expr for a run-time test, or annotate the argument as "
            "warploom.Constexpr",
        )
    return value.value if isinstance(value, Numeric) else value
