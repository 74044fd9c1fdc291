"""Collects the steps of the schedule that is being captured."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ... import ir
from ...locations import Location
from .errors import ScheduleError
from .model.steps import Action, Block, Node, Side, Step

_active: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


class Recorder:
    """One call of a `@schedule` function. `handles` stand for the blocks that are open."""

    def __init__(self) -> None:
        self.body: list[Node] = []
        self.handles: list[object] = []
        self._calls: Counter[object] = Counter()
        builder = ir.active()
        self._home = builder.block if builder else None

    def step(
        self,
        resource: Any,
        side: Side,
        action: Action,
        label: str,
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
        results: tuple[str, ...] = (),
    ) -> Step:
        """Record a call, made at the user's present line."""
        slot = resource, side, action
        call_id, location = self._calls[slot], Location.of_caller()
        step = Step(resource, side, action, label, call_id, location, args, kwargs or {}, results)
        if self._counts():
            self._calls[slot] += 1
            self.body.append(step)
        return step

    @contextmanager
    def block(self, make: Callable[[tuple[Node, ...]], Block], handle: object) -> Iterator[None]:
        """Gather the steps of a `with` statement."""
        outer, self.body = self.body, []
        self.handles.append(handle)
        yield
        self.handles.pop()
        node, self.body = make(tuple(self.body)), outer
        if self._counts():
            outer.append(node)

    def begin_phase(self) -> None:
        """Number the calls from zero again."""
        self._calls.clear()

    def _counts(self) -> bool:
        """A schedule written in a kernel has that kernel's `for`, which must be made to unroll.

        The pass that finds this out is thrown away.
        """
        builder = ir.active()
        block = builder.block if builder else None
        if block is self._home:
            return True
        while block is not None and block is not self._home:
            if block.can_unroll:
                block.must_unroll = True
                return False
            block = block.parent
        raise ScheduleError(
            "structure",
            "an `if`, `for` or `while` in a schedule depends on a run-time value",
            "use domain_loop for a run-time loop, and when_true for a run-time condition",
        )


def recording() -> Recorder | None:
    """Return the recorder, if a schedule is being captured."""
    return _active.get()


def recorder_for(what: str) -> Recorder:
    """Return the recorder; it is an error if no schedule is being captured."""
    recorder = _active.get()
    if recorder is None:
        raise ScheduleError("structure", f"{what} belongs in a @schedule function")
    return recorder


@contextmanager
def capturing() -> Iterator[Recorder]:
    """Record calls on resources for the duration."""
    recorder = Recorder()
    token = _active.set(recorder)
    try:
        yield recorder
    finally:
        _active.reset(token)
