"""Branches on run-time values: each arm is traced once, and the outcomes are merged."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Any

from ... import ir
from ...errors import CompileError
from ..context import current_trace
from ..numeric import Boolean, is_dynamic, to_ir, with_origin
from ..origins import Origin
from ..sizes import is_exact_when_widened
from .jumps import Frame, Names
from .merge import Merger, Outcome
from .snapshot import Path, Snapshot

# Arms of at most this many harmless ops are both computed, and their results selected.
_CHEAP_OPS = 8


def truth(value: Any) -> Any:
    """Return Python's `bool(value)`, as a Boolean if that is known only at run time."""
    if is_dynamic(value):
        value = Boolean(value)
        if is_dynamic(value):
            return value
    return bool(value)


def not_(value: Any) -> Any:
    """Return `not value`, at run time if need be."""
    condition = truth(value)
    if isinstance(condition, bool):
        return not condition
    return with_origin(~condition, Origin([True]))


class Fork:
    """One `If` of the IR while its arms are traced. `frame` is given if they may jump."""

    def __init__(
        self, condition: Boolean, roots: Iterable[tuple[Path, Any]], frame: Frame | None = None
    ) -> None:
        self._trace = trace = current_trace()
        self._frame = frame
        if frame:
            frame.begin_region(trace)
        self._entry = Snapshot(roots)
        self._outcomes: list[Outcome] = []
        function = trace.builder.function
        shares = isinstance(function, ir.Kernel) and function.arms_share_memory
        self._kernel: Any = function if shares else None
        self._other_bytes = getattr(function, "shared_bytes", 0)  # Where the other arm is.
        self._op = trace.builder.emit(ir.If(), (condition.ir,))
        trace.builder.enter(trace.builder.add_block(self._op))

    @property
    def in_first_arm(self) -> bool:
        return len(self._op.blocks) == 1

    def switch(self, result: Any = None) -> None:
        """End the first arm, and begin the second."""
        self._end_arm(result)
        if kernel := self._kernel:
            kernel.shared_bytes, self._other_bytes = self._other_bytes, kernel.shared_bytes
        self._trace.builder.enter(self._trace.builder.add_block(self._op))

    def join(self, result: Any = None) -> Any:
        """End the second arm, and return the merged result."""
        self._end_arm(result)
        if kernel := self._kernel:
            kernel.shared_bytes = max(kernel.shared_bytes, self._other_bytes)
        op, outcomes, condition = self._op, self._outcomes, None
        ops = [inner for block in op.blocks for inner in block.ops]
        cheap = len(ops) <= _CHEAP_OPS and all(map(_can_speculate, ops))
        if cheap and len(outcomes) == 2 and not _has_hosts_size(ops):
            self._trace.builder.hoist(op)
            (condition,) = op.operands
        if self._frame:
            self._frame.end_region()
            if not outcomes:
                self._frame.stop()
                return None
        return Merger(self._trace, self._entry, outcomes, op.location, condition).merge()

    def _end_arm(self, result: Any) -> None:
        block = self._op.blocks[-1]
        self._trace.expect_block(block)
        if self._frame is None or self._frame.end_path(block):
            self._outcomes.append(Outcome(self._entry, block, result))
            self._entry.restore(self._outcomes[-1].changes)
        else:
            self._entry.restore(self._entry.changes())
        self._trace.builder.leave()


def _can_speculate(op: ir.Op) -> bool:
    """Whether an op is harmless on a path that doesn't ask for it."""
    if isinstance(op.operation, ir.LoadRegister):
        return isinstance(op.operands[0], ir.Constant) and not op.operation.array.is_used_in_place
    return op.operation.effect is ir.Effect.PURE


def _has_hosts_size(ops: list[ir.Op]) -> bool:
    """The host checks a size where it computes it, which must then stay in its arm."""
    if isinstance(ir.current().function, ir.Kernel):
        return False
    return any(is_exact_when_widened(result) for op in ops for result in op.results)


class Branch:
    """An `if` statement with its `elif`s and `else`. A static test is just Python's."""

    def __init__(self, names: Names, frame: Frame | None = None) -> None:
        self._names = names
        self._frame = frame
        self._forks: list[Fork] = []
        self._decided = False

    def take(self, test: Any) -> bool:
        """Whether to trace the arm that `test` guards."""
        condition = truth(test)
        if isinstance(condition, bool):
            self._decided = condition
            return condition
        self._forks.append(Fork(condition, [((), self._names)], self._frame))
        return True

    def goes_on(self) -> bool:
        """Whether to go on to the next `elif` or the `else`."""
        if self._forks and self._forks[-1].in_first_arm:
            self._forks[-1].switch()
        return not self._decided

    def finish(self) -> None:
        self.goes_on()
        while self._forks:
            self._forks.pop().join()

    def allow_raise(self) -> None:
        """Refuse a `raise` that only some run-time paths would reach."""
        if self._forks:
            raise CompileError(
                "`raise` happens while compiling, so it can't depend on a run-time value",
                "use `assert` for a check at run time",
            )


def choose(test: Any, then: Callable[[], Any], otherwise: Callable[[], Any] | None = None) -> Any:
    """Return `then() if test else otherwise()`. Only the chosen one has its effects."""
    condition = truth(test)
    if isinstance(condition, bool):
        return then() if condition else otherwise() if otherwise else None
    fork = Fork(condition, [((), then), ((), otherwise)])
    fork.switch(then())
    return fork.join(otherwise() if otherwise else None)


@contextmanager
def only_if(condition: Any) -> Iterator[None]:
    """Guard the instructions emitted inside. For library code that changes no Python object."""
    value = to_ir(condition, Boolean)
    if isinstance(value, ir.Constant) and value.number:
        yield
        return
    with ir.if_then(value):
        yield
    if isinstance(value, ir.Constant):
        ir.current().block.ops.pop()


class Conditional:
    """A `with` statement whose body runs only where a run-time condition holds."""

    def __init__(self, condition: Any) -> None:
        self._condition = Boolean(condition)
        self._names: Names | None = None
        self._frame: Frame | None = None

    def bind(self, names: Names, frame: Frame | None) -> None:
        """Learn, from a rewritten function, what the body can change."""
        self._names, self._frame = names, frame

    def __enter__(self) -> None:
        if self._names is None:
            # A plain function's variables can't be written from here; only its objects can.
            self._caller = sys._getframe(1)
            self._variables = dict(self._caller.f_locals)
            roots = [((name,), value) for name, value in self._variables.items()]
        self._fork = Fork(
            self._condition, [((), self._names)] if self._names else roots, self._frame
        )

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is not None:
            return
        if self._names is None:
            now = self._caller.f_locals
            for name, value in self._variables.items():
                if now.get(name) is not value:
                    raise CompileError(
                        f"`{name}` is assigned under a run-time condition in a plain function",
                        "decorate the function with @cute.jit",
                    )
        self._fork.switch()
        self._fork.join()
