"""`try` statements. A handler runs while tracing, so it can't catch what only a run raises."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from types import TracebackType
from typing import Any

from ... import ir
from ...errors import CompileError, WarploomError
from ...isa.arithmetic import Division
from ...isa.debug import Trap
from ...locations import Location
from ..context import active_trace
from ..numeric import is_dynamic
from ..origins import kind_in_python
from ..trace import variable_of
from .inspection import note_absence

_NOT_FOR_RUN_TIME = re.compile(
    r"(?:Boolean|(?:Int|Uint|Float)\d+)\b.*ufuncs|(?:Integer|Float|Numeric)\.__\w+__\(\) takes"
)
# For each `except` clause, what it catches, and whether it may raise in its turn.
Clauses = Callable[[], Sequence[tuple[Any, bool]]]


class Attempt:
    """The body of a `try` statement that has handlers, or of `contextlib.suppress`."""

    def __init__(self, clauses: Clauses) -> None:
        self._clauses = clauses
        self._trace = active_trace()

    def __enter__(self) -> None:
        if self._trace:
            self._block = self._trace.builder.block
            self._start = len(self._block.ops)

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        trace = self._trace
        if trace is None:
            return
        if error is None:
            for op in self._block.ops[self._start :]:
                self._check(op)
        elif isinstance(error, NameError) and (explained := trace.explain(error)):
            raise explained from None
        elif isinstance(error, NameError):
            note_absence(None, variable_of(error))
        elif _is_for_want_of_a_value(error):
            hint = "Python's own numbers have this, but run-time ones don't; see cute.math"
            raise CompileError(str(error), hint, Location.of_traceback(traceback)) from None
        elif isinstance(error, AttributeError):
            note_absence(error.obj, error.name or "")
        elif error in trace.refused_kernels and self._names((CompileError, WarploomError)):
            trace.refusals.remove(error)  # Nothing is left of that kernel; another may be tried.

    def _names(self, wanted: tuple[type, ...]) -> bool:
        """Whether an `except` clause names one of these classes itself."""
        return any(cls in wanted for caught, _ in self._clauses() for cls in _classes(caught))

    def _check(self, op: ir.Op) -> None:
        raised = _raised_by(op)
        if raised and self._handles(raised, op):
            raise CompileError(
                f"this may raise {raised.__name__} at run time, where no handler can catch it",
                "test for the case with `if`, or move it out of the `try` or `suppress`",
                op.location,
            )
        for block in op.blocks:
            for inner in block.ops:
                self._check(inner)

    def _handles(self, raised: type[Exception], op: ir.Op) -> bool:
        if self._names(raised.__mro__[: raised.__mro__.index(Exception)]):
            return True
        # These fail loudly by themselves, and a broad handler was hardly written for them.
        is_loud = isinstance(op.operation, Trap) or not (
            isinstance(self._block.function, ir.Kernel) or op.results[0].type.is_float
        )
        clauses = [raises for caught, raises in self._clauses() if issubclass(raised, caught)]
        return bool(clauses) and not clauses[0] and not is_loud


def _classes(caught: Any) -> Iterator[type]:
    if isinstance(caught, tuple):
        for item in caught:
            yield from _classes(item)
    else:
        yield caught


def _raised_by(op: ir.Op) -> type[Exception] | None:
    if isinstance(op.operation, Trap):
        return ZeroDivisionError if "by zero" in op.operation.message else AssertionError
    if not isinstance(op.operation, Division):
        return None
    divisor = op.operands[1]
    if isinstance(divisor, ir.Constant):
        return None if divisor.number else ZeroDivisionError
    may_be_zero = divisor.type.is_float or divisor.low <= 0 <= divisor.high
    return ZeroDivisionError if may_be_zero else None


def _is_for_want_of_a_value(error: BaseException) -> bool:
    """Whether Python's own number, in the place of a run-time one, would not have raised this."""
    if isinstance(error, AttributeError):
        return is_dynamic(error.obj) and hasattr(kind_in_python(error.obj), error.name or "")
    return isinstance(error, TypeError) and bool(_NOT_FOR_RUN_TIME.search(str(error)))
