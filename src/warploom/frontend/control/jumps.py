"""`break`, `continue` and `return`, which may or may not depend on run-time values.

A rewritten function doesn't jump. It notes the jump in its `Frame`, and skips statements while
that is not `running`. If the jump is still pending at the end of a run-time region, that path is
recorded at the jump's `Target`, and tracing goes on with the paths that did not jump.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ... import ir
from ...errors import CompileError
from ...locations import Location
from ..context import current_trace
from ..trace import Trace
from .merge import Merger, Outcome
from .snapshot import Path, Snapshot

# A function whose closure and globals are the names that a statement uses. It is never called.
Names = Callable[[], object]


class Target:
    """A place that jumps lead to, from the moment it can be jumped to until it is reached."""

    def __init__(self, frame: Frame, roots: list[tuple[Path, Any]]) -> None:
        self.frame = frame
        self.outcomes: list[Outcome] = []
        self.entry: Snapshot | None = None
        self._roots = roots
        self._guards = frame.guards
        builder = ir.active()
        self._home = builder and builder.block
        self._start = 0
        self._location: Location | None = None
        frame.targets.append(self)

    def prepare(self, trace: Trace) -> None:
        """Note the state before the first run-time region from which a jump might come."""
        if self.entry is None and self._home is trace.builder.block:
            self.entry = Snapshot(self._roots)
            self._start = len(trace.builder.block.ops)
            self._location = Location.of_caller()

    def withdraw(self, block: ir.Block) -> None:
        """Undo `prepare`, if it was done for a region of `block`."""
        if self._home is block:
            self.entry = None

    def record(self, block: ir.Block, result: Any) -> None:
        """Add the path that ends with `block`."""
        if self.frame.guards > self._guards:
            raise CompileError(
                "a jump that depends on a run-time value can't leave a `with` or `try`-`finally`",
                "set a flag, and jump after the statement",
            )
        assert self.entry is not None
        self.outcomes.append(Outcome(self.entry, block, result))

    def reach(self) -> Any:
        """Join the jumps with the path that gets here anyway, and return their result."""
        frame = self.frame
        frame.targets.remove(self)
        result = None
        if frame.jump is self:
            result = frame.result
            frame.resume()
        if not self.outcomes:
            return result
        assert self.entry is not None
        trace, scope = current_trace(), ir.Scope()
        body = trace.builder.enclose(self._start, scope)
        jumps = list(self.outcomes)
        if frame.end_path(body):
            self.outcomes.append(Outcome(self.entry, body, result))
        self.entry.restore(self.entry.changes())
        result = Merger(trace, self.entry, self.outcomes, self._location).merge()
        for outcome in jumps:
            outcome.block.ops.append(ir.Op(ir.Exit(scope), (), self._location))
        frame.end_region()
        return result


class _KernelEnd(Target):
    """Nothing follows a kernel, so its returns have no state to merge."""

    def prepare(self, trace: Trace) -> None:
        pass

    def record(self, block: ir.Block, result: Any) -> None:
        block.ops.append(ir.Op(ir.Return(), (), Location.of_caller()))


def check_no_result(result: Any, location: Location | None = None) -> None:
    """Refuse what a kernel returns, unless it is None."""
    if result is not None:
        hint = "write it to a tensor that the kernel takes as an argument"
        raise CompileError("a kernel can't return a value", hint, location)


class Frame:
    """One call of a rewritten function.

    `outside` has the names that are not its own, and `arguments` what it was called with:
    together, all that its caller can see when it returns.
    """

    def __init__(
        self, outside: Names | None = None, arguments: tuple[Any, ...] = (), is_kernel: bool = False
    ) -> None:
        self.running = True
        self.jump: Target | None = None  # None while not running means that no path gets here.
        self.result: Any = None
        self.targets: list[Target] = []
        self.guards = 0  # The `with` and `try`-`finally` statements that are in progress.
        if outside is not None:
            roots = [
                ((), outside),
                *[(("argument", n), value) for n, value in enumerate(arguments)],
            ]
            self._end = (_KernelEnd if is_kernel else Target)(self, roots)

    def jump_to(self, target: Target, result: Any = None) -> None:
        self.running, self.jump, self.result = False, target, result

    def return_(self, result: Any = None) -> None:
        if isinstance(self._end, _KernelEnd):
            check_no_result(result)
        self.jump_to(self._end, result)

    def finish(self) -> Any:
        """Return what the function returns."""
        return self._end.reach()

    def resume(self) -> None:
        self.running, self.jump, self.result = True, None, None

    def stop(self) -> None:
        """Note that no path gets to this place."""
        self.running, self.jump = False, None

    def end_path(self, block: ir.Block) -> bool:
        """End the path through `block`. True if it goes on after it, and false if it jumped."""
        running = self.running
        if self.jump is not None:
            self.jump.record(block, self.result)
        self.resume()
        return running

    def begin_region(self, trace: Trace) -> None:
        for target in self.targets:
            target.prepare(trace)

    def end_region(self) -> None:
        """If nothing jumped, what follows need not lie inside the targets' scopes."""
        block = ir.current().block
        if not any(target.outcomes for target in self.targets):
            for target in self.targets:
                target.withdraw(block)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Mark a statement that has work to do when it is left."""
        self.guards += 1
        try:
            yield
        finally:
            self.guards -= 1

    @contextmanager
    def cleaning_up(self) -> Iterator[None]:
        """Run a `finally` clause. A jump that is pending goes on after it, unless it jumps too."""
        pending = self.running, self.jump, self.result
        self.resume()
        yield
        if self.running:
            self.running, self.jump, self.result = pending
